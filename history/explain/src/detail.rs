//! One incident, with all that is known of it.

use hopscope_model::FlowFilter;
use hopscope_model::ledger::Gap;
use schemars::JsonSchema;
use serde::Serialize;

use crate::answer::{answer, victims};
use crate::coverage::Observed;
use crate::search::Search;
use crate::why::Candidate;
use crate::{
    History, Incident, IncidentId, IncidentKind, Lookup, Names, Question, RecordKind, Victim, blame,
    sentences,
};

/// An incident, with those who suffered.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct IncidentDetail {
    #[serde(flatten)]
    pub incident: Incident,
    /// The 100 worst off. The delays of congestion are those of its deepest episode.
    pub victims: Vec<Victim>,
    /// The same in words.
    pub sentences: Vec<String>,
    /// The gaps in its time.
    pub unobserved: Vec<Gap>,
}

/// An ID that has become part of another incident gives that one.
pub fn incident<H: History>(
    history: &mut H,
    id: IncidentId,
    names: &impl Names,
) -> Result<Option<IncidentDetail>, H::Error> {
    let mut search = Search::new(history);
    let Some((case, parts)) = search.whole_by_id(id)? else { return Ok(None) };
    let incident = Incident::new(&case, &parts, names);
    let case = case.with_links(&parts).map_or(case, |(whole, _)| whole);
    let filter = FlowFilter { since: Some(case.start), ..FlowFilter::default() };
    let during = Question { filter, until: incident.end, ..Question::default() };
    let deepest = Lookup::at(RecordKind::Episode, case.place, (case.start, case.end()), 1);
    let candidate = match case.kind {
        IncidentKind::Congestion => search.episodes(&[deepest])?.concat().pop().map(Candidate::of_episode),
        IncidentKind::SlowHop => Some(Candidate::of_case(case.clone())),
        _ => None,
    };
    let victims = match candidate {
        Some(candidate) => answer(&mut search, candidate, (&during, false), names)?.victims,
        None => {
            let drops = Vec::from_iter(&case.flows.dropped);
            victims(case.flows.members.keys().copied(), std::iter::empty(), &drops, &incident.blame)
        }
    };
    let observed = Observed::of(search.history, &during)?;
    let mut lines = vec![incident.summary.clone()];
    lines.extend(incident.next_step.map(str::to_owned));
    if case.kind == IncidentKind::Congestion {
        lines.extend(blame::lines(&incident.blame, &incident.names, incident.end.is_some()));
    }
    lines.extend(sentences::of_victims(
        &victims,
        victims.len() + incident.blame.flows().count() < incident.flow_count,
    ));
    if search.may_lack_parts {
        lines.push(
            "This may be partial: too much happened at that time to find all that belongs to it.".into(),
        );
    }
    lines.extend(observed.sentences.into_iter().filter(|_| !observed.gaps.is_empty()));
    Ok(Some(IncidentDetail { incident, victims, sentences: lines, unobserved: observed.gaps }))
}

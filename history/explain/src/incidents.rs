//! One cause, one incident: path changes, congestion and drops, gathered under the link or queue behind them.

use std::collections::HashSet;
use std::net::IpAddr;

use hopscope_model::{Blame, EventId, FlowKey, Severity, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;

use crate::case::Case;
use crate::coverage::Observed;
use crate::search::Search;
use crate::silence::Silence;
use crate::{
    CauseNames, Facts, Found, History, IncidentId, IncidentKind, Lookup, Names, Order, Outcome, Place,
    Question, advice, sentences,
};

/// An incident lists this many of its flows, and counts them all.
const MAX_FLOWS: usize = 10_000;
/// Of records, in place of those that are part of others.
const MAX_READ: usize = 16_384;

/// The path changes, congestion and drops that have one cause.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(tag = "type", rename = "incident")]
#[schemars(rename = "Incident")]
pub struct Incident {
    /// It stays the same while the incident grows, and after a restart.
    pub id: IncidentId,
    pub kind: IncidentKind,
    pub severity: Severity,
    pub time: Timestamp,
    /// Its last event, or nothing while a queue is congested, a link is dead or a switch is slow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<Timestamp>,
    /// From `time` to `end` in nanoseconds, once it is over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration: Option<u64>,
    #[serde(flatten)]
    pub place: Place,
    /// The other end of a link.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub far_end: Option<Place>,
    /// A straggler that is a host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<IpAddr>,
    /// The same flows also shared another link, and nothing tells the two apart.
    pub is_ambiguous: bool,
    pub summary: String,
    pub path_changes: usize,
    /// Flows that left the link and are on it again.
    pub returned: usize,
    pub drops: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drop_reason: Option<String>,
    /// What to do about drops for that reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_step: Option<&'static str>,
    /// The latency of a slow hop, in nanoseconds: the median of its worst second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay: Option<u64>,
    /// Its median before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usual_delay: Option<u64>,
    /// How many episodes of congestion it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub episodes: Option<u64>,
    /// The sum of their durations, in nanoseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total_time: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak: Option<u32>,
    /// The queues before it that filled while they waited for it, as those of a lossless network do.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub backed_up: Vec<Place>,
    /// Where several links of the node failed together, their other ends.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub far_ends: Vec<Place>,
    /// The last event of its deepest episode.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<EventId>,
    #[serde(flatten)]
    pub blame: Blame,
    #[serde(flatten)]
    pub names: CauseNames,
    pub flow_count: usize,
    pub flows: Vec<FlowKey>,
}

impl Incident {
    pub(crate) fn new(case: &Case, parts: &[Case], names: &impl Names) -> Self {
        let (facts, switch) = (facts(case, parts), case.with_links(parts));
        let (case, far_ends) = switch.as_ref().map_or((case, &[][..]), |(whole, ends)| (whole, ends));
        let (run, reroute) = (case.run.as_ref().map(|run| run.so_far()), case.reroute.as_ref());
        let spread = reroute.map_or(0, |it| it.spread_flows);
        let mut incident = Self {
            id: case.id,
            kind: facts.kind,
            severity: facts.severity,
            time: case.start,
            end: (!case.goes_on()).then_some(case.last),
            duration: case.is_over.then(|| case.last.since(case.start).0),
            place: case.place,
            far_end: case.far_end,
            host: case.host,
            is_ambiguous: reroute.is_some_and(|it| it.is_ambiguous),
            summary: String::new(),
            path_changes: reroute.map_or(0, |it| it.changes),
            returned: case
                .flows
                .moved()
                .filter(|moves| !moves.is_away && moves.count > 1)
                .count()
                .saturating_add(if reroute.is_some_and(|it| it.is_dead()) { 0 } else { spread }),
            drops: case.drops,
            drop_reason: case.drop_reason.clone(),
            next_step: case.drop_reason.as_deref().map(advice::next_step),
            delay: case.delays.map(|[delay, _]| delay),
            usual_delay: case.delays.map(|[_, usual]| usual),
            episodes: run.as_ref().map(|run| run.count),
            total_time: run.as_ref().map(|run| run.total_time),
            peak: run.as_ref().map(|run| run.peak),
            backed_up: parts.iter().filter(|part| part.run.is_some()).map(|part| part.place).collect(),
            far_ends: far_ends.to_vec(),
            event: run.as_ref().map(|run| run.event),
            blame: run.map(|run| run.blame).unwrap_or_default(),
            names: CauseNames::default(),
            flow_count: case.flow_count(),
            flows: case.flows.iter().take(MAX_FLOWS).copied().collect(),
        };
        incident.backed_up.dedup();
        incident.names = CauseNames::of(incident.place, &incident.blame, names);
        incident.summary = sentences::of_incident(&incident, case, names);
        incident
    }
}

/// The whole has the kind and the severity of one of its records, by which a lookup finds it.
fn facts(root: &Case, parts: &[Case]) -> Facts {
    let each = parts.iter().chain([root]).map(Case::facts);
    each.max_by_key(|it| (it.severity, it.kind)).unwrap_or_default()
}

/// Those that overlap the period. The filters pick whole incidents.
pub fn incidents<H: History>(
    history: &mut H,
    question: &Question,
    names: &impl Names,
    limit: usize,
) -> Result<Outcome<Incident>, H::Error> {
    // One more shows whether there is another page.
    let mut lookup = question.lookup(Order::Newest, limit.saturating_add(1));
    let (mut search, mut listed, mut seen, mut has_parts) =
        (Search::new(history), Vec::new(), HashSet::new(), false);
    let (unread, last_read) = loop {
        let Found { items: cases, more, .. } = search.incidents(&lookup)?;
        let last_read = cases.last().map(|case| case.rank);
        for case in cases {
            let (id, rank) = (case.id, case.rank);
            if seen.insert(id) {
                let (root, parts) = search.whole(case)?;
                let leader = leader(&lookup, &root, &parts).unwrap_or(id);
                has_parts |= !parts.is_empty();
                seen.extend(parts.iter().map(|part| part.id).filter(|part| *part != leader));
                if leader == id && lookup.admits_facts(facts(&root, &parts)) {
                    listed.push((rank, Incident::new(&root, &parts, names)));
                }
            }
        }
        if listed.len() > limit || more == 0 || lookup.limit >= MAX_READ {
            break (more, last_read);
        }
        lookup.limit = MAX_READ.min(4 * lookup.limit);
    };
    search.is_partial |= search.may_lack_parts || (listed.len() < limit && unread > 0);
    // What is unread may be parts.
    let unread = if has_parts { usize::from(unread > 0 && listed.len() <= limit) } else { unread };
    let Found { items, more, .. } =
        Found { more: unread, ..Found::all(listed) }.top(limit, |(rank, _)| *rank);
    let next = items.last().map(|(rank, _)| *rank).or(last_read).filter(|_| more > 0);
    let (observed, is_empty) =
        (Observed::of(search.history, question)?, items.is_empty() && question.after.is_none());
    let mut verdict = None;
    if is_empty {
        let silence = Silence::of(search.history, question, &observed)?;
        verdict = Some(search.verdict(question, &observed, silence, "no incident matches")?);
    }
    let items = items.into_iter().map(|(_, incident)| incident).collect();
    let outcome = observed.outcome(items, more, search.is_partial, verdict);
    Ok(Outcome { next: next.map(|rank| rank.to_string()), ..outcome })
}

/// The record in whose place an incident with parts is listed, so that it is on one page only.
fn leader(lookup: &Lookup, root: &Case, parts: &[Case]) -> Option<IncidentId> {
    let on_any_page = Lookup { after: None, ..lookup.clone() };
    let matching = |case: &Case| Some(case.record(case.is_over)).filter(|it| on_any_page.matches(it));
    let first_part = || parts.iter().filter_map(matching).max_by_key(|record| lookup.rank(record));
    parts.first().and_then(|_| matching(root).or_else(first_part)).map(|record| IncidentId(record.id))
}

/// The incidents that these IDs are now part of, each once, as [`incidents`] lists them.
pub fn whole_incidents<H: History>(
    history: &mut H,
    ids: impl IntoIterator<Item = IncidentId>,
    names: &impl Names,
) -> Result<Vec<Incident>, H::Error> {
    let (mut search, mut seen, mut found) = (Search::new(history), HashSet::new(), Vec::new());
    for id in ids {
        if !seen.contains(&id)
            && let Some((root, parts)) = search.whole_by_id(id)?
        {
            found.extend(seen.insert(root.id).then(|| Incident::new(&root, &parts, names)));
            seen.extend(parts.iter().map(|part| part.id));
        }
    }
    Ok(found)
}

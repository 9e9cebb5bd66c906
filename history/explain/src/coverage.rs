//! Which part of a question's period was observed. It tells "nothing was wrong" from "nothing was seen".

use hopscope_model::ledger::Gap;
use hopscope_model::{EventType, FlowFilter, Timestamp};
use serde::{Deserialize, Serialize};

use crate::search::Search;
use crate::sentences::plural;
use crate::silence::Silence;
use crate::{History, Order, Outcome, Question};

/// Of the gaps, an answer lists and names the latest.
const LISTED: usize = 100;
const NAMED: usize = 3;
/// What a sink, the archive or the sketches lose was still observed. The first concerns only incidents.
const OBSERVING: [&str; 9] = [
    "findings",
    "reporter",
    "delivery",
    "translator",
    "responder",
    "collector",
    "baseline",
    "journal",
    "index",
];

/// What a history lacks of a period.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Coverage {
    /// Those that overlap it.
    pub gaps: Vec<Gap>,
    /// The first that was ever observed, if the history still has that.
    pub first: Option<Timestamp>,
}

pub struct Observed {
    /// Cut to the period, the latest first.
    pub gaps: Vec<Gap>,
    /// No moment of the period was observed.
    pub is_blind: bool,
    /// Where the history begins, if the period reaches further back.
    pub first: Option<Timestamp>,
    pub sentences: Vec<String>,
}

impl Observed {
    pub fn of<H: History>(history: &mut H, question: &Question) -> Result<Self, H::Error> {
        Self::by_stages(history, question, &OBSERVING)
    }

    pub fn of_paths<H: History>(history: &mut H, question: &Question) -> Result<Self, H::Error> {
        Self::by_stages(history, question, &OBSERVING[1..])
    }

    fn by_stages<H: History>(
        history: &mut H,
        question: &Question,
        stages: &[&str],
    ) -> Result<Self, H::Error> {
        let Coverage { mut gaps, first } = history.coverage(question.filter.since, question.until)?;
        let (since, until) = question.clip(Timestamp(0), Timestamp::NEVER);
        gaps.retain(|gap| {
            stages.contains(&&*gap.stage)
                && !gap.cause.starts_with("epochs_")
                && gap.cause != "hops_uncounted"
        });
        gaps.iter_mut().for_each(|gap| (gap.start, gap.end) = question.clip(gap.start, gap.end));
        let was_down = gaps.iter().any(|gap| gap.is_downtime() && (gap.start, gap.end) == (since, until));
        let mut sentences = tell_of_gaps(&mut gaps);
        let first =
            first.filter(|first| question.filter.since.or(question.until).is_some_and(|it| it < *first));
        sentences.extend(first.map(|first| format!("The history begins at {first}.")));
        let last = question.now.filter(|now| *now < since);
        let passed = last.or(question.now.filter(|now| question.until.is_some_and(|until| *now < until)));
        sentences.extend(passed.map(|last| format!("The history ends at {last}.")));
        let is_blind = was_down || last.is_some() || first.is_some_and(|first| until < first);
        Ok(Self { gaps, is_blind, first, sentences })
    }

    pub fn is_partial(&self) -> bool {
        self.is_blind || !self.gaps.is_empty()
    }

    /// `is_cut` says that the search itself may have missed something.
    pub fn outcome<T>(self, items: Vec<T>, more: usize, is_cut: bool, verdict: Option<String>) -> Outcome<T> {
        let is_partial = is_cut || self.is_partial();
        let caveat = "Something may be missing: the history lacks part of this period, or too much matched.";
        let notes = verdict.into_iter().chain(self.sentences).chain(is_cut.then(|| caveat.into())).collect();
        Outcome { items, more, is_partial, next: None, period: None, unobserved: self.gaps, notes }
    }
}

/// Leaves the gaps that an answer lists, in its order, and gives its sentences about them.
pub fn tell_of_gaps(gaps: &mut Vec<Gap>) -> Vec<String> {
    gaps.sort_by_key(|gap| std::cmp::Reverse((gap.is_downtime(), gap.end)));
    let mut sentences = Vec::from_iter(gaps.iter().take(NAMED).map(sentence));
    if gaps.len() > NAMED {
        sentences.push(format!("The period has {} too.", plural((gaps.len() - NAMED) as u64, "other gap")));
    }
    gaps.truncate(LISTED);
    sentences
}

fn sentence(gap: &Gap) -> String {
    let time = format!("The time from {} to {} was", gap.start, gap.end);
    match &*gap.cause {
        "down" => format!("{time} not observed: hopscope was down."),
        "disconnected" => format!("{time} not fully observed: a {} was disconnected.", gap.stage),
        _ => format!("{time} not fully observed ({gap})."),
    }
}

impl<H: History> Search<'_, H> {
    /// What an answer without items means. `absence` says what was not found.
    pub fn verdict(
        &mut self,
        question: &Question,
        observed: &Observed,
        silence: Silence,
        absence: &str,
    ) -> Result<String, H::Error> {
        // The incident of a whole switch, or of a whole port, is not among those of one of its parts.
        let is_narrowed = !question.kinds.is_empty()
            || !question.severities.is_empty()
            || question.egress_port.is_some()
            || question.queue_id.is_some();
        let has_seen = !observed.is_blind && !silence.is_total && self.has_seen(question)?;
        let verdict = match has_seen {
            false if self.is_partial && !observed.is_blind => {
                format!("In what is left of the history, {absence}.")
            }
            false => {
                "Nothing was seen: no flow that matches was reported, so what happened is not known.".into()
            }
            true if self.is_partial || observed.is_partial() => {
                format!("In the part that was observed, {absence}.")
            }
            true if silence.sentence.is_some() => format!("While flows were reported, {absence}."),
            true if is_narrowed => format!("Flows were reported, and {absence}."),
            true => format!("Nothing was wrong: flows were reported, and {absence}."),
        };
        Ok(match silence.sentence.filter(|_| has_seen) {
            Some(sentence) => format!("{verdict} {sentence}"),
            None => verdict,
        })
    }

    /// Latencies take longest to search, so flows that were live at either end come first.
    fn has_seen(&mut self, question: &Question) -> Result<bool, H::Error> {
        let (filter, end) = (&question.filter, question.until.into_iter().chain(question.now).min());
        for time in end.into_iter().chain(filter.since) {
            let live = self.history.paths_at(&FlowFilter { since: None, ..filter.clone() }, time, 1)?;
            self.is_partial |= live.is_partial && live.items.is_empty();
            if !live.items.is_empty() {
                return Ok(true);
            }
        }
        Ok(!self.events((EventType::HopLatency, &[]), (filter, end), Order::Newest, 1)?.items.is_empty())
    }
}

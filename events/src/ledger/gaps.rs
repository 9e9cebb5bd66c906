//! The periods in which telemetry is incomplete.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Amount, Ledger, total};
use crate::{Span, Timestamp};

/// Past this many, the one that was extended longest ago is forgotten.
pub const MAX_GAPS: usize = 500;
/// Losses of one cause with no more than this between them are one gap.
const JOINED_WITHIN: Span = Span::from_secs(5);

/// The counts that stand for something lost, by stage.
const LOSSES: [(&str, &[&str]); 7] = [
    ("reporter", &["datagrams_dropped", "rejected", "ports_untracked", "dta_send_failed"]),
    ("delivery", &["essential_forgotten"]),
    ("translator", &["dta_lost", "rejected", "rdma_lost"]),
    ("collector", &["entries_overwritten", "rejected"]),
    ("baseline", &["rejected", "flows_untracked", "ports_untracked", "events_lost"]),
    ("journal", &["events_failed"]),
    ("archive", &["packets_untracked", "packets_failed", "recordings_failed"]),
];

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gap {
    pub start: Timestamp,
    pub end: Timestamp,
    /// A stage of the ledger, or a sink.
    pub stage: String,
    /// One of the stage's counts, or a word such as `down`.
    pub cause: String,
    /// Absent where nobody could count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.stage, self.cause.replace('_', " "))?;
        self.count.map_or(Ok(()), |count| write!(f, " ({count})"))
    }
}

/// The one that was extended last comes last.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GapLog(pub Vec<Gap>);

impl GapLog {
    /// Extends the last gap of the same cause if that is near. A gap's start never changes, and so names it.
    pub fn add(&mut self, mut gap: Gap) {
        let last = self.0.iter().rposition(|known| known.stage == gap.stage && known.cause == gap.cause);
        let is_near = |known: &Gap| gap.start <= known.end + JOINED_WITHIN && gap.end >= known.start;
        if let Some(known) = last.filter(|at| is_near(&self.0[*at])).map(|at| self.0.remove(at)) {
            let count = known.count.zip(gap.count).map(|(one, other)| one.saturating_add(other));
            gap = Gap { end: known.end.max(gap.end), count, ..known };
        }
        self.0.push(gap);
        self.0.drain(..self.0.len().saturating_sub(MAX_GAPS));
    }
}

impl Ledger {
    /// Each count of something lost, with its stage and its name.
    pub fn losses(&self) -> Vec<(&str, &'static str, u64)> {
        let mut losses = Vec::new();
        if let Some(reporter) = &self.reporter {
            let never_came = reporter.reports_lost_upstream.saturating_sub(reporter.reports_late);
            losses.push(("reporter", "reports_lost_upstream", never_came));
        }
        for (stage, entries) in self.stages() {
            let is_loss = |name| LOSSES.iter().any(|(own, names)| *own == stage && names.contains(&name));
            losses.extend(entries.iter().filter(|entry| is_loss(entry.name)).map(
                |entry| match entry.amount {
                    Amount::Counter(count) | Amount::Gauge(count) => (stage, entry.name, count),
                    Amount::Tally(_, tally) => (stage, entry.name, total(tally)),
                },
            ));
        }
        for (name, sink) in &self.sinks {
            losses.push((name, "events_refused", sink.counts.events_refused));
            losses.push((name, "events_missed", sink.counts.events_missed));
        }
        losses
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gap(second: u64, cause: &str) -> Gap {
        let start = Timestamp(0) + Span::from_secs(second);
        Gap { start, end: start + Span::from_secs(1), stage: "s".into(), cause: cause.into(), count: Some(2) }
    }

    #[test]
    fn near_losses_of_one_cause_are_joined_and_the_log_is_bounded() {
        let mut log = GapLog::default();
        [(10, "a"), (11, "b"), (15, "a"), (30, "a")]
            .into_iter()
            .for_each(|(at, cause)| log.add(gap(at, cause)));
        let joined = Gap { end: gap(15, "a").end, count: Some(4), ..gap(10, "a") };
        assert_eq!(log.0, [gap(11, "b"), joined, gap(30, "a")]);
        (1..=1000).for_each(|minute| log.add(gap(60 * minute, "a")));
        assert_eq!((log.0.len(), log.0.last()), (MAX_GAPS, Some(&gap(60_000, "a"))));
    }

    #[test]
    fn every_loss_names_a_count_of_its_stage() {
        let stages = LOSSES.map(|(stage, _)| (stage.to_owned(), serde_json::json!({})));
        let ledger: Ledger = serde_json::from_value(serde_json::Value::from_iter(stages)).unwrap();
        assert_eq!(ledger.losses().len(), 1 + LOSSES.iter().map(|(_, names)| names.len()).sum::<usize>());
    }
}

//! The periods in which telemetry is incomplete.

use std::collections::HashMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Span, Timestamp};

/// Past this many, the oldest of the most frequent cause is forgotten, so that a flood evicts no other.
pub const MAX_GAPS: usize = 500;
/// Losses of one cause with no more than this between them are one gap.
const JOINED_WITHIN: Span = Span::from_secs(5);
/// One moment, worked out twice from two clocks, may differ by this much.
const SAME_START: Span = Span::from_millis(500);

/// A period in which telemetry is incomplete.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Gap {
    pub start: Timestamp,
    pub end: Timestamp,
    /// A stage of the ledger, or a sink.
    pub stage: String,
    /// One of the stage's counts, or `down`, `disconnected`, `damaged`, `packets_unsaved` or `clock_step`.
    pub cause: String,
    /// How many were lost, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
}

impl Gap {
    /// Whether the collector was not running.
    pub fn is_downtime(&self) -> bool {
        self.cause == "down"
    }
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
        let is_near =
            |known: &Gap| (known.start - SAME_START..=known.end + JOINED_WITHIN).contains(&gap.start);
        if let Some(known) = last.filter(|at| is_near(&self.0[*at])).map(|at| self.0.remove(at)) {
            let count = known.count.zip(gap.count).map(|(one, other)| one.saturating_add(other));
            gap = Gap { end: known.end.max(gap.end), count, ..known };
        }
        self.0.push(gap);
        if self.0.len() > MAX_GAPS {
            let mut by_cause = HashMap::new();
            for (at, gap) in self.0.iter().enumerate() {
                by_cause.entry((&gap.stage, &gap.cause)).or_insert((0, at)).0 += 1;
            }
            if let Some((_, oldest)) = by_cause.into_values().max() {
                self.0.remove(oldest);
            }
        }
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
        assert_eq!(log.0[0], gap(11, "b"), "a rare cause outlives a flood of another");
    }

    #[test]
    fn a_loss_that_began_before_the_last_gap_keeps_its_start() {
        let mut log = GapLog(vec![gap(10, "a")]);
        log.add(Gap { end: gap(11, "a").end, ..gap(4, "a") });
        assert_eq!(log.0[1].start, gap(4, "a").start);
    }
}

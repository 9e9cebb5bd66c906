//! What the ledger counts as lost, and how that rises.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Ledger;

/// Long enough for a monitor that asks every 10 or 15 s to see it.
const RECENT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    /// A stage of the ledger, or a sink.
    pub stage: String,
    pub cause: &'static str,
    pub count: u64,
}

impl Ledger {
    /// Each count of something lost.
    pub fn losses(&self) -> Vec<Loss> {
        let sinks = self.sinks.iter().map(|(name, sink)| (name.as_str(), sink.counts.entries()));
        let late = self.reporter.as_ref().map_or(0, |reporter| reporter.reports_late);
        let mut losses = Vec::new();
        for (stage, entries) in sinks.chain(self.stages()) {
            for entry in entries.iter().filter(|entry| entry.loss.is_some()) {
                let found_again = if entry.name == "reports_lost_upstream" { late } else { 0 };
                let count = entry.amount.total().saturating_sub(found_again);
                losses.push(Loss { stage: stage.into(), cause: entry.name, count });
            }
        }
        losses
    }
}

/// Compares one ledger with the next.
#[derive(Default)]
pub struct LossTracker {
    /// The highest count, and when it was reached.
    highest: BTreeMap<(String, &'static str), (u64, Instant)>,
}

impl LossTracker {
    /// What was lost since the last call. What `inherited` counts was lost before this process began to watch.
    pub fn update(&mut self, ledger: &Ledger, inherited: &Ledger) -> Vec<Loss> {
        let (inherited, mut rises) = (inherited.losses(), Vec::new());
        for Loss { stage, cause, count } in ledger.losses() {
            let earlier = inherited.iter().find(|loss| loss.stage == stage && loss.cause == cause);
            let count = count.saturating_sub(earlier.map_or(0, |loss| loss.count));
            let key = (stage.clone(), cause);
            if let rise @ 1.. = count.saturating_sub(self.highest.get(&key).map_or(0, |(count, _)| *count)) {
                self.highest.insert(key, (count, Instant::now()));
                rises.push(Loss { stage, cause, count: rise });
            }
        }
        rises
    }

    /// For `/healthz`, if any count has risen lately.
    pub fn warning(&self) -> Option<String> {
        let recent = self.highest.iter().filter(|(_, (_, rose))| rose.elapsed() < RECENT);
        let causes: Vec<_> =
            recent.map(|((stage, cause), (count, _))| format!("{stage} {cause} is at {count}")).collect();
        let seconds = RECENT.as_secs();
        (!causes.is_empty())
            .then(|| format!("telemetry was lost in the last {seconds} s: {}", causes.join(", ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::ReporterLedger;

    fn ledger(reports_lost_upstream: u64, reports_late: u64) -> Ledger {
        let reporter = ReporterLedger { reports_lost_upstream, reports_late, ..ReporterLedger::default() };
        Ledger { reporter: Some(reporter), ..Ledger::default() }
    }

    #[test]
    fn only_new_losses_rise_and_warn() {
        let (mut tracker, inherited) = (LossTracker::default(), ledger(5, 0));
        assert_eq!((tracker.update(&ledger(7, 2), &inherited), tracker.warning()), (vec![], None));
        let rise = Loss { stage: "reporter".into(), cause: "reports_lost_upstream", count: 3 };
        assert_eq!(tracker.update(&ledger(10, 2), &inherited), [rise]);
        assert_eq!(tracker.update(&ledger(10, 2), &inherited), []);
        assert!(tracker.warning().unwrap().ends_with("reporter reports_lost_upstream is at 3"));
    }
}

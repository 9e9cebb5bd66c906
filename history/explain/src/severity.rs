//! How bad an incident is. It can only get worse as the incident grows.

use hopscope_model::{IncidentKind, Severity, Span};

use crate::case::Case;

/// From which it is a warning, and from which it is critical.
const DROPS: [u64; 2] = [100, 10_000];
const TIME: [Span; 2] = [Span::from_secs(1), Span::from_secs(300)];

fn grade<T: Ord>(value: &T, steps: &[T; 2]) -> Severity {
    Severity::ALL[steps.iter().filter(|step| value >= step).count()]
}

impl Case {
    pub fn severity(&self) -> Severity {
        let own = match self.shown_kind() {
            IncidentKind::Flapping => Severity::Critical,
            IncidentKind::Reroute if self.drops > 0 || self.reroute.iter().any(|it| it.outages > 0) => {
                Severity::Warning
            }
            IncidentKind::Congestion => {
                let open = self.open_episode().map_or(0, |it| it.length);
                grade(&Span(self.run.iter().fold(open, |sum, it| sum.saturating_add(it.total_time))), &TIME)
            }
            IncidentKind::SlowHop => grade(&self.last.since(self.start), &TIME).max(Severity::Warning),
            IncidentKind::Straggler => Severity::Warning,
            IncidentKind::Reroute | IncidentKind::Drops | IncidentKind::Imbalance => Severity::Info,
        };
        own.max(grade(&self.drops, &DROPS))
    }
}

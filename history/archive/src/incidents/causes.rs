//! The events that are worth a recording, and how often.

use std::collections::VecDeque;

use hopscope_model::ledger::ArchiveLedger;
use hopscope_model::{Body, Event, EventType, Reason, Span, Timestamp, is_unordered};
use hopscope_wire::orders::Freeze;

use crate::RecorderConfig;

pub const NAMES: [&str; 3] = ["congestion", "path_change", "drops"];
const BURST_PERIOD: Span = Span::from_secs(1);
/// A recording is taken for any of this many latest freezes.
const REMEMBERED: usize = 32;

#[derive(Clone)]
pub struct Cause {
    pub name: &'static str,
    pub freeze: Freeze,
    pub event: Event,
    /// Some reporter's recording has been written, to which the others are added.
    pub has_file: bool,
}

#[derive(Default)]
pub struct Causes {
    pub recent: VecDeque<Cause>,
    /// By kind.
    pub latest: [Option<Freeze>; NAMES.len()],
    /// When the drops now being counted began, and how many they are.
    drops: (Timestamp, u32),
}

/// Samples show only where a flow has been, so one from another switch moves no flow.
fn is_reroute(body: &Body) -> bool {
    let Body::FlowPath { path, previous, .. } = body else { return false };
    let is_sampled = is_unordered(path) || previous.as_ref().is_some_and(|it| is_unordered(it));
    !is_sampled && body.flow_sets() == Default::default()
}

impl Causes {
    /// Returns whether the event led to a freeze.
    pub fn observe(&mut self, event: &Event, config: &RecorderConfig, counts: &mut ArchiveLedger) -> bool {
        let kind = match (event.body.event_type(), event.reason) {
            (EventType::Congestion, Reason::Start) => 0,
            (EventType::FlowPath, Reason::Change) if is_reroute(&event.body) => 1,
            (EventType::DeadLink, Reason::Start) => 1,
            (EventType::Drop, _) if self.completes_burst(event.time, config) => 2,
            _ => return false,
        };
        let time = event.time;
        if self.latest[kind].is_some_and(|last| time.distance_to(last.time) < config.interval) {
            counts.incidents_skipped += 1;
            return false;
        }
        // Short enough for any JSON reader to keep exact.
        let freeze = Freeze {
            id: event.id.digest >> 11,
            time,
            since: time - config.before,
            until: time + config.after,
        };
        self.latest[kind] = Some(freeze);
        self.recent.push_front(Cause { name: NAMES[kind], freeze, event: event.clone(), has_file: false });
        self.recent.truncate(REMEMBERED);
        counts.incidents_frozen += 1;
        true
    }

    fn completes_burst(&mut self, time: Timestamp, config: &RecorderConfig) -> bool {
        let (began, count) = self.drops;
        self.drops =
            if time.distance_to(began) < BURST_PERIOD { (began, count.saturating_add(1)) } else { (time, 1) };
        self.drops.1 == config.drop_burst
    }
}

//! A stack with the flags Q and F may be from the sink, or from a switch on the way, whose hops the sink will report
//! again. Its counts wait here until that shows.

use std::collections::VecDeque;

use hashbrown::HashMap;
use hopscope_model::{FlowKey, PathHop, QueueKey, Span, Timestamp};
use hopscope_wire::int::Report;

use crate::flows::Flows;
use crate::statistics::{Pass, Statistics, Ways, is_on_its_way};

/// For the packet to pass its other queues, and for the sink's report to arrive.
pub const WAIT: Span = Span::from_millis(250);
const MAX_WAITING: usize = 1 << 16;
const MAX_QUEUES: usize = 1 << 16;
/// What is known of a queue holds for this long, since its cable may be moved.
const MEMORY: Span = Span::from_secs(600);

pub fn is_doubtful(report: &Report<'_>) -> bool {
    report.flags.congested && report.has_whole_path()
}

/// Oldest first.
pub struct Waiting<T>(VecDeque<(Timestamp, T)>);

impl<T> Default for Waiting<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Waiting<T> {
    pub fn push(&mut self, time: Timestamp, item: T) {
        self.0.push_back((time, item));
    }

    /// With whether it has waited its time, and does not just make room.
    pub fn take_due(&mut self, now: Timestamp) -> Option<(T, bool)> {
        let has_waited = now.distance_to(self.0.front()?.0) >= WAIT;
        if !has_waited && self.0.len() < MAX_WAITING {
            return None;
        }
        self.0.pop_front().map(|(_, item)| (item, has_waited))
    }
}

/// What the statistics and the traffic would count of one report.
pub struct Doubt {
    pub time: Timestamp,
    pub flow: FlowKey,
    pub len: u16,
    pub hops: Vec<PathHop>,
    pub passes: Vec<Pass>,
    pub hole_at: Option<usize>,
    pub queues: Vec<QueueKey>,
}

#[derive(Default)]
pub struct Doubts {
    waiting: Waiting<Doubt>,
    /// Of the queues at which such stacks have ended, and since when. The statistics forget it with each sending.
    known: HashMap<u64, (Ways, Timestamp)>,
    /// The sink's report may go to another reporter, so its absence proves nothing.
    pub has_peers: bool,
    pub undecided: u64,
}

impl Doubts {
    /// Returns whether it would pass for its flow's path, though its last queue leads on to another switch.
    /// No sighting may be pending.
    pub fn hold(&mut self, doubt: Doubt, flows: &Flows, statistics: Option<&Statistics>) -> bool {
        let Ways { ends, leads_on } = self.ways_from(&doubt, statistics);
        if doubt.hops.is_empty() || is_on_its_way(&doubt.flow, &doubt.hops, flows) {
            return false;
        }
        self.waiting.push(doubt.time, doubt);
        leads_on && !ends
    }

    /// For the last queue that a dropped packet passed. Its drop report tells of the same hops.
    pub fn note_passed(&mut self, time: Timestamp, pass: &Pass) {
        if let Some((ways, since)) = self.known.get_mut(&pass.key) {
            (ways.leads_on, *since) = (true, time);
        }
    }

    /// The next that is due and is the sink's. No sighting may be pending.
    pub fn take_of_sink(
        &mut self,
        now: Timestamp,
        flows: &Flows,
        statistics: Option<&Statistics>,
    ) -> Option<Doubt> {
        loop {
            let (doubt, has_waited) = self.waiting.take_due(now)?;
            let Ways { ends, leads_on } = self.ways_from(&doubt, statistics);
            if is_on_its_way(&doubt.flow, &doubt.hops, flows) || (leads_on && !ends) {
                continue;
            }
            let is_whole = doubt.hole_at.is_none() && doubt.hops.iter().all(|hop| hop.node_id != u32::MAX);
            // A later report of the packet would have made its flow's path longer.
            let is_last_word = is_whole && has_waited && !self.has_peers;
            if (ends && !leads_on) || is_last_word {
                return Some(doubt);
            }
            self.undecided += 1;
        }
    }

    fn ways_from(&mut self, doubt: &Doubt, statistics: Option<&Statistics>) -> Ways {
        // Without its port, a hop stands for all the node's ways out.
        let Some(&Pass { key, .. }) = doubt.passes.last().filter(|pass| pass.has_port()) else {
            return Ways::default();
        };
        if self.known.len() == MAX_QUEUES && !self.known.contains_key(&key) {
            self.known.clear();
        }
        let seen = statistics.map(|it| it.schedule.ways_from(key)).unwrap_or_default();
        let known = self.known.entry(key).or_insert((seen, doubt.time));
        if seen != Ways::default() || doubt.time.distance_to(known.1) >= MEMORY {
            *known = (seen, doubt.time);
        }
        known.0
    }
}

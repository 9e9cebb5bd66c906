//! A episode of congestion in one queue.

use hopscope_model::{FlowKey, Timestamp};

/// An episode names the first flows seen in it, up to this many.
pub const MAX_EPISODE_FLOWS: usize = 32;

#[derive(Clone, Debug)]
pub struct Episode {
    pub started: Timestamp,
    pub last_seen: Timestamp,
    pub peak: u32,
    pub flows: Vec<FlowKey>,
}

impl Episode {
    pub fn new(started: Timestamp) -> Self {
        Self { started, last_seen: started, peak: 0, flows: Vec::new() }
    }

    /// Returns whether the flow joined the episode's list.
    pub fn note(&mut self, time: Timestamp, occupancy: u32, flow: Option<&FlowKey>) -> bool {
        self.last_seen = self.last_seen.max(time);
        self.peak = self.peak.max(occupancy);
        let joining = flow.filter(|flow| self.flows.len() < MAX_EPISODE_FLOWS && !self.flows.contains(flow));
        self.flows.extend(joining);
        joining.is_some()
    }
}

//! Congestion that has started and not ended.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Blame, FlowKey, LinkKey, QueueKey, Timestamp};

/// An episode of congestion as far as it has got.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CongestionSoFar {
    /// The highest occupancy seen in it.
    pub peak: u32,
    /// Nanoseconds since it began.
    pub duration: u64,
    /// The first flows seen in it.
    pub flows: Vec<FlowKey>,
    #[serde(flatten)]
    pub blame: Blame,
}

/// What the collector knows of an episode now.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OngoingCongestion {
    pub node_id: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub egress_port: Option<u16>,
    pub queue_id: u8,
    /// The time of its `start` event.
    pub time: Timestamp,
    /// Nanoseconds from then until the collector last heard of it.
    #[serde(default)]
    pub duration: u64,
    pub peak: u32,
    pub flows: Vec<FlowKey>,
    #[serde(flatten)]
    pub blame: Blame,
}

impl OngoingCongestion {
    pub fn queue(&self) -> QueueKey {
        LinkKey::new(self.node_id, self.egress_port).queue(self.queue_id)
    }
}

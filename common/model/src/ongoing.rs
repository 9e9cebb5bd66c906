//! Congestion that has started and not ended.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Culprits, FlowKey, LinkKey, QueueKey, Timestamp};

/// What the collector knows of an episode now, which no event says until its end.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OngoingCongestion {
    pub node_id: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub egress_port: Option<u16>,
    pub queue_id: u8,
    /// The time of its `start` event.
    pub time: Timestamp,
    pub peak: u32,
    pub flows: Vec<FlowKey>,
    pub culprits: Culprits,
}

impl OngoingCongestion {
    pub fn queue(&self) -> QueueKey {
        LinkKey::new(self.node_id, self.egress_port).queue(self.queue_id)
    }
}

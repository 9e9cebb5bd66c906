//! Nodes, ports and queues, as answers name them.

use hopscope_model::{LinkKey, QueueKey};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Where something happened. What a switch did not report is absent.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct Place {
    pub node_id: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub egress_port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue_id: Option<u8>,
}

impl Place {
    pub fn new(link: LinkKey, queue_id: Option<u8>) -> Self {
        Self { node_id: link.node_id(), egress_port: link.egress_port(), queue_id }
    }

    pub fn link(self) -> LinkKey {
        LinkKey::new(self.node_id, self.egress_port)
    }
}

impl From<LinkKey> for Place {
    fn from(link: LinkKey) -> Self {
        Self::new(link, None)
    }
}

impl From<QueueKey> for Place {
    fn from(queue: QueueKey) -> Self {
        Self::new(queue.link(), Some(queue.queue_id()))
    }
}

//! Answers worked out from events: why a flow was slow, which one cause lies behind many events, and where a flow
//! went. It has no clock, and the events come from a [`History`], which is a journal or a number of collectors.

mod blame;
mod episodes;
mod history;
mod incidents;
mod journal;
mod paths;
mod reroutes;
mod sentences;
mod why;

pub use history::{Downtime, History, MAX_EVENTS, Outcome};
pub use incidents::{Incident, IncidentKind, incidents};
pub use journal::JournalHistory;
pub use paths::paths_at;
pub use sentences::Names;
pub use why::{Cause, Explanation, Question, Victim, why};

/// Where something happened. What a switch did not report is absent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, schemars::JsonSchema)]
pub struct Place {
    pub node_id: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub egress_port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue_id: Option<u8>,
}

impl Place {
    fn new(link: hopscope_model::LinkKey, queue_id: Option<u8>) -> Self {
        Self { node_id: link.node_id(), egress_port: link.egress_port(), queue_id }
    }
}

impl From<hopscope_model::QueueKey> for Place {
    fn from(queue: hopscope_model::QueueKey) -> Self {
        Self::new(queue.link(), Some(queue.queue_id()))
    }
}

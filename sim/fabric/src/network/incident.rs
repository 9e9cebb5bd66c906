//! The truth about a staged incident, against which detection is scored.

use hopscope_model::{FlowKey, QueueKey, Timestamp};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum IncidentKind {
    /// Seven flows burst at one host for a few milliseconds. The buffer holds them.
    Incast,
    /// A cable between two switches fails, is routed around, and is repaired.
    LinkFailure,
    /// Two UDP streams overload a port for long enough to fill its buffer.
    TailDrops,
    /// A switch takes hundreds of microseconds to forward, with its queues empty.
    SlowSwitch,
}

impl IncidentKind {
    /// In the order in which they first happen.
    pub const ALL: [Self; 4] = [Self::Incast, Self::LinkFailure, Self::TailDrops, Self::SlowSwitch];
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Incident {
    pub kind: IncidentKind,
    pub start: Timestamp,
    /// The repair, or when the culprits' last frame left the queue.
    pub end: Timestamp,
    pub node_id: u32,
    /// Absent for a slow switch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub egress_port: Option<u16>,
    /// Only where a queue filled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue_id: Option<u8>,
    /// The most cells that an admitted frame found ahead of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak: Option<u32>,
    /// Of a failed cable, which drops frames in both directions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub far_end: Option<CableEnd>,
    /// Frames lost.
    pub drops: u64,
    /// The flows that were sent to fill the queue, largest first.
    pub culprits: Vec<Culprit>,
    /// The other flows that crossed the queue, or that were dropped, rerouted or delayed.
    pub victims: Vec<FlowKey>,
}

/// The truth about one frame that reached its sink.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub flow: FlowKey,
    pub hops: usize,
    /// When it came into the first switch, and when it began to leave the last.
    pub entered: Timestamp,
    pub left: Timestamp,
}

/// The truth about one frame that entered a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Enqueuing {
    pub flow: FlowKey,
    pub time: Timestamp,
    pub queue: QueueKey,
    /// Cells ahead of it.
    pub occupancy: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct CableEnd {
    pub node_id: u32,
    pub egress_port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Culprit {
    pub flow: FlowKey,
    /// Offered to the queue, whether admitted or dropped.
    pub bytes: u64,
}

//! What really happened, against which detection is scored.

use std::collections::VecDeque;
use std::ops::Range;

use hopscope_model::{FlowKey, QueueKey, Timestamp};
use serde::Serialize;

/// Over an hour's worth.
pub(crate) const MAX_UNTAKEN_INCIDENTS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum IncidentKind {
    /// Many flows burst at one host. No frame is lost.
    Incast,
    /// A cable between two switches fails, is routed around, and is repaired.
    LinkFailure,
    /// Two UDP streams overload a port for long enough to fill its buffer.
    TailDrops,
    /// A switch takes hundreds of microseconds to forward, with its queues empty.
    SlowSwitch,
    /// A thousand equal streams keep a queue full.
    StandingQueue,
    /// Congestion control makes a queue fill and drain again and again.
    WanderingQueue,
    /// Large flows hash onto one uplink of a leaf.
    Imbalance,
    /// A host takes frames slower than its link brings them, and pauses its leaf.
    SlowHost,
    /// A cable between a leaf and a spine falls to a tenth of its speed.
    SlowLink,
}

impl IncidentKind {
    /// The fat-tree's, in the order in which they first happen.
    pub const FAT_TREE: [Self; 4] = [Self::Incast, Self::LinkFailure, Self::TailDrops, Self::SlowSwitch];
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
    /// Of a failed or slow cable, which is so in both directions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub far_end: Option<CableEnd>,
    /// Frames lost.
    pub drops: u64,
    /// The flows that were sent to fill the queue, largest first.
    pub culprits: Vec<Culprit>,
    /// The other flows that crossed the queue, or that were dropped, rerouted or delayed.
    pub victims: Vec<FlowKey>,
    /// Frames that the queue marked with ECN.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub marked: Option<u64>,
    /// The switch ports that PFC paused meanwhile, whose queues may have filled too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub paused: Vec<Pauses>,
}

impl Incident {
    /// Before it has touched any frame.
    pub(crate) fn new(kind: IncidentKind, period: &Range<Timestamp>, node_id: u32) -> Self {
        Self {
            kind,
            start: period.start,
            end: period.end,
            node_id,
            egress_port: None,
            queue_id: None,
            peak: None,
            far_end: None,
            drops: 0,
            culprits: Vec::new(),
            victims: Vec::new(),
            marked: None,
            paused: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Pauses {
    #[serde(flatten)]
    pub port: CableEnd,
    pub pauses: u64,
}

/// What the hosts of a leaf-spine network did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum TrafficRecord {
    Flow(FlowRecord),
    AllReduce { start: Timestamp, end: Timestamp },
    AllToAll { start: Timestamp, end: Timestamp },
}

/// Counts of a flow's own frames. Those that answer them are another flow to a collector.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct FlowRecord {
    pub flow: FlowKey,
    pub start: Timestamp,
    /// With those that were sent again.
    pub frames: u64,
    pub drops: u64,
    /// The node IDs of the spines that they crossed, in order.
    pub spines: Vec<u32>,
    /// Frames that arrived marked with ECN.
    pub marked: u64,
    pub retransmitted: u64,
    /// Those that the sender received.
    pub naks: u64,
    pub cnps: u64,
}

/// Truth that is too much to keep unless someone takes it. While a list is set, the fabric adds to it.
#[derive(Default)]
pub struct Details {
    /// Every frame that reaches its sink.
    pub deliveries: Option<Vec<Delivery>>,
    /// Every frame that enters a switch's queue.
    pub enqueuings: Option<Vec<Enqueuing>>,
    /// Every flow and collective that finishes.
    pub traffic: Option<Vec<TrafficRecord>>,
    pub(crate) finished: VecDeque<Incident>,
}

impl Details {
    pub(crate) fn finish(&mut self, incident: Incident) {
        if self.finished.len() == MAX_UNTAKEN_INCIDENTS {
            self.finished.pop_front();
        }
        self.finished.push_back(incident);
    }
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

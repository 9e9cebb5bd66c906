//! A row of the journal, and the constants of its encoding.

use hopscope_model::{Event, EventType, Reason};

use crate::TimeOffset;
use crate::decode::decode;

/// A row is closed when it reaches either limit.
pub const ROW_EVENTS: usize = 1024;
pub const ROW_BYTES: usize = 64 << 10;

/// An event's first byte holds its kind in the low six bits, and these flags.
pub const HAS_OFFSET: u8 = 0x40;
pub const SAME_FLOW: u8 = 0x80;

/// Since format 3, a kind whose low three bits are these is a further type, and its reason has the next byte.
pub const REASON_FOLLOWS: u8 = 7;

/// The flags that follow a flow's path. The sets came with format 3.
pub const HAS_PREVIOUS: u8 = 1;
pub const HAS_SET: u8 = 2;
pub const HAS_PREVIOUS_SET: u8 = 4;

/// Since format 3, this bit of a hop's place says that its port follows.
pub const HOP_HAS_PORT: u8 = 0x80;
/// Since format 3, this in place of a hop's latency says that its path has no order.
pub const UNORDERED: u32 = u32::MAX - 1;
/// Since format 3, this bit of the evidence's basis says that its sampling rate follows.
pub const HAS_SAMPLING: u8 = 2;

/// The flags that start a flow.
pub const FLOW_IPV6: u8 = 1;
pub const FLOW_VLAN: u8 = 2;
pub const FLOW_VNI: u8 = 4;
/// Since format 3.
pub const FLOW_QP: u8 = 8;

/// Since format 2, the number that counts a congestion event's flows counts its culprits from this bit up.
pub const CULPRITS_SHIFT: u32 = 16;
/// Since format 3, this bit of that number says that groups and evidence follow the culprits.
pub const HAS_EVIDENCE: usize = 1 << 24;

/// Since format 3, this flag beside a reading's `HAS_PREVIOUS` says that its queue's congestion so far follows.
pub const HAS_CONGESTION: u8 = 2;

/// An event as the journal holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub event: Event,
    pub offset: TimeOffset,
}

#[derive(Default)]
pub struct Row {
    /// The position after its last event.
    pub end: u64,
    pub count: usize,
    /// A bit for each kind of event in it.
    pub kinds: u64,
    pub earliest: u64,
    pub latest: u64,
    /// Later than every event in this row and in all before it, which lets a search back stop.
    /// Its column is `horizon`.
    pub watermark: u64,
    pub data: Vec<u8>,
}

impl Row {
    /// The position of its first event, and its events.
    pub fn entries(&self) -> Option<(u64, Vec<Entry>)> {
        Some((self.end.checked_sub(self.count as u64)?, decode(&self.data, self.count as u64)?))
    }
}

/// Stored numbers, spelt out so that reordering the enums cannot change them.
#[inline]
pub fn kind(event_type: EventType, reason: Reason) -> u8 {
    let event_type = match event_type {
        EventType::FlowPath => 0,
        EventType::FlowLatency => 1,
        EventType::HopLatency => 2,
        EventType::QueueOccupancy => 3,
        EventType::QueueCongestion => 4,
        EventType::LinkUtilization => 5,
        EventType::Congestion => 6,
        EventType::Drop => 7,
        EventType::PathSet => return REASON_FOLLOWS,
        EventType::DeadLink => return 1 << 3 | REASON_FOLLOWS,
        EventType::Roce => return 5 << 3 | REASON_FOLLOWS,
        EventType::EcnMarks => return 6 << 3 | REASON_FOLLOWS,
        EventType::PfcPause => return 7 << 3 | REASON_FOLLOWS,
    };
    event_type << 3 | reason_code(reason)
}

#[inline]
pub fn reason_code(reason: Reason) -> u8 {
    match reason {
        Reason::New => 0,
        Reason::Change => 1,
        Reason::Refresh => 2,
        Reason::Expired => 3,
        Reason::Start => 4,
        Reason::End => 5,
        Reason::Dropped => 6,
    }
}

/// Every pair of a type and a reason.
pub fn all_kinds() -> impl Iterator<Item = (EventType, Reason)> {
    EventType::ALL.iter().flat_map(|event_type| Reason::ALL.iter().map(|reason| (*event_type, *reason)))
}

/// Covers the row's place too, so that damage cannot move events to other positions.
pub fn checksum(end: u64, count: u64, data: &[u8]) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    crc.update(&end.to_le_bytes());
    crc.update(&count.to_le_bytes());
    crc.update(data);
    crc.finalize()
}

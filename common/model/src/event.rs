//! What the collector exports.

use std::fmt;
use std::str::FromStr;

use crate::{Culprits, FlowKey, LinkKey, Path, QueueKey, Span, Timestamp};

/// The `schema` field of every event.
pub const SCHEMA_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub id: EventId,
    /// When the report behind it was received.
    pub time: Timestamp,
    pub reason: Reason,
    pub body: Body,
}

/// Unique, and the same when the event is delivered again. Shown as 32 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EventId {
    /// A hash of the event, which keeps apart the events of different runs.
    pub digest: u64,
    /// The event's place in its run.
    pub serial: u64,
}

/// A metric's value, and the one exported before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reading {
    pub value: u64,
    pub previous: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    /// The hops carry no latencies: those are events of their own.
    FlowPath {
        flow: FlowKey,
        path: Path,
        /// Boxed since it is rare, and would make every event half as large again.
        previous: Option<Box<Path>>,
    },
    FlowLatency {
        flow: FlowKey,
        reading: Reading,
    },
    /// `hop` counts from 0 at the source.
    HopLatency {
        flow: FlowKey,
        node_id: u32,
        hop: u8,
        reading: Reading,
    },
    QueueOccupancy {
        queue: QueueKey,
        reading: Reading,
    },
    QueueCongestion {
        queue: QueueKey,
        reading: Reading,
    },
    LinkUtilization {
        link: LinkKey,
        reading: Reading,
    },
    Congestion {
        queue: QueueKey,
        peak: u32,
        duration: Span,
        flows: Vec<FlowKey>,
        culprits: Culprits,
    },
    /// A queue or code of all ones was not reported.
    Drop {
        flow: FlowKey,
        link: LinkKey,
        queue_id: u8,
        code: u8,
        name: String,
    },
}

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("`{given}` is not one of {}", known.join(", "))]
pub struct UnknownName {
    given: String,
    known: Vec<&'static str>,
}

macro_rules! named_enum {
    ($type:ident { $($variant:ident = $name:literal,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $type { $($variant,)* }

        impl $type {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                out.write_str(self.name())
            }
        }

        impl FromStr for $type {
            type Err = UnknownName;
            fn from_str(text: &str) -> Result<Self, UnknownName> {
                Self::ALL.iter().copied().find(|known| known.name() == text).ok_or_else(|| UnknownName {
                    given: text.to_owned(),
                    known: Self::ALL.iter().map(|known| known.name()).collect(),
                })
            }
        }
    };
}

named_enum!(EventType {
    FlowPath = "flow_path",
    FlowLatency = "flow_latency",
    HopLatency = "hop_latency",
    QueueOccupancy = "queue_occupancy",
    QueueCongestion = "queue_congestion",
    LinkUtilization = "link_utilization",
    Congestion = "congestion",
    Drop = "drop",
});

named_enum!(Reason {
    New = "new",
    Change = "change",
    Refresh = "refresh",
    Expired = "expired",
    Start = "start",
    End = "end",
    Dropped = "dropped",
});

impl Event {
    /// Takes no randomness, so a replay gives the same IDs each time.
    pub fn new(serial: u64, time: Timestamp, reason: Reason, body: Body) -> Self {
        let digest = crate::event_digest::digest(time, reason, &body);
        Self { id: EventId { digest, serial }, time, reason, body }
    }
}

impl Body {
    pub fn event_type(&self) -> EventType {
        match self {
            Self::FlowPath { .. } => EventType::FlowPath,
            Self::FlowLatency { .. } => EventType::FlowLatency,
            Self::HopLatency { .. } => EventType::HopLatency,
            Self::QueueOccupancy { .. } => EventType::QueueOccupancy,
            Self::QueueCongestion { .. } => EventType::QueueCongestion,
            Self::LinkUtilization { .. } => EventType::LinkUtilization,
            Self::Congestion { .. } => EventType::Congestion,
            Self::Drop { .. } => EventType::Drop,
        }
    }

    /// The flow that identifies the event, if one does.
    pub fn flow(&self) -> Option<&FlowKey> {
        match self {
            Self::FlowPath { flow, .. }
            | Self::FlowLatency { flow, .. }
            | Self::HopLatency { flow, .. }
            | Self::Drop { flow, .. } => Some(flow),
            _ => None,
        }
    }

    pub fn queue(&self) -> Option<QueueKey> {
        match self {
            Self::QueueOccupancy { queue, .. }
            | Self::QueueCongestion { queue, .. }
            | Self::Congestion { queue, .. } => Some(*queue),
            Self::Drop { link, queue_id, .. } if *queue_id != u8::MAX => Some(link.queue(*queue_id)),
            _ => None,
        }
    }

    pub fn link(&self) -> Option<LinkKey> {
        match self {
            Self::LinkUtilization { link, .. } | Self::Drop { link, .. } => Some(*link),
            _ => self.queue().map(QueueKey::link),
        }
    }

    pub fn node_id(&self) -> Option<u32> {
        match self {
            Self::HopLatency { node_id, .. } => Some(*node_id),
            _ => self.link().map(LinkKey::node_id),
        }
    }

    pub fn drop_code(&self) -> Option<u8> {
        match self {
            Self::Drop { code, .. } if *code != u8::MAX => Some(*code),
            _ => None,
        }
    }

    pub fn reading(&self) -> Option<Reading> {
        match self {
            Self::FlowLatency { reading, .. }
            | Self::HopLatency { reading, .. }
            | Self::QueueOccupancy { reading, .. }
            | Self::QueueCongestion { reading, .. }
            | Self::LinkUtilization { reading, .. } => Some(*reading),
            _ => None,
        }
    }
}

impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bits = u128::from(self.digest) << 64 | u128::from(self.serial);
        let digits: [u8; 32] =
            std::array::from_fn(|at| b"0123456789abcdef"[(bits >> (124 - 4 * at)) as usize & 15]);
        f.write_str(str::from_utf8(&digits).map_err(|_| fmt::Error)?)
    }
}

//! What the collector exports.
//!
//! To add a field, add it to its variant of [`Body`] and, with a doc comment, to `EventJson` in `json.rs`.
//! The compiler then points at the formats that have versions: the journal, InfluxDB's points and the ID's
//! digest. `make reference` rewrites the JSON Schema, the manual's tables and the Python types.

mod digest;
mod json;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Blame, CongestionSoFar, Counts, DeadLink, FlowKey, FlowSets, LinkKey, Path, PathSet, QueueKey, Span,
    Timestamp,
};

/// The `schema` field of every event.
pub const SCHEMA_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(with = "json::EventJson")]
pub struct Event {
    pub id: EventId,
    /// When the report behind it was received.
    pub time: Timestamp,
    pub reason: Reason,
    pub body: Body,
}

/// The ID of an event, as 32 hexadecimal digits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, JsonSchema)]
#[schemars(with = "String", inline, extend("pattern" = "^[0-9a-f]{32}$"))]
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
        /// In a set, `path` is only that of one report.
        sets: FlowSets,
    },
    FlowLatency {
        flow: FlowKey,
        reading: Reading,
    },
    /// `hop` counts from 0 at the source, or is [`crate::UNKNOWN_HOP`].
    HopLatency {
        flow: FlowKey,
        node_id: u32,
        hop: u8,
        /// Only for a flow that is in a set or sampled, whose `flow_path` events may not tell it.
        egress_port: Option<u16>,
        reading: Reading,
    },
    QueueOccupancy {
        queue: QueueKey,
        reading: Reading,
        /// Once in each refresh period of a congested queue, so that a long episode is in history before it ends.
        congestion: Option<Box<CongestionSoFar>>,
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
        blame: Blame,
    },
    /// A queue or code of all ones was not reported.
    Drop {
        flow: FlowKey,
        link: LinkKey,
        queue_id: u8,
        code: u16,
        name: String,
    },
    /// The types `roce`, `ecn_marks` and `pfc_pause`.
    Counts(Box<Counts>),
    PathSet(Arc<PathSet>),
    DeadLink(Box<DeadLink>),
}

#[derive(Debug, thiserror::Error, PartialEq, Eq)]
#[error("`{given}` is not one of {}", known.join(", "))]
pub struct UnknownName {
    pub(crate) given: String,
    pub(crate) known: Vec<&'static str>,
}

macro_rules! named_enum {
    ($type:ident { $($(#[$attribute:meta])* $variant:ident = $name:literal,)* }) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        pub enum $type { $($(#[$attribute])* #[serde(rename = $name)] $variant,)* }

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

pub(crate) use named_enum;

// The defaults only let the JSON form start from a blank.
named_enum!(EventType {
    /// The switches that a flow passes.
    #[default]
    FlowPath = "flow_path",
    /// The sum of a flow's hop latencies, when all are known.
    FlowLatency = "flow_latency",
    /// The time that a flow's packet spent in one switch.
    HopLatency = "hop_latency",
    /// The depth of a queue.
    QueueOccupancy = "queue_occupancy",
    /// A queue's congestion status, which only INT 0.5 reports.
    QueueCongestion = "queue_congestion",
    /// The utilisation of an egress port.
    LinkUtilization = "link_utilization",
    /// The start or the end of an episode of congestion in a queue.
    Congestion = "congestion",
    /// A packet that a switch reported dropping.
    Drop = "drop",
    /// A RoCEv2 flow's ECN marks, retransmissions, NAKs and congestion notifications, in a period that had any.
    Roce = "roce",
    /// The RoCEv2 packets that a queue marked by ECN, in a period that had any.
    EcnMarks = "ecn_marks",
    /// A port's PFC pause frames for one priority, in a period that had any.
    PfcPause = "pfc_pause",
    /// The paths over which the network spreads single flows between two nodes, with the share of each.
    PathSet = "path_set",
    /// The start or the end of a time in which sets of paths do not use a link.
    DeadLink = "dead_link",
});

named_enum!(Reason {
    /// This is the first path or value of its flow, queue or link, or the first of a row of periods with counts.
    #[default]
    New = "new",
    /// The path differs, or the value has crossed its threshold.
    Change = "change",
    /// Nothing changed, and `detect.refresh` has passed. For counts, a further period has.
    Refresh = "refresh",
    /// The flow or set has had no report for `detect.expiry`.
    Expired = "expired",
    /// Congestion began, or a link was found dead.
    Start = "start",
    /// Congestion ended, or a dead link is in use again.
    End = "end",
    /// A switch sent a drop report.
    Dropped = "dropped",
});

impl Event {
    /// Takes no randomness, so a replay gives the same IDs each time.
    #[inline]
    pub fn new(serial: u64, time: Timestamp, reason: Reason, body: Body) -> Self {
        let digest = digest::digest(time, reason, &body);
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
            Self::Counts(counts) => counts.event_type(),
            Self::PathSet(_) => EventType::PathSet,
            Self::DeadLink(_) => EventType::DeadLink,
        }
    }

    /// The flow that identifies the event, if one does.
    pub fn flow(&self) -> Option<&FlowKey> {
        match self {
            Self::FlowPath { flow, .. }
            | Self::FlowLatency { flow, .. }
            | Self::HopLatency { flow, .. }
            | Self::Drop { flow, .. } => Some(flow),
            Self::Counts(counts) => counts.flow(),
            _ => None,
        }
    }

    pub fn flow_sets(&self) -> FlowSets {
        if let Self::FlowPath { sets, .. } = self { *sets } else { FlowSets::default() }
    }

    pub fn queue(&self) -> Option<QueueKey> {
        match self {
            Self::QueueOccupancy { queue, .. }
            | Self::QueueCongestion { queue, .. }
            | Self::Congestion { queue, .. } => Some(*queue),
            Self::Drop { link, queue_id, .. } if *queue_id != u8::MAX => Some(link.queue(*queue_id)),
            Self::Counts(counts) => counts.queue(),
            _ => None,
        }
    }

    pub fn link(&self) -> Option<LinkKey> {
        match self {
            Self::LinkUtilization { link, .. } | Self::Drop { link, .. } => Some(*link),
            Self::Counts(counts) => counts.link(),
            Self::HopLatency { node_id, egress_port: port @ Some(_), .. } => {
                Some(LinkKey::new(*node_id, *port))
            }
            Self::DeadLink(dead) => Some(dead.edge.from),
            _ => self.queue().map(QueueKey::link),
        }
    }

    pub fn node_id(&self) -> Option<u32> {
        match self {
            Self::HopLatency { node_id, .. } => Some(*node_id),
            _ => self.link().map(LinkKey::node_id),
        }
    }

    pub fn drop_code(&self) -> Option<u16> {
        match self {
            Self::Drop { code, .. } if *code != crate::drop_reasons::NO_CODE => Some(*code),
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

impl FromStr for EventId {
    type Err = String;
    fn from_str(text: &str) -> Result<Self, String> {
        let bits = u128::from_str_radix(text.trim(), 16).ok().filter(|_| text.trim().len() == 32);
        let bits = bits.ok_or_else(|| format!("`{text}` is not an event's id of 32 hexadecimal digits"))?;
        Ok(Self { digest: (bits >> 64) as u64, serial: bits as u64 })
    }
}

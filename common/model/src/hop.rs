//! Hops, and the ports and queues behind them.

use smallvec::SmallVec;

/// The longest path that is accepted.
pub const MAX_HOPS: usize = 16;

/// Source first.
pub type Path = SmallVec<[PathHop; 6]>;

/// One switch on a flow's path. As in INT, all ones stands for a value that was not reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct PathHop {
    pub node_id: u32,
    /// Beside the node and as wide, so that the two compare as one word. Above the port is [`BEFORE_HOLE`].
    egress_port: u32,
    /// All ones if it is not known.
    pub latency: u32,
}

const BEFORE_HOLE: u32 = 1 << 16;
const UNORDERED: u32 = 1 << 17;
/// The place on its path of a hop that has none.
pub const UNKNOWN_HOP: u8 = 127;

/// Whether it is only the switches at which a flow was sampled, listed by their IDs.
#[inline]
pub fn is_unordered(path: &[PathHop]) -> bool {
    path.first().is_some_and(PathHop::is_unordered)
}

/// What may be shown as a path, source first. A single switch has no order to get wrong.
#[inline]
pub fn ordered_part(path: &[PathHop]) -> &[PathHop] {
    if is_unordered(path) && path.len() > 1 { &[] } else { path }
}

/// How many hops come before the place where some are missing, if any are.
pub fn hole_at(path: &[PathHop]) -> Option<usize> {
    path.iter().position(PathHop::is_before_hole).map(|at| at + 1)
}

impl PathHop {
    #[inline]
    pub fn new(node_id: u32, egress_port: Option<u16>, latency: Option<u32>) -> Self {
        Self::from_words(node_id, egress_port.unwrap_or(u16::MAX), latency.unwrap_or(u32::MAX))
    }

    /// With all ones for what was not reported.
    #[inline]
    pub fn from_words(node_id: u32, egress_port: u16, latency: u32) -> Self {
        Self { node_id, egress_port: egress_port.into(), latency }
    }

    /// Says, if `is_before_hole`, that the next switch or more are missing from the path.
    #[inline]
    pub fn before_hole(self, is_before_hole: bool) -> Self {
        Self { egress_port: self.egress_port | if is_before_hole { BEFORE_HOLE } else { 0 }, ..self }
    }

    #[inline]
    pub fn is_before_hole(&self) -> bool {
        self.egress_port & BEFORE_HOLE != 0
    }

    /// Says that nothing is known of what comes before it or after it, so it is also before a hole.
    #[inline]
    pub fn unordered(self) -> Self {
        Self { egress_port: self.egress_port | UNORDERED | BEFORE_HOLE, ..self }
    }

    #[inline]
    pub fn is_unordered(&self) -> bool {
        self.egress_port & UNORDERED != 0
    }

    #[inline]
    pub fn with_latency(self, latency: Option<u32>) -> Self {
        Self { latency: latency.unwrap_or(u32::MAX), ..self }
    }

    /// In nanoseconds.
    #[inline]
    pub fn latency(&self) -> Option<u32> {
        Some(self.latency).filter(|latency| *latency != u32::MAX)
    }

    #[inline]
    pub fn egress_port(&self) -> Option<u16> {
        Some(self.egress_port as u16).filter(|port| *port != u16::MAX)
    }

    /// Equal for two hops that leave the same node by the same port, into a hole or not.
    #[inline]
    pub fn step(&self) -> u64 {
        u64::from(self.egress_port) << 32 | u64::from(self.node_id)
    }
}

/// An egress port of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkKey(u64);

impl LinkKey {
    #[inline]
    pub fn new(node_id: u32, egress_port: Option<u16>) -> Self {
        Self(u64::from(node_id) << 32 | u64::from(egress_port.unwrap_or(u16::MAX)) << 16)
    }

    #[inline]
    pub fn node_id(self) -> u32 {
        (self.0 >> 32) as u32
    }

    #[inline]
    pub fn egress_port(self) -> Option<u16> {
        Some((self.0 >> 16) as u16).filter(|port| *port != u16::MAX)
    }

    #[inline]
    pub fn queue(self, queue_id: u8) -> QueueKey {
        QueueKey(self.0 | u64::from(queue_id))
    }
}

/// A queue of an egress port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueKey(u64);

impl QueueKey {
    /// As an event's ID is made from it.
    #[inline]
    pub fn word(self) -> u64 {
        self.0
    }

    #[inline]
    pub fn link(self) -> LinkKey {
        LinkKey(self.0 & !0xffff)
    }

    #[inline]
    pub fn queue_id(self) -> u8 {
        self.0 as u8
    }
}

/// Events number ports with 16 bits, and a larger number gets a stand-in of 32,768 or more. The modulus is prime, so
/// ports that are numbered at any even pace keep apart.
#[inline]
pub fn fold_port(port: u32) -> u16 {
    u16::try_from(port).ok().filter(|port| *port != u16::MAX).unwrap_or((32_768 + port % 32_749) as u16)
}

/// The same for a node's 32 bits. IDs that differ only below the top 32 keep apart.
pub fn fold_node(id: u64) -> u32 {
    (id as u32 ^ ((id >> 32) as u32).wrapping_mul(0x9e37_79b1)).min(u32::MAX - 1)
}

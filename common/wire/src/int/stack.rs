//! The hops inside a packet, located but not yet read.

use hopscope_model::MAX_HOPS;
use smallvec::SmallVec;

use super::layout::{Block, Layout};
use super::{Hop, HopLayout, HopWords, ifa, int_0_4, ioam};

/// Source first.
pub type Hops = SmallVec<[Hop; MAX_HOPS / 2]>;

#[derive(Clone, Copy, Debug)]
pub enum Shape<'a> {
    Words(&'static Layout),
    /// The same, from GÉANT's program: the latency and the timestamps may count different units.
    MixedUnits(&'static Layout),
    /// The same, but a queue word holds a 16-bit ID and a 16-bit value.
    HalvedQueue(&'static Layout),
    Described(&'a HopLayout),
    Int0_4 {
        bitmap: u16,
    },
    Ioam {
        trace_type: u32,
    },
    Ifa,
}

#[derive(Clone, Copy, Debug)]
pub struct Stack<'a> {
    /// Newest first. The oldest hop may lack its end.
    pub bytes: &'a [u8],
    pub shape: Shape<'a>,
    /// The length of a hop, which is not zero. In IOAM, that of its fixed part.
    pub stride: usize,
    pub hop_count: usize,
    /// Some switch on the way had no room for its hop.
    pub overflowed: bool,
}

impl<'a> Stack<'a> {
    /// `None` unless hops of this length fill `bytes` and the `cut` bytes that are missing from its end.
    pub fn new(bytes: &'a [u8], cut: usize, shape: Shape<'a>, stride: usize) -> Option<Self> {
        let hop_count = (bytes.len() + cut).checked_div(stride).unwrap_or(0);
        let stack = Self { bytes, shape, stride: stride.max(1), hop_count, overflowed: false };
        (hop_count * stride == bytes.len() + cut).then_some(stack)
    }

    /// The bytes of each hop, newest first.
    pub fn blocks(self) -> impl Iterator<Item = &'a [u8]> {
        let mut rest = self.bytes;
        std::iter::from_fn(move || {
            let len = match self.shape {
                Shape::Ioam { trace_type } => ioam::node_len(trace_type, self.stride, rest)?,
                _ => self.stride.min(rest.len()),
            };
            rest.split_off(..len).filter(|block| !block.is_empty())
        })
    }

    pub fn newest_first(self) -> impl Iterator<Item = Hop> {
        self.blocks().map(move |bytes| match self.shape {
            Shape::Words(layout) => Block { bytes, layout }.read(),
            Shape::MixedUnits(layout) => Hop { may_mix_units: true, ..Block { bytes, layout }.read() },
            Shape::HalvedQueue(layout) => halve_queue(Block { bytes, layout }.read()),
            Shape::Described(layout) => layout.read(bytes),
            Shape::Int0_4 { bitmap } => Hop { may_mix_units: true, ..int_0_4::read(bitmap, bytes) },
            Shape::Ioam { trace_type } => ioam::read_node(trace_type, bytes),
            Shape::Ifa => ifa::read_hop(bytes),
        })
    }

    /// `None` unless there are hops, they are whole, and their words mean what is specified.
    pub fn usual_hops(self) -> Option<UsualHops<'a>> {
        match self.shape {
            Shape::Words(layout)
                if self.hop_count > 0 && self.hop_count * self.stride == self.bytes.len() =>
            {
                Some(UsualHops { rest: self.bytes, layout, stride: self.stride })
            }
            _ => None,
        }
    }
}

/// A word whose first byte is not zero is left as specified: no switch has a queue 256.
fn halve_queue(hop: Hop) -> Hop {
    let Some(first) = hop.queue_occupancy.or(hop.queue_congestion).filter(|_| hop.queue_id == Some(0)) else {
        return hop;
    };
    Hop {
        queue_id: Some((first >> 16) as u8),
        queue_occupancy: hop.queue_occupancy.map(|value| value & 0xffff),
        queue_congestion: hop.queue_congestion.map(|value| value & 0xffff),
        ..hop
    }
}

/// Source first.
#[derive(Clone)]
pub struct UsualHops<'a> {
    pub(super) rest: &'a [u8],
    pub(super) layout: &'static Layout,
    pub(super) stride: usize,
}

impl<'a> UsualHops<'a> {
    /// The last node, and how many hops there are.
    #[inline]
    pub fn end(&self) -> (u32, u8) {
        (self.newest_node(), (self.rest.len() / self.stride) as u8)
    }

    #[inline]
    pub(super) fn newest_node(&self) -> u32 {
        Block { bytes: &self.rest[..self.stride], layout: self.layout }.node()
    }

    /// The same hops, borrowed from the datagram that holds them and no longer from a format as well.
    #[inline]
    pub(super) fn within<'b>(&self, datagram: &'b [u8]) -> Option<UsualHops<'b>> {
        let start = self.rest.as_ptr().addr().checked_sub(datagram.as_ptr().addr())?;
        Some(UsualHops {
            rest: datagram.get(start..start + self.rest.len())?,
            layout: self.layout,
            stride: self.stride,
        })
    }
}

impl Iterator for UsualHops<'_> {
    type Item = HopWords;

    #[inline(always)]
    fn next(&mut self) -> Option<HopWords> {
        let start = self.rest.len().checked_sub(self.stride)?;
        let block = Block { bytes: self.rest.split_off(start..)?, layout: self.layout };
        Some(block.words())
    }
}

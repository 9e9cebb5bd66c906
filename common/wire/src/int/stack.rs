//! The hops inside a packet, located but not yet read.

use hopscope_model::MAX_HOPS;
use smallvec::SmallVec;

use super::layout::{Block, Layout};
use super::{Hop, HopLayout, HopWords, int_0_4, ioam};
use crate::bytes::{be32, be64};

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
            Shape::Words(layout) | Shape::MixedUnits(layout) => Block { bytes, layout }.read(),
            Shape::HalvedQueue(layout) => halve_queue(Block { bytes, layout }.read()),
            Shape::Described(layout) => layout.read(bytes),
            Shape::Int0_4 { bitmap } => int_0_4::read(bitmap, bytes),
            Shape::Ioam { trace_type } => ioam::read_node(trace_type, bytes),
        })
    }

    /// `None` unless the hops are whole, and their words mean what is specified.
    pub fn usual_hops(self) -> Option<UsualHops<'a>> {
        match self.shape {
            Shape::Words(layout) if self.hop_count * self.stride == self.bytes.len() => {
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
    /// The last node, if the hops begin with their node, and how many there are.
    #[inline]
    pub fn end(&self) -> (u32, u8) {
        (be32(self.rest, 0).unwrap_or(u32::MAX), (self.rest.len() / self.stride) as u8)
    }

    /// `None` unless the layout [is usual](Layout::is_usual).
    #[inline(always)]
    pub fn at_fixed_offsets(&self) -> Option<FixedHops<'a>> {
        let (utilization_at, if_absent) =
            self.layout.utilization_offset().map_or((0, u32::MAX), |at| (at, 0));
        let fits = self.stride >= FixedHops::FRONT_LEN && utilization_at + 4 <= self.stride;
        (self.layout.is_usual() && fits).then_some(FixedHops {
            rest: self.rest,
            stride: self.stride,
            utilization_at,
            if_absent,
        })
    }
}

/// Source first, with no branch in a hop. A latency that is not reported is left so, and the clock is left out.
pub struct FixedHops<'a> {
    rest: &'a [u8],
    stride: usize,
    utilization_at: usize,
    if_absent: u32,
}

impl FixedHops<'_> {
    /// The node, the ports, the latency and the queue.
    const FRONT_LEN: usize = 16;
}

impl Iterator for FixedHops<'_> {
    type Item = HopWords;

    #[inline(always)]
    fn next(&mut self) -> Option<HopWords> {
        let hop = self.rest.split_off(self.rest.len().checked_sub(self.stride)?..)?;
        let node_and_ports = be64(hop, 0)?;
        Some(HopWords {
            node_id: (node_and_ports >> 32) as u32,
            ports: node_and_ports as u32,
            latency: be32(hop, 8)?,
            queue: be32(hop, 12)?,
            congestion: u32::MAX,
            utilization: be32(hop, self.utilization_at)? | self.if_absent,
            clock: None,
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

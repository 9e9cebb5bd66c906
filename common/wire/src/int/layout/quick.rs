//! What the short cuts need to know of a layout, so that only odd hops are left to [`Block::words`].

use super::Field::{self, *};
use super::{ABSENT, Block, Layout};
use crate::bytes::{be32, be64};
use crate::int::{HopWords, UsualHops};

/// Zero, and a latency of this many units or more, may be the work of a timestamp that was not filled in.
const DOUBTFUL: u32 = 1 << 20;

/// Which words a hop has besides its node. The first three follow that directly, and the last two each other.
#[derive(Clone, Copy, Debug)]
pub struct Fields(pub u8);

impl Fields {
    pub const PORTS: u8 = 1;
    pub const LATENCY: u8 = 2;
    pub const QUEUE: u8 = 4;
    pub const CONGESTION: u8 = 8;
    pub const UTILIZATION: u8 = 16;
    pub const COUNT: usize = 32;

    pub const fn has(self, field: u8) -> bool {
        self.0 & field != 0
    }
}

impl Layout {
    #[inline(always)]
    const fn has(&self, field: Field) -> bool {
        self.offsets[field as usize] != ABSENT
    }

    /// The fields of a stack's hop, and where the 8 bytes begin that end with its utilisation, or else its congestion.
    /// That is [`ABSENT`] unless the hop begins with its node, and has the 8 bytes.
    pub(super) const fn parts(&self) -> (Fields, u8) {
        let all = [Ports, Latency, Queue, Congestion, Utilization];
        let (mut fields, mut tail_at, mut bit) = (0, 0, 0);
        while bit < all.len() {
            if self.has(all[bit]) {
                fields |= 1 << bit;
                if 1 << bit >= Fields::CONGESTION {
                    tail_at = self.offsets[all[bit] as usize].saturating_sub(4);
                }
            }
            bit += 1;
        }
        (Fields(fields), if self.offsets[Node as usize] == 0 && self.len >= 8 { tail_at } else { ABSENT })
    }
}

impl<'a> UsualHops<'a> {
    /// The stack, newest hop first; the length of a hop; and its [parts](Layout::parts), which are all within that.
    #[inline(always)]
    pub fn in_parts(&self) -> Option<(&'a [u8], usize, Fields, usize)> {
        let (fields, tail_at) = self.layout.parts;
        let has_all = tail_at != ABSENT && self.layout.len() <= self.stride;
        has_all.then_some((self.rest, self.stride, fields, tail_at.into()))
    }

    /// Whether the iterator may find a port for a hop whose word of ports names none.
    #[inline(always)]
    pub fn has_wide_ports(&self) -> bool {
        self.layout.has(WidePorts)
    }

    /// Whether a hop with this word of latency, all ones if it has none, must be put to [`Self::plain_latency`].
    #[inline(always)]
    pub fn is_doubtful(latency: u32) -> bool {
        !(1..DOUBTFUL).contains(&latency)
    }

    /// The latency that the iterator would give for one of the hops. `None` if only the iterator can tell.
    #[inline(always)]
    pub fn plain_latency(&self, bytes: &[u8], stated: u32) -> Option<u32> {
        let layout = self.layout;
        if !(layout.has(IngressTime) && layout.has(EgressTime)) {
            return Some(stated);
        }
        Block { bytes, layout }
            .plain_residence()
            .map(|residence| if stated == u32::MAX { residence } else { stated })
    }
}

impl Block<'_> {
    /// `None` unless both timestamps are filled in, and no clock has wrapped between them.
    #[inline(always)]
    fn plain_residence(self) -> Option<u32> {
        let at = |field: Field| usize::from(self.layout.offsets[field as usize]);
        let (ingress, egress) = match self.layout.wide_clock {
            true => (be64(self.bytes, at(IngressTime))?, be64(self.bytes, at(EgressTime))?),
            false => (be32(self.bytes, at(IngressTime))?.into(), be32(self.bytes, at(EgressTime))?.into()),
        };
        let residence = egress.checked_sub(ingress).filter(|residence| *residence <= i32::MAX as u64)?;
        (ingress != 0 && egress as u32 != u32::MAX).then_some(residence as u32)
    }

    #[inline(always)]
    pub fn node(self) -> u32 {
        self.word(Node)
    }

    /// For the metadata in a report's own header: the hop, and the low bits of its ingress time. `None` if only
    /// [`Self::read`] would make the right sense of it.
    #[inline(always)]
    pub fn local_words(self, node_id: u32) -> Option<(HopWords, Option<u32>)> {
        let hop = HopWords { node_id, ..self.words() };
        let ingress = self.time(IngressTime);
        // The word of a drop names a queue too.
        let is_odd = hop.queue == u32::MAX && self.word(Drop) != u32::MAX;
        (!is_odd).then_some((hop, ingress.filter(|time| *time != 0).map(|time| time as u32)))
    }
}

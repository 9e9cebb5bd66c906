//! The hops and the latency that were last exported for a flow.
//!
//! Each live flow has these twice, so the latency lies in the room that a `SmallVec` would spend on its length.

use hopscope_model::PathHop;

use crate::LastExported;

const INLINE_HOPS: usize = 6;

#[derive(Clone, Debug)]
#[repr(u8)]
pub enum Exported {
    Inline { latency: [u8; 6], len: u8, hops: [PathHop; INLINE_HOPS] },
    Spilled { latency: [u8; 6], hops: Vec<PathHop> },
}

impl Default for Exported {
    #[inline]
    fn default() -> Self {
        Self::Inline { latency: LastExported::default().pack(), len: 0, hops: Default::default() }
    }
}

impl Exported {
    #[inline(always)]
    pub fn latency(&self) -> LastExported {
        let (Self::Inline { latency, .. } | Self::Spilled { latency, .. }) = self;
        LastExported::unpack(*latency)
    }

    #[inline]
    pub fn set_latency(&mut self, exported: LastExported) {
        let (Self::Inline { latency, .. } | Self::Spilled { latency, .. }) = self;
        *latency = exported.pack();
    }

    #[inline(always)]
    pub fn hops(&self) -> &[PathHop] {
        match self {
            Self::Inline { len, hops, .. } => &hops[..usize::from(*len)],
            Self::Spilled { hops, .. } => &hops[..],
        }
    }

    #[inline]
    pub fn hops_mut(&mut self) -> &mut [PathHop] {
        match self {
            Self::Inline { len, hops, .. } => &mut hops[..usize::from(*len)],
            Self::Spilled { hops, .. } => &mut hops[..],
        }
    }

    #[inline]
    pub fn push(&mut self, hop: PathHop) {
        match self {
            Self::Inline { len, hops, .. } if usize::from(*len) < INLINE_HOPS => {
                hops[usize::from(*len)] = hop;
                *len += 1;
            }
            Self::Inline { latency, hops, .. } => {
                let mut all = Vec::with_capacity(INLINE_HOPS + 2);
                all.extend_from_slice(&hops[..]);
                all.push(hop);
                *self = Self::Spilled { latency: *latency, hops: all };
            }
            Self::Spilled { hops, .. } => hops.push(hop),
        }
    }
}

#[cfg(test)]
mod tests {
    use hopscope_model::MAX_HOPS;

    use super::*;
    use crate::Rules;

    #[test]
    fn the_longest_latency_and_the_hops_survive_a_spill() {
        let (mut exported, longest) = (Exported::default(), MAX_HOPS as u64 * u64::from(u32::MAX));
        let mut latency = exported.latency();
        assert_eq!(latency.get(), None);
        latency.observe(longest, Rules::default().flow_latency, false);
        exported.set_latency(latency);
        let hops = Vec::from_iter((0..10).map(|node| PathHop::new(node, Some(1), Some(node))));
        for (at, hop) in hops.iter().enumerate() {
            exported.push(*hop);
            assert_eq!((exported.hops(), exported.latency().get()), (&hops[..=at], Some(longest)));
        }
    }
}

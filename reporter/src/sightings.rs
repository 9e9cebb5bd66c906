//! Reports whose flows have yet to be looked up. They wait for each other, so that their cache misses overlap.

use hopscope_detect::FlowSample;
use hopscope_model::{FlowKey, MAX_HOPS, PathHop, Timestamp};

pub const BATCH: usize = 32;
/// A flow is prefetched this many reports after its bucket. All at once, the processor would drop many of the prefetches.
pub const LAG: usize = 4;

/// One report of a flow. With up to five hops it takes two cache lines.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub struct Sighting {
    pub flow: FlowKey,
    pub time: Timestamp,
    pub hash: u32,
    /// Where the flow probably is in its table.
    pub guess: u32,
    pub hop_count: u8,
    pub has_holes: bool,
    pub may_lack_hops: bool,
    /// Something was sent because of it.
    pub is_forwarded: bool,
    pub hops: [PathHop; MAX_HOPS],
}

impl Sighting {
    #[inline(always)]
    pub fn sample(&self) -> FlowSample<'_> {
        FlowSample { hops: &self.hops[..self.hop_count.into()], has_holes: self.has_holes }
    }
}

#[derive(Default)]
pub struct Sightings {
    all: Box<[Sighting; BATCH]>,
    count: usize,
}

impl Sightings {
    /// Room for one more, with whatever it last held.
    #[inline(always)]
    pub fn next(&mut self) -> &mut Sighting {
        &mut self.all[self.count % BATCH]
    }

    /// The one whose bucket has had time to arrive.
    #[inline(always)]
    pub fn lagging(&mut self) -> Option<&mut Sighting> {
        self.all.get_mut(self.count.wrapping_sub(LAG))
    }

    /// Returns whether they must now be taken.
    #[inline(always)]
    pub fn keep_next(&mut self) -> bool {
        self.count += 1;
        self.count == BATCH
    }

    #[inline]
    pub fn may_have(&self, hash: u32) -> bool {
        self.all[..self.count].iter().any(|seen| seen.hash == hash)
    }

    pub fn take(&mut self) -> &mut [Sighting] {
        &mut self.all[..std::mem::take(&mut self.count)]
    }
}

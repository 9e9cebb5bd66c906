//! What a sketch is fed. Packets come in batches, so that sampling can jump over most of them and the cache
//! misses of the rest overlap.

use hopscope_events::FlowKey;

/// Enough for dozens of sampled updates, and few enough to stay in cache.
pub const BATCH: usize = 1024;

pub trait Hashable {
    /// [`FlowHash::flow`](crate::FlowHash::flow) of its flow.
    fn hash(&self) -> u64;
}

pub trait Packet: Hashable {
    fn flow(&self) -> FlowKey;

    fn bytes(&self) -> u32;
}

#[derive(Clone, Copy)]
pub struct Hashed(pub u64);

impl Hashable for Hashed {
    #[inline(always)]
    fn hash(&self) -> u64 {
        self.0
    }
}

/// A sampled update of one row.
#[derive(Clone, Copy)]
pub struct Pick {
    /// In its batch.
    pub packet: usize,
    pub row: usize,
    pub hash: u64,
}

/// Leaves only the picks of the first row. Ranking a flow reads every row, and a flow that is large enough
/// to matter is picked there often enough.
#[inline(always)]
pub fn keep_those_to_rank(picks: &mut Vec<Pick>) {
    let mut kept = 0;
    for at in 0..picks.len() {
        picks[kept] = picks[at];
        kept += usize::from(picks[kept].row == 0);
    }
    picks.truncate(kept);
}

//! What a sketch is fed. Packets come in batches, so that sampling can jump over most of them and the cache
//! misses of the rest overlap.

use hopscope_model::FlowKey;

/// Enough for many sampled updates, and few enough to stay in the first-level cache.
pub const BATCH: usize = 512;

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

/// Some of a batch, chosen without a branch, which could not be predicted.
pub struct Gathered<T> {
    items: [T; BATCH],
    count: usize,
}

impl<T: Copy + Default> Gathered<T> {
    #[inline(always)]
    pub fn new() -> Self {
        Self { items: [T::default(); _], count: 0 }
    }

    /// At most once for each packet of the batch.
    #[inline(always)]
    pub fn push_if(&mut self, is_wanted: bool, item: T) {
        self.items[self.count % BATCH] = item;
        self.count += usize::from(is_wanted);
    }

    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = T> {
        self.items[..self.count].iter().copied()
    }
}

//! A Key-Write store, and queries of it by key.

use std::io;
use std::sync::Arc;

use hopscope_events::FlowKey;
use hopscope_wire::memory::{self, MAX_CELL_LEN, MAX_COPIES, SizeClass};
use hopscope_wire::record::{MAX_KEY_LEN, encode_flow_key};

use crate::Region;

/// Keys whose slots are fetched together.
const QUERY_BATCH: usize = 128;

pub struct KeyStore {
    region: Arc<Region>,
    class: SizeClass,
    slots: usize,
}

impl KeyStore {
    /// `slots` is a power of two.
    pub fn new(class: SizeClass, slots: usize) -> io::Result<Self> {
        Ok(Self { region: Arc::new(Region::new(slots * class.cell_len())?), class, slots })
    }

    pub fn region(&self) -> &Arc<Region> {
        &self.region
    }

    pub fn slots(&self) -> usize {
        self.slots
    }

    #[inline]
    pub(crate) fn prefetch(&self, slot: usize) {
        self.region.prefetch(slot * self.class.cell_len(), self.class.cell_len());
    }

    /// The slot's order word and body, unless it is empty or torn.
    #[inline]
    pub(crate) fn read<'a>(&self, slot: usize, copy: &'a mut [u8; MAX_CELL_LEN]) -> Option<(u32, &'a [u8])> {
        let cell = &mut copy[..self.class.cell_len()];
        self.region.read(slot * cell.len(), cell);
        memory::open(cell)
    }

    /// Changes whenever the slot does.
    #[inline]
    pub(crate) fn check_of(&self, slot: usize) -> u32 {
        let mut word = [0; 8];
        self.region.read(slot * self.class.cell_len(), &mut word);
        u64::from_le_bytes(word) as u32
    }

    /// Calls `found` with the position and the record body of each flow that is in one of its first
    /// `copies` slots, in no particular order.
    pub fn query(&self, flows: &[FlowKey], copies: usize, mut found: impl FnMut(usize, &[u8])) {
        let (mut keys, mut cell) = ([[0; MAX_KEY_LEN]; QUERY_BATCH], [0; MAX_CELL_LEN]);
        let copies = copies.clamp(1, MAX_COPIES);
        for (first, batch) in (0..).step_by(QUERY_BATCH).zip(flows.chunks(QUERY_BATCH)) {
            // Each step is a loop of its own, so that cache misses overlap and no load waits for a store.
            let mut key_lens = [0; QUERY_BATCH];
            for ((flow, key), len) in batch.iter().zip(&mut keys).zip(&mut key_lens) {
                *len = encode_flow_key(flow, key).len();
            }
            let key = |at: usize| &keys[at][..key_lens[at]];
            let mut slots = [[0; MAX_COPIES]; QUERY_BATCH];
            (0..batch.len()).for_each(|at| slots[at] = memory::slots_of(key(at), copies, self.slots));

            // Most keys are in their first slot, so later ones are fetched only for those that were not.
            let mut wanted: [usize; QUERY_BATCH] = std::array::from_fn(|at| at);
            let mut wanted_count = batch.len();
            let slots = &slots;
            for slot_of in (0..copies).map(|copy| move |at: usize| slots[at][copy]) {
                let candidates = wanted;
                let candidates = &candidates[..std::mem::take(&mut wanted_count)];
                candidates.iter().for_each(|at| self.prefetch(slot_of(*at)));

                for &at in candidates {
                    match self.read(slot_of(at), &mut cell) {
                        Some((_, body)) if body.starts_with(key(at)) => found(first + at, body),
                        _ => {
                            wanted[wanted_count] = at;
                            wanted_count += 1;
                        }
                    }
                }
            }
        }
    }
}

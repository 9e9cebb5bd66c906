//! A Key-Write store, and queries of it by key.

use std::io;
use std::sync::Arc;

use hopscope_events::FlowKey;
use hopscope_wire::memory::{self, MAX_CELL_LEN, MAX_COPIES, SizeClass, SlotHasher};
use hopscope_wire::record::{MAX_KEY_LEN, encode_flow_key};

use crate::Region;

/// Keys whose slots are fetched together.
const QUERY_BATCH: usize = 32;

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
        let (mut key, mut cell) = ([0; MAX_KEY_LEN], [0; MAX_CELL_LEN]);
        for first in (0..flows.len()).step_by(QUERY_BATCH) {
            // Most keys are in their first slot, so later ones are fetched only for those that were not.
            let mut wanted: [(usize, usize); QUERY_BATCH] = std::array::from_fn(|at| (first + at, 0));
            let mut wanted_count = QUERY_BATCH.min(flows.len() - first);
            for copy in 0..copies.min(MAX_COPIES) {
                for (position, slot) in &mut wanted[..wanted_count] {
                    *slot =
                        SlotHasher::new(encode_flow_key(&flows[*position], &mut key)).slot(copy, self.slots);
                    self.prefetch(*slot);
                }
                for at in 0..std::mem::take(&mut wanted_count) {
                    let (position, slot) = wanted[at];
                    let key = encode_flow_key(&flows[position], &mut key);
                    match self.read(slot, &mut cell) {
                        Some((_, body)) if body.starts_with(key) => found(position, body),
                        _ => {
                            wanted[wanted_count] = wanted[at];
                            wanted_count += 1;
                        }
                    }
                }
            }
        }
    }
}

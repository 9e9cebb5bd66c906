//! A Key-Write store, and queries of it by key.

use std::io;
use std::sync::Arc;

use hopscope_model::FlowKey;
use hopscope_wire::memory::{self, CELL_HEADER_LEN, MAX_CELL_LEN, MAX_COPIES, SizeClass};
use hopscope_wire::record::{MAX_KEY_LEN, encode_flow_key};

use crate::Region;
use crate::region::Pages;

/// Keys whose slots are fetched together.
const QUERY_BATCH: usize = 64;

pub struct KeyStore {
    region: Arc<Region>,
    class: SizeClass,
    slots: usize,
}

impl KeyStore {
    /// `slots` is a power of two.
    pub(crate) fn new(class: SizeClass, slots: usize, pages: Pages) -> io::Result<Self> {
        Ok(Self { region: Arc::new(Region::with_pages(slots * class.cell_len(), pages)?), class, slots })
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
    pub fn query(&self, flows: &[FlowKey], copies: usize, found: impl FnMut(usize, &[u8])) {
        // With the length a constant, copying a cell is a few moves.
        let query = match self.class {
            SizeClass::Small => Self::query_cells::<64>,
            SizeClass::Medium => Self::query_cells::<128>,
            SizeClass::Large => Self::query_cells::<256>,
        };
        query(self, flows, copies.clamp(1, MAX_COPIES), found);
    }

    /// Each step is a loop of its own, so that cache misses and CRCs overlap and no load waits for a store.
    fn query_cells<const CELL_LEN: usize>(
        &self,
        flows: &[FlowKey],
        copies: usize,
        mut found: impl FnMut(usize, &[u8]),
    ) {
        let (mut keys, mut key_lens) = ([[0; MAX_KEY_LEN]; QUERY_BATCH], [0; QUERY_BATCH]);
        let (mut slots, mut cells, mut are_whole) =
            ([[0; MAX_COPIES]; QUERY_BATCH], [[0; CELL_LEN]; QUERY_BATCH], [false; QUERY_BATCH]);
        let mut wanted = Vec::with_capacity(QUERY_BATCH);
        for (first, batch) in (0..).step_by(QUERY_BATCH).zip(flows.chunks(QUERY_BATCH)) {
            for ((flow, key), len) in batch.iter().zip(&mut keys).zip(&mut key_lens) {
                *len = encode_flow_key(flow, key).len();
            }
            let key = |at: usize| &keys[at][..key_lens[at]];
            (0..batch.len()).for_each(|at| slots[at] = memory::slots_of(key(at), copies, self.slots));

            // Most keys are in their first slot, so later ones are fetched only for those that were not.
            wanted.clear();
            wanted.extend(0..batch.len());
            let slots = &slots;
            for offset_of in (0..copies).map(|copy| move |at: &usize| slots[*at][copy] * CELL_LEN) {
                wanted.iter().for_each(|at| self.region.prefetch(offset_of(at), CELL_LEN));
                wanted.iter().zip(&mut cells).for_each(|(at, cell)| self.region.read(offset_of(at), cell));
                memory::check_each(&cells[..wanted.len()], &mut are_whole);
                let mut contents =
                    cells.iter().zip(are_whole).map(|(cell, is_whole)| (&cell[CELL_HEADER_LEN..], is_whole));
                wanted.retain(|at| {
                    let is_key = |body: &[u8]| {
                        body.as_chunks::<4>().0.iter().zip(key(*at).as_chunks().0).all(|(a, b)| a == b)
                    };
                    let hit = contents.next().filter(|(body, is_whole)| *is_whole && is_key(body));
                    hit.map(|(body, _)| found(first + at, body)).is_none()
                });
            }
        }
    }
}

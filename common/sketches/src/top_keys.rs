//! The flows that ranked highest. A heap cannot be merged, so each flow competes for two slots of a table,
//! and tables merge by taking the larger slot.

use hopscope_model::FlowKey;
use hopscope_wire::dta::Merge;
use hopscope_wire::record::{MAX_KEY_LEN, encode_flow_key, parse_flow_key};

use crate::hash::rehash;
use crate::image::Sections;

const SLOTS: usize = 4096;
const SLOT_LEN: usize = 4 + MAX_KEY_LEN;

pub struct TopKeys {
    /// The first of its two hashes. Tables that differ in it lose different flows.
    lane: usize,
    /// Apart from the keys, which most offers never touch.
    ranks: Box<[u32]>,
    keys: Box<[[u8; MAX_KEY_LEN]]>,
}

impl TopKeys {
    pub fn new(lane: usize) -> Self {
        Self { lane, ranks: vec![0; SLOTS].into(), keys: vec![[0; _]; SLOTS].into() }
    }

    #[inline(always)]
    fn slots(&self, hash: u64) -> [usize; 2] {
        let bits = rehash(hash, self.lane);
        [bits % SLOTS, (bits >> 16) % SLOTS]
    }

    #[inline(always)]
    pub fn would_take(&self, hash: u64, rank: u32) -> bool {
        let [first, second] = self.slots(hash);
        rank > self.ranks[first].min(self.ranks[second])
    }

    pub fn offer(&mut self, flow: &FlowKey, hash: u64, rank: u32) {
        for slot in self.slots(hash) {
            if rank > self.ranks[slot] {
                (self.ranks[slot], self.keys[slot]) = (rank, [0; _]);
                encode_flow_key(flow, &mut self.keys[slot]);
            }
        }
    }

    /// A flow can come twice.
    pub fn flows(&self) -> impl Iterator<Item = FlowKey> {
        self.keys.iter().filter_map(|key| parse_flow_key(key))
    }

    pub fn sections(&mut self, sections: &mut impl Sections) {
        let mut slots = vec![0; SLOTS * SLOT_LEN];
        for ((slot, rank), key) in slots.chunks_mut(SLOT_LEN).zip(&self.ranks).zip(&self.keys) {
            slot[..4].copy_from_slice(&rank.to_be_bytes());
            slot[4..].copy_from_slice(key);
        }
        sections.bytes(Merge::Max(SLOT_LEN as u8), &mut slots);
        for ((slot, rank), key) in slots.chunks(SLOT_LEN).zip(&mut self.ranks).zip(&mut self.keys) {
            *rank = u32::from_be_bytes(slot.as_chunks().0[0]);
            key.copy_from_slice(&slot[4..]);
        }
    }
}

//! Queries of a Key-Increment store.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use hopscope_model::{FlowKey, QueueKey};
use hopscope_sketches::Volume;
use hopscope_wire::memory::{self, CounterStore, queue_of_counter_key};
use hopscope_wire::record::{MAX_KEY_LEN, encode_flow_key};

use crate::Region;

const SLOTS_TO_JUDGE_LOAD_BY: usize = 4096;

pub struct Counters {
    store: CounterStore,
    slots: usize,
    region: Arc<Region>,
}

impl Counters {
    pub(super) fn new(store: CounterStore, slots: usize) -> io::Result<Self> {
        Ok(Self { store, slots, region: Arc::new(Region::new(slots * store.slot_len())?) })
    }

    pub(super) fn region(&self) -> (&Arc<Region>, usize) {
        (&self.region, self.store.slot_len())
    }

    fn word(&self, slot: usize, at: usize) -> [u8; 8] {
        let mut word = [0; 8];
        self.region.read(slot * self.store.slot_len() + at, &mut word);
        word
    }

    /// The least of each counter over the key's first `copies` slots, which other keys can only raise.
    ///
    /// The key is whole words, and was incremented with at least that many copies.
    pub fn look_up(&self, key: &[u8], copies: usize) -> [u64; 2] {
        let slots = &memory::slots_of(key, copies, self.slots)[..copies];
        [0, 8].map(|at| slots.iter().map(|slot| u64::from_ne_bytes(self.word(*slot, at))).min().unwrap_or(0))
    }

    /// The chance that other keys have added to all of a key's slots, so that a lookup is too high.
    pub fn overcount_chance(&self, copies: usize) -> f64 {
        let sample = self.slots.min(SLOTS_TO_JUDGE_LOAD_BY);
        let used = (0..sample).filter(|slot| self.word(*slot, 0) != [0; 8]).count();
        (used as f64 / sample as f64).powi(copies as i32)
    }

    fn volume(&self, key: &[u8]) -> Volume {
        let [packets, bytes] = self.look_up(key, self.store.usual_copies().into());
        Volume { packets, bytes }
    }

    pub fn of_flow(&self, flow: &FlowKey) -> Volume {
        self.volume(encode_flow_key(flow, &mut [0; MAX_KEY_LEN]))
    }

    /// Of the store of ports.
    pub(super) fn queues(&self) -> BTreeMap<QueueKey, Volume> {
        let keys = (0..self.slots).map(|slot| self.word(slot, CounterStore::KEY_AT));
        keys.filter_map(|key| Some((queue_of_counter_key(&key)?, self.volume(&key)))).collect()
    }
}

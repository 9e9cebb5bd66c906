//! Queries of a Key-Increment store.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use hashbrown::HashMap;
use hopscope_model::{FlowKey, QueueKey};
use hopscope_sketches::Volume;
use hopscope_wire::memory::{self, CounterStore, queue_counter_key, queue_of_counter_key};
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

    /// Of [`Self::queues`], those that have no slot to themselves, and those that it lacks because others' keys have
    /// replaced theirs in every slot. Only their packets show that those are there.
    pub(super) fn miscounted(&self, queues: &BTreeMap<QueueKey, Volume>) -> u64 {
        let copies = usize::from(self.store.usual_copies());
        let slots_of = |queue: &QueueKey| {
            memory::slots_of(&queue_counter_key(*queue), copies, self.slots).into_iter().take(copies)
        };
        let mut listed = HashMap::<usize, (u32, u64)>::new();
        for (queue, volume) in queues {
            for slot in slots_of(queue) {
                let (keys, packets) = listed.entry(slot).or_default();
                (*keys, *packets) = (*keys + 1, packets.saturating_add(volume.packets));
            }
        }
        let shared = queues.keys().filter(|queue| slots_of(queue).all(|slot| listed[&slot].0 > 1)).count();
        let unexplained =
            listed.iter().filter(|(slot, (_, packets))| u64::from_ne_bytes(self.word(**slot, 0)) > *packets);
        (shared + unexplained.count().div_ceil(copies)) as u64
    }
}

#[cfg(test)]
mod tests {
    use hopscope_model::LinkKey;

    use super::*;

    #[test]
    fn queues_that_are_too_high_or_missing_are_counted() {
        for (count, is_crowded) in [(10, false), (1500, true)] {
            let counters = Counters::new(CounterStore::Ports, 4096).unwrap();
            let (region, slot_len) = counters.region();
            for node in 0..count {
                let key = queue_counter_key(LinkKey::new(node, Some(1)).queue(0));
                for slot in &memory::slots_of(&key, 3, 4096)[..3] {
                    region.write(slot * slot_len + CounterStore::KEY_AT, &key);
                    region.fetch_add(slot * slot_len, 1);
                }
            }
            let queues = counters.queues();
            let wrong = u64::from(count) - queues.values().filter(|it| it.packets == 1).count() as u64;
            let counted = counters.miscounted(&queues);
            assert_eq!(wrong > 0, is_crowded);
            assert!(wrong / 2 <= counted && counted <= wrong, "{counted} of {wrong}");
        }
    }
}

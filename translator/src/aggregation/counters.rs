//! Key-Increment: sums wait in a cache, and leave as FETCH_ADDs when they are old or the cache is full.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};

use hopscope_model::ledger::TranslatorLedger;
use hopscope_model::{Span, Timestamp};
use hopscope_wire::PacketBatch;
use hopscope_wire::control::Aggregates;
use hopscope_wire::dta::{DtaError, KeyIncrement};
use hopscope_wire::memory::{self, CounterStore, MAX_COPIES};
use hopscope_wire::record::MAX_KEY_LEN;
use hopscope_wire::roce::Operation;

use crate::TranslatorConfig;
use crate::queue_pair::QueuePair;

/// Two counters in each copy.
const MOST_ATOMICS_OF_A_KEY: usize = 2 * MAX_COPIES;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    store: CounterStore,
    copies: u8,
    len: u8,
    bytes: [u8; MAX_KEY_LEN],
}

pub struct Counters {
    sums: HashMap<Key, [u64; 2]>,
    /// Reporters send these once an epoch, so waiting would gain nothing.
    ports: VecDeque<Key>,
    /// Oldest first.
    others: VecDeque<(Timestamp, Key)>,
    capacity: usize,
    age: Span,
    /// For each FETCH_ADD on its way, the count of confirmed writes that covers it. A responder remembers
    /// only so many, and a repeat of one that it has forgotten is never answered.
    unanswered: VecDeque<u64>,
}

impl Counters {
    pub fn new(config: &TranslatorConfig) -> Self {
        let (sums, ports, others, unanswered) = Default::default();
        Self {
            sums,
            ports,
            others,
            capacity: config.counter_cache as usize,
            age: config.counter_age,
            unanswered,
        }
    }

    pub fn suits(memory: &Aggregates) -> bool {
        memory.atomics as usize >= MOST_ATOMICS_OF_A_KEY
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.sums.len()
    }

    pub fn has_ports(&self) -> bool {
        !self.ports.is_empty()
    }

    pub fn discard_ports(&mut self) {
        for key in self.ports.drain(..) {
            self.sums.remove(&key);
        }
    }

    pub fn start_over(&mut self) {
        self.unanswered.clear();
    }

    pub fn add(&mut self, now: Timestamp, increment: &KeyIncrement<'_>) -> Result<(), DtaError> {
        let KeyIncrement { store, copies, key: bytes, amounts } = *increment;
        let mut key = Key { store, copies, len: bytes.len() as u8, bytes: [0; _] };
        key.bytes[..bytes.len()].copy_from_slice(bytes);
        // Evicted keys stay until the collector can take them, and go on adding up meanwhile.
        let waiting = if store == CounterStore::Ports { self.ports.len() } else { self.others.len() };
        let has_room = waiting < self.capacity + TranslatorConfig::EVICTED_COUNTERS;
        let sums = match self.sums.entry(key) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(_) if !has_room => return Err(DtaError::BacklogFull),
            Entry::Vacant(entry) => {
                match store {
                    CounterStore::Ports => self.ports.push_back(key),
                    _ => self.others.push_back((now, key)),
                }
                entry.insert([0; 2])
            }
        };
        *sums = [sums[0].wrapping_add(amounts[0]), sums[1].wrapping_add(amounts[1])];
        Ok(())
    }

    fn next_due(&mut self, now: Timestamp) -> Option<Key> {
        let is_evicting = self.others.len() > self.capacity;
        let is_due = |(since, _): &mut (Timestamp, Key)| is_evicting || now.distance_to(*since) >= self.age;
        self.ports.pop_front().or_else(|| self.others.pop_front_if(is_due).map(|(_, key)| key))
    }

    pub fn write(
        &mut self,
        now: Timestamp,
        memory: &Aggregates,
        queue_pair: &mut QueuePair,
        counts: &mut TranslatorLedger,
        output: &mut PacketBatch,
    ) {
        while self.unanswered.pop_front_if(|writes| *writes <= queue_pair.confirmed).is_some() {}
        while self.unanswered.len() + MOST_ATOMICS_OF_A_KEY <= memory.atomics as usize
            && let Some(key) = self.next_due(now)
        {
            let (amounts, bytes) = (self.sums.remove(&key).unwrap_or_default(), &key.bytes[..key.len.into()]);
            let (region, copies) = (memory.counters[key.store as usize], usize::from(key.copies));
            let slots = memory::slots_of(bytes, copies, region.cells as usize);
            // Two copies that fall on one slot must not count twice there.
            for copy in (0..copies).filter(|copy| !slots[..*copy].contains(&slots[*copy])) {
                let (slot, rkey) = (slots[copy] * key.store.slot_len(), region.rkey);
                let address = |at: usize| region.address.wrapping_add((slot + at) as u64);
                if key.store.listed_key_len().is_some() {
                    let address = address(CounterStore::KEY_AT);
                    queue_pair.write(
                        Operation::Write { address, rkey, immediate: None, data: bytes },
                        false,
                        output,
                    );
                }
                for (at, amount) in [0, 8].into_iter().zip(amounts).filter(|(_, amount)| *amount != 0) {
                    queue_pair.write(
                        Operation::FetchAdd { address: address(at), rkey, amount },
                        true,
                        output,
                    );
                    self.unanswered.extend(queue_pair.can_lose().then_some(queue_pair.produced));
                    counts.fetch_adds += 1;
                }
            }
        }
    }
}

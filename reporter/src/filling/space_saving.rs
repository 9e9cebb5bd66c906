//! The heaviest keys of a stream, by Space-Saving. It evicts half of its keys at a time, so that a new key
//! costs no search for the lightest.

use std::hash::{BuildHasher, Hash};

use hashbrown::{DefaultHashBuilder, HashTable};

/// A key's count is too low by less than 2 / `CAPACITY` of the total, and is exact if the key was never evicted.
const CAPACITY: usize = 128;

#[derive(Clone)]
struct Counter<K> {
    key: K,
    /// Only the key's own, so that none is blamed for another's.
    bytes: u64,
    /// What it may have had before it got its place.
    inherited: u64,
}

#[derive(Clone)]
pub struct SpaceSaving<K> {
    /// In the order of arrival, which unlike the table's is the same in every run.
    counters: Vec<Counter<K>>,
    places: HashTable<u8>,
    hasher: DefaultHashBuilder,
    heaviest_evicted: u64,
}

impl<K> Default for SpaceSaving<K> {
    fn default() -> Self {
        let (counters, places, hasher, heaviest_evicted) = Default::default();
        Self { counters, places, hasher, heaviest_evicted }
    }
}

impl<K: Copy + Eq + Hash> SpaceSaving<K> {
    /// `evicted` gets each key that makes room, with its bytes.
    pub fn add(&mut self, key: &K, bytes: u64, evicted: impl FnMut(&K, u64)) {
        let hash = self.hasher.hash_one(key);
        if let Some(&at) = self.places.find(hash, |at| self.counters[usize::from(*at)].key == *key) {
            return self.counters[usize::from(at)].bytes += bytes;
        }
        if self.counters.len() == CAPACITY {
            self.evict_lighter_half(evicted);
        }
        self.counters.push(Counter { key: *key, bytes, inherited: self.heaviest_evicted });
        self.index(self.counters.len() - 1, hash);
    }

    fn index(&mut self, at: usize, hash: u64) {
        self.places
            .insert_unique(hash, at as u8, |at| self.hasher.hash_one(self.counters[usize::from(*at)].key));
    }

    fn evict_lighter_half(&mut self, mut evicted: impl FnMut(&K, u64)) {
        let weight = |counter: &Counter<K>| counter.bytes + counter.inherited;
        let mut weights: [u64; CAPACITY] = std::array::from_fn(|at| weight(&self.counters[at]));
        let median = *weights.select_nth_unstable(CAPACITY / 2 - 1).1;
        self.counters.extract_if(.., |it| weight(it) <= median).for_each(|it| evicted(&it.key, it.bytes));
        self.heaviest_evicted = median;
        self.places.clear();
        for at in 0..self.counters.len() {
            self.index(at, self.hasher.hash_one(self.counters[at].key));
        }
    }

    pub fn counts(&self) -> impl Iterator<Item = (K, u64)> {
        self.counters.iter().map(|counter| (counter.key, counter.bytes))
    }

    pub fn clear(&mut self) {
        self.counters.clear();
        self.places.clear();
        self.heaviest_evicted = 0;
    }
}

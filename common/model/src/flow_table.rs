//! A bounded table of flows whose lookups can be prefetched in batches.
//!
//! Entries sit densely in one vector, in an order that depends only on the insertions and removals, so
//! that walking them is repeatable. An open-addressed index points into it. The standard maps hide their
//! buckets, and with a million flows a lookup that is not prefetched costs more than all other work.

use std::hash::BuildHasher;
use std::ops::Range;

use crate::{FlowKey, huge_pages, prefetch, prefetch_whole};

const FIRST_INDEX_SIZE: usize = 1024;
/// Bounds what one sweep can put into the buffers behind it.
const MAX_REMOVALS_PER_SWEEP: usize = 2048;

/// The two parts of [`FlowKey::split`].
type Head = [u64; 2];
type Tail = [u64; 4];

const NO_TAIL: Tail = [0; 4];

pub struct FlowTable<V> {
    /// The key's hash in the high half and its entry's position plus one in the low half; zero when free.
    index: Vec<u64>,
    entries: Vec<(Head, V)>,
    /// By position. It ends where the rest are [`NO_TAIL`], so plain IPv4 traffic leaves it empty.
    tails: Vec<Tail>,
    limit: usize,
    sweep_cursor: usize,
    sweep_debt: usize,
    hasher: foldhash::quality::RandomState,
}

/// In registers. `==` would first store the words side by side, and then wait to load them.
#[inline(always)]
fn is_same<const N: usize>(one: &[u64; N], other: &[u64; N]) -> bool {
    one.iter().zip(other).fold(0_u64, |differing, (a, b)| differing | (a ^ b)) == 0
}

#[inline]
fn position_in(bucket: u64) -> usize {
    (bucket as u32 as usize).wrapping_sub(1)
}

impl<V> FlowTable<V> {
    pub fn new(limit: usize) -> Self {
        let limit = limit.min(u32::MAX as usize / 4);
        Self {
            index: vec![0; FIRST_INDEX_SIZE],
            entries: Vec::new(),
            tails: Vec::new(),
            limit,
            sweep_cursor: 0,
            sweep_debt: 0,
            hasher: Default::default(),
        }
    }

    /// The positions are those below this.
    #[inline]
    pub fn count(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub fn key(&self, position: usize) -> FlowKey {
        FlowKey::join(self.entries[position].0, *self.tail(position))
    }

    #[inline]
    pub fn value(&self, position: usize) -> Option<&V> {
        self.entries.get(position).map(|(_, value)| value)
    }

    pub fn get(&self, key: &FlowKey) -> Option<&V> {
        self.value(self.find(self.hash(key), key)?)
    }

    /// The entries at these positions, from the last to the first.
    pub fn backwards(&self, positions: Range<usize>) -> impl Iterator<Item = (FlowKey, &V)> {
        positions.rev().map(move |position| (self.key(position), &self.entries[position].1))
    }

    #[inline(always)]
    fn tail(&self, position: usize) -> &Tail {
        self.tails.get(position).unwrap_or(&NO_TAIL)
    }

    #[inline(always)]
    fn is_at(&self, position: usize, key: &FlowKey) -> bool {
        let (head, tail) = key.split();
        self.entries.get(position).is_some_and(|entry| is_same(&entry.0, &head))
            && is_same(self.tail(position), &tail)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.entries.iter_mut().map(|(_, value)| value)
    }

    #[inline]
    pub fn hash(&self, key: &FlowKey) -> u32 {
        self.hasher.hash_one(key) as u32
    }

    #[inline]
    fn wrap(&self, at: usize) -> usize {
        at & (self.index.len() - 1)
    }

    /// The first of two steps ahead of [`Self::find`].
    #[inline]
    pub fn prefetch_bucket(&self, hash: u32) {
        prefetch(self.index.as_ptr().wrapping_add(self.wrap(hash as usize)));
    }

    /// The second step, once the bucket has had time to arrive. Returns where the key probably is.
    #[inline]
    pub fn prefetch_entry(&self, hash: u32) -> usize {
        let position = self.probe(hash, |_| true).map_or(0, |at| position_in(self.index[at]));
        prefetch_whole(self.entries.as_ptr().wrapping_add(position));
        if let Some(tail) = self.tails.get(position) {
            prefetch_whole(std::ptr::from_ref(tail));
        }
        position
    }

    /// `None` unless the key is where [`Self::prefetch_entry`] guessed.
    #[inline(always)]
    pub fn value_if_at(&mut self, guess: usize, key: &FlowKey) -> Option<&mut V> {
        if self.is_at(guess, key) { Some(self.value_mut(guess)) } else { None }
    }

    #[inline(always)]
    fn probe(&self, hash: u32, is_wanted: impl Fn(usize) -> bool) -> Option<usize> {
        let mut at = self.wrap(hash as usize);
        loop {
            let bucket = self.index[at];
            if bucket == 0 {
                return None;
            }
            if (bucket >> 32) as u32 == hash && is_wanted(position_in(bucket)) {
                return Some(at);
            }
            at = self.wrap(at + 1);
        }
    }

    /// The entry's position, which holds until the next removal.
    #[inline]
    pub fn find(&self, hash: u32, key: &FlowKey) -> Option<usize> {
        self.probe(hash, |position| self.is_at(position, key)).map(|at| position_in(self.index[at]))
    }

    #[inline]
    pub fn value_mut(&mut self, position: usize) -> &mut V {
        &mut self.entries[position].1
    }

    /// Adds a key that is not in the table. `None` when the table is at its limit.
    pub fn insert(&mut self, hash: u32, key: FlowKey, value: V) -> Option<usize> {
        if self.entries.len() >= self.limit {
            return None;
        }
        if self.entries.len() * 2 >= self.index.len() {
            let mut larger = vec![0; self.index.len() * 2];
            huge_pages::ask_for(&mut larger);
            let old = std::mem::replace(&mut self.index, larger);
            old.into_iter().filter(|bucket| *bucket != 0).for_each(|bucket| self.place(bucket));
        }
        if self.entries.len() == self.entries.capacity() {
            huge_pages::grow(&mut self.entries);
        }
        let (head, tail) = key.split();
        if !is_same(&tail, &NO_TAIL) {
            while self.tails.capacity() <= self.entries.len() {
                huge_pages::grow(&mut self.tails);
            }
            self.tails.resize(self.entries.len(), NO_TAIL);
            self.tails.push(tail);
        }
        self.entries.push((head, value));
        self.place(u64::from(hash) << 32 | self.entries.len() as u64);
        Some(self.entries.len() - 1)
    }

    fn place(&mut self, bucket: u64) {
        let mut at = self.wrap((bucket >> 32) as usize);
        while self.index[at] != 0 {
            at = self.wrap(at + 1);
        }
        self.index[at] = bucket;
    }

    fn bucket_of(&self, position: usize) -> usize {
        let hash = self.hash(&self.key(position));
        self.probe(hash, |found| found == position).expect("every entry is indexed")
    }

    /// The last entry takes the removed one's position.
    pub fn remove(&mut self, position: usize) -> (FlowKey, V) {
        // Later buckets of the same run move back, so that no search stops at the hole too early.
        let mut hole = self.bucket_of(position);
        let mut at = self.wrap(hole + 1);
        while self.index[at] != 0 {
            let home = (self.index[at] >> 32) as usize;
            if self.wrap(at.wrapping_sub(home)) >= self.wrap(at.wrapping_sub(hole)) {
                self.index[hole] = self.index[at];
                hole = at;
            }
            at = self.wrap(at + 1);
        }
        self.index[hole] = 0;

        let last = self.entries.len() - 1;
        if position != last {
            let moved = self.bucket_of(last);
            self.index[moved] = self.index[moved] & !0xffff_ffff | (position as u64 + 1);
        }
        let (key, last_tail) = (self.key(position), *self.tail(last));
        self.tails.truncate(last);
        if let Some(tail) = self.tails.get_mut(position) {
            *tail = last_tail;
        }
        (key, self.entries.swap_remove(position).1)
    }

    /// Looks at the next `share` of the entries, and hands those that are `stale` to `removed`. A share of
    /// one or more covers them all. After many removals it stops and returns `true`; the next call goes on.
    pub fn sweep(
        &mut self,
        share: f64,
        stale: impl Fn(&V) -> bool,
        mut removed: impl FnMut(FlowKey, V),
    ) -> bool {
        if share >= 1.0 {
            self.sweep_cursor = 0;
        }
        let added = (self.entries.len() as f64 * share.min(1.0)).ceil() as usize;
        self.sweep_debt = (self.sweep_debt + added).min(self.entries.len());
        let mut removals = 0;
        while self.sweep_debt > 0 && removals < MAX_REMOVALS_PER_SWEEP {
            self.sweep_debt -= 1;
            if self.sweep_cursor >= self.entries.len() {
                self.sweep_cursor = 0;
            }
            if stale(&self.entries[self.sweep_cursor].1) {
                let (key, value) = self.remove(self.sweep_cursor);
                removed(key, value);
                removals += 1;
            } else {
                self.sweep_cursor += 1;
            }
        }
        self.sweep_debt > 0
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    /// Of four in a row, two differ only in their VNI and two only in their IPv6 destination.
    fn key(number: u16) -> FlowKey {
        let plain = FlowKey::v4([10, 0, 0, 1].into(), [10, 0, 0, 2].into(), 17, number / 4, 53);
        match number % 4 {
            0 => plain,
            1 => plain.with_vni(Some(7)),
            host => FlowKey::v6(1_u128.into(), u128::from(host).into(), 17, number / 4, 53),
        }
    }

    #[test]
    fn only_flows_with_long_keys_take_room_for_them() {
        let mut table = FlowTable::new(1000);
        for number in (0..400).step_by(4) {
            table.insert(table.hash(&key(number)), key(number), number);
        }
        assert_eq!(table.tails.capacity(), 0);
        table.insert(table.hash(&key(1)), key(1), 1);
        assert_eq!(table.value_if_at(0, &key(1)), None);
        assert_eq!(table.value_if_at(100, &key(0)), None);
        assert_eq!(table.remove(0), (key(0), 0));
        assert_eq!((table.key(0), table.get(&key(1)), table.get(&key(4))), (key(1), Some(&1), Some(&4)));
    }

    #[test]
    fn behaves_as_a_map_under_random_insertions_and_removals() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut table, mut model) = (FlowTable::new(40_000), HashMap::new());
        for step in 0..300_000 {
            let key = key(random.u16(..));
            let hash = table.hash(&key);
            let found = table.find(hash, &key);
            assert_eq!(found.map(|position| *table.value_mut(position)), model.get(&key).copied());
            match found {
                Some(position) if random.bool() => {
                    assert_eq!(Some(table.remove(position)), model.remove_entry(&key))
                }
                Some(_) => {}
                None => match table.insert(hash, key, step) {
                    Some(_) => drop(model.insert(key, step)),
                    None => assert_eq!(model.len(), 40_000),
                },
            }
        }
        assert_eq!(table.count(), model.len());
    }

    #[test]
    fn one_full_sweep_removes_every_stale_entry() {
        let mut table = FlowTable::new(1000);
        for number in 0..1000 {
            table.insert(table.hash(&key(number)), key(number), number);
        }
        let mut removed = 0;
        table.sweep(0.1, |number| number % 3 != 0, |_, _| removed += 1);
        assert!((1..=100).contains(&removed));
        table.sweep(1.0, |number| number % 3 != 0, |_, _| removed += 1);
        assert_eq!(removed, 666);
        assert!(table.backwards(0..334).all(|(flow, number)| flow == key(*number) && number % 3 == 0));
    }
}

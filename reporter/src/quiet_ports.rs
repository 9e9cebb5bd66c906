//! A cache in front of the port table that answers one question: is this hop certainly no news?
//!
//! Nearly every hop is not, and there are several in each report. An entry holds the ranges within which
//! the hop's raw words may move, which folds the mode, the thresholds, the congestion level and absent
//! fields into one subtraction of vectors. A miss is never wrong: it only leads to the table.

use std::cell::Cell;
use std::ops::RangeInclusive;

use hopscope_model::{LinkKey, QueueKey, Span, Timestamp};
use hopscope_wire::int::HopWords;

const FIRST_BITS: u32 = 8;
const MOST_BITS: u32 = 18;
/// A key has a choice of two entries, and a third key evicts one. Only entries in use take up cache.
const ENTRIES_PER_KEY: usize = 16;
/// No hop has it.
const FREE: u64 = u64::MAX;
const VALUE_MASK: u64 = 0xff_ffff;

#[derive(Clone, Copy)]
pub struct WordRange {
    least: u32,
    width: u32,
}

impl WordRange {
    const NOT_REPORTED: Self = Self { least: u32::MAX, width: 0 };

    pub fn plain(values: RangeInclusive<u64>) -> Self {
        let (least, most) = (*values.start() as u32, (*values.end()).min(u32::MAX.into()) as u32);
        Self { least, width: most - least }
    }

    /// For a word that holds a queue's ID and then a value. `None` if no value is in the range.
    pub fn of_queue(id: u8, values: RangeInclusive<u64>) -> Option<Self> {
        let base = u64::from(id) << 24;
        (!values.is_empty())
            .then(|| Self::plain(base + values.start()..=base + VALUE_MASK.min(*values.end())))
    }
}

#[derive(Clone, Copy)]
pub struct Quiet {
    pub queue: WordRange,
    pub congestion: WordRange,
    pub utilization: WordRange,
    until: Timestamp,
}

impl Default for Quiet {
    fn default() -> Self {
        let absent = WordRange::NOT_REPORTED;
        Self { queue: absent, congestion: absent, utilization: absent, until: Timestamp::NEVER }
    }
}

impl Quiet {
    /// Holds only while no refresh is due.
    pub fn limit_to(&mut self, refreshed: Timestamp, period: Span) {
        self.until = self.until.min(refreshed + period);
    }
}

/// Each half is one vector. The ranges are of the key's two words, the latency, the queue, the utilisation and the
/// congestion.
#[derive(Clone)]
#[repr(C, align(64))]
pub struct Entry {
    least: [u32; 6],
    until: Timestamp,
    width: [u32; 6],
    /// Where the statistics last had the queue's row. They check it before they use it.
    pub row: Cell<u32>,
    _spare: u32,
}

impl Entry {
    fn new(key: u64, Quiet { queue, congestion, utilization, until }: Quiet, row: u32) -> Self {
        Self {
            least: [key as u32, (key >> 32) as u32, 0, queue.least, utilization.least, congestion.least],
            until,
            width: [0, 0, u32::MAX, queue.width, utilization.width, congestion.width],
            row: Cell::new(row),
            _spare: 0,
        }
    }

    #[inline(always)]
    fn key(&self) -> u64 {
        u64::from(self.least[1]) << 32 | u64::from(self.least[0])
    }

    #[inline(always)]
    pub fn is_current(&self, time: Timestamp) -> bool {
        time < self.until
    }

    /// For a hop that has its key.
    #[inline(always)]
    pub fn covers(&self, time: Timestamp, hop: &HopWords) -> bool {
        let holds = |at: usize, word: u32| word.wrapping_sub(self.least[at]) <= self.width[at];
        holds(3, hop.queue)
            && holds(4, hop.utilization)
            && (hop.congestion == u32::MAX || holds(5, hop.congestion))
            && self.is_current(time)
    }
}

pub struct QuietPorts {
    entries: Vec<Entry>,
    /// Leaves the top bits of a hash, as many as number the entries.
    shift: u32,
    keys: usize,
}

impl Default for QuietPorts {
    fn default() -> Self {
        Self::with_entries(1 << FIRST_BITS)
    }
}

#[inline(always)]
pub fn key(node_id: u32, egress_port: u16, queue_id: u8) -> u64 {
    u64::from(node_id) << 32 | u64::from(queue_id) << 24 | u64::from(egress_port)
}

pub fn queue_of_key(key: u64) -> QueueKey {
    LinkKey::new((key >> 32) as u32, Some(key as u16)).queue((key >> 24) as u8)
}

#[inline(always)]
pub fn key_of(hop: &HopWords) -> u64 {
    key(hop.node_id, hop.ports as u16, hop.queue_id().unwrap_or(u8::MAX))
}

impl QuietPorts {
    fn with_entries(count: usize) -> Self {
        let free = Entry::new(FREE, Quiet::default(), 0);
        Self { entries: vec![free; count], shift: 64 - count.ilog2(), keys: 0 }
    }

    #[inline(always)]
    fn home(&self, key: u64) -> usize {
        (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> self.shift) as usize
    }

    /// Of the key's entry, if it has one.
    fn index(&self, key: u64) -> usize {
        let home = self.home(key);
        home ^ usize::from(self.entries[home].key() != key)
    }

    #[inline(always)]
    pub fn find(&self, key: u64) -> Option<&Entry> {
        let found = |is_second| self.candidate(key, is_second).filter(|entry| entry.key() == key);
        found(false).or_else(|| found(true))
    }

    /// One of the two entries that a key may have.
    #[inline(always)]
    pub fn candidate(&self, key: u64, is_second: bool) -> Option<&Entry> {
        self.entries.get(self.home(key) ^ usize::from(is_second))
    }

    #[inline(always)]
    pub fn row(&self, key: u64) -> u32 {
        self.find(key).map_or(0, |entry| entry.row.get())
    }

    #[inline(always)]
    pub fn covers(&self, time: Timestamp, hop: &HopWords) -> bool {
        self.find(key_of(hop)).is_some_and(|entry| entry.covers(time, hop))
    }

    /// With `None` the hop is never quiet, but has a place for its row.
    pub fn remember(&mut self, hop: &HopWords, quiet: Option<Quiet>) {
        // A report's header may give this node, but the short cuts take any hop that they find here for named.
        if hop.node_id == u32::MAX {
            return;
        }
        if self.keys * ENTRIES_PER_KEY > self.entries.len() && self.entries.len() < 1 << MOST_BITS {
            *self = Self::with_entries(2 * self.entries.len());
        }
        let (key, home) = (key_of(hop), self.home(key_of(hop)));
        let index = if self.entries[home].key() == FREE { home } else { self.index(key) };
        let entry = &mut self.entries[index];
        self.keys += usize::from(entry.key() == FREE);
        let never = Quiet { until: Timestamp(0), ..Quiet::default() };
        *entry = Entry::new(key, quiet.unwrap_or(never), entry.row.get());
    }

    pub fn forget(&mut self, link: LinkKey, queue_ids: impl Iterator<Item = u8>) {
        for queue_id in queue_ids.chain([u8::MAX]) {
            let key = key(link.node_id(), link.egress_port().unwrap_or(u16::MAX), queue_id);
            let index = self.index(key);
            if self.entries[index].key() == key {
                self.entries[index].until = Timestamp(0);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn a_hop_without_a_node_is_never_covered() {
        for node_id in [7, u32::MAX] {
            let (mut ports, absent) = (QuietPorts::default(), u32::MAX);
            let hop = HopWords {
                node_id,
                ports: 1,
                latency: 0,
                queue: absent,
                congestion: absent,
                utilization: absent,
                clock: None,
            };
            ports.remember(&hop, Some(Quiet::default()));
            assert_eq!(ports.covers(Timestamp(0), &hop), node_id == 7);
        }
    }

    #[test]
    fn it_covers_nothing_but_what_it_was_last_told_and_nearly_all_of_that() {
        let (mut random, mut ports, mut told) =
            (fastrand::Rng::with_seed(1), QuietPorts::default(), HashMap::new());
        let (mut due, mut covered) = (0, 0);
        for step in 0..100_000 {
            let (queue_id, depth, time) = (random.u8(..2), random.u32(9..22), Timestamp(random.u64(..11)));
            let hop = HopWords {
                node_id: random.u32(..40) * 0x0101_0101,
                ports: random.u32(..20),
                latency: 0,
                queue: u32::from(queue_id) << 24 | depth,
                congestion: u32::MAX,
                utilization: u32::MAX,
                clock: None,
            };
            let (link, is_covered) = (LinkKey::new(hop.node_id, hop.egress_port()), ports.covers(time, &hop));
            let is_due =
                told.get(&link.queue(queue_id)) == Some(&true) && (10..=20).contains(&depth) && time.0 < 10;
            assert!(is_due || !is_covered);
            if step > 50_000 {
                (due, covered) = (due + u32::from(is_due), covered + u32::from(is_covered));
            }

            let mut quiet =
                Quiet { queue: WordRange::of_queue(queue_id, 10..=20).unwrap(), ..Quiet::default() };
            quiet.limit_to(Timestamp(0), Span(10));
            let choice = random.u8(..10);
            match choice {
                0 => ports.forget(link, [queue_id].into_iter()),
                _ => ports.remember(&hop, Some(quiet).filter(|_| choice > 1)),
            }
            told.insert(link.queue(queue_id), choice > 1);
        }
        assert!(due > 20_000 && covered > due / 100 * 99, "{covered} of {due}");
    }
}

//! A cache in front of the port table that answers one question: is this hop certainly no news?
//!
//! Nearly every hop is not, and there are several in each report. An entry holds the ranges within which
//! the hop's raw words may move, which folds the mode, the thresholds, the congestion level and absent
//! fields into three subtractions. A miss is never wrong: it only leads to the table.

use std::ops::RangeInclusive;

use hopscope_events::{LinkKey, Span, Timestamp};
use hopscope_wire::int::HopWords;

const FIRST_BITS: u32 = 8;
const MOST_BITS: u32 = 18;
/// Two keys that share an entry evict each other, so it is kept sparse. Only entries in use take up cache.
const ENTRIES_PER_KEY: usize = 16;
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

    #[inline(always)]
    fn holds(self, word: u32) -> bool {
        word.wrapping_sub(self.least) <= self.width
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

/// A default entry covers only hops that report nothing, whatever its key.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Entry {
    key: u64,
    quiet: Quiet,
}

pub struct QuietPorts {
    entries: Vec<Entry>,
    /// Leaves the top bits of a hash, as many as number the entries.
    shift: u32,
}

impl Default for QuietPorts {
    fn default() -> Self {
        Self::with_entries(1 << FIRST_BITS)
    }
}

#[inline(always)]
fn key(node_id: u32, egress_port: u16, queue_id: u8) -> u64 {
    u64::from(node_id) << 32 | u64::from(u32::from(egress_port) << 16 | u32::from(queue_id))
}

/// Whichever queue word is absent is all ones, and so leaves the other's ID, or 0xff if both are.
#[inline(always)]
fn key_of(hop: &HopWords) -> u64 {
    key(hop.node_id, hop.ports as u16, ((hop.queue & hop.congestion) >> 24) as u8)
}

impl QuietPorts {
    fn with_entries(count: usize) -> Self {
        Self { entries: vec![Entry::default(); count], shift: 64 - count.ilog2() }
    }

    #[inline(always)]
    fn index(&self, key: u64) -> usize {
        (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> self.shift) as usize
    }

    #[inline(always)]
    pub fn covers(&self, time: Timestamp, hop: &HopWords) -> bool {
        let Entry { key, quiet } = &self.entries[self.index(key_of(hop))];
        *key == key_of(hop)
            && quiet.queue.holds(hop.queue)
            && quiet.utilization.holds(hop.utilization)
            && quiet.congestion.holds(hop.congestion)
            && time < quiet.until
    }

    pub fn remember(&mut self, hop: &HopWords, quiet: Option<Quiet>) {
        // Words that name two different queues have a key that `forget` would not find.
        let has_one_queue = hop.queue_id().is_none_or(|id| id == key_of(hop) as u8);
        let index = self.index(key_of(hop));
        self.entries[index] =
            Entry { key: key_of(hop), quiet: quiet.filter(|_| has_one_queue).unwrap_or_default() };
    }

    pub fn forget(&mut self, link: LinkKey, queue_ids: impl Iterator<Item = u8>) {
        for queue_id in queue_ids.chain([u8::MAX]) {
            let index = self.index(key(link.node_id(), link.egress_port().unwrap_or(u16::MAX), queue_id));
            self.entries[index] = Entry::default();
        }
    }

    pub fn make_room(&mut self, keys: usize) {
        let wanted = (keys * ENTRIES_PER_KEY).next_power_of_two().min(1 << MOST_BITS);
        if wanted > self.entries.len() {
            *self = Self::with_entries(wanted);
        }
    }
}

//! A cache in front of the port table that answers one question: is this hop certainly no news?
//!
//! Nearly every hop is not, and there are several in each report. An entry holds the ranges within which
//! the hop's raw words may move, which folds the mode, the thresholds, the congestion level and absent
//! fields into three subtractions. A miss is never wrong: it only leads to the table.

#[cfg(target_arch = "x86_64")]
mod vectors;

use std::ops::RangeInclusive;

use hopscope_events::{LinkKey, MAX_HOPS, PathHop, Span, Timestamp};
use hopscope_wire::int::{HopWords, UsualHops};

const FIRST_BITS: u32 = 8;
const MOST_BITS: u32 = 18;
/// Two keys that share an entry evict each other, so it is kept sparse. Only entries in use take up cache.
const ENTRIES_PER_KEY: usize = 16;
const VALUE_MASK: u64 = 0xff_ffff;

#[derive(Clone, Copy, Default)]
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

/// The ranges of the node, the egress port, the utilisation and the queue lie side by side, to be tested at once.
/// The default covers nothing, as its time has passed.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct Entry {
    least: [u32; 4],
    width: [u32; 4],
    congestion: WordRange,
    until: Timestamp,
}

impl Entry {
    fn new(hop: &HopWords, Quiet { queue, congestion, utilization, until }: Quiet) -> Self {
        Self {
            least: [hop.node_id, hop.ports & 0xffff, utilization.least, queue.least],
            width: [0, 0, utilization.width, queue.width],
            congestion,
            until,
        }
    }
}

pub struct QuietPorts {
    entries: Vec<Entry>,
    /// Leaves the top bits of a hash, as many as number the entries.
    shift: u32,
    #[cfg(target_arch = "x86_64")]
    has_vectors: bool,
}

impl Default for QuietPorts {
    fn default() -> Self {
        Self::with_entries(1 << FIRST_BITS)
    }
}

#[inline(always)]
fn key(node_id: u32, egress_port: u16, queue_id: u8) -> u64 {
    u64::from(node_id) << 32 | u64::from(queue_id) << 24 | u64::from(egress_port)
}

/// Whichever queue word is absent is all ones, and so leaves the other's ID, or 0xff if both are.
#[inline(always)]
fn key_of(hop: &HopWords) -> u64 {
    key(hop.node_id, hop.ports as u16, ((hop.queue & hop.congestion) >> 24) as u8)
}

impl QuietPorts {
    fn with_entries(count: usize) -> Self {
        Self {
            entries: vec![Entry::default(); count],
            shift: 64 - count.ilog2(),
            #[cfg(target_arch = "x86_64")]
            has_vectors: is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2"),
        }
    }

    #[inline(always)]
    fn index(&self, key: u64) -> usize {
        (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> self.shift) as usize
    }

    #[inline(always)]
    pub fn covers(&self, time: Timestamp, hop: &HopWords) -> bool {
        let entry = &self.entries[self.index(key_of(hop))];
        let words = [hop.node_id, hop.ports & 0xffff, hop.utilization, hop.queue];
        (0..words.len())
            .all(|at| WordRange { least: entry.least[at], width: entry.width[at] }.holds(words[at]))
            && (hop.congestion == u32::MAX || entry.congestion.holds(hop.congestion))
            && time < entry.until
    }

    /// A short cut: if every hop is covered and has a latency, it may copy them to `path` and count them.
    #[inline(always)]
    #[allow(unsafe_code)]
    pub fn copy_if_covered(
        &self,
        time: Timestamp,
        hops: &UsualHops<'_>,
        nanoseconds_per_unit: u32,
        path: &mut [PathHop; MAX_HOPS],
    ) -> Option<u8> {
        #[cfg(target_arch = "x86_64")]
        if self.has_vectors {
            // SAFETY: the function is safe code that needs only the features that were detected.
            return unsafe { vectors::copy_if_covered(self, time, hops, nanoseconds_per_unit, path) };
        }
        None
    }

    pub fn remember(&mut self, hop: &HopWords, quiet: Option<Quiet>) {
        // Words that name two different queues have a key that `forget` would not find.
        let has_one_queue = hop.queue_id().is_none_or(|id| id == (key_of(hop) >> 24) as u8);
        let quiet = quiet.filter(|_| has_one_queue && hop.node_id != u32::MAX);
        let index = self.index(key_of(hop));
        self.entries[index] = quiet.map(|quiet| Entry::new(hop, quiet)).unwrap_or_default();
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

//! A cache in front of the port table that answers one question: is this hop certainly no news?
//!
//! Nearly every hop is not, and there are several in each report. An entry holds the ranges within which
//! the hop's raw words may move, which folds the mode, the thresholds, the congestion level and absent
//! fields into three subtractions. A miss is never wrong: it only leads to the table.

use std::ops::RangeInclusive;

use hopscope_model::{LinkKey, MAX_HOPS, PathHop, QueueKey, Span, Timestamp};
use hopscope_wire::int::{HopWords, UsualHops};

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
    /// Where the statistics last had the queue's row. They check it before they use it.
    row: u32,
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
pub fn key(node_id: u32, egress_port: u16, queue_id: u8) -> u64 {
    u64::from(node_id) << 32 | u64::from(queue_id) << 24 | u64::from(egress_port)
}

pub fn queue_of_key(key: u64) -> QueueKey {
    LinkKey::new((key >> 32) as u32, Some(key as u16)).queue((key >> 24) as u8)
}

/// Whichever queue word is absent is all ones, and so leaves the other's ID, or 0xff if both are.
#[inline(always)]
pub fn key_of(hop: &HopWords) -> u64 {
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
    pub fn row(&self, key: u64) -> u32 {
        self.entries[self.index(key)].row
    }

    pub fn set_row(&mut self, key: u64, row: u32) {
        let index = self.index(key);
        self.entries[index].row = row;
    }

    #[inline(always)]
    pub fn covers(&self, time: Timestamp, hop: &HopWords) -> bool {
        let Entry { key, quiet, .. } = &self.entries[self.index(key_of(hop))];
        *key == key_of(hop)
            && quiet.queue.holds(hop.queue)
            && quiet.utilization.holds(hop.utilization)
            && (hop.congestion == u32::MAX || quiet.congestion.holds(hop.congestion))
            && time < quiet.until
    }

    /// Copies the hops to `path` and counts them, if all are covered and have a latency. It calls nothing, and
    /// is a function of its own so that the loop has the registers to itself. `note` gets each hop's place and row.
    #[inline(never)]
    pub fn copy_if_covered(
        &self,
        time: Timestamp,
        hops: &UsualHops<'_>,
        nanoseconds_per_unit: u32,
        path: &mut [PathHop; MAX_HOPS],
        mut note: impl FnMut(usize, &HopWords, u32),
    ) -> Option<u8> {
        let mut count = 0;
        for hop in hops.at_fixed_offsets()? {
            let latency = u64::from(hop.latency) * u64::from(nanoseconds_per_unit);
            let row = self.row(key_of(&hop));
            if !self.covers(time, &hop) || latency >= u32::MAX.into() {
                return None;
            }
            *path.get_mut(count)? = PathHop::from_words(hop.node_id, hop.ports as u16, latency as u32);
            note(count, &hop, row);
            count += 1;
        }
        (count > 0).then_some(count as u8)
    }

    pub fn remember(&mut self, hop: &HopWords, quiet: Option<Quiet>) {
        // Words that name two different queues have a key that `forget` would not find.
        let has_one_queue = hop.queue_id().is_none_or(|id| id == (key_of(hop) >> 24) as u8);
        let can_be_quiet = has_one_queue && hop.node_id != u32::MAX;
        let index = self.index(key_of(hop));
        let (key, quiet) =
            quiet.filter(|_| can_be_quiet).map(|quiet| (key_of(hop), quiet)).unwrap_or_default();
        self.entries[index] = Entry { key, quiet, ..self.entries[index] };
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

#[cfg(test)]
mod tests {

    use hopscope_wire::int::UsualReport;
    use hopscope_wire::int::encode::{Report, StackHop};

    use super::*;

    /// Few enough values that hops often meet an entry, and often its edges.
    fn random_stack(random: &mut fastrand::Rng) -> Vec<u8> {
        let hop = |_| StackHop {
            node_id: random.choice([1, 2, 0x100_0000, 0x100_0000, u32::MAX]).unwrap(),
            ingress_port: random.u16(..),
            egress_port: random.choice([1, 0x100]).unwrap(),
            latency: random.choice([0, 7, 4_294_967, 4_294_968, u32::MAX]).unwrap(),
            queue_id: random.u8(..2),
            queue_occupancy: random.u32(9..22),
            ingress_ts: 0,
            tx_utilization: random.u32(255..268),
        };
        let hops: Vec<_> = (0..3).map(hop).collect();
        let (end, mut datagram) = ("192.0.2.1:1".parse().unwrap(), Vec::new());
        let hops = &hops[random.usize(..3)..];
        Report {
            node_id: 1,
            sequence: 0,
            ingress_ts: 0,
            src: end,
            dst: end,
            protocol: 17,
            hops,
            dropped: None,
        }
        .append_to(&mut datagram);
        datagram
    }

    #[test]
    fn a_stack_is_copied_exactly_when_each_of_its_hops_is_covered() {
        let (mut random, mut ports, mut copied) = (fastrand::Rng::with_seed(1), QuietPorts::default(), 0);
        for _ in 0..50_000 {
            let (datagram, time) = (random_stack(&mut random), Timestamp(random.u64(..11)));
            let (hops, unit) =
                (UsualReport::parse(&datagram).unwrap().hops, random.choice([1, 1000]).unwrap());
            let stated = hops.at_fixed_offsets().unwrap().map(|hop| hop.latency);
            let expected = hops.clone().zip(stated).map(|(hop, latency)| {
                let latency =
                    latency.checked_mul(unit).filter(|it| *it != u32::MAX && ports.covers(time, &hop))?;
                Some(PathHop::new(hop.node_id, hop.egress_port(), Some(latency)))
            });
            let (expected, mut path) = (expected.collect::<Option<Vec<_>>>(), Default::default());
            let count = ports.copy_if_covered(time, &hops, unit, &mut path, |_, _, _| {});
            assert_eq!(count.map(|count| path[..count.into()].to_vec()), expected);
            copied += u32::from(count.is_some());

            for hop in hops {
                let (queue, utilization) = (hop.queue_id().unwrap(), WordRange::plain(256..=266));
                let mut quiet = Quiet {
                    queue: WordRange::of_queue(queue, 10..=20).unwrap(),
                    utilization,
                    ..Quiet::default()
                };
                quiet.limit_to(Timestamp(0), Span(10));
                ports.remember(&hop, Some(quiet));
            }
        }
        assert!((2_000..25_000).contains(&copied), "{copied}");
    }
}

//! Statistics over all reports: what passed each queue, and what went between each pair of end nodes.

mod histogram;
mod uplinks;
pub mod varint;

use std::collections::BTreeMap;

pub use histogram::Histogram;
pub use uplinks::{links_and_distances, uplinks};
use varint::{put, take};

use crate::{FlowKey, LinkKey, QueueKey, Span, Timestamp};

pub const INTERVAL: Span = Span::from_secs(10);
/// The ID of a queue that its switch did not name.
pub const UNKNOWN_QUEUE: u8 = u8::MAX;
pub const LANES: usize = 8;
/// The coarser classes in which latencies are exported: 1, 2 and 5 times each power of ten, from 100 ns to 1 s.
pub const LATENCY_BOUNDS: [u32; 22] = {
    let (mut bounds, mut at) = ([0; _], 0);
    while at < bounds.len() {
        bounds[at] = [100, 200, 500][at % 3] * 10_u32.pow(at as u32 / 3);
        at += 1;
    }
    bounds
};

const QUEUE: u8 = 0x10;
const IS_FIRST: u8 = 0x01;
const IS_LAST: u8 = 0x02;
const HAS_NEXT: u8 = 0x04;
const HAS_LANES: u8 = 0x08;
const PAIR: u8 = 0x20;

/// The start of the interval that holds a time.
pub fn interval_of(time: Timestamp) -> Timestamp {
    Timestamp(time.0 - time.0 % INTERVAL.0)
}

/// Splits flows into [`LANES`] groups by their addresses and ports, the same way in every process.
#[inline(always)]
pub fn lane_of(flow: &FlowKey) -> usize {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let ([a, b, c, d], transport, _) = flow.words();
    let addresses = (a ^ b.rotate_left(13) ^ c.rotate_left(29) ^ d.rotate_left(43)).wrapping_mul(ODD);
    (((addresses ^ transport) >> 32).wrapping_mul(ODD) >> (64 - LANES.ilog2())) as usize
}

/// Some of what was counted in one interval. Any number may come for it, in any order, and they add up.
/// One with no rows says that a reporter was listening.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Batch {
    pub start: Timestamp,
    /// The time of its last report. It is not stored, and is zero in a batch that was read back.
    pub until: Timestamp,
    pub queues: BTreeMap<QueueKey, QueueStats>,
    pub pairs: BTreeMap<NodePair, PairStats>,
}

/// A histogram has only the values that were reported, and so may count fewer than `packets`, or none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueStats {
    /// Reported packets that left by the queue.
    pub packets: u64,
    /// The same packets by [`lane_of`] their flow. One large flow weighs on one lane, and a skewed hash on all.
    pub lanes: [u64; LANES],
    /// As their IP headers state it.
    pub bytes: u64,
    pub drops: u64,
    /// In nanoseconds.
    pub hop_latency: Histogram,
    /// In the unit of `queue_occupancy` events.
    pub depth: Histogram,
    /// The node that packets last went on to.
    pub next_node: Option<u32>,
    /// Some path began with this queue.
    pub is_first: bool,
    /// Some path ended with it, so it faces a host or leaves the network.
    pub is_last: bool,
}

/// The first and the last node of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodePair {
    pub first: u32,
    pub last: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PairStats {
    /// Reported packets that arrived.
    pub packets: u64,
    pub drops: u64,
    /// The sum of the hop latencies, of the packets for which all are known.
    pub path_latency: Histogram,
}

impl QueueStats {
    pub fn merge(&mut self, other: &Self) {
        self.packets = self.packets.saturating_add(other.packets);
        self.lanes.iter_mut().zip(other.lanes).for_each(|(sum, count)| *sum = sum.saturating_add(count));
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.drops = self.drops.saturating_add(other.drops);
        self.hop_latency.merge(&other.hop_latency);
        self.depth.merge(&other.depth);
        self.next_node = other.next_node.or(self.next_node);
        self.is_first |= other.is_first;
        self.is_last |= other.is_last;
    }

    /// Adds a row that [`Batch::add_rows`] reads.
    pub fn encode_row(&self, queue: QueueKey, out: &mut Vec<u8>) {
        let flag = |is_set: bool, flag: u8| u8::from(is_set) * flag;
        let ends = flag(self.is_first, IS_FIRST) | flag(self.is_last, IS_LAST);
        let has_lanes = self.lanes != [0; LANES];
        out.push(QUEUE | ends | flag(self.next_node.is_some(), HAS_NEXT) | flag(has_lanes, HAS_LANES));
        put(out, queue.link().node_id());
        put(out, queue.link().egress_port().unwrap_or(u16::MAX));
        put(out, queue.queue_id());
        self.next_node.inspect(|node| put(out, *node));
        self.lanes.iter().filter(|_| has_lanes).for_each(|count| put(out, *count));
        [self.packets, self.bytes, self.drops].into_iter().for_each(|count| put(out, count));
        self.hop_latency.encode(out);
        self.depth.encode(out);
    }

    fn decode_row(tag: u8, bytes: &mut &[u8]) -> Option<(QueueKey, Self)> {
        let queue = LinkKey::new(take(bytes)?, Some(take(bytes)?)).queue(take(bytes)?);
        let next_node = if tag & HAS_NEXT == 0 { None } else { Some(take(bytes)?) };
        let mut lanes = [0; LANES];
        for count in lanes.iter_mut().filter(|_| tag & HAS_LANES != 0) {
            *count = take(bytes)?;
        }
        let stats = Self {
            next_node,
            lanes,
            packets: take(bytes)?,
            bytes: take(bytes)?,
            drops: take(bytes)?,
            hop_latency: Histogram::decode(bytes)?,
            depth: Histogram::decode(bytes)?,
            is_first: tag & IS_FIRST != 0,
            is_last: tag & IS_LAST != 0,
        };
        Some((queue, stats))
    }
}

impl PairStats {
    pub fn merge(&mut self, other: &Self) {
        self.packets = self.packets.saturating_add(other.packets);
        self.drops = self.drops.saturating_add(other.drops);
        self.path_latency.merge(&other.path_latency);
    }

    /// Adds a row that [`Batch::add_rows`] reads.
    pub fn encode_row(&self, pair: NodePair, out: &mut Vec<u8>) {
        out.push(PAIR);
        [pair.first.into(), pair.last.into(), self.packets, self.drops]
            .into_iter()
            .for_each(|number: u64| put(out, number));
        self.path_latency.encode(out);
    }

    fn decode_row(bytes: &mut &[u8]) -> Option<(NodePair, Self)> {
        let pair = NodePair { first: take(bytes)?, last: take(bytes)? };
        let (packets, drops) = (take(bytes)?, take(bytes)?);
        Some((pair, Self { packets, drops, path_latency: Histogram::decode(bytes)? }))
    }
}

impl Batch {
    /// For the interval that holds `time`.
    pub fn new(time: Timestamp) -> Self {
        Self { start: interval_of(time), ..Self::default() }
    }

    pub fn rows(&self) -> usize {
        self.queues.len() + self.pairs.len()
    }

    /// Keeps its own `start`.
    pub fn merge(&mut self, other: &Self) {
        self.until = self.until.max(other.until);
        other.queues.iter().for_each(|(key, stats)| self.queues.entry(*key).or_default().merge(stats));
        other.pairs.iter().for_each(|(key, stats)| self.pairs.entry(*key).or_default().merge(stats));
    }

    /// The sum of each port's queues.
    pub fn ports(&self) -> BTreeMap<LinkKey, QueueStats> {
        self.sums_by(QueueKey::link)
    }

    pub fn sums_by<K: Ord>(&self, key_of: impl Fn(QueueKey) -> K) -> BTreeMap<K, QueueStats> {
        let mut sums = BTreeMap::<K, QueueStats>::new();
        self.queues.iter().for_each(|(key, stats)| sums.entry(key_of(*key)).or_default().merge(stats));
        sums
    }

    /// All but `start`. Whoever stores these bytes gives them a version.
    pub fn encode_rows(&self, out: &mut Vec<u8>) {
        self.queues.iter().for_each(|(key, stats)| stats.encode_row(*key, out));
        self.pairs.iter().for_each(|(key, stats)| stats.encode_row(*key, out));
    }

    /// Merges encoded rows into it. `None` if they are damaged, and then those before the damage are in.
    pub fn add_rows(&mut self, mut bytes: &[u8]) -> Option<()> {
        while let Some(&tag) = bytes.split_off_first() {
            if tag == PAIR {
                let (pair, stats) = PairStats::decode_row(&mut bytes)?;
                self.pairs.entry(pair).and_modify(|known| known.merge(&stats)).or_insert(stats);
            } else if tag & 0xf0 == QUEUE {
                let (queue, stats) = QueueStats::decode_row(tag, &mut bytes)?;
                self.queues.entry(queue).and_modify(|known| known.merge(&stats)).or_insert(stats);
            } else {
                return None;
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_read_back_add_up_and_survive_damage() {
        let mut batch = Batch::new(Timestamp(25_000_000_000));
        let busy = QueueStats {
            packets: 3,
            lanes: [0, 2, 0, 0, 0, 0, 0, 1],
            bytes: 4500,
            hop_latency: [900, 1000, 70_000].into_iter().collect(),
            next_node: Some(0),
            is_first: true,
            ..QueueStats::default()
        };
        batch.queues.insert(LinkKey::new(7, Some(2)).queue(1), busy);
        let dropping = QueueStats { drops: 9, is_last: true, ..QueueStats::default() };
        batch.queues.insert(LinkKey::new(u32::MAX - 1, None).queue(UNKNOWN_QUEUE), dropping);
        let pair = PairStats { packets: 2, drops: 1, path_latency: [0, u32::MAX].into_iter().collect() };
        batch.pairs.insert(NodePair { first: 7, last: 8 }, pair);

        let (mut bytes, mut read) = (Vec::new(), Batch::new(Timestamp(20_000_000_000)));
        batch.encode_rows(&mut bytes);
        read.add_rows(&bytes).unwrap();
        assert_eq!(read, batch);
        read.add_rows(&bytes).unwrap();
        batch.merge(&batch.clone());
        assert_eq!((&read, read.ports()[&LinkKey::new(7, Some(2))].bytes), (&batch, 9000));
        assert_eq!(read.add_rows(&bytes[..bytes.len() - 1]), None);

        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..20_000 {
            let mut damaged = bytes.clone();
            (0..3).for_each(|_| damaged[random.usize(..bytes.len())] = random.u8(..));
            read.add_rows(&damaged);
        }
    }
}

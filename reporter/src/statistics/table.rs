//! The counts of one interval that have yet to be sent.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};
use hopscope_model::statistics::{LANES, NodePair, PairStats, QueueStats};
use hopscope_model::{MAX_HOPS, QueueKey, Timestamp};
use smart_default::SmartDefault;

use super::cells::{Cells, Due, Run};
use crate::quiet_ports::{QuietPorts, queue_of_key};

/// A table that reaches any of these is sent early, which loses nothing. Each is a little under a power of two.
const MAX_QUEUES: usize = 520_000;
const MAX_PAIRS: usize = 1_040_000;
const MAX_CELL_BYTES: usize = 120 << 20;
/// A table that was larger gives its memory back once it is sent.
const KEPT_CELL_BYTES: usize = 4 << 20;

const PAIR_HINT_BITS: u32 = 14;

/// What is counted of a hop. A value of all ones was not reported.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Pass {
    /// As in [`QuietPorts`].
    pub key: u64,
    pub latency: u32,
    pub depth: u32,
    /// Where the queue's row probably is.
    pub row: u32,
}

impl Pass {
    #[inline(always)]
    pub fn node_id(&self) -> u32 {
        (self.key >> 32) as u32
    }

    pub fn has_port(&self) -> bool {
        queue_of_key(self.key).link().egress_port().is_some()
    }
}

/// Whether paths have ended at a queue, and whether they have gone on past it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Ways {
    pub ends: bool,
    pub leads_on: bool,
}

/// The packet that made some passes.
#[derive(Clone, Copy)]
pub struct Packet {
    pub len: u16,
    pub lane: usize,
}

#[derive(SmartDefault)]
struct QueueRow {
    bytes: u64,
    hop_latency: Run,
    depth: Run,
    lanes: [u32; LANES],
    /// All ones if none is known.
    #[default(u32::MAX)]
    next_node: u32,
    drops: u32,
    is_first: bool,
    is_last: bool,
}

#[derive(Default)]
struct PairRow {
    path_latency: Run,
    packets: u32,
}

/// Rows in the order of their first use, so that a number finds one without hashing.
#[derive(Default)]
struct Rows<T> {
    rows: Vec<(u64, T)>,
    index: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

impl<T: Default> Rows<T> {
    #[inline(always)]
    fn find(&self, key: u64) -> Option<usize> {
        self.index
            .find(self.hasher.hash_one(key), |row| self.rows[*row as usize].0 == key)
            .map(|row| *row as usize)
    }

    #[inline(always)]
    fn number_of(&mut self, key: u64) -> usize {
        match self.find(key) {
            Some(row) => row,
            None => self.insert(key),
        }
    }

    #[cold]
    #[inline(never)]
    fn insert(&mut self, key: u64) -> usize {
        let Self { rows, index, hasher } = self;
        index.insert_unique(hasher.hash_one(key), rows.len() as u32, |row| {
            hasher.hash_one(rows[*row as usize].0)
        });
        rows.push((key, T::default()));
        rows.len() - 1
    }

    #[inline(always)]
    fn of(&mut self, key: u64) -> &mut T {
        let number = self.number_of(key);
        &mut self.rows[number].1
    }

    fn pop(&mut self) -> Option<(u64, T)> {
        let (key, row) = self.rows.pop()?;
        let entry = self.index.find_entry(self.hasher.hash_one(key), |row| *row as usize == self.rows.len());
        entry.ok()?.remove();
        Some((key, row))
    }

    #[cold]
    #[inline(never)]
    fn look_up(&mut self, key: u64, hint: &mut u32) -> &mut T {
        *hint = self.number_of(key) as u32;
        &mut self.rows[*hint as usize].1
    }

    /// `hint` is where the row probably is, and is put right.
    #[inline(always)]
    fn with_hint(&mut self, key: u64, hint: &mut u32) -> &mut T {
        if self.rows.get(*hint as usize).is_some_and(|(found, _)| *found == key) {
            &mut self.rows[*hint as usize].1
        } else {
            self.look_up(key, hint)
        }
    }
}

/// A latency or a depth of all ones was not reported.
pub struct Sampled {
    pub packets: u32,
    pub len: u16,
    pub lane: usize,
    pub latency: u32,
    pub depth: u32,
    pub is_drop: bool,
}

pub enum Row {
    Queue(QueueKey, QueueStats),
    Pair(NodePair, PairStats),
}

#[derive(SmartDefault)]
pub struct Table {
    pub start: Timestamp,
    /// When the last report came.
    pub until: Timestamp,
    queues: Rows<QueueRow>,
    pairs: Rows<PairRow>,
    #[default(Box::new([0; _]))]
    pair_hints: Box<[u32; 1 << PAIR_HINT_BITS]>,
    cells: Cells,
}

impl QueueRow {
    #[inline(always)]
    fn count(&mut self, packet: Packet) {
        let lane = &mut self.lanes[packet.lane % LANES];
        *lane = lane.wrapping_add(1);
        self.bytes += u64::from(packet.len);
    }
}

/// Counts the passes at the front that need no search and no wider run. Returns their number and the sum of their
/// latencies. It calls nothing, and is a function of its own so that the loop has the registers to itself.
#[inline(never)]
fn count_known(
    rows: &mut [(u64, QueueRow)],
    passes: &[Pass],
    due: &mut [Due; 2 * MAX_HOPS],
    packet: &Packet,
) -> (usize, u64) {
    let (due, mut total) = (due.as_chunks_mut::<2>().0, 0);
    let passes = &passes[..passes.len().min(MAX_HOPS)];
    for (at, pass) in passes.iter().enumerate() {
        let Some((_, row)) = rows.get_mut(pass.row as usize).filter(|(key, row)| {
            *key == pass.key && row.hop_latency.holds(pass.latency) && row.depth.holds(pass.depth)
        }) else {
            return (at, total);
        };
        due[at] = [row.hop_latency.take(pass.latency), row.depth.take(pass.depth)];
        row.count(*packet);
        total += u64::from(pass.latency);
        if let Some(next) = passes.get(at + 1) {
            row.next_node = next.node_id();
        }
    }
    (passes.len(), total)
}

impl Table {
    /// For hops that follow each other directly. Returns the sum of their latencies, with all ones for each unknown.
    #[inline(always)]
    pub fn count_hops(
        &mut self,
        packet: Packet,
        passes: &mut [Pass],
        (begins_path, ends_path): (bool, bool),
        hints: &QuietPorts,
    ) -> u64 {
        let (known, mut total) = count_known(&mut self.queues.rows, passes, self.cells.room(), &packet);
        self.cells.fill(2 * known);
        if known < passes.len() {
            total += self.count_others(packet, &mut passes[known..], hints);
        }
        if let Some((first, last)) = passes.first().zip(passes.last()) {
            self.queues.rows[first.row as usize].1.is_first |= begins_path;
            self.queues.rows[last.row as usize].1.is_last |= ends_path;
        }
        total
    }

    #[cold]
    #[inline(never)]
    fn count_others(&mut self, packet: Packet, passes: &mut [Pass], hints: &QuietPorts) -> u64 {
        for at in 0..passes.len() {
            let next_node = passes.get(at + 1).map(Pass::node_id);
            let row = self.count_pass(packet, &mut passes[at], hints);
            row.next_node = next_node.unwrap_or(row.next_node);
        }
        passes.iter().map(|pass| u64::from(pass.latency)).sum()
    }

    #[inline(always)]
    fn count_pass(&mut self, packet: Packet, pass: &mut Pass, hints: &QuietPorts) -> &mut QueueRow {
        let hinted = pass.row;
        let row = self.queues.with_hint(pass.key, &mut pass.row);
        if pass.row != hinted
            && let Some(entry) = hints.find(pass.key)
        {
            entry.row.set(pass.row);
        }
        row.count(packet);
        self.cells.add(&mut row.hop_latency, pass.latency);
        self.cells.add(&mut row.depth, pass.depth);
        row
    }

    /// For a hop whose neighbours are not known.
    #[inline(always)]
    pub fn count_lone_hop(&mut self, packet: Packet, pass: &mut Pass, hints: &QuietPorts) {
        self.count_pass(packet, pass, hints);
    }

    /// A latency of all ones or more is unknown.
    #[inline(always)]
    pub fn count_pair(&mut self, first: u32, last: u32, latency: u64) {
        let key = u64::from(first) << 32 | u64::from(last);
        let hint =
            &mut self.pair_hints[(key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - PAIR_HINT_BITS)) as usize];
        let row = self.pairs.with_hint(key, hint);
        row.packets = row.packets.wrapping_add(1);
        self.cells.add(&mut row.path_latency, latency.min(u32::MAX.into()) as u32);
    }

    pub fn ways_from(&self, key: u64) -> Ways {
        let row = self.queues.find(key).map(|number| &self.queues.rows[number].1);
        row.map(|row| Ways { ends: row.is_last, leads_on: row.next_node != u32::MAX }).unwrap_or_default()
    }

    pub fn count_drop(&mut self, key: u64) {
        let row = self.queues.of(key);
        row.drops = row.drops.wrapping_add(1);
    }

    pub fn count_depth(&mut self, pass: &Pass) {
        self.cells.add(&mut self.queues.of(pass.key).depth, pass.depth);
    }

    #[inline]
    pub fn count_sample(&mut self, key: u64, sampled: Sampled) {
        let (row, lane) = (self.queues.of(key), sampled.lane % LANES);
        row.lanes[lane] = row.lanes[lane].saturating_add(sampled.packets);
        row.bytes += u64::from(sampled.len) * u64::from(sampled.packets);
        row.drops = row.drops.wrapping_add(sampled.is_drop.into());
        self.cells.add(&mut row.hop_latency, sampled.latency);
        self.cells.add(&mut row.depth, sampled.depth);
    }

    pub fn rows(&self) -> usize {
        self.queues.rows.len() + self.pairs.rows.len()
    }

    pub fn is_full(&self) -> bool {
        self.queues.rows.len() >= MAX_QUEUES
            || self.pairs.rows.len() >= MAX_PAIRS
            || self.cells.bytes() >= MAX_CELL_BYTES
    }

    /// Takes a row out. The rest can still be counted in.
    pub fn pop(&mut self) -> Option<Row> {
        let row = if let Some((key, row)) = self.queues.pop() {
            let lanes = row.lanes.map(u64::from);
            let stats = QueueStats {
                packets: lanes.iter().sum(),
                lanes,
                bytes: row.bytes,
                drops: row.drops.into(),
                hop_latency: self.cells.read(&row.hop_latency),
                depth: self.cells.read(&row.depth),
                next_node: Some(row.next_node).filter(|node| *node != u32::MAX),
                is_first: row.is_first,
                is_last: row.is_last,
            };
            Row::Queue(queue_of_key(key), stats)
        } else {
            let (key, PairRow { path_latency, packets }) = self.pairs.pop()?;
            let stats =
                PairStats { packets: packets.into(), drops: 0, path_latency: self.cells.read(&path_latency) };
            Row::Pair(NodePair { first: (key >> 32) as u32, last: key as u32 }, stats)
        };
        match self.rows() {
            0 if self.cells.bytes() > KEPT_CELL_BYTES => {
                *self = Self { start: self.start, ..Self::default() }
            }
            0 => self.cells.clear(),
            _ => {}
        }
        Some(row)
    }
}

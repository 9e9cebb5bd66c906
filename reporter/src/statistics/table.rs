//! The counts of one interval that have yet to be sent.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};
use hopscope_model::statistics::{LANES, NodePair, PairStats, QueueStats};
use hopscope_model::{PathHop, QueueKey, Timestamp};

use super::cells::{Cells, Run};
use crate::quiet_ports::{QuietPorts, queue_of_key};

/// A table that reaches any of these is sent early, which loses nothing. Each is a little under a power of two.
const MAX_QUEUES: usize = 520_000;
const MAX_PAIRS: usize = 1_040_000;
const MAX_CELL_BYTES: usize = 120 << 20;
/// A table that was larger gives its memory back once it is sent.
const KEPT_CELL_BYTES: usize = 4 << 20;

/// What is counted of a hop besides its latency.
#[derive(Clone, Copy, Default)]
pub struct Pass {
    /// As in [`QuietPorts`].
    pub key: u64,
    /// All ones if it was not reported.
    pub depth: u32,
    /// Where the queue's row probably is.
    pub row: u32,
}

/// The packet that made some passes.
#[derive(Clone, Copy)]
pub struct Packet {
    pub len: u16,
    pub lane: usize,
}

#[derive(Default)]
struct QueueRow {
    bytes: u64,
    hop_latency: Run,
    depth: Run,
    lanes: [u32; LANES],
    next_node: Option<u32>,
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
    fn number_of(&mut self, key: u64) -> usize {
        match self.index.find(self.hasher.hash_one(key), |row| self.rows[*row as usize].0 == key) {
            Some(row) => *row as usize,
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
    fn look_up_and_hint(&mut self, key: u64, hints: &mut QuietPorts) -> &mut T {
        let number = self.number_of(key);
        hints.set_row(key, number as u32);
        &mut self.rows[number].1
    }

    #[inline(always)]
    fn of_pass(&mut self, pass: &Pass, hints: &mut QuietPorts) -> &mut T {
        if self.rows.get(pass.row as usize).is_some_and(|(key, _)| *key == pass.key) {
            &mut self.rows[pass.row as usize].1
        } else {
            self.look_up_and_hint(pass.key, hints)
        }
    }
}

pub enum Row {
    Queue(QueueKey, QueueStats),
    Pair(NodePair, PairStats),
}

#[derive(Default)]
pub struct Table {
    pub start: Timestamp,
    /// When the last report came.
    pub until: Timestamp,
    queues: Rows<QueueRow>,
    pairs: Rows<PairRow>,
    cells: Cells,
}

impl Table {
    /// For hops that follow each other directly. Returns the sum of their latencies, with all ones for each unknown.
    #[inline(always)]
    pub fn count_hops(
        &mut self,
        packet: Packet,
        (hops, passes): (&[PathHop], &[Pass]),
        (begins_path, ends_path): (bool, bool),
        hints: &mut QuietPorts,
    ) -> u64 {
        let mut total = 0;
        for (at, (hop, pass)) in hops.iter().zip(passes).enumerate() {
            let row = self.queues.of_pass(pass, hints);
            let lane = &mut row.lanes[packet.lane % LANES];
            *lane = lane.wrapping_add(1);
            row.bytes += u64::from(packet.len);
            row.is_first |= begins_path && at == 0;
            match hops.get(at + 1) {
                Some(next) => row.next_node = Some(next.node_id),
                None => row.is_last |= ends_path,
            }
            self.cells.add(&mut row.hop_latency, hop.latency);
            self.cells.add(&mut row.depth, pass.depth);
            total += u64::from(hop.latency);
        }
        total
    }

    /// A latency of all ones or more is unknown.
    #[inline(always)]
    pub fn count_pair(&mut self, first: u32, last: u32, latency: u64) {
        let row = self.pairs.of(u64::from(first) << 32 | u64::from(last));
        row.packets = row.packets.wrapping_add(1);
        self.cells.add(&mut row.path_latency, latency.min(u32::MAX.into()) as u32);
    }

    pub fn count_drop(&mut self, pass: &Pass) {
        let row = self.queues.of(pass.key);
        row.drops = row.drops.wrapping_add(1);
    }

    pub fn count_depth(&mut self, pass: &Pass) {
        self.cells.add(&mut self.queues.of(pass.key).depth, pass.depth);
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
                next_node: row.next_node,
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

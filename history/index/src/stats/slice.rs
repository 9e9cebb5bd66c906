//! A slice's row in `slices`, and its series in `blocks`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};

use hopscope_journal::is_damage;
use hopscope_journal::readers::check_cancelled;
use hopscope_model::Timestamp;
use hopscope_model::statistics::varint::{put, take};
use hopscope_model::statistics::{Batch, NodePair, PairStats, QueueStats};
use hopscope_model::{LinkKey, QueueKey};
use rusqlite::{Connection, Params, Result, params};

use super::file::PAGE_BYTES;
use super::ranges::Ranges;
use super::series::{Detail, Series};
use super::{TOP, WINDOWS, seconds};

/// A question about one node reads about this much of each slice, however large the network.
const BLOCK_BYTES: usize = 32 << 10;
/// What a row of `slices` takes beside its summary, with its entries in the indexes.
const ROW_BYTES: usize = 100;

/// Queues and pairs are kept in blocks of their own. The upper half of either's key is a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Queues,
    Pairs,
}

impl Kind {
    /// Between the lower half of a key and its stored form, in which the port comes lowest, since most queues are 0.
    fn swap(self, lower: u32) -> u32 {
        if self == Self::Queues { lower.rotate_left(16) } else { lower }
    }
}

pub const KINDS: [Kind; 2] = [Kind::Queues, Kind::Pairs];
pub type Table = BTreeMap<u64, Series>;
/// The IDs of the slices that could not be read.
pub type Damaged = BTreeSet<i64>;

pub fn node_of(key: u64) -> u32 {
    (key >> 32) as u32
}

pub fn queue_of(key: u64) -> QueueKey {
    LinkKey::new(node_of(key), Some((key >> 16) as u16)).queue(key as u8)
}

pub fn tables_of(batch: Batch) -> [Table; 2] {
    let series = |stats| Series { stats, minutes: Vec::new() };
    let pair = |(pair, PairStats { packets, drops, path_latency }): (NodePair, _)| {
        let stats = QueueStats { packets, drops, hop_latency: path_latency, ..QueueStats::default() };
        (u64::from(pair.first) << 32 | u64::from(pair.last), series(stats))
    };
    let queues = batch.queues.into_iter().map(|(queue, stats)| (queue.word(), series(stats)));
    [queues.collect(), batch.pairs.into_iter().map(pair).collect()]
}

pub fn batch_of(start: Timestamp, [queues, pairs]: [Table; 2]) -> Batch {
    let pair = |(key, Series { stats, .. })| {
        let stats = PairStats { packets: stats.packets, drops: stats.drops, path_latency: stats.hop_latency };
        (NodePair { first: node_of(key), last: key as u32 }, stats)
    };
    let queues = queues.into_iter().map(|(key, series)| (queue_of(key), series.stats));
    Batch {
        start,
        until: Default::default(),
        queues: queues.collect(),
        pairs: pairs.into_iter().map(pair).collect(),
    }
}

#[derive(Clone, Debug)]
struct BlockSummary {
    kind: Kind,
    nodes: RangeInclusive<u32>,
    checksum: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Slice {
    /// Its blocks have the IDs that follow.
    pub id: i64,
    pub level: usize,
    /// In seconds since 1970, as is `written`.
    pub start: u64,
    pub written: u64,
    pub is_rolled_up: bool,
    /// About the room that it takes in the file.
    pub bytes: u64,
    /// How many it is the sum of. This tells whether finer slices still hold all that a coarse one does.
    pub batches: u64,
    pub observed: Ranges,
    blocks: Vec<BlockSummary>,
}

/// A slice with the contents of its blocks.
pub struct Encoded {
    pub slice: Slice,
    blocks: Vec<Vec<u8>>,
}

impl Encoded {
    pub fn of_batch(batch: Batch, batches: u64) -> Self {
        let start = super::floor(seconds(batch.start), WINDOWS[0]);
        Self::new(0, start, batches, vec![[start, start + WINDOWS[0]]].into(), &tables_of(batch))
    }

    pub fn new(level: usize, start: u64, batches: u64, observed: Ranges, tables: &[Table; 2]) -> Self {
        let mut slice =
            Slice { level, start, batches, observed, is_rolled_up: level == TOP, ..Slice::default() };
        let mut blocks = Vec::new();
        for (kind, table) in KINDS.into_iter().zip(tables) {
            let mut rest = table.iter().peekable();
            while let Some(&(&first, _)) = rest.peek() {
                let (mut block, mut last) = (Vec::new(), 0);
                while let Some((&key, series)) = rest.next_if(|_| block.len() < BLOCK_BYTES) {
                    let (bytes, nodes) = (series.encode(slice.minutes()), node_of(key) - node_of(last));
                    put(&mut block, nodes);
                    put(&mut block, kind.swap(key as u32));
                    put(&mut block, bytes.len() as u64);
                    block.extend(bytes);
                    last = key;
                }
                let (nodes, checksum) = (node_of(first)..=node_of(last), crc32fast::hash(&block));
                slice.blocks.push(BlockSummary { kind, nodes, checksum });
                // SQLite leaves part of a page unused.
                slice.bytes += (block.len() + block.len().min(PAGE_BYTES / 3) + 16) as u64;
                blocks.push(block);
            }
        }
        slice.bytes += (ROW_BYTES + slice.summary().len()) as u64;
        Self { slice, blocks }
    }

    /// IDs only rise, and begin at the time, so that they still do after the file was lost.
    pub fn add(&mut self, db: &Connection, now: Timestamp) -> Result<()> {
        let last = "SELECT max(coalesce((SELECT max(id) FROM slices), 0), coalesce((SELECT max(id) FROM blocks), 0))";
        let last: i64 = db.prepare_cached(last)?.query_row([], |row| row.get(0))?;
        self.slice.id = last.saturating_add(1).clamp((now.0 / 1000) as i64, i64::MAX >> 1);
        self.slice.written = seconds(now);
        self.save(db)
    }

    pub fn save(&self, db: &Connection) -> Result<()> {
        let mut insert = db.prepare_cached("INSERT INTO blocks VALUES (?, ?)")?;
        (self.slice.id + 1..).zip(&self.blocks).try_for_each(|row| insert.execute(row).map(drop))?;
        self.slice.save(db)
    }
}

impl Slice {
    /// Those that meet an SQL condition. A row that fails its checksum goes to `damaged`.
    pub fn select(
        db: &Connection,
        condition: &str,
        with: impl Params,
        damaged: &mut Damaged,
    ) -> Result<Vec<Self>> {
        let columns = "id, level, start, written, rolled_up, bytes, summary";
        let mut select = db.prepare_cached(&format!("SELECT {columns} FROM slices WHERE {condition}"))?;
        let (mut rows, mut slices) = (select.query(with)?, Vec::new());
        while let Some(row) = rows.next()? {
            match Self::parse(row) {
                Some(slice) => slices.push(slice),
                None => _ = damaged.insert(row.get(0)?),
            }
        }
        Ok(slices)
    }

    fn parse(row: &rusqlite::Row) -> Option<Self> {
        let number = |column| u64::try_from(row.get::<_, i64>(column).ok()?).ok();
        let (checksum, mut summary) = row.get_ref(6).ok()?.as_blob().ok()?.split_first_chunk()?;
        let mut slice = Self {
            id: number(0).filter(|id| *id < 1 << 62)? as i64,
            level: number(1).filter(|level| *level <= TOP as u64)? as usize,
            start: number(2).filter(|start| *start <= seconds(Timestamp::NEVER))?,
            written: number(3)?,
            is_rolled_up: number(4)? == 1,
            bytes: number(5)?,
            ..Self::default()
        };
        if slice.checksum(summary) != *checksum {
            return None;
        }
        let bytes = &mut summary;
        slice.batches = take::<u32>(bytes)?.into();
        for _ in 0..take::<u16>(bytes)? {
            let start = slice.start + u64::from(take::<u16>(bytes)?);
            slice.observed.insert(start..start + u64::from(take::<u16>(bytes)?));
        }
        while !bytes.is_empty() {
            let kind = *KINDS.get(take::<usize>(bytes)?)?;
            slice.blocks.push(BlockSummary {
                kind,
                nodes: take(bytes)?..=take(bytes)?,
                checksum: take(bytes)?,
            });
        }
        Some(slice)
    }

    fn summary(&self) -> Vec<u8> {
        let runs = self.observed.runs().flat_map(|run| [run.start - self.start, run.end - run.start]);
        let blocks = self.blocks.iter().flat_map(|BlockSummary { kind, nodes, checksum }| {
            [*kind as u32, *nodes.start(), *nodes.end(), *checksum].map(u64::from)
        });
        let (counts, mut bytes) = ([self.batches, self.observed.runs().len() as u64], Vec::new());
        counts.into_iter().chain(runs).chain(blocks).for_each(|number| put(&mut bytes, number));
        bytes
    }

    fn columns(&self) -> [i64; 6] {
        let Self { id, level, start, written, is_rolled_up, bytes, .. } = *self;
        [id, level as i64, start as i64, written as i64, is_rolled_up.into(), bytes as i64]
    }

    fn checksum(&self, summary: &[u8]) -> [u8; 4] {
        let mut crc = crc32fast::Hasher::new();
        crc.update(self.columns().map(i64::to_le_bytes).as_flattened());
        crc.update(summary);
        crc.finalize().to_le_bytes()
    }

    pub fn save(&self, db: &Connection) -> Result<()> {
        let ([id, level, start, written, rolled_up, bytes], summary) = (self.columns(), self.summary());
        let summary = [&self.checksum(&summary), &summary[..]].concat();
        let mut replace = db.prepare_cached("REPLACE INTO slices VALUES (?, ?, ?, ?, ?, ?, ?)")?;
        replace.execute(params![id, level, start, written, rolled_up, bytes, summary]).map(drop)
    }

    /// It needs only the ID, and so also removes a damaged one.
    pub fn remove(db: &Connection, id: i64) -> Result<()> {
        let next = "SELECT coalesce(min(id), 1 << 62) FROM slices WHERE id > ?1";
        db.prepare_cached(&format!("DELETE FROM blocks WHERE id > ?1 AND id < ({next})"))?.execute([id])?;
        db.prepare_cached("DELETE FROM slices WHERE id = ?")?.execute([id]).map(drop)
    }

    /// Those that it has percentiles of. A slice of 10 seconds has none.
    fn minutes(&self) -> Range<u64> {
        self.start / 60..self.start / 60 + WINDOWS[self.level] / 60
    }

    /// `None` if it is damaged.
    fn block(&self, db: &Connection, at: usize) -> Result<Option<Vec<u8>>> {
        check_cancelled()?;
        let mut select = db.prepare_cached("SELECT data FROM blocks WHERE id = ?")?;
        match select.query_row([self.id + 1 + at as i64], |row| row.get::<_, Vec<u8>>(0)) {
            Err(error) if is_damage(&error) => Ok(None),
            data => Ok(Some(data?).filter(|data| crc32fast::hash(data) == self.blocks[at].checksum)),
        }
    }

    /// `None` if it is damaged.
    pub fn load(self, db: &Connection) -> Result<Option<Encoded>> {
        let blocks: Result<Option<_>> = (0..self.blocks.len()).map(|at| self.block(db, at)).collect();
        Ok(blocks?.map(|blocks| Encoded { slice: self, blocks }))
    }
}

/// Which series to read.
pub struct Scan<'a> {
    pub kind: Kind,
    /// The upper half of every key that is wanted.
    pub node: Option<u32>,
    pub wants: &'a dyn Fn(u64) -> bool,
    pub detail: Detail,
}

impl Scan<'_> {
    pub fn all(kind: Kind, detail: Detail) -> Self {
        Self { kind, node: None, wants: &|_| true, detail }
    }

    pub fn sum(&self, db: &Connection, slices: &[Slice], damaged: &mut Damaged) -> Result<Table> {
        let mut table = Table::new();
        self.run(db, slices, damaged, &mut |key, series| table.entry(key).or_default().merge(&series))?;
        Ok(table)
    }

    /// The slices must be in order of time. If any go to `damaged`, parts of them may have been visited.
    pub fn run(
        &self,
        db: &Connection,
        slices: &[Slice],
        damaged: &mut Damaged,
        visit: &mut dyn FnMut(u64, Series),
    ) -> Result<()> {
        let lacks_minutes = |slice: &Slice| self.detail == Detail::Minutes && slice.minutes().is_empty();
        let share_a_minute = |one: &Slice, next: &Slice| {
            lacks_minutes(one) && lacks_minutes(next) && one.start / 60 == next.start / 60
        };
        for group in slices.chunk_by(share_a_minute) {
            if !lacks_minutes(&group[0]) {
                self.read(db, &group[0], damaged, visit)?;
                continue;
            }
            for (key, mut series) in (Scan { detail: Detail::Depth, ..*self }).sum(db, group, damaged)? {
                series
                    .minutes
                    .extend(series.stats.hop_latency.quantile(0.99).map(|p99| (group[0].start / 60, p99)));
                visit(key, series);
            }
        }
        Ok(())
    }

    fn read(
        &self,
        db: &Connection,
        slice: &Slice,
        damaged: &mut Damaged,
        visit: &mut dyn FnMut(u64, Series),
    ) -> Result<()> {
        for (at, block) in slice.blocks.iter().enumerate() {
            let is_wanted =
                block.kind == self.kind && self.node.is_none_or(|node| block.nodes.contains(&node));
            if is_wanted && slice.block(db, at)?.and_then(|data| self.decode(slice, &data, visit)).is_none() {
                damaged.insert(slice.id);
            }
        }
        Ok(())
    }

    fn decode(&self, slice: &Slice, mut block: &[u8], visit: &mut dyn FnMut(u64, Series)) -> Option<()> {
        let mut node = 0_u32;
        while !block.is_empty() {
            node = node.checked_add(take(&mut block)?)?;
            let (lower, len): (u32, usize) = (take(&mut block)?, take(&mut block)?);
            let key = u64::from(node) << 32 | u64::from(self.kind.swap(lower));
            let bytes = block.split_off(..len)?;
            if (self.wants)(key) {
                visit(key, Series::decode(bytes, slice.minutes(), self.detail)?);
            }
        }
        Some(())
    }
}

//! Paths, latencies and counts: entries packed into blocks, and blocks into chapters.
//!
//! A row for each entry would cost more than the pipeline spends on a short flow. A chapter can be read without any
//! other, and is removed whole.

use std::time::Instant;

use hopscope_journal::readers::Readers;
use hopscope_journal::{Decoder, RowEncoder};
use hopscope_model::{Span, Timestamp};
use rusqlite::{Connection, OptionalExtension, Result, params};

use crate::HistoryConfig;
use crate::error::corrupt;
use crate::kind::Kind;
use crate::tables::{self, checksum, number_in, stored, time_in, verify};

/// The block that is filling is written again at each commit.
const BLOCK_BYTES: usize = 32 << 10;
const LEAST_CHAPTER_BYTES: u64 = 1 << 20;
/// Limits are kept to within one chapter, so a kind has at least this many.
const CHAPTERS_IN_LIMIT: u64 = 8;
/// A block's ID is its chapter's, and then its number in this many bits.
const NUMBER_BITS: u32 = 28;

/// From the earliest time to the latest.
pub type Period = (Timestamp, Timestamp);
const NO_PERIOD: Period = (Timestamp::NEVER, Timestamp(0));

pub struct Block {
    pub id: i64,
    pub period: Period,
    pub data: Vec<u8>,
}

impl Block {
    fn checksum(&self) -> u32 {
        checksum(&[self.id, stored(self.period.0), stored(self.period.1)], &[&self.data])
    }

    pub fn read(db: &Connection, id: i64) -> Result<Option<Self>> {
        let read = |row: &rusqlite::Row<'_>| {
            let block = Self { id, period: (time_in(row, 0)?, time_in(row, 1)?), data: row.get(3)? };
            verify(block.checksum(), row.get(2)?, "a block").map(|()| block)
        };
        db.prepare_cached("SELECT earliest, latest, checksum, data FROM blocks WHERE id = ?")?
            .query_row([id], read)
            .optional()
    }

    pub fn write(&self, db: &Connection) -> Result<()> {
        let Self { id, period: (earliest, latest), data } = self;
        db.prepare_cached("REPLACE INTO blocks VALUES (?, ?, ?, ?, ?)")?
            .execute(params![id, stored(*earliest), stored(*latest), self.checksum(), data])
            .map(drop)
    }

    /// Gives `read` each entry's time, and the decoder at the rest of it.
    pub fn entries(&self, mut read: impl FnMut(Timestamp, &mut Decoder<'_>) -> Option<()>) -> Result<()> {
        let (mut decoder, mut time) = (Decoder::new(&self.data), 0);
        while !decoder.is_at_end() {
            let entry = decoder.difference(time).inspect(|own| time = *own);
            entry
                .and_then(|time| read(Timestamp(time), &mut decoder))
                .ok_or_else(|| corrupt("a block cannot be read"))?;
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
pub struct Chapter {
    pub id: i64,
    /// From its first entry until it has nothing to say any more.
    pub period: Period,
    pub written: Timestamp,
    pub bytes: u64,
}

impl Chapter {
    /// In the order written.
    pub fn all(db: &Connection, kind: Kind) -> Result<Vec<Self>> {
        Self::overlapping(db, kind, (Timestamp(0), Timestamp::NEVER))
    }

    pub fn overlapping(db: &Connection, kind: Kind, (since, until): Period) -> Result<Vec<Self>> {
        let mut select = db.prepare_cached(
            "SELECT id, earliest, valid_until, written, bytes FROM chapters
             WHERE kind = ? AND valid_until >= ? AND earliest <= ? ORDER BY 1",
        )?;
        let read = |row: &rusqlite::Row<'_>| {
            let period = (time_in(row, 1)?, time_in(row, 2)?);
            Ok(Self { id: row.get(0)?, period, written: time_in(row, 3)?, bytes: number_in(row, 4)? })
        };
        select.query_map(params![kind.name(), stored(since), stored(until)], read)?.collect()
    }

    /// An `id` of zero gets a new one.
    pub fn write(&mut self, db: &Connection, kind: Kind, added_bytes: u64) -> Result<()> {
        self.bytes += added_bytes;
        let Self { id, period: (earliest, valid_until), written, bytes } = *self;
        db.prepare_cached("REPLACE INTO chapters VALUES (nullif(?, 0), ?, ?, ?, ?, ?)")?.execute(params![
            id,
            kind.name(),
            stored(earliest),
            stored(valid_until),
            stored(written),
            bytes as i64
        ])?;
        self.id = db.last_insert_rowid();
        tables::book(db, kind, added_bytes as i64, Timestamp(0))
    }

    pub fn block_id(&self, number: i64) -> i64 {
        self.id << NUMBER_BITS | number
    }

    fn block_ids(&self) -> [i64; 2] {
        [0, (1 << NUMBER_BITS) - 1].map(|number| self.block_id(number))
    }

    /// The blocks with entries in the period, and with `from_start` all before those too. Each has a snapshot of its
    /// own, so that a long search does not keep the log from being folded in.
    pub fn blocks(
        &self,
        readers: &Readers,
        (since, until): Period,
        from_start: bool,
        mut visit: impl FnMut(&Block) -> Result<()>,
    ) -> Result<()> {
        let [first, last] = self.block_ids();
        let mut ids: Vec<i64> = readers.read(|db| {
            db.prepare_cached(
                "SELECT id FROM blocks WHERE id BETWEEN ? AND ? AND latest >= ? AND earliest <= ?",
            )?
            .query_map([first, last, stored(since), stored(until)], |row| row.get(0))?
            .collect()
        })?;
        if let Some(&last) = ids.last().filter(|_| from_start) {
            ids = (first..=last).collect();
        }
        for id in ids {
            // The chapter was removed meanwhile.
            let Some(block) = readers.read(|db| Block::read(db, id))? else { break };
            visit(&block)?;
        }
        Ok(())
    }
}

/// The end of one kind's newest chapter.
pub struct Log {
    kind: Kind,
    /// Counts the chapters of this run, from 1.
    pub generation: u32,
    chapter: Chapter,
    began: Instant,
    /// When the chapter was first heard of, and last, by the events' clock.
    heard: Option<Period>,
    is_changed: bool,
    full: Vec<(Period, Vec<u8>)>,
    /// Of the block that is filling.
    number: i64,
    encoder: RowEncoder,
    period: Period,
    last_time: u64,
    written_bytes: usize,
}

impl Log {
    pub fn new(kind: Kind) -> Self {
        Self {
            kind,
            generation: 1,
            chapter: Chapter { id: 0, period: NO_PERIOD, written: Timestamp(0), bytes: 0 },
            began: Instant::now(),
            heard: None,
            is_changed: false,
            full: Vec::new(),
            number: 0,
            encoder: RowEncoder::new(0),
            period: NO_PERIOD,
            last_time: 0,
            written_bytes: 0,
        }
    }

    /// What the chapter says held at `time`, and may hold for `lifetime` more.
    #[inline]
    pub fn confirm(&mut self, time: Timestamp, lifetime: Span) {
        self.heard.get_or_insert((time, time)).1 = time;
        self.chapter.period.1 = self.chapter.period.1.max(time + lifetime);
        self.is_changed = true;
    }

    /// Begins an entry, whose rest the caller writes.
    #[inline]
    pub fn entry(&mut self, time: Timestamp) -> &mut RowEncoder {
        if self.encoder.data().len() >= BLOCK_BYTES {
            let encoder = std::mem::replace(&mut self.encoder, RowEncoder::new(0));
            self.full.push((std::mem::replace(&mut self.period, NO_PERIOD), encoder.data().to_vec()));
            self.last_time = 0;
        }
        self.confirm(time, Span(0));
        self.chapter.period.0 = self.chapter.period.0.min(time);
        self.period = (self.period.0.min(time), self.period.1.max(time));
        self.encoder.difference(time.0, std::mem::replace(&mut self.last_time, time.0));
        &mut self.encoder
    }

    pub fn flush(&mut self, db: &Connection, now: Timestamp) -> Result<()> {
        if !std::mem::take(&mut self.is_changed) || self.encoder.data().is_empty() {
            return Ok(());
        }
        let (full, filling) = (std::mem::take(&mut self.full), self.encoder.data());
        let added =
            full.iter().map(|(_, data)| data.len()).sum::<usize>() + filling.len() - self.written_bytes;
        self.chapter.written = now;
        self.chapter.write(db, self.kind, added as u64)?;
        for (period, data) in full {
            Block { id: self.chapter.block_id(self.number), period, data }.write(db)?;
            self.number += 1;
        }
        self.written_bytes = filling.len();
        if added > 0 {
            Block { id: self.chapter.block_id(self.number), period: self.period, data: filling.to_vec() }
                .write(db)?;
        }
        Ok(())
    }

    /// A chapter begins by stating all that is live, which takes `lifetime` and about `statement_bytes`. One of three
    /// times that size keeps both the repetition and the reading for one moment in proportion.
    pub fn is_long(&self, statement_bytes: u64, lifetime: Span, config: &HistoryConfig) -> bool {
        let ((max_bytes, max_age), bytes) = (self.kind.limits(config), self.chapter.bytes);
        let has_stated_all = self.heard.is_some_and(|(first, last)| first.distance_to(last) >= lifetime);
        (has_stated_all && bytes >= LEAST_CHAPTER_BYTES.max(3 * statement_bytes))
            || bytes >= max_bytes / CHAPTERS_IN_LIMIT
            || (bytes > 0 && self.began.elapsed() >= Span(max_age.0 / CHAPTERS_IN_LIMIT).into())
    }

    /// After a flush.
    pub fn begin_chapter(&mut self) {
        *self = Self { generation: self.generation + 1, ..Self::new(self.kind) };
    }

    /// Removes the chapters that were written first, while `excess` is not freed or they were written before `cutoff`.
    pub fn retire(&self, db: &Connection, mut excess: u64, cutoff: Timestamp) -> Result<()> {
        for chapter in Chapter::all(db, self.kind)? {
            if chapter.id == self.chapter.id || (excess == 0 && chapter.written >= cutoff) {
                break;
            }
            db.prepare_cached("DELETE FROM blocks WHERE id BETWEEN ? AND ?")?.execute(chapter.block_ids())?;
            db.prepare_cached("DELETE FROM chapters WHERE id = ?")?.execute([chapter.id])?;
            tables::book(db, self.kind, (chapter.bytes as i64).wrapping_neg(), chapter.period.1)?;
            excess = excess.saturating_sub(chapter.bytes);
        }
        Ok(())
    }
}

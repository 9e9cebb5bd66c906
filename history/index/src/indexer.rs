//! Reads the journal in order, and writes the index. Rows and the position that they reach are one transaction.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use hashbrown::HashSet;
use hopscope_explain::{Builder, Changes, RecordKind};
use hopscope_journal::readers::open_untouched;
use hopscope_journal::{JournalReader, is_damage, remove_database, with_suffix};
use hopscope_model::ledger::Gap;
use hopscope_model::{RetentionClock, Span, Timestamp};
use rusqlite::{Connection, OptionalExtension, params};

use crate::error::corrupt;
use crate::flows::Flows;
use crate::kind::Kind;
use crate::salvage::salvage;
use crate::tables::{self, FILE_NAME, FORMAT, HIGHEST_FORMAT, Progress, checksum, verify};
use crate::{HistoryConfig, IndexError, records};

/// The `stage` of the index's own gaps.
pub const STAGE: &str = "index";
/// Events that are read at once, and that the builder of incidents takes before its changes are written.
const BATCH_EVENTS: usize = 4096;
const BUILDER_EVENTS: u64 = 100_000;
/// A transaction with more to read ends after this long, unless commits are slow.
const TRANSACTION_TIME: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Damage(String),
    #[error("it has format {0}")]
    Newer(i64),
    #[error("{0}")]
    Other(String),
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        let breaks_constraint = error.sqlite_error_code() == Some(rusqlite::ErrorCode::ConstraintViolation);
        if is_damage(&error) || breaks_constraint {
            Self::Damage(error.to_string())
        } else {
            Self::Other(error.to_string())
        }
    }
}

impl Failure {
    pub fn other(error: impl ToString) -> Self {
        Self::Other(error.to_string())
    }

    pub fn at(self, path: PathBuf) -> IndexError {
        match self {
            Self::Newer(found) => IndexError::NewerFormat { path, found, known: FORMAT },
            failure => IndexError::unusable(path, failure),
        }
    }
}

/// Whether the file has its tables.
pub fn is_made(db: &Connection) -> Result<bool, Failure> {
    match tables::format_of(db)? {
        0 => Ok(false),
        1..=FORMAT => Ok(true),
        found @ 0..=HIGHEST_FORMAT => Err(Failure::Newer(found)),
        found => Err(Failure::Damage(format!("its format reads {found}"))),
    }
}

#[derive(Clone)]
pub struct Setup {
    pub path: PathBuf,
    pub journal: JournalReader,
    pub config: HistoryConfig,
    pub is_temporary: bool,
    /// Where a damaged index is put, and read from once more.
    pub damaged: PathBuf,
    /// Since when there has been an index, if there was one. A new file then lacks what the journal no longer has.
    pub indexed_since: Option<Timestamp>,
}

impl Setup {
    /// `folder` is the data directory that the index is of.
    pub fn new(
        path: PathBuf,
        folder: &Path,
        journal: JournalReader,
        config: &HistoryConfig,
        is_temporary: bool,
    ) -> Self {
        // The lock is made with the folder, and never written.
        let made = folder.join("journal.lock").metadata().and_then(|lock| lock.modified());
        let indexed_since = journal.was_indexed().then(|| made.map(Timestamp::from).unwrap_or_default());
        let damaged = with_suffix(&folder.join(FILE_NAME), ".damaged");
        Self { path, journal, config: config.clone(), is_temporary, damaged, indexed_since }
    }

    /// Nobody may have the file open. Only the latest is kept, so that they cannot fill the disk.
    pub fn set_aside(&self) -> std::io::Result<()> {
        if self.path.exists() {
            remove_database(&self.damaged)?;
            for suffix in ["-wal", ""].into_iter().filter(|suffix| with_suffix(&self.path, suffix).exists()) {
                std::fs::rename(with_suffix(&self.path, suffix), with_suffix(&self.damaged, suffix))?;
            }
        }
        remove_database(&self.path)
    }

    /// One transaction, so that a kill leaves nothing half made.
    fn create(&self, db: &Connection) -> Result<(), Failure> {
        let position = self.journal.start().map_err(Failure::other)?;
        let (transaction, now) = (db.unchecked_transaction()?, Timestamp::now());
        tables::create(db)?;
        Progress { position, ..Progress::default() }.write(db)?;
        if let Some(since) = self.indexed_since {
            let horizon = self.journal.oldest().unwrap_or(now);
            if let Ok(old) = open_untouched(&self.damaged) {
                salvage(&old, db, if position > 0 { horizon } else { Timestamp(0) })?;
            }
            let start = if since < horizon || position == 0 { since.min(horizon) } else { Timestamp(0) };
            if position > 0 {
                records::write_gap(db, &own_gap((start, horizon), "damaged", None), now)?;
            }
            // Some kinds of incident are found in the statistics as they arrive, and are in no event.
            let findings = own_gap((start, self.journal.newest().unwrap_or(now)), "damaged", None);
            records::write_gap(db, &Gap { stage: "findings".into(), ..findings }, now)?;
        }
        Ok(transaction.commit()?)
    }
}

fn own_gap((one, other): (Timestamp, Timestamp), cause: &str, count: Option<u64>) -> Gap {
    Gap { start: one.min(other), end: one.max(other), stage: STAGE.into(), cause: cause.into(), count }
}

/// Each kind's, since a clock forgets a step after the age that it was asked about.
pub type RetentionClocks = [RetentionClock; Kind::ALL.len()];

/// After a failure it no longer agrees with the file, and must be opened again.
pub struct Indexer {
    setup: Setup,
    pub db: Connection,
    pub progress: Progress,
    committed: Progress,
    pub builder: Builder,
    saved_builder: u32,
    flows: Flows,
    stored_gaps: HashSet<Gap>,
    /// The events missed since the last that was read.
    hole: u64,
    /// How long the last commit spent on the incidents.
    pub commit_time: Duration,
}

/// The events of one transaction.
#[derive(Default)]
pub struct Counts {
    pub indexed: u64,
    pub missed: u64,
}

impl Indexer {
    /// `journal_end` is where the journal ended when it was opened. One that has lost its end uses those positions again.
    pub fn open(setup: &Setup, journal_end: u64) -> Result<Self, Failure> {
        let db = tables::open_for_writing(&setup.path, setup.is_temporary)?;
        if !is_made(&db)? {
            setup.create(&db)?;
        } else if tables::format_of(&db)? < FORMAT {
            let transaction = db.unchecked_transaction()?;
            tables::add_format_2(&db)?;
            records::fill_in_facts(&db)?;
            transaction.commit()?;
        }
        let mut progress = Progress::read(&db)?;
        if progress.position > journal_end {
            progress.position = journal_end;
            progress.write(&db)?;
        }
        let saved = db.query_row("SELECT checksum, data FROM builder", [], |row| {
            let (crc, data): (u32, Vec<u8>) = (row.get(0)?, row.get(1)?);
            verify(checksum(&[], &[&data]), crc, "the state of open incidents")?;
            Ok((Builder::restore(&data).map_err(corrupt)?, crc))
        });
        let (builder, saved_builder) = saved.optional()?.unwrap_or_default();
        Ok(Self {
            setup: setup.clone(),
            db,
            progress,
            committed: progress,
            builder,
            saved_builder,
            flows: Flows::new(Span(0)),
            stored_gaps: HashSet::new(),
            hole: 0,
            commit_time: Duration::ZERO,
        })
    }

    /// Reads towards `end` for one transaction. Once it is there, incidents are shown as they are at `now`, or else at
    /// the last event.
    pub fn advance(
        &mut self,
        (end, now): (u64, Option<Timestamp>),
        lifetime: Span,
        gaps: &[Gap],
        retention: Option<&mut RetentionClocks>,
    ) -> Result<Counts, Failure> {
        if !self.setup.path.exists() {
            return Err(Failure::Damage("it was removed".into()));
        }
        let (began, written, mut counts) = (Instant::now(), Timestamp::now(), Counts::default());
        self.flows.lifetime = lifetime;
        self.db.execute_batch("BEGIN")?;
        let (mut has_changes, mut given_out) = (false, 0);
        while self.progress.position < end && began.elapsed() < TRANSACTION_TIME.max(4 * self.commit_time) {
            self.read_batch(end, &mut counts, written)?;
            if counts.indexed - given_out >= BUILDER_EVENTS {
                (has_changes, given_out) = (true, counts.indexed);
                self.write_incidents(self.progress.clock, written)?;
            }
        }
        let has_lost_events = self.write_gaps(gaps, written)?;
        self.flush_flows(written, has_lost_events)?;

        let committing = Instant::now();
        let now = now.filter(|_| self.progress.position >= end).unwrap_or(self.progress.clock);
        if self.write_incidents(now, written)? || has_changes || self.progress != self.committed {
            self.save_state()?;
        }
        self.commit_time = committing.elapsed();
        retention.map(|clocks| self.enforce_limits(clocks)).transpose()?;
        self.db.execute_batch("COMMIT")?;
        self.committed = self.progress;
        Ok(counts)
    }

    fn flush_flows(&mut self, written: Timestamp, has_lost_events: bool) -> rusqlite::Result<()> {
        self.flows.flush(&self.db, (self.progress.clock, written), &self.setup.config, has_lost_events)
    }

    /// It stops at `end`, because later events may follow statistics that the builder has yet to be given.
    fn read_batch(&mut self, end: u64, counts: &mut Counts, written: Timestamp) -> Result<(), Failure> {
        let found = self
            .setup
            .journal
            .rows_from(self.progress.position, end, BATCH_EVENTS)
            .map_err(Failure::other)?;
        if found.next == self.progress.position {
            return Err(Failure::other("the journal ends early"));
        }
        for (first, entries) in &found.rows {
            let unread =
                entries.get(self.progress.position.saturating_sub(*first) as usize..).unwrap_or_default();
            let Some((next, last)) = unread.first().zip(unread.last()) else { continue };
            self.pass_over(*first, next.event.time, counts, written)?;
            for entry in unread {
                self.builder.observe(&entry.event);
                self.flows.observe(&entry.event);
            }
            counts.indexed += unread.len() as u64;
            (self.progress, self.hole) =
                (Progress { position: first + entries.len() as u64, clock: last.event.time }, 0);
        }
        self.pass_over(found.next, written, counts, written)?;
        Ok(self.flush_flows(written, false)?)
    }

    /// Records a gap, up to the time `until`, for any events before `position` that the journal could not give.
    fn pass_over(
        &mut self,
        position: u64,
        until: Timestamp,
        counts: &mut Counts,
        written: Timestamp,
    ) -> rusqlite::Result<()> {
        let missed @ 1.. = position.saturating_sub(self.progress.position) else { return Ok(()) };
        (self.progress.position, self.hole, counts.missed) =
            (position, self.hole + missed, counts.missed + missed);
        records::write_gap(
            &self.db,
            &own_gap((self.progress.clock, until), "events_missed", Some(self.hole)),
            written,
        )?;
        self.flush_flows(written, true)
    }

    /// Returns whether there were any changes.
    fn write_incidents(&mut self, now: Timestamp, written: Timestamp) -> rusqlite::Result<bool> {
        let Changes { mut records, removed } = self.builder.changes(now);
        // Retention goes by the order of writing.
        records.sort_by_key(|record| record.end);
        removed.iter().try_for_each(|id| records::remove(&self.db, RecordKind::Incident, *id))?;
        records.iter().try_for_each(|record| records::write(&self.db, record, written))?;
        Ok(!records.is_empty() || !removed.is_empty())
    }

    /// Returns whether the journal has failed to take events, which the index then never sees.
    fn write_gaps(&mut self, gaps: &[Gap], written: Timestamp) -> rusqlite::Result<bool> {
        let new = Vec::from_iter(gaps.iter().filter(|gap| !self.stored_gaps.contains(*gap)));
        new.iter().try_for_each(|gap| records::write_gap(&self.db, gap, written))?;
        if !new.is_empty() {
            self.stored_gaps = gaps.iter().cloned().collect();
        }
        Ok(new.iter().any(|gap| gap.cause == "events_failed"))
    }

    fn save_state(&mut self) -> rusqlite::Result<()> {
        let data = self.builder.save();
        let crc = checksum(&[], &[&data]);
        if std::mem::replace(&mut self.saved_builder, crc) != crc {
            let replace = "REPLACE INTO builder (rowid, checksum, data) VALUES (0, ?, ?)";
            self.db.prepare_cached(replace)?.execute(params![crc, data])?;
        }
        self.progress.write(&self.db)
    }

    fn enforce_limits(&self, clocks: &mut RetentionClocks) -> rusqlite::Result<()> {
        for (kind, clock) in Kind::ALL.into_iter().zip(clocks) {
            let (max_bytes, max_age) = kind.limits(&self.setup.config);
            let excess = tables::account(&self.db, kind)?.0.saturating_sub(max_bytes);
            match self.flows.log(kind) {
                Some(log) => log.retire(&self.db, excess, clock.cutoff(max_age))?,
                None => records::retire(&self.db, kind, excess, clock.cutoff(max_age))?,
            }
        }
        Ok(())
    }

    /// For a copy that nothing is added to. Nothing is removed from it either.
    pub fn catch_up(setup: &Setup, lifetime: Span, gaps: &[Gap]) -> Result<(), Failure> {
        let end = setup.journal.end().map_err(Failure::other)?;
        let mut indexer = Self::open(setup, end)?;
        while indexer.progress.position < end {
            indexer.advance((end, Some(Timestamp::NEVER)), lifetime, gaps, None)?;
        }
        Ok(())
    }
}

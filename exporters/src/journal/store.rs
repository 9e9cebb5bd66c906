//! The SQLite file, as its one writer uses it.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use hopscope_events::Timestamp;
use rusqlite::{Connection, ErrorCode, TransactionBehavior, params};

use super::row::{Row, checksum};
use crate::ExportError;

pub const FILE_NAME: &str = "journal.sqlite";
pub const FORMAT: i64 = 2;

/// SQLite's integers are signed: unsigned ones are stored with the same bits, and compared in Rust.
const SCHEMA: &str = "
    CREATE TABLE batches (
        end_position INTEGER PRIMARY KEY,
        count INTEGER NOT NULL,
        written INTEGER NOT NULL,
        kinds INTEGER NOT NULL,
        earliest INTEGER NOT NULL,
        latest INTEGER NOT NULL,
        horizon INTEGER NOT NULL,
        checksum INTEGER NOT NULL,
        data BLOB NOT NULL
    );
    CREATE TABLE cursors (sink TEXT PRIMARY KEY, position INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE extent (start_position INTEGER NOT NULL, end_position INTEGER NOT NULL, horizon INTEGER NOT NULL);
    INSERT INTO extent VALUES (0, 0, 0);";

/// Made when first needed. Its text has a version of its own, and the events can be read without it.
const BOOKMARK_SCHEMA: &str =
    "CREATE TABLE IF NOT EXISTS bookmark (id INTEGER PRIMARY KEY, text TEXT NOT NULL)";

/// With these the disk is synchronised at each checkpoint, every 16 MiB, and not at each commit.
const TUNING: &str = "
    PRAGMA synchronous = NORMAL;
    PRAGMA wal_autocheckpoint = 2048;
    PRAGMA journal_size_limit = 33554432;";

/// The positions held, and the horizon of the newest row. It outlives the rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub start: u64,
    pub end: u64,
    pub horizon: Timestamp,
}

impl Extent {
    pub fn read(db: &Connection) -> rusqlite::Result<Self> {
        db.prepare_cached("SELECT start_position, end_position, horizon FROM extent")?.query_row([], |row| {
            let [start, end] = [row.get::<_, i64>(0)?, row.get(1)?].map(|position| position.max(0) as u64);
            Ok(Self { start: start.min(end), end, horizon: Timestamp(row.get::<_, i64>(2)? as u64) })
        })
    }
}

pub struct Store {
    db: Connection,
    path: PathBuf,
    extent: Extent,
    cursors: BTreeMap<String, u64>,
    /// Last, so that it is released after the database is closed.
    _lock: File,
}

pub fn is_damage(error: &rusqlite::Error) -> bool {
    matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}

pub fn format_of(db: &Connection) -> rusqlite::Result<i64> {
    db.pragma_query_value(None, "user_version", |row| row.get(0))
}

impl Store {
    pub fn open(data_dir: &Path) -> Result<Self, ExportError> {
        let lock = fs::create_dir_all(data_dir)
            .and_then(|()| File::options().append(true).create(true).open(data_dir.join("journal.lock")))
            .map_err(|error| ExportError::unusable(data_dir, error))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => ExportError::InUse { path: data_dir.into() },
            TryLockError::Error(error) => ExportError::unusable(data_dir, error),
        })?;

        let path = std::path::absolute(data_dir.join(FILE_NAME))
            .map_err(|error| ExportError::unusable(data_dir, error))?;
        let opened = match connect(&path) {
            Err(Refusal::Sqlite(error)) if is_damage(&error) => {
                set_aside(&path).map_err(|error| ExportError::unusable(&path, error))?;
                tracing::error!("{}: {error}; renamed it to *.damaged and began a new one", path.display());
                connect(&path)
            }
            opened => opened,
        };
        match opened {
            Ok((db, extent, cursors)) => Ok(Self { db, path, extent, cursors, _lock: lock }),
            Err(Refusal::Newer(found)) => Err(ExportError::NewerFormat { path, found, known: FORMAT }),
            Err(Refusal::Sqlite(error)) => Err(ExportError::unusable(path, error)),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn extent(&self) -> Extent {
        self.extent
    }

    /// A sink that the journal has not met begins with the oldest event kept.
    pub fn cursor(&self, sink: &str) -> u64 {
        self.cursors.get(sink).map_or(self.extent.start, |cursor| self.extent.end.min(*cursor))
    }

    pub fn bookmark(&self) -> Option<String> {
        self.db.query_row("SELECT text FROM bookmark", [], |row| row.get(0)).ok()
    }

    /// The pages in use. Freed ones stay in the file and are filled first.
    pub fn bytes(&self) -> rusqlite::Result<u64> {
        let ask = |pragma| self.db.prepare_cached(pragma)?.query_row([], |row| row.get::<_, u32>(0));
        let pages = ask("PRAGMA page_count")?.saturating_sub(ask("PRAGMA freelist_count")?);
        Ok(u64::from(pages) * PAGE_BYTES)
    }

    /// Adds the rows and saves the cursors and the bookmark, all or nothing.
    pub fn commit(
        &mut self,
        rows: &[Row],
        cursors: &[(&str, u64)],
        bookmark: Option<&str>,
        now: Timestamp,
    ) -> rusqlite::Result<()> {
        let moved: Vec<_> = cursors.iter().filter(|(sink, at)| self.cursors.get(*sink) != Some(at)).collect();
        if rows.is_empty() && moved.is_empty() && bookmark.is_none() {
            return Ok(());
        }
        let mut extent = self.extent;
        let transaction = self.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for row in rows {
            let count = row.count as u64;
            let numbers = [row.end, count, now.0, row.kinds, row.earliest, row.latest, row.horizon];
            let [end, stored_count, written, kinds, earliest, latest, horizon] =
                numbers.map(u64::cast_signed);
            let check = checksum(row.end, count, &row.data);
            transaction.prepare_cached("INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?.execute(
                params![end, stored_count, written, kinds, earliest, latest, horizon, check, row.data],
            )?;
            (extent.end, extent.horizon) = (row.end, Timestamp(row.horizon));
        }
        transaction
            .prepare_cached("UPDATE extent SET end_position = ?, horizon = ?")?
            .execute([extent.end as i64, extent.horizon.0 as i64])?;
        for (sink, position) in &moved {
            transaction
                .prepare_cached("REPLACE INTO cursors VALUES (?, ?)")?
                .execute(params![sink, *position as i64])?;
        }
        if let Some(text) = bookmark {
            transaction.prepare_cached(BOOKMARK_SCHEMA)?.execute([])?;
            transaction.prepare_cached("REPLACE INTO bookmark VALUES (0, ?)")?.execute([text])?;
        }
        transaction.commit()?;
        self.extent = extent;
        self.cursors.extend(moved.into_iter().map(|(sink, position)| (sink.to_string(), *position)));
        Ok(())
    }

    /// Removes the oldest rows while fewer than `bytes` are freed or they were written before `cutoff`,
    /// but no event from position `spare` on, and at most `RETIRE_ROWS`. Returns the number of events.
    pub fn retire(&mut self, bytes: u64, cutoff: Timestamp, spare: u64) -> rusqlite::Result<u64> {
        let (mut start, mut freed) = (self.extent.start, 0);
        {
            // The casts let a row with damaged columns be retired like any other.
            let mut oldest = self.db.prepare_cached(
                "SELECT end_position, CAST(written AS INTEGER), length(data) FROM batches ORDER BY 1",
            )?;
            let mut rows = oldest.query([])?;
            for _ in 0..RETIRE_ROWS {
                let Some(row) = rows.next()? else { break };
                let column = |index| row.get::<_, i64>(index).unwrap_or(0) as u64;
                if column(0) > spare || (freed >= bytes && column(1) >= cutoff.0) {
                    break;
                }
                (start, freed) = (start.max(column(0).min(self.extent.end)), freed + column(2));
            }
        }
        let retired = start - self.extent.start;
        if retired > 0 {
            let transaction = self.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            transaction
                .prepare_cached("DELETE FROM batches WHERE end_position <= ?")?
                .execute([start as i64])?;
            transaction.prepare_cached("UPDATE extent SET start_position = ?")?.execute([start as i64])?;
            transaction.commit()?;
            self.extent.start = start;
        }
        Ok(retired)
    }
}

/// Larger pages would make small commits dearer, smaller ones large commits.
const PAGE_BYTES: u64 = 8192;

/// Bounds the transaction, and with it the write-ahead log.
const RETIRE_ROWS: usize = 4096;

enum Refusal {
    Newer(i64),
    Sqlite(rusqlite::Error),
}

impl From<rusqlite::Error> for Refusal {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

fn connect(path: &Path) -> Result<(Connection, Extent, BTreeMap<String, u64>), Refusal> {
    let db = Connection::open(path)?;
    match format_of(&db)? {
        // Unsynchronised, since there is nothing to lose yet and every replay pays for this.
        0 => db.execute_batch(&format!(
            "PRAGMA synchronous = OFF; PRAGMA page_size = {PAGE_BYTES}; PRAGMA journal_mode = WAL;
             BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT;"
        ))?,
        // Its rows are valid as they are. The number keeps an older hopscope from taking new rows for damage.
        1 => db.pragma_update(None, "user_version", FORMAT)?,
        FORMAT => {}
        found => return Err(Refusal::Newer(found)),
    }
    db.execute_batch(TUNING)?;
    let extent = Extent::read(&db)?;
    let cursors = db
        .prepare("SELECT sink, position FROM cursors")?
        .query_map([], |row| Ok((row.get(0)?, row.get::<_, i64>(1)?.max(0) as u64)))?
        .collect::<Result<_, _>>()?;
    Ok((db, extent, cursors))
}

/// Keeps only the latest damaged file, so that they cannot fill the disk.
fn set_aside(path: &Path) -> std::io::Result<()> {
    for suffix in ["", "-wal", "-shm"] {
        let file = path.with_file_name(format!("{FILE_NAME}{suffix}"));
        if file.exists() {
            fs::rename(file, path.with_file_name(format!("{FILE_NAME}.damaged{suffix}")))?;
        }
    }
    Ok(())
}

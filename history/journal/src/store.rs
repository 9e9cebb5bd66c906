//! The SQLite file, as its one writer uses it.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hopscope_model::Timestamp;
use rusqlite::{Connection, TransactionBehavior};

use crate::JournalError;
use crate::JournalReader;
use crate::damage::is_damage;
use crate::disk_full::{disk_full, open_on_full_disk};
use crate::readers::open_beside_writer;
use crate::row::Row;
use crate::salvage::{self, salvage, with_suffix};
use crate::tables::{self, Extent, FILE_NAME, FORMAT};

/// A higher number is damage, and not the work of a later hopscope.
const HIGHEST_FORMAT: i64 = 255;

/// With these SQLite synchronises the disk only at a checkpoint, every 16 MiB. [`Store::sync`] does so in between.
const TUNING: &str = "
    PRAGMA synchronous = NORMAL;
    PRAGMA wal_autocheckpoint = 2048;
    PRAGMA journal_size_limit = 33554432;";

/// A read takes one row, and the queue of events bridges far more than this.
const WAIT_FOR_READERS: Duration = Duration::from_millis(20);

pub struct Store {
    db: Connection,
    pub path: PathBuf,
    pub extent: Extent,
    cursors: BTreeMap<String, u64>,
    pub reader: JournalReader,
    pub repairs: u64,
    is_temporary: bool,
    /// Why the file is open for reading only, after a start on a full disk.
    disk_full: Option<io::Error>,
    /// Last, so that it is released after the database is closed.
    lock: Option<File>,
}

impl Store {
    pub fn open(data_dir: &Path, is_temporary: bool) -> Result<Self, JournalError> {
        let path = std::path::absolute(data_dir.join(FILE_NAME))
            .map_err(|error| JournalError::unusable(data_dir, error))?;
        let mut store = Self {
            db: Connection::open_in_memory().map_err(|error| JournalError::unusable(&path, error))?,
            reader: JournalReader::new(path.clone(), open_beside_writer),
            path,
            extent: Extent::default(),
            cursors: BTreeMap::new(),
            repairs: 0,
            is_temporary,
            disk_full: None,
            lock: None,
        };
        match store.take_lock(data_dir).and_then(|()| store.connect_or_repair(connect)) {
            Err(error @ JournalError::Unusable { .. }) => {
                store.disk_full = Some(disk_full(&store.path).ok_or(error)?);
                store.connect_or_repair(|path| inspect(open_on_full_disk(path)?))?;
                *store.reader.readers().lock_exclusive() = open_on_full_disk;
            }
            outcome => outcome.map(|()| store.sync_all())?,
        }
        Ok(store)
    }

    fn take_lock(&mut self, data_dir: &Path) -> Result<(), JournalError> {
        let lock = fs::create_dir_all(data_dir)
            .and_then(|()| File::options().append(true).create(true).open(data_dir.join("journal.lock")))
            .map_err(|error| JournalError::unusable(data_dir, error))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => JournalError::InUse { path: data_dir.into() },
            TryLockError::Error(error) => JournalError::unusable(data_dir, error),
        })?;
        self.lock = Some(lock);
        Ok(())
    }

    fn connect_or_repair(
        &mut self,
        connect: fn(&Path) -> Result<Opened, OpenError>,
    ) -> Result<(), JournalError> {
        let path = self.path.clone();
        salvage::finish(&path).map_err(|error| JournalError::unusable(&path, error))?;
        let mut opened = connect(&path);
        if let Err(OpenError::Damaged(cause)) = &opened {
            replace(&path, None, cause, &self.reader)
                .map_err(|error| JournalError::unusable(&path, error))?;
            self.repairs += 1;
            opened = connect(&path);
        }
        (self.db, self.extent, self.cursors) = opened.map_err(|error| match error {
            OpenError::Newer(found) => JournalError::NewerFormat { path, found, known: FORMAT },
            error => JournalError::unusable(path, error),
        })?;
        Ok(())
    }

    /// Why nothing can be written yet, after a start on a full disk.
    pub fn disk_full(&self) -> Option<String> {
        self.disk_full.as_ref().map(|error| format!("the disk is full: {error}"))
    }

    /// Opens the file for writing, if it is not and the disk has room. Returns whether it did.
    pub fn resume(&mut self) -> Result<bool, String> {
        if self.disk_full.is_none() {
            return Ok(false);
        }
        if disk_full(&self.path).is_some() {
            return Err(self.disk_full().unwrap_or_default());
        }
        let (reader, path) = (self.reader.clone(), self.path.clone());
        if let (None, Some(data_dir)) = (&self.lock, path.parent()) {
            self.take_lock(data_dir).map_err(|error| error.to_string())?;
        }
        let mut access = reader.readers().lock_exclusive();
        self.db = Connection::open_in_memory().map_err(|error| error.to_string())?;
        let (db, extent, _) = connect(&path).map_err(|error| error.to_string())?;
        if extent != self.extent {
            return Err("another process wrote to it while the disk was full; start this one again".into());
        }
        (self.db, self.disk_full, *access) = (db, None, open_beside_writer);
        self.sync_all();
        Ok(true)
    }

    /// Puts every commit so far on the disk.
    pub fn sync(&self) -> io::Result<()> {
        // Never the database itself: closing any descriptor of it would release SQLite's locks.
        if self.is_temporary { Ok(()) } else { File::open(with_suffix(&self.path, "-wal"))?.sync_data() }
    }

    /// The same for a file that was just made or opened, whose name and first page may not be there yet.
    fn sync_all(&self) {
        let sync = || -> Result<(), Box<dyn std::error::Error>> {
            self.sync()?;
            self.path.ancestors().skip(1).take(2).try_for_each(|folder| File::open(folder)?.sync_all())?;
            Ok(self.db.query_row("PRAGMA wal_checkpoint", [], |_| Ok(()))?)
        };
        // A disk that really fails does so at the first commit too, which reports it.
        if let Some(Err(error)) = (!self.is_temporary).then(sync) {
            tracing::debug!("cannot synchronise {}: {error}", self.path.display());
        }
    }

    /// For damage that keeps the file from being written. Positions stay as they are. Readers wait meanwhile.
    pub fn repair(&mut self, cause: &str) -> Result<(), String> {
        let reader = self.reader.clone();
        let _exclusive = reader.readers().lock_exclusive();
        self.db = Connection::open_in_memory().map_err(|error| error.to_string())?;
        let replaced = replace(&self.path, Some(self.extent), cause, &reader);
        (self.db, _, self.cursors) = connect(&self.path).map_err(|error| error.to_string())?;
        self.repairs += u64::from(replaced.is_ok());
        self.sync_all();
        replaced
    }

    /// As saved, but none beyond the end.
    pub fn cursors(&self) -> BTreeMap<String, u64> {
        self.cursors.iter().map(|(name, position)| (name.clone(), self.extent.end.min(*position))).collect()
    }

    pub fn bookmark(&self) -> Option<String> {
        tables::bookmark(&self.db)
    }

    pub fn bytes(&self) -> rusqlite::Result<u64> {
        tables::bytes(&self.db)
    }

    /// Adds the rows and saves the cursors and the bookmark, all or nothing. Returns whether there were any.
    pub fn commit(
        &mut self,
        rows: &[Row],
        cursors: &[(&str, u64)],
        bookmark: Option<&str>,
        now: Timestamp,
    ) -> rusqlite::Result<bool> {
        let moved: Vec<_> = cursors.iter().filter(|(name, at)| self.cursors.get(*name) != Some(at)).collect();
        if rows.is_empty() && moved.is_empty() && bookmark.is_none() {
            return Ok(false);
        }
        let mut extent = self.extent;
        let transaction = self.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for row in rows {
            tables::insert(&transaction, row, now)?;
            (extent.end, extent.watermark) = (row.end, Timestamp(row.watermark));
        }
        extent.write(&transaction)?;
        for (name, position) in &moved {
            tables::save_cursor(&transaction, name, *position)?;
        }
        if let Some(text) = bookmark {
            tables::save_bookmark(&transaction, text)?;
        }
        transaction.commit()?;
        self.reader.readers().bound_log(&self.db, WAIT_FOR_READERS);
        self.extent = extent;
        self.cursors.extend(moved.into_iter().map(|(name, position)| (name.to_string(), *position)));
        Ok(true)
    }

    /// Removes the oldest rows while fewer than `bytes` are freed or they were written before `cutoff`,
    /// but no event from position `keep_from` on, and at most `RETIRE_ROWS`. Returns the number of events.
    pub fn retire(&mut self, bytes: u64, cutoff: Timestamp, keep_from: u64) -> rusqlite::Result<u64> {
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
                if column(0) > keep_from || (freed >= bytes && column(1) >= cutoff.0) {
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
            Extent { start, ..self.extent }.write(&transaction)?;
            transaction.commit()?;
            self.extent.start = start;
        }
        Ok(retired)
    }
}

/// Bounds the transaction, and with it the write-ahead log.
const RETIRE_ROWS: usize = 4096;

#[derive(Debug, thiserror::Error)]
enum OpenError {
    #[error("it has format {0}")]
    Newer(i64),
    #[error("{0}")]
    Damaged(String),
    #[error("{0}")]
    Sqlite(rusqlite::Error),
}

impl From<rusqlite::Error> for OpenError {
    fn from(error: rusqlite::Error) -> Self {
        if is_damage(&error) { Self::Damaged(error.to_string()) } else { Self::Sqlite(error) }
    }
}

type Opened = (Connection, Extent, BTreeMap<String, u64>);

fn connect(path: &Path) -> Result<Opened, OpenError> {
    let db = Connection::open(path)?;
    match tables::format_of(&db)? {
        0 => tables::create(&db)?,
        // Its rows are valid as they are. The number keeps an older hopscope from taking new rows for damage.
        1..FORMAT => db.pragma_update(None, "user_version", FORMAT)?,
        _ => {}
    }
    let (db, extent, cursors) = inspect(db)?;
    db.execute_batch(TUNING)?;
    if db.is_readonly(rusqlite::MAIN_DB)? && File::options().write(true).open(path).is_ok() {
        return Err(OpenError::Damaged("its header forbids writing".into()));
    }
    Ok((db, extent, cursors))
}

fn inspect(db: Connection) -> Result<Opened, OpenError> {
    match tables::format_of(&db)? {
        1..=FORMAT => {}
        found @ 0..=HIGHEST_FORMAT => return Err(OpenError::Newer(found)),
        found => return Err(OpenError::Damaged(format!("its format reads {found}"))),
    }
    let (extent, cursors) = (Extent::read(&db)?, tables::cursors(&db)?);
    let last: Option<i64> = db.query_row("SELECT max(end_position) FROM batches", [], |row| row.get(0))?;
    if last.is_some_and(|last| last.cast_unsigned() > extent.end) {
        return Err(OpenError::Damaged("it has rows beyond its extent".into()));
    }
    Ok((db, extent, cursors))
}

fn replace(path: &Path, known: Option<Extent>, cause: &str, reader: &JournalReader) -> Result<(), String> {
    let saved = salvage(path, known).map_err(|error| format!("{cause}, and its repair failed: {error}"))?;
    reader.damage().announce(format!(
        "the journal was damaged ({cause}); {saved} events were copied to a new file, and the old one is {}.damaged",
        path.display()
    ));
    Ok(())
}

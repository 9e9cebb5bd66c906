//! The read-only connections to a SQLite file that has one writer.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hopscope_model::is_cancelled;
use parking_lot::{Mutex, RwLock, RwLockWriteGuard};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, Error, OpenFlags, ffi};

use crate::salvage::with_suffix;

const IDLE_CONNECTIONS: usize = 4;
/// Steps of SQLite's virtual machine between two looks at whether the query is still wanted.
const STEPS: i32 = 10_000;
const READ_ONLY: OpenFlags = OpenFlags::SQLITE_OPEN_READ_ONLY.union(OpenFlags::SQLITE_OPEN_NO_MUTEX);
/// A writer sets `journal_size_limit` to this. A longer log is one that readers keep from being folded in.
pub const MAX_LOG_BYTES: u64 = 32 << 20;

pub type Opener = fn(&Path) -> rusqlite::Result<Connection>;

pub struct Readers {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
    /// Shared by each read, and taken whole while the file is replaced or its log is folded in.
    opener: RwLock<Opener>,
}

impl Readers {
    /// Opens nothing before the first read.
    pub fn new(path: PathBuf, opener: Opener) -> Self {
        Self { path, idle: Mutex::default(), opener: RwLock::new(opener) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Runs `read` on one snapshot. It fails once the thread's query is cancelled. Calls must not nest.
    pub fn read<T>(&self, read: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> rusqlite::Result<T> {
        let opener = self.opener.read();
        check_cancelled()?;
        let idle = self.idle.lock().pop();
        let mut db = idle.map_or_else(|| opener(&self.path), Ok)?;
        db.progress_handler(STEPS, Some(is_cancelled))?;
        let outcome = read(&*db.transaction()?);
        let mut idle = self.idle.lock();
        if idle.len() < IDLE_CONNECTIONS && db.is_autocommit() {
            idle.push(db);
        }
        outcome
    }

    /// For the writer, after a commit. Reads that overlap without end would let the log grow without end, so a
    /// long one has new reads wait, for at most `patience`, while those under way finish.
    pub fn bound_log(&self, writer: &Connection, patience: Duration) {
        let is_long = with_suffix(&self.path, "-wal").metadata().is_ok_and(|log| log.len() > MAX_LOG_BYTES);
        if let Some(_alone) = is_long.then(|| self.opener.try_write_for(patience)).flatten() {
            // A disk that fails does so at the next commit too, which reports it.
            let _ = writer.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()));
        }
    }

    /// No reader of this process has the file open for as long as the guard lives.
    pub fn lock_exclusive(&self) -> RwLockWriteGuard<'_, Opener> {
        let exclusive = self.opener.write();
        self.close_idle();
        exclusive
    }

    /// The last connection to close folds the log into the file, which only the writer's can.
    pub fn close_idle(&self) {
        self.idle.lock().clear();
    }
}

/// For loops that SQLite does not run.
pub fn check_cancelled() -> rusqlite::Result<()> {
    match is_cancelled() {
        true => Err(Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_INTERRUPT), None)),
        false => Ok(()),
    }
}

/// In the writer's process.
pub fn open_beside_writer(path: &Path) -> rusqlite::Result<Connection> {
    Connection::open_with_flags(path, READ_ONLY)
}

/// Makes and changes no file, whether the writer runs, has stopped or was killed.
pub fn open_untouched(path: &Path) -> rusqlite::Result<Connection> {
    let [has_log, has_log_index] = ["-wal", "-shm"].map(|suffix| with_suffix(path, suffix).exists());
    let how = match (has_log, has_log_index) {
        (false, _) => "immutable=1",
        (true, true) => "readonly_shm=1",
        // With the exclusive mode below, this keeps the log's index in memory.
        (true, false) => "vfs=unix-none",
    };
    let name = percent_encode(path.as_os_str().as_bytes(), NON_ALPHANUMERIC);
    let db =
        Connection::open_with_flags(format!("file:{name}?{how}"), READ_ONLY | OpenFlags::SQLITE_OPEN_URI)?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    if has_log && !has_log_index {
        db.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
    }
    Ok(db)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::sync::mpsc;

    use hopscope_model::Cancellation;
    use rusqlite::ErrorCode;

    use super::*;

    fn database(folder: &Path) -> (Connection, Readers) {
        let db = Connection::open(folder.join("db")).unwrap();
        db.execute_batch(&format!(
            "PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = {MAX_LOG_BYTES};
             CREATE TABLE t (id INTEGER PRIMARY KEY, data)"
        ))
        .unwrap();
        (db, Readers::new(folder.join("db"), open_beside_writer))
    }

    #[test]
    fn a_statement_without_end_stops_when_it_is_cancelled() {
        let folder = tempfile::tempdir().unwrap();
        let ((_writer, readers), cancellation) = (database(folder.path()), Cancellation::default());
        let endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n";
        let outcome = cancellation.clone().govern(|| {
            readers.read(|db| {
                cancellation.cancel();
                db.query_row(endless, [], |_| Ok(()))
            })
        });
        assert_eq!(outcome.unwrap_err().sqlite_error_code(), Some(ErrorCode::OperationInterrupted));
        readers.read(|db| db.execute_batch("SELECT 1")).unwrap();
    }

    #[test]
    fn reads_that_always_overlap_do_not_let_the_log_grow() {
        let folder = tempfile::tempdir().unwrap();
        let ((writer, readers), is_done) = (database(folder.path()), AtomicBool::new(false));
        let (begun, beginnings) = mpsc::sync_channel(0);
        let hold_snapshot = |db: &Connection| {
            db.query_row("SELECT count(*) FROM t", [], |_| Ok(()))?;
            let _ = begun.try_send(());
            std::thread::sleep(Duration::from_millis(40));
            Ok(())
        };
        let longest = std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    while !is_done.load(Ordering::Relaxed) {
                        readers.read(hold_snapshot).unwrap();
                    }
                });
            }
            let commit = |_| {
                beginnings.recv().unwrap();
                writer.execute("REPLACE INTO t VALUES (0, randomblob(4 << 20))", []).unwrap();
                readers.bound_log(&writer, Duration::from_secs(60));
                folder.path().join("db-wal").metadata().unwrap().len()
            };
            let longest = (0..24).map(commit).max();
            is_done.store(true, Ordering::Relaxed);
            longest
        });
        assert!(longest < Some(MAX_LOG_BYTES + (10 << 20)), "{longest:?}");
    }
}

//! The SQLite file: its tables, opening it for writing, and its repair.

use std::collections::BTreeSet;
use std::error::Error;
use std::path::Path;

use hopscope_journal::readers::MAX_LOG_BYTES;
use hopscope_journal::{finish_rebuild, is_damage, open_damaged, rebuild};
use rusqlite::types::FromSql;
use rusqlite::{Connection, OptionalExtension, Result, ToSql, ffi};

use super::StatsError;
use super::slice::{Damaged, Slice};

pub const FORMAT: i64 = 1;
/// A higher number is damage, and not the work of a later hopscope.
const HIGHEST_FORMAT: i64 = 255;
/// Small, since each block leaves part of a page unused.
pub const PAGE_BYTES: usize = 1024;

pub const BOOKMARK: &str = "bookmark";
/// The ID of the last slice of 10 s that was removed.
pub const RETIRED: &str = "retired";

const TABLES: &str = "
CREATE TABLE slices (id INTEGER PRIMARY KEY, level INTEGER, start INTEGER, written INTEGER, rolled_up INTEGER, bytes INTEGER, summary BLOB);
CREATE TABLE blocks (id INTEGER PRIMARY KEY, data BLOB);
CREATE TABLE state (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
CREATE INDEX by_start ON slices (start);
CREATE INDEX by_level ON slices (level, rolled_up, id, bytes);";

fn create(db: &Connection) -> Result<()> {
    db.execute_batch(&format!(
        "PRAGMA page_size = {PAGE_BYTES}; BEGIN; {TABLES} PRAGMA user_version = {FORMAT}; COMMIT"
    ))
}

pub fn empty() -> Result<Connection> {
    let db = Connection::open_in_memory()?;
    create(&db).map(|()| db)
}

fn corrupt(why: &str) -> rusqlite::Error {
    rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_CORRUPT), Some(why.into()))
}

/// 0 for a file that has no tables yet.
pub fn format_of(db: &Connection) -> Result<i64> {
    let format = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if (0..=HIGHEST_FORMAT).contains(&format) { Ok(format) } else { Err(corrupt("its format is unreadable")) }
}

pub fn state<T: FromSql>(db: &Connection, name: &str) -> Result<Option<T>> {
    db.query_row("SELECT value FROM state WHERE name = ?", [name], |row| row.get(0)).optional()
}

pub fn save_state(db: &Connection, name: &str, value: impl ToSql) -> Result<()> {
    db.prepare_cached("REPLACE INTO state VALUES (?, ?)")?.execute((name, value)).map(drop)
}

/// Also gives the bookmark. Each commit reaches the disk before it returns, unless the file is temporary.
pub fn connect(path: &Path, is_temporary: bool) -> Result<(Connection, Option<String>), StatsError> {
    finish_rebuild(path)?;
    let db = Connection::open(path)?;
    db.pragma_update(None, "synchronous", if is_temporary { "OFF" } else { "FULL" })?;
    match format_of(&db)? {
        0 => create(&db)?,
        FORMAT => {}
        newer => return Err(StatsError::NewerFormat(newer)),
    }
    // No other descriptor may be open on a database, since closing it would release SQLite's locks.
    if db.is_readonly(rusqlite::MAIN_DB)? && std::fs::File::options().write(true).open(path).is_ok() {
        return Err(corrupt("its header forbids writing").into());
    }
    db.execute_batch(&format!("PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = {MAX_LOG_BYTES}"))?;
    let bookmark = state(&db, BOOKMARK)?;
    Ok((db, bookmark))
}

/// Copies all that can be read to a new file, which takes the old one's place. Nobody may have that open.
/// Returns how many slices were saved, and adds those that are known to be lost to `lost`.
pub fn repair(path: &Path, lost: &mut Damaged) -> Result<u64, Box<dyn Error>> {
    rebuild(path, true, |new| {
        create(&Connection::open(new)?)?;
        let old = open_damaged(path, new, PAGE_BYTES, "slices")?;
        let mut db = Connection::open(new)?;
        let (transaction, mut saved) = (db.transaction()?, 0);
        for id in known_ids(&old) {
            let slice = Slice::select(&old, "id = ?", [id], lost).map(|mut found| found.pop());
            match slice.and_then(|slice| slice.map_or(Ok(None), |slice| slice.load(&old))) {
                Ok(Some(whole)) => whole.save(&transaction).map(|()| saved += 1)?,
                Err(error) if !is_damage(&error) => return Err(error.into()),
                _ => _ = lost.insert(id),
            }
        }
        if let Ok(Some(text)) = state::<String>(&old, BOOKMARK) {
            save_state(&transaction, BOOKMARK, text)?;
        }
        if let Ok(Some(id)) = state::<i64>(&old, RETIRED) {
            save_state(&transaction, RETIRED, id)?;
        }
        transaction.commit()?;
        Ok(saved)
    })
}

/// A scan ends at a damaged page, so the table and each index are scanned from both ends.
fn known_ids(db: &Connection) -> BTreeSet<i64> {
    let mut ids = BTreeSet::new();
    for (source, column) in
        [("NOT INDEXED", "id"), ("INDEXED BY by_start", "start"), ("INDEXED BY by_level", "level")]
    {
        for order in ["ASC", "DESC"] {
            if let Ok(mut select) =
                db.prepare(&format!("SELECT id FROM slices {source} ORDER BY {column} {order}"))
            {
                let rows = select.query_map([], |row| row.get::<_, i64>(0));
                ids.extend(rows.into_iter().flatten().map_while(Result::ok));
            }
        }
    }
    ids
}

//! The journal's tables, and the statements that read and write them.

use std::collections::BTreeMap;

use hopscope_model::Timestamp;
use rusqlite::{Connection, params};

use crate::row::{Row, checksum};

pub const FILE_NAME: &str = "journal.sqlite";
pub const FORMAT: i64 = 3;
/// Among the sinks' cursors. The index keeps its own position, so this only shows that there is one.
pub const INDEX_CURSOR: &str = "index";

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

/// Larger pages would make small commits dearer, smaller ones large commits.
pub const PAGE_BYTES: u64 = 8192;

/// The positions held, and the watermark of the newest row. It outlives the rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub start: u64,
    pub end: u64,
    pub watermark: Timestamp,
}

impl Extent {
    pub fn read(db: &Connection) -> rusqlite::Result<Self> {
        db.prepare_cached("SELECT start_position, end_position, horizon FROM extent")?.query_row([], |row| {
            let [start, end] = [row.get::<_, i64>(0)?, row.get(1)?].map(|position| position.max(0) as u64);
            Ok(Self { start: start.min(end), end, watermark: Timestamp(row.get::<_, i64>(2)? as u64) })
        })
    }

    pub fn write(self, db: &Connection) -> rusqlite::Result<()> {
        db.prepare_cached("UPDATE extent SET start_position = ?, end_position = ?, horizon = ?")?
            .execute([self.start, self.end, self.watermark.0].map(u64::cast_signed))
            .map(drop)
    }
}

pub fn format_of(db: &Connection) -> rusqlite::Result<i64> {
    db.pragma_query_value(None, "user_version", |row| row.get(0))
}

/// The pages in use. Freed ones stay in the file and are filled first.
pub fn bytes(db: &Connection) -> rusqlite::Result<u64> {
    let ask = |pragma| db.prepare_cached(pragma)?.query_row([], |row| row.get::<_, u32>(0));
    let pages = ask("PRAGMA page_count")?.saturating_sub(ask("PRAGMA freelist_count")?);
    Ok(u64::from(pages) * PAGE_BYTES)
}

/// Unsynchronised, since there is nothing to lose yet and every replay pays for this.
pub fn create(db: &Connection) -> rusqlite::Result<()> {
    db.execute_batch(&format!(
        "PRAGMA synchronous = OFF; PRAGMA page_size = {PAGE_BYTES}; PRAGMA journal_mode = WAL;
         BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT;"
    ))
}

pub fn insert(db: &Connection, row: &Row, written: Timestamp) -> rusqlite::Result<()> {
    let numbers = [row.end, row.count as u64, written.0, row.kinds, row.earliest, row.latest, row.watermark];
    let [end, count, written, kinds, earliest, latest, watermark] = numbers.map(u64::cast_signed);
    let check = checksum(row.end, row.count as u64, &row.data);
    db.prepare_cached("INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?
        .execute(params![end, count, written, kinds, earliest, latest, watermark, check, row.data])
        .map(drop)
}

pub fn cursors(db: &Connection) -> rusqlite::Result<BTreeMap<String, u64>> {
    db.prepare("SELECT sink, position FROM cursors")?
        .query_map([], |row| Ok((row.get(0)?, row.get::<_, i64>(1)?.max(0) as u64)))?
        .collect()
}

pub fn save_cursor(db: &Connection, name: &str, position: u64) -> rusqlite::Result<()> {
    db.prepare_cached("REPLACE INTO cursors VALUES (?, ?)")?.execute(params![name, position as i64]).map(drop)
}

pub fn bookmark(db: &Connection) -> Option<String> {
    db.query_row("SELECT text FROM bookmark", [], |row| row.get(0)).ok()
}

pub fn save_bookmark(db: &Connection, text: &str) -> rusqlite::Result<()> {
    db.prepare_cached(BOOKMARK_SCHEMA)?.execute([])?;
    db.prepare_cached("REPLACE INTO bookmark VALUES (0, ?)")?.execute([text]).map(drop)
}

//! The index's tables, and the state that is kept beside their rows.

use std::path::Path;

use hopscope_journal::readers::{MAX_LOG_BYTES, open_untouched};
use hopscope_model::Timestamp;
use rusqlite::{Connection, Result, Row, params};

use crate::error::corrupt;
use crate::kind::Kind;

pub const FILE_NAME: &str = "index.sqlite";
pub const FORMAT: i64 = 2;
/// A higher number is damage, and not the work of a later hopscope.
pub const HIGHEST_FORMAT: i64 = 255;

const SCHEMA: &str = "
    CREATE TABLE progress (position INTEGER NOT NULL, clock INTEGER NOT NULL, checksum INTEGER NOT NULL);
    CREATE TABLE builder (checksum INTEGER NOT NULL, data BLOB NOT NULL);
    CREATE TABLE kinds (name TEXT PRIMARY KEY, bytes INTEGER NOT NULL, retired_until INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE chapters (
        id INTEGER PRIMARY KEY AUTOINCREMENT, kind TEXT NOT NULL, earliest INTEGER NOT NULL,
        valid_until INTEGER NOT NULL, written INTEGER NOT NULL, bytes INTEGER NOT NULL
    );
    CREATE TABLE blocks (
        id INTEGER PRIMARY KEY, earliest INTEGER NOT NULL, latest INTEGER NOT NULL,
        checksum INTEGER NOT NULL, data BLOB NOT NULL
    );";

const RECORDS_SCHEMA: &str = "
    CREATE TABLE TABLE_NAME (
        id INTEGER NOT NULL UNIQUE, alias INTEGER NOT NULL, start INTEGER NOT NULL, finish INTEGER NOT NULL,
        node_id INTEGER NOT NULL, egress_port INTEGER, queue_id INTEGER, far_node INTEGER, peak INTEGER,
        has_drops INTEGER NOT NULL, checksum INTEGER NOT NULL, class INTEGER NOT NULL, written INTEGER NOT NULL,
        bytes INTEGER NOT NULL, data TEXT NOT NULL, flows BLOB NOT NULL
    );
    CREATE INDEX TABLE_NAME_by_alias ON TABLE_NAME (alias) WHERE alias != 0;";

/// What format 2 adds. `TABLE_NAME_by_time` covers every condition of a lookup but those on flows.
const FACTS_SCHEMA: &str = "
    ALTER TABLE TABLE_NAME ADD kind INTEGER NOT NULL DEFAULT 3;
    ALTER TABLE TABLE_NAME ADD severity INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE TABLE_NAME ADD drop_count INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE TABLE_NAME ADD flow_count INTEGER NOT NULL DEFAULT 0;
    DROP INDEX IF EXISTS TABLE_NAME_by_time;
    CREATE INDEX TABLE_NAME_by_time ON TABLE_NAME (
        class, start, finish, node_id, far_node, egress_port, queue_id, peak, has_drops, id,
        kind, severity, drop_count, flow_count
    );";
const CHANGES_SCHEMA: &str = "
    CREATE TABLE last_change (position INTEGER NOT NULL);
    INSERT INTO last_change
        SELECT max(coalesce((SELECT max(rowid) FROM incidents), 0), coalesce((SELECT max(rowid) FROM drops), 0));";

/// SQLite's integers are signed, so every time past the year 2262 is stored as never.
pub fn stored(time: Timestamp) -> i64 {
    i64::try_from(time.0).unwrap_or(i64::MAX)
}

pub fn time_in(row: &Row<'_>, column: usize) -> Result<Timestamp> {
    row.get(column).map(|time: i64| if time == i64::MAX { Timestamp::NEVER } else { Timestamp(time as u64) })
}

pub fn number_in(row: &Row<'_>, column: usize) -> Result<u64> {
    row.get(column).map(i64::cast_unsigned)
}

pub fn checksum(numbers: &[i64], parts: &[&[u8]]) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    numbers.iter().for_each(|number| crc.update(&number.to_le_bytes()));
    parts.iter().for_each(|part| crc.update(part));
    crc.finalize()
}

pub fn verify(found: u32, expected: u32, what: &str) -> Result<()> {
    if found == expected { Ok(()) } else { Err(corrupt(format!("{what} fails its checksum"))) }
}

pub fn format_of(db: &Connection) -> Result<i64> {
    db.pragma_query_value(None, "user_version", |row| row.get(0))
}

/// Whether a file can be read as it is.
pub fn is_current(path: &Path) -> bool {
    open_untouched(path).and_then(|db| format_of(&db)) == Ok(FORMAT)
}

/// In the caller's transaction.
pub fn create(db: &Connection) -> Result<()> {
    db.execute_batch(SCHEMA)?;
    for kind in Kind::ALL {
        db.execute("INSERT INTO kinds VALUES (?, 0, 0)", [kind.name()])?;
        if kind.is_of_records() {
            db.execute_batch(&RECORDS_SCHEMA.replace("TABLE_NAME", kind.name()))?;
        }
    }
    add_format_2(db)?;
    Progress::default().write(db)
}

/// In the caller's transaction. The facts of rows that exist are left to the caller.
pub fn add_format_2(db: &Connection) -> Result<()> {
    for kind in Kind::OF_RECORDS {
        db.execute_batch(&FACTS_SCHEMA.replace("TABLE_NAME", kind.name()))?;
    }
    db.execute_batch(&format!("{CHANGES_SCHEMA} PRAGMA user_version = {FORMAT};"))
}

/// Stands in for an index that has yet to be made.
pub fn open_empty(_: &Path) -> Result<Connection> {
    let db = Connection::open_in_memory()?;
    create(&db)?;
    Ok(db)
}

/// Each commit reaches the disk, since the journal may then retire its events, and findings are in no event.
pub fn open_for_writing(path: &Path, is_temporary: bool) -> Result<Connection> {
    let (db, synchronous) = (Connection::open(path)?, if is_temporary { "OFF" } else { "FULL" });
    db.set_prepared_statement_cache_capacity(64);
    db.execute_batch(&format!(
        "PRAGMA synchronous = {synchronous}; PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = {MAX_LOG_BYTES};"
    ))?;
    Ok(db)
}

/// How far the journal has been read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub position: u64,
    /// The time of the last event read.
    pub clock: Timestamp,
}

impl Progress {
    fn numbers(self) -> [i64; 2] {
        [self.position as i64, stored(self.clock)]
    }

    pub fn read(db: &Connection) -> Result<Self> {
        db.prepare_cached("SELECT position, clock, checksum FROM progress")?.query_row([], |row| {
            let progress = Self { position: number_in(row, 0)?, clock: time_in(row, 1)? };
            verify(checksum(&progress.numbers(), &[]), row.get(2)?, "its position").map(|()| progress)
        })
    }

    pub fn write(self, db: &Connection) -> Result<()> {
        let numbers @ [position, clock] = self.numbers();
        db.prepare_cached("REPLACE INTO progress (rowid, position, clock, checksum) VALUES (0, ?, ?, ?)")?
            .execute(params![position, clock, checksum(&numbers, &[])])
            .map(drop)
    }
}

/// The bytes that a kind takes, and the time up to which some of it has been removed.
pub fn account(db: &Connection, kind: Kind) -> Result<(u64, Timestamp)> {
    db.prepare_cached("SELECT max(bytes, 0), retired_until FROM kinds WHERE name = ?")?
        .query_row([kind.name()], |row| Ok((number_in(row, 0)?, time_in(row, 1)?)))
}

pub fn book(db: &Connection, kind: Kind, bytes: i64, retired_until: Timestamp) -> Result<()> {
    db.prepare_cached(
        "UPDATE kinds SET bytes = bytes + ?, retired_until = max(retired_until, ?) WHERE name = ?",
    )?
    .execute(params![bytes, stored(retired_until), kind.name()])
    .map(drop)
}

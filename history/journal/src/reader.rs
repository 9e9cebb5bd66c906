//! Reading the journal, backwards for queries and forwards for cursors and live feeds.

use std::path::PathBuf;
use std::sync::Arc;

use hopscope_model::{Event, EventQuery, MAX_PAGE, Page, Timestamp};
use parking_lot::{Mutex, RwLock, RwLockWriteGuard};
use rusqlite::{Connection, OpenFlags};

use crate::Entry;
use crate::ReadError;
use crate::damage::{Damage, valid_row_after};
use crate::disk_full::open_on_full_disk;
use crate::search::search;
use crate::tables::Extent;

const IDLE_CONNECTIONS: usize = 4;

/// Never blocks the writer.
#[derive(Clone)]
pub struct JournalReader(Arc<Pool>);

struct Pool {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
    /// Shared by each read, and taken whole while the file is replaced.
    access: RwLock<Access>,
    damage: Damage,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Access {
    #[default]
    Usual,
    /// The disk was full at the start, and nothing has been written since.
    DiskFull,
}

/// Events that damage has taken.
#[derive(Debug)]
pub struct Hole {
    pub count: u64,
    /// The latest event of the row before, if there is one.
    pub since: Option<Timestamp>,
    pub until: Timestamp,
}

/// Events in the order written.
#[derive(Debug)]
pub struct EventRange {
    pub events: Vec<Event>,
    /// The position to read from next.
    pub next: u64,
    /// Events passed over because they were retired or damaged.
    pub missed: u64,
}

/// Whole rows in the order written, each with the position of its first event.
pub struct Rows {
    pub rows: Vec<(u64, Vec<Entry>)>,
    pub next: u64,
}

impl JournalReader {
    pub(crate) fn new(path: PathBuf) -> Self {
        let (idle, access, damage) = Default::default();
        Self(Arc::new(Pool { path, idle, access, damage }))
    }

    pub(crate) fn damage(&self) -> &Damage {
        &self.0.damage
    }

    /// No reader of this process has the file open for as long as the guard lives.
    pub(crate) fn lock_exclusive(&self) -> RwLockWriteGuard<'_, Access> {
        let exclusive = self.0.access.write();
        self.close_idle();
        exclusive
    }

    pub(crate) fn close_idle(&self) {
        self.0.idle.lock().clear();
    }

    /// The position that the next event will get: where a live feed begins.
    pub fn end(&self) -> Result<u64, ReadError> {
        Ok(self.snapshot(Extent::read)?.end)
    }

    /// When the first events that are kept happened.
    pub fn oldest(&self) -> Option<Timestamp> {
        let first = "SELECT earliest FROM batches ORDER BY end_position LIMIT 1";
        let earliest =
            self.snapshot(|db| db.prepare_cached(first)?.query_row([], |row| row.get::<_, i64>(0)));
        Some(Timestamp(earliest.ok()?.cast_unsigned()))
    }

    /// Reads the whole journal, a row at a time so that its log can still be folded in.
    pub fn holes(&self) -> Result<Vec<Hole>, ReadError> {
        let Extent { start: mut position, end, watermark } = self.snapshot(Extent::read)?;
        let (mut holes, mut since) = (Vec::new(), None);
        while position < end {
            let (Extent { start, .. }, found) = self
                .snapshot(|db| Ok((Extent::read(db)?, valid_row_after(db, position, end, self.damage())?)))?;
            let row = found.map(|(row, _)| row);
            let (first, until) = row
                .as_ref()
                .map_or((end, watermark), |row| (row.end - row.count as u64, Timestamp(row.earliest)));
            if let count @ 1.. = first.saturating_sub(position.max(start)) {
                holes.push(Hole { count, since, until });
            }
            (position, since) = row.map_or((end, None), |row| (row.end, Some(Timestamp(row.latest))));
        }
        Ok(holes)
    }

    /// Up to `limit` events (1 to [`MAX_PAGE`]), the last written first.
    ///
    /// One call scans a bounded part of the journal, so a page may be short or empty and still have a `next`.
    pub fn page(
        &self,
        query: &EventQuery,
        limit: usize,
        cursor: Option<&str>,
    ) -> Result<Page<Event>, ReadError> {
        let end = self.end()?;
        let before = cursor.map_or(Ok(end), |cursor| {
            let position = cursor.parse().ok().filter(|position| *position <= end);
            position.ok_or_else(|| ReadError::BadCursor(cursor.chars().take(40).collect()))
        })?;
        Ok(self.snapshot(|db| search(db, query, limit.clamp(1, MAX_PAGE), before, self.damage()))?)
    }

    /// Up to `limit` events (1 to [`MAX_PAGE`]) from `position` on, the first written first.
    pub fn read_from(&self, position: u64, limit: usize) -> Result<EventRange, ReadError> {
        if position > self.end()? {
            return Err(ReadError::BadCursor(position.to_string()));
        }
        let limit = limit.clamp(1, MAX_PAGE);
        let Rows { rows, mut next } = self.rows_from(position, limit)?;
        let mut events = Vec::new();
        let numbered = rows.into_iter().flat_map(|(first, entries)| (first..).zip(entries));
        for (at, entry) in numbered.filter(|(at, _)| *at >= position) {
            if events.len() == limit {
                next = at;
                break;
            }
            events.push(entry.event);
        }
        Ok(EventRange { missed: next - position - events.len() as u64, events, next })
    }

    /// The rows from the one that holds `position`, until they hold `enough` events from there on.
    pub(crate) fn rows_from(&self, position: u64, enough: usize) -> rusqlite::Result<Rows> {
        self.snapshot(|db| {
            let (end, mut events) = (Extent::read(db)?.end, 0);
            let mut found = Rows { rows: Vec::new(), next: position };
            while events < enough as u64 {
                let Some((row, _)) = valid_row_after(db, found.next, end, self.damage())? else {
                    found.next = found.next.max(end);
                    break;
                };
                found.next = row.end;
                if let Some((first, entries)) = row.entries() {
                    events += row.end - first.max(position);
                    found.rows.push((first, entries));
                }
            }
            Ok(found)
        })
    }

    fn snapshot<T>(&self, read: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> rusqlite::Result<T> {
        let access = self.0.access.read();
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let idle = self.0.idle.lock().pop();
        let mut db = match (idle, *access) {
            (Some(db), _) => db,
            (None, Access::Usual) => Connection::open_with_flags(&self.0.path, flags)?,
            (None, Access::DiskFull) => open_on_full_disk(&self.0.path)?,
        };
        let outcome = read(&*db.transaction()?);
        let mut idle = self.0.idle.lock();
        if idle.len() < IDLE_CONNECTIONS {
            idle.push(db);
        }
        outcome
    }
}

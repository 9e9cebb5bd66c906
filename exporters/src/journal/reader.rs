//! Reading the journal, backwards for queries and forwards for sinks and live feeds.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use hopscope_events::{Event, EventQuery, MAX_PAGE, Page};
use rusqlite::{Connection, OpenFlags};

use super::decode::decode;
use super::row::{ROW_EVENTS, all_kinds, checksum, kind};
use super::store::{Extent, FILE_NAME, FORMAT, format_of, is_damage};
use super::{Entry, Store};
use crate::state::lock;
use crate::{ExportError, ReadError};

/// The work of one call to `page`, in events decoded.
const SCAN_BUDGET: u64 = 2_000_000;

/// What looking at a row costs in that unit, whether it is decoded or not.
const ROW_COST: u64 = 10;

const IDLE_CONNECTIONS: usize = 4;

/// Never blocks the writer, and works from another process too.
#[derive(Clone)]
pub struct JournalReader(Arc<Pool>);

struct Pool {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
}

/// Events in the order written.
#[derive(Debug)]
pub struct Stretch {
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
    pub fn open(data_dir: &Path) -> Result<Self, ExportError> {
        let path = std::path::absolute(data_dir.join(FILE_NAME))
            .map_err(|error| ExportError::unusable(data_dir, error))?;
        let reader = Self::at(path.clone());
        match reader.snapshot(format_of) {
            Ok(1..=FORMAT) => Ok(reader),
            Ok(0) => Err(ExportError::unusable(path, "it is not a journal")),
            Ok(found) => Err(ExportError::NewerFormat { path, found, known: FORMAT }),
            Err(error) => Err(ExportError::unusable(path, error)),
        }
    }

    pub(crate) fn of_store(store: &Store) -> Self {
        Self::at(store.path().into())
    }

    fn at(path: PathBuf) -> Self {
        Self(Arc::new(Pool { path, idle: Mutex::default() }))
    }

    pub(crate) fn close_idle(&self) {
        lock(&self.0.idle).clear();
    }

    /// The position that the next event will get: where a live feed begins.
    pub fn end(&self) -> Result<u64, ReadError> {
        Ok(self.snapshot(Extent::read)?.end)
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
        Ok(self.snapshot(|db| search(db, query, limit.clamp(1, MAX_PAGE), before, SCAN_BUDGET))?)
    }

    /// Up to `limit` events (1 to [`MAX_PAGE`]) from `position` on, the first written first.
    pub fn read_from(&self, position: u64, limit: usize) -> Result<Stretch, ReadError> {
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
        Ok(Stretch { missed: next - position - events.len() as u64, events, next })
    }

    /// The rows from the one that holds `position`, until they hold `enough` events from there on.
    pub(crate) fn rows_from(&self, position: u64, enough: usize) -> rusqlite::Result<Rows> {
        let mut found = Rows { rows: Vec::new(), next: position };
        let outcome = self.snapshot(|db| {
            let end = Extent::read(db)?.end;
            let mut statement = db.prepare_cached(
                "SELECT end_position, count, checksum, data FROM batches
                 WHERE end_position > ? AND end_position <= ? ORDER BY 1",
            )?;
            let (mut rows, mut events) = (statement.query([position as i64, end as i64])?, 0);
            while events < enough as u64 {
                let Some(row) = rows.next()? else {
                    found.next = found.next.max(end);
                    break;
                };
                if let Some((first, entries)) = verified(row) {
                    found.next = first + entries.len() as u64;
                    events += found.next.saturating_sub(first.max(position));
                    found.rows.push((first, entries));
                }
            }
            Ok(())
        });
        match outcome {
            // SQLite cannot say how far a broken page reaches, so the caller steps over it event by event.
            Err(error) if is_damage(&error) => Ok(Rows { next: found.next.max(position + 1), ..found }),
            outcome => outcome.map(|()| found),
        }
    }

    fn snapshot<T>(&self, read: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> rusqlite::Result<T> {
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let idle = lock(&self.0.idle).pop();
        let mut db = idle.map_or_else(|| Connection::open_with_flags(&self.0.path, flags), Ok)?;
        let outcome = read(&*db.transaction()?);
        let mut idle = lock(&self.0.idle);
        if idle.len() < IDLE_CONNECTIONS {
            idle.push(db);
        }
        outcome
    }
}

fn number(row: &rusqlite::Row<'_>, column: usize) -> Option<u64> {
    row.get::<_, i64>(column).ok().map(i64::cast_unsigned)
}

/// Takes the columns `end_position, count, checksum, data`. Gives the first position and the events.
fn verified(row: &rusqlite::Row<'_>) -> Option<(u64, Vec<Entry>)> {
    let end = number(row, 0)?;
    let contents = || {
        let (count, data) = (number(row, 1)?, row.get_ref(3).ok()?.as_blob().ok()?);
        (number(row, 2)? == u64::from(checksum(end, count, data))).then_some(())?;
        Some((end.checked_sub(count)?, decode(data, count)?))
    };
    contents().or_else(|| {
        tracing::warn!("skipped the journal's damaged row that ends at position {end}");
        None
    })
}

fn kinds_wanted(query: &EventQuery) -> u64 {
    all_kinds()
        .filter(|(event_type, _)| query.types.is_empty() || query.types.contains(event_type))
        .filter(|(_, reason)| query.reasons.is_empty() || query.reasons.contains(reason))
        .fold(0, |kinds, (event_type, reason)| kinds | 1 << kind(event_type, reason))
}

/// A page's cursor is the position before which the search goes on, which new events cannot disturb.
fn search(
    db: &Connection,
    query: &EventQuery,
    limit: usize,
    mut before: u64,
    budget: u64,
) -> rusqlite::Result<Page<Event>> {
    let (kinds, since) = (kinds_wanted(query), query.filter.since.unwrap_or_default().0);
    let mut summaries = db.prepare_cached(
        "SELECT end_position, count, kinds, latest, horizon, earliest FROM batches WHERE end_position < ? ORDER BY 1 DESC",
    )?;
    let mut contents =
        db.prepare_cached("SELECT end_position, count, checksum, data FROM batches WHERE end_position = ?")?;
    let mut summaries = summaries.query([(before as i64).saturating_add(ROW_EVENTS as i64)])?;
    let (mut items, mut spent) = (Vec::new(), 0);
    while let Some(summary) = summaries.next()? {
        // A summary that cannot be read rules nothing out.
        let [end, count, present, latest, horizon] =
            [0, 1, 2, 3, 4].map(|column| number(summary, column).unwrap_or(u64::MAX));
        if end.saturating_sub(count.min(ROW_EVENTS as u64)) >= before {
            continue;
        }
        if horizon < since {
            break;
        }
        before = before.min(end);
        if spent >= budget {
            return Ok(Page { items, next: Some(before.to_string()) });
        }
        spent += ROW_COST;
        let is_too_late =
            query.until.zip(number(summary, 5)).is_some_and(|(until, earliest)| earliest > until.0);
        if present & kinds == 0 || latest < since || is_too_late {
            continue;
        }
        let (first, entries) = match contents.query_row([end as i64], |row| Ok(verified(row))) {
            Ok(Some(contents)) => contents,
            Err(error) if !is_damage(&error) => return Err(error),
            _ => continue,
        };
        spent += entries.len() as u64;
        for (offset, Entry { event, .. }) in entries.iter().enumerate().rev() {
            let position = first + offset as u64;
            if position < before && query.matches(event) {
                if items.len() == limit {
                    return Ok(Page { items, next: Some((position + 1).to_string()) });
                }
                items.push(event.clone());
            }
        }
    }
    Ok(Page { items, next: None })
}

//! Reading the journal, backwards for queries and forwards for cursors and live feeds.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hopscope_model::{Event, EventQuery, MAX_PAGE, Page, Timestamp};
use rusqlite::Connection;

use crate::damage::{Damage, valid_row_after};
use crate::readers::{Opener, Readers, open_untouched};
use crate::search::search;
use crate::tables::{self, Extent, FILE_NAME, FORMAT, INDEX_CURSOR};
use crate::{Entry, JournalError, ReadError};

#[derive(Clone)]
pub struct JournalReader(Arc<(Readers, Damage)>);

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
    pub(crate) fn new(path: PathBuf, opener: Opener) -> Self {
        Self(Arc::new((Readers::new(path, opener), Damage::default())))
    }

    /// The journal of another process, or of none. Nothing in the folder changes.
    pub fn open_untouched(data_dir: &Path) -> Result<Self, JournalError> {
        let path = data_dir.join(FILE_NAME);
        std::fs::metadata(&path).map_err(|error| JournalError::unusable(&path, error))?;
        let reader = Self::new(path.clone(), open_untouched);
        match reader.snapshot(tables::format_of).map_err(|error| JournalError::unusable(&path, error))? {
            ..=FORMAT => Ok(reader),
            found => Err(JournalError::NewerFormat { path, found, known: FORMAT }),
        }
    }

    pub(crate) fn readers(&self) -> &Readers {
        &self.0.0
    }

    pub(crate) fn damage(&self) -> &Damage {
        &self.0.1
    }

    /// The position that the next event will get: where a live feed begins.
    pub fn end(&self) -> Result<u64, ReadError> {
        Ok(self.snapshot(Extent::read)?.end)
    }

    /// The position of the oldest event that is kept.
    pub fn start(&self) -> Result<u64, ReadError> {
        Ok(self.snapshot(Extent::read)?.start)
    }

    pub fn bytes(&self) -> Result<u64, ReadError> {
        Ok(self.snapshot(tables::bytes)?)
    }

    /// Whether an index has ever followed it.
    pub fn was_indexed(&self) -> bool {
        self.snapshot(tables::cursors).is_ok_and(|cursors| cursors.contains_key(INDEX_CURSOR))
    }

    /// The time of the last event written.
    pub fn newest(&self) -> Option<Timestamp> {
        Some(self.page(&EventQuery::default(), 1, None).ok()?.items.first()?.time)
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
        Ok(search(self.readers(), query, limit.clamp(1, MAX_PAGE), before, self.damage())?)
    }

    /// Up to `limit` events (1 to [`MAX_PAGE`]) from `position` on, the first written first.
    pub fn read_from(&self, position: u64, limit: usize) -> Result<EventRange, ReadError> {
        if position > self.end()? {
            return Err(ReadError::BadCursor(position.to_string()));
        }
        let limit = limit.clamp(1, MAX_PAGE);
        let Rows { rows, mut next } = self.rows_from(position, u64::MAX, limit)?;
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

    /// The rows from the one that holds `position`, until they hold `enough` events from there on or reach `until`.
    pub fn rows_from(&self, position: u64, until: u64, enough: usize) -> rusqlite::Result<Rows> {
        self.snapshot(|db| {
            let (end, mut events) = (Extent::read(db)?.end, 0);
            let mut found = Rows { rows: Vec::new(), next: position };
            while events < enough as u64 && found.next < until {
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
        self.readers().read(read)
    }
}

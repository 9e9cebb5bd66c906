//! The incidents in the order in which they were last written, for a reader that keeps a position.
//!
//! A row's `rowid` is its position. It follows the wall clock, so that a rebuilt index goes on after the old one, and
//! always rises, however that clock steps.

use hopscope_explain::{Incident, IncidentId, Names, whole_incidents};
use hopscope_model::Timestamp;
use rusqlite::Connection;

use crate::tables::{number_in, stored};
use crate::{IndexError, IndexReader, Past};

pub struct IncidentChanges {
    /// Each as it is now, and whole.
    pub incidents: Vec<Incident>,
    /// The position to ask from next.
    pub next: u64,
}

pub(crate) fn next_position(db: &Connection, now: Timestamp) -> rusqlite::Result<i64> {
    db.prepare_cached("UPDATE last_change SET position = max(position + 1, ?) RETURNING position")?
        .query_row([stored(now) / 1000], |row| row.get(0))
}

impl IndexReader {
    /// What opened, grew or closed after a position, from up to `limit` rows. It does not wait for the journal.
    pub fn incident_changes(
        &self,
        after: u64,
        limit: usize,
        names: &impl Names,
    ) -> Result<IncidentChanges, IndexError> {
        let rows: Vec<(u64, u64)> = self.checked(self.shared.readers.read(|db| {
            db.prepare_cached(
                "SELECT rowid, id FROM incidents WHERE rowid > ?1 UNION ALL SELECT rowid, id FROM drops WHERE rowid > ?1
                 ORDER BY 1 LIMIT ?2",
            )?
            .query_map([after, limit as u64].map(|it| it.min(i64::MAX as u64) as i64), |row| {
                Ok((number_in(row, 0)?, number_in(row, 1)?))
            })?
            .collect()
        }))?;
        let incidents =
            whole_incidents(&mut self.as_written(), rows.iter().map(|row| IncidentId(row.1)), names)?;
        Ok(IncidentChanges { incidents, next: rows.last().map_or(after, |row| row.0) })
    }

    /// The position after which only later changes come.
    pub fn incident_changes_end(&self) -> Result<u64, IndexError> {
        let last =
            |db: &Connection| db.query_row("SELECT position FROM last_change", [], |row| number_in(row, 0));
        self.checked(self.shared.readers.read(last))
    }

    /// An ID that has become part of another incident gives that one. It does not wait for the journal.
    pub fn incident(&self, id: IncidentId, names: &impl Names) -> Result<Option<Incident>, IndexError> {
        Ok(whole_incidents(&mut self.as_written(), [id], names)?.pop())
    }

    fn as_written(&self) -> Past {
        Past::new(self.clone(), false, Vec::new())
    }
}

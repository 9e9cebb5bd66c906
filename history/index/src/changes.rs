//! The incidents in the order in which they were last written, for a reader that keeps a position.
//!
//! A row's `rowid` is its position. It follows the wall clock, so that a rebuilt index goes on after the old one, and
//! always rises, however that clock steps.

use hopscope_explain::{History, Incident, IncidentId, Lookup, Names, Order, RecordKind, whole_incidents};
use hopscope_model::{FlowFilter, OngoingCongestion, Timestamp};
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
        ongoing: &[OngoingCongestion],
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
            whole_incidents(&mut self.as_written(ongoing), rows.iter().map(|row| IncidentId(row.1)), names)?;
        Ok(IncidentChanges { incidents, next: rows.last().map_or(after, |row| row.0) })
    }

    /// The incidents of those episodes, which change without being written. It does not wait for the journal.
    pub fn congested_incidents(
        &self,
        ongoing: &[OngoingCongestion],
        names: &impl Names,
    ) -> Result<Vec<Incident>, IndexError> {
        let lookups = Vec::from_iter(ongoing.iter().map(|it| Lookup {
            kind: RecordKind::Incident,
            filter: FlowFilter {
                node: Some(it.node_id.into()),
                since: Some(it.time),
                ..FlowFilter::default()
            },
            until: Some(it.time),
            egress_port: it.egress_port,
            queue_id: Some(it.queue_id),
            order: Order::Highest,
            limit: 1,
            ..Lookup::default()
        }));
        let mut past = self.as_written(ongoing);
        let records = past.records_of(&lookups)?.into_iter().flat_map(|found| found.items);
        let ids = records.filter(|record| record.end == Timestamp::NEVER).map(|record| IncidentId(record.id));
        whole_incidents(&mut past, ids, names)
    }

    /// The position after which only later changes come.
    pub fn incident_changes_end(&self) -> Result<u64, IndexError> {
        let last =
            |db: &Connection| db.query_row("SELECT position FROM last_change", [], |row| number_in(row, 0));
        self.checked(self.shared.readers.read(last))
    }

    /// An ID that has become part of another incident gives that one. It does not wait for the journal.
    pub fn incident(&self, id: IncidentId, names: &impl Names) -> Result<Option<Incident>, IndexError> {
        Ok(whole_incidents(&mut self.as_written(&[]), [id], names)?.pop())
    }

    fn as_written(&self, ongoing: &[OngoingCongestion]) -> Past {
        Past::new(self.clone(), false, ongoing.to_vec())
    }
}

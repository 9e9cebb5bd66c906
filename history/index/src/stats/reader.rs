//! Reads the statistics of a running collector, a data directory or a backup.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hopscope_journal::is_damage;
use hopscope_journal::readers::{Readers, open_untouched};
use hopscope_model::statistics::Batch;
use hopscope_model::{QueueKey, Span, Timestamp};
use parking_lot::Mutex;
use rusqlite::Connection;

use super::answer::{Answer, answer};
use super::heat_map::{HeatMap, Metric};
use super::peaks::{self, QueuePeak};
use super::plan::Plan;
use super::question::Question;
use super::series::Detail;
use super::slice::{Damaged, KINDS, Scan, Slice, batch_of};
use super::sums::Sums;
use super::upkeep::{bytes_at, limits};
use super::{FILE_NAME, StatsError, WINDOWS, file, floor, seconds, time};
use crate::{HistoryConfig, Reach};

/// Counts take a moment to arrive, so a period does not reach this near to the present unless they have.
const ON_THEIR_WAY: u64 = 20;

#[derive(Clone)]
pub struct StatsReader(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub readers: Readers,
    /// All that this process has found.
    pub damaged: Mutex<Damaged>,
    /// Set when a query could not even list the slices.
    pub needs_repair: AtomicBool,
}

impl StatsReader {
    /// It changes nothing in the directory. One without statistics reads as empty.
    pub fn open(data_dir: &Path) -> Self {
        let readers = Readers::new(data_dir.join(FILE_NAME), open_untouched);
        Self(Arc::new(Shared { readers, damaged: Mutex::default(), needs_repair: false.into() }))
    }

    /// Runs `read` again, without the slices that it found damaged, until it finds no more. Also gives their number.
    fn read<T>(
        &self,
        read: impl Fn(&Connection, &mut Damaged) -> rusqlite::Result<T>,
    ) -> Result<(T, usize), StatsError> {
        let Shared { readers, needs_repair, .. } = &*self.0;
        let mut damaged = Damaged::new();
        let mut without_damage = |db: &Connection| loop {
            let (known, outcome) = (damaged.len(), read(db, &mut damaged)?);
            if damaged.len() == known {
                return Ok(outcome);
            }
        };
        let stored = |db: &Connection| match file::format_of(db)? {
            file::FORMAT => without_damage(db).map(Ok),
            format => Ok(Err(format)),
        };
        let outcome = if readers.path().exists() { readers.read(stored) } else { Ok(Err(0)) };
        let outcome = match outcome
            .inspect_err(|error| _ = needs_repair.fetch_or(is_damage(error), Ordering::Relaxed))?
        {
            Ok(outcome) => outcome,
            Err(0) => without_damage(&file::empty()?)?,
            Err(format) => return Err(StatsError::NewerFormat(format)),
        };
        let count = damaged.len();
        self.0.damaged.lock().extend(damaged);
        Ok((outcome, count))
    }

    pub fn answer(&self, question: &Question, now: Timestamp) -> Result<Answer, StatsError> {
        answer(question, |question| self.sums(question, now))
    }

    pub fn sums(&self, question: &Question, now: Timestamp) -> Result<Sums, StatsError> {
        let (sums, damaged) =
            self.read(|db, damaged| Sums::read(db, question, period(db, question, now, damaged)?, damaged))?;
        Ok(Sums { damaged, ..sums })
    }

    pub fn heat_map(
        &self,
        question: &Question,
        metric: Metric,
        now: Timestamp,
    ) -> Result<HeatMap, StatsError> {
        let (mut map, damaged) = self.read(|db, damaged| {
            HeatMap::read(db, question, metric, period(db, question, now, damaged)?, damaged)
        })?;
        map.period.damaged = damaged;
        Ok(map)
    }

    /// Of every queue, over the whole intervals that the period touches.
    pub fn peaks(
        &self,
        since: Timestamp,
        until: Timestamp,
    ) -> Result<Vec<(QueueKey, QueuePeak)>, StatsError> {
        let start = floor(seconds(since), WINDOWS[0]);
        let period = start..(floor(seconds(until - Span(1)), WINDOWS[0]) + WINDOWS[0]).max(start);
        let read = |db: &Connection, damaged: &mut Damaged| {
            peaks::read(db, &Plan::new(db, period.clone(), u64::MAX, damaged)?, damaged)
        };
        Ok(self.read(read)?.0)
    }

    /// The starts of the intervals that changed after `position`, each with the position of its last change, in
    /// that order. Positions rise for ever.
    pub fn changed_after(&self, position: u64, limit: usize) -> Result<Vec<(u64, Timestamp)>, StatsError> {
        let select = "SELECT max(id), start FROM slices NOT INDEXED WHERE id > ? AND level <= 1 GROUP BY start ORDER BY 1 LIMIT ?";
        let with = [position, limit as u64].map(|number| i64::try_from(number).unwrap_or(i64::MAX));
        let change =
            |row: &rusqlite::Row| Ok((row.get::<_, i64>(0)? as u64, time(row.get::<_, i64>(1)? as u64)));
        Ok(self.read(|db, _| db.prepare_cached(select)?.query_map(with, change)?.collect())?.0)
    }

    /// No change so far has a later position.
    pub fn end(&self) -> Result<u64, StatsError> {
        let select = "SELECT coalesce(max(id), 0) FROM slices WHERE level <= 1";
        Ok(self.read(|db, _| db.query_row(select, [], |row| row.get::<_, i64>(0)))?.0 as u64)
    }

    /// The latest position of a change whose interval is no longer kept.
    pub fn retired_position(&self) -> Result<u64, StatsError> {
        Ok(self.read(|db, _| file::state::<i64>(db, file::RETIRED))?.0.unwrap_or(0) as u64)
    }

    /// All that is kept of an interval of 10 s.
    pub fn interval(&self, start: Timestamp) -> Result<Batch, StatsError> {
        let read = |db: &Connection, damaged: &mut Damaged| {
            let mut slices =
                Slice::select(db, "start = ? AND +level <= 1", [seconds(start) as i64], damaged)?;
            slices.retain(|slice| !damaged.contains(&slice.id));
            let [queues, pairs] = KINDS.map(|kind| Scan::all(kind, Detail::Depth).sum(db, &slices, damaged));
            Ok(batch_of(start, [queues?, pairs?]))
        };
        Ok(self.read(read)?.0)
    }

    /// One for each resolution.
    pub fn reach(&self, config: &HistoryConfig) -> Result<Vec<Reach>, StatsError> {
        let read = |db: &Connection, damaged: &mut Damaged| {
            let reach = |(level, (kind, max_age, max_bytes)): (i64, (&str, Span, u64))| {
                // What is not rolled up yet counts, since it answers for this resolution too.
                let own = "(+level = ?1 OR +level < ?1 AND NOT +rolled_up) ORDER BY start LIMIT 4";
                let oldest =
                    extent(&Slice::select(db, own, [level], damaged)?).map(|extent| time(extent.start));
                Ok(Reach {
                    kind: kind.into(),
                    oldest,
                    bytes: bytes_at(db, level as usize)?,
                    max_bytes,
                    max_age,
                })
            };
            (1..).zip(limits(config)).map(reach).collect()
        };
        Ok(self.read(read)?.0)
    }
}

fn extent(slices: &[Slice]) -> Option<Range<u64>> {
    let extents = slices.iter().filter_map(|slice| slice.observed.extent());
    extents.reduce(|all, one| all.start.min(one.start)..all.end.max(one.end))
}

/// In whole intervals. Without `since`, it is the last stretch for which there are statistics.
fn period(
    db: &Connection,
    question: &Question,
    now: Timestamp,
    damaged: &mut Damaged,
) -> rusqlite::Result<Range<u64>> {
    let [since, until] =
        [question.filters.since, question.filters.until].map(|when| when.map(|it| it.resolve(now)));
    // The interval that holds the present is wanted, and not the one that begins at `until`.
    let end = floor(seconds(until.map_or(now, |until| until - Span(1))), WINDOWS[0]) + WINDOWS[0];
    let within = |range: Range<u64>, order: &str, damaged: &mut Damaged| {
        // The slices of an hour are enough to find the first or last that was observed.
        let hour = format!(
            "SELECT start - start % 3600 FROM slices WHERE start >= ?1 AND start < ?2 ORDER BY start {order} LIMIT 1"
        );
        let condition = format!("start >= ({hour}) AND start < min(?2, ({hour}) + 3600)");
        let with = [floor(range.start, 3600), range.end].map(|second| second as i64);
        Slice::select(db, &condition, with, damaged).map(|slices| extent(&slices))
    };
    let newest = within(0..end, "DESC", damaged)?.map_or(end, |extent| extent.end.min(end));
    let Some(since) = since.map(|since| floor(seconds(since), WINDOWS[0])) else {
        let earliest = newest.saturating_sub(seconds(Timestamp(question.reach.0)));
        let oldest = within(earliest..newest, "ASC", damaged)?.map_or(newest, |extent| extent.start);
        return Ok(oldest.clamp(earliest, newest)..newest);
    };
    let end = if until.is_none() && end - newest <= ON_THEIR_WAY { newest } else { end };
    Ok(since..end.max(since))
}

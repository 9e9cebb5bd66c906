//! Rolls slices up into coarser ones, and removes those that are past their limits.

use std::collections::BTreeMap;

use hopscope_model::{RetentionClock, Span, Timestamp};
use rusqlite::{Connection, Result};

use super::ranges::Ranges;
use super::series::Detail;
use super::slice::{Damaged, Encoded, KINDS, Scan, Slice};
use super::{TOP, WINDOWS, file, floor, seconds};
use crate::HistoryConfig;

/// For each level, the seconds after which a window that has gained nothing is taken to be complete. This goes by
/// when slices were written, so reporters whose clocks disagree do not close each other's windows.
const QUIET: [u64; TOP] = [12, 45, 420];
/// A replay runs too fast for any window to be quiet.
const MAX_OPEN_WINDOWS: usize = 4;
/// Bounds a transaction, and with it the log and the wait of new batches.
const BYTES_AT_ONCE: u64 = 8 << 20;

/// The name, age and bytes of each resolution.
pub fn limits(config: &HistoryConfig) -> [(&'static str, Span, u64); TOP] {
    [
        ("stats_10s", config.stats_10s_max_age, config.stats_10s_max_mib << 20),
        ("stats_5m", config.stats_5m_max_age, config.stats_5m_max_mib << 20),
        ("stats_1h", config.stats_1h_max_age, config.stats_1h_max_mib << 20),
    ]
}

pub fn bytes_at(db: &Connection, level: usize) -> Result<u64> {
    let mut select = db.prepare_cached("SELECT total(bytes) FROM slices WHERE level = ?")?;
    select.query_row([level as i64], |row| Ok(row.get::<_, f64>(0)? as u64))
}

pub struct Upkeep {
    limits: [(&'static str, Span, u64); TOP],
    clocks: [RetentionClock; TOP],
}

/// What one transaction did.
#[derive(Default)]
pub struct Outcome {
    pub retired: u64,
    pub lost: Damaged,
    /// Of all that is kept.
    pub bytes: u64,
    work: u64,
}

impl Outcome {
    pub fn has_more(&self) -> bool {
        self.work >= BYTES_AT_ONCE
    }
}

impl Upkeep {
    pub fn new(config: &HistoryConfig) -> Self {
        Self { limits: limits(config), clocks: Default::default() }
    }

    pub fn run(&mut self, db: &mut Connection, now: Timestamp) -> Result<Outcome> {
        let (db, mut outcome) = (db.transaction()?, Outcome::default());
        for (level, quiet) in QUIET.into_iter().enumerate() {
            let windows = open_windows(&db, level, &mut outcome)?;
            let surplus = windows.len().saturating_sub(MAX_OPEN_WINDOWS);
            for (at, slices) in windows.into_iter().enumerate() {
                let is_quiet = slices.iter().all(|slice| slice.written.abs_diff(seconds(now)) >= quiet);
                if (is_quiet || at < surplus) && !outcome.has_more() {
                    roll_up(&db, slices, now, &mut outcome)?;
                }
            }
        }
        for (at, (_, max_age, max_bytes)) in self.limits.into_iter().enumerate() {
            let cutoff = seconds(self.clocks[at].cutoff(max_age));
            let kept = retire(&db, at + 1, cutoff, max_bytes, now, &mut outcome)?;
            outcome.bytes += kept;
        }
        outcome.lost.iter().try_for_each(|id| Slice::remove(&db, *id))?;
        db.commit().map(|()| outcome)
    }
}

/// The slices that are not rolled up, by the window of the next level. That which grew last comes last.
fn open_windows(db: &Connection, level: usize, outcome: &mut Outcome) -> Result<Vec<Vec<Slice>>> {
    let mut windows = BTreeMap::<_, Vec<_>>::new();
    for slice in Slice::select(db, "level = ? AND rolled_up = 0", [level as i64], &mut outcome.lost)? {
        windows.entry(slice.start / WINDOWS[level + 1]).or_default().push(slice);
    }
    let mut windows = Vec::from_iter(windows.into_values());
    windows.sort_by_key(|slices| slices.iter().map(|slice| slice.id).max());
    Ok(windows)
}

fn roll_up(db: &Connection, mut slices: Vec<Slice>, now: Timestamp, outcome: &mut Outcome) -> Result<()> {
    slices.retain(|slice| !outcome.lost.contains(&slice.id));
    slices.sort_by_key(|slice| (slice.start, slice.id));
    let level = match &mut slices[..] {
        [] => return Ok(()),
        [only] if only.level == 0 => {
            only.level = 1;
            return only.save(db);
        }
        [first, ..] => first.level + 1,
    };
    let (known, detail) = (outcome.lost.len(), if level == 1 { Detail::Depth } else { Detail::Minutes });
    let [queues, pairs] = KINDS.map(|kind| Scan::all(kind, detail).sum(db, &slices, &mut outcome.lost));
    let tables = [queues?, pairs?];
    if outcome.lost.len() > known {
        return roll_up(db, slices, now, outcome);
    }
    let (mut observed, batches) = (Ranges::default(), slices.iter().map(|slice| slice.batches).sum());
    slices.iter().for_each(|slice| observed.merge(&slice.observed));
    Encoded::new(level, floor(slices[0].start, WINDOWS[level]), batches, observed, &tables).add(db, now)?;
    for mut slice in slices {
        outcome.work += slice.bytes;
        if level == 1 {
            Slice::remove(db, slice.id)
        } else {
            slice.is_rolled_up = true;
            slice.save(db)
        }?;
    }
    Ok(())
}

/// Removes the slices of a level that were written first. Returns the bytes that are left.
fn retire(
    db: &Connection,
    level: usize,
    cutoff: u64,
    max_bytes: u64,
    now: Timestamp,
    outcome: &mut Outcome,
) -> Result<u64> {
    let mut bytes = bytes_at(db, level)?;
    while !outcome.has_more() {
        let first =
            "id = (SELECT min(id) FROM (SELECT min(id) AS id FROM slices WHERE level = ?1 AND rolled_up = 0
            UNION ALL SELECT min(id) FROM slices WHERE level = ?1 AND rolled_up = 1))";
        let Some(oldest) = Slice::select(db, first, [level as i64], &mut outcome.lost)?.pop() else { break };
        if bytes <= max_bytes && oldest.written >= cutoff {
            break;
        }
        if !oldest.is_rolled_up {
            let windows = open_windows(db, level, outcome)?;
            let window = windows.into_iter().find(|slices| slices.iter().any(|slice| slice.id == oldest.id));
            roll_up(db, window.unwrap_or_default(), now, outcome)?;
        }
        Slice::remove(db, oldest.id)?;
        if level == 1 {
            file::save_state(db, file::RETIRED, oldest.id)?;
        }
        (bytes, outcome.work) = (bytes.saturating_sub(oldest.bytes), outcome.work + oldest.bytes);
        outcome.retired += 1;
    }
    Ok(bytes)
}

//! Covers a period with the coarsest slices that fit in it.

use std::cmp::Reverse;
use std::ops::Range;

use rusqlite::{Connection, Result};

use super::ranges::Ranges;
use super::slice::{Damaged, Slice};
use super::{TOP, WINDOWS, floor};

#[derive(Default)]
pub struct Plan {
    /// In order of time. No batch is in two of them.
    pub slices: Vec<Slice>,
    /// Wider than what was asked for, if only coarse slices are left at an end.
    pub period: Range<u64>,
    pub observed: Ranges,
    /// The seconds of the coarsest slice.
    pub resolution: u64,
}

impl Plan {
    /// It takes a slice of more than `step` seconds only where finer ones are gone.
    pub fn new(db: &Connection, period: Range<u64>, step: u64, damaged: &mut Damaged) -> Result<Self> {
        let hours = [floor(period.start, WINDOWS[TOP]), period.end.next_multiple_of(WINDOWS[TOP])];
        let in_hours = "start >= ? AND start < ? ORDER BY start";
        let mut all = Slice::select(db, in_hours, hours.map(|hour| hour as i64), damaged)?;
        all.retain(|slice| !damaged.contains(&slice.id));
        let mut chosen = Vec::new();
        choose(&all, TOP, &period, step, &mut chosen);
        chosen.sort_by_key(|slice| (slice.start, Reverse(slice.level)));

        let mut plan = Self { period, resolution: WINDOWS[0], ..Self::default() };
        for slice in chosen {
            plan.observed.merge(&slice.observed);
            plan.resolution = plan.resolution.max(WINDOWS[slice.level]);
            plan.slices.push(slice.clone());
        }
        if let Some(extent) = plan.observed.extent() {
            plan.period = plan.period.start.min(extent.start)..plan.period.end.max(extent.end);
        }
        Ok(plan)
    }
}

/// Chooses for each window of a level between its own slices and finer ones. Returns how many batches are still to
/// be had from this level down, within the period or not.
fn choose<'a>(
    all: &'a [Slice],
    level: usize,
    period: &Range<u64>,
    step: u64,
    chosen: &mut Vec<&'a Slice>,
) -> u64 {
    let overlaps = |slice: &&Slice| {
        slice.observed.runs().any(|run| run.start.max(period.start) < run.end.min(period.end))
    };
    let fits = |slice: &Slice| {
        let is_within = slice.observed.runs().all(|run| period.start <= run.start && run.end <= period.end);
        is_within && WINDOWS[slice.level] <= step
    };
    let mut batches = 0;
    for window in all.chunk_by(|one, next| one.start / WINDOWS[level] == next.start / WINDOWS[level]) {
        let own =
            window.iter().filter(|slice| slice.level == level || slice.level < level && !slice.is_rolled_up);
        let (before, in_own) = (chosen.len(), own.clone().map(|slice| slice.batches).sum());
        let in_finer = if level > 1 { choose(window, level - 1, period, step, chosen) } else { 0 };
        if in_own > in_finer || in_own == in_finer && own.clone().filter(overlaps).all(fits) {
            chosen.truncate(before);
            chosen.extend(own.filter(overlaps));
        }
        batches += in_finer.max(in_own);
    }
    batches
}

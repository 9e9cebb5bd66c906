//! What a map shows of a period: where each port led, and the worst of each queue.

use hashbrown::HashMap;
use hopscope_model::QueueKey;
use rusqlite::{Connection, Result};

use super::plan::Plan;
use super::series::Detail;
use super::slice::{Damaged, Kind, Scan, queue_of};

#[derive(Clone, Copy, Debug, Default)]
pub struct QueuePeak {
    pub depth: Option<u32>,
    pub drops: u64,
    pub next_node: Option<u32>,
    /// Some path began with it.
    pub is_first: bool,
    /// Some path ended with it.
    pub is_last: bool,
}

pub(super) fn read(
    db: &Connection,
    plan: &Plan,
    damaged: &mut Damaged,
) -> Result<Vec<(QueueKey, QueuePeak)>> {
    let mut peaks = HashMap::<_, QueuePeak>::new();
    Scan::all(Kind::Queues, Detail::Depth).run(db, &plan.slices, damaged, &mut |key, series| {
        let (peak, stats) = (peaks.entry(key).or_default(), series.stats);
        *peak = QueuePeak {
            depth: peak.depth.max(stats.depth.max()),
            drops: peak.drops.saturating_add(stats.drops),
            next_node: stats.next_node.or(peak.next_node),
            is_first: peak.is_first || stats.is_first,
            is_last: peak.is_last || stats.is_last,
        };
    })?;
    Ok(peaks.into_iter().map(|(key, peak)| (queue_of(key), peak)).collect())
}

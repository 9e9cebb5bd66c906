//! Packs rows into records. Each record stands alone, so that the loss of one spoils no other.

use hopscope_model::Timestamp;
use hopscope_model::statistics::{PairStats, QueueStats};
use hopscope_wire::record::MAX_STATISTICS_LEN;

use super::table::{Row, Table};
use crate::outbox::Outbox;

/// Takes rows out of the table until about `most` records are sent, or none is left.
pub fn send(table: &mut Table, most: u64, outbox: &mut Outbox) {
    let (time, limit, mut bytes) = (table.until, outbox.statistics.saturating_add(most), Vec::new());
    while outbox.statistics < limit
        && let Some(row) = table.pop()
    {
        pack(time, row, &mut bytes, outbox);
    }
    if !bytes.is_empty() {
        outbox.append_statistics(time, &bytes);
    }
}

/// Rows add up, so one that no record holds goes as several.
fn pack(time: Timestamp, mut row: Row, bytes: &mut Vec<u8>, outbox: &mut Outbox) {
    let before = bytes.len();
    match &row {
        Row::Queue(key, stats) => stats.encode_row(*key, bytes),
        Row::Pair(key, stats) => stats.encode_row(*key, bytes),
    }
    if bytes.len() - before > MAX_STATISTICS_LEN {
        bytes.truncate(before);
        let rest = match &mut row {
            Row::Queue(key, QueueStats { hop_latency, depth, .. }) => {
                let (hop_latency, depth) = (hop_latency.split_off_half(), depth.split_off_half());
                Row::Queue(*key, QueueStats { hop_latency, depth, ..QueueStats::default() })
            }
            Row::Pair(key, PairStats { path_latency, .. }) => Row::Pair(
                *key,
                PairStats { path_latency: path_latency.split_off_half(), ..PairStats::default() },
            ),
        };
        [row, rest].into_iter().for_each(|part| pack(time, part, bytes, outbox));
    } else if bytes.len() > MAX_STATISTICS_LEN {
        outbox.append_statistics(time, bytes.drain(..before).as_slice());
    }
}

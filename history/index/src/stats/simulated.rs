//! Statistics of a busy network, for benchmarks of the store.

use std::path::Path;

use hopscope_model::statistics::{Batch, Histogram, INTERVAL, NodePair, PairStats, QueueStats};
use hopscope_model::{LinkKey, Span, Timestamp};

use super::{StatsError, StatsStore};
use crate::HistoryConfig;

/// The mean of each queue and pair in an interval.
const PACKETS: f64 = 10_000.0;

/// Stores `length` from `start` on of a fat-tree of 20 switches, whose 80 queues and 64 pairs are always busy.
pub fn fill(
    data_dir: &Path,
    config: &HistoryConfig,
    start: Timestamp,
    length: Span,
) -> Result<(), StatsError> {
    let (store, mut random) = (StatsStore::open(data_dir, config, true)?, fastrand::Rng::with_seed(start.0));
    store.wait_for_room();
    for interval in 0..length.0 / INTERVAL.0 {
        store.submit(vec![fat_tree(start + INTERVAL.times(interval), &mut random)], None);
    }
    store.flush()
}

/// Edge switches are 101 to 108, aggregation switches 201 to 208 and core switches 301 to 304.
pub fn fat_tree(time: Timestamp, random: &mut fastrand::Rng) -> Batch {
    let mut batch = Batch::new(time);
    let neighbours = |node: u32, port: u32| match (node / 100, node % 100 - 1, port) {
        (1, _, 0 | 1) => None,
        (1, edge, _) => Some(201 + edge / 2 * 2 + port % 2),
        (2, aggregation, 0 | 1) => Some(101 + aggregation / 2 * 2 + port),
        (2, aggregation, _) => Some(301 + aggregation % 2 * 2 + port % 2),
        (_, core, _) => Some(201 + 2 * port + core / 2),
    };
    for (node, port) in
        (101..=108).chain(201..=208).chain(301..=304).flat_map(|node| (0..4).map(move |port| (node, port)))
    {
        // One queue in a hundred is congested, and waits a hundred times as long.
        let wait = if random.u8(..100) == 0 { 30_000.0 } else { 300.0 } * (0.5 + random.f64());
        let (hop_latency, next_node) = (queueing(600, wait, random), neighbours(node, port));
        let stats = QueueStats {
            packets: hop_latency.count(),
            bytes: hop_latency.count() * 900 + random.u64(..50_000),
            drops: if wait > 40_000.0 { random.u64(..100) } else { 0 },
            depth: queueing(0, wait / 60.0, random),
            hop_latency,
            next_node,
            is_first: node < 200,
            is_last: next_node.is_none(),
            ..QueueStats::default()
        };
        batch.queues.insert(LinkKey::new(node, Some(port as u16 + 1)).queue(0), stats);
    }
    for pair in (101..=108).flat_map(|first| (101..=108).map(move |last| NodePair { first, last })) {
        let path_latency = queueing(3000, 1500.0 * (0.5 + random.f64()), random);
        batch.pairs.insert(pair, PairStats { packets: path_latency.count(), drops: 0, path_latency });
    }
    batch
}

/// `least` plus an exponential wait, with the noise that counting has.
fn queueing(least: u32, mean_wait: f64, random: &mut fastrand::Rng) -> Histogram {
    let (mut histogram, mut beyond) = (Histogram::default(), PACKETS);
    for bucket in Histogram::bucket_of(least)..Histogram::BUCKETS {
        let (low, high) = Histogram::bounds(bucket).into_inner();
        let rest = PACKETS * (-f64::from(high - least + 1) / mean_wait).exp();
        let (mean, noise) = (beyond - rest, 2.45 * (random.f64() - random.f64()));
        let count = mean + if mean > 1.0 { noise * mean.sqrt() } else { 0.0 } + random.f64();
        histogram.add_many(random.u32(low.max(least)..=high), count as u64);
        beyond = rest;
        if beyond < 0.01 {
            break;
        }
    }
    histogram
}

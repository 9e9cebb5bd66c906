//! The statistics since the start, as Prometheus histograms.

use std::collections::BTreeMap;

use hopscope_model::statistics::{Batch, Histogram, LATENCY_BOUNDS};

use super::Families;

/// Further ports are counted under their node alone, and further nodes and pairs without labels. Sums stay whole.
const MAX_PORTS: usize = 256;
const MAX_NODES: usize = 256;
const MAX_PAIRS: usize = 256;
const DEPTH_BOUNDS: [u32; 10] = [0, 10, 30, 100, 300, 1000, 10_000, 100_000, 1_000_000, 10_000_000];

#[derive(Clone, Default)]
pub struct StatisticsMetrics {
    /// By node and port.
    hops: BTreeMap<(Option<u32>, Option<u16>), Hops>,
    /// By first and last node.
    paths: BTreeMap<Option<(u32, u32)>, Buckets>,
}

#[derive(Clone, Default)]
struct Hops {
    packets: u64,
    bytes: u64,
    latency: Buckets,
    depth: Buckets,
}

#[derive(Clone, Default)]
struct Buckets {
    /// One for each bound, and one for what is above all. Empty while nothing was reported.
    counts: Vec<u64>,
    sum: u128,
}

impl Buckets {
    fn add(&mut self, histogram: &Histogram, bounds: &[u32]) {
        if !histogram.is_empty() {
            self.counts.resize(bounds.len() + 1, 0);
            histogram.add_to_classes(bounds, &mut self.counts);
            self.sum = self.sum.saturating_add(histogram.sum());
        }
    }

    fn export(
        &self,
        (name, help): (&str, &str),
        labels: &super::Labels,
        bounds: &[u32],
        unit: f64,
        families: &mut Families,
    ) {
        if !self.counts.is_empty() {
            let bounds = bounds.iter().map(|bound| f64::from(*bound) / unit);
            families.histogram(name, help, labels, bounds, &self.counts, self.sum as f64 / unit);
        }
    }
}

impl StatisticsMetrics {
    pub fn observe(&mut self, batch: &Batch) {
        for (queue, stats) in &batch.queues {
            let (node, port) = (Some(queue.link().node_id()), queue.link().egress_port());
            let key = [((node, port), MAX_PORTS), ((node, None), MAX_PORTS + MAX_NODES)]
                .into_iter()
                .find(|(key, limit)| self.hops.len() < *limit || self.hops.contains_key(key));
            let hops = self.hops.entry(key.unwrap_or_default().0).or_default();
            hops.packets = hops.packets.saturating_add(stats.packets);
            hops.bytes = hops.bytes.saturating_add(stats.bytes);
            hops.latency.add(&stats.hop_latency, &LATENCY_BOUNDS);
            hops.depth.add(&stats.depth, &DEPTH_BOUNDS);
        }
        for (pair, stats) in batch.pairs.iter().filter(|(_, stats)| !stats.path_latency.is_empty()) {
            let key = Some((pair.first, pair.last));
            let key = key.filter(|_| self.paths.len() < MAX_PAIRS || self.paths.contains_key(&key));
            self.paths.entry(key).or_default().add(&stats.path_latency, &LATENCY_BOUNDS);
        }
    }

    pub(crate) fn add_metrics(&self, families: &mut Families) {
        for ((node, port), hops) in &self.hops {
            let labels = [("node_id", *node), ("egress_port", port.map(u32::from))];
            let labels: Vec<_> =
                labels.iter().filter_map(|(name, it)| Some((*name, (*it)?.to_string()))).collect();
            families.counter("hop_packets", "Reported packets that left by the port", &labels, hops.packets);
            families.counter("hop_bytes", "The IP lengths of those packets", &labels, hops.bytes);
            let latency = ("hop_latency_seconds", "Time that reported packets spent in the node");
            hops.latency.export(latency, &labels, &LATENCY_BOUNDS, 1e9, families);
            let depth = ("hop_queue_depth", "Queue depth that reported packets met, in the device's units");
            hops.depth.export(depth, &labels, &DEPTH_BOUNDS, 1.0, families);
        }
        for (pair, buckets) in &self.paths {
            let ends = pair.iter().flat_map(|(first, last)| [("src_node_id", first), ("dst_node_id", last)]);
            let labels: Vec<_> = ends.map(|(name, node)| (name, node.to_string())).collect();
            let latency = ("path_latency_seconds", "Sum of the hop latencies of reported packets");
            buckets.export(latency, &labels, &LATENCY_BOUNDS, 1e9, families);
        }
    }
}

#[cfg(test)]
mod tests {
    use hopscope_model::LinkKey;
    use hopscope_model::statistics::{NodePair, PairStats, QueueStats};

    use super::*;

    #[test]
    fn a_large_network_has_a_bounded_number_of_series_that_still_count_every_packet() {
        let (mut batch, mut metrics, mut families) = <(Batch, StatisticsMetrics, Families)>::default();
        let values: Histogram = [1000, 70_000].into_iter().collect();
        for (node, other) in (0..1000).flat_map(|node| (0..4).map(move |other| (node, other))) {
            let stats = QueueStats { packets: 2, hop_latency: values.clone(), ..QueueStats::default() };
            batch.queues.insert(LinkKey::new(node, Some(other)).queue(0), stats);
            let stats = PairStats { path_latency: values.clone(), ..PairStats::default() };
            batch.pairs.insert(NodePair { first: node, last: other.into() }, stats);
        }
        (0..2).for_each(|_| metrics.observe(&batch));
        metrics.add_metrics(&mut families);
        let text = families.into_text();
        for (name, series) in [("hop_latency_seconds", 513), ("path_latency_seconds", 257)] {
            let lines = text.lines().filter(|line| line.starts_with(&format!("hopscope_{name}_count")));
            let counts: Vec<u64> =
                lines.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect();
            assert_eq!((counts.len(), counts.iter().sum()), (series, 16_000));
        }
        assert!(!text.contains("hop_queue_depth"), "a depth that was not reported is not zero");
    }
}

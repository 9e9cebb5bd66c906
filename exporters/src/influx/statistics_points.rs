//! The measurements that statistics become. Their names, tags and fields are public: add, never change.
//!
//! A point holds all of its interval so far, and replaces the one that held less.

use hopscope_model::statistics::{Batch, Histogram, LATENCY_BOUNDS, QueueStats, UNKNOWN_QUEUE};
use hopscope_model::{LinkKey, Names, PlaceNames};

use super::line::Lines;

const HOP_LATENCY: [&str; 5] =
    ["hop_latency_p50", "hop_latency_p99", "hop_latency_p999", "hop_latency_max", "hop_latency_mean"];
const DEPTH: [&str; 5] = ["depth_p50", "depth_p99", "depth_p999", "depth_max", "depth_mean"];
const PATH_LATENCY: [&str; 5] =
    ["path_latency_p50", "path_latency_p99", "path_latency_p999", "path_latency_max", "path_latency_mean"];

/// The coarsest come first, so that they get the series where there are too few for all. Returns how many got none.
pub fn write(lines: &mut Lines, batch: &Batch, names: &dyn Names) -> u64 {
    let mut omitted = 0;
    let mut finish = |lines: &mut Lines, write_fields: &dyn Fn(&mut Lines) -> &mut Lines| {
        if lines.admit_statistics() {
            write_fields(lines).end(batch.start.0);
        } else {
            omitted += 1;
        }
    };
    let names_of = |link: LinkKey| PlaceNames::of(link.node_id(), link.egress_port(), names);
    for (node_id, stats) in batch.sums_by(|queue| queue.link().node_id()) {
        finish(lines.begin("node_statistics").tag("node_id", Some(node_id)), &|it| {
            write_hops(it, &stats).node_label(node_id, names)
        });
        if !stats.hop_latency.is_empty() {
            lines.begin("node_latency_statistics").tag("node_id", Some(node_id));
            finish(lines, &|it| write_classes(it, &stats.hop_latency));
        }
    }
    for (link, stats) in batch.ports() {
        lines
            .begin("port_statistics")
            .tag("egress_port", link.egress_port())
            .tag("node_id", Some(link.node_id()));
        finish(lines, &|it| {
            write_hops(it, &stats)
                .integer_if_known("next_node_id", stats.next_node)
                .place_names(names_of(link))
        });
    }
    for (queue, stats) in &batch.queues {
        lines
            .begin("queue_statistics")
            .tag("egress_port", queue.link().egress_port())
            .tag("node_id", Some(queue.link().node_id()))
            .tag("queue_id", Some(queue.queue_id()).filter(|id| *id != UNKNOWN_QUEUE));
        finish(lines, &|it| write_hops(it, stats).place_names(names_of(queue.link())));
    }
    for (pair, stats) in &batch.pairs {
        lines
            .begin("pair_statistics")
            .tag("dst_node_id", Some(pair.last))
            .tag("src_node_id", Some(pair.first));
        finish(lines, &|it| {
            it.integer("packets", stats.packets).integer("drops", stats.drops);
            write_percentiles(it, PATH_LATENCY, &stats.path_latency)
        });
    }
    omitted
}

fn write_hops<'a>(lines: &'a mut Lines, stats: &QueueStats) -> &'a mut Lines {
    lines.integer("packets", stats.packets).integer("bytes", stats.bytes).integer("drops", stats.drops);
    write_percentiles(lines, HOP_LATENCY, &stats.hop_latency);
    write_percentiles(lines, DEPTH, &stats.depth)
}

fn write_percentiles<'a>(lines: &'a mut Lines, names: [&str; 5], values: &Histogram) -> &'a mut Lines {
    for (name, share) in names.iter().zip([0.5, 0.99, 0.999, 1.0]) {
        lines.integer_if_known(name, values.quantile(share));
    }
    lines.float(names[4], values.mean().unwrap_or(f64::NAN))
}

fn write_classes<'a>(lines: &'a mut Lines, latencies: &Histogram) -> &'a mut Lines {
    let mut counts = [0; LATENCY_BOUNDS.len() + 1];
    latencies.add_to_classes(&LATENCY_BOUNDS, &mut counts);
    for (bound, count) in LATENCY_BOUNDS.iter().zip(counts) {
        lines.integer(&format!("up_to_{bound}"), count);
    }
    lines.integer("longer", counts[LATENCY_BOUNDS.len()])
}

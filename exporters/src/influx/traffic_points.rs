//! The measurements that traffic becomes. Their names, tags and fields are public: add, never change.

use std::sync::Arc;

use hopscope_sketches::{PortRate, Rank, TrafficReport};

use super::line::{Lines, spread};
use super::series::Series;

/// Flows and sources are fields. Their place in the list is the tag, so this bounds the series.
const RANKS: usize = 20;

pub fn traffic_points(collector: &str, series: Arc<Series>, report: &TrafficReport) -> Vec<String> {
    let mut lines = Lines::bounded(collector, series);
    write(&mut lines, report);
    lines.finish().lines().map(str::to_owned).collect()
}

fn write(lines: &mut Lines, report: &TrafficReport) {
    let (summary, epoch) = (&report.summary, &report.summary.epoch);
    // A collector that restarts within an epoch answers twice for it, and neither part may replace the other.
    let part = if epoch.interrupted { summary.bytes } else { 0 };
    let time = if epoch.interrupted { spread(epoch.end.0, part) } else { epoch.end.0 };
    let end = |lines: &mut Lines| {
        lines.integer("partial", epoch.partial).string("basis", summary.basis.name()).end(time)
    };
    let seconds = epoch.end.since(epoch.start).0 as f64 / 1e9;
    end(lines
        .begin("traffic")
        .integer("packets", summary.packets)
        .integer("bytes", summary.bytes)
        .float("packets_per_second", summary.packets as f64 / seconds)
        .float("bits_per_second", 8.0 * summary.bytes as f64 / seconds)
        .integer("flows", summary.flows)
        .integer("flows_error", summary.flows_error)
        .float("entropy", summary.entropy)
        .float("entropy_error", summary.entropy_error)
        .integer("sampled_one_in", summary.sampled_one_in)
        .integer("interrupted", epoch.interrupted)
        .integer("reporters", epoch.reporters)
        .integer("reporters_expected", epoch.reporters_expected));

    let mut hitters = report.heavy_hitters.clone();
    for (order, name) in [(Rank::Packets, "packets"), (Rank::Bytes, "bytes")] {
        order.sort(&mut hitters);
        for (rank, hitter) in (1..=RANKS).zip(&hitters) {
            lines
                .begin("heavy_hitter")
                .tag("rank", Some(rank))
                .text_tag("ranked_by", name)
                .string("flow", hitter.flow)
                .end_names(&hitter.names);
            lines.integer("packets", hitter.packets).integer("packets_error", hitter.packets_error);
            end(lines.integer("bytes", hitter.bytes).integer("bytes_error", hitter.bytes_error));
        }
    }
    for (rank, change) in (1..=RANKS).zip(&report.heavy_changes) {
        lines
            .begin("heavy_change")
            .tag("rank", Some(rank))
            .string("flow", change.flow)
            .end_names(&change.names);
        lines.float("change", change.change as f64).integer("change_error", change.change_error);
        end(lines.integer("packets", change.packets).integer("previous_packets", change.previous_packets));
    }
    for (rank, spreader) in (1..=RANKS).zip(&report.superspreaders) {
        lines.begin("superspreader").tag("rank", Some(rank)).string("src_ip", spreader.src_ip);
        lines.string_if_known("src_name", spreader.src_name.as_ref());
        lines.integer_if_known("vlan", spreader.vlan).integer_if_known("vni", spreader.vni);
        lines.integer("destinations", spreader.destinations);
        end(lines.integer("destinations_error", spreader.destinations_error));
    }
    for class in &report.flow_sizes {
        lines.begin("flow_size").tag("min_packets", Some(class.min_packets));
        end(lines.integer("flows", class.flows).integer("flows_error", class.flows_error));
    }
    for (number, port) in (0..).zip(&report.ports) {
        write_port(lines, port).integer("partial", epoch.partial).string("basis", summary.basis.name());
        lines.end_bounded(time, part.wrapping_add(number));
    }
}

fn write_port<'a>(lines: &'a mut Lines, port: &PortRate) -> &'a mut Lines {
    lines
        .begin(if port.queue_id.is_some() { "queue_rate" } else { "port_rate" })
        .tag("egress_port", port.egress_port)
        .tag("node_id", Some(port.node_id))
        .tag("queue_id", port.queue_id)
        .place_names(port.names.clone())
        .integer("packets", port.packets)
        .integer("bytes", port.bytes)
        .float("packets_per_second", port.packets_per_second.unwrap_or(f64::NAN))
        .float("bits_per_second", port.bits_per_second.unwrap_or(f64::NAN))
}

//! The measurements that events become. Their names, tags and fields are public: add, never change.
//!
//! Nothing of a flow is a tag, so the number of series follows the size of the network alone.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use hopscope_journal::Entry;
use hopscope_model::{
    Basis, Blame, Body, Counted, Counts, Culprit, CulpritGroup, EventType, FlowKey, Nameable, Names, Path,
    PathHop, Reading, Reason, UNKNOWN_HOP, UNKNOWN_PRIORITY, hole_at, is_unordered, ordered_part,
};

use super::line::Lines;

/// More than the hops of any path, so that each sum of paths has a number of its own.
const NUMBERS_PER_PATH: u64 = 64;

pub fn write_event(lines: &mut Lines, entry: &Entry, names: &dyn Names) {
    let (event, body) = (&entry.event, &entry.event.body);
    // For queues and links, which are many, a tag would multiply the series.
    let reason_is_tag =
        matches!(body.event_type(), EventType::FlowPath | EventType::FlowLatency | EventType::HopLatency);

    // Tags are in alphabetical order, which spares the server sorting them.
    lines.begin(body.event_type().name());
    if let Body::Drop { name, .. } = body {
        lines.text_tag("drop_reason", name);
    }
    lines
        .tag("egress_port", body.link().and_then(|link| link.egress_port()))
        .tag("late", late(entry))
        .tag("node_id", body.node_id())
        .tag("queue_id", body.queue().map(|queue| queue.queue_id()));
    if reason_is_tag {
        lines.text_tag("reason", event.reason.name());
    } else {
        lines.string("reason", event.reason.name());
    }

    lines.string("id", event.id).integer("time_ns", event.time.0);
    if let Some(flow) = body.flow() {
        write_flow(lines, flow);
    }
    if let Some(Reading { value, previous }) = body.reading() {
        lines.integer("value", value).integer_if_known("previous", previous);
    }
    // No `..` here, so that a new field cannot be forgotten. Those named `_` were written above.
    match body {
        Body::FlowPath { flow: _, path, previous, sets } => {
            for (name, id) in [("path_set", sets.current), ("previous_path_set", sets.previous)] {
                id.into_iter().for_each(|id| _ = lines.string(name, id));
            }
            lines
                .integer("hops", path.len() as u64)
                .integer_if_known("hole_at", hole_at(ordered_part(path)).map(|at| at as u64));
            write_path(lines, ["path", "egress_ports"], ordered_part(path));
            if is_unordered(path) {
                write_path(lines, ["switches", "switch_ports"], path);
            }
            if let Some(previous) = previous {
                write_path(lines, ["previous_path", "previous_egress_ports"], ordered_part(previous));
            }
        }
        Body::HopLatency { flow: _, node_id: _, hop, egress_port: _, reading: _ } => {
            lines.integer_if_known("hop", Some(*hop).filter(|hop| *hop != UNKNOWN_HOP));
        }
        Body::Congestion { queue: _, peak, duration, flows, blame } => {
            write_episode(lines, *peak, duration.0, flows, blame)
        }
        Body::QueueOccupancy { queue: _, reading: _, congestion } => {
            if let Some(so_far) = congestion {
                write_episode(lines, so_far.peak, so_far.duration, &so_far.flows, &so_far.blame);
            }
        }
        Body::Drop { flow: _, link: _, queue_id: _, code, name: _ } => {
            lines.integer("drop_code", *code);
        }
        Body::PathSet(set) => {
            lines.string("path_set", set.id).integer("member_count", set.members.len() as u64);
            lines.integer("reports", set.reports()).integer("unlisted_reports", set.unlisted);
        }
        Body::DeadLink(dead) => {
            lines.integer_if_known("next_node_id", dead.edge.to).integer("last_seen_ns", dead.last_seen.0);
            lines.integer("suspects", dead.suspects.len() as u64).integer("flow_count", dead.flow_count);
            lines.string("flows", joined(&dead.flows, ", ", |flow, f| flow.fmt(f)));
        }
        Body::Counts(counts) => write_counts(lines, counts),
        Body::FlowLatency { flow: _, reading: _ }
        | Body::QueueCongestion { queue: _, reading: _ }
        | Body::LinkUtilization { link: _, reading: _ } => {}
    }
    lines.event_names(event.names(names));
    match body.node_id() {
        Some(_) => lines.end_bounded(point_time(entry), event.id.serial),
        None => lines.end(point_time(entry)),
    }
    if let Body::PathSet(set) = body
        && event.reason != Reason::Expired
    {
        // A member's number makes its series, so that sets share them.
        for (number, (member, share)) in set.shares().enumerate() {
            lines.begin("path_member").tag("late", late(entry)).tag("member", Some(number));
            write_path(lines.string("path_set", set.id), ["path", "egress_ports"], &member.path);
            lines.float("share", share.into()).integer("reports", member.reports);
            lines.integer_if_known("latency", member.latency).end(point_time(entry));
        }
    }
}

fn write_episode(lines: &mut Lines, peak: u32, duration: u64, flows: &[FlowKey], blame: &Blame) {
    let Blame { culprits, culprit_groups, evidence } = blame;
    // `duration` is a keyword of InfluxQL.
    lines.integer("peak", peak).integer("duration_ns", duration);
    lines
        .integer("flow_count", flows.len() as u64)
        .string("flows", joined(flows, ", ", |flow, f| flow.fmt(f)));
    if let Some(top) = culprits.0.first() {
        let show = |it: &Culprit, f: &mut fmt::Formatter<'_>| write!(f, "{} {}", it.share, it.flow);
        lines.string("top_culprit", top.flow).integer("top_culprit_permille", top.share.0 / 10);
        lines.string("culprits", joined(&culprits.0, ", ", show));
    }
    if !culprit_groups.is_empty() {
        let show = |it: &CulpritGroup, f: &mut fmt::Formatter<'_>| write!(f, "{} {}", it.share, it.group);
        lines.string("culprit_groups", joined(culprit_groups, ", ", show));
    }
    if let Some(evidence) = evidence {
        let basis = if evidence.basis == Basis::Standing { "standing" } else { "filling" };
        lines
            .string("basis", basis)
            .integer("reports", evidence.reports)
            .integer_if_known("sampling", evidence.sampling);
    }
}

fn write_counts(lines: &mut Lines, Counts { duration, of }: &Counts) {
    lines.integer("duration_ns", duration.0);
    match of {
        Counted::Flow { flow: _, counts, marks } => {
            counts.named().into_iter().for_each(|(name, count)| _ = lines.integer(name, count));
            if let Some(most) = marks.first() {
                lines
                    .integer("marking_node_id", most.node_id)
                    .integer_if_known("marking_egress_port", most.egress_port);
                lines
                    .integer_if_known("marking_queue_id", most.queue_id)
                    .integer("marked_there", most.ecn_marked);
            }
        }
        Counted::Marks(marks) => _ = lines.integer("ecn_marked", marks.ecn_marked),
        &Counted::Pauses { port, priority, pauses, quanta } => {
            lines.string("direction", port.direction().name()).integer("pauses", pauses);
            if priority != UNKNOWN_PRIORITY {
                lines.integer("priority", priority).integer("pause_quanta", quanta);
            }
            port.mac().into_iter().for_each(|mac| _ = lines.string("mac", mac));
        }
    }
}

pub fn write_flow(lines: &mut Lines, flow: &FlowKey) {
    lines
        .string("flow", flow)
        .string("src_ip", flow.src_ip())
        .string("dst_ip", flow.dst_ip())
        .integer("protocol", flow.protocol())
        .integer("src_port", flow.src_port())
        .integer("dst_port", flow.dst_port())
        .integer_if_known("vlan", flow.vlan())
        .integer_if_known("vni", flow.vni())
        .integer_if_known("qp", flow.qp());
}

fn write_path(lines: &mut Lines, [nodes, ports]: [&str; 2], path: &[PathHop]) {
    lines.string(nodes, joined(path, ",", |hop, f| hop.node_id.fmt(f)));
    if path.iter().any(|hop| hop.egress_port().is_some()) {
        let port = |hop: &PathHop, f: &mut fmt::Formatter<'_>| match hop.egress_port() {
            Some(port) => port.fmt(f),
            None => f.write_str("-"),
        };
        lines.string(ports, joined(path, ",", port));
    }
}

pub(super) fn joined<T>(
    items: &[T],
    separator: &str,
    show: impl Fn(&T, &mut fmt::Formatter<'_>) -> fmt::Result,
) -> impl Display {
    fmt::from_fn(move |f| {
        items.iter().enumerate().try_for_each(|(at, item)| {
            f.write_str(if at == 0 { "" } else { separator })?;
            show(item, f)
        })
    })
}

fn point_time(entry: &Entry) -> u64 {
    entry.event.time.0.saturating_add(entry.offset.nanos)
}

fn late(entry: &Entry) -> Option<u8> {
    entry.offset.late.then_some(1)
}

fn paths_in_use(entry: &Entry) -> impl Iterator<Item = &Path> {
    let (own, members) = match &entry.event.body {
        _ if entry.event.reason == Reason::Expired => (None, &[][..]),
        Body::FlowPath { path, .. } => (Some(path), &[][..]),
        Body::PathSet(set) => (None, &set.members[..]),
        _ => (None, &[][..]),
    };
    own.into_iter().chain(members.iter().map(|member| &member.path))
}

/// Sums the paths of one journal row by node and by edge, for each second.
///
/// A row is the same at every retry, however batches are cut. Each sum takes the time of its first
/// path, which no other path has, so sums do not overwrite each other.
pub fn write_topology(lines: &mut Lines, row: &[Entry], names: &dyn Names) {
    let (mut nodes, mut edges) = (BTreeMap::new(), BTreeMap::new());
    for (entry, path) in row.iter().flat_map(|entry| paths_in_use(entry).map(move |path| (entry, path))) {
        let second = entry.event.time.0 / 1_000_000_000;
        let number = |at: u64| entry.event.id.serial.wrapping_mul(NUMBERS_PER_PATH).wrapping_add(at);
        for (at, hop) in (0..).zip(path) {
            nodes.entry((second, hop.node_id)).or_insert((entry, number(at), 0u64)).2 += 1;
        }
        for (at, [from, to]) in
            (0..).zip(path.array_windows()).filter(|(_, [from, _])| !from.is_before_hole())
        {
            let edge = (second, from.node_id, from.egress_port(), to.node_id);
            edges.entry(edge).or_insert((entry, number(at), 0u64)).2 += 1;
        }
    }
    for ((_, node_id), (first, number, paths)) in nodes {
        lines.begin("path_node").tag("late", late(first)).tag("node_id", Some(node_id));
        lines.integer("paths", paths).node_label(node_id, names).end_bounded(point_time(first), number);
    }
    for ((_, source, egress_port, target), (first, number, paths)) in edges {
        lines
            .begin("path_edge")
            .tag("egress_port", egress_port)
            .text_tag("id", &format!("{source}-{target}"));
        lines.tag("late", late(first)).tag("source", Some(source)).tag("target", Some(target));
        lines.integer("paths", paths).end_bounded(point_time(first), number);
    }
}

//! Events to export.

use std::ops::Range;

use hopscope_model::*;

pub const NOON: u64 = 1_767_614_400_000_000_000;

pub fn event(serial: u64, time: u64, reason: Reason, body: Body) -> Event {
    let id = EventId { digest: serial.wrapping_mul(0x9e37_79b9_7f4a_7c15), serial };
    Event { id, time: Timestamp(time), reason, body }
}

pub fn flow(number: u64) -> FlowKey {
    FlowKey::v4((0x0a00_0000 + number as u32).into(), [192, 0, 2, 9].into(), 17, 4000, 80)
}

/// Latencies of `flows` flows in turn at one node, all in one nanosecond, each valued at its serial.
pub fn tied(serials: Range<u64>, flows: u64) -> Vec<Event> {
    let one = |serial| {
        let reading = Reading { value: serial, previous: None };
        event(
            serial,
            NOON,
            Reason::New,
            Body::HopLatency { flow: flow(serial % flows), node_id: 3, hop: 0, egress_port: None, reading },
        )
    };
    serials.map(one).collect()
}

/// Each type twice: first with all that it can carry, then with the least. The stored fixture holds these.
pub fn samples() -> Vec<Event> {
    let tenant = FlowKey::v6("2001:db8::1".parse().unwrap(), "2001:db8::2".parse().unwrap(), 6, 1, 65535)
        .with_vlan(42)
        .with_vni(Some(0));
    let mut events = Vec::new();
    for full in [true, false] {
        let flow = if full { tenant } else { flow(1) };
        let link = LinkKey::new(if full { u32::MAX } else { 0 }, full.then_some(2));
        let queue = link.queue(7);
        let reading = Reading { value: 1900, previous: full.then_some(1000) };
        let path = |nodes: [u32; 3]| -> Path {
            let hop = |node| PathHop::new(node, (full && node != 3).then_some(5), full.then_some(40));
            nodes.into_iter().map(hop).collect()
        };
        let (metric, episode) =
            if full { (Reason::Change, Reason::End) } else { (Reason::New, Reason::Start) };
        let flows = if full { vec![tenant, self::flow(2)] } else { Vec::new() };
        for (reason, body) in [
            (
                metric,
                Body::FlowPath {
                    flow,
                    path: path([1, 2, 3]),
                    previous: full.then(|| path([1, 4, 3]).into()),
                    sets: Default::default(),
                },
            ),
            (metric, Body::FlowLatency { flow, reading }),
            (metric, Body::HopLatency { flow, node_id: 3, hop: 2, egress_port: None, reading }),
            (metric, Body::QueueOccupancy { queue, reading, congestion: None }),
            (Reason::Refresh, Body::QueueCongestion { queue, reading }),
            (metric, Body::LinkUtilization { link, reading }),
            (
                episode,
                Body::Congestion {
                    queue,
                    peak: 4000,
                    duration: Span(250_000),
                    flows,
                    blame: Default::default(),
                },
            ),
            (Reason::Dropped, Body::Drop { flow, link, queue_id: 7, code: 71, name: "tail drop".into() }),
        ] {
            events.push(event(events.len() as u64, NOON, reason, body));
        }
    }
    events
}

/// A flow that goes from one set to another, and what else there is to say of sets.
pub fn of_sets() -> Vec<Event> {
    let [id, former] = [1, u64::MAX].map(|id| SetId(id.try_into().unwrap()));
    let path = |spine: u32| -> Path {
        [(1, Some(spine as u16)), (spine, Some(2)), (2, None)]
            .iter()
            .map(|it| PathHop::new(it.0, it.1, None))
            .collect()
    };
    let members = [(7, 3, Some(900)), (8, 0, None)].map(|(spine, reports, latency)| Member {
        path: path(spine),
        reports,
        latency,
    });
    let edge = |to| Edge { from: LinkKey::new(1, Some(7)), to };
    let (flow, sets) = (flow(1), FlowSets { current: Some(id), previous: Some(former) });
    let dead = DeadLink {
        edge: edge(Some(7)),
        last_seen: Timestamp(NOON - 5),
        suspects: vec![edge(None)],
        flows: vec![flow],
        flow_count: 40,
    };
    let reading = Reading { value: 1900, previous: Some(1000) };
    let bodies = [
        (Reason::Change, Body::FlowPath { flow, path: path(7), previous: Some(path(8).into()), sets }),
        (Reason::Change, Body::HopLatency { flow, node_id: 7, hop: 1, egress_port: Some(2), reading }),
        (Reason::Refresh, Body::PathSet(PathSet { id, members: members.into(), unlisted: 1 }.into())),
        (Reason::End, Body::DeadLink(dead.into())),
    ];
    (0..).zip(bodies).map(|(serial, (reason, body))| event(serial, NOON, reason, body)).collect()
}

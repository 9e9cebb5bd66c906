use hopscope_model::{FlowKey, Path, Reading};
use serde_json::{Value, json};

use super::*;

fn at(seconds: u64) -> Timestamp {
    Timestamp(1_767_614_400_000_000_000) + Span::from_secs(seconds)
}

/// Every node is left by the port with the number of the next, and the last by port 9.
fn path(nodes: &[u32]) -> Path {
    let port = |hop: usize| nodes.get(hop + 1).map_or(9, |next| *next as u16);
    nodes.iter().enumerate().map(|(hop, node)| PathHop::new(*node, Some(port(hop)), None)).collect()
}

fn flow(reason: Reason, nodes: &[u32], previous: Option<&[u32]>) -> Event {
    let body = Body::FlowPath {
        sets: Default::default(),
        flow: FlowKey::default(),
        path: path(nodes),
        previous: previous.map(path).map(Box::new),
    };
    Event::new(0, at(0), reason, body)
}

fn queue() -> QueueKey {
    LinkKey::new(1, Some(2)).queue(0)
}

fn depth(value: u64) -> Event {
    let reading = Reading { value, previous: None };
    Event::new(0, at(0), Reason::Change, Body::QueueOccupancy { queue: queue(), reading, congestion: None })
}

fn congestion(reason: Reason, peak: u32) -> Event {
    Event::new(
        0,
        at(0),
        reason,
        Body::Congestion {
            queue: queue(),
            peak,
            duration: Span(0),
            flows: vec![],
            blame: Default::default(),
        },
    )
}

fn published(topology: &Topology, seconds: u64) -> Value {
    serde_json::to_value(topology.clone().into_snapshot(at(seconds))).unwrap()
}

/// Each link as node, next node and flows.
fn links(topology: &Topology, seconds: u64) -> Value {
    let row = |link: &Value| json!([link["node_id"], link["next_node_id"], link["flows"]]);
    published(topology, seconds)["links"].as_array().unwrap().iter().map(row).collect()
}

#[test]
fn a_reroute_moves_a_flow_and_its_old_links_idle_and_then_go() {
    let mut topology = Topology::new(Span::from_secs(10));
    topology.observe(at(0), &[flow(Reason::New, &[1, 2, 4], None), flow(Reason::Refresh, &[1, 2, 4], None)]);
    assert_eq!(links(&topology, 0), json!([[1, 2, 1], [2, 4, 1], [4, null, 1]]));

    topology.observe(at(1), &[flow(Reason::Change, &[1, 3, 4], Some(&[1, 2, 4]))]);
    assert_eq!(links(&topology, 600), json!([[1, 2, 0], [1, 3, 1], [2, 4, 0], [3, 4, 1], [4, null, 1]]));
    assert_eq!(links(&topology, 601), json!([[1, 3, 1], [3, 4, 1], [4, null, 1]]));
    let nodes = json!([
        {"node_id": 1, "edge": true, "flows": 1},
        {"node_id": 3, "edge": false, "flows": 1},
        {"node_id": 4, "edge": true, "flows": 1},
    ]);
    assert_eq!(published(&topology, 601)["nodes"], nodes);

    topology.observe(at(700), &[flow(Reason::Expired, &[1, 3, 4], None)]);
    assert_eq!(links(&topology, 700), json!([[1, 3, 0], [3, 4, 0], [4, null, 0]]));
    assert_eq!(published(&topology, 1300)["nodes"], json!([]));
}

#[test]
fn a_burst_between_two_looks_shows_as_the_peak_for_a_while() {
    let mut topology = Topology::new(Span::from_secs(10));
    topology.observe(at(0), &[depth(1100), congestion(Reason::Start, 1100)]);
    assert_eq!(published(&topology, 0)["queues"][0]["congested_since"], json!(at(0)));

    topology.observe(at(0), &[depth(30), congestion(Reason::End, 1200)]);
    let expected =
        json!({"node_id": 1, "egress_port": 2, "queue_id": 0, "depth": 30, "peak": 1200, "updated": at(0)});
    assert_eq!(published(&topology, 9)["queues"], json!([expected]));
    assert_eq!(published(&topology, 10)["queues"][0]["peak"], 30);
    assert_eq!(published(&topology, 600)["queues"], json!([]));
}

#[test]
fn a_depth_counts_until_it_falls_or_refreshes_stop_confirming_it() {
    let mut topology = Topology::new(Span::from_secs(10));
    topology.observe(at(0), &[depth(800)]);
    topology.observe(at(15), &[depth(700)]);
    assert_eq!(published(&topology, 16)["queues"][0]["peak"], 800);
    assert_eq!(published(&topology, 34)["queues"][0]["peak"], 700);
    let queue = &published(&topology, 35)["queues"][0];
    assert!(queue["peak"].is_null() && queue["depth"].is_null());
}

#[test]
fn a_peak_outlasts_a_scrape_interval_of_a_minute_wherever_it_falls() {
    for second in 0..7 {
        let mut topology = Topology::new(Span::from_secs(10));
        topology.observe(at(second), &[depth(900), depth(0)]);
        let has_peak = |later: u64| {
            let mut families = crate::metrics::Families::default();
            topology.clone().add_metrics(at(second + later), &mut families);
            families.into_text().contains("} 900\n")
        };
        assert!(has_peak(62) && !has_peak(70));
    }
}

#[test]
fn a_link_has_a_utilisation_only_once_it_is_reported() {
    let mut topology = Topology::new(Span::from_secs(10));
    let (link, reading) = (queue().link(), Reading { value: 40, previous: None });
    let utilization = Event::new(0, at(0), Reason::New, Body::LinkUtilization { link, reading });
    topology.observe(at(0), &[flow(Reason::New, &[1, 2], None), utilization]);
    let expected = json!([
        {"node_id": 1, "egress_port": 2, "next_node_id": 2, "flows": 1, "utilization": 40},
        {"node_id": 2, "egress_port": 9, "flows": 1},
    ]);
    assert_eq!(published(&topology, 0)["links"], expected);
}

#[test]
fn a_full_table_says_so_and_takes_links_again_once_idle_ones_have_gone() {
    let mut topology = Topology::new(Span::from_secs(10));
    let each = |reason, count| (0..count as u32).map(|node| flow(reason, &[node], None)).collect::<Vec<_>>();
    topology.observe(at(0), &each(Reason::New, MAX_ENTRIES));
    topology.observe(at(0), &each(Reason::New, 1));
    assert!(!topology.is_truncated);

    topology.observe(at(0), &[flow(Reason::New, &[1 << 20], None)]);
    assert_eq!((topology.links.len(), &published(&topology, 0)["truncated"]), (MAX_ENTRIES, &json!(true)));

    topology.observe(at(1), &each(Reason::Expired, MAX_ENTRIES));
    topology.observe(at(700), &[flow(Reason::New, &[1 << 21], None)]);
    assert_eq!(links(&topology, 700), json!([[0, null, 1], [1 << 21, null, 1]]));
}

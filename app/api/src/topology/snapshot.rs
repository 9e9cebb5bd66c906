//! The topology as it is published.

use std::collections::BTreeMap;

use hopscope_detect::Rules;
use hopscope_model::{LinkKey, Span, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;

use super::Topology;
use super::recent_peak::WINDOW_SECONDS;

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Snapshot {
    time: Timestamp,
    /// The period that a queue's `peak` covers.
    peak_window: u64,
    /// There were more than 131,072 nodes, links, queues or utilisations. It then stays true, and flow counts may be low.
    truncated: bool,
    /// The index lacks some of that time, or has yet to read it.
    is_partial: bool,
    nodes: Vec<Node>,
    links: Vec<Link>,
    queues: Vec<Queue>,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
struct Node {
    node_id: u32,
    /// A path has begun or ended here.
    edge: bool,
    /// The live flows through it.
    flows: u64,
}

#[derive(Debug, Serialize, JsonSchema)]
struct Link {
    node_id: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    egress_port: Option<u16>,
    /// Absent at the end of a path.
    #[serde(skip_serializing_if = "Option::is_none")]
    next_node_id: Option<u32>,
    /// The live flows over it, those whose set of paths has it included, and 0 when it is idle.
    flows: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    utilization: Option<u64>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct Queue {
    node_id: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    egress_port: Option<u16>,
    queue_id: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    depth: Option<u64>,
    /// The greatest depth within `peak_window`.
    #[serde(skip_serializing_if = "Option::is_none")]
    peak: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    congested_since: Option<Timestamp>,
    updated: Timestamp,
    #[serde(skip)]
    drops: Option<u64>,
}

fn node(nodes: &mut BTreeMap<u32, Node>, node_id: u32) -> &mut Node {
    nodes.entry(node_id).or_insert(Node { node_id, ..Node::default() })
}

/// For the console, in a fifth of the bytes.
#[derive(Serialize)]
struct Rows<N, L, Q> {
    peak_window: u64,
    truncated: bool,
    is_partial: bool,
    nodes: N,
    links: L,
    queues: Q,
}

impl Snapshot {
    /// Each item as an array of its values. With `node`, only that node's. A queue's last value is its own
    /// thresholds, if they are not the general ones.
    pub fn rows(self, node: Option<u32>, rules: &Rules) -> impl Serialize + use<> {
        let Self { peak_window, truncated, is_partial, nodes, links, queues, .. } = self;
        let levels = |rules: &Rules| [rules.congestion_low, rules.congestion_high];
        let own_levels = |it: &Queue| {
            Some(levels(&rules.at(LinkKey::new(it.node_id, it.egress_port), Some(it.queue_id))))
                .filter(|own| *own != levels(rules))
        };
        let is_wanted = |node_id| node.is_none_or(|node| node == node_id);
        let nodes = nodes.iter().filter(|it| is_wanted(it.node_id)).map(|it| (it.node_id, it.edge, it.flows));
        let links = (links.iter().filter(|it| is_wanted(it.node_id)))
            .map(|it| (it.node_id, it.egress_port, it.next_node_id, it.flows, it.utilization));
        let queues = (queues.iter().filter(|it| is_wanted(it.node_id))).map(|it| {
            (
                it.node_id,
                it.egress_port,
                it.queue_id,
                it.depth,
                it.peak,
                it.drops,
                it.congested_since,
                own_levels(it),
            )
        });
        let (nodes, links, queues) = (Vec::from_iter(nodes), Vec::from_iter(links), Vec::from_iter(queues));
        Rows { peak_window, truncated, is_partial, nodes, links, queues }
    }
}

impl Topology {
    /// Takes a copy, so that the sorting does not hold up the events.
    pub fn into_snapshot(mut self, now: Timestamp) -> Snapshot {
        let node_flows = self.count_sets();
        self.forget_old(now);
        let (mut nodes, mut links, mut queues) = (BTreeMap::new(), Vec::new(), Vec::new());
        for ((port, next_node_id), link) in BTreeMap::from_iter(self.links) {
            let from = node(&mut nodes, port.node_id());
            from.flows = node_flows.get(&port.node_id()).copied().unwrap_or(0);
            from.edge |= link.has_begun_a_path || next_node_id.is_none();
            if let Some(next) = next_node_id {
                node(&mut nodes, next);
            }
            links.push(Link {
                node_id: port.node_id(),
                egress_port: port.egress_port(),
                next_node_id,
                flows: link.flows,
                utilization: self.ports.get(&port).and_then(|port| port.utilization.at(now, self.max_age)),
            });
        }
        for node_id in self.sampled.keys() {
            node(&mut nodes, *node_id).flows = node_flows.get(node_id).copied().unwrap_or(0);
        }
        for (key, queue) in BTreeMap::from_iter(self.queues) {
            node(&mut nodes, key.link().node_id());
            let depth = queue.depth.at(now, self.max_age);
            queues.push(Queue {
                node_id: key.link().node_id(),
                egress_port: key.link().egress_port(),
                queue_id: key.queue_id(),
                depth,
                peak: queue.peak.get(now).max(depth),
                congested_since: queue.congested_since,
                updated: queue.touched,
                drops: queue.drops,
            });
        }
        Snapshot {
            time: now,
            peak_window: Span::from_secs(WINDOW_SECONDS).0,
            truncated: self.is_truncated,
            is_partial: self.is_partial,
            nodes: nodes.into_values().collect(),
            links,
            queues,
        }
    }
}

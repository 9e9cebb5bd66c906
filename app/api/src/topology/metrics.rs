//! The nodes, ports and queues for Prometheus. Nothing here is by flow.
//!
//! Peaks cover a stretch of time and are not reset by a scrape, so that several scrapers can share them.

use std::collections::BTreeMap;

use hopscope_model::{LinkKey, Timestamp};

use super::Topology;
use crate::metrics::Families;

fn node_labels(node_id: u32) -> Vec<(&'static str, String)> {
    vec![("node_id", node_id.to_string())]
}

fn port_labels(link: LinkKey) -> Vec<(&'static str, String)> {
    let port = link.egress_port().map(|port| ("egress_port", port.to_string()));
    node_labels(link.node_id()).into_iter().chain(port).collect()
}

impl Topology {
    pub(crate) fn add_metrics(mut self, now: Timestamp, families: &mut Families) {
        self.forget_old(now);
        self.statistics.add_metrics(families);
        let (node_flows, mut port_flows) = (self.count_sets(), BTreeMap::<_, u64>::new());
        for ((port, _), link) in &self.links {
            *port_flows.entry(*port).or_default() += link.flows;
        }
        for (node_id, flows) in node_flows {
            families.gauge("node_flows", "Live flows through the node", &node_labels(node_id), flows);
        }
        for (port, flows) in port_flows {
            families.gauge("port_flows", "Live flows that leave by the port", &port_labels(port), flows);
        }

        for (node_id, node) in BTreeMap::from_iter(&self.nodes) {
            let labels = node_labels(*node_id);
            families.counter("node_drops", "Packets that the node reported dropping", &labels, node.drops);
            if let Some(peak) = node.latency_peak.get(now) {
                let help = "Longest hop latency exported in the last minute";
                families.gauge("node_hop_latency_peak_seconds", help, &labels, peak as f64 / 1e9);
            }
        }

        for (link, port) in BTreeMap::from_iter(&self.ports) {
            let (labels, present) = (port_labels(*link), port.utilization.at(now, self.max_age));
            if let Some(value) = present {
                families.gauge("port_utilization", "Utilisation, in the device's units", &labels, value);
            }
            if let Some(peak) = port.scrape_peak.get(now).max(present) {
                families.gauge(
                    "port_utilization_peak",
                    "Highest utilisation of the last minute",
                    &labels,
                    peak,
                );
            }
        }

        for (key, queue) in BTreeMap::from_iter(&self.queues) {
            let labels = [port_labels(key.link()), vec![("queue_id", key.queue_id().to_string())]].concat();
            let present = queue.depth.at(now, self.max_age);
            if let Some(value) = present {
                families.gauge("queue_occupancy", "Depth, in the device's units", &labels, value);
            }
            if let Some(peak) = queue.scrape_peak.get(now).max(present) {
                families.gauge("queue_occupancy_peak", "Greatest depth of the last minute", &labels, peak);
            }
            let is_congested = u8::from(queue.congested_since.is_some());
            families.gauge("queue_congested", "Whether the queue is congested now", &labels, is_congested);
            families.counter(
                "queue_congestion_episodes",
                "Episodes of congestion begun",
                &labels,
                queue.episodes,
            );
        }
    }
}

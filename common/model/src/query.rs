//! Which flows and events a query matches.

use std::net::IpAddr;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::{
    Body, Event, EventType, FlowKey, FlowSummary, MAX_QP, Nameable, Named, Names, NodeIds, PathHop, PathSet,
    Prefixes, Reason, Timestamp,
};

/// The most items that one request returns.
pub const MAX_PAGE: usize = 1000;

/// A page of a list. `next` is the cursor of the following page.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
}

impl<T: Nameable> Page<T> {
    pub fn named(self, names: &dyn Names) -> Page<Named<T>> {
        Page { items: self.items.into_iter().map(|item| item.named(names)).collect(), next: self.next }
    }
}

/// Every condition that is set must hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FlowFilter {
    pub src_ip: Option<Prefixes>,
    pub dst_ip: Option<Prefixes>,
    pub src_port: Option<u16>,
    pub dst_port: Option<u16>,
    pub protocol: Option<u8>,
    /// 0 is for flows without one.
    pub qp: Option<u32>,
    pub node: Option<NodeIds>,
    pub since: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EventQuery {
    pub filter: FlowFilter,
    /// Empty means any.
    pub types: Vec<EventType>,
    /// Empty means any.
    pub reasons: Vec<Reason>,
    pub egress_port: Option<u16>,
    pub queue_id: Option<u8>,
    pub until: Option<Timestamp>,
}

impl FlowFilter {
    /// Matches this flow, and any that differs from it only in its VLAN or VNI.
    pub fn of(flow: &FlowKey) -> Self {
        Self {
            src_ip: Some(flow.src_ip().into()),
            dst_ip: Some(flow.dst_ip().into()),
            src_port: Some(flow.src_port()),
            dst_port: Some(flow.dst_port()),
            protocol: Some(flow.protocol()),
            qp: flow.qp(),
            ..Self::default()
        }
    }

    /// Whether any condition is about the 5-tuple or the queue pair.
    pub fn selects_flows(&self) -> bool {
        self.src_ip.is_some()
            || self.dst_ip.is_some()
            || self.src_port.is_some()
            || self.dst_port.is_some()
            || self.protocol.is_some()
            || self.qp.is_some()
    }

    pub fn matches_key(&self, flow: &FlowKey) -> bool {
        self.src_port.is_none_or(|port| port == flow.src_port())
            && self.dst_port.is_none_or(|port| port == flow.dst_port())
            && self.protocol.is_none_or(|protocol| protocol == flow.protocol())
            && self.qp.is_none_or(|qp| qp == flow.qp().unwrap_or(0))
            && self.src_ip.as_ref().is_none_or(|prefix| prefix.contains(&flow.src_ip()))
            && self.dst_ip.as_ref().is_none_or(|prefix| prefix.contains(&flow.dst_ip()))
    }

    /// Whether the test holds for one of the node's IDs, or no node is asked for.
    pub fn holds_for_node(&self, test: impl FnMut(u32) -> bool) -> bool {
        self.node.is_none_or(|ids| ids.each().any(test))
    }

    pub fn matches_path(&self, path: &[PathHop]) -> bool {
        self.holds_for_node(|node| path.iter().any(|hop| hop.node_id == node))
    }

    pub fn matches_set(&self, set: &PathSet) -> bool {
        self.holds_for_node(|node| set.has_node(node))
    }

    pub fn matches_time(&self, time: Timestamp) -> bool {
        self.since.is_none_or(|since| time >= since)
    }

    pub fn matches(&self, summary: &FlowSummary) -> bool {
        self.matches_key(&summary.flow)
            && (self.matches_path(&summary.path)
                || summary.set.as_ref().is_some_and(|set| self.matches_set(set)))
            && self.matches_time(summary.updated)
    }
}

impl EventQuery {
    /// A congestion event matches through any flow seen in it, a path change through either path.
    pub fn matches(&self, event: &Event) -> bool {
        let (filter, body) = (&self.filter, &event.body);
        let flow_matches = || match body {
            Body::Congestion { flows, blame, .. } => {
                flows.iter().chain(blame.flows()).any(|flow| filter.matches_key(flow))
            }
            Body::DeadLink(dead) => dead.flows.iter().any(|flow| filter.matches_key(flow)),
            _ => body.flow().is_some_and(|flow| filter.matches_key(flow)),
        };
        let node_matches = || match body {
            Body::FlowPath { path, previous, .. } => {
                filter.matches_path(path) || previous.as_ref().is_some_and(|path| filter.matches_path(path))
            }
            Body::PathSet(set) => filter.matches_set(set),
            Body::DeadLink(dead) if filter.holds_for_node(|node| dead.edge.to == Some(node)) => true,
            Body::Counts(counts) => filter.holds_for_node(|node| counts.names_node(node)),
            _ => filter.holds_for_node(|node| body.node_id() == Some(node)),
        };
        (self.types.is_empty() || self.types.contains(&body.event_type()))
            && (self.reasons.is_empty() || self.reasons.contains(&event.reason))
            && filter.matches_time(event.time)
            && self.until.is_none_or(|until| event.time <= until)
            && (!filter.selects_flows() || flow_matches())
            && node_matches()
            && self
                .egress_port
                .is_none_or(|port| body.link().and_then(|link| link.egress_port()) == Some(port))
            && self.queue_id.is_none_or(|id| body.queue().is_some_and(|queue| queue.queue_id() == id))
    }
}

/// An address, or a prefix such as `10.0.0.0/8`.
pub fn parse_prefix(text: &str) -> Result<IpNet, String> {
    let trimmed = text.trim();
    (trimmed.parse().or_else(|_| trimmed.parse::<IpAddr>().map(IpNet::from)))
        .map_err(|_| format!("`{text}` is not an IP address or a prefix such as 10.0.0.0/8"))
}

/// [`parse_prefix`] for a setting.
pub fn deserialize_prefix<'de, D: Deserializer<'de>>(deserializer: D) -> Result<IpNet, D::Error> {
    parse_prefix(&String::deserialize(deserializer)?).map_err(de::Error::custom)
}

pub fn deserialize_prefixes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<IpNet>, D::Error> {
    Vec::<String>::deserialize(deserializer)?
        .iter()
        .map(|text| parse_prefix(text).map_err(de::Error::custom))
        .collect()
}

pub fn parse_protocol(text: &str) -> Result<u8, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "icmp" => Ok(1),
        "tcp" => Ok(6),
        "udp" => Ok(17),
        "icmpv6" => Ok(58),
        "sctp" => Ok(132),
        number => {
            number.parse().map_err(|_| format!("`{text}` is not tcp, udp, icmp, icmpv6, sctp or 0 to 255"))
        }
    }
}

/// In decimal, or in hexadecimal as Wireshark and the RDMA tools show it.
pub fn parse_qp(text: &str) -> Result<u32, String> {
    let digits = text.trim().to_ascii_lowercase();
    let qp = digits.strip_prefix("0x").map_or_else(|| digits.parse(), |hex| u32::from_str_radix(hex, 16));
    (qp.ok().filter(|qp| *qp <= MAX_QP)).ok_or_else(|| {
        format!("`{text}` is not a queue pair: give 0 to {MAX_QP}, or hexadecimal such as 0x2d")
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{LinkKey, Span};

    #[test]
    fn flow_conditions_reach_congestion_through_its_flows_and_never_match_a_bare_queue() {
        let flow = FlowKey::v4([10, 1, 2, 3].into(), [10, 9, 9, 9].into(), 6, 1000, 443);
        let queue = LinkKey::new(7, Some(2)).queue(0);
        let event = |body| Event::new(0, Timestamp(5), Reason::End, body);
        let congestion = event(Body::Congestion {
            queue,
            peak: 9,
            duration: Span(1),
            flows: vec![flow],
            blame: Default::default(),
        });
        let occupancy = event(Body::QueueOccupancy {
            queue,
            reading: crate::Reading { value: 1, previous: None },
            congestion: None,
        });
        let query = |filter| EventQuery { filter, ..EventQuery::default() };

        let inside = query(FlowFilter { src_ip: "10.1.0.0/16".parse().ok(), ..FlowFilter::default() });
        assert!(inside.matches(&congestion) && !inside.matches(&occupancy));
        let outside = query(FlowFilter { src_ip: "10.1.2.4".parse().ok(), ..FlowFilter::default() });
        assert!(!outside.matches(&congestion));
        assert!(
            query(FlowFilter { node: Some(NodeIds::from(7)), ..FlowFilter::default() }).matches(&occupancy)
        );
        assert!(
            !query(FlowFilter { since: Some(Timestamp(6)), ..FlowFilter::default() }).matches(&occupancy)
        );
    }
}

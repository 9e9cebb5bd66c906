//! A report as the real parser reads it, so that tests see only what a collector would.

use std::net::Ipv4Addr;

use hopscope_events::{FlowKey, Timestamp};
use hopscope_wire::int::{Dialect, Hop, parse_datagram};

pub struct Decoded {
    pub time: Timestamp,
    pub sender: Ipv4Addr,
    pub node_id: u32,
    pub sequence: u32,
    pub flow: FlowKey,
    /// In a drop report, the last is the switch that dropped the packet.
    pub hops: Vec<Hop>,
}

impl Decoded {
    pub fn new(time: Timestamp, sender: Ipv4Addr, payload: &[u8]) -> Self {
        let mut parsed = None;
        let source = parse_datagram(payload, Dialect::Auto, |report| parsed = Some(report.unwrap())).unwrap();
        let (report, node_id) = (parsed.unwrap(), source.node_id.unwrap());
        Self { time, sender, node_id, sequence: source.sequence, flow: report.flow, hops: report.hops() }
    }
}

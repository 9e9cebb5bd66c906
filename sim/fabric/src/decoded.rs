//! A report as the real parser reads it, so that tests see only what a collector would.

use std::net::Ipv4Addr;

use hopscope_model::{FlowKey, Span, Timestamp};
use hopscope_wire::int::{Format, Hop, parse_datagram};

use crate::Fabric;

pub const START: Timestamp = Timestamp(1_767_607_200_000_000_000);

/// Until `seconds` after the start.
pub fn run(fabric: &mut Fabric, seconds: u64, mut visit: impl FnMut(Decoded)) {
    let until = START + Span::from_secs(seconds);
    fabric.advance(until, |time, sender, payload| visit(Decoded::new(time, sender, payload)));
}

pub struct Decoded {
    pub time: Timestamp,
    pub sender: Ipv4Addr,
    pub node_id: u32,
    pub sequence: u32,
    pub flow: FlowKey,
    /// Before the switch cut it short.
    pub frame_len: u16,
    /// In a drop report, the last is the switch that dropped the packet.
    pub hops: Vec<Hop>,
}

impl Decoded {
    pub fn new(time: Timestamp, sender: Ipv4Addr, payload: &[u8]) -> Self {
        let (mut parsed, format) = (None, Format::default());
        let source = parse_datagram(payload, &format, |report| parsed = Some(report.unwrap())).unwrap();
        let (report, node_id) = (parsed.unwrap(), source.node_id.unwrap());
        let ip_header = &payload[4 * usize::from(payload[0] & 0xf) + 14..];
        let frame_len = 14 + u16::from_be_bytes([ip_header[2], ip_header[3]]);
        Self {
            time,
            sender,
            node_id,
            sequence: source.sequence,
            flow: report.flow,
            frame_len,
            hops: report.hops().to_vec(),
        }
    }
}

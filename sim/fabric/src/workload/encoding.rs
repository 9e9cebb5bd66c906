//! The forms in which a workload's switches tell of a packet.

use std::net::{Ipv4Addr, Ipv6Addr};

use hopscope_model::Timestamp;
use hopscope_wire::frame::{TCP, TCP_LEN, UDP_LEN, ethernet_header, ipv4_header, udp_header};
use hopscope_wire::int::encode::{Report, StackHop};
use hopscope_wire::vendor::encode::{Export, SflowDatagram};

use crate::link::CELL_BYTES;
use crate::reports::{Headers, Passage, address_of, append_headers, append_postcard, pair, words};

const INT_TOS: u8 = 0x17 << 2;
const FRAME_LEN: u32 = 1000;
const SAMPLING_RATE: u32 = 1000;
const VLAN_TAG: [u8; 4] = [0x81, 0, 0, 101];
const IPV6_PREFIX: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 0);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    /// Report 1.0 around IPv4 and INT 1.0, with all eight fields. The others differ from it as they say.
    Plain,
    /// Report 2.0 around INT 2.1.
    Report2,
    /// A VLAN tag, six fields, and latencies that only the timestamps give.
    AmLight,
    /// The node and the latency.
    TwoFields,
    Ipv6,
    /// A report from each switch.
    Postcards,
    Ifa,
    /// A sample from each switch.
    Sflow,
}

impl Encoding {
    pub const OF_INT: [Self; 6] =
        [Self::Plain, Self::Report2, Self::AmLight, Self::TwoFields, Self::Ipv6, Self::Postcards];

    /// For a postcard, `report` has the hops up to its switch. `id` tells the packet from its flow's others.
    pub fn append(self, report: &Report<'_>, (time, id): (Timestamp, u16), out: &mut Vec<u8>) {
        let &Report { node_id, sequence, ingress_ts, src, dst, protocol, hops, .. } = report;
        let headers = Headers { src, dst, protocol, len: FRAME_LEN, id, ecn: 0, payload: &[] };
        let (bitmap, hop_words): (u16, u32) = match self {
            Self::Ifa | Self::Sflow => {
                let mut frame = Vec::new();
                append_headers(&headers, hops.len() as u8, &mut frame);
                return match hops.last().filter(|_| self == Self::Sflow) {
                    Some(hop) => SflowDatagram::begin(address_of(node_id), sequence, 0, out).add_flow(
                        sequence,
                        SAMPLING_RATE,
                        hop,
                        CELL_BYTES,
                        (&frame, FRAME_LEN),
                    ),
                    None => Export { time, node_id, sequence }.append_ifa(protocol, hops, &frame, out),
                };
            }
            Self::Plain => return report.append_to(out),
            Self::Postcards => {
                let (start, arrived) = (out.len(), Timestamp(ingress_ts.into()));
                append_postcard(&headers, &Passage { node_id, arrived, hops, dropped: None }, out);
                return out[start + 8..][..4].copy_from_slice(&sequence.to_be_bytes());
            }
            Self::Report2 => (0xff00, 11),
            Self::AmLight => (0xfc00, 6),
            Self::TwoFields => (0xa000, 2),
            Self::Ipv6 => (0xff00, 9),
        };
        let (stack_words, remaining) = (hop_words * hops.len() as u32, 16 - hops.len() as u32);
        let int_len = 4 * (3 + u32::from(self == Self::Report2) + stack_words) as usize;
        let segment_len = int_len + if protocol == TCP { TCP_LEN } else { UDP_LEN };
        let ipv4 = ipv4_header(*src.ip(), *dst.ip(), protocol, INT_TOS, id, segment_len);
        if self == Self::Report2 {
            // INT metadata with no items, IPv4 and F.
            let report_words = (8 + ipv4.len() + segment_len) as u32 / 4;
            words(out, &[2 << 28 | sequence & 0x3f_ffff, node_id, 0x1400_0020 | report_words << 16, 0, 0]);
            out.extend(ipv4);
        } else {
            words(out, &[0x1400_0040, node_id, sequence, ingress_ts]);
            out.extend(&ethernet_header(*src.ip(), *dst.ip())[..12]);
            out.extend(VLAN_TAG.iter().filter(|_| self == Self::AmLight));
            if self == Self::Ipv6 {
                out.extend([0x86, 0xdd]);
                let next = u16::from_be_bytes([protocol, 64]);
                words(out, &[6 << 28 | u32::from(INT_TOS) << 20, pair(segment_len as u16, next)]);
                out.extend([src, dst].map(|end| in_ipv6(*end.ip()).octets()).as_flattened());
            } else {
                out.extend([0x08, 0]);
                out.extend(ipv4);
            }
        }
        if protocol == TCP {
            words(out, &[pair(src.port(), dst.port()), 0, 0, 0x5010_ffff, 0]);
        } else {
            out.extend(udp_header(src.port(), dst.port(), int_len));
        }
        let (lengths, instructions) = (hop_words << 8 | remaining, pair(bitmap, 0));
        match self {
            Self::Report2 => {
                words(out, &[1 << 28 | (3 + stack_words) << 16, 2 << 28 | lengths, instructions, 0])
            }
            _ => words(out, &[1 << 24 | (3 + stack_words) << 8, 1 << 28 | lengths, instructions]),
        }
        hops.iter().rev().for_each(|hop| self.append_hop(hop, time, out));
    }

    fn append_hop(self, hop: &StackHop, time: Timestamp, out: &mut Vec<u8>) {
        let &StackHop { node_id, ingress_port, egress_port, latency, ingress_ts, tx_utilization, .. } = hop;
        let (ports, queue) =
            (pair(ingress_port, egress_port), u32::from(hop.queue_id) << 24 | hop.queue_occupancy);
        let egress_ts = ingress_ts.wrapping_add(latency);
        match self {
            Self::TwoFields => return words(out, &[node_id, latency]),
            Self::AmLight => return words(out, &[node_id, ports, u32::MAX, queue, ingress_ts, egress_ts]),
            Self::Report2 => {
                words(out, &[node_id, ports, latency, queue]);
                let widen = |low: u32| time.0.wrapping_sub((time.0 as u32).wrapping_sub(low).into());
                out.extend([ingress_ts, egress_ts].map(|low| widen(low).to_be_bytes()).as_flattened());
            }
            _ => words(out, &[node_id, ports, latency, queue, ingress_ts, egress_ts]),
        }
        words(out, &[ingress_port.into(), egress_port.into(), tx_utilization]);
    }
}

fn in_ipv6(address: Ipv4Addr) -> Ipv6Addr {
    Ipv6Addr::from_bits(IPV6_PREFIX.to_bits() | u128::from(address.to_bits()))
}

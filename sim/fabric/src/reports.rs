//! What switches say of the frames that they forward: stacks or postcards, of every frame or of a sample.

use std::net::{Ipv4Addr, SocketAddrV4};

use fastrand::Rng;
use hopscope_model::{Span, Timestamp};
use hopscope_wire::frame::{ETHERNET_LEN, IPV4_LEN, TCP, UDP_LEN, ethernet_header, ipv4_header, udp_header};
use hopscope_wire::int::encode::{Dropped, Report, StackHop};
use hopscope_wire::vendor::VendorFormat;

use crate::link::time_on_wire;
use crate::truth::{CableEnd, Details};
use crate::vendors::Vendors;

pub const NO_ROUTE: u8 = 29;
pub const TAIL_DROP: u8 = 71;

/// Version 1.0, nine words, and F. The metadata is ports, latency, queue, egress time and utilisation.
const POSTCARD: u32 = 0x191e_8040;
/// Version 1.0, six words, and D. The metadata is the ports and the drop reason.
const DROP_POSTCARD: u32 = 0x1611_0100;
/// Version 1.0, five words, and no flag. The metadata is the ports.
const CONTROL_FRAME: u32 = 0x1510_0000;
/// PFC counts time in these.
const PAUSE_QUANTUM: Span = time_on_wire(64);

/// As much of a frame as a report shows.
pub struct Headers<'a> {
    pub src: SocketAddrV4,
    pub dst: SocketAddrV4,
    pub protocol: u8,
    pub len: u32,
    /// IP's identification, by which postcards tell frames apart.
    pub id: u16,
    pub ecn: u8,
    /// RoCEv2's headers.
    pub payload: &'a [u8],
}

/// A frame's end at one switch.
pub struct Passage<'a> {
    pub node_id: u32,
    pub arrived: Timestamp,
    /// Source first, and without this switch if it dropped the frame.
    pub hops: &'a [StackHop],
    pub dropped: Option<Dropped>,
}

/// Where a network's reports and its truth go.
pub struct Output<'a> {
    pub details: &'a mut Details,
    /// Every switch is to report, and not only the last.
    pub postcards: bool,
    pub vendors: Option<&'a mut Vendors>,
    pub payload: &'a mut Vec<u8>,
    pub emit: &'a mut dyn FnMut(Timestamp, Ipv4Addr, &mut [u8]),
}

impl Output<'_> {
    /// The [`Sampler`] numbers the report.
    pub fn report(&mut self, now: Timestamp, headers: &Headers<'_>, passage: &Passage<'_>) {
        self.payload.clear();
        if let Some(vendors) = &mut self.vendors {
            vendors.append(now, headers, passage, self.payload);
            if !self.payload.is_empty() {
                (self.emit)(now, address_of(passage.node_id), self.payload);
            }
            return;
        }
        if self.postcards {
            append_postcard(headers, passage, self.payload);
        } else {
            append_stack(headers, passage, self.payload);
        }
        self.payload.extend(headers.payload);
        (self.emit)(now, address_of(passage.node_id), self.payload);
    }

    /// A switch passes on the PFC frame that `port` received. One of no length resumes the queue.
    pub fn report_pause(&mut self, now: Timestamp, port: CableEnd, queue_id: u8, length: Span) {
        if let Some(vendors) = &mut self.vendors {
            return vendors.count_pause(port);
        }
        let mut quanta = [0; 8];
        quanta[usize::from(queue_id)] = length.0.div_ceil(PAUSE_QUANTUM.0).try_into().unwrap_or(u16::MAX);
        self.payload.clear();
        words(
            self.payload,
            &[CONTROL_FRAME, port.node_id, 0, now.0 as u32, pair(port.egress_port, u16::MAX)],
        );
        let ([high, low], peer) = ((port.node_id as u16).to_be_bytes(), port.egress_port as u8);
        self.payload.extend([0x01, 0x80, 0xc2, 0, 0, 0x01, 2, 1, 0, high, low, peer]);
        self.payload.extend([0x88, 0x08, 0x01, 0x01, 0, 1 << queue_id]);
        self.payload.extend(quanta.map(u16::to_be_bytes).as_flattened());
        (self.emit)(now, address_of(port.node_id), self.payload);
    }
}

pub fn words(out: &mut Vec<u8>, words: &[u32]) {
    words.iter().for_each(|word| out.extend(word.to_be_bytes()));
}

pub fn pair(high: u16, low: u16) -> u32 {
    u32::from(high) << 16 | u32::from(low)
}

/// Where a switch's reports come from.
pub fn address_of(node_id: u32) -> Ipv4Addr {
    Ipv4Addr::new(10, 255, (node_id / 100) as u8, (node_id % 100) as u8)
}

fn append_stack(headers: &Headers<'_>, passage: &Passage<'_>, out: &mut Vec<u8>) {
    let (&Headers { src, dst, protocol, len, ecn, .. }, &Passage { node_id, arrived, hops, dropped }) =
        (headers, passage);
    Report { node_id, sequence: 0, ingress_ts: arrived.0 as u32, src, dst, protocol, hops, dropped }
        .append_cut_from(len as usize, out);
    if ecn != 0 {
        let ip_at = 4 * usize::from(out[0] & 0xf) + ETHERNET_LEN;
        let ip = &mut out[ip_at..][..IPV4_LEN];
        set_ip_byte(ip, 1, ip[1] | ecn);
    }
}

pub fn append_postcard(headers: &Headers<'_>, passage: &Passage<'_>, out: &mut Vec<u8>) {
    let (node_id, arrived) = (passage.node_id, passage.arrived.0 as u32);
    let mut switches_before = passage.hops.len() as u8;
    if let Some(Dropped { ingress_port, egress_port, queue_id, reason }) = passage.dropped {
        let reason = u32::from_be_bytes([queue_id, reason, 0, 0]);
        words(out, &[DROP_POSTCARD, node_id, 0, arrived, pair(ingress_port, egress_port), reason]);
    } else if let Some(hop) = passage.hops.last() {
        let queue = u32::from(hop.queue_id) << 24 | hop.queue_occupancy;
        words(out, &[POSTCARD, node_id, 0, arrived, pair(hop.ingress_port, hop.egress_port), hop.latency]);
        words(out, &[queue, arrived.wrapping_add(hop.latency), hop.tx_utilization]);
        switches_before -= 1;
    }
    append_headers(headers, switches_before, out);
}

/// Up to the end of TCP's or UDP's.
pub fn append_headers(headers: &Headers<'_>, switches_before: u8, out: &mut Vec<u8>) {
    let &Headers { src, dst, protocol, len, id, ecn, .. } = headers;
    let segment_len = len as usize - ETHERNET_LEN - IPV4_LEN;
    let mut ip = ipv4_header(*src.ip(), *dst.ip(), protocol, ecn, id, segment_len);
    let time_to_live = ip[8] - switches_before;
    set_ip_byte(&mut ip, 8, time_to_live);
    out.extend(ethernet_header(*src.ip(), *dst.ip()));
    out.extend(ip);
    if protocol == TCP {
        words(out, &[pair(src.port(), dst.port()), 0, 0, 0x5010_ffff, 0]);
    } else {
        out.extend(udp_header(src.port(), dst.port(), segment_len - UDP_LEN));
    }
}

/// Keeps the checksum right, as in RFC 1624.
fn set_ip_byte(header: &mut [u8], at: usize, value: u8) {
    let word = |header: &[u8], at: usize| u16::from_be_bytes([header[at & !1], header[at | 1]]);
    let rest = u32::from(!word(header, 10)) + u32::from(!word(header, at));
    header[at] = value;
    let fold = |sum: u32| (sum & 0xffff) + (sum >> 16);
    let checksum = !(fold(fold(rest + u32::from(word(header, at)))) as u16);
    header[10..12].copy_from_slice(&checksum.to_be_bytes());
}

/// Picks reports at random. A switch numbers only those that it sends, so the others do not look lost.
pub struct Sampler {
    one_in: u32,
    rng: Rng,
    /// Two for each node ID, of which Mirror-on-Drop has the second.
    sequences: Vec<u32>,
}

impl Sampler {
    pub fn new(one_in: u32, seed: u64) -> Self {
        Self { one_in, rng: Rng::with_seed(!seed), sequences: Vec::new() }
    }

    /// Whether the next report is sent.
    pub fn picks(&mut self) -> bool {
        self.one_in <= 1 || self.rng.u32(..self.one_in) == 0
    }

    /// Gives one of the fabric's reports its switch's next sequence number.
    pub fn number(&mut self, report: &mut [u8]) {
        let node_at = |at: usize| 2 * usize::from(u16::from_be_bytes([report[at], report[at + 1]]));
        let node = match VendorFormat::of(report) {
            None => node_at(6),
            Some(VendorFormat::Ifa) => node_at(14),
            Some(VendorFormat::MirrorOnDrop) => node_at(14) + 1,
            Some(VendorFormat::Sflow) => return,
        };
        self.sequences.resize(self.sequences.len().max(node + 1), 0);
        report[8..12].copy_from_slice(&self.sequences[node].to_be_bytes());
        self.sequences[node] = self.sequences[node].wrapping_add(1);
    }
}

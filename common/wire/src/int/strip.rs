//! Overwrites users' payload with zeros, so that a report can be stored and handed on.
//!
//! Only what is known to be a header or telemetry stays. No length changes, so the report decodes as before.

use std::ops::Range;

use hopscope_model::FlowKey;

use super::carrier::{self, Found, Inner};
use super::envelope::{self, Envelope};
use super::header::Context;
use super::{Format, Quirks, ReportError, ReportVersion};
use crate::frame::{FrameError, IpPacket, Link, SCTP, TCP, TCP_LEN, UDP, UDP_LEN};
use crate::pfc::{self, Pause};

/// How far behind the transport header the cause of a refusal is looked for.
const MAX_FAULT_DEPTH: usize = 1024;

/// For a datagram of reports, whether or not it decodes.
pub fn strip_datagram(datagram: &mut [u8], format: &Format) {
    if crate::vendor::strip(datagram) {
        return;
    }
    let mut done = 0;
    for kept in kept_ranges(datagram, format) {
        datagram[done..kept.start].fill(0);
        done = kept.end;
    }
    datagram[done..].fill(0);
}

/// For a data packet that carries INT, IOAM or IFA.
pub fn strip_packet(link: Link, frame: &mut [u8], format: &Format) {
    let context = Context { format, quirks: Quirks::default(), is_wary: true, is_reported: false };
    let kept = kept_len(link, frame, context);
    frame[kept..].fill(0);
}

/// The front of each report, in order.
fn kept_ranges(datagram: &[u8], format: &Format) -> Vec<Range<usize>> {
    let Ok((source, mut rest)) = envelope::parse_source(datagram) else {
        return Vec::from_iter(datagram.first().map(|_version| 0..1));
    };
    let offset = |part: &[u8]| part.as_ptr().addr() - datagram.as_ptr().addr();
    let fixed_len = match source.version {
        ReportVersion::V0_5 if source.node_id.is_some() => 16,
        ReportVersion::V0_5 => 8,
        ReportVersion::V1_0 => 12,
        _ => 4,
    };
    let is_mislabelled = source.version == ReportVersion::V2_0 && datagram[0] >> 4 == 1;
    let mut ranges = Vec::new();
    ranges.push(0..datagram.len() - rest.len());
    while !rest.is_empty() {
        let start = offset(rest);
        let end = match envelope::take(source.version, &mut rest, is_mislabelled) {
            Ok(Envelope { packet: Some((link, packet)), quirks, local, .. }) => {
                let context = Context { format, quirks, is_wary: local.is_some(), is_reported: true };
                offset(packet) + kept_len(link, packet, context)
            }
            Ok(Envelope { local: Some(local), .. }) => offset(local.bytes) + local.bytes.len(),
            _ => datagram.len().min(start + fixed_len),
        };
        ranges.push(start..end);
    }
    ranges
}

fn kept_len(link: Link, frame: &[u8], context: Context<'_>) -> usize {
    let packet = match IpPacket::parse(link, frame) {
        Ok(packet) => packet,
        // Its EtherType is known, and it ends within its headers.
        Err(FrameError::Truncated) if link == Link::Ethernet => return frame.len(),
        Err(_) => return Pause::parse(link, frame).map_or(0, |_| frame.len().min(pfc::MAX_LEN)),
    };
    let payload = match find(&packet, context) {
        None => payload_of(&packet),
        Some(Ok(Found { inner, flow, .. })) => match inner {
            Inner::Same => payload_of(&packet),
            Inner::Payload(bytes) => past_roce_headers(flow, bytes),
            Inner::Transport(bytes) => past_transport_header(flow, bytes),
            Inner::Packet(link, bytes) => {
                link.and_then(|link| IpPacket::parse(link, bytes).ok()).map_or(bytes, |it| payload_of(&it))
            }
        },
        Some(Err(fault)) => {
            return len_showing(fault, link, frame, frame.len() - payload_of(&packet).len(), context);
        }
    };
    frame.len() - payload.len()
}

fn find<'a>(packet: &IpPacket<'a>, context: Context<'a>) -> carrier::Outcome<'a> {
    carrier::find(packet, packet.flow_with_ports()?, context)
}

/// A stack that cannot be read may be payload that looks like one, so its stated length is not trusted.
/// The fewest words stay for which the packet is refused as before.
fn len_showing(
    fault: ReportError,
    link: Link,
    frame: &[u8],
    headers_len: usize,
    context: Context<'_>,
) -> usize {
    let (mut trial, mut copied) = (vec![0; frame.len()], 0);
    for len in (headers_len..=headers_len + MAX_FAULT_DEPTH).step_by(4).map(|len| len.min(frame.len())) {
        trial[copied..len].copy_from_slice(&frame[copied..len]);
        copied = len;
        let outcome = IpPacket::parse(link, &trial).ok().and_then(|packet| find(&packet, context));
        if matches!(outcome, Some(Err(same)) if same == fault) {
            return len;
        }
    }
    0
}

pub(crate) fn payload_of<'a>(packet: &IpPacket<'a>) -> &'a [u8] {
    match packet.transport {
        Some(transport) => past_transport_header(packet.flow_with_ports().unwrap_or(packet.flow), transport),
        None => packet.fragment_data(),
    }
}

fn past(len: usize, bytes: &[u8]) -> &[u8] {
    &bytes[len.min(bytes.len())..]
}

fn past_transport_header(flow: FlowKey, bytes: &[u8]) -> &[u8] {
    match flow.protocol() {
        TCP => past(TCP_LEN.max(bytes.get(12).map_or(0, |offset| 4 * usize::from(offset >> 4))), bytes),
        UDP => past_roce_headers(flow, past(UDP_LEN, bytes)),
        SCTP => past(12, bytes),
        // The whole header of ICMP and ESP, and what tells one packet's postcards from another's.
        _ => past(8, bytes),
    }
}

/// Immediate data and the operands of atomics are the user's.
fn past_roce_headers(flow: FlowKey, bytes: &[u8]) -> &[u8] {
    const BTH_LEN: usize = 12;
    const RELIABLE: u8 = 0;
    const UNRELIABLE: u8 = 1;
    const DATAGRAM: u8 = 3;
    const EXTENDED: u8 = 5;
    let Some(opcode) = bytes.first().filter(|_| flow.is_roce()) else { return bytes };
    let (service, operation) = (opcode >> 5, opcode & 0x1f);
    let xrceth_len = 4 * usize::from(service == EXTENDED);
    let extended_len = match (service, operation) {
        // AETH
        (RELIABLE | EXTENDED, 0x0d | 0x0f..=0x12) => 4,
        (RELIABLE | EXTENDED, 0x0e) => 0,
        // RETH
        (RELIABLE | UNRELIABLE | EXTENDED, 0x06 | 0x0a..=0x0c) => xrceth_len + 16,
        // The address and key of AtomicETH
        (RELIABLE | EXTENDED, 0x13 | 0x14) => xrceth_len + 12,
        // DETH
        (DATAGRAM, _) => 8,
        _ => xrceth_len,
    };
    past(BTH_LEN + extended_len, bytes)
}

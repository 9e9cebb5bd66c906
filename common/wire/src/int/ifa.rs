//! Inband Flow Analyzer 2.0 (draft-kumar-ippm-ifa), with the hops that Broadcom's chips write.

use hopscope_model::FlowKey;

use super::ReportError::{self, BadStackLength, Truncated, UnsupportedIfa};
use super::carrier::{Found, Inner, Outcome};
use super::header::Header;
use super::stack::{Shape, Stack};
use super::{Carrier, Hop, Protocol, Quirks, reported};
use crate::bytes::{array, be32};
use crate::frame::{IpPacket, TCP, TCP_LEN, UDP, UDP_LEN, with_ports};

/// The default of every known switch, though it is a setting.
pub const IP_PROTOCOL: u8 = 253;
/// Version 2, and the global namespace in which each hop names its own layout.
pub(crate) const FIRST_BYTE: u8 = 0x2f;
pub(crate) const HEADER_LEN: usize = 4;
pub(crate) const HOP_LEN: usize = 32;
pub(crate) const BROADCOM: u8 = 1;
/// A fragment header, a tail stamp and a checksum header. Each moves the stack.
const UNSUPPORTED_FLAGS: u8 = 0x19;
const ICMP: u8 = 1;
const ICMPV6: u8 = 58;
const SECOND: u32 = 1_000_000_000;

/// The IFA header and the metadata header.
#[derive(Clone, Copy)]
pub(crate) struct Headers(pub [u8; HEADER_LEN], pub [u8; HEADER_LEN]);

impl Headers {
    /// Whether these bytes begin as an IFA header does.
    #[inline(always)]
    pub fn may_begin(bytes: &[u8]) -> bool {
        matches!(bytes, [0x20..=0x2f, TCP | UDP | ICMP | ICMPV6, ..] | [FIRST_BYTE, _, ..])
    }

    #[inline(always)]
    pub fn stack_len(self) -> usize {
        4 * usize::from(self.1[3])
    }

    #[inline(always)]
    pub fn is_supported(self) -> bool {
        self.0[0] == FIRST_BYTE && self.0[2] & UNSUPPORTED_FLAGS == 0
    }

    /// Whether a further switch would have added no hop.
    #[inline(always)]
    pub fn is_full(self) -> bool {
        self.1[2] == 0 || self.stack_len() + HOP_LEN > 4 * usize::from(self.0[3])
    }

    /// The flow of an exported packet, and what follows its UDP header. The last switch may have left IFA's protocol
    /// number in it, or the whole IFA header.
    #[inline(always)]
    pub fn flow_of<'a>(self, packet: &IpPacket<'a>) -> Option<(FlowKey, &'a [u8])> {
        match packet.transport {
            Some(transport) if !matches!(packet.flow.protocol(), TCP | UDP) => {
                let transport =
                    transport.strip_prefix(&self.0[..2]).map_or(Some(transport), |it| it.get(2..))?;
                Some((with_ports(packet.flow, self.0[1], transport)?, &[]))
            }
            transport => Some((
                packet.flow_with_ports()?,
                transport.and_then(|it| it.get(UDP_LEN..)).unwrap_or_default(),
            )),
        }
    }

    /// `hop_limit` is that of the packet around the stack.
    pub(super) fn header(self, bytes: &[u8], hop_limit: u8) -> Result<Header<'_>, ReportError> {
        // A hop does not give its length, so nothing can be read past one of an unknown layout.
        if !self.is_supported() || bytes.iter().step_by(HOP_LEN).any(|first| first >> 4 != BROADCOM) {
            return Err(UnsupportedIfa);
        }
        let stack = Stack::new(bytes, 0, Shape::Ifa, HOP_LEN).ok_or(BadStackLength)?;
        let overflowed = self.is_full() && bytes.get(3).is_some_and(|newest| hop_limit < *newest);
        let (stack, instructions) = (Some(Stack { overflowed, ..stack }), self.1[0].into());
        Ok(Header { protocol: Protocol::Ifa, instructions, stack, quirks: Quirks::default() })
    }
}

/// The order is IP, the IFA header, TCP, UDP or ICMP, the metadata header and the stack. UDP's length may leave the stack
/// out, and is not read.
pub(super) fn find<'a>(packet: &IpPacket<'a>, bytes: &'a [u8]) -> Outcome<'a> {
    let (&first, transport) = bytes.split_first_chunk().filter(|_| Headers::may_begin(bytes))?;
    let behind = |header_len: usize| {
        let (&second, rest) =
            transport.get(header_len..).and_then(<[u8]>::split_first_chunk).ok_or(Truncated)?;
        let headers = Headers(first, second);
        let fault = if headers.is_supported() { Truncated } else { UnsupportedIfa };
        let (stack, payload) = rest.split_at_checked(headers.stack_len()).ok_or(fault)?;
        Ok(Found {
            flow: with_ports(packet.flow, first[1], transport).ok_or(Truncated)?,
            carrier: Carrier::Ip,
            header: headers.header(stack, packet.hop_limit())?,
            inner: Inner::Payload(payload),
        })
    };
    let has_hops = |found: &Result<Found<'_>, _>| {
        found.as_ref().is_ok_and(|it| it.header.stack.is_some_and(|stack| stack.hop_count > 0))
    };
    // Under TCP the stack lies after the options or before them.
    let found = match (first[1], transport.get(12)) {
        (TCP, Some(offset)) => Some(behind(TCP_LEN.max(4 * usize::from(offset >> 4))))
            .filter(has_hops)
            .unwrap_or_else(|| behind(TCP_LEN)),
        (TCP, None) => Err(Truncated),
        (UDP, _) => behind(UDP_LEN),
        // ICMP's header is four bytes, or eight with the word that each type defines.
        (ICMP | ICMPV6, _) => [behind(8), behind(4)].into_iter().find(has_hops).unwrap_or_else(|| behind(8)),
        // Nothing says how much of another protocol's header precedes the stack.
        _ => Err(UnsupportedIfa),
    };
    (packet.flow.protocol() == IP_PROTOCOL || has_hops(&found)).then_some(found)
}

/// Switches report a second too much.
#[inline(always)]
pub(crate) fn latency(hop: &[u8]) -> Option<u32> {
    reported(be32(hop, 16)?).map(|residence| residence % SECOND)
}

/// In cells. A switch that fills in the last three words also counts the queue's bytes there, so zeros are no depth.
#[inline(always)]
pub(crate) fn depth(hop: &[u8]) -> Option<u32> {
    be32(hop, 24).map(|word| word & 0xffff).filter(|_| array(hop, 20) != Some([0; 12]))
}

#[inline(always)]
pub(super) fn read_hop(hop: &[u8]) -> Hop {
    let [first, second, ports, nanoseconds] = [0, 4, 8, 12].map(|at| be32(hop, at).unwrap_or(0));
    Hop {
        node_id: Some(first >> 8 & 0xf_ffff),
        hop_limit: Some(first as u8),
        queue_id: Some((second >> 20) as u8 & 0x3f),
        egress_port: Some((ports >> 16) as u16),
        ingress_port: Some(ports as u16),
        ingress_ts: Some(u64::from(second & 0xf_ffff) * u64::from(SECOND) + u64::from(nanoseconds)),
        hop_latency: latency(hop),
        queue_occupancy: depth(hop),
        ..Hop::default()
    }
}

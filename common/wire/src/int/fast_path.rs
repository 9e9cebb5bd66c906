//! Short cuts for the datagram that holds one report, with the flag F alone. Whatever they decline goes through
//! [`super::parse_datagram`], and whatever they take they read as it would.

use hopscope_model::{FlowKey, MAX_HOPS};

use super::carrier::{self, GENEVE_PORT, VXLAN_PORTS};
use super::envelope::{self, Envelope};
use super::header::Context;
use super::layout::{Family, Layout, hop_len};
use super::{Flags, Format, HopWords, Protocol, ReportVersion, Source, UsualHops};
use crate::bytes::{array, be16, be32};
use crate::frame::{
    ETHERNET_LEN, IPV4, IPV4_LEN, IPV6, IPV6_LEN, IpPacket, Link, TCP, TCP_LEN, UDP, UDP_LEN, VLAN_TAGS,
    with_ports,
};
use crate::roce::Bth;

/// The first words of versions 0.5 and 1.0: no metadata, Ethernet, and only the flag F.
const FIRST_OF_0_5: u32 = 0x0020_0000;
const FIRST_OF_1_0: u32 = 0x1400_0040;
const HW_ID: u32 = 0x3f;
const LEN_OF_1_0: usize = 16;

/// By protocol. A branch between TCP and UDP could not be predicted.
static HEADER_LENS: [u8; 256] = {
    let mut lens = [0; _];
    (lens[TCP as usize], lens[UDP as usize]) = (TCP_LEN as u8, UDP_LEN as u8);
    lens
};

/// The commonest report: no metadata of its own, around a stack that follows TCP or UDP and is laid out as specified.
pub struct UsualReport<'a> {
    pub source: Source,
    pub flow: FlowKey,
    pub packet_len: u16,
    /// At least one.
    pub hops: UsualHops<'a>,
    /// These two are read only by [`Self::parse_roce`].
    pub bth: Option<Bth>,
    pub is_marked: bool,
}

impl<'a> UsualReport<'a> {
    /// Only for a sender whose format [is plain](super::Format::is_plain). It declines RoCEv2.
    #[inline(always)]
    pub fn parse(datagram: &'a [u8]) -> Option<Self> {
        Self::parse_as::<false, false>(datagram)
    }

    /// The same for Report 1.0 around IPv4 and INT 1.0 alone, with no tags. Most of what it reads is then constant.
    #[inline(always)]
    pub fn parse_commonest(datagram: &'a [u8]) -> Option<Self> {
        Self::parse_as::<false, true>(datagram)
    }

    /// The same for RoCEv2 alone, so that other traffic does not pay for it.
    #[inline(always)]
    pub fn parse_roce(datagram: &'a [u8]) -> Option<Self> {
        Self::parse_as::<true, false>(datagram)
    }

    #[inline(always)]
    fn parse_as<const IS_ROCE: bool, const IS_COMMONEST: bool>(datagram: &'a [u8]) -> Option<Self> {
        let (source, link, frame) = bare_envelope::<IS_COMMONEST>(datagram)?;
        let PlainPacket { flow, len, is_marked, transport } =
            PlainPacket::parse::<IS_COMMONEST>(link, frame)?;
        let shim_at = usize::from(HEADER_LENS[usize::from(flow.protocol())]);
        let is_tunnel = flow.dst_port() == GENEVE_PORT || flow.dst_port().wrapping_sub(VXLAN_PORTS[0]) < 2;
        let shim = transport.get(shim_at..).filter(|_| shim_at > 0 && !is_tunnel)?;
        let (flow, hops, payload) =
            behind_shim::<IS_COMMONEST>(flow, shim).filter(|(flow, ..)| flow.is_roce() == IS_ROCE)?;
        let bth = if IS_ROCE { Bth::parse(&flow, payload?) } else { None };
        Some(Self {
            source,
            flow: bth.map_or(flow, |bth| flow.with_qp(bth.qp)),
            bth,
            is_marked: IS_ROCE && is_marked,
            packet_len: len,
            hops,
        })
    }
}

/// IP with no options, extension headers or labels, which [`IpPacket`] needs loops for.
struct PlainPacket<'a> {
    /// With the first two numbers of the transport header for its ports.
    flow: FlowKey,
    len: u16,
    is_marked: bool,
    transport: &'a [u8],
}

impl<'a> PlainPacket<'a> {
    #[inline(always)]
    fn parse<const IS_COMMONEST: bool>(link: Link, mut packet: &'a [u8]) -> Option<Self> {
        let mut vlan = 0;
        if link == Link::Ethernet {
            let mut ether_type = be16(packet, ETHERNET_LEN - 2)?;
            packet = &packet[ETHERNET_LEN..];
            if IS_COMMONEST && ether_type != IPV4 {
                return None;
            }
            while !IS_COMMONEST && ether_type != IPV4 && ether_type != IPV6 {
                let tag = be32(packet, 0).filter(|_| VLAN_TAGS.contains(&ether_type))?;
                vlan = if vlan == 0 { (tag >> 16) as u16 & 0xfff } else { vlan };
                (ether_type, packet) = (tag as u16, &packet[4..]);
            }
        }
        let header: &[u8; IPV6_LEN + 4] = packet.first_chunk()?;
        let (flow, len, class, transport) = if header[0] == 0x45 && be16(header, 6)? & 0x1fff == 0 {
            let (src, dst) = (array::<4>(header, 12)?.into(), array::<4>(header, 16)?.into());
            let flow = FlowKey::v4(src, dst, header[9], be16(header, IPV4_LEN)?, be16(header, IPV4_LEN + 2)?);
            (flow, be16(header, 2)?, header[1], &packet[IPV4_LEN..])
        } else if !IS_COMMONEST && header[0] >> 4 == 6 {
            let (src, dst) = (array::<16>(header, 8)?.into(), array::<16>(header, 24)?.into());
            let flow = FlowKey::v6(src, dst, header[6], be16(header, IPV6_LEN)?, be16(header, IPV6_LEN + 2)?);
            (flow, be16(header, 4)?.saturating_add(IPV6_LEN as u16), header[1] >> 4, &packet[IPV6_LEN..])
        } else {
            return None;
        };
        Some(Self {
            flow: if vlan == 0 { flow } else { flow.with_vlan(vlan) },
            len,
            is_marked: class & 3 == 3,
            transport,
        })
    }
}

/// The source and the packet of a report that has no metadata.
#[inline(always)]
fn bare_envelope<const IS_COMMONEST: bool>(datagram: &[u8]) -> Option<(Source, Link, &[u8])> {
    let header = datagram.first_chunk::<20>()?;
    let (first, second) = (be32(header, 0)?, be32(header, 4)?);
    let source = |version, node_id, hw_id, sequence| Source {
        further_records: 0,
        version,
        node_id,
        hw_id: (hw_id & HW_ID) as u8,
        sequence,
    };
    match first & !HW_ID {
        FIRST_OF_1_0 => {
            let source = source(ReportVersion::V1_0, Some(second), first, be32(header, 8)?);
            Some((source, Link::Ethernet, &datagram[LEN_OF_1_0..]))
        }
        _ if IS_COMMONEST => None,
        FIRST_OF_0_5 => {
            Some((source(ReportVersion::V0_5, None, first, second), Link::Ethernet, &datagram[12..]))
        }
        _ if first >> 28 == 2 => {
            let (types, words, packet_at) = match array(header, 8)? {
                [types @ 0x13..=0x15, words, 0, 0x20, 0, 0] => (types, words, 20),
                [types @ 0x03..=0x05, words, _, 0x20, _, _] => (types, words, 12),
                _ => return None,
            };
            let end = if matches!(words, 0 | 0xff) { datagram.len() } else { 12 + 4 * usize::from(words) };
            // A word or more behind it may be another report.
            let packet = datagram.get(packet_at..end).filter(|_| datagram.len() - end < 4)?;
            let source = source(ReportVersion::V2_0, Some(second), first >> 22, first & 0x3f_ffff);
            Some((source, if types & 0xf == 3 { Link::Ethernet } else { Link::Ip }, packet))
        }
        _ => None,
    }
}

/// For INT-MD with no flag set: the flow as its source sent it, the hops, and the payload if that follows them.
#[inline(always)]
fn behind_shim<const IS_COMMONEST: bool>(
    flow: FlowKey,
    shim: &[u8],
) -> Option<(FlowKey, UsualHops<'_>, Option<&[u8]>)> {
    let to_port = |port| flow.with_transport(flow.protocol(), flow.src_port(), port);
    let split = |start: usize, words: u8| {
        let (stack, rest) = shim.split_at_checked(4 * usize::from(words))?;
        Some((stack.get(start..)?, rest))
    };
    let header: &[u8; 12] = shim.first_chunk()?;
    let (family, hop_words, flow, stack, payload) = match *header {
        [1, 0, words, _, 0x10, 0, hop_words, ..] => {
            let (stack, payload) = split(12, words)?;
            (Family::Int1_0, hop_words, flow, stack, Some(payload))
        }
        _ if IS_COMMONEST => return None,
        [kind @ (0x10 | 0x14 | 0x18), words, high, low, 0x20, 0, hop_words, _, _, _, 0, 0] => {
            let (stack, rest) = split(16, words.checked_add(1)?)?;
            let (flow, payload) = match kind {
                0x10 => (flow, Some(rest)),
                0x14 => (to_port(u16::from_be_bytes([high, low])), Some(rest)),
                _ => (with_ports(flow, low, rest)?, None),
            };
            (Family::Int2, hop_words, flow, stack, payload)
        }
        [1, 0, words, _, 0, hop_words, _, hop_count, 1..=u8::MAX, ..] if !flow.is_roce() => {
            let (stack, &[protocol, high, low, _]) = split(12, words)?.0.split_last_chunk()?;
            // Other counts, and a last word whose top bit is set, are signs of older layouts.
            let is_counted = stack.len() == 4 * usize::from(hop_words) * usize::from(hop_count);
            be32(stack, stack.len().checked_sub(4)?).filter(|last| last >> 31 == 0 && is_counted)?;
            let port = Some(u16::from_be_bytes([high, low]))
                .filter(|port| *port != 0 && protocol == flow.protocol());
            (Family::Int0_5, hop_words, port.map_or(flow, to_port), stack, None)
        }
        _ => return None,
    };
    let (bitmap, stride) = (be16(header, 8)?, 4 * usize::from(hop_words));
    let is_whole = stride == hop_len(family, bitmap)
        && (1..=MAX_HOPS * stride).contains(&stack.len())
        && (stack.len() as u32).checked_rem(stride as u32) == Some(0);
    is_whole.then_some((
        flow,
        UsualHops { rest: stack, layout: Layout::int(family, bitmap), stride },
        payload,
    ))
}

/// A report whose header tells of the reporting switch's own hop: a postcard, or a sink's.
pub struct LocalReport<'a> {
    pub source: Source,
    pub flow: FlowKey,
    pub packet_len: u16,
    /// As in [`super::PacketMarks`].
    pub hop_limit: u8,
    pub fingerprint: u32,
    /// The hops before that one, if it is no postcard.
    pub stack: Option<UsualHops<'a>>,
    /// It names its node.
    pub hop: HopWords,
    pub ingress_ts: Option<u32>,
}

impl<'a> LocalReport<'a> {
    /// `format` is asked once the header has passed, and must give one [with plain hops](Format::has_plain_hops).
    /// It declines RoCEv2.
    #[inline(always)]
    pub fn parse<'f>(datagram: &'a [u8], format: impl FnOnce() -> Option<&'f Format>) -> Option<Self> {
        let (source, mut rest) = envelope::parse_source(datagram).ok()?;
        let Envelope { flags, quirks, local, packet } =
            envelope::take(source.version, &mut rest, false).ok()?;
        let is_mislabelled = source.version == ReportVersion::V2_0 && datagram[0] >> 4 != 2;
        if !rest.is_empty() || is_mislabelled || flags != (Flags { tracked: true, ..Flags::default() }) {
            return None;
        }
        let (hop, ingress_ts) = local?.local_words(source.node_id.filter(|node| *node != u32::MAX)?)?;
        let (link, frame) = packet?;
        let packet = IpPacket::parse(link, frame).ok()?;
        let flow = packet.flow_with_ports()?;
        let context = Context { format: format()?, quirks, is_wary: true, is_reported: true };
        let (flow, stack) = match carrier::find(&packet, flow, context).transpose().ok()? {
            None => (flow, None),
            Some(found) if found.header.protocol == Protocol::Int2Mx => (found.flow, None),
            Some(found) => {
                let stack = found.header.stack.filter(|it| !it.overflowed && it.hop_count < MAX_HOPS)?;
                // A sink that has a part in the stack too leaves two halves to be joined.
                let hops = stack.usual_hops().filter(|hops| hops.newest_node() != hop.node_id)?;
                (found.flow, Some(hops.within(datagram)?))
            }
        };
        let (packet_len, hop_limit, fingerprint) =
            (packet.stated_len(), packet.hop_limit(), packet.fingerprint());
        (!flow.is_roce()).then_some(Self {
            source,
            flow,
            packet_len,
            hop_limit,
            fingerprint,
            stack,
            hop,
            ingress_ts,
        })
    }
}

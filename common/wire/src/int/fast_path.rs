//! The fast path, for the commonest report: 1.0 with no metadata of its own, around a whole INT 1.0 stack that
//! is laid out as specified. Any other report goes through [`super::parse_datagram`].

use hopscope_model::{FlowKey, MAX_HOPS};

use super::carrier::GENEVE_PORT;
use super::layout::{Family, Layout, hop_len};
use super::{ReportVersion, Source, UsualHops};
use crate::bytes::{be16, be32};
use crate::frame::{ETHERNET_LEN, IPV4, IPV4_LEN, IpPacket, Link, TCP, TCP_LEN, UDP, UDP_LEN};
use crate::roce::{Bth, ROCE_PORT};

/// Version 1.0, four words, Ethernet, and only the flag F.
const FIRST_WORD: u32 = 0x1400_0040;
const HW_ID: u32 = 0x3f;
const HEADER_LEN: usize = 16;

/// By protocol. A branch between TCP and UDP could not be predicted.
static HEADER_LENS: [u8; 256] = {
    let mut lens = [0; _];
    (lens[TCP as usize], lens[UDP as usize]) = (TCP_LEN as u8, UDP_LEN as u8);
    lens
};

pub struct UsualReport<'a> {
    pub source: Source,
    pub flow: FlowKey,
    pub packet_len: u16,
    pub hops: UsualHops<'a>,
    /// These two are read only by [`Self::parse_roce`].
    pub bth: Option<Bth>,
    pub is_marked: bool,
}

impl<'a> UsualReport<'a> {
    /// Whether the reported packet is IPv4 with no tags and no options. Where the compiler has seen this hold,
    /// it drops most of [`Self::parse`].
    #[inline(always)]
    pub fn is_plain_ipv4(datagram: &[u8]) -> bool {
        datagram.len() >= HEADER_LEN + ETHERNET_LEN + IPV4_LEN + TCP_LEN + 12
            && be16(datagram, HEADER_LEN + ETHERNET_LEN - 2) == Some(IPV4)
            && datagram[HEADER_LEN + ETHERNET_LEN] == 0x45
    }

    /// Only for a sender whose format [is plain](super::Format::is_plain). It declines RoCEv2.
    #[inline(always)]
    pub fn parse(datagram: &'a [u8]) -> Option<Self> {
        Self::parse_as::<false>(datagram)
    }

    /// The same for RoCEv2 alone, so that other traffic does not pay for it.
    #[inline(always)]
    pub fn parse_roce(datagram: &'a [u8]) -> Option<Self> {
        Self::parse_as::<true>(datagram)
    }

    #[inline(always)]
    fn parse_as<const IS_ROCE: bool>(datagram: &'a [u8]) -> Option<Self> {
        let (header, frame) = datagram.split_first_chunk::<HEADER_LEN>()?;
        let first = be32(header, 0).filter(|first| first & !HW_ID == FIRST_WORD)?;
        let packet = IpPacket::parse(Link::Ethernet, frame).ok()?;
        let (transport, protocol) = (packet.transport?, packet.flow.protocol());
        let flow = packet.flow.with_transport(protocol, be16(transport, 0)?, be16(transport, 2)?);
        let shim_at = usize::from(HEADER_LENS[usize::from(protocol)]);
        let is_taken = match IS_ROCE {
            true => flow.is_roce(),
            false => shim_at > 0 && !matches!(flow.dst_port(), GENEVE_PORT | ROCE_PORT),
        };
        let shim = transport.get(shim_at..).filter(|_| is_taken)?;
        // INT-MD, version 1.0, with no flag set.
        let &[1, 0, words, _, 0x10, 0, hop_words, _, high, low, _, _] = shim.first_chunk()? else {
            return None;
        };
        let (stack, bitmap) = (shim.get(12..4 * usize::from(words))?, u16::from_be_bytes([high, low]));
        let (layout, stride) = (Layout::int(Family::Int1_0, bitmap), 4 * usize::from(hop_words));
        let is_usual = layout.is_usual()
            && stride == hop_len(Family::Int1_0, bitmap)
            && stack.len() <= MAX_HOPS * stride
            && (stack.len() as u32).checked_rem(stride as u32) == Some(0);
        let source = Source {
            version: ReportVersion::V1_0,
            node_id: be32(header, 4),
            hw_id: (first & HW_ID) as u8,
            sequence: be32(header, 8)?,
        };
        let bth = if IS_ROCE { Bth::parse(&flow, &shim[12 + stack.len()..]) } else { None };
        is_usual.then_some(Self {
            source,
            flow: bth.map_or(flow, |bth| flow.with_qp(bth.qp)),
            bth,
            is_marked: IS_ROCE && packet.is_marked(),
            packet_len: packet.stated_len(),
            hops: UsualHops { rest: stack, layout, stride },
        })
    }
}

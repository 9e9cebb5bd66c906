//! Ethernet, MPLS, IP and UDP: around a report, and inside it.

use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};

use hopscope_model::FlowKey;

use crate::bytes::{Writer, array, be16, be32};

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub(crate) const SCTP: u8 = 132;

pub(crate) const IPV4: u16 = 0x0800;
pub(crate) const IPV6: u16 = 0x86dd;
pub(crate) const VLAN_TAGS: [u16; 3] = [0x8100, 0x88a8, 0x9100];
const MPLS: [u16; 2] = [0x8847, 0x8848];
const HOP_BY_HOP: u8 = 0;
const ROUTING: u8 = 43;
const FRAGMENT: u8 = 44;
const AUTHENTICATION: u8 = 51;
const DESTINATION: u8 = 60;

pub const ETHERNET_LEN: usize = 14;
pub const IPV4_LEN: usize = 20;
pub(crate) const IPV6_LEN: usize = 40;
pub const TCP_LEN: usize = 20;
pub const UDP_LEN: usize = 8;

/// What a frame begins with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Ethernet,
    Ip,
    LinuxCooked,
    LinuxCookedV2,
    /// Four bytes of address family, as on the loopback of macOS and the BSDs.
    Loopback,
}

impl Link {
    /// Where its EtherType is, if it has one, and where its header ends.
    #[inline(always)]
    pub(crate) fn type_and_payload(self) -> Option<(usize, usize)> {
        match self {
            Self::Ethernet => Some((12, ETHERNET_LEN)),
            Self::LinuxCooked => Some((14, 16)),
            Self::LinuxCookedV2 => Some((0, 20)),
            Self::Ip | Self::Loopback => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(usize)]
pub enum FrameError {
    Truncated,
    NotIp,
}

/// An IP packet, perhaps cut short. Its stated length is not used: switches often leave it stale.
#[derive(Clone, Copy)]
pub struct IpPacket<'a> {
    /// Addresses, protocol and the outermost VLAN; no ports yet.
    pub flow: FlowKey,
    /// `None` in a fragment other than the first.
    pub transport: Option<&'a [u8]>,
    /// From the IP header on, which is whole.
    pub(crate) bytes: &'a [u8],
}

impl<'a> IpPacket<'a> {
    #[inline(always)]
    pub fn parse(link: Link, frame: &'a [u8]) -> Result<Self, FrameError> {
        let Some((type_at, mut at)) = link.type_and_payload() else {
            let header_len = if link == Link::Loopback { 4 } else { 0 };
            return Self::parse_ip(frame.get(header_len..).ok_or(FrameError::Truncated)?, 0);
        };
        let mut ether_type = be16(frame, type_at).ok_or(FrameError::Truncated)?;
        let mut vlan = 0;
        while ether_type != IPV4 && ether_type != IPV6 {
            let [high, low, next @ ..] = match array::<4>(frame, at) {
                _ if !VLAN_TAGS.contains(&ether_type) && !MPLS.contains(&ether_type) => {
                    Err(FrameError::NotIp)
                }
                tag => tag.ok_or(FrameError::Truncated),
            }?;
            at += 4;
            if VLAN_TAGS.contains(&ether_type) {
                if vlan == 0 {
                    vlan = u16::from_be_bytes([high, low]) & 0xfff;
                }
                ether_type = u16::from_be_bytes(next);
            } else if next[0] & 1 != 0 {
                // Nothing names what follows the last label: IP, or a pseudowire's control word and Ethernet.
                if frame.get(at).is_none_or(|first| first >> 4 != 0) {
                    break;
                }
                at += 4 + ETHERNET_LEN;
                ether_type = be16(frame, at - 2).ok_or(FrameError::Truncated)?;
            }
        }
        Self::parse_ip(frame.get(at..).ok_or(FrameError::Truncated)?, vlan)
    }

    #[inline(always)]
    fn parse_ip(packet: &'a [u8], vlan: u16) -> Result<Self, FrameError> {
        let parsed = match *packet.first().ok_or(FrameError::Truncated)? {
            first @ 0x45..=0x4f => Self::parse_v4(packet, usize::from(first & 0xf) * 4),
            0x60..=0x6f => Self::parse_v6(packet),
            _ => return Err(FrameError::NotIp),
        };
        let parsed = parsed.ok_or(FrameError::Truncated)?;
        Ok(Self { flow: parsed.flow.with_vlan(vlan), ..parsed })
    }

    #[inline(always)]
    fn parse_v4(packet: &'a [u8], header_len: usize) -> Option<Self> {
        let header = packet.first_chunk::<IPV4_LEN>()?;
        let (src, dst) = (array::<4>(header, 12)?, array::<4>(header, 16)?);
        let is_first_fragment = be16(header, 6)? & 0x1fff == 0;
        Some(Self {
            flow: FlowKey::v4(src.into(), dst.into(), header[9], 0, 0),
            transport: is_first_fragment.then_some(packet.get(header_len..)?),
            bytes: packet,
        })
    }

    #[inline(always)]
    fn parse_v6(packet: &'a [u8]) -> Option<Self> {
        let (header, rest) = packet.split_first_chunk::<IPV6_LEN>()?;
        let (src, dst) = (array::<16>(header, 8)?, array::<16>(header, 24)?);
        let (protocol, is_first_fragment, rest) = Self::past_extensions(header[6], rest)?;
        Some(Self {
            flow: FlowKey::v6(src.into(), dst.into(), protocol, 0, 0),
            transport: is_first_fragment.then_some(rest),
            bytes: packet,
        })
    }

    /// The protocol behind IPv6's extension headers, whether its header is in this fragment, and its bytes.
    #[inline(always)]
    fn past_extensions(mut protocol: u8, mut rest: &[u8]) -> Option<(u8, bool, &[u8])> {
        let mut is_first_fragment = true;
        while is_first_fragment
            && matches!(protocol, HOP_BY_HOP | ROUTING | FRAGMENT | AUTHENTICATION | DESTINATION)
        {
            let [next, extra_len] = array(rest, 0)?;
            is_first_fragment = protocol != FRAGMENT || be16(rest, 2)? & 0xfff8 == 0;
            let unit = match protocol {
                FRAGMENT => 0,
                AUTHENTICATION => 4,
                _ => 8,
            };
            rest = rest.get(8 + unit * usize::from(extra_len)..)?;
            protocol = next;
        }
        Some((protocol, is_first_fragment, rest))
    }

    /// All that follows the IP headers, in any fragment.
    pub(crate) fn fragment_data(&self) -> &'a [u8] {
        if !self.flow.is_ipv6() {
            return &self.bytes[4 * usize::from(self.bytes[0] & 0xf)..];
        }
        let rest = &self.bytes[IPV6_LEN..];
        Self::past_extensions(self.bytes[6], rest).map_or(rest, |(.., data)| data)
    }

    /// The flow with its ports, for the protocols that have them. `None` if they are cut off.
    #[inline(always)]
    pub fn flow_with_ports(&self) -> Option<FlowKey> {
        self.transport
            .map_or(Some(self.flow), |transport| with_ports(self.flow, self.flow.protocol(), transport))
    }

    /// With the IP header. Switches often leave it as it was before they added their metadata.
    #[inline(always)]
    pub fn stated_len(&self) -> u16 {
        match self.flow.is_ipv6() {
            true => be16(self.bytes, 4).unwrap_or(0).saturating_add(IPV6_LEN as u16),
            false => be16(self.bytes, 2).unwrap_or(0),
        }
    }

    pub fn dscp(&self) -> u8 {
        if self.flow.is_ipv6() { (self.bytes[0] & 0xf) << 2 | self.bytes[1] >> 6 } else { self.bytes[1] >> 2 }
    }

    /// Whether a switch has set its ECN field to "congestion experienced".
    #[inline(always)]
    pub fn is_marked(&self) -> bool {
        (if self.flow.is_ipv6() { self.bytes[1] >> 4 } else { self.bytes[1] }) & 3 == 3
    }

    /// IPv4's time to live, or IPv6's hop limit.
    #[inline]
    pub fn hop_limit(&self) -> u8 {
        self.bytes[if self.flow.is_ipv6() { 7 } else { 8 }]
    }

    /// IPv6 has none.
    pub fn identification(&self) -> u32 {
        be16(self.bytes, 4).filter(|_| !self.flow.is_ipv6()).map_or(0, u32::from)
    }

    /// Made of what routers leave alone and what tends to differ between the packets of a flow.
    #[inline]
    pub fn fingerprint(&self) -> u32 {
        let transport = self.transport.unwrap_or_default();
        let (sequence, checksum) = match self.flow.protocol() {
            TCP => (be32(transport, 4), be16(transport, 16)),
            // RoCEv2's checksum is zero, but it has a sequence number.
            UDP if self.flow.dst_port() == crate::roce::ROCE_PORT => {
                (be32(transport, UDP_LEN + 8), be16(transport, 6))
            }
            UDP => (None, be16(transport, 6)),
            _ => (be32(transport, 4), None),
        };
        (self.identification() << 16 | u32::from(checksum.unwrap_or(0))) ^ sequence.unwrap_or(0)
    }

    /// The options of IPv6's hop-by-hop header, if there is one.
    pub fn hop_by_hop_options(&self) -> Option<&'a [u8]> {
        let header =
            self.bytes.get(IPV6_LEN..).filter(|_| self.flow.is_ipv6() && self.bytes[6] == HOP_BY_HOP)?;
        header.get(2..8 + 8 * usize::from(*header.get(1)?))
    }

    /// Whether more than its version says that this is an IP header.
    pub fn has_credible_header(&self) -> bool {
        const ICMP_V6: u8 = 58;
        const JUMBO_FRAME: u16 = 9216;
        if self.flow.is_ipv6() {
            let is_common = matches!(self.flow.protocol(), TCP | UDP | ICMP_V6);
            is_common
                && be16(self.bytes, 4) <= Some(JUMBO_FRAME)
                && matches!(self.bytes[8], 0x20..0x30 | 0xfc..=0xfe)
        } else {
            be16(self.bytes, 10) == Some(0) || !self.has_bad_header_checksum()
        }
    }

    /// IPv6 has none to be wrong.
    pub fn has_bad_header_checksum(&self) -> bool {
        !self.flow.is_ipv6()
            && checksum_total(0, &self.bytes[..4 * usize::from(self.bytes[0] & 0xf)]) != u16::MAX
    }

    /// `false` if it cannot be told: there is none, the datagram is cut short, or the sender's kernel has
    /// left the rest of the sum to a NIC that the packet has not reached yet.
    pub fn has_bad_udp_checksum(&self) -> bool {
        let check = || {
            let transport = self.transport.filter(|_| self.flow.protocol() == UDP)?;
            let (len, stated) = (be16(transport, 4)?, be16(transport, 6)?);
            let addresses = &self.bytes[if self.flow.is_ipv6() { 8..IPV6_LEN } else { 12..IPV4_LEN }];
            let pseudo_header = checksum_total(u32::from(len) + u32::from(UDP), addresses);
            let total = checksum_total(pseudo_header.into(), transport.get(..len.into())?);
            Some(stated != 0 && stated != pseudo_header && total != u16::MAX)
        };
        check().unwrap_or(false)
    }
}

/// With `protocol`, and its ports from the front of `transport`. `None` if they are cut off.
#[inline(always)]
pub(crate) fn with_ports(flow: FlowKey, protocol: u8, transport: &[u8]) -> Option<FlowKey> {
    if !matches!(protocol, TCP | UDP | SCTP) {
        return Some(flow.with_transport(protocol, 0, 0));
    }
    Some(flow.with_transport(protocol, be16(transport, 0)?, be16(transport, 2)?))
}

/// The ones' complement sum of at most 64 KiB.
#[inline]
pub(crate) fn checksum_total(start: u32, bytes: &[u8]) -> u16 {
    let (pairs, odd) = bytes.as_chunks();
    let last = odd.first().map_or(0, |byte| u32::from(*byte) << 8);
    let sum = pairs.iter().fold(start + last, |sum, pair| sum + u32::from(u16::from_be_bytes(*pair)));
    let folded = (sum & 0xffff) + (sum >> 16);
    (folded + (folded >> 16)) as u16
}

/// A UDP datagram found in a captured frame.
pub struct UdpDatagram<'a> {
    pub source: IpAddr,
    pub dst_port: u16,
    /// As much of it as was captured, without any bytes that trail it.
    pub payload: &'a [u8],
    /// Its header says that it is longer.
    pub is_cut: bool,
}

impl<'a> UdpDatagram<'a> {
    /// Checksums are not looked at: switches leave them zero, and offload leaves them wrong in captures.
    #[inline(always)]
    pub fn parse(link: Link, frame: &'a [u8]) -> Option<Self> {
        let packet = IpPacket::parse(link, frame).ok().filter(|packet| packet.flow.protocol() == UDP)?;
        let (header, rest) = packet.transport?.split_first_chunk::<UDP_LEN>()?;
        let stated_len = usize::from(be16(header, 4)?).wrapping_sub(UDP_LEN);
        Some(Self {
            source: packet.flow.src_ip(),
            dst_port: be16(header, 2)?,
            payload: &rest[..stated_len.min(rest.len())],
            is_cut: stated_len > rest.len(),
        })
    }
}

/// An Ethernet header whose locally administered addresses are made from the IP addresses.
pub fn ethernet_header(src: Ipv4Addr, dst: Ipv4Addr) -> [u8; ETHERNET_LEN] {
    let mut header = [0; ETHERNET_LEN];
    let mut writer = Writer(&mut header);
    for address in [dst, src] {
        writer.put([2, 0]);
        writer.put(address.octets());
    }
    writer.put(IPV4.to_be_bytes());
    header
}

/// An IPv4 header as Linux sends it from an unconnected socket that forbids fragmentation.
pub fn ipv4_header(
    src: Ipv4Addr,
    dst: Ipv4Addr,
    protocol: u8,
    tos: u8,
    id: u16,
    payload_len: usize,
) -> [u8; IPV4_LEN] {
    let mut header = [0; IPV4_LEN];
    let mut writer = Writer(&mut header);
    writer.put([0x45, tos]);
    writer.put(((IPV4_LEN + payload_len) as u16).to_be_bytes());
    writer.put(id.to_be_bytes());
    writer.put([0x40, 0, 64, protocol, 0, 0]);
    writer.put(src.octets());
    writer.put(dst.octets());
    let checksum = !checksum_total(0, &header);
    header[10..12].copy_from_slice(&checksum.to_be_bytes());
    header
}

/// With no checksum, as switches send it.
pub fn udp_header(src_port: u16, dst_port: u16, payload_len: usize) -> [u8; UDP_LEN] {
    let len = (UDP_LEN + payload_len) as u16;
    (u64::from(src_port) << 48 | u64::from(dst_port) << 32 | u64::from(len) << 16).to_be_bytes()
}

pub const UDP_FRAME_HEADERS_LEN: usize = ETHERNET_LEN + IPV4_LEN + UDP_LEN;

/// All that precedes a UDP payload in an Ethernet frame.
pub fn udp_frame_headers(
    src: SocketAddrV4,
    dst: SocketAddrV4,
    id: u16,
    payload_len: usize,
) -> [u8; UDP_FRAME_HEADERS_LEN] {
    let mut headers = [0; UDP_FRAME_HEADERS_LEN];
    let mut writer = Writer(&mut headers);
    writer.put(ethernet_header(*src.ip(), *dst.ip()));
    writer.put(ipv4_header(*src.ip(), *dst.ip(), UDP, 0, id, UDP_LEN + payload_len));
    writer.put(udp_header(src.port(), dst.port(), payload_len));
    headers
}

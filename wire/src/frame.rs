//! Ethernet, IP and UDP: around a report, and inside it.

use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};

use hopscope_events::FlowKey;

use crate::bytes::{Writer, array, be16};

pub const TCP: u8 = 6;
pub const UDP: u8 = 17;

const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const VLAN_TAGS: [u16; 3] = [0x8100, 0x88a8, 0x9100];

pub const ETHERNET_LEN: usize = 14;
pub const IPV4_LEN: usize = 20;
pub const UDP_LEN: usize = 8;

/// What a frame begins with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Ethernet,
    Ip,
    LinuxCooked,
    LinuxCookedV2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(usize)]
pub enum FrameError {
    Truncated,
    NotIp,
}

/// An IP packet, perhaps cut short. Its stated length is not used: switches often leave it stale.
pub struct IpPacket<'a> {
    /// Addresses, protocol and the outermost VLAN; no ports yet.
    pub flow: FlowKey,
    /// `None` in a fragment other than the first.
    pub transport: Option<&'a [u8]>,
}

impl<'a> IpPacket<'a> {
    #[inline(always)]
    pub fn parse(link: Link, frame: &'a [u8]) -> Result<Self, FrameError> {
        let (type_at, mut at) = match link {
            Link::Ip => return Self::parse_ip(frame, 0),
            Link::Ethernet => (12, ETHERNET_LEN),
            Link::LinuxCooked => (14, 16),
            Link::LinuxCookedV2 => (0, 20),
        };
        let mut ether_type = be16(frame, type_at).ok_or(FrameError::Truncated)?;
        let mut vlan = 0;
        while ether_type != IPV4 && ether_type != IPV6 {
            if !VLAN_TAGS.contains(&ether_type) {
                return Err(FrameError::NotIp);
            }
            let [high, low, next @ ..] = array::<4>(frame, at).ok_or(FrameError::Truncated)?;
            if vlan == 0 {
                vlan = u16::from_be_bytes([high, low]) & 0xfff;
            }
            ether_type = u16::from_be_bytes(next);
            at += 4;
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
        let Self { flow, transport } = parsed.ok_or(FrameError::Truncated)?;
        Ok(Self { flow: flow.with_vlan(vlan), transport })
    }

    #[inline(always)]
    fn parse_v4(packet: &'a [u8], header_len: usize) -> Option<Self> {
        let header = packet.first_chunk::<IPV4_LEN>()?;
        let (src, dst) = (array::<4>(header, 12)?, array::<4>(header, 16)?);
        let is_first_fragment = be16(header, 6)? & 0x1fff == 0;
        Some(Self {
            flow: FlowKey::v4(src.into(), dst.into(), header[9], 0, 0),
            transport: is_first_fragment.then_some(packet.get(header_len..)?),
        })
    }

    #[inline(always)]
    fn parse_v6(packet: &'a [u8]) -> Option<Self> {
        const FRAGMENT: u8 = 44;
        let (header, mut rest) = packet.split_first_chunk::<40>()?;
        let (src, dst) = (array::<16>(header, 8)?, array::<16>(header, 24)?);
        let mut protocol = header[6];
        let mut is_first_fragment = true;
        // Hop-by-hop options, routing, fragment and destination options.
        while is_first_fragment && matches!(protocol, 0 | 43 | FRAGMENT | 60) {
            let [next, extra_len] = array(rest, 0)?;
            is_first_fragment = protocol != FRAGMENT || be16(rest, 2)? & 0xfff8 == 0;
            rest = rest.get(if protocol == FRAGMENT { 8 } else { 8 + 8 * usize::from(extra_len) }..)?;
            protocol = next;
        }
        Some(Self {
            flow: FlowKey::v6(src.into(), dst.into(), protocol, 0, 0),
            transport: is_first_fragment.then_some(rest),
        })
    }
}

/// A UDP datagram found in a captured frame.
pub struct UdpDatagram<'a> {
    pub source: IpAddr,
    pub dst_port: u16,
    /// As much of it as was captured, without any bytes that trail it.
    pub payload: &'a [u8],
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
    let sum: u32 = header.as_chunks().0.iter().map(|pair| u32::from(u16::from_be_bytes(*pair))).sum();
    let folded = (sum & 0xffff) + (sum >> 16);
    header[10..12].copy_from_slice(&(!((folded + (folded >> 16)) as u16)).to_be_bytes());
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

//! Opens what mirrors, taps and capture tools put around a frame.

use crate::bytes::{array, be16};
use crate::frame::{IPV4, IPV6, IpPacket, Link, UDP, UDP_LEN, VLAN_TAGS};

pub(crate) const GRE: u8 = 47;
const IP_IN_IP: [u8; 2] = [4, 41];
const BRIDGED_ETHERNET: u16 = 0x6558;
const VXLAN_GPE_PORT: u16 = 4790;
const GENEVE_PORT: u16 = 6081;
const JMIRROR_PORT: u16 = 30030;
const TZSP_PORT: u16 = 37008;
const PPI: u16 = 192;
const NFLOG: u16 = 239;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wrapping {
    /// A header of the link, with its name.
    Tag(&'static str),
    /// An IP packet of its own.
    Tunnel(&'static str),
}

impl Wrapping {
    pub fn name(self) -> &'static str {
        let (Self::Tag(name) | Self::Tunnel(name)) = self;
        name
    }
}

/// A header that may hide telemetry, and is not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum UnknownHeader {
    EtherType(u16),
    GreProtocol(u16),
}

impl std::fmt::Display for UnknownHeader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::EtherType(0x88e5) => write!(f, "MACsec (EtherType 0x88e5)"),
            Self::EtherType(kind) => write!(f, "a header of EtherType {kind:#06x}"),
            Self::GreProtocol(kind) => write!(f, "GRE with protocol type {kind:#06x}"),
        }
    }
}

/// What is inside, which is always shorter. `None` if the frame holds no other.
pub type Opened<'a> = Option<Result<(Wrapping, Link, &'a [u8]), UnknownHeader>>;

/// Takes off one layer.
pub fn open(link: Link, frame: &[u8]) -> Opened<'_> {
    let Ok(packet) = IpPacket::parse(link, frame) else { return open_tag(link, frame) };
    let transport = packet.transport?;
    let (name, link, inner) = match packet.flow.protocol() {
        GRE => return open_gre(transport),
        UDP => open_udp(be16(transport, 2)?, transport.get(UDP_LEN..)?)?,
        protocol if IP_IN_IP.contains(&protocol) => ("IP in IP", Link::Ip, transport),
        _ => return None,
    };
    Some(Ok((Wrapping::Tunnel(name), link, inner)))
}

pub(crate) fn link_of(ether_type: u16) -> Option<Link> {
    match ether_type {
        BRIDGED_ETHERNET => Some(Link::Ethernet),
        IPV4 | IPV6 => Some(Link::Ip),
        _ => None,
    }
}

fn open_tag(link: Link, frame: &[u8]) -> Opened<'_> {
    /// IP and MPLS that are cut short, ARP, and the protocols of a link itself.
    const HIDE_NOTHING: [u16; 15] = [
        IPV4, IPV6, 0x8847, 0x8848, 0x0806, 0x8035, 0x8808, 0x8809, 0x8863, 0x888e, 0x88cc, 0x88f7, 0x8902,
        0x8942, 0x9000,
    ];
    let (type_at, mut at) = link.type_and_payload()?;
    let mut ether_type = be16(frame, type_at)?;
    while VLAN_TAGS.contains(&ether_type) {
        (ether_type, at) = (be16(frame, at + 2)?, at + 4);
    }
    // A tag ends in the next EtherType, so its last 12 bytes can stand for the addresses of an Ethernet header.
    let tag = |name, len: usize| (name, Link::Ethernet, at + len - 12);
    let (name, link, inner_at) = match ether_type {
        0xd28b if be16(frame, at)? == 1 => {
            tag("Arista's timestamp header", if be16(frame, at + 2)? & 0xf0 == 0x20 { 10 } else { 12 })
        }
        0x8926 => tag("a VN-Tag", 4),
        0x893f => tag("an 802.1BR tag", 6),
        0x8909 => tag("Cisco's metadata header", 6),
        0x8903 => ("FabricPath", Link::Ethernet, at + 2),
        0x88e7 => ("802.1ah", Link::Ethernet, at + 4),
        0x8864 if matches!(be16(frame, at + 6)?, 0x21 | 0x57) => ("PPPoE", Link::Ip, at + 8),
        // Below this it is a length.
        ..0x0600 | 0x8864 => return None,
        _ if HIDE_NOTHING.contains(&ether_type) => return None,
        _ => return Some(Err(UnknownHeader::EtherType(ether_type))),
    };
    Some(Ok((Wrapping::Tag(name), link, frame.get(inner_at..)?)))
}

fn open_gre(bytes: &[u8]) -> Opened<'_> {
    const HAS_SEQUENCE: u8 = 0x10;
    let ([flags, version], protocol) = (array(bytes, 0)?, be16(bytes, 2)?);
    let options = [0xc0, 0x20, HAS_SEQUENCE].into_iter().filter(|bits| flags & bits != 0).count();
    let body = bytes.get(4 + 4 * options..).filter(|_| version & 7 == 0)?;
    let holds_ip = |at: usize| body.get(at..).is_some_and(|it| IpPacket::parse(Link::Ethernet, it).is_ok());
    let (name, link, header_len) = match protocol {
        // Only the sequence number tells the first two types apart, and some senders of the second have none.
        0x88be if flags & HAS_SEQUENCE == 0 && (holds_ip(0) || !holds_ip(8)) => {
            ("ERSPAN I", Link::Ethernet, 0)
        }
        0x88be => ("ERSPAN II", Link::Ethernet, 8),
        0x22eb => {
            let last = be16(body, 10)?;
            let link = if last >> 10 & 0x1f == 2 { Link::Ip } else { Link::Ethernet };
            ("ERSPAN III", link, 12 + 8 * usize::from(last & 1))
        }
        _ => match link_of(protocol) {
            Some(link) => ("GRE", link, 0),
            None => return Some(Err(UnknownHeader::GreProtocol(protocol))),
        },
    };
    Some(Ok((Wrapping::Tunnel(name), link, body.get(header_len..)?)))
}

fn open_udp(port: u16, payload: &[u8]) -> Option<(&'static str, Link, &[u8])> {
    let (name, link, header_len) = match (port, array(payload, 0)?) {
        (TZSP_PORT, [1, 0 | 1, 0, 1]) => ("TZSP", Link::Ethernet, tzsp_len(payload)?),
        (GENEVE_PORT, [words @ 0..=0x3f, ..]) => {
            ("Geneve", link_of(be16(payload, 2)?)?, 8 + 4 * usize::from(words))
        }
        (VXLAN_GPE_PORT, [_, _, _, 1 | 2]) => ("VXLAN-GPE", Link::Ip, 8),
        (VXLAN_GPE_PORT, [_, _, _, 3]) => ("VXLAN-GPE", Link::Ethernet, 8),
        (JMIRROR_PORT, _) => ("Jmirror", Link::Ip, if payload.get(8) == Some(&0xff) { 12 } else { 8 }),
        // Linux, the clouds and the vendors each have their own port, and the usual ones may have a group policy.
        (_, [0x08, 0, 0, 0]) | (4789 | 8472, [0x08..=0x0f | 0x88, ..]) => ("VXLAN", Link::Ethernet, 8),
        _ => return None,
    };
    Some((name, link, payload.get(header_len..)?))
}

fn tzsp_len(payload: &[u8]) -> Option<usize> {
    const PADDING: u8 = 0;
    const END: u8 = 1;
    let mut at = 4;
    loop {
        at += match *payload.get(at)? {
            END => return Some(at + 1),
            PADDING => 1,
            _ => 2 + usize::from(*payload.get(at + 1)?),
        }
    }
}

/// Whether [`open_record`] knows this link type of capture files.
pub fn opens_link_type(link_type: u16) -> bool {
    matches!(link_type, NFLOG | PPI)
}

/// The frame in a record that begins with a header of the tool that captured it.
pub fn open_record(link_type: u16, record: &[u8]) -> Option<(Link, &[u8])> {
    const PAYLOAD: u16 = 9;
    if link_type == PPI {
        let len = u16::from_le_bytes(array(record, 2)?);
        return Some((
            Link::Ethernet,
            record.get(len.into()..).filter(|_| array(record, 4) == Some([1, 0, 0, 0]))?,
        ));
    }
    let mut rest = record.get(4..).filter(|_| link_type == NFLOG)?;
    loop {
        // In the byte order of the host, which shows in the type.
        let [a, b, c, d] = array(rest, 0)?;
        let (len, kind) = if c == 0 { ([a, b], [c, d]) } else { ([b, a], [d, c]) };
        let len = usize::from(u16::from_be_bytes(len)).max(4);
        if u16::from_be_bytes(kind) == PAYLOAD {
            return Some((Link::Ip, &rest[4..len.min(rest.len())]));
        }
        rest = rest.get(len.next_multiple_of(4)..)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::{ethernet_header, ipv4_header, udp_frame_headers, udp_header};

    #[test]
    fn any_nesting_is_opened_and_no_damage_makes_a_frame_grow() {
        let (mut random, address) = (fastrand::Rng::with_seed(1), [10, 0, 0, 1].into());
        let ip = |protocol, header: &[u8]| {
            [
                &ethernet_header(address, address)[..],
                &ipv4_header(address, address, protocol, 0, 0, 0),
                header,
            ]
            .concat()
        };
        let udp = |port, header: &[u8]| ip(UDP, &[&udp_header(1, port, 0), header].concat());
        let headers = [
            ip(GRE, &[0, 0, 0x88, 0xbe]),
            ip(GRE, &[0x10, 0, 0x88, 0xbe, 0, 0, 0, 1, 0x10, 0, 0, 1, 0, 0, 0, 0]),
            ip(GRE, &[&[0, 0, 0x22, 0xeb, 0x20][..], &[0; 10], &[1], &[9; 8]].concat()),
            ip(GRE, &[0xa0, 0, 0x65, 0x58, 0, 0, 0, 0, 0, 0, 0, 7]),
            udp(250, &[8, 0, 0, 0, 0, 0, 7, 0]),
            udp(GENEVE_PORT, &[1, 0, 0x65, 0x58, 0, 0, 7, 0, 1, 2, 3, 0]),
            udp(TZSP_PORT, &[1, 0, 0, 1, 0, 40, 2, 1, 1, 1]),
        ];
        let innermost = udp_frame_headers("10.0.0.2:1".parse().unwrap(), "10.0.0.3:2".parse().unwrap(), 0, 0);
        for round in 0..4000 {
            let layers =
                Vec::from_iter((0..random.u8(1..4)).map(|_| &headers[random.usize(..headers.len())][..]));
            let mut whole = [layers.concat(), innermost.to_vec()].concat();
            let is_damaged = round % 4 > 0;
            if is_damaged {
                whole.truncate(random.usize(1..=whole.len()));
                let at = random.usize(..whole.len());
                whole[at] = random.u8(..);
            }
            let (mut link, mut frame) = (Link::Ethernet, &whole[..]);
            while let Some(Ok((_, inner_link, inner))) = open(link, frame) {
                assert!(inner.len() < frame.len());
                (link, frame) = (inner_link, inner);
            }
            assert!(is_damaged || frame == innermost);
        }
    }

    #[test]
    fn the_frame_behind_a_tag_or_a_tools_header_is_found_whole() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..1000 {
            let mut noise = |len| Vec::from_iter((0..len).map(|_| random.u8(..)));
            let len = usize::from(noise(1)[0]);
            let (packet, other) = (noise(20 + len), noise(len % 23));
            for tag in [[0x89, 0x3f], [0x89, 0x09]] {
                let frame = [&noise(12)[..], &tag, &noise(6), &[8, 0], &packet].concat();
                let (_, link, inner) = open(Link::Ethernet, &frame).unwrap().unwrap();
                assert_eq!((link, &inner[12..14], &inner[14..]), (Link::Ethernet, &[8, 0][..], &packet[..]));
            }
            let nflog = |order: fn(u16) -> [u8; 2]| {
                let attribute = |kind, value: &[u8]| {
                    let padding = vec![0; value.len().wrapping_neg() % 4];
                    [&order(4 + value.len() as u16)[..], &order(kind), value, &padding].concat()
                };
                (NFLOG, Link::Ip, [vec![2, 0, 0, 0], attribute(10, &other), attribute(9, &packet)].concat())
            };
            let ppi = [&[0, 0, 8 + other.len() as u8, 0, 1, 0, 0, 0], &other[..], &packet].concat();
            for (link_type, link, record) in
                [nflog(u16::to_le_bytes), nflog(u16::to_be_bytes), (PPI, Link::Ethernet, ppi)]
            {
                assert_eq!(open_record(link_type, &record), Some((link, &packet[..])));
                let cut = open_record(link_type, &record[..len.min(record.len())]);
                assert!(cut.is_none_or(|(_, inner)| packet.starts_with(inner)));
            }
        }
    }
}

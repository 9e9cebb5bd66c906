//! The two capture formats, read one record at a time.

use hopscope_model::Timestamp;
use hopscope_wire::frame::Link;
use pcap_parser::nom::Err;
use pcap_parser::{Block, Linktype, OptionCode, PcapError, pcap, pcapng};

const PCAPNG_MAGIC: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];
const OTHER_COMPRESSORS: [(&[u8], &str); 5] = [
    (b"\x28\xb5\x2f\xfd", "zstd -dc"),
    (b"\xfd7zXZ", "xz -dc"),
    (b"BZh", "bzip2 -dc"),
    (b"\x04\x22\x4d\x18", "lz4 -dc"),
    (b"PK\x03\x04", "unzip -p"),
];
const MAX_INTERFACES: usize = 65_536;
const NANOS: u64 = 1_000_000_000;

pub enum Fault {
    /// More bytes are needed.
    Incomplete,
    Damaged,
}

impl<I> From<Err<PcapError<I>>> for Fault {
    fn from(error: Err<PcapError<I>>) -> Self {
        if matches!(error, Err::Incomplete(_) | Err::Error(PcapError::Incomplete(_))) {
            Self::Incomplete
        } else {
            Self::Damaged
        }
    }
}

pub struct Packet<'a> {
    pub time: Timestamp,
    /// `None` for a link type that is not understood.
    pub link: Option<Link>,
    pub bytes: &'a [u8],
}

#[derive(Clone)]
pub struct Interface {
    link: Option<Link>,
    ticks_per_second: u64,
    offset_seconds: i64,
}

#[derive(Clone)]
pub enum Format {
    Pcap { big_endian: bool, nanos_per_tick: u64, link: Link },
    Pcapng { big_endian: bool, interfaces: Vec<Interface>, last_time: Timestamp },
}

fn link_of(link_type: Linktype) -> Option<Link> {
    // The upper bits of a pcap's link type describe the frame check sequence.
    match Linktype(link_type.0 & 0xffff) {
        Linktype::ETHERNET => Some(Link::Ethernet),
        Linktype::RAW | Linktype::IPV4 | Linktype::IPV6 => Some(Link::Ip),
        // What BSD and OpenBSD call raw IP.
        Linktype(12 | 14) => Some(Link::Ip),
        Linktype::LINUX_SLL => Some(Link::LinuxCooked),
        Linktype::LINUX_SLL2 => Some(Link::LinuxCookedV2),
        Linktype::NULL | Linktype::LOOP => Some(Link::Loopback),
        _ => None,
    }
}

impl Format {
    /// The format and the length of its file header, or why the file cannot be read.
    pub fn detect(start: &[u8]) -> Result<(Self, usize), String> {
        if start.starts_with(&PCAPNG_MAGIC) {
            return Ok((
                Self::Pcapng { big_endian: false, interfaces: Vec::new(), last_time: Timestamp(0) },
                0,
            ));
        }
        if let Some((_, command)) = OTHER_COMPRESSORS.iter().find(|(magic, _)| start.starts_with(magic)) {
            return Err(format!(
                "it is compressed, and not by gzip; pipe it through `{command}` and name `-`"
            ));
        }
        match pcap::parse_pcap_header(start) {
            Ok((_, header)) if !header.is_modified_format() => {
                let link = link_of(header.network).ok_or_else(|| {
                    format!(
                        "its link type, {}, is not Ethernet, raw IP, loopback or Linux cooked",
                        header.network.0
                    )
                })?;
                let nanos_per_tick = if header.is_nanosecond_precision() { 1 } else { 1000 };
                Ok((Self::Pcap { big_endian: header.is_bigendian(), nanos_per_tick, link }, header.size()))
            }
            _ if start.is_empty() => Err("it is empty".to_owned()),
            Err(Err::Incomplete(_)) if start.len() >= 4 => Err("it ends inside its file header".to_owned()),
            _ => Err("it is not a pcap or pcapng capture".to_owned()),
        }
    }

    /// The bytes after the first record, and its packet if it holds one.
    #[inline(always)]
    pub fn next_record<'a>(&mut self, bytes: &'a [u8]) -> Result<(&'a [u8], Option<Packet<'a>>), Fault> {
        match self {
            Self::Pcap { big_endian, nanos_per_tick, link } => {
                let (rest, record) = if *big_endian {
                    pcap::parse_pcap_frame_be(bytes)
                } else {
                    pcap::parse_pcap_frame(bytes)
                }?;
                let time =
                    Timestamp(u64::from(record.ts_sec) * NANOS + u64::from(record.ts_usec) * *nanos_per_tick);
                Ok((rest, Some(Packet { time, link: Some(*link), bytes: record.data })))
            }
            Self::Pcapng { big_endian, interfaces, last_time } => {
                next_block(bytes, big_endian, interfaces, last_time)
            }
        }
    }
}

fn next_block<'a>(
    bytes: &'a [u8],
    big_endian: &mut bool,
    interfaces: &mut Vec<Interface>,
    last_time: &mut Timestamp,
) -> Result<(&'a [u8], Option<Packet<'a>>), Fault> {
    let (rest, block) =
        if *big_endian { pcapng::parse_block_be(bytes) } else { pcapng::parse_block_le(bytes) }?;
    let (interface, ticks, data, len) = match block {
        Block::EnhancedPacket(packet) => (
            packet.if_id,
            Some(u64::from(packet.ts_high) << 32 | u64::from(packet.ts_low)),
            packet.data,
            packet.caplen,
        ),
        Block::SimplePacket(packet) => (0, None, packet.data, packet.origlen),
        Block::SectionHeader(section) => {
            *big_endian = section.big_endian();
            interfaces.clear();
            return Ok((rest, None));
        }
        Block::InterfaceDescription(described) if interfaces.len() < MAX_INTERFACES => {
            let ticks_per_second = match described.if_tsresol {
                digits @ ..0x80 => 10_u64.checked_pow(digits.into()),
                bits => 2_u64.checked_pow((bits & 0x7f).into()),
            };
            // The library's own reading of this option is little-endian in any file.
            let offset = described.options.iter().find(|option| option.code == OptionCode::IfTsoffset);
            let offset = offset.and_then(|option| option.value.first_chunk().copied());
            interfaces.push(Interface {
                link: link_of(described.linktype),
                ticks_per_second: ticks_per_second.ok_or(Fault::Damaged)?,
                offset_seconds: offset
                    .map_or(0, if *big_endian { i64::from_be_bytes } else { i64::from_le_bytes }),
            });
            return Ok((rest, None));
        }
        _ => return Ok((rest, None)),
    };
    let interface = interfaces.get(interface as usize).ok_or(Fault::Damaged)?;
    if let Some(ticks) = ticks {
        let nanos = i128::from(ticks) * i128::from(NANOS) / i128::from(interface.ticks_per_second);
        let nanos = nanos + i128::from(interface.offset_seconds) * i128::from(NANOS);
        *last_time = Timestamp(nanos.clamp(0, i64::MAX.into()) as u64);
    }
    Ok((
        rest,
        Some(Packet { time: *last_time, link: interface.link, bytes: &data[..data.len().min(len as usize)] }),
    ))
}

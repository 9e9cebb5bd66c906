//! The two capture formats, read one record at a time.

use hopscope_model::Timestamp;
use hopscope_wire::frame::Link;
use hopscope_wire::mirror::opens_link_type;
use pcap_parser::nom::Err;
use pcap_parser::{Block, Linktype, OptionCode, PcapError, pcap, pcapng};

use super::obstacles::link_name;

const PCAPNG_MAGIC: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];
const OTHER_COMPRESSORS: [(&[u8], &str); 5] = [
    (b"\x28\xb5\x2f\xfd", "zstd -dc"),
    (b"\xfd7zXZ", "xz -dc"),
    (b"BZh", "bzip2 -dc"),
    (b"\x04\x22\x4d\x18", "lz4 -dc"),
    (b"PK\x03\x04", "unzip -p"),
];
pub const FILE_HEADER_LEN: usize = 24;
const MAX_INTERFACES: usize = 65_536;
const NANOS: u64 = 1_000_000_000;

#[derive(Clone, Copy)]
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
    pub medium: Medium,
    pub bytes: &'a [u8],
    /// The capture left out its end.
    pub is_cut: bool,
}

/// What [`super::Frame`] says of its link.
#[derive(Clone, Copy)]
pub struct Medium {
    pub link: Option<Link>,
    pub link_type: u16,
    pub vantage: u32,
}

impl Medium {
    fn of(link_type: Linktype) -> Self {
        // The upper bits of a pcap's link type describe the frame check sequence.
        let link = link_of(Linktype(link_type.0 & 0xffff));
        let is_any_interface = matches!(link, Some(Link::LinuxCooked | Link::LinuxCookedV2));
        Self { link, link_type: link_type.0 as u16, vantage: is_any_interface.into() }
    }
}

#[derive(Clone)]
pub struct Interface {
    medium: Medium,
    ticks_per_second: u64,
    offset_seconds: i64,
}

#[derive(Clone, Copy)]
pub enum Records {
    LittleEndian,
    BigEndian,
    /// With eight more bytes each, as some routers write them.
    Modified,
}

#[derive(Clone)]
pub enum Format {
    Pcap { records: Records, nanos_per_tick: u64, medium: Medium },
    Pcapng { big_endian: bool, interfaces: Vec<Interface>, last_time: Timestamp },
}

fn link_of(link_type: Linktype) -> Option<Link> {
    match link_type {
        Linktype::ETHERNET => Some(Link::Ethernet),
        Linktype::RAW | Linktype::IPV4 | Linktype::IPV6 => Some(Link::Ip),
        // What BSD and OpenBSD call raw IP.
        Linktype(12 | 14) => Some(Link::Ip),
        Linktype::LINUX_SLL => Some(Link::LinuxCooked),
        Linktype::LINUX_SLL2 => Some(Link::LinuxCookedV2),
        Linktype::NULL | Linktype::LOOP => Some(Link::Loopback),
        // PPP and Cisco's HDLC have four bytes before IP too.
        Linktype(50 | 104) => Some(Link::Loopback),
        _ => None,
    }
}

impl Format {
    /// The format of the file that begins here, and the length of its header.
    fn at(start: &[u8]) -> Option<(Self, usize)> {
        if start.starts_with(&PCAPNG_MAGIC) {
            return Some((
                Self::Pcapng { big_endian: false, interfaces: Vec::new(), last_time: Timestamp(0) },
                0,
            ));
        }
        let (_, header) = pcap::parse_pcap_header(start).ok()?;
        let records = match (header.is_modified_format(), header.is_bigendian()) {
            (false, false) => Records::LittleEndian,
            (false, true) => Records::BigEndian,
            (true, _) => Records::Modified,
        };
        let nanos_per_tick = if header.is_nanosecond_precision() { 1 } else { 1000 };
        Some((Self::Pcap { records, nanos_per_tick, medium: Medium::of(header.network) }, header.size()))
    }

    /// The format and the length of its file header, or why the file cannot be read.
    pub fn detect(start: &[u8]) -> Result<(Self, usize), String> {
        if let Some((_, command)) = OTHER_COMPRESSORS.iter().find(|(magic, _)| start.starts_with(magic)) {
            return Err(format!(
                "it is compressed, and not by gzip; pipe it through `{command}` and name `-`"
            ));
        }
        match Self::at(start) {
            Some((Self::Pcap { medium: Medium { link: None, link_type, .. }, .. }, _)) if !opens_link_type(link_type) => {
                Err(format!("its link type, {}, is not read", link_name(link_type)))
            }
            Some(found) => Ok(found),
            None if start.is_empty() => Err("it is empty".to_owned()),
            None if start.starts_with(b"\xff\xfe") => Err(
                "it is UTF-16 text, which PowerShell's `>` makes of a capture; let the tool write the file itself".to_owned(),
            ),
            None if start.len() >= 4 && matches!(pcap::parse_pcap_header(start), Err(Err::Incomplete(_))) => {
                Err("it ends inside its file header".to_owned())
            }
            None => Err("it is not a pcap or pcapng capture".to_owned()),
        }
    }

    /// The bytes after the first record, and its packet if it holds one.
    #[inline(always)]
    pub fn next_record<'a>(&mut self, bytes: &'a [u8]) -> Record<'a> {
        if let Self::Pcap { records, nanos_per_tick, medium } = *self
            // The header of a further file reads as an empty record, or as none.
            && let Ok((rest, record @ pcap::LegacyPcapBlock { caplen: 1.., .. })) = records.parse(bytes)
        {
            return Ok((rest, Some(Packet::of(&record, nanos_per_tick, medium))));
        }
        self.next_other(bytes)
    }

    /// Files that were joined with `cat` have their headers among the records.
    #[inline(never)]
    fn next_other<'a>(&mut self, bytes: &'a [u8]) -> Record<'a> {
        match (&mut *self, Self::at(bytes)) {
            (Self::Pcapng { big_endian, interfaces, last_time }, None | Some((_, 0))) => {
                next_block(bytes, big_endian, interfaces, last_time)
            }
            (_, Some((format, header_len))) => {
                *self = format;
                Ok((&bytes[header_len..], None))
            }
            (Self::Pcap { records, nanos_per_tick, medium }, None) if bytes.len() >= FILE_HEADER_LEN => {
                let (rest, record) = records.parse(bytes)?;
                Ok((rest, Some(Packet::of(&record, *nanos_per_tick, *medium))))
            }
            _ => Err(Fault::Incomplete),
        }
    }
}

pub type Record<'a> = Result<(&'a [u8], Option<Packet<'a>>), Fault>;

impl<'a> Packet<'a> {
    #[inline(always)]
    fn of(record: &pcap::LegacyPcapBlock<'a>, nanos_per_tick: u64, medium: Medium) -> Self {
        let time = Timestamp(u64::from(record.ts_sec) * NANOS + u64::from(record.ts_usec) * nanos_per_tick);
        Self { time, medium, bytes: record.data, is_cut: record.origlen > record.caplen }
    }
}

impl Records {
    #[inline(always)]
    fn parse(self, bytes: &[u8]) -> Result<(&[u8], pcap::LegacyPcapBlock<'_>), Fault> {
        Ok(match self {
            Self::LittleEndian => pcap::parse_pcap_frame(bytes),
            Self::BigEndian => pcap::parse_pcap_frame_be(bytes),
            Self::Modified => pcap::parse_pcap_frame_modified(bytes),
        }?)
    }
}

fn next_block<'a>(
    bytes: &'a [u8],
    big_endian: &mut bool,
    interfaces: &mut Vec<Interface>,
    last_time: &mut Timestamp,
) -> Record<'a> {
    let (rest, block) =
        if *big_endian { pcapng::parse_block_be(bytes) } else { pcapng::parse_block_le(bytes) }?;
    let (number, ticks, data, len, whole_len) = match block {
        Block::EnhancedPacket(packet) => (
            packet.if_id,
            Some(u64::from(packet.ts_high) << 32 | u64::from(packet.ts_low)),
            packet.data,
            packet.caplen,
            packet.origlen,
        ),
        Block::SimplePacket(packet) => (0, None, packet.data, packet.origlen, packet.origlen),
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
                medium: Medium::of(described.linktype),
                ticks_per_second: ticks_per_second.ok_or(Fault::Damaged)?,
                offset_seconds: offset
                    .map_or(0, if *big_endian { i64::from_be_bytes } else { i64::from_le_bytes }),
            });
            return Ok((rest, None));
        }
        _ => return Ok((rest, None)),
    };
    let interface = interfaces.get(number as usize).ok_or(Fault::Damaged)?;
    if let Some(ticks) = ticks {
        let nanos = i128::from(ticks) * i128::from(NANOS) / i128::from(interface.ticks_per_second);
        let nanos = nanos + i128::from(interface.offset_seconds) * i128::from(NANOS);
        *last_time = Timestamp(nanos.clamp(0, i64::MAX.into()) as u64);
    }
    let vantage = if interfaces.len() > 1 { number + 2 } else { interface.medium.vantage };
    let (medium, bytes) = (Medium { vantage, ..interface.medium }, &data[..data.len().min(len as usize)]);
    Ok((rest, Some(Packet { time: *last_time, medium, bytes, is_cut: whole_len as usize > bytes.len() })))
}

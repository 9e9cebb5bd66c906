//! An incident file: little-endian pcapng, whose section comment describes it in JSON.
//!
//! It uses no library, since merging the reporters' parts sorts packet blocks as bytes, without decoding them.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;

use hopscope_model::Timestamp;
use hopscope_wire::frame::{Link, UDP, UDP_LEN, ipv4_header, udp_header};
use hopscope_wire::orders::RecordedReport;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const FORMAT: u32 = 1;
const SECTION: u32 = 0x0a0d_0d0a;
const INTERFACE: u32 = 1;
const PACKET: u32 = 6;
const BYTE_ORDER: u32 = 0x1a2b_3c4d;
const COMMENT: u32 = 1;
const TIME_RESOLUTION: u32 = 9;
/// A comment holds less than 64 KiB, so a long description takes several.
const COMMENT_LEN: usize = 60_000;
const MAX_SECTION_LEN: u64 = 16 << 20;
const REPORT_PORT: u16 = 54321;

/// An interface for each, with its link type.
const LINKS: [(Link, u32); 5] = [
    (Link::Ip, 101),
    (Link::Ethernet, 1),
    (Link::LinuxCooked, 113),
    (Link::LinuxCookedV2, 276),
    (Link::Loopback, 0),
];

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Description {
    /// The format's version.
    pub hopscope_incident: u32,
    /// What froze the recorders.
    #[schemars(extend("enum" = super::causes::NAMES))]
    pub cause: String,
    pub time: Timestamp,
    /// The time of its first report.
    pub first: Timestamp,
    /// The time of its last report.
    pub last: Timestamp,
    pub reports: u64,
    #[schemars(with = "hopscope_model::Event")]
    pub event: Value,
    #[serde(skip_serializing_if = "Value::is_null")]
    #[schemars(skip)]
    pub settings: Value,
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn append_padded(out: &mut Vec<u8>, parts: &[&[u8]]) {
    parts.iter().for_each(|part| out.extend_from_slice(part));
    out.resize(out.len().next_multiple_of(4), 0);
}

fn append_block(out: &mut Vec<u8>, kind: u32, words: &[u32], parts: &[&[u8]]) {
    let len = 12 + 4 * words.len() + parts.iter().map(|part| part.len()).sum::<usize>().next_multiple_of(4);
    [kind, len as u32].iter().chain(words).for_each(|word| out.extend(word.to_le_bytes()));
    append_padded(out, parts);
    out.extend((len as u32).to_le_bytes());
}

/// A report gets IP and UDP headers from its sender to an address kept for documentation.
pub fn append_report(out: &mut Vec<u8>, report: RecordedReport<'_>) {
    let RecordedReport { time, sender, link, payload } = report;
    let (udp, udp_len) = (udp_header(REPORT_PORT, REPORT_PORT, payload.len()), UDP_LEN + payload.len());
    let headers = match sender {
        _ if link.is_some() => Vec::new(),
        IpAddr::V4(sender) => {
            [&ipv4_header(sender, Ipv4Addr::new(192, 0, 2, 1), UDP, 0, 0, udp_len)[..], &udp].concat()
        }
        IpAddr::V6(sender) => {
            let ([high, low], collector) =
                ((udp_len as u16).to_be_bytes(), Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1));
            [&[0x60, 0, 0, 0, high, low, UDP, 64][..], &sender.octets(), &collector.octets(), &udp].concat()
        }
    };
    let interface = LINKS.iter().position(|(own, _)| Some(*own) == link).unwrap_or(0) as u32;
    let len = (headers.len() + payload.len()) as u32;
    append_block(
        out,
        PACKET,
        &[interface, (time.0 >> 32) as u32, time.0 as u32, len, len],
        &[&headers, payload],
    );
}

/// The packet blocks among these, each with its time.
pub fn packet_blocks(mut blocks: &[u8]) -> impl Iterator<Item = (Timestamp, &[u8])> {
    let all =
        std::iter::from_fn(move || blocks.split_off(..word(blocks, 4).filter(|len| *len >= 12)? as usize));
    all.filter(|block| word(block, 0) == Some(PACKET)).filter_map(|block| {
        Some((Timestamp(u64::from(word(block, 12)?) << 32 | u64::from(word(block, 16)?)), block))
    })
}

pub fn write(
    out: &mut impl Write,
    description: &Description,
    packets: &[(Timestamp, &[u8])],
) -> io::Result<()> {
    let (text, mut options, mut start) = (serde_json::to_string(description)?, Vec::new(), Vec::new());
    let mut rest = text.as_str();
    while !rest.is_empty() {
        let comment;
        (comment, rest) = rest.split_at(rest.floor_char_boundary(COMMENT_LEN));
        append_padded(
            &mut options,
            &[&(COMMENT | (comment.len() as u32) << 16).to_le_bytes(), comment.as_bytes()],
        );
    }
    append_block(&mut start, SECTION, &[BYTE_ORDER, 1, u32::MAX, u32::MAX], &[&options, &[0; 4]]);
    for (_, link_type) in LINKS {
        append_block(&mut start, INTERFACE, &[link_type, 0, TIME_RESOLUTION | 1 << 16, 9, 0], &[]);
    }
    out.write_all(&start)?;
    packets.iter().try_for_each(|(_, block)| out.write_all(block))?;
    out.flush()
}

impl Description {
    /// `None` if the file is not an incident file. One of a later format is refused.
    pub fn of_file(path: &Path) -> Result<Option<Self>, String> {
        let read = || {
            // Reading from a pipe would take its bytes from whoever reads the capture.
            let (mut file, mut start) = (path.is_file().then(|| File::open(path).ok())??, [0; 24]);
            file.read_exact(&mut start)
                .ok()
                .filter(|()| (word(&start, 0), word(&start, 8)) == (Some(SECTION), Some(BYTE_ORDER)))?;
            let (mut options, mut text, mut at) = (Vec::new(), Vec::new(), 0);
            file.take(MAX_SECTION_LEN.min(word(&start, 4)?.checked_sub(28)?.into()))
                .read_to_end(&mut options)
                .ok()?;
            while let Some(header) = word(&options, at) {
                let value = options.get(at + 4..at + 4 + (header >> 16) as usize)?;
                text.extend_from_slice(if header & 0xffff == COMMENT { value } else { &[] });
                at += 4 + value.len().next_multiple_of(4);
            }
            // Someone may have added a comment of their own.
            serde_json::Deserializer::from_slice(&text).into_iter::<Value>().next()?.ok()
        };
        let Some(json) = read().filter(|json| json.get("hopscope_incident").is_some()) else {
            return Ok(None);
        };
        match &json["hopscope_incident"] {
            format if *format == FORMAT => {
                serde_json::from_value(json).map(Some).map_err(|error| error.to_string())
            }
            format => {
                Err(format!("it is an incident file of format {format}, and this hopscope reads {FORMAT}"))
            }
        }
    }
}

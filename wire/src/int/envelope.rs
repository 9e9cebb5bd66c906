//! The Telemetry Report headers around the reported packet.

use super::layout::{Block, Layout};
use super::{Flags, ReportError, ReportVersion, Source};
use crate::bytes::{array, be16, be32};
use crate::frame::Link;
use ReportError::{BadLength, Truncated, UnknownVersion, UnsupportedType};

pub struct Envelope<'a> {
    pub flags: Flags,
    pub local: Option<Block<'a>>,
    pub link: Link,
    pub packet: &'a [u8],
}

/// Also returns the bytes from which [`take`] reads reports.
#[inline(always)]
pub fn parse_source(datagram: &[u8]) -> Result<(Source, &[u8]), ReportError> {
    let word = |at| be32(datagram, at).ok_or(Truncated);
    let first = word(0)?;
    let hw_id = first as u8 & 0x3f;
    match first >> 28 {
        0 => {
            let names_switch = matches!(first >> 24, 1 | 2);
            let node_id = if names_switch { Some(word(12)?) } else { None };
            Ok((Source { version: ReportVersion::V0_5, node_id, hw_id, sequence: word(4)? }, datagram))
        }
        1 => Ok((
            Source { version: ReportVersion::V1_0, node_id: Some(word(4)?), hw_id, sequence: word(8)? },
            datagram,
        )),
        2 => {
            let (hw_id, sequence) = ((first >> 22) as u8 & 0x3f, first & 0x3f_ffff);
            Ok((
                Source { version: ReportVersion::V2_0, node_id: Some(word(4)?), hw_id, sequence },
                &datagram[8..],
            ))
        }
        _ => Err(UnknownVersion),
    }
}

/// Reads one report off the front of `rest`, which always gets shorter.
#[inline(always)]
pub fn take<'a>(version: ReportVersion, rest: &mut &'a [u8]) -> Result<Envelope<'a>, ReportError> {
    let bytes = std::mem::take(rest);
    match version {
        ReportVersion::V0_5 => parse_0_5(bytes),
        ReportVersion::V1_0 => parse_1_0(bytes),
        ReportVersion::V2_0 => {
            let report = match array::<4>(bytes, 0).ok_or(Truncated)?[1] {
                // The specification writes "to the end" as 0xff; a widely copied bmv2 program writes 0.
                0 | 0xff => bytes,
                words => {
                    let (report, after) =
                        bytes.split_at_checked(4 + 4 * usize::from(words)).ok_or(Truncated)?;
                    // Less than a word, or zeros, is padding.
                    *rest = if be32(after, 0).is_some_and(|word| word != 0) { after } else { &[] };
                    report
                }
            };
            parse_2_0(report)
        }
    }
}

#[inline(always)]
fn parse_0_5(report: &[u8]) -> Result<Envelope<'_>, ReportError> {
    let [next, flags] = array(report, 0).ok_or(Truncated)?;
    let (len, layout) = match next {
        0 => (12, None),
        1 => (24, Some(&Layout::REPORT_0_5_DROP)),
        2 => (28, Some(&Layout::REPORT_0_5_LOCAL)),
        _ => return Err(UnsupportedType),
    };
    let (header, packet) = report.split_at_checked(len).ok_or(Truncated)?;
    let flags = flags_from(flags & 0xe0);
    Ok(Envelope {
        flags: Flags { dropped: flags.dropped || next == 1, ..flags },
        local: layout.map(|layout| Block { bytes: header, layout }),
        link: Link::Ethernet,
        packet,
    })
}

#[inline(always)]
fn parse_1_0(report: &[u8]) -> Result<Envelope<'_>, ReportError> {
    let first = be32(report, 0).ok_or(Truncated)?;
    let link = match first >> 21 & 7 {
        0 => Link::Ethernet,
        1 | 2 => Link::Ip,
        _ => return Err(UnsupportedType),
    };
    let metadata_bits = (first >> 15) as u8 & 0x3f;
    let layout = Layout::report_1_0(metadata_bits);
    let len = 4 * (first >> 24 & 0xf) as usize;
    if len < layout.len() {
        return Err(BadLength);
    }
    let (header, packet) = report.split_at_checked(len).ok_or(Truncated)?;
    // ONOS puts D, Q and F six bits early, where the specification has reserved bits.
    let flags = flags_from((first >> 1 | first >> 7) as u8 & 0xe0);
    let has_local = metadata_bits != 0 || flags.dropped;
    Ok(Envelope { flags, local: has_local.then_some(Block { bytes: header, layout }), link, packet })
}

#[inline(always)]
fn parse_2_0(report: &[u8]) -> Result<Envelope<'_>, ReportError> {
    let (&[types, _, metadata_words, flags], mut packet) = report.split_first_chunk().ok_or(Truncated)?;
    let flags = flags_from(flags);
    let mut local = None;
    match types >> 4 {
        0 => {}
        1 => {
            let metadata_bits = be16(packet, 0).ok_or(Truncated)?;
            let main_len = 8 + 4 * usize::from(metadata_words);
            let metadata = packet.get(8..main_len).ok_or(Truncated)?;
            let layout = Layout::report_2_0(metadata_bits).ok_or(UnsupportedType)?;
            let bytes = metadata.get(..layout.len()).ok_or(BadLength)?;
            local = (!bytes.is_empty() || flags.dropped).then_some(Block { bytes, layout });
            packet = &packet[main_len..];
        }
        _ => return Err(UnsupportedType),
    }
    let (link, packet) = match types & 0xf {
        1 => packet_among_tlvs(packet)?,
        3 => (Link::Ethernet, packet),
        4 | 5 => (Link::Ip, packet),
        _ => return Err(UnsupportedType),
    };
    Ok(Envelope { flags, local, link, packet })
}

#[inline(always)]
fn packet_among_tlvs(mut tlvs: &[u8]) -> Result<(Link, &[u8]), ReportError> {
    while let Some((&[kind, words, ..], rest)) = tlvs.split_first_chunk::<4>() {
        let data;
        (data, tlvs) = rest.split_at_checked(4 * usize::from(words)).ok_or(Truncated)?;
        match kind >> 4 {
            1 => return Ok((Link::Ethernet, data)),
            2 | 3 => return Ok((Link::Ip, data)),
            _ => {}
        }
    }
    Err(UnsupportedType)
}

/// From a byte that begins D, Q, F, I.
#[inline(always)]
fn flags_from(bits: u8) -> Flags {
    Flags {
        dropped: bits & 0x80 != 0,
        congested: bits & 0x40 != 0,
        tracked: bits & 0x20 != 0,
        intermediate: bits & 0x10 != 0,
    }
}

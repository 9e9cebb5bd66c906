//! The Telemetry Report headers around the reported packet.

use super::layout::{Block, Layout};
use super::{Flags, Quirk, Quirks, ReportError, ReportVersion, Source};
use crate::bytes::{array, be16, be32};
use crate::frame::Link;
use ReportError::{BadLength, Truncated, UnknownVersion, UnsupportedType};

pub struct Envelope<'a> {
    pub flags: Flags,
    pub quirks: Quirks,
    pub local: Option<Block<'a>>,
    /// Report 2.0 may leave it out.
    pub packet: Option<(Link, &'a [u8])>,
}

/// Also returns the bytes from which [`take`] reads reports.
#[inline(always)]
pub fn parse_source(datagram: &[u8]) -> Result<(Source, &[u8]), ReportError> {
    let word = |at| be32(datagram, at).ok_or(Truncated);
    let first = word(0)?;
    let version = match first >> 28 {
        0 => ReportVersion::V0_5,
        1 if first >> 24 == 0x10 => true_version(datagram),
        1 => ReportVersion::V1_0,
        2 => ReportVersion::V2_0,
        _ => return Err(UnknownVersion),
    };
    let source = |node_id, hw_id: u32, sequence| Source {
        version,
        node_id,
        hw_id: hw_id as u8 & 0x3f,
        sequence,
        further_records: 0,
    };
    Ok(match version {
        ReportVersion::V0_5 => {
            let names_switch = matches!(first >> 24, 1 | 2);
            (source(names_switch.then(|| word(12)).transpose()?, first, word(4)?), datagram)
        }
        ReportVersion::V1_0 => (source(Some(word(4)?), first, word(8)?), datagram),
        _ => (source(Some(word(4)?), first >> 22, first & 0x3f_ffff), &datagram[8..]),
    })
}

/// Of a report that says 1.0 and gives itself a length of zero, which no such report has.
fn true_version(datagram: &[u8]) -> ReportVersion {
    match datagram.get(8) {
        _ if datagram.get(12..).is_some_and(is_ethernet_and_ipv4) => ReportVersion::V0_5,
        Some(0x13 | 0x14) if datagram.get(20..).is_some_and(is_ethernet_and_ipv4) => ReportVersion::V2_0,
        _ => ReportVersion::V1_0,
    }
}

fn is_ethernet_and_ipv4(frame: &[u8]) -> bool {
    array(frame, 12) == Some([0x08, 0, 0x45])
}

/// Reads one report off the front of `rest`, which always gets shorter.
#[inline(always)]
pub fn take<'a>(
    version: ReportVersion,
    rest: &mut &'a [u8],
    is_mislabelled: bool,
) -> Result<Envelope<'a>, ReportError> {
    let bytes = std::mem::take(rest);
    match version {
        ReportVersion::V0_5 => parse_0_5(bytes),
        ReportVersion::V1_0 => parse_1_0(bytes),
        _ => {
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
            parse_2_0(report, is_mislabelled)
        }
    }
}

#[inline(always)]
fn parse_0_5(report: &[u8]) -> Result<Envelope<'_>, ReportError> {
    let [next, flags] = array(report, 0).ok_or(Truncated)?;
    let (len, layout) = match next & 0xf {
        0 => (12, None),
        1 => (24, Some(&Layout::REPORT_0_5_DROP)),
        2 => (28, Some(&Layout::REPORT_0_5_LOCAL)),
        _ => return Err(UnsupportedType),
    };
    let (header, packet) = report.split_at_checked(len).ok_or(Truncated)?;
    let flags = flags_from(flags & 0xe0);
    Ok(Envelope {
        flags: Flags { dropped: flags.dropped || next == 1, ..flags },
        quirks: Quirks::default().with(Quirk::Report05SaysVersion1, next >> 4 == 1),
        local: layout.map(|layout| Block { bytes: header, layout }),
        packet: Some((Link::Ethernet, packet)),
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
    let says_one_word =
        first >> 15 == 0x1100_0000 >> 15 && report.get(16..).is_some_and(is_ethernet_and_ipv4);
    let len = if says_one_word { layout.len() } else { 4 * (first >> 24 & 0xf) as usize };
    if len < layout.len() {
        return Err(BadLength);
    }
    let (header, packet) = report.split_at_checked(len).ok_or(Truncated)?;
    // ONOS puts D, Q and F six bits early, where the specification has reserved bits.
    let flags = flags_from((first >> 1 | first >> 7) as u8 & 0xe0);
    let has_local = metadata_bits != 0 || flags.dropped;
    Ok(Envelope {
        flags,
        quirks: Quirks::default()
            .with(Quirk::EarlyFlags, first & 0x7000 != 0)
            .with(Quirk::ReportLengthOfOne, says_one_word),
        local: has_local.then_some(Block { bytes: header, layout }),
        packet: Some((link, packet)),
    })
}

#[inline(always)]
pub fn parse_2_0(report: &[u8], is_mislabelled: bool) -> Result<Envelope<'_>, ReportError> {
    let (&[types, words, metadata_words, flags], mut packet) = report.split_first_chunk().ok_or(Truncated)?;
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
    let packet = match types & 0xf {
        _ if is_mislabelled => Some((Link::Ethernet, packet)),
        0 | 2 => None,
        1 => packet_among_tlvs(packet)?,
        3 => Some((Link::Ethernet, packet)),
        4 | 5 => Some((Link::Ip, packet)),
        _ => return Err(UnsupportedType),
    };
    let quirks = Quirks::default()
        .with(Quirk::ReportLengthOfZero, words == 0)
        .with(Quirk::Report20SaysVersion1, is_mislabelled);
    Ok(Envelope { flags, quirks, local, packet })
}

fn packet_among_tlvs(mut tlvs: &[u8]) -> Result<Option<(Link, &[u8])>, ReportError> {
    while let Some((&[kind, words, ..], rest)) = tlvs.split_first_chunk::<4>() {
        let data;
        (data, tlvs) = rest.split_at_checked(4 * usize::from(words)).ok_or(Truncated)?;
        match kind >> 4 {
            1 => return Ok(Some((Link::Ethernet, data))),
            2 | 3 => return Ok(Some((Link::Ip, data))),
            _ => {}
        }
    }
    Ok(None)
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

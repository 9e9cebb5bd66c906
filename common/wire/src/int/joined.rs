//! Finds where datagrams end that the kernel joined before a capture saw them (GRO and GSO). All but the last have one
//! length, which the capture does not hold.

use super::envelope::{self, Envelope};
use super::{ReportError, ReportVersion};
use crate::bytes::{array, be16};
use crate::frame::{ETHERNET_LEN, IPV4, IPV4_LEN, IpPacket, Link, TCP, TCP_LEN, UDP, UDP_LEN};
use crate::pfc::Pause;
use crate::vendor::{self, VendorFormat};

/// The shortest datagram, which is Report 2.0 of a queue alone. No record of IPFIX that is read is shorter.
pub const SHORTEST: usize = 24;
/// The shortest that holds a packet.
const SHORTEST_WITH_PACKET: usize = 44;
/// The places that are tested at once, and the bytes from each that the test reads.
const BLOCK: usize = 32;
const SIGN_LEN: usize = 12;

/// Whether the first report's own lengths leave no room for another datagram. `false` settles nothing.
#[inline(always)]
pub fn is_surely_one(datagram: &[u8]) -> bool {
    let known_len = || {
        let header_len = match *datagram.first()? {
            first @ 0x14..=0x1a => 4 * usize::from(first & 0xf),
            0x20..=0x2f => {
                let words = usize::from(*datagram.get(9).filter(|words| **words != 0xff)?);
                return Some(12 + 4 * words + SHORTEST);
            }
            0 => 12,
            1 => 24,
            2 => 28,
            _ => return None,
        };
        be16(datagram, header_len + ETHERNET_LEN - 2).filter(|ether_type| *ether_type == IPV4)?;
        let protocol = *datagram.get(header_len + ETHERNET_LEN + 9)?;
        let shim_at = header_len + ETHERNET_LEN + IPV4_LEN + if protocol == TCP { TCP_LEN } else { UDP_LEN };
        let words = match array(datagram, shim_at) {
            Some([1, 0, words]) => usize::from(words),
            _ => 0,
        };
        Some(shim_at + 4 * words + SHORTEST_WITH_PACKET)
    };
    known_len().is_some_and(|len| datagram.len() < len)
}

fn first_envelope(datagram: &[u8]) -> Option<Envelope<'_>> {
    let (source, mut rest) = envelope::parse_source(datagram).ok()?;
    let is_mislabelled = source.version == ReportVersion::V2_0 && datagram[0] >> 4 == 1;
    let report = rest;
    match envelope::take(source.version, &mut rest, is_mislabelled) {
        // Only this version states its length, which a capture's snap length does not respect.
        Err(ReportError::Truncated) if source.version == ReportVersion::V2_0 => {
            envelope::parse_2_0(report, is_mislabelled).ok().filter(|it| it.packet.is_some())
        }
        envelope => envelope.ok(),
    }
}

/// Whether more than its first bytes say that it is a report, even if its telemetry cannot be read.
pub fn begins_report(datagram: &[u8]) -> bool {
    VendorFormat::of(datagram).is_some()
        || first_envelope(datagram).is_some_and(|envelope| match envelope.packet {
            None => envelope.local.is_some(),
            Some((link, bytes)) => match IpPacket::parse(link, bytes) {
                Ok(packet) => link == Link::Ethernet || packet.has_credible_header(),
                Err(_) => Pause::parse(link, bytes).is_some(),
            },
        })
}

/// The length of the datagrams that `payload`, which was sent to `port`, is made of. It is not zero.
pub fn segment_len(payload: &[u8], port: u16) -> usize {
    if let Some(len) = vendor::segment_len(payload) {
        return len;
    }
    let is_boundary = |len: &usize| {
        let later = payload[*len..].chunks(*len);
        let reports = later.clone().filter(|segment| begins_report(segment)).count();
        2 * reports >= later.len() && begins_report(&payload[..*len])
    };
    let found = envelope::parse_source(payload).ok().and_then(|(source, _)| {
        let starts_report = |at: &usize| begins_report(&payload[*at..]);
        // A payload made to look like many reports must not cost the square of its length.
        possible_starts(payload, source.version).filter(starts_report).take(8).find(is_boundary)
    });
    found.filter(|_| !reports_a_report(payload, port)).unwrap_or(payload.len().max(1))
}

/// A switch that watches all traffic also reports the reports of others.
fn reports_a_report(datagram: &[u8], port: u16) -> bool {
    let packet = first_envelope(datagram)
        .and_then(|it| it.packet)
        .and_then(|(link, it)| IpPacket::parse(link, it).ok());
    packet.is_some_and(|it| {
        it.flow.protocol() == UDP && it.transport.and_then(|udp| be16(udp, 2)) == Some(port)
    })
}

/// Where the version and the reserved bits are those of a report.
fn possible_starts(payload: &[u8], version: ReportVersion) -> impl Iterator<Item = usize> {
    let (start, [fixed, second, third, ninth, twelfth]) = match version {
        ReportVersion::V0_5 => (SHORTEST, [0xec, 0x1f, 0xff, 0, 0]),
        ReportVersion::V1_0 => (SHORTEST, [0xf0, 0x80, 0x0e, 0, 0]),
        _ => (stated_end_2_0(payload), [0xf0, 0, 0, 0xe8, 0x0f]),
    };
    let first = payload[0] & fixed;
    let fits = move |bytes: &[u8; BLOCK + SIGN_LEN], at: usize| {
        let stray = (bytes[at] & fixed ^ first) | bytes[at + 1] & second | bytes[at + 2] & third;
        (stray | bytes[at + 8] & ninth | bytes[at + 11] & twelfth == 0) & (bytes[at] | bytes[at + 1] != 0)
    };
    let end = (payload.len() + 1).saturating_sub(SHORTEST);
    (start..end).step_by(BLOCK).flat_map(move |base| {
        let block = array(payload, base).unwrap_or_else(|| {
            let mut padded = [0; _];
            padded[..payload.len() - base].copy_from_slice(&payload[base..]);
            padded
        });
        // With no branch, this is a few vector instructions.
        let any = (0..BLOCK).fold(false, |any, at| any | fits(&block, at));
        (0..BLOCK * usize::from(any))
            .filter(move |at| base + at < end && fits(&block, *at))
            .map(move |at| base + at)
    })
}

/// Past the reports that state their length.
fn stated_end_2_0(datagram: &[u8]) -> usize {
    let mut at = 8;
    while let Some([0x00..=0x1f, words @ 1..=0xfe]) = array(datagram, at) {
        at += 4 + 4 * usize::from(words);
    }
    at.max(SHORTEST)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::udp_frame_headers;

    fn report(version: u8, number: u8, port: u16, tail: &[u8]) -> Vec<u8> {
        let ends = ("10.0.0.1:7".parse().unwrap(), std::net::SocketAddrV4::new([10, 0, 0, 2].into(), port));
        let packet = [&udp_frame_headers(ends.0, ends.1, 0, 1400)[..], &[0; 2], tail].concat();
        let words = (packet.len() / 4) as u8;
        let header: &[u8] = match version {
            0 => &[0, 0x20, 0, 0, 0, 0, 0, number, 0, 0, 0, 0],
            1 => &[0x14, 0, 0, 0x40, 0, 0, 0, number, 0, 0, 0, number, 0, 0, 0, 0],
            2 => &[0x20, 0, 0, number, 0, 0, 0, 9, 3, words, 0, 0x20],
            _ => &[0x20, 0, 0, number, 0, 0, 0, 9, 3, 0, 0, 0x20],
        };
        [header, &packet].concat()
    }

    #[test]
    fn joined_datagrams_are_found_and_single_ones_left_whole() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (version, words, count) = (random.u8(..4), random.usize(..60), random.u8(1..6));
            let mut joined = Vec::new();
            let len = report(version, 0, 80, &vec![0; 4 * words]).len();
            for number in 0..count {
                let words = if number > 0 && number + 1 == count { random.usize(..=words) } else { words };
                joined.extend(report(
                    version,
                    number,
                    80,
                    &Vec::from_iter((0..4 * words).map(|_| random.u8(..))),
                ));
            }
            assert_eq!(segment_len(&joined, 54321), len);
            assert!(count == 1 || !is_surely_one(&joined));
        }
    }

    #[test]
    fn a_report_of_any_version_is_known_by_its_front() {
        for version in 0..4 {
            assert!(begins_report(&report(version, 1, 80, &[0; 200])[..100]), "{version}");
        }
    }

    #[test]
    fn the_report_of_a_report_is_one() {
        let outer = report(1, 1, 54321, &report(1, 2, 80, &[]));
        assert_eq!(segment_len(&outer, 54321), outer.len());
    }
}

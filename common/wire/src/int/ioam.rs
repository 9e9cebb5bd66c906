//! The IOAM trace option of IPv6 (RFC 9197 and 9486), which Linux routers fill.

use std::collections::HashMap;

use super::ReportError::{self, BadStackLength, Truncated, UnknownLayout};
use super::header::Header;
use super::stack::{Shape, Stack};
use super::{Hop, Protocol, Quirks, reported};
use crate::bytes::{be32, be64};

const PAD_1: u8 = 0;
const PAD_N: u8 = 1;
const OPTION: u8 = 0x31;
const PRE_ALLOCATED: u8 = 0;
const INCREMENTAL: u8 = 1;

// The bits of a trace type, numbered from the most significant of 24.
const NODE: u32 = 0;
const PORTS: u32 = 1;
const SECONDS: u32 = 2;
const FRACTION: u32 = 3;
const TRANSIT_DELAY: u32 = 4;
const QUEUE_DEPTH: u32 = 6;
const WIDE_NODE: u32 = 8;
const WIDE_PORTS: u32 = 9;
const WIDE_NAMESPACE_DATA: u32 = 10;
const SNAPSHOT: u32 = 22;

const fn mask(bit: u32) -> u32 {
    1 << (23 - bit)
}

/// The bytes that the items before `bit` take.
fn offset(trace_type: u32, bit: u32) -> usize {
    let earlier = trace_type & !(2 * mask(bit) - 1);
    let wide = earlier & (mask(WIDE_NODE) | mask(WIDE_PORTS) | mask(WIDE_NAMESPACE_DATA));
    4 * (earlier.count_ones() + wide.count_ones()) as usize
}

/// The first trace that has hops, or else the first. `None` if the options hold no trace.
pub(super) fn parse(mut options: &[u8]) -> Option<Result<Header<'_>, ReportError>> {
    let mut first = None;
    while let [kind, rest @ ..] = options {
        let option = if *kind == PAD_1 { Some((&[][..], rest)) } else { split_option(rest) };
        let Some((data, after)) = option else {
            return first.or((*kind == OPTION).then_some(Err(Truncated)));
        };
        if let (OPTION, [_, trace_kind @ (PRE_ALLOCATED | INCREMENTAL), trace @ ..]) = (*kind, data) {
            let header = parse_trace(*trace_kind, trace);
            if header.is_ok_and(|header| header.stack.is_some_and(|stack| stack.hop_count > 0)) {
                return Some(header);
            }
            first.get_or_insert(header);
        }
        options = after;
    }
    first
}

fn split_option(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (len, rest) = bytes.split_first()?;
    rest.split_at_checked((*len).into())
}

fn parse_trace(kind: u8, trace: &[u8]) -> Result<Header<'_>, ReportError> {
    let (&[_, _, lengths, remaining, a, b, c, _], data) = trace.split_first_chunk().ok_or(Truncated)?;
    let (trace_type, stride) = (u32::from_be_bytes([0, a, b, c]), 4 * usize::from(lengths >> 3));
    if stride != offset(trace_type, SNAPSHOT) {
        return Err(UnknownLayout);
    }
    // A pre-allocated trace fills from its end.
    let unused = if kind == PRE_ALLOCATED { 4 * usize::from(remaining & 0x7f) } else { 0 };
    let bytes = data.get(unused..).ok_or(BadStackLength)?;
    let stack = Stack {
        bytes,
        shape: Shape::Ioam { trace_type },
        stride,
        hop_count: 0,
        overflowed: lengths & 4 != 0,
    };
    let (hop_count, len) = stack.blocks().fold((0, 0), |(count, len), node| (count + 1, len + node.len()));
    if len != bytes.len() {
        return Err(BadStackLength);
    }
    let (stack, instructions) = (Some(Stack { hop_count, ..stack }), (trace_type >> 8) as u16);
    Ok(Header { protocol: Protocol::Ioam, instructions, stack, quirks: Quirks::default() })
}

/// Of the node at the front of `bytes`, with its opaque snapshot.
pub(super) fn node_len(trace_type: u32, fixed_len: usize, bytes: &[u8]) -> Option<usize> {
    let has_snapshot = trace_type & mask(SNAPSHOT) != 0;
    Some(fixed_len + if has_snapshot { 4 + 4 * usize::from(*bytes.get(fixed_len)?) } else { 0 })
}

/// A wide ID is used where there is no short one.
pub(super) fn read_node(trace_type: u32, bytes: &[u8]) -> Hop {
    const NO_WIDE_NODE: u64 = u64::MAX >> 8;
    let at = |bit| (trace_type & mask(bit) != 0).then(|| offset(trace_type, bit));
    let (word, wide) = (|bit| be32(bytes, at(bit)?), |bit| be64(bytes, at(bit)?));
    let value = |bit| reported(word(bit)?);
    let port = |short_shift: u32, wide_shift: u32| {
        let short = word(PORTS).map(|ports| ports >> short_shift & 0xffff).filter(|port| *port != 0xffff);
        short.or_else(|| reported((wide(WIDE_PORTS)? >> wide_shift) as u32))
    };
    let short_node = word(NODE).map(|word| u64::from(word & 0xff_ffff)).filter(|node| *node != 0xff_ffff);
    let wide_node = || wide(WIDE_NODE).map(|word| word & NO_WIDE_NODE).filter(|node| *node != NO_WIDE_NODE);
    Hop {
        time_format: TimeFormat::least_for(value(SECONDS).unwrap_or(0), value(FRACTION).unwrap_or(0)),
        hop_limit: at(NODE).or(at(WIDE_NODE)).and_then(|at| bytes.get(at).copied()),
        // The top bit says that the delay overflowed.
        hop_latency: value(TRANSIT_DELAY).filter(|delay| delay >> 31 == 0),
        queue_occupancy: value(QUEUE_DEPTH),
        timestamp_seconds: value(SECONDS),
        timestamp_fraction: value(FRACTION),
        ..Hop::default().with_node(short_node.or_else(wide_node)).with_ports(port(16, 32), port(0, 0))
    }
}

/// The three formats of a timestamp, which a trace does not tell apart. Each allows larger numbers than the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimeFormat {
    /// Microseconds, as Linux writes them.
    #[default]
    Posix,
    /// Nanoseconds.
    Ptp,
    /// Parts of 2³², and seconds since 1900.
    Ntp,
}

impl TimeFormat {
    const NTP_1970: u32 = 2_208_988_800;
    /// 2001 for NTP, and 2071 for the others.
    const NTP_2001: u32 = 3_200_000_000;

    fn least_for(seconds: u32, fraction: u32) -> Self {
        match (seconds, fraction) {
            (Self::NTP_2001.., _) | (_, 1_000_000_000..) => Self::Ntp,
            (_, 1_000_000..) => Self::Ptp,
            _ => Self::Posix,
        }
    }

    /// Since 1970. Two zeros were not filled in.
    pub(super) fn nanoseconds(self, seconds: u32, fraction: u32) -> Option<u64> {
        let (whole, part) = match (self, u64::from(fraction)) {
            (Self::Posix, microseconds) => (seconds, 1000 * microseconds),
            (Self::Ptp, nanoseconds) => (seconds, nanoseconds),
            (Self::Ntp, parts) => {
                (seconds.wrapping_sub(Self::NTP_1970), (parts * 1_000_000_000 + (1 << 31)) >> 32)
            }
        };
        (seconds | fraction != 0).then_some(u64::from(whole) * 1_000_000_000 + part)
    }
}

/// Remembers the nodes that have shown another format than Linux's, since a small fraction fits them all.
#[derive(Default)]
pub struct TimeFormats {
    by_node: HashMap<u32, TimeFormat>,
    /// How often there was no room for a node's format.
    pub unremembered: u64,
}

impl TimeFormats {
    const MAX_NODES: usize = 65_536;

    pub fn settle(&mut self, hops: &mut [Hop]) {
        for hop in hops.iter_mut().filter(|hop| hop.timestamp_fraction.is_some()) {
            let Some(node) = hop.node_id else { continue };
            let known = self.by_node.get(&node).copied().unwrap_or_default();
            if hop.time_format > known {
                if self.by_node.len() < Self::MAX_NODES || self.by_node.contains_key(&node) {
                    self.by_node.insert(node, hop.time_format);
                } else {
                    self.unremembered += 1;
                }
            }
            hop.time_format = hop.time_format.max(known);
        }
    }
}

/// The most nodes for which an option, of 255 bytes at most, has room.
pub const MAX_PROBE_HOPS: u8 = 15;

/// A hop-by-hop header that holds an empty trace with room for `hops` nodes, at most [`MAX_PROBE_HOPS`].
/// It asks for the node, its ports, its delay and its queue, and for the time while there is room.
pub fn empty_trace(namespace: u16, hops: u8) -> Vec<u8> {
    let hops = usize::from(hops.min(MAX_PROBE_HOPS));
    let essential = mask(NODE) | mask(PORTS) | mask(TRANSIT_DELAY) | mask(QUEUE_DEPTH);
    let option_len = |trace_type| 10 + hops * offset(trace_type, SNAPSHOT);
    let timed = essential | mask(SECONDS) | mask(FRACTION);
    let trace_type = if option_len(timed) <= 255 { timed } else { essential };
    let node_words = offset(trace_type, SNAPSHOT) / 4;

    // The kernel fills in the next header. The padding puts the trace on a word boundary.
    let mut header = vec![0, 0, PAD_N, 0, OPTION, option_len(trace_type) as u8, 0, PRE_ALLOCATED];
    header.extend(namespace.to_be_bytes());
    header.extend([(node_words << 3) as u8, (hops * node_words) as u8]);
    header.extend((trace_type << 8).to_be_bytes());
    header.resize(header.len() + 4 * hops * node_words, 0);
    if header.len() % 8 != 0 {
        header.extend([PAD_N, 2, 0, 0]);
    }
    header[1] = (header.len() / 8 - 1) as u8;
    header
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_format_for_which_there_is_no_room_is_counted() {
        let mut formats = TimeFormats::default();
        for node in (0..TimeFormats::MAX_NODES as u32 + 2).chain([0]) {
            let (node_id, time_format) = (Some(node), TimeFormat::Ptp);
            formats.settle(&mut [Hop {
                node_id,
                timestamp_fraction: Some(1),
                time_format,
                ..Hop::default()
            }]);
        }
        assert_eq!(formats.unremembered, 2);
    }
}

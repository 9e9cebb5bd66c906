//! A capture of several interfaces, as by `tcpdump -i any`, sees a packet once on each that it crosses. This lets one
//! copy through: of a report the first, and of a data packet the one that has come furthest.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::net::IpAddr;
use std::ops::Range;

use hashbrown::{DefaultHashBuilder, HashMap};
use hopscope_model::{Span, Timestamp};
use hopscope_wire::frame::{IpPacket, Link, TCP};
use hopscope_wire::int::Report;
use smallvec::{SmallVec, smallvec};

use super::{CapturedReport, Frame};

/// How long a packet may wait in this host's queues.
pub const LONGEST_STAY: Span = Span::from_millis(500);
/// The same between a port and its bridge, bond or VLAN.
const LONGEST_HANDOVER: Span = Span::from_millis(2);
/// The same where the capture does not name the interface, so that a packet which was sent twice looks alike.
const LONGEST_ECHO: Span = Span(500_000);
const MAX_ECHOES: usize = 4;
/// Past any of these, the oldest packet is let through and forgotten.
const MAX_PACKETS: usize = 65_536;
const MAX_HELD_BYTES: usize = 16 << 20;
/// Of equal packets that a copy is compared with, and of the places of one.
const MAX_EQUALS: usize = 64;
const MAX_SENDERS: usize = 4096;
/// A frame's vantage has its interface below this bit, and its file or run from there up.
pub const RUN_SHIFT: u32 = 17;
/// Longer than a frame's check sequence, which may follow an empty payload.
const MARK_LEN: usize = 16;

/// Where a frame was seen.
#[derive(Clone, Copy)]
pub struct Place {
    id: u64,
    /// The same without the file or run, which may change between the fragments of one packet.
    interface: u64,
    is_outgoing: bool,
    /// Within this time, the same place may be another interface.
    echo: Span,
}

impl Place {
    pub fn of(frame: &Frame<'_>) -> Self {
        const OUTGOING: u8 = 4;
        let header = |range: Range<usize>| frame.bytes.get(range).unwrap_or(&[0; 8]);
        let (bytes, direction, echo) = match frame.link {
            Some(Link::LinuxCooked) => (header(0..4), header(0..4)[1], LONGEST_ECHO),
            Some(Link::LinuxCookedV2) => (header(4..11), header(4..11)[6], Span(0)),
            _ => (&[][..], 0, Span(0)),
        };
        let [id, interface] = [frame.vantage, frame.vantage % (1 << RUN_SHIFT)].map(|vantage| {
            bytes
                .iter()
                .fold(u64::from(vantage), |id, byte| id.wrapping_mul(0x0100_0000_01b3) ^ u64::from(*byte))
        });
        Self { id, interface, is_outgoing: direction == OUTGOING, echo }
    }

    /// Where fragments are put together, and within what time an equal one there is a copy.
    pub fn of_fragments(self) -> (u64, Span) {
        (self.interface, if self.id == self.interface { self.echo } else { LONGEST_HANDOVER })
    }
}

/// One copy of a packet.
#[derive(Clone, Copy)]
struct Sighting {
    place: Place,
    sender: IpAddr,
    frame: u64,
    time: Timestamp,
    hop_limit: u8,
    identification: u32,
    hop_count: usize,
    /// A hash of a data packet from its transport header on.
    content: u64,
    /// Hashes of what later hops leave alone, where a copy has it: the first hop, and the front of the payload.
    marks: [Option<u64>; 2],
}

struct Held {
    frame: Frame<'static>,
    report: CapturedReport<'static>,
    bytes: Vec<u8>,
    payload: Range<usize>,
}

struct Packet {
    identity: u64,
    /// The number of the last packet before it that has its identity.
    previous: Option<u64>,
    sender: IpAddr,
    first_time: Timestamp,
    last: Sighting,
    places: SmallVec<[u64; MAX_ECHOES]>,
    has_equal_nearby: bool,
    held: Option<Box<Held>>,
}

#[derive(Default)]
pub struct Copies {
    packets: VecDeque<Packet>,
    /// The number of the first of them.
    first: u64,
    latest: HashMap<u64, u64>,
    hasher: DefaultHashBuilder,
    pub held_bytes: usize,
    /// Above zero for a sender whose packets are mostly seen once, so that two equal ones are two.
    pub singles: HashMap<IpAddr, i8>,
    pub skipped: u64,
    /// Packets that made room while a copy could still come.
    forgotten: u64,
    first_place: Option<u64>,
    has_several_places: bool,
}

pub type Visit<'a> = &'a mut dyn FnMut(&Frame<'_>, Option<CapturedReport<'_>>);

impl Copies {
    /// The packets of which a later copy would not have been recognised. Where all were seen in one place, none has any.
    pub fn unawaited(&self) -> u64 {
        if self.has_several_places { self.forgotten } else { 0 }
    }

    /// `data` is what was read of a data packet.
    pub fn see(
        &mut self,
        place: Place,
        frame: &Frame<'_>,
        report: CapturedReport<'_>,
        data: Option<&Report<'_>>,
        visit: Visit,
    ) {
        let packet = frame.link.and_then(|link| IpPacket::parse(link, frame.bytes).ok());
        let Some(packet) = packet.filter(|_| frame.vantage != 0 || self.held_bytes > 0) else {
            return visit(frame, Some(report));
        };
        self.has_several_places |= *self.first_place.get_or_insert(place.id) != place.id;
        let (hop_limit, identification) = (packet.hop_limit(), packet.identification());
        let hop_count = data.map_or(0, |data| data.raw_hops().count());
        let content = data.map_or(0, |_| self.hasher.hash_one(packet.transport));
        let first_hop = data.filter(|data| !data.is_ioam()).and_then(|data| data.raw_hops().last());
        let payload = first_hop.and_then(|hop| {
            frame.bytes.get(hop.as_ptr_range().end.addr() - frame.bytes.as_ptr().addr()..)?.get(..MARK_LEN)
        });
        let marks = [first_hop, payload].map(|bytes| bytes.map(|bytes| self.hasher.hash_one(bytes)));
        let seen = Sighting {
            place,
            sender: report.sender,
            frame: frame.number,
            time: frame.time,
            hop_limit,
            identification,
            hop_count,
            content,
            marks,
        };
        let identity = match data {
            None => self.hasher.hash_one(report.payload),
            Some(data) => {
                // Only what no hop changes. IOAM lies before the transport header, and INT behind it.
                let kept = if data.is_ioam() { 64 } else { 8 * usize::from(packet.flow.protocol() == TCP) };
                let transport = packet.transport.unwrap_or_default();
                self.hasher.hash_one((
                    data.flow.src_ip(),
                    identification,
                    transport.first_chunk::<4>(),
                    data.flow.dst_ip(),
                    (data.flow.src_port(), data.flow.dst_port()),
                    &transport[..kept.min(transport.len())],
                ))
            }
        };
        let previous = self.latest.get(&identity).copied();
        let is_copy_of = |number: &u64| self.is_copy(&self.packets[(number - self.first) as usize], &seen);
        let earlier = |number: &u64| {
            self.packets[(number - self.first) as usize].previous.filter(|it| *it >= self.first)
        };
        let original = std::iter::successors(previous, earlier).take(MAX_EQUALS).filter(is_copy_of).last();
        let has_equal_nearby = previous.is_some_and(|number| {
            let equal = &mut self.packets[(number - self.first) as usize];
            equal.has_equal_nearby |= equal.last.time.distance_to(seen.time) < LONGEST_ECHO;
            equal.last.time.distance_to(seen.time) < LONGEST_ECHO
        });
        if let Some(number) = original {
            let packet = &mut self.packets[(number - self.first) as usize];
            if let Some(held) = packet.held.as_mut().filter(|_| hop_count > packet.last.hop_count) {
                self.held_bytes = self.held_bytes - held.bytes.len() + frame.bytes.len();
                **held = Held::new(frame, report);
            }
            packet.last = Sighting { hop_count: hop_count.max(packet.last.hop_count), ..seen };
            packet.places.push(place.id);
            self.skipped += 1;
            return;
        }
        // Reports wait behind the data packets that do, to stay in order.
        let held = (data.is_some() || self.held_bytes > 0).then(|| Box::new(Held::new(frame, report)));
        match &held {
            Some(held) => self.held_bytes += held.bytes.len(),
            None => visit(frame, Some(report)),
        }
        self.latest.insert(identity, self.first + self.packets.len() as u64);
        let (sender, first_time, places) = (report.sender, frame.time, smallvec![place.id]);
        self.packets.push_back(Packet {
            identity,
            previous,
            sender,
            first_time,
            last: seen,
            places,
            has_equal_nearby,
            held,
        });
    }

    fn is_copy(&self, packet: &Packet, seen: &Sighting) -> bool {
        let (last, apart) = (&packet.last, packet.last.time.distance_to(seen.time));
        let mut marks = last.marks.into_iter().zip(seen.marks).filter_map(|(one, other)| one.zip(other));
        // A NAT or a relay on this host gives what it sends on a new source.
        let is_sent_on = seen.place.is_outgoing && !last.place.is_outgoing;
        if marks.any(|(one, other)| one != other) || seen.sender != last.sender && !is_sent_on {
            return false;
        }
        if packet.places.contains(&seen.place.id) {
            return apart < seen.place.echo
                && seen.frame != last.frame
                && seen.content == last.content
                && (seen.identification, seen.place.id) == (last.identification, last.place.id)
                && packet.places.iter().filter(|id| **id == seen.place.id).count() < MAX_ECHOES
                && self.singles.get(&packet.sender).is_none_or(|score| *score <= 0);
        }
        let has_moved = seen.hop_limit < last.hop_limit
            || seen.hop_count > last.hop_count
            || seen.place.is_outgoing != last.place.is_outgoing;
        packet.places.len() < MAX_EQUALS && (has_moved || apart < LONGEST_HANDOVER)
    }

    /// Lets through the packets of which no more copies are expected: with no time, all.
    #[inline]
    pub fn release(&mut self, now: Option<Timestamp>, visit: Visit) {
        while let Some(oldest) = self.packets.front()
            && (now.is_none_or(|now| now.distance_to(oldest.first_time) >= LONGEST_STAY)
                || self.packets.len() >= MAX_PACKETS
                || self.held_bytes >= MAX_HELD_BYTES)
            && let Some(packet) = self.packets.pop_front()
        {
            if self.latest.get(&packet.identity) == Some(&self.first) {
                self.latest.remove(&packet.identity);
            }
            self.first += 1;
            self.forgotten +=
                u64::from(now.is_some_and(|now| now.distance_to(packet.first_time) < LONGEST_STAY));
            if self.singles.len() < MAX_SENDERS || self.singles.contains_key(&packet.sender) {
                let score = self.singles.entry(packet.sender).or_default();
                *score = (*score + if packet.has_equal_nearby { -1 } else { 1 }).clamp(-16, 16);
            }
            if let Some(held) = packet.held {
                self.held_bytes -= held.bytes.len();
                let payload = &held.bytes[held.payload];
                visit(
                    &Frame { bytes: &held.bytes, ..held.frame },
                    Some(CapturedReport { payload, ..held.report }),
                );
            }
        }
    }
}

impl Held {
    fn new(frame: &Frame<'_>, report: CapturedReport<'_>) -> Self {
        let start = report.payload.as_ptr().addr() - frame.bytes.as_ptr().addr();
        let Frame { number, time, link, link_type, vantage, cut, wrapping, bytes } = *frame;
        Self {
            frame: Frame { number, time, link, link_type, vantage, cut, wrapping, bytes: &[] },
            report: CapturedReport {
                frame: number,
                time,
                sender: report.sender,
                payload: &[],
                link: report.link,
            },
            bytes: bytes.to_vec(),
            payload: start..start + report.payload.len(),
        }
    }
}

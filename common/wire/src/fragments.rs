//! Puts the fragments of IPv4 and IPv6 packets together.

use std::net::IpAddr;
use std::ops::Range;

use hopscope_model::{Span, Timestamp};

use crate::bytes::{array, be16, be32};
use crate::frame::{IPV6_LEN, IpPacket, checksum_total};

/// Each has 64 KiB at most. Past this many, the oldest is given up.
const MAX_PACKETS: usize = 256;
const MAX_LEN: usize = 65_535 - 60;
/// Of one packet, that do not touch each other.
const MAX_PIECES: usize = 64;
const TIMEOUT: Span = Span::from_secs(2);

pub struct Fragment<'a> {
    key: (IpAddr, IpAddr, u8, u32),
    header: &'a [u8],
    data: &'a [u8],
    offset: usize,
    is_last: bool,
}

impl<'a> Fragment<'a> {
    /// `None` for a packet that is whole, or shorter than it says.
    pub fn of(packet: &IpPacket<'a>) -> Option<Self> {
        let (bytes, flow) = (packet.bytes, packet.flow);
        let (header_len, data_at, protocol, id, offset, has_more) = if flow.is_ipv6() {
            let (mut next, mut at) = (bytes[6], IPV6_LEN);
            // Hop-by-hop options, routing and destination options may come first.
            while matches!(next, 0 | 43 | 60) {
                let [following, len] = array(bytes, at)?;
                (next, at) = (following, at + 8 + 8 * usize::from(len));
            }
            let place = be16(bytes, at + 2).filter(|_| next == 44)?;
            (IPV6_LEN, at + 8, bytes[at], be32(bytes, at + 4)?, place & !7, place & 1 != 0)
        } else {
            let (len, place) = (4 * usize::from(bytes[0] & 0xf), be16(bytes, 6)?);
            (len, len, bytes[9], be16(bytes, 4)?.into(), place << 3, place & 0x2000 != 0)
        };
        Some(Self {
            data: bytes.get(data_at..packet.stated_len().into()).filter(|_| has_more || offset > 0)?,
            key: (flow.src_ip(), flow.dst_ip(), protocol, id),
            header: &bytes[..header_len],
            offset: offset.into(),
            is_last: !has_more,
        })
    }

    pub fn is_first(&self) -> bool {
        self.offset == 0
    }

    fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.data.len()
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    /// Its first fragment has not come.
    #[default]
    Headless,
    Wanted,
    Unwanted,
    Done,
}

struct Partial {
    key: ((IpAddr, IpAddr, u8, u32), u64),
    time: Timestamp,
    state: State,
    header: Vec<u8>,
    data: Vec<u8>,
    pieces: Vec<Range<usize>>,
    len: Option<usize>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Progress {
    /// Of a packet that is not wanted, or not known to be.
    Passed,
    Kept,
    /// The IP packet.
    Whole(Vec<u8>),
}

#[derive(Default)]
pub struct Reassembly {
    packets: Vec<Partial>,
    /// The wanted packets that were given up.
    pub incomplete: u64,
}

impl Reassembly {
    /// `is_wanted` matters for a first fragment. Those from different `place`s are kept apart, and from one place
    /// an equal fragment within `echo` is taken for the same.
    pub fn add(
        &mut self,
        now: Timestamp,
        fragment: &Fragment<'_>,
        is_wanted: bool,
        (place, echo): (u64, Span),
    ) -> Progress {
        self.give_up(|packet| now.distance_to(packet.time) >= TIMEOUT);
        let key = (fragment.key, place);
        if let Some(packet) = self.packets.iter().find(|packet| packet.key == key) {
            let is_echo = packet.holds(fragment) && now.distance_to(packet.time) < echo;
            let is_another = match packet.state {
                State::Done if is_echo => return Progress::Kept,
                State::Done => true,
                State::Unwanted => fragment.is_first(),
                _ => packet.contradicts(fragment),
            };
            self.give_up(|packet| is_another && packet.key == key);
        }
        let at = self.packets.iter().position(|packet| packet.key == key).unwrap_or_else(|| {
            if self.packets.len() == MAX_PACKETS {
                let least = self.packets.iter().min_by_key(|it| it.state == State::Wanted).map(|it| it.key);
                self.give_up(|packet| Some(packet.key) == least);
            }
            let (state, header, data, pieces, len) = Default::default();
            self.packets.push(Partial { key, time: now, state, header, data, pieces, len });
            self.packets.len() - 1
        });
        let packet = &mut self.packets[at];
        if fragment.is_first() {
            packet.state = if is_wanted { State::Wanted } else { State::Unwanted };
            packet.header = fragment.header.to_vec();
        }
        if packet.state != State::Unwanted {
            packet.insert(fragment);
        }
        match packet.state {
            State::Wanted if packet.len.is_some_and(|len| packet.pieces.first() == Some(&(0..len))) => {
                (packet.state, packet.time) = (State::Done, now);
                Progress::Whole(packet.whole())
            }
            State::Wanted => Progress::Kept,
            _ => Progress::Passed,
        }
    }

    /// For when no more will come.
    pub fn finish(&mut self) {
        self.give_up(|_| true);
    }

    fn give_up(&mut self, is_over: impl Fn(&Partial) -> bool) {
        let over = self.packets.extract_if(.., |packet| is_over(packet));
        self.incomplete += over.filter(|packet| packet.state == State::Wanted).count() as u64;
    }
}

impl Partial {
    fn holds(&self, fragment: &Fragment<'_>) -> bool {
        self.data.get(fragment.range()) == Some(fragment.data)
    }

    /// The identification was then used again, after a fragment was lost.
    fn contradicts(&self, fragment: &Fragment<'_>) -> bool {
        let Range { start, end } = fragment.range();
        self.pieces.iter().any(|piece| {
            let (from, to) = (piece.start.max(start), piece.end.min(end));
            from < to && self.data[from..to] != fragment.data[from - start..to - start]
        })
    }

    fn insert(&mut self, fragment: &Fragment<'_>) {
        let mut range = fragment.range();
        if range.end > MAX_LEN || self.pieces.len() == MAX_PIECES {
            return;
        }
        self.data.resize(self.data.len().max(range.end), 0);
        self.data[range.clone()].copy_from_slice(fragment.data);
        self.len = self.len.or(fragment.is_last.then_some(range.end));
        let Range { start, end } = range;
        for touching in self.pieces.extract_if(.., |piece| piece.start <= end && start <= piece.end) {
            range = range.start.min(touching.start)..range.end.max(touching.end);
        }
        self.pieces.push(range);
    }

    fn whole(&self) -> Vec<u8> {
        let (header_len, data_len) = (self.header.len(), self.len.unwrap_or(0));
        let mut packet = [&self.header, &self.data[..data_len]].concat();
        if packet[0] >> 4 == 6 {
            packet[4..6].copy_from_slice(&(data_len as u16).to_be_bytes());
            packet[6] = self.key.0.2;
        } else {
            // A checksum that was wrong stays so, since the kernel would have dropped the fragment.
            let error = !checksum_total(0, &self.header);
            packet[2..4].copy_from_slice(&((header_len + data_len) as u16).to_be_bytes());
            packet[6..8].fill(0);
            packet[10..12].fill(0);
            let checksum = !checksum_total(error.into(), &packet[..header_len]);
            packet[10..12].copy_from_slice(&checksum.to_be_bytes());
        }
        packet
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::{Link, UDP, ipv4_header};

    fn packet(is_ipv6: bool, id: u16, offset: usize, has_more: bool, data: &[u8]) -> Vec<u8> {
        if !is_ipv6 {
            let mut header = ipv4_header([10, 0, 0, 1].into(), [10, 0, 0, 2].into(), UDP, 0, id, data.len());
            header[6..8].copy_from_slice(&((offset as u16 / 8) | (u16::from(has_more) << 13)).to_be_bytes());
            return [&header, data].concat();
        }
        let (len, place) =
            ((data.len() as u16 + 8).to_be_bytes(), (offset as u16 | u16::from(has_more)).to_be_bytes());
        [&[0x60, 0, 0, 0][..], &len, &[44, 64], &[7; 32], &[UDP, 0], &place, &[0, 0], &id.to_be_bytes(), data]
            .concat()
    }

    fn add(reassembly: &mut Reassembly, time: u64, bytes: &[u8]) -> Progress {
        let fragment = Fragment::of(&IpPacket::parse(Link::Ip, bytes).unwrap()).unwrap();
        reassembly.add(Timestamp(time), &fragment, true, (0, Span(0)))
    }

    #[test]
    fn interleaved_fragments_in_any_order_give_their_packets() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut sent, mut fragments) = (Vec::new(), Vec::new());
            for id in 0..random.u16(1..8) {
                let (is_ipv6, step) = (random.bool(), 8 * random.usize(2..20));
                let data = Vec::from_iter((0..random.usize(step + 1..900)).map(|_| random.u8(..)));
                let pieces = (0..).step_by(step).zip(data.chunks(step));
                fragments
                    .extend(pieces.map(|(at, piece)| packet(is_ipv6, id, at, at + step < data.len(), piece)));
                sent.push(data);
            }
            random.shuffle(&mut fragments);
            let mut reassembly = Reassembly::default();
            for fragment in fragments {
                if let Progress::Whole(whole) = add(&mut reassembly, 0, &fragment) {
                    let whole = IpPacket::parse(Link::Ip, &whole).unwrap();
                    assert!(
                        Fragment::of(&whole).is_none()
                            && usize::from(whole.stated_len()) == whole.bytes.len()
                    );
                    sent.remove(sent.iter().position(|data| Some(&data[..]) == whole.transport).unwrap());
                }
            }
            reassembly.finish();
            assert_eq!((sent.len(), reassembly.incomplete), (0, 0));
        }
    }

    #[test]
    fn what_lacks_a_fragment_is_given_up_by_count_by_time_and_when_its_number_is_used_again() {
        let mut reassembly = Reassembly::default();
        for id in 0..MAX_PACKETS as u16 + 3 {
            add(&mut reassembly, 0, &packet(false, id, 0, true, &[1; 8]));
        }
        assert_eq!((reassembly.packets.len(), reassembly.incomplete), (MAX_PACKETS, 3));
        add(&mut reassembly, 0, &packet(false, 9, 0, true, &[2; 8]));
        assert_eq!(reassembly.incomplete, 4);
        assert_eq!(add(&mut reassembly, TIMEOUT.0, &packet(false, 9, 8, false, &[2; 8])), Progress::Passed);
        assert_eq!(reassembly.incomplete, 4 + MAX_PACKETS as u64);
    }
}

//! Works out which queue marked a packet. The ECN field says only that one did.

use std::cmp::Reverse;
use std::collections::VecDeque;

use hashbrown::HashMap;
use hopscope_detect::Rules;
use hopscope_model::{FlowKey, LinkKey, MAX_HOPS, QueueKey, Span, Timestamp};
use hopscope_wire::int::{Format, Hop, HopWords, PacketMarks, reported};
use hopscope_wire::roce::Bth;
use smallvec::SmallVec;

use super::{Packet, Witness};

/// A packet's postcards are awaited for this long, or until this many packets wait.
const JOIN_PERIOD: Span = Span::from_millis(50);
const MAX_WAITING: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    None,
    /// The reports do not show where.
    Somewhere,
    At(QueueKey),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Depth {
    /// Or not reported.
    Shallow,
    /// Past `detect.queue_occupancy`.
    Raised,
    Congested,
}

/// A queue that a packet passed.
#[derive(Clone, Copy)]
pub struct Suspect {
    queue: QueueKey,
    depth: Depth,
}

impl Suspect {
    fn new(link: LinkKey, queue_id: Option<u8>, occupancy: Option<u32>, rules: &Rules) -> Self {
        let depth = match occupancy.unwrap_or(0) {
            0 => Depth::Shallow,
            depth => match rules.at(link, queue_id) {
                rules if depth >= rules.congestion_high => Depth::Congested,
                rules if rules.queue_occupancy.is_crossed(0, depth.into()) => Depth::Raised,
                _ => Depth::Shallow,
            },
        };
        Self { queue: link.queue(queue_id.unwrap_or(u8::MAX)), depth }
    }

    pub fn of_words(hop: &HopWords, format: &Format, rules: &Rules) -> Option<Self> {
        Some(Self::new(
            LinkKey::new(reported(hop.node_id)?, hop.egress_port()),
            hop.queue_id(),
            hop.queue_occupancy().map(|cells| cells.saturating_mul(format.cell_size.unwrap_or(1))),
            rules,
        ))
    }

    pub fn of_hop(hop: &Hop, occupancy: Option<u32>, rules: &Rules) -> Option<Self> {
        Some(Self::new(LinkKey::new(hop.node_id?, hop.egress_port), hop.queue_id, occupancy, rules))
    }
}

impl Mark {
    /// The only congested queue, or if there is none the only raised one.
    #[inline(never)]
    pub fn by_depth(suspects: impl Iterator<Item = Suspect>) -> Self {
        let (mut congested, mut raised) = (Self::None, Self::None);
        for suspect in suspects.filter(|suspect| suspect.depth != Depth::Shallow) {
            let found = if suspect.depth == Depth::Congested { &mut congested } else { &mut raised };
            *found = if *found == Self::None { Self::At(suspect.queue) } else { Self::Somewhere };
        }
        [congested, raised].into_iter().find(|found| *found != Self::None).unwrap_or(Self::Somewhere)
    }

    /// `postcards` are in the order of the path, as far as their TTLs show it.
    fn by_postcards(postcards: &[Postcard]) -> Self {
        let Some(first) = postcards.iter().find(|postcard| postcard.is_marked) else { return Self::None };
        // A switch may copy a packet before it marks it, and the mark then first shows at the next.
        let is_just_before = |it: &Postcard| !it.is_marked && it.hop_limit.wrapping_sub(first.hop_limit) <= 1;
        let is_among_first = |it: &Postcard| it.is_marked && it.hop_limit == first.hop_limit;
        let near = || postcards.iter().filter(|it| is_just_before(it) || is_among_first(it));
        let was_seen_to_appear = near().any(is_just_before) && near().filter(|it| it.is_marked).count() == 1;
        let is_explained_there = near().any(|it| it.is_marked && it.suspect.depth != Depth::Shallow);
        match Self::by_depth(near().filter(|it| it.is_marked == is_explained_there).map(|it| it.suspect)) {
            Self::Somewhere if was_seen_to_appear => Self::At(first.suspect.queue),
            mark => mark,
        }
    }
}

#[derive(Clone, Copy)]
struct Postcard {
    suspect: Suspect,
    hop_limit: u8,
    is_marked: bool,
}

/// The flow, the sequence number and the fingerprint.
type PacketKey = (FlowKey, u32, u32);

struct Waiting {
    time: Timestamp,
    serial: u64,
    bth: Option<Bth>,
    postcards: SmallVec<[Postcard; 5]>,
}

/// Gathers the postcards of each packet.
#[derive(Default)]
pub struct PostcardJoin {
    waiting: HashMap<PacketKey, Waiting>,
    /// Oldest first. A packet that has left early keeps its place here, and its serial number tells.
    order: VecDeque<(Timestamp, u64, PacketKey)>,
    serial: u64,
    /// Packets that made room before their time was up.
    pub hurried: u64,
}

impl Waiting {
    fn into_packet(mut self, flow: FlowKey) -> Packet {
        self.postcards.sort_by_key(|postcard| Reverse(postcard.hop_limit));
        let witness = Witness::Postcards { hop_limit: self.postcards[0].hop_limit };
        Packet { time: self.time, flow, bth: self.bth, mark: Mark::by_postcards(&self.postcards), witness }
    }
}

impl PostcardJoin {
    /// A switch's second word on what looks like one packet is of another, and the first is then returned.
    pub fn add(
        &mut self,
        time: Timestamp,
        (flow, bth): (FlowKey, Option<Bth>),
        PacketMarks { hop_limit, fingerprint, is_marked, .. }: PacketMarks,
        suspect: Suspect,
    ) -> Option<Packet> {
        let (key, node) =
            ((flow, bth.map_or(0, |bth| bth.psn.number()), fingerprint), suspect.queue.link().node_id());
        let postcard = Postcard { suspect, hop_limit, is_marked };
        if let Some(Waiting { postcards, .. }) = self.waiting.get_mut(&key)
            && postcards.len() < MAX_HOPS
            && postcards.iter().all(|it| it.suspect.queue.link().node_id() != node)
        {
            postcards.push(postcard);
            return None;
        }
        self.serial += 1;
        self.order.push_back((time, self.serial, key));
        let new = Waiting { time, serial: self.serial, bth, postcards: SmallVec::from_slice(&[postcard]) };
        Some(self.waiting.insert(key, new)?.into_packet(flow))
    }

    #[inline]
    pub fn take_complete(&mut self, now: Timestamp) -> Option<Packet> {
        loop {
            let is_full = self.order.len() >= MAX_WAITING;
            let &(time, serial, key) = self.order.front()?;
            if !is_full && now.distance_to(time) < JOIN_PERIOD {
                return None;
            }
            self.order.pop_front();
            if self.waiting.get(&key).is_some_and(|waiting| waiting.serial == serial) {
                self.hurried += u64::from(now.distance_to(time) < JOIN_PERIOD);
                return Some(self.waiting.remove(&key)?.into_packet(key.0));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packet_that_makes_room_is_counted_and_one_whose_time_is_up_is_not() {
        let (mut join, time) = (PostcardJoin::default(), Timestamp(1));
        let suspect = Suspect { queue: LinkKey::new(1, Some(1)).queue(0), depth: Depth::Shallow };
        for fingerprint in 0..MAX_WAITING as u32 + 2 {
            let marks = PacketMarks { fingerprint, ..PacketMarks::default() };
            assert!(join.add(time, (FlowKey::default(), None), marks, suspect).is_none());
        }
        let counts =
            [time, Timestamp::NEVER].map(|now| std::iter::from_fn(|| join.take_complete(now)).count());
        assert_eq!((counts, join.hurried), ([3, MAX_WAITING - 1], 3));
    }
}

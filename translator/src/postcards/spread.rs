//! The postcards of a flow that is spread over paths, made into one sample of its set for each packet.
//!
//! Where switches sample or thin their postcards each for itself, or packets cannot be told apart, few packets come
//! together. Each postcard is then a sample of its own: a fragment.

use std::collections::VecDeque;

use hopscope_detect::Fragment;
use hopscope_model::{MAX_HOPS, Path, PathHop, Span, Timestamp};
use hopscope_wire::dta::Postcard;
use smallvec::SmallVec;

use super::route::WINDOW;

/// Of one flow, that wait for more postcards.
const MAX_PACKETS: usize = 256;
/// After this many postcards, the first and the last hop have most likely been heard.
const OPENING: u32 = 48;
/// A flow is on a single path again once it has not moved for this long, and this many postcards.
const SETTLING: (Span, u32) = (Span::from_secs(10), 64);

/// The hops that have one hop limit.
struct Level {
    hop_limit: u8,
    first_node: u32,
    latest: PathHop,
}

#[derive(Clone, Copy)]
struct Card {
    hop_limit: u8,
    hop: PathHop,
    has_moved: bool,
}

struct Packet {
    fingerprint: u32,
    came: Timestamp,
    time: Timestamp,
    /// By falling hop limit.
    cards: SmallVec<[Card; 5]>,
}

pub struct Spread {
    /// By falling hop limit.
    levels: Vec<Level>,
    packets: VecDeque<Packet>,
    /// Below zero if fewer than one in five of the last packets have come together.
    joining: i8,
    fingerprint: Option<u32>,
    fingerprints_vary: bool,
    taken: u32,
    has_sent: bool,
    /// When a hop last differed from the one before at its level, and the postcards since.
    moved: (Timestamp, u32),
}

impl Spread {
    /// From the hop limits, hops and fingerprints that are known.
    pub fn new(now: Timestamp, known: impl Iterator<Item = (u8, PathHop, u32)>) -> Self {
        let (levels, packets, fingerprint, fingerprints_vary, taken, has_sent) = Default::default();
        let mut spread = Self {
            levels,
            packets,
            joining: 3,
            fingerprint,
            fingerprints_vary,
            taken,
            has_sent,
            moved: (now, 0),
        };
        known.for_each(|(hop_limit, hop, fingerprint)| _ = spread.note(hop_limit, hop, fingerprint));
        spread
    }

    /// Returns the hop that its level had.
    fn note(&mut self, hop_limit: u8, hop: PathHop, fingerprint: u32) -> Option<PathHop> {
        self.fingerprints_vary |= *self.fingerprint.get_or_insert(fingerprint) != fingerprint;
        let at = self.levels.partition_point(|level| level.hop_limit > hop_limit);
        if self.levels.get(at).is_none_or(|level| level.hop_limit != hop_limit) {
            (self.levels.len() < MAX_HOPS).then_some(())?;
            self.levels.insert(at, Level { hop_limit, first_node: hop.node_id, latest: hop });
        }
        Some(std::mem::replace(&mut self.levels[at].latest, hop))
    }

    /// Returns whether the node takes turns with others. `None` if the path has too many hops.
    pub fn take(&mut self, now: Timestamp, postcard: &Postcard) -> Option<bool> {
        let Postcard { hop_limit, hop, fingerprint, time, .. } = *postcard;
        let former = self.note(hop_limit, hop, fingerprint)?;
        let card = Card { hop_limit, hop, has_moved: former.step() != hop.step() };
        self.moved = if card.has_moved { (now, 0) } else { (self.moved.0, self.moved.1.saturating_add(1)) };
        self.taken = self.taken.saturating_add(1);
        let reach = if !self.fingerprints_vary {
            0
        } else if self.joining < -32 {
            16
        } else {
            MAX_PACKETS
        };
        let packet =
            self.packets.iter_mut().rev().take(reach).find(|packet| packet.fingerprint == fingerprint);
        match packet
            .filter(|it| now.since(it.came) < WINDOW && it.cards.iter().all(|it| it.hop_limit != hop_limit))
        {
            Some(Packet { cards, .. }) => {
                cards.insert(cards.partition_point(|it| it.hop_limit > hop_limit), card)
            }
            None => self.packets.push_back(Packet {
                fingerprint,
                came: now,
                time,
                cards: [card].into_iter().collect(),
            }),
        }
        Some(former.node_id != hop.node_id)
    }

    pub fn has_settled(&self, now: Timestamp) -> bool {
        now.since(self.moved.0) >= SETTLING.0 && self.moved.1 >= SETTLING.1
    }

    pub fn is_waiting(&self) -> bool {
        !self.packets.is_empty()
    }

    /// Paths may differ in length, and so reach the last node at another level.
    fn is_whole(&self, Packet { cards, .. }: &Packet) -> bool {
        let (Some((top, bottom)), Some(last)) = (self.levels.first().zip(self.levels.last()), cards.last())
        else {
            return false;
        };
        usize::from(top.hop_limit - last.hop_limit) + 1 == cards.len()
            && (last.hop_limit == bottom.hop_limit || last.hop.node_id == bottom.latest.node_id)
    }

    /// The card between the flow's end nodes. The last node's own cards only bring its latency up to date.
    fn fragment(&self, card: &Card) -> Option<Path> {
        let (top, bottom) = self.levels.first().zip(self.levels.last())?;
        let is_top = card.hop_limit == top.hop_limit;
        if card.hop_limit == bottom.hop_limit || is_top && card.hop.node_id != top.first_node {
            return None;
        }
        let last = if bottom.latest.node_id == bottom.first_node {
            bottom.latest
        } else {
            PathHop::new(bottom.first_node, None, None)
        };
        let has_hole_before = top.hop_limit - card.hop_limit > 1;
        let first = (!is_top).then(|| PathHop::new(top.first_node, None, None).before_hole(has_hole_before));
        let own = card.hop.before_hole(!has_hole_before && card.hop_limit - bottom.hop_limit > 1);
        Some(first.into_iter().chain([own, last]).collect())
    }

    /// Gives the samples of the packets that are whole or have waited long enough. `is_due` ends the first wait.
    /// Returns how many others had to make room.
    pub fn release(
        &mut self,
        now: Timestamp,
        is_due: bool,
        mut send: impl FnMut(Timestamp, Path, Fragment),
    ) -> u64 {
        let mut hurried = 0;
        if is_due {
            self.taken = self.taken.max(OPENING);
        }
        while let Some(packet) = self.packets.front().filter(|_| self.taken >= OPENING) {
            let is_whole = self.is_whole(packet);
            if !is_whole && now.distance_to(packet.came) < WINDOW {
                if self.packets.len() < MAX_PACKETS {
                    break;
                }
                hurried += 1;
            }
            let Some(Packet { time, cards, .. }) = self.packets.pop_front() else { break };
            self.joining = (self.joining + if is_whole { 4 } else { -1 }).clamp(-64, 64);
            let is_last_chance = !self.has_sent && self.packets.is_empty();
            if is_whole && self.joining >= 0 {
                self.has_sent = true;
                send(time, cards.iter().map(|card| card.hop).collect(), None);
            } else if self.joining < 0 || is_last_chance {
                let alone = |card: &Card| is_last_chance.then(|| Path::from_slice(&[card.hop]));
                for card in &cards {
                    if let Some(path) = self.fragment(card).or_else(|| alone(card).filter(|_| !self.has_sent))
                    {
                        self.has_sent = true;
                        send(time, path, Some(card.has_moved));
                    }
                }
            }
        }
        hurried
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packets_that_make_room_before_their_time_are_counted() {
        let (now, hop) = (Timestamp(1), PathHop::new(1, Some(1), None));
        let mut spread =
            Spread::new(now, [(64, hop, 0), (63, PathHop::new(2, Some(1), None), 0)].into_iter());
        for fingerprint in 0..MAX_PACKETS as u32 + 2 {
            let cards = [Card { hop_limit: 64, hop, has_moved: false }].into_iter().collect();
            spread.packets.push_back(Packet { fingerprint, came: now, time: now, cards });
        }
        assert_eq!(spread.release(now, true, |_, _, _| {}), 3);
        assert_eq!(spread.release(now + WINDOW, true, |_, _, _| {}), 0);
        assert!(!spread.is_waiting());
    }
}

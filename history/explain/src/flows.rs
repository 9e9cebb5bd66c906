//! The flows of an incident, and what happened to each.

use hopscope_model::{FlowFilter, FlowKey, LinkKey, Timestamp};
use indexmap::IndexMap;

use crate::Place;
use crate::packed::{self, Row};

/// Of those that moved or were in the queue.
pub const MAX_MEMBERS: usize = 131_072;
/// Fewer, since drops can go on for months and their incident is stored again each time that it grows.
pub const MAX_DROPPED: usize = 32_768;
const CUT: u8 = 1;
const UNLISTED: u8 = 2;

#[derive(Clone, Copy, Debug, Default)]
pub struct Moves {
    pub count: u64,
    pub is_away: bool,
    /// Of the last.
    pub time: Timestamp,
}

#[derive(Clone, Copy, Debug)]
pub struct Drops {
    pub count: u64,
    pub first: Timestamp,
    pub last: Timestamp,
    /// Of the first.
    pub place: Place,
}

/// In the order of their coming.
#[derive(Clone, Debug, Default)]
pub struct Flows {
    pub members: IndexMap<FlowKey, Moves>,
    pub dropped: IndexMap<FlowKey, Drops>,
    /// There were more than it holds.
    pub is_cut: bool,
    /// Sets of paths have flows that their events do not list.
    pub has_unlisted: bool,
}

impl Flows {
    /// Without one, the flow only becomes a member.
    pub fn add_moves(&mut self, flow: FlowKey, moves: Moves) {
        if let Some(known) = self.members.get_mut(&flow) {
            *known = Moves {
                count: known.count.saturating_add(moves.count),
                ..if moves.count > 0 { moves } else { *known }
            };
        } else if self.members.len() < MAX_MEMBERS {
            self.members.insert(flow, moves);
        } else {
            self.is_cut = true;
        }
    }

    pub fn add_drops(&mut self, flow: FlowKey, drops: Drops) {
        if let Some(known) = self.dropped.get_mut(&flow) {
            known.count = known.count.saturating_add(drops.count);
            (known.first, known.last) = (known.first.min(drops.first), known.last.max(drops.last));
        } else if self.dropped.len() < MAX_DROPPED {
            self.dropped.insert(flow, drops);
        } else {
            self.is_cut = true;
        }
    }

    pub fn absorb(&mut self, other: &Self) {
        other.members.iter().for_each(|(flow, moves)| self.add_moves(*flow, *moves));
        other.dropped.iter().for_each(|(flow, drops)| self.add_drops(*flow, *drops));
        self.is_cut |= other.is_cut;
        self.has_unlisted |= other.has_unlisted;
    }

    /// Each once, the members first.
    pub fn iter(&self) -> impl Iterator<Item = &FlowKey> {
        self.members.keys().chain(self.dropped.keys().filter(|flow| !self.members.contains_key(*flow)))
    }

    pub fn moved(&self) -> impl Iterator<Item = &Moves> {
        self.members.values().filter(|moves| moves.count > 0)
    }

    /// What it costs to hold.
    pub fn entries(&self) -> usize {
        self.members.len() + self.dropped.len()
    }

    /// A byte of flags, and then rows. A member's has no drops.
    pub fn pack(&self) -> Vec<u8> {
        let members =
            self.members.iter().map(|(flow, it)| (*flow, [0, it.count, it.is_away.into(), it.time.0]));
        let dropped = self.dropped.iter().map(|(flow, it)| {
            let place = it.place.link().queue(it.place.queue_id.unwrap_or(u8::MAX));
            (*flow, [it.count, it.first.0, it.last.since(it.first).0, place.word()])
        });
        let mut bytes = vec![(u8::from(self.is_cut) * CUT) | (u8::from(self.has_unlisted) * UNLISTED)];
        packed::pack(members.chain(dropped), &mut bytes);
        bytes
    }

    pub fn unpack(bytes: &[u8]) -> Self {
        let mut flows =
            Self { is_cut: has_flag(bytes, CUT), has_unlisted: has_flag(bytes, UNLISTED), ..Self::default() };
        for (flow, values) in rows(bytes) {
            match values {
                [0, count, is_away, time] => {
                    flows.add_moves(flow, Moves { count, is_away: is_away != 0, time: Timestamp(time) })
                }
                [count, first, length, place] => {
                    let link = LinkKey::new((place >> 32) as u32, Some((place >> 16) as u16));
                    let place = Place::new(link, Some(place as u8).filter(|id| *id != u8::MAX));
                    let (first, last) = (Timestamp(first), Timestamp(first.saturating_add(length)));
                    flows.add_drops(flow, Drops { count, first, last, place });
                }
            }
        }
        flows
    }
}

fn has_flag(packed: &[u8], flag: u8) -> bool {
    packed.first().is_some_and(|flags| flags & flag != 0)
}

fn rows(packed: &[u8]) -> impl Iterator<Item = Row> {
    packed::unpack(packed.get(1..).unwrap_or_default())
}

/// Whether one of these flows matches, or one that was left out might.
pub fn may_match(packed: &[u8], filter: &FlowFilter, only_drops: bool) -> bool {
    has_flag(packed, if only_drops { CUT } else { CUT | UNLISTED })
        || rows(packed).any(|(flow, [drops, ..])| (drops > 0 || !only_drops) && filter.matches_key(&flow))
}

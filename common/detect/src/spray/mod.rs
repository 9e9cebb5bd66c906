//! Flows that the network spreads over sets of paths, by spraying, flowlets or adaptive routing.
//!
//! A reporter runs this for its own flows, and the collector for those whose reporter keeps no state.

mod avoidance;
mod latency;
mod links;
mod set;
mod spreading;

use std::num::NonZeroU64;

use hashbrown::HashMap;
use hopscope_model::{
    DeadLink, FlowKey, Path, PathHop, PathSet, SetId, Span, Timestamp, fork, prefetch_whole,
};
use slab::Slab;

use self::latency::Expected;
pub use self::latency::SetLatency;
use self::links::Links;
pub use self::links::MAX_SUSPECTS;
use self::set::{Set, bit};
pub use self::spreading::{Move, Spreading};
use crate::{FlowSample, FlowState, Rules};

/// Links are judged, and sets sent, at each multiple of this.
const ROUND: Span = Span::from_millis(250);
/// Of all sets together.
const MAX_ALL_MEMBERS: usize = 1 << 21;
/// Keeps what one round sends well within a collector's list.
const MEMBERS_PER_ROUND: usize = 1 << 15;
/// A flow is on a single path again after this many of its set's longest runs, and this long.
const SETTLING_RUNS: u32 = 64;
const SETTLING_TIME: Span = Span::from_secs(5);
/// A flow with fewer moves is taken to use all of its set.
const YOUNG: u32 = 8;
/// A flow's members are compared with its set's whenever its moves have doubled, from the first to the last of these.
const CHECKS: (u32, u32) = (64, 1024);

pub enum SetNews {
    Set {
        time: Timestamp,
        set: PathSet,
        refresh: bool,
    },
    /// Its flows are for the collector to fill in.
    Link {
        time: Timestamp,
        link: Box<DeadLink>,
        is_dead: bool,
    },
}

/// Where a report leaves its flow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Belonging {
    SameSet,
    /// It uses only a part of the set, or has other end nodes now, and has been given another.
    OtherSet,
    /// It has stopped moving, and should leave.
    Settled,
}

/// For a sample that was made of one postcard: whether that hop differs from the last at its place.
pub type Fragment = Option<bool>;

struct Roamer {
    set: usize,
    /// The last report's member and last hop.
    at: u64,
    run: u32,
    moved: Timestamp,
    is_young: bool,
    /// Members, by [`bit`]: since it joined, and since its moves were last counted from zero.
    ever_used: u64,
    used: u64,
    moves: u32,
    /// When it had half as many moves as at the next check.
    halfway: Timestamp,
    expected: Expected,
}

#[derive(Default)]
pub struct Spray {
    spreading: Spreading,
    flows: Slab<Roamer>,
    sets: Slab<Set>,
    places: HashMap<SetId, usize>,
    members: usize,
    links: Links,
    round_start: Timestamp,
    /// Reports on paths for which their set had no room.
    pub unlisted: u64,
}

/// Fixed, so that all reporters give a set the same ID.
#[inline(always)]
pub fn mix(state: u64, word: u64) -> u64 {
    let product = u128::from(state ^ word ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

/// The last hop's port is no part of a member.
#[inline(always)]
fn member_hash(hops: &[PathHop]) -> Option<u64> {
    let (last, before) = hops.split_last()?;
    Some(before.iter().fold(mix(0, last.node_id.into()), |hash, hop| mix(hash, hop.step())))
}

fn ends(hops: &[PathHop]) -> [u32; 2] {
    [hops.first(), hops.last()].map(|hop| hop.map_or(0, |hop| hop.node_id))
}

fn set_id(hops: &[PathHop], part: u64) -> SetId {
    let [first, last] = ends(hops).map(u64::from);
    SetId(NonZeroU64::new(mix(mix(0, first << 32 | last), part)).unwrap_or(NonZeroU64::MAX))
}

/// Whether a path is another with hops left out: at its end, or anywhere if it has a hole.
fn is_part_of(part: &[PathHop], whole: &[PathHop]) -> bool {
    let reach = if part.iter().any(|hop| hop.is_before_hole()) { whole.len() } else { 1 };
    let (mut rest, place) = (whole.iter(), |hop: &PathHop| (hop.node_id, hop.egress_port()));
    part.iter().all(|hop| rest.by_ref().take(reach).any(|other| place(other) == place(hop)))
}

impl Move {
    fn between(paths: [&[PathHop]; 2], run: u32, since: Timestamp, time: Timestamp) -> Option<Self> {
        if is_part_of(paths[0], paths[1]) || is_part_of(paths[1], paths[0]) {
            return None;
        }
        let fork = fork(paths[0], paths[1])?;
        let exit = |hops: &[PathHop]| {
            let mut onward = hops.iter().skip_while(|hop| hop.node_id != fork);
            let port = onward.next().map_or(0, PathHop::step);
            mix(mix(0, port), onward.next().map_or(0, |next| next.node_id.into()))
        };
        let hashes = paths.map(|hops| hops.iter().fold(0, |hash, hop| mix(hash, hop.step())));
        let has_same_ends = ends(paths[0]) == ends(paths[1]);
        Some(Self { fork, paths: hashes, exits: paths.map(exit), has_same_ends, run, since, time })
    }
}

impl Spray {
    /// For a flow on a single path: whether this report shows that it is spread. `since` is its last report.
    pub fn is_spread(
        &mut self,
        flow: &FlowKey,
        state: &FlowState,
        hops: &[PathHop],
        (since, time): (Timestamp, Timestamp),
    ) -> bool {
        !state.is_on(hops)
            && Move::between([state.path(), hops], state.run(), since, time)
                .is_some_and(|step| self.spreading.is_spread(flow, &step))
    }

    /// Puts a flow in the set of the path's end nodes. The report is still to be observed.
    pub fn join(&mut self, state: &mut FlowState, hops: &[PathHop], time: Timestamp) {
        let Some(last) = hops.last() else { return };
        // What was exported for the last hop still holds.
        let known =
            state.path().last().filter(|known| known.step() == last.step() && known.latency().is_some());
        let expected = Expected::new(*known.unwrap_or(last));
        self.leave(state);
        let set = self.enter(set_id(hops, 0), time);
        *state = FlowState::in_set(hops, Some(self.flows.insert(Roamer::new(set, time, expected))));
    }

    fn enter(&mut self, id: SetId, time: Timestamp) -> usize {
        let place = *self.places.entry(id).or_insert_with(|| self.sets.insert(Set::new(id, time)));
        self.sets[place].flows += 1;
        place
    }

    /// Forgets the flow, if it is in a set.
    #[inline]
    pub fn leave(&mut self, state: &mut FlowState) {
        if let Some(slot) = state.slot() {
            self.sets[self.flows.remove(slot).set].flows -= 1;
            *state = FlowState::default();
        }
    }

    pub fn set_of(&self, state: &FlowState) -> Option<SetId> {
        Some(self.sets[self.flows[state.slot()?].set].id)
    }

    /// For a report that is sent as a refresh, with the latency of its last hop.
    pub fn refresh(&mut self, state: &mut FlowState, hops: &[PathHop]) {
        if let Some((slot, last)) = state.slot().zip(hops.last()) {
            self.flows[slot].expected.adopt(last);
            *state = FlowState::in_set(hops, Some(slot));
        }
    }

    /// Whether no flow is in a set.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.flows.is_empty()
    }

    /// Where a report's member probably is in its flow's set. Done for many reports in a row, the cache misses overlap.
    #[inline(always)]
    pub fn prefetch_member(&self, slot: usize, hops: &[PathHop]) -> usize {
        let (flow, set) = (&self.flows[slot], &self.sets[self.flows[slot].set]);
        let place = member_hash(hops).and_then(|hash| set.place_of(hash)).unwrap_or(0);
        prefetch_whole(flow);
        prefetch_whole(set.ways.as_ptr().wrapping_add(place));
        place
    }

    /// Takes a report of the flow in this [`FlowState::slot`]. Call [`Self::advance`] first.
    #[inline]
    pub fn observe(
        &mut self,
        slot: usize,
        sample: (FlowSample<'_>, Fragment),
        time: Timestamp,
        rules: &Rules,
        emit: impl FnMut(SetLatency),
    ) -> Belonging {
        self.observe_at((slot, 0), sample, time, rules, emit)
    }

    /// The same, with a guess from [`Self::prefetch_member`].
    #[inline]
    pub fn observe_at(
        &mut self,
        (slot, guess): (usize, usize),
        (sample, fragment): (FlowSample<'_>, Fragment),
        time: Timestamp,
        rules: &Rules,
        mut emit: impl FnMut(SetLatency),
    ) -> Belonging {
        let Some((last, hash)) = sample.hops.last().zip(member_hash(sample.hops)) else {
            return Belonging::SameSet;
        };
        let set = &self.sets[self.flows[slot].set];
        let is_guessed = set.ways.get(guess).is_some_and(|way| way.hash == hash);
        let (place, belonging) = match if is_guessed { Some(guess) } else { set.place_of(hash) } {
            None => self.admit(slot, hash, sample.hops, fragment.is_some(), time),
            place => (place, Belonging::SameSet),
        };
        let flow = &mut self.flows[slot];
        let set = &mut self.sets[flow.set];
        (set.last_seen, set.round.is_active) = (time, true);
        let Some(place) = place else {
            (set.unlisted, self.unlisted, flow.run) = (set.unlisted + 1, self.unlisted + 1, 0);
            flow.expected.compare(&mut Path::from_slice(sample.hops), sample, rules, &mut emit);
            return belonging;
        };
        let way = &mut set.ways[place];
        if !std::mem::replace(&mut way.is_live, true) {
            set.is_urgent = true;
        }
        (way.is_seen, way.last_seen, way.reports) = (true, time, way.reports + 1);
        if let Some(latency) = sample.latency() {
            way.latencies = (way.latencies.0.saturating_add(latency), way.latencies.1 + 1);
        }
        flow.expected.compare(&mut way.hops, sample, rules, &mut emit);
        (flow.used, flow.ever_used) = (flow.used | bit(place), flow.ever_used | bit(place));

        let at = hash ^ last.step();
        let has_moved = std::mem::replace(&mut flow.at, at) != at;
        if !fragment.unwrap_or(has_moved) && flow.run > 0 {
            flow.run = flow.run.saturating_add(1);
            if flow.run > set.longest_run && flow.run.is_multiple_of(set.longest_run) {
                (set.round.stays, set.round.users) = (set.round.stays + 1, set.round.users | flow.ever_used);
            }
            let has_settled =
                flow.run / SETTLING_RUNS >= set.longest_run && time.since(flow.moved) >= SETTLING_TIME;
            return if has_settled { Belonging::Settled } else { Belonging::SameSet };
        }
        // It grows by steps, so that the one long run of an outage is not taken for usual.
        set.longest_run = set.longest_run.max(flow.run.min(set.longest_run.saturating_mul(2)));
        (flow.run, flow.moved, flow.moves) = (1, time, flow.moves + 1);
        flow.is_young &= flow.moves < YOUNG;
        way.arrivals += 1;
        set.round.moves += 1;
        set.round.users |= if flow.is_young { u64::MAX } else { flow.ever_used };
        if flow.moves.is_power_of_two() && self.check(slot, sample.hops, time) {
            Belonging::OtherSet
        } else {
            belonging
        }
    }

    /// Finds a place for a path that the flow's set lacks, in another set if the flow has other end nodes now.
    #[cold]
    fn admit(
        &mut self,
        slot: usize,
        hash: u64,
        hops: &[PathHop],
        is_fragment: bool,
        time: Timestamp,
    ) -> (Option<usize>, Belonging) {
        let set = &self.sets[self.flows[slot].set];
        // A young set takes all ends, since a host may spread its packets over two switches.
        let has_left = (is_fragment || set.is_settled())
            && !set.ways.is_empty()
            && set.ways.iter().all(|way| ends(&way.hops) != ends(hops));
        if has_left {
            self.transfer(slot, set_id(hops, if is_fragment { 0 } else { set.id.0.get() }), time);
        }
        let set = &mut self.sets[self.flows[slot].set];
        let count = set.ways.len();
        let place =
            set.place_of(hash).or_else(|| set.admit(hash, hops, is_fragment, self.members < MAX_ALL_MEMBERS));
        self.members += set.ways.len() - count;
        (place, if has_left { Belonging::OtherSet } else { Belonging::SameSet })
    }

    fn transfer(&mut self, slot: usize, id: SetId, time: Timestamp) {
        let (set, flow) = (self.enter(id, time), &mut self.flows[slot]);
        self.sets[flow.set].flows -= 1;
        *flow =
            Roamer::new(set, time, std::mem::replace(&mut flow.expected, Expected::new(PathHop::default())));
    }

    /// Gives the flow another set if it keeps off members that other flows are using.
    #[cold]
    fn check(&mut self, slot: usize, hops: &[PathHop], time: Timestamp) -> bool {
        let flow = &mut self.flows[slot];
        let set = &self.sets[flow.set];
        let (halfway, used, moves) = (std::mem::replace(&mut flow.halfway, time), flow.used, flow.moves);
        if moves < CHECKS.0 {
            return false;
        }
        if moves >= CHECKS.1 {
            (flow.used, flow.moves) = (0, 0);
        }
        let (mut all, mut shunned, mut part) = (0, 0, 0);
        for (place, way) in set.live() {
            all += way.arrivals;
            shunned += if used & bit(place) == 0 && way.last_seen > halfway { way.arrivals } else { 0 };
            part ^= if used & bit(place) == 0 { 0 } else { way.hash };
        }
        // Among many members some are always unused, and which those are is only known afterwards.
        let enough = u64::from(moves) >= 8 * set.live().count().min(64) as u64;
        let is_apart = enough && shunned * u64::from(moves) >= 32 * all.max(1);
        if is_apart {
            self.transfer(slot, set_id(hops, part), time);
        }
        is_apart
    }

    /// Ends the round, if its time is over. A report that is a little late counts in the round under way.
    #[inline]
    pub fn advance(&mut self, now: Timestamp, rules: &Rules, emit: impl FnMut(SetNews)) {
        if now.since(self.round_start) >= ROUND || self.round_start.since(now) >= SETTLING_TIME {
            self.end_round(now, rules, emit);
        }
    }

    #[cold]
    fn end_round(&mut self, now: Timestamp, rules: &Rules, mut emit: impl FnMut(SetNews)) {
        let end = std::mem::replace(&mut self.round_start, Timestamp(now.0 - now.0 % ROUND.0)) + ROUND;
        self.spreading.forget_old(now);
        for (_, set) in self.sets.iter_mut().filter(|(_, set)| set.round.is_active) {
            set.is_unsent = true;
            self.links.count(end, set);
        }
        let mut verdicts = Vec::new();
        self.links.judge(end, self.sets.iter().map(|(_, set)| set), &mut |news| verdicts.push(news));
        self.send(self.round_start, rules, MEMBERS_PER_ROUND, &mut emit);
        // After the sets, from which the collector tells whose link it is.
        verdicts.into_iter().for_each(emit);
        self.sets.retain(|_, set| {
            let is_kept = set.flows > 0 || set.is_unsent;
            if !is_kept {
                self.members -= set.ways.len();
                self.places.remove(&set.id);
            }
            is_kept
        });
    }

    fn send(&mut self, now: Timestamp, rules: &Rules, mut room: usize, emit: &mut impl FnMut(SetNews)) {
        for (_, set) in self.sets.iter_mut().filter(|(_, set)| set.is_due(now, rules.refresh)) {
            let (time, (set, refresh)) = (set.last_seen, set.take_for_sending(now, rules.refresh));
            room = room.saturating_sub(set.members.len());
            emit(SetNews::Set { time, set, refresh });
            if room == 0 {
                return;
            }
        }
    }

    /// Sends what the collector has yet to hear of each set, for the end of a capture.
    pub fn flush(&mut self, rules: &Rules, mut emit: impl FnMut(SetNews)) {
        self.sets.iter_mut().for_each(|(_, set)| set.is_urgent |= set.is_unsent || set.round.is_active);
        self.send(self.round_start, rules, usize::MAX, &mut emit);
    }

    /// Has every set sent again, for a collector that may have forgotten them.
    pub fn make_all_due(&mut self) {
        self.sets.iter_mut().for_each(|(_, set)| set.is_urgent = true);
    }

    pub fn links_unjudged(&self) -> u64 {
        self.links.unjudged
    }

    pub fn moves_untracked(&self) -> u64 {
        self.spreading.untracked
    }

    pub fn set_count(&self) -> u64 {
        self.sets.len() as u64
    }
}

impl Roamer {
    fn new(set: usize, time: Timestamp, expected: Expected) -> Self {
        Self {
            set,
            at: 0,
            run: 0,
            moved: time,
            is_young: true,
            ever_used: 0,
            used: 0,
            moves: 0,
            halfway: time,
            expected,
        }
    }
}

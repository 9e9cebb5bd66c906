//! Tells a flow that the network spreads over paths from one that it reroutes, and remembers the nodes that spread.
//! `docs/internals/algorithms.md` gives the reasons for the rules.

use std::hash::BuildHasher;

use hashbrown::HashMap;
use hopscope_model::{FlowKey, Span, Timestamp};

/// Routing does not change again this soon, not even over a link that flaps.
const QUICK: Span = Span::from_millis(300);
/// A run of reports on one path is short up to the first of these, and long past the second.
const SHORT_RUN: u32 = 2;
const LONG_RUN: u32 = 4;
/// What a flow must score to count as spread by its own moves.
const POINTS: u8 = 14;
/// A flow that has stayed on this many paths is not going round a fault.
const MANY_PATHS: usize = 5;
/// Quick moves that go on at a node for this long are no convergence.
const UNREST: Span = Span::from_millis(1500);
/// Moves this far apart, by this many flows and this many in a row, are not of one cause.
const APART: Span = Span::from_millis(100);
const LONERS: usize = 4;
const LONE_MOVES: u8 = 12;
/// Among many flows that are each rerouted now and then, few move again this soon.
const SETTLED: Span = Span::from_secs(10);
/// A flow's or a node's moves are forgotten after this long without one.
const CALM: Span = Span::from_secs(30);
/// How long a node is known to spread after the last flow that it was seen to.
const MEMORY: Span = Span::from_secs(3600);
const MAX_FLOWS: usize = 1 << 18;
const MAX_NODES: usize = 1 << 16;

/// A flow's going from one path to another.
pub struct Move {
    /// The node at which the paths part.
    pub fork: u32,
    /// Hashes of the two paths.
    pub paths: [u64; 2],
    /// Hashes of the ways by which they leave the fork.
    pub exits: [u64; 2],
    pub has_same_ends: bool,
    /// The reports on the path that it leaves.
    pub run: u32,
    /// The last of those.
    pub since: Timestamp,
    pub time: Timestamp,
}

#[derive(Clone, Copy)]
struct Mover {
    moved: Timestamp,
    /// The path that it left then, and its run there.
    left: u64,
    run: u32,
    paths: Distinct,
    points: u8,
}

#[derive(Default)]
struct Fork {
    /// When a flow was last found to be spread here.
    spread: Option<Timestamp>,
    /// The longest run of the moves that showed it.
    longest: u32,
    /// The last move that no earlier change of routing could explain, and the exit that it took.
    instant: Timestamp,
    exit: u64,
    unrest: Span,
    exits: Distinct,
    /// Moves to a flow's third path in as few reports.
    scatter: u32,
    /// By how many the moves that came alone outweigh those in concert, and whose they were.
    lone_moves: u8,
    loners: Distinct,
}

#[derive(Default)]
pub struct Spreading {
    movers: HashMap<FlowKey, Mover>,
    forks: HashMap<u32, Fork>,
    spreading_forks: usize,
    swept: Timestamp,
    /// Moves for whose flow or node there was no room.
    pub untracked: u64,
}

/// The first few hashes that differ, by their high halves.
#[derive(Clone, Copy, Default)]
struct Distinct {
    count: usize,
    hashes: [u32; MANY_PATHS],
}

impl Distinct {
    fn with(mut self, hash: u64) -> Self {
        let hash = (hash >> 32) as u32;
        if self.count < MANY_PATHS && !self.hashes[..self.count].contains(&hash) {
            (self.hashes[self.count], self.count) = (hash, self.count + 1);
        }
        self
    }
}

impl Mover {
    fn after(before: Option<Self>, step: &Move) -> Self {
        let fresh = Self {
            moved: step.time,
            left: step.paths[0],
            run: step.run,
            paths: Distinct::default(),
            points: 0,
        };
        let Some(before) = before else { return Self { paths: fresh.paths.with(step.paths[0]), ..fresh } };
        if step.run <= SHORT_RUN && before.run > LONG_RUN {
            // A stray packet is no spreading, so it takes back what its leaving scored.
            return Self { paths: before.paths, points: before.points.saturating_sub(1), ..fresh };
        }
        let paths = if step.run > SHORT_RUN { before.paths.with(step.paths[0]) } else { before.paths };
        let is_quick = step.time.distance_to(before.moved) < QUICK;
        let gain = match step.run <= SHORT_RUN {
            true if is_quick || step.paths[1] != before.left => 2,
            _ if step.has_same_ends && paths.count >= MANY_PATHS => 2,
            _ if step.has_same_ends && is_quick => 1,
            _ => -4,
        };
        Self { paths, points: before.points.saturating_add_signed(gain), ..fresh }
    }
}

impl Fork {
    /// Returns whether the moves of all flows together now show that it spreads.
    fn note(&mut self, flow: u64, step: &Move, before: Option<Mover>) -> bool {
        // The first move of an old flow is what a reroute looks like.
        let before = before.filter(|before| step.time.distance_to(before.moved) < SETTLED);
        if !step.has_same_ends {
            return false;
        } else if before.is_none() && step.run > LONG_RUN {
            self.lone_moves = self.lone_moves.saturating_sub(1);
            return false;
        }
        let gap = step.time.distance_to(self.instant);
        if gap >= CALM {
            *self = Self::default();
        }
        self.exits = self.exits.with(step.exits[0]).with(step.exits[1]);
        let is_scatter =
            |before: Mover| before.run.max(step.run) <= SHORT_RUN && before.left != step.paths[1];
        self.scatter += u32::from(before.is_some_and(is_scatter));
        if before.is_some() {
            let gain = if step.since <= self.instant {
                -2
            } else if gap < APART {
                -1
            } else {
                1
            };
            self.lone_moves = self.lone_moves.saturating_add_signed(gain);
            self.loners = if self.lone_moves == 0 { Distinct::default() } else { self.loners.with(flow) };
        }
        // One change of routing explains all moves that straddle it, but between two exits only those one way.
        if step.since > self.instant || self.exits.count == 2 && step.exits[0] == self.exit {
            self.unrest = Span(if gap < QUICK {
                self.unrest.0 + gap.0
            } else {
                self.unrest.0.saturating_sub(2 * QUICK.0)
            });
            (self.instant, self.exit) = (step.time, step.exits[1]);
            self.longest = if self.unrest.0 == 0 && self.lone_moves == 0 {
                step.run
            } else {
                self.longest.max(step.run)
            };
        }
        self.unrest >= UNREST
            || self.scatter >= 8 && self.exits.count >= 4
            || self.lone_moves >= LONE_MOVES && self.loners.count >= LONERS
    }
}

impl Spreading {
    /// Takes a move of a flow that is on a single path so far, and returns whether the flow is being spread.
    pub fn is_spread(&mut self, flow: &FlowKey, step: &Move) -> bool {
        self.forget_old(step.time);
        let before = self.movers.remove(flow).filter(|mover| step.time.distance_to(mover.moved) < CALM);
        let mover = Mover::after(before, step);
        // A fabric that spreads at some nodes most likely does at all.
        let is_usual = self.spreading_forks >= 2 && step.has_same_ends && step.run <= SHORT_RUN;
        let mut is_spread = mover.points >= POINTS || is_usual;
        let has_fork = self.forks.len() < MAX_NODES || self.forks.contains_key(&step.fork);
        if has_fork {
            let fork = self.forks.entry(step.fork).or_default();
            is_spread |=
                fork.spread.is_none() && fork.note(self.movers.hasher().hash_one(flow), step, before);
            if is_spread {
                let earlier = before.filter(|_| !is_usual).map_or(0, |before| before.run);
                fork.longest = fork.longest.max(step.run).max(earlier);
            }
            is_spread |= fork.spread.is_some() && step.run <= 2 * (fork.longest + SHORT_RUN);
            if is_spread {
                self.spreading_forks += usize::from(fork.spread.replace(step.time).is_none());
            }
        }
        let has_room = self.movers.len() < MAX_FLOWS;
        if !is_spread && has_room {
            self.movers.insert(*flow, mover);
        }
        self.untracked += u64::from(!(has_fork && (is_spread || has_room)));
        is_spread
    }

    #[inline]
    pub fn forget_old(&mut self, now: Timestamp) {
        if now.distance_to(self.swept) >= CALM {
            self.swept = now;
            self.movers.retain(|_, mover| now.distance_to(mover.moved) < CALM);
            self.movers.shrink_to_fit();
            self.forks.retain(|_, fork| match fork.spread {
                Some(time) => now.distance_to(time) < MEMORY,
                None => now.distance_to(fork.instant) < CALM,
            });
            self.spreading_forks = self.forks.values().filter(|fork| fork.spread.is_some()).count();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moves_past_either_limit_are_counted() {
        let untracked = |count: usize, forks: u32| {
            let (mut spreading, time) = (Spreading::default(), Timestamp(1));
            for at in 0..count as u32 {
                let (fork, paths) = (at % forks, [1 << 32, 2 << 32]);
                let step =
                    Move { fork, paths, exits: paths, has_same_ends: true, run: 100, since: time, time };
                assert!(!spreading.is_spread(&FlowKey::v4(at.into(), at.into(), 17, 1, 2), &step));
            }
            spreading.untracked
        };
        assert_eq!((untracked(MAX_FLOWS + 3, 1), untracked(MAX_NODES + 2, u32::MAX)), (3, 2));
    }
}

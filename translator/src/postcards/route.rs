//! One flow's path, as far as its postcards tell it.
//!
//! Switches thin their postcards, so those at hand are seldom of one packet. A path is therefore kept from
//! packet to packet: a hop stays until another takes its place, or until it has long been silent.

use hopscope_detect::{Move, mix};
use hopscope_model::{MAX_HOPS, Path, PathHop, Span, Timestamp};
use hopscope_wire::dta::Postcard;
use smallvec::SmallVec;

/// The postcards of one packet arrive within this of each other.
pub const WINDOW: Span = Span::from_millis(50);
/// A hop that is silent for this long, and through [`MISSED_WRITES`] writes, has left the path.
const LIFETIME: Span = Span::from_secs(4);
const MISSED_WRITES: u8 = 3;
/// Clocks this near each other, in nanoseconds, are taken for synchronised.
const NEAR: u32 = 1_000_000;

#[derive(Clone, Copy)]
struct Stop {
    hop: PathHop,
    hop_limit: u8,
    fingerprint: u32,
    clock: Option<u32>,
    heard: Timestamp,
    is_heard_once: bool,
    former_port: Option<u16>,
    /// Its postcards since it joined or turned.
    run: u16,
    /// When it pushed another node off the path.
    replaced: Option<Timestamp>,
    /// Since when the flow has left the node before it by a new way, which may not lead here.
    doubted: Option<Timestamp>,
    /// It was in the path that was last written.
    is_shown: bool,
    /// The writes since it was heard.
    missed: u8,
    // What has happened to it since the last write.
    has_joined: bool,
    has_turned: bool,
    has_news: bool,
}

/// A place that a node has left.
#[derive(Clone, Copy)]
struct Departure {
    node_id: u32,
    hop_limit: u8,
    time: Timestamp,
}

#[derive(Default)]
pub struct Route {
    /// By falling hop limit. Switches that bridge leave it as it is, and so share one.
    stops: SmallVec<[Stop; 3]>,
    departures: Vec<Departure>,
    last_turn: Option<Timestamp>,
    /// The highest hop limit at which the flow has moved. What follows further on is the same move.
    fork_limit: u8,
    /// Until they do, equal fingerprints prove little.
    fingerprints_vary: bool,
    is_written: bool,
    written_hops: usize,
    /// When a node last turned the flow or replaced another.
    disturbed: Option<Timestamp>,
    /// The last hops fell silent, although nothing sent the flow elsewhere.
    has_lost_its_end: bool,
    pub heard: Timestamp,
}

#[derive(Debug, PartialEq, Eq)]
pub struct TooLong;

impl Route {
    pub fn is_written(&self) -> bool {
        self.is_written
    }

    /// The hop limit, hop and fingerprint of each node.
    pub fn hops(&self) -> impl Iterator<Item = (u8, PathHop, u32)> {
        self.stops.iter().map(|stop| (stop.hop_limit, stop.hop, stop.fingerprint))
    }

    /// The one node that the postcard's would replace, and its run.
    pub fn displaced(&self, postcard: &Postcard) -> Option<(u32, u16)> {
        let mut level = self.stops.iter().filter(|stop| stop.hop_limit == postcard.hop_limit);
        let only =
            level.next().filter(|stop| stop.hop.node_id != postcard.hop.node_id && level.next().is_none())?;
        Some((only.hop.node_id, only.run))
    }

    /// Counts a postcard that is yet to be taken, and returns the flow's move if it shows one.
    pub fn count(&mut self, now: Timestamp, postcard: &Postcard) -> Option<Move> {
        let (at, fork) =
            match self.find(postcard).filter(|at| self.stops[*at].hop_limit == postcard.hop_limit) {
                Some(at) => (at, postcard.hop.node_id),
                // Where there are ports, the node before has told of it.
                None if postcard.hop.egress_port().is_some() || self.is_beside_rivals(now, postcard) => {
                    return None;
                }
                None => {
                    let at = self.stops.iter().position(|stop| stop.hop_limit == postcard.hop_limit)?;
                    (at, self.stops[at.checked_sub(1)?].hop.node_id)
                }
            };
        let stop = &mut self.stops[at];
        let (run, has_moved) =
            (stop.run.saturating_add(postcard.skipped.into()), stop.hop.step() != postcard.hop.step());
        stop.run = if has_moved { 1 } else { run.saturating_add(1) };
        (has_moved && postcard.hop_limit >= self.fork_limit).then(|| {
            self.fork_limit = postcard.hop_limit;
            let paths = [stop.hop, postcard.hop].map(|hop| mix(mix(0, hop.step()), 0));
            Move {
                fork,
                paths,
                exits: paths,
                has_same_ends: true,
                run: run.into(),
                since: stop.heard,
                time: now,
            }
        })
    }

    /// Whether the rest of a reroute's postcards may still be on their way.
    pub fn is_changing(&self, now: Timestamp) -> bool {
        self.disturbed.is_some_and(|time| now.distance_to(time) < WINDOW)
    }

    fn find(&self, postcard: &Postcard) -> Option<usize> {
        self.stops.iter().position(|stop| stop.hop.node_id == postcard.hop.node_id)
    }

    /// The other nodes that have the postcard's hop limit.
    fn rivals<'a>(&'a self, postcard: &'a Postcard) -> impl Iterator<Item = &'a Stop> {
        self.stops
            .iter()
            .filter(|stop| stop.hop_limit == postcard.hop_limit && stop.hop.node_id != postcard.hop.node_id)
    }

    fn is_of_same_packet(&self, stop: &Stop, now: Timestamp, postcard: &Postcard) -> bool {
        stop.fingerprint == postcard.fingerprint
            && now.since(stop.heard) < WINDOW
            && (self.fingerprints_vary || stop.is_heard_once)
    }

    fn departure(&self, now: Timestamp, postcard: &Postcard) -> Option<&Departure> {
        let is_its =
            |left: &&Departure| (left.node_id, left.hop_limit) == (postcard.hop.node_id, postcard.hop_limit);
        self.departures.iter().rfind(is_its).filter(|left| now.since(left.time) < LIFETIME)
    }

    /// Whether it is from a packet that was under way when the path changed, or from a second visit in a loop.
    pub fn is_outdated(&self, now: Timestamp, postcard: &Postcard) -> bool {
        let is_second_visit =
            |stop: &Stop| postcard.hop_limit < stop.hop_limit && self.is_of_same_packet(stop, now, postcard);
        self.departure(now, postcard).is_some_and(|left| now.since(left.time) < WINDOW)
            || self.find(postcard).is_some_and(|at| is_second_visit(&self.stops[at]))
    }

    /// Whether a node that comes to a hop limit which another has is on the path beside it, not instead of it.
    fn is_beside_rivals(&self, now: Timestamp, postcard: &Postcard) -> bool {
        let is_bridged_so_far = self.stops.iter().all(|stop| stop.hop_limit == postcard.hop_limit);
        // Each has been pushed off and has come back, although no switch has sent the flow another way.
        let has_left = |node_id| {
            self.departures.iter().any(|left| (left.node_id, left.hop_limit) == (node_id, postcard.hop_limit))
        };
        let take_turns = self.departure(now, postcard).is_some_and(|left| {
            postcard.hop.egress_port().is_some()
                && self.last_turn.is_none_or(|turn| turn + LIFETIME < left.time)
                && self.rivals(postcard).any(|rival| has_left(rival.hop.node_id))
        });
        take_turns
            || is_bridged_so_far && !self.is_written
            || self.rivals(postcard).count() > 1
            || self.rivals(postcard).any(|rival| self.is_of_same_packet(rival, now, postcard))
    }

    /// Whether taking the postcard would overwrite something that has yet to be written, and that can be now.
    pub fn must_be_written_before(&self, now: Timestamp, postcard: &Postcard) -> bool {
        let is_unwritten = |stop: &Stop| stop.has_joined || stop.has_turned;
        match self
            .find(postcard)
            .map(|at| &self.stops[at])
            .filter(|stop| stop.hop_limit == postcard.hop_limit)
        {
            None => !self.is_beside_rivals(now, postcard) && self.rivals(postcard).any(is_unwritten),
            Some(stop) if stop.hop.egress_port() != postcard.hop.egress_port() => is_unwritten(stop),
            Some(stop) => {
                let is_settled = match self.is_written {
                    true => !self.stops.iter().any(is_unwritten),
                    false => {
                        self.stops.len() > 1 && !self.stops.windows(2).any(|pair| has_gap(&pair[0], &pair[1]))
                    }
                };
                postcard.is_news && stop.has_news && (is_settled || now.since(stop.heard) >= WINDOW)
            }
        }
    }

    pub fn take(&mut self, now: Timestamp, postcard: &Postcard) -> Result<(), TooLong> {
        let at = match self.find(postcard) {
            Some(at) if self.stops[at].hop_limit == postcard.hop_limit => {
                self.fingerprints_vary |= self.stops[at].fingerprint != postcard.fingerprint;
                self.stops[at].is_heard_once = false;
                at
            }
            former => self.admit(now, postcard, former)?,
        };
        if self.stops[at].hop.egress_port() != postcard.hop.egress_port() {
            self.doubt_next(at, now, postcard);
            let stop = &mut self.stops[at];
            if stop.former_port == postcard.hop.egress_port() {
                // The flow is back on its old way, whose nodes are no longer late.
                self.departures.clear();
            }
            (stop.former_port, stop.has_turned, self.last_turn) = (stop.hop.egress_port(), true, Some(now));
        }
        let stop = &mut self.stops[at];
        stop.doubted = None;
        // News is not overwritten by a mere sign of life.
        if postcard.is_news || !stop.has_news || stop.has_turned {
            stop.hop = postcard.hop;
        }
        stop.has_news |= postcard.is_news;
        (stop.fingerprint, stop.clock, stop.heard, stop.missed) =
            (postcard.fingerprint, postcard.clock, now, 0);
        self.heard = now;
        Ok(())
    }

    /// Gives a node its place, and returns that. `former` is where it has been until now.
    fn admit(
        &mut self,
        now: Timestamp,
        postcard: &Postcard,
        former: Option<usize>,
    ) -> Result<usize, TooLong> {
        let Postcard { hop, hop_limit, fingerprint, clock, .. } = *postcard;
        let is_beside = self.is_beside_rivals(now, postcard);
        let goes_on_as_before =
            former.is_some_and(|at| self.stops[at].hop.egress_port() == hop.egress_port());
        if let Some(former) = former {
            self.leave_place(former, now, postcard);
        }
        let has_replaced = !is_beside && self.rivals(postcard).next().is_some();
        for at in (0..self.stops.len()).rev() {
            if self.stops[at].hop_limit == hop_limit && !is_beside {
                self.remove(at, now);
            }
        }
        if self.stops.len() == MAX_HOPS {
            return Err(TooLong);
        }
        let is_later = |stop: &Stop| {
            let lead = stop.clock.zip(clock).map(|(its, ours)| its.wrapping_sub(ours));
            stop.hop_limit == hop_limit
                && stop.fingerprint == fingerprint
                && lead.is_some_and(|lead| (1..NEAR).contains(&lead))
        };
        let at = self
            .stops
            .iter()
            .position(|stop| stop.hop_limit < hop_limit || is_later(stop))
            .unwrap_or(self.stops.len());
        let stop = Stop {
            hop,
            hop_limit,
            fingerprint,
            clock,
            heard: now,
            is_heard_once: true,
            former_port: None,
            run: 1,
            replaced: has_replaced.then_some(now),
            doubted: None,
            is_shown: false,
            missed: 0,
            has_joined: true,
            has_turned: false,
            has_news: false,
        };
        self.stops.insert(at, stop);
        if (has_replaced || former.is_some()) && !goes_on_as_before {
            self.doubt_next(at, now, postcard);
        }
        self.has_lost_its_end &= at + 1 < self.stops.len();
        Ok(at)
    }

    /// For a node that sends the flow on by a new way. If that leads to the same next node, it does so by another
    /// port, and even a switch that thins its postcards says so.
    fn doubt_next(&mut self, at: usize, now: Timestamp, postcard: &Postcard) {
        self.disturbed = Some(now);
        let is_recent = |time: Timestamp| now.since(time) < WINDOW.times(2);
        let fingerprints_vary = self.fingerprints_vary;
        match self.stops.get_mut(at + 1) {
            Some(next) if next.replaced.is_some_and(is_recent) => {}
            Some(next)
                if fingerprints_vary && next.fingerprint == postcard.fingerprint && is_recent(next.heard) => {
            }
            Some(next) => next.doubted = Some(now),
            None => self.has_lost_its_end = false,
        }
    }

    /// For the node at `former`, which the flow now reaches by a longer or a shorter way.
    fn leave_place(&mut self, former: usize, now: Timestamp, postcard: &Postcard) {
        let Stop { hop, hop_limit: old_limit, .. } = self.stops[former];
        self.remove(former, now);
        if postcard.hop_limit < old_limit {
            return;
        }
        // Those behind it come along, though they may not say so for a while.
        if hop.egress_port() == postcard.hop.egress_port() {
            for at in former..self.stops.len() {
                let stop = self.stops[at];
                self.note_departure(&stop, now);
                self.stops[at].hop_limit += postcard.hop_limit - old_limit;
            }
        }
        for at in (0..former).rev() {
            let is_bypassed = self.stops[at].hop_limit < postcard.hop_limit;
            if is_bypassed {
                self.remove(at, now);
            }
        }
    }

    fn remove(&mut self, at: usize, time: Timestamp) {
        let stop = self.stops.remove(at);
        self.note_departure(&stop, time);
    }

    fn note_departure(&mut self, stop: &Stop, time: Timestamp) {
        if self.departures.len() == MAX_HOPS {
            self.departures.remove(0);
        }
        self.departures.push(Departure { node_id: stop.hop.node_id, hop_limit: stop.hop_limit, time });
    }

    /// Among nodes that share a hop limit, that cannot say whom a newcomer replaces. It is the one after the
    /// switch that has turned the flow to another port.
    fn follow_turn_among_equals(&mut self) {
        let Some(next) = self.stops.iter().position(|stop| stop.has_turned).map(|turned| turned + 1) else {
            return;
        };
        let Some(&former) = self.stops.get(next).filter(|stop| !stop.has_joined) else { return };
        let is_newcomer = |stop: &Stop| stop.has_joined && stop.hop_limit == former.hop_limit;
        if self.stops[next..].iter().any(is_newcomer) {
            if former.missed > 0 {
                self.remove(next, self.heard);
            }
            self.stops[next..].sort_by_key(|stop| !is_newcomer(stop));
        }
    }

    /// The path to write, and whether it says something new.
    pub fn write(&mut self) -> (Path, bool) {
        self.follow_turn_among_equals();
        let (heard, count) = (self.heard, self.stops.len());
        let is_silent = |stop: &Stop| heard.since(stop.heard) >= LIFETIME;
        let is_gone = |stop: &Stop| is_silent(stop) && stop.missed >= MISSED_WRITES;
        // What lies behind a doubted node is in doubt too, until it is heard.
        let mut doubted = None;
        for stop in &mut self.stops {
            doubted = stop.doubted.or(doubted.filter(|since| stop.heard < *since));
            stop.is_shown = doubted.is_none();
        }
        self.has_lost_its_end |= self.stops.last().is_some_and(|last| last.is_shown && is_gone(last));
        self.stops.retain(|stop| !is_gone(stop));

        let (mut path, mut is_news) = (Path::new(), self.stops.len() != count);
        for (at, stop) in self.stops.iter().enumerate().filter(|(_, stop)| stop.is_shown) {
            let is_before_hole = match self.stops.get(at + 1) {
                Some(next) => !next.is_shown || has_gap(stop, next),
                None => self.has_lost_its_end,
            };
            let is_first_hole = is_before_hole && !path.iter().any(PathHop::is_before_hole);
            let latency = stop.hop.latency().filter(|_| !is_silent(stop));
            path.push(stop.hop.with_latency(latency).before_hole(is_first_hole));
        }
        is_news |= std::mem::replace(&mut self.written_hops, path.len()) != path.len();
        for stop in &mut self.stops {
            is_news |= stop.has_joined || stop.has_turned || stop.has_news;
            (stop.has_joined, stop.has_turned, stop.has_news) = (false, false, false);
            stop.missed = stop.missed.saturating_add(1);
        }
        self.is_written = true;
        (path, is_news)
    }
}

fn has_gap(stop: &Stop, next: &Stop) -> bool {
    stop.hop_limit.saturating_sub(next.hop_limit) > 1
}

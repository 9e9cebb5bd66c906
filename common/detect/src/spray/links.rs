//! Finds the links that sets have stopped using, by counting the moves that should have come their way.

use hashbrown::{HashMap, HashSet};
use hopscope_model::{DeadLink, Edge, LinkKey, Span, Timestamp};

use super::SetNews;
use super::avoidance::Avoidance;
use super::set::{Kind, Set, Way, bit};
use crate::MAX_PORT_KEYS;

/// A link in use misses this many of its expected moves with a chance of one in a billion.
const PROOF: f64 = 21.0;
/// Another link explains a silence as well if it has missed no fewer by this many.
const DOUBT: f64 = 7.0;
/// Two silences reach a sum more easily than one does.
const POOLING_COST: f64 = 3.5;
/// The two directions of a cable that has died were last seen within this of each other.
const TOGETHER: Span = Span::from_secs(5);
/// The busy rounds that a silence must last: usually, where postcards may be thinned, and where routing adapts.
const PATIENCE: u32 = 4;
const PATIENCE_WITH_FRAGMENTS: u32 = 10;
const PATIENCE_WITH_ADAPTATION: u32 = 20;
/// A dead link that is back this soon after it fell silent was only being avoided.
const BRIEF: Span = Span::from_secs(3);
/// Each looks through all sets.
const MAX_VERDICTS_PER_ROUND: usize = 16;
pub const MAX_SUSPECTS: usize = 8;
const FORGET_AFTER: Span = Span::from_secs(600);
const FORGET_DEAD_AFTER: Span = Span::from_secs(30 * 86_400);

/// Since a link or a member was last seen.
#[derive(Clone, Copy, Default)]
pub struct Silence {
    /// The moves that it should have had.
    missed: f64,
    rounds: u32,
}

struct Link {
    edge: Edge,
    /// On the first path that had it.
    place: usize,
    /// Of the last path that had it.
    source: u32,
    is_of_fragment: bool,
    last_seen: Timestamp,
    silence: Silence,
    /// The last round that it had a part in, whether it was seen in that, and what it missed.
    round: Timestamp,
    is_seen: bool,
    missed_now: f64,
    /// Another link's death has taken its traffic.
    is_excused: bool,
    is_dead: bool,
    verdict: Option<Box<DeadLink>>,
}

#[derive(Default)]
pub struct Links {
    links: HashMap<Edge, Link>,
    avoidance: Avoidance,
    /// The link from one node to another, or `None` if there are several.
    between: HashMap<(u32, u32), Option<Edge>>,
    touched: Vec<Edge>,
    swept: Timestamp,
    /// How often a link was passed over for want of room.
    pub unjudged: u64,
}

/// A port is one link, whether or not a path tells where it leads.
fn key(edge: Edge) -> Edge {
    Edge { to: edge.to.filter(|_| edge.from.egress_port().is_none()), ..edge }
}

impl Links {
    /// Takes the round of a set that had reports in it. `now` is the round's end.
    pub fn count(&mut self, now: Timestamp, set: &mut Set) {
        let round = std::mem::take(&mut set.round);
        let is_dead = |edge| self.links.get(&key(edge)).is_some_and(|link| link.is_dead);
        for way in set.ways.iter_mut().filter(|way| way.is_live && !way.is_seen) {
            if way.edges().any(is_dead) {
                // Halved, so that a link which keeps coming back for a packet or two is soon not missed.
                (way.is_live, way.arrivals, set.is_urgent) = (false, way.arrivals / 2, true);
            }
        }
        let arrivals = set.live().map(|(_, way)| way.arrivals).sum::<u64>().max(1);
        // Of two paths, the survivor leaves nowhere to move to. Fragments show each path twice.
        let pair = if set.live().any(|(_, way)| way.kind == Kind::Holed) { 4 } else { 2 };
        let draws = round.moves + if set.live().count() <= pair { round.stays } else { 0 };
        let draws = if set.is_settled() { f64::from(draws) } else { 0.0 };
        set.busy_rounds = set.busy_rounds.saturating_add((round.moves > 0).into());
        for (place, way) in set.ways.iter_mut().enumerate().filter(|(_, way)| way.is_live) {
            let missed = draws * way.arrivals as f64 / arrivals as f64;
            let is_expected = missed > 0.0 && round.users & bit(place) != 0;
            if way.is_seen || is_expected {
                set.is_urgent |= self.note(now, way, missed);
            }
            if std::mem::take(&mut way.is_seen) {
                way.silence = Silence::default();
            } else if missed > 0.0 {
                way.silence = Silence { missed: way.silence.missed + missed, rounds: way.silence.rounds + 1 };
                // Its links live on in other paths.
                way.is_live =
                    way.silence.missed < 2.0 * PROOF || way.silence.rounds < 2 * PATIENCE_WITH_ADAPTATION;
            }
        }
    }

    /// Returns whether the member has a link that is back.
    fn note(&mut self, now: Timestamp, way: &Way, missed: f64) -> bool {
        let mut is_back = false;
        for (place, edge) in way.edges().enumerate() {
            if self.links.len() >= MAX_PORT_KEYS && !self.links.contains_key(&key(edge)) {
                self.unjudged += 1;
                continue;
            }
            let link =
                self.links.entry(key(edge)).or_insert_with(|| Link::new(Edge { to: None, ..edge }, place));
            if std::mem::replace(&mut link.round, now) != now {
                (link.is_seen, link.missed_now) = (false, 0.0);
                self.touched.push(key(edge));
            }
            if let Some(to) = edge.to.filter(|_| link.edge.to != edge.to) {
                link.edge.to = edge.to;
                let only = self.between.entry((edge.from.node_id(), to)).or_insert(Some(key(edge)));
                only.take_if(|only| *only != key(edge));
            }
            (link.source, link.is_of_fragment) = (way.hops[0].node_id, way.kind != Kind::Whole);
            if way.is_seen {
                link.last_seen = if link.is_seen { link.last_seen.max(way.last_seen) } else { way.last_seen };
                (link.is_seen, is_back) = (true, is_back || link.is_dead);
            } else {
                link.last_seen = link.last_seen.max(way.last_seen);
                link.missed_now += missed;
            }
        }
        is_back
    }

    /// Ends a round whose sets have been counted.
    pub fn judge<'a>(
        &mut self,
        now: Timestamp,
        sets: impl Iterator<Item = &'a Set> + Clone,
        emit: &mut impl FnMut(SetNews),
    ) {
        let mut silent = Vec::new();
        for edge in self.touched.drain(..) {
            let Some(link) = self.links.get_mut(&edge) else { continue };
            let Silence { missed, rounds } = link.silence;
            if link.is_seen {
                let was_brief = |dead: &DeadLink| link.last_seen.since(dead.last_seen) < BRIEF;
                if link.verdict.as_deref().map_or(!link.is_dead, was_brief) {
                    self.avoidance.note(now, edge, missed);
                }
                if let Some(link_was) = link.verdict.take() {
                    emit(SetNews::Link { time: link.last_seen, link: link_was, is_dead: false });
                }
                (link.silence, link.is_dead, link.is_excused) = Default::default();
                continue;
            }
            link.silence = Silence { missed: missed + link.missed_now, rounds: rounds + 1 };
            silent.push(edge);
        }
        let proof = |edge: Edge| {
            let (link, missed) = (&self.links[&edge], self.evidence(&self.links[&edge]).0);
            let patience = match link.is_of_fragment {
                _ if [edge.from.node_id(), link.source].iter().any(|node| self.avoidance.adapts(*node)) => {
                    PATIENCE_WITH_ADAPTATION
                }
                true => PATIENCE_WITH_FRAGMENTS,
                false => PATIENCE,
            };
            (missed >= PROOF && link.silence.rounds >= patience).then_some((missed, link.place, edge))
        };
        let mut silent: Vec<_> = silent.into_iter().filter_map(proof).collect();
        // Where the evidence is equal, the link at which the paths part.
        silent.sort_by(|a, b| b.0.total_cmp(&a.0).then((a.1, a.2).cmp(&(b.1, b.2))));
        let verdicts = silent.into_iter().filter_map(|(.., edge)| self.condemn(edge, sets.clone()));
        verdicts
            .take(MAX_VERDICTS_PER_ROUND)
            .for_each(|link| emit(SetNews::Link { time: now, link, is_dead: true }));

        if now.distance_to(self.swept) >= FORGET_AFTER {
            self.swept = now;
            let lifetime = |link: &Link| if link.is_dead { FORGET_DEAD_AFTER } else { FORGET_AFTER };
            self.links.retain(|_, link| now.distance_to(link.round) < lifetime(link));
            let pairs: HashSet<_> =
                self.links.values().map(|link| (link.edge.from.node_id(), link.edge.to)).collect();
            self.between.retain(|(from, to), _| pairs.contains(&(*from, Some(*to))));
            self.avoidance.forget_old(now);
        }
    }

    /// The moves that a link has missed, and when it was last seen. A cable that fell silent both ways counts as one.
    fn evidence(&self, link: &Link) -> (f64, Timestamp) {
        let back = link.edge.to.and_then(|to| *self.between.get(&(to, link.edge.from.node_id()))?);
        let back = back.and_then(|back| self.links.get(&back)).filter(|back| {
            back.silence.missed.min(link.silence.missed) > POOLING_COST
                && back.last_seen.distance_to(link.last_seen) < TOGETHER
        });
        back.map_or((link.silence.missed, link.last_seen), |back| {
            (link.silence.missed + back.silence.missed - POOLING_COST, link.last_seen.max(back.last_seen))
        })
    }

    /// `None` if a link that was condemned before explains its silence.
    fn condemn<'a>(&mut self, dead: Edge, sets: impl Iterator<Item = &'a Set>) -> Option<Box<DeadLink>> {
        let (missed, last_seen) = Some(self.evidence(self.links.get(&dead)?)).filter(|it| it.0 >= PROOF)?;
        let link = self.links.get_mut(&dead)?;
        link.is_dead = true;
        let Link { mut edge, silence, is_of_fragment, is_excused, .. } = *link;
        if is_excused {
            return None;
        }
        let has_it = |way: &Way| way.edges().any(|edge| key(edge) == dead);
        // Fragments do not tell which other links lay on the lost paths, so any of the set's may have.
        let ways = sets.filter(|set| set.live().any(|(_, way)| has_it(way))).flat_map(Set::live);
        let mut others: Vec<_> = ways
            .filter(|(_, way)| is_of_fragment || has_it(way))
            .flat_map(|(_, way)| way.edges().map(key))
            .collect();
        others.sort_unstable();
        others.dedup();
        let is_suspect = |other: &&Link| match is_of_fragment {
            // Their shares are measured apart, and so agree only roughly.
            true => other.silence.missed >= 0.5 * silence.missed,
            false => self.evidence(other).0 >= missed - DOUBT,
        };
        let alive = others.iter().filter_map(|other| self.links.get(other).filter(|other| !other.is_dead));
        let mut suspects: Vec<_> = alive.filter(is_suspect).map(|other| other.edge).collect();
        for other in others {
            let Some(other) = self.links.get_mut(&other).filter(|other| !other.is_dead) else { continue };
            match is_of_fragment {
                true => other.is_excused = other.silence.rounds > 0,
                false => other.silence = Silence::default(),
            }
        }
        // One node's postcards tell the port, and the next one's where it led.
        let is_other_half = |other: &Edge| {
            other.from.node_id() == edge.from.node_id()
                && other.from.egress_port().is_some() != edge.from.egress_port().is_some()
        };
        if let Some(half) = suspects.iter().position(is_other_half).map(|at| suspects.remove(at)) {
            let port = edge.from.egress_port().or(half.from.egress_port());
            edge = Edge { from: LinkKey::new(edge.from.node_id(), port), to: edge.to.or(half.to) };
        }
        suspects.truncate(MAX_SUSPECTS);
        let verdict = Box::new(DeadLink { edge, last_seen, suspects, flows: Vec::new(), flow_count: 0 });
        self.links.get_mut(&dead)?.verdict = Some(verdict.clone());
        Some(verdict)
    }
}

impl Link {
    fn new(edge: Edge, place: usize) -> Self {
        let (source, last_seen, silence, round, missed_now, verdict) = Default::default();
        let [is_of_fragment, is_seen, is_excused, is_dead] = [false; 4];
        Self {
            edge,
            place,
            source,
            is_of_fragment,
            last_seen,
            silence,
            round,
            is_seen,
            missed_now,
            is_excused,
            is_dead,
            verdict,
        }
    }
}

#[cfg(test)]
mod tests {
    use hopscope_model::{PathHop, SetId};

    use super::*;

    #[test]
    fn a_link_past_the_limit_is_counted() {
        let (mut links, now) = (Links::default(), Timestamp(1));
        let mut set = Set::new(SetId(std::num::NonZeroU64::MIN), now);
        let hops = [PathHop::new(0, Some(1), None), PathHop::new(u32::MAX - 1, None, None)];
        let place = set.admit(1, &hops, false, true).unwrap();
        let way = &mut set.ways[place];
        for node_id in (0..MAX_PORT_KEYS as u32 + 3).chain([0]) {
            way.hops[0].node_id = node_id;
            links.note(now, way, 0.0);
        }
        assert_eq!((links.links.len(), links.unjudged), (MAX_PORT_KEYS, 3));
    }
}

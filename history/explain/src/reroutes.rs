//! Finds the fewest links that explain a burst of path changes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use hopscope_model::{Body, Event, FlowKey, LinkKey, PathHop, Span, Timestamp};
use serde::{Deserialize, Serialize};

use crate::case::BURST_GAP;
use crate::{Place, packed, spreading};

/// A burst that goes on is explained in parts of this length and size.
pub const MAX_BURST_TIME: Span = Span::from_secs(10);
const MAX_CHANGES: usize = 131_072;
/// Of the different ways in which paths changed.
const MAX_ROUTES: usize = 16_384;
/// Spreading moves flows onto a link as often as off it, and never this many one way only.
const EXODUS: usize = 12;
/// No failure and repair make flows both leave and join this many ports of one node.
const SCATTER: usize = 3;

/// Two nodes, the lower first. A cable fails in both directions.
pub type Cable = (u32, u32);

/// A flow's leaving one direction of a cable, or joining it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Step {
    pub from: Place,
    pub to: u32,
    pub has_left: bool,
}

impl Step {
    pub fn cable(self) -> Cable {
        (self.from.node_id.min(self.to), self.from.node_id.max(self.to))
    }

    pub fn far_end(self) -> Option<Place> {
        (self.to != self.from.node_id).then(|| LinkKey::new(self.to, None).into())
    }
}

fn edges(path: &[PathHop]) -> impl Iterator<Item = (LinkKey, u32)> {
    let adjacent = path.array_windows().filter(|[from, _]| !from.is_before_hole());
    adjacent.map(|[from, to]| (LinkKey::new(from.node_id, from.egress_port()), to.node_id))
}

/// One for each cable that differs, those that were left first.
fn steps_between(previous: &[PathHop], path: &[PathHop]) -> Vec<Step> {
    let mut steps = Vec::<Step>::new();
    for (own, other, has_left) in [(previous, path, true), (path, previous, false)] {
        for (from, to) in edges(own).filter(|edge| edges(other).all(|kept| kept != *edge)) {
            let step = Step { from: from.into(), to, has_left };
            if steps.iter().all(|known| known.cable() != step.cable()) {
                steps.push(step);
            }
        }
    }
    // Only the sink's port differs, or the paths have no two adjacent nodes.
    if let Some(hop) = previous.last().filter(|_| steps.is_empty()) {
        let from = LinkKey::new(hop.node_id, hop.egress_port()).into();
        steps.push(Step { from, to: hop.node_id, has_left: true });
    }
    steps
}

/// A way in which paths changed.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Route {
    steps: Vec<Step>,
    deciders: Vec<u32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub flow: FlowKey,
    pub time: Timestamp,
    pub digest: u64,
    /// Its place in [`Burst::routes`].
    route: usize,
}

/// How well a move fits the incident that its cable already has.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precedent {
    None,
    Relapse,
    /// Flows that return also leave their detour, which may have had a failure of its own.
    Return,
}

/// The changes that one link explains, oldest first. There is at least one.
pub struct Verdict {
    pub moves: Vec<(Change, Step)>,
    pub is_ambiguous: bool,
    pub suspects: Vec<Step>,
    /// For each way in which its paths changed, the nodes whose spreading would explain that.
    pub deciders: Vec<Vec<u32>>,
    /// Spreading would not: the link dropped packets, or many flows left it and none joined it.
    pub is_certain: bool,
}

/// Path changes that followed each other closely.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(from = "SavedBurst", into = "SavedBurst")]
pub struct Burst {
    /// Many flows change in the same way, and are counted together.
    routes: indexmap::IndexSet<Route>,
    changes: Vec<Change>,
    last: Timestamp,
}

impl Burst {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    pub fn start(&self) -> Option<Timestamp> {
        self.changes.first().map(|change| change.time)
    }

    /// Whether flows scatter as they do before their spreading is learned.
    pub fn looks_spread(&self) -> bool {
        let steps = HashSet::<_>::from_iter(self.routes.iter().flat_map(|route| route.steps.iter().copied()));
        let mut ports = HashMap::<_, usize>::new();
        for step in steps.iter().filter(|it| it.has_left && steps.contains(&Step { has_left: false, ..**it }))
        {
            *ports.entry(step.from.node_id).or_default() += 1;
        }
        ports.values().any(|count| *count >= SCATTER)
    }

    pub fn admits(&self, time: Timestamp) -> bool {
        self.changes.first().is_none_or(|first| {
            (time <= self.last + BURST_GAP && time.distance_to(first.time) <= MAX_BURST_TIME)
                && (self.changes.len() < MAX_CHANGES && self.routes.len() < MAX_ROUTES)
        })
    }

    pub fn add(&mut self, event: &Event) {
        if let Body::FlowPath { flow, path, previous: Some(previous), .. } = &event.body {
            let route = self
                .routes
                .insert_full(Route {
                    steps: steps_between(previous, path),
                    deciders: spreading::deciders(previous, path),
                })
                .0;
            self.changes.push(Change { flow: *flow, time: event.time, digest: event.id.digest, route });
            self.last = self.last.max(event.time);
        }
    }

    /// `has_dropped` says whether a port dropped packets about a time, and `precedent` what a cable's incident says.
    pub fn explain(
        &self,
        has_dropped: impl Fn(LinkKey, Timestamp) -> bool,
        precedent: impl Fn(Step, &Change) -> Precedent,
    ) -> Vec<Verdict> {
        let mut by_route = vec![Vec::new(); self.routes.len()];
        self.changes.iter().for_each(|change| by_route[change.route].push(*change));
        by_route.iter_mut().for_each(|changes| changes.sort_by_key(|change| change.time));
        // For each cable, the routes that have it and where, the earliest first.
        let mut votes = BTreeMap::<Cable, Vec<(usize, usize)>>::new();
        let mut routes = Vec::from_iter((0..by_route.len()).filter(|route| !by_route[*route].is_empty()));
        routes.sort_by_key(|route| by_route[*route][0].time);
        for route in routes {
            for (at, step) in self.routes[route].steps.iter().enumerate() {
                votes.entry(step.cable()).or_default().push((route, at));
            }
        }
        let (mut joined, mut moves_at) = (HashSet::new(), HashMap::<_, usize>::new());
        for (route, changes) in self.routes.iter().zip(&by_route) {
            joined.extend(route.steps.iter().filter(|step| !step.has_left).map(|step| step.cable()));
            *moves_at.entry(route.deciders.first()).or_default() += changes.len();
        }
        // Where the evidence is equal, the link at which the paths part.
        let weigh = |voters: &[(usize, usize)]| {
            let vote = |(route, at): (usize, usize)| (self.routes[route].steps[at], by_route[route][0].time);
            let (step, _) = vote(*voters.first()?);
            let count: usize = voters.iter().map(|(route, _)| by_route[*route].len()).sum();
            let dropped =
                voters.iter().take(8).map(|it| vote(*it)).any(|(it, time)| has_dropped(it.from.link(), time));
            let known = precedent(step, &by_route[voters[0].0][0]);
            Some(((count, dropped, known, step.has_left), Reverse(voters[0].1)))
        };
        let mut weights: HashMap<_, _> =
            votes.iter().map(|(cable, voters)| (*cable, weigh(voters))).collect();
        let mut ranking: BTreeSet<_> = weights.iter().map(|(cable, it)| (*it, *cable)).collect();
        let (mut verdicts, mut is_explained) = (Vec::new(), vec![false; by_route.len()]);
        while let Some((Some((evidence, _)), cable)) = ranking.pop_last() {
            let voters = votes.remove(&cable).unwrap_or_default();
            voters.iter().for_each(|(route, _)| is_explained[*route] = true);
            let is_shared = |other: &&Step| {
                voters
                    .iter()
                    .all(|(route, _)| self.routes[*route].steps.iter().any(|it| it.cable() == other.cable()))
            };
            let suspects: Vec<_> = self.routes[voters[0].0].steps.iter().filter(is_shared).copied().collect();
            let is_ambiguous = (suspects.iter().map(|it| it.cable()))
                .any(|other| other != cable && weights[&other].is_some_and(|(theirs, _)| theirs == evidence));
            let moves = voters.iter().flat_map(|&(route, at)| {
                by_route[route].iter().map(move |change| (*change, self.routes[route].steps[at]))
            });
            let mut moves = Vec::from_iter(moves);
            moves.sort_by_key(|(change, _)| change.time);
            let deciders =
                Vec::from_iter(voters.iter().map(|(route, _)| self.routes[*route].deciders.clone()));
            let (count, has_dropped, ..) = evidence;
            let is_exodus =
                count >= EXODUS && !joined.contains(&cable) && 2 * count >= moves_at[&deciders[0].first()];
            verdicts.push(Verdict {
                moves,
                is_ambiguous,
                suspects,
                deciders,
                is_certain: has_dropped || is_exodus,
            });

            let others =
                voters.iter().flat_map(|(route, _)| &self.routes[*route].steps).map(|step| step.cable());
            for other in BTreeSet::from_iter(others) {
                let Some(voters) = votes.get_mut(&other) else { continue };
                voters.retain(|(route, _)| !is_explained[*route]);
                let weight = weigh(voters);
                ranking.remove(&(weights.insert(other, weight).flatten(), other));
                ranking.insert((weight, other));
            }
        }
        verdicts
    }
}

#[derive(Serialize, Deserialize)]
struct SavedBurst {
    routes: Vec<Route>,
    #[serde(with = "packed::bytes")]
    changes: Vec<u8>,
}

impl From<Burst> for SavedBurst {
    fn from(burst: Burst) -> Self {
        let mut changes = Vec::new();
        let rows = burst.changes.iter().map(|it| (it.flow, [it.time.0, it.digest, it.route as u64, 0]));
        packed::pack(rows, &mut changes);
        Self { routes: burst.routes.into_iter().collect(), changes }
    }
}

impl From<SavedBurst> for Burst {
    fn from(saved: SavedBurst) -> Self {
        let routes = indexmap::IndexSet::from_iter(saved.routes);
        let changes = packed::unpack(&saved.changes).map(|(flow, [time, digest, route, _])| Change {
            flow,
            time: Timestamp(time),
            digest,
            route: route as usize,
        });
        let changes = Vec::from_iter(changes.filter(|change| change.route < routes.len()));
        Self { last: changes.iter().map(|change| change.time).max().unwrap_or_default(), routes, changes }
    }
}

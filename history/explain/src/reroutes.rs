//! Finds the fewest links that explain a run of path changes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use hopscope_model::{Body, Event, FlowKey, LinkKey, PathHop, Span, Timestamp};

/// Changes further apart than this are explained separately.
pub const BURST_GAP: Span = Span::from_secs(1);
/// A link that is named again within this time is still the same incident.
const SAME_INCIDENT: Span = Span::from_secs(60);

/// Two nodes, the lower first. A cable fails in both directions.
type Cable = (u32, u32);

/// One direction of a cable.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Edge {
    pub from: LinkKey,
    pub to: u32,
}

impl Edge {
    fn cable(self) -> Cable {
        (self.from.node_id().min(self.to), self.from.node_id().max(self.to))
    }
}

fn edges(path: &[PathHop]) -> impl Iterator<Item = Edge> {
    let adjacent = path.array_windows().filter(|[from, _]| !from.is_before_hole());
    adjacent.map(|[from, to]| Edge { from: LinkKey::new(from.node_id, from.egress_port()), to: to.node_id })
}

/// A flow's leaving an edge, or joining it.
#[derive(Clone, Copy)]
pub struct Move {
    pub flow: FlowKey,
    pub time: Timestamp,
    pub edge: Edge,
    pub has_left: bool,
}

/// One move for each cable that differs, those that were left first.
fn moves_of(event: &Event) -> Vec<Move> {
    let Body::FlowPath { flow, path, previous: Some(previous), .. } = &event.body else { return Vec::new() };
    let mut moves = Vec::<Move>::new();
    for (own, other, has_left) in [(&**previous, path, true), (path, previous, false)] {
        for edge in edges(own).filter(|edge| edges(other).all(|kept| kept != *edge)) {
            if moves.iter().all(|known| known.edge.cable() != edge.cable()) {
                moves.push(Move { flow: *flow, time: event.time, edge, has_left });
            }
        }
    }
    // Only the sink's port differs, or the paths have no two adjacent nodes.
    let last = previous.last().filter(|_| moves.is_empty());
    let edge = last.map(|hop| Edge { from: LinkKey::new(hop.node_id, hop.egress_port()), to: hop.node_id });
    moves.extend(edge.map(|edge| Move { flow: *flow, time: event.time, edge, has_left: true }));
    moves
}

/// The path changes that one link explains, oldest first. There is at least one.
pub struct Reroute {
    pub moves: Vec<Move>,
    pub is_ambiguous: bool,
}

/// `changes` are oldest first. `dropped_near` says whether a port dropped packets about a time.
pub fn explain(changes: &[Event], dropped_near: impl Fn(LinkKey, Timestamp) -> bool) -> Vec<Reroute> {
    let (mut reroutes, mut latest) = (Vec::<Reroute>::new(), HashMap::<Cable, usize>::new());
    for burst in changes.chunk_by(|earlier, later| later.time.since(earlier.time) <= BURST_GAP) {
        let moves: Vec<_> = burst.iter().map(moves_of).collect();
        let mut votes = BTreeMap::<Cable, Vec<(usize, Move)>>::new();
        for (change, own) in moves.iter().enumerate() {
            own.iter().for_each(|step| votes.entry(step.edge.cable()).or_default().push((change, *step)));
        }
        let mut is_explained = vec![false; moves.len()];
        while !votes.is_empty() {
            let ongoing = |cable: &Cable, time: Timestamp| {
                let is_recent = |last: &Move| time.since(last.time) <= SAME_INCIDENT;
                latest.get(cable).copied().filter(|at| reroutes[*at].moves.last().is_some_and(is_recent))
            };
            let evidence = |cable: &Cable| {
                let (voters, (_, first)) = (&votes[cable], votes[cable][0]);
                let has_dropped = voters.iter().take(8).any(|(_, it)| dropped_near(it.edge.from, it.time));
                (voters.len(), has_dropped, ongoing(cable, first.time).is_some(), first.has_left)
            };
            // Where the evidence is equal, the link at which the paths part.
            let nearness = |cable: &Cable| {
                Reverse(moves[votes[cable][0].0].iter().position(|step| step.edge.cable() == *cable))
            };
            let Some(&cable) = votes.keys().max_by_key(|cable| (evidence(cable), nearness(cable))) else {
                break;
            };
            let has_same_voters = |other: &Cable| {
                votes[other]
                    .iter()
                    .map(|(change, _)| change)
                    .eq(votes[&cable].iter().map(|(change, _)| change))
            };
            let is_ambiguous = (votes.keys()).any(|other| {
                *other != cable && has_same_voters(other) && evidence(other) == evidence(&cable)
            });
            let at = ongoing(&cable, votes[&cable][0].1.time).unwrap_or(reroutes.len());
            if at == reroutes.len() {
                reroutes.push(Reroute { moves: Vec::new(), is_ambiguous });
            }
            latest.insert(cable, at);
            for &(change, step) in &votes[&cable] {
                is_explained[change] = true;
                reroutes[at].moves.push(step);
            }
            votes.retain(|_, voters| {
                voters.retain(|(change, _)| !is_explained[*change]);
                !voters.is_empty()
            });
        }
    }
    reroutes
}

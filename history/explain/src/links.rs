//! The incident of a link, from flows that left it or from sets of paths that stopped using it.

use hopscope_model::{DeadLink, Edge, Event, LinkKey, Span, Timestamp};
use serde::{Deserialize, Serialize};

use crate::case::{CONVERGENCE, Case};
use crate::flows::Moves;
use crate::reroutes::{Cable, Step, Verdict};
use crate::{IncidentKind, Place};

/// Away and back is a failure and its repair. More is flapping.
const FLAPPING_CHANGES: u64 = 3;
/// A flow that is back on a link for less than this has only had a packet overtaken by the next.
const STRAY: Span = Span::from_millis(100);
/// However quick they are, this many changes for each flow are flapping.
const RAPID_CHANGES: usize = 5;
/// More than a new set's reports can be older than its event.
const SET_LAG: Span = Span::from_secs(5);
/// How long flows that have left a link are waited for, while nothing else uses it either.
pub const LONGEST_VACANCY: Span = Span::from_secs(86_400);
const MAX_DECIDERS: usize = 32;

/// What an incident knows of its link.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reroute {
    pub changes: usize,
    pub is_ambiguous: bool,
    /// The link, and the others that its first changes had in common. A later event or another collector may tell
    /// them apart.
    suspects: Vec<Step>,
    /// It is withdrawn if one of these turns out to spread flows, unless it is certain.
    pub deciders: Vec<u32>,
    pub is_certain: bool,
    /// When sets of paths last stopped using it, and when they last came back.
    pub died: Option<Timestamp>,
    pub repaired: Option<Timestamp>,
    pub outages: u64,
    /// Its repair is no longer waited for.
    pub is_given_up: bool,
    /// Single flows have left it, and it has not been seen in use since; or when it first was.
    pub is_vacant: bool,
    pub seen_in_use: Option<Timestamp>,
    /// The flows of those sets, of which only some are listed.
    pub spread_flows: usize,
}

impl Reroute {
    pub fn is_dead(&self) -> bool {
        self.died > self.repaired
    }
}

impl Verdict {
    /// An incident at its link, with no changes yet.
    pub fn open(&self) -> Case {
        let (first, step) = self.moves[0];
        let (is_ambiguous, suspects) = (self.is_ambiguous, self.suspects.clone());
        Case::of_link(
            first.digest,
            step,
            first.time,
            Reroute { is_ambiguous, suspects, ..Reroute::default() },
        )
    }

    pub fn add_to(&self, case: &mut Case) {
        let own = case.reroute.get_or_insert_default();
        own.changes += self.moves.len();
        own.is_certain |= self.is_certain;
        for node in self.deciders.iter().flatten() {
            if own.deciders.len() < MAX_DECIDERS && !own.deciders.contains(node) {
                own.deciders.push(*node);
            }
        }
        // Where flows are spread some move at any time, so the sets give the dates.
        let gives_dates = own.died.is_none();
        own.is_vacant = self.moves.last().is_some_and(|(_, step)| step.has_left);
        own.seen_in_use = None;
        for (change, step) in &self.moves {
            let moves = Moves { count: 1, is_away: step.has_left, time: change.time };
            match case.flows.members.get_mut(&change.flow).filter(|known| known.count > 0) {
                Some(known) if known.is_away == moves.is_away => known.time = moves.time,
                Some(known) if moves.is_away && moves.time.since(known.time) < STRAY => {
                    *known = Moves { count: (known.count - 1).max(1), ..moves }
                }
                _ => case.flows.add_moves(change.flow, moves),
            }
            case.learn_far_port(step.from);
            if gives_dates {
                case.extend(change.time, change.time);
            }
        }
    }
}

impl Case {
    fn of_link(id: u64, step: Step, time: Timestamp, reroute: Reroute) -> Self {
        let case = Self::new(id, IncidentKind::Reroute, step.from, time);
        Self { far_end: step.far_end(), reroute: Some(reroute), ..case }
    }

    /// Of the links that may be dead, one that `has_dropped` packets is.
    pub fn of_dead_link(event: &Event, dead: &DeadLink, has_dropped: impl Fn(LinkKey) -> bool) -> Self {
        let step = |edge: &Edge| Step {
            from: edge.from.into(),
            to: edge.to.unwrap_or(edge.from.node_id()),
            has_left: true,
        };
        let mut suspects = Vec::from_iter([&dead.edge].into_iter().chain(&dead.suspects).map(step));
        if suspects.iter().any(|it| has_dropped(it.from.link())) {
            suspects.retain(|it| has_dropped(it.from.link()));
        }
        let (first, spread_flows) = (suspects[0], dead.flow_count as usize);
        let reroute = Reroute {
            is_ambiguous: suspects.iter().any(|it| it.cable() != first.cable()),
            suspects,
            is_certain: true,
            died: Some(dead.last_seen),
            outages: 1,
            spread_flows,
            ..Reroute::default()
        };
        let mut case = Self::of_link(event.id.digest, first, dead.last_seen, reroute);
        dead.flows.iter().for_each(|flow| case.flows.add_moves(*flow, Moves::default()));
        case.flows.has_unlisted = spread_flows > dead.flows.len();
        case
    }

    /// Whether traffic that left by this port at about this time shows the link to be in use again.
    pub fn is_revived_by(&self, link: LinkKey, time: Timestamp) -> bool {
        self.reroute.as_ref().is_some_and(|own| {
            (own.is_dead() && own.died.is_some_and(|died| time.since(died) >= SET_LAG))
                && own.suspects.first().is_some_and(|step| step.from.link() == link)
        })
    }

    /// Its link may yet be repaired.
    pub fn is_vacant(&self) -> bool {
        self.reroute.as_ref().is_some_and(|own| own.is_vacant && own.died.is_none())
    }

    /// Whether a report that crossed this cable shows that it was not left for good.
    pub fn is_occupied_by(&self, cable: Cable, time: Timestamp) -> bool {
        self.is_vacant() && self.cable() == Some(cable) && time.since(self.last) >= SET_LAG
    }

    pub fn repair(&mut self, time: Timestamp) {
        if let Some(own) = self.reroute.as_mut().filter(|own| own.is_dead()) {
            own.repaired = own.died.max(Some(time));
            self.last = self.last.max(time);
        }
    }

    /// Ends it at the last that is known of it.
    pub fn give_up(&mut self) {
        self.is_ongoing = false;
        self.reroute.iter_mut().for_each(|own| own.is_given_up = own.is_dead());
    }

    fn step(&self) -> Step {
        Step { from: self.place, to: self.far_end.unwrap_or(self.place).node_id, has_left: true }
    }

    pub fn cable(&self) -> Option<Cable> {
        self.reroute.as_ref().map(|_| self.step().cable())
    }

    /// The links that may be the one.
    fn possible(&self) -> Vec<Step> {
        let ambiguous = self.reroute.as_ref().filter(|it| it.is_ambiguous);
        ambiguous.map_or(vec![self.step()], |it| it.suspects.clone())
    }

    /// Two nodes can have several cables between them, which their ports tell apart.
    fn may_be(&self, step: Step) -> bool {
        let is_other_port = |end: Place| {
            end.node_id == step.from.node_id
                && end.egress_port.zip(step.from.egress_port).is_some_and(|(a, b)| a != b)
        };
        let is_parallel =
            Some(step.cable()) == self.cable() && self.links().any(|end| is_other_port(end.into()));
        let is_same = |own: &Step| {
            own.cable() == step.cable() || own.from == step.from && own.from.egress_port.is_some()
        };
        !is_parallel && self.possible().iter().any(is_same)
    }

    /// Whether both may be about one link.
    pub fn meets(&self, other: &Self) -> bool {
        self.reroute.is_some() && other.possible().into_iter().any(|step| self.may_be(step))
    }

    /// Whether both are views of one failure, or of failures that followed each other.
    pub fn has_link_of(&self, other: &Self) -> bool {
        let has_died = |it: &Self| it.reroute.as_ref().is_some_and(|it| it.died.is_some());
        let is_same_cable = self.cable() == other.cable();
        (is_same_cable && !has_died(self) && !has_died(other))
            || self.meets(other) && (is_same_cable || self.start.distance_to(other.start) <= CONVERGENCE)
    }

    /// Takes what another view knows of the link.
    pub fn join_link(&mut self, other: &Self) {
        let (step, mut suspects) = (self.step(), self.possible());
        let Some((own, theirs)) = self.reroute.as_mut().zip(other.reroute.as_ref()) else { return };
        suspects.retain(|step| other.may_be(*step));
        if let Some(&first) = suspects.first().filter(|_| own.is_ambiguous) {
            if suspects.iter().all(|it| it.cable() != step.cable()) {
                (self.place, self.far_end) = (first.from, first.far_end());
            }
            own.is_ambiguous =
                suspects.iter().any(|it| it.has_left == first.has_left && it.cable() != first.cable());
            own.suspects = suspects;
        }
        let is_new_outage = own.repaired.is_some() && theirs.died > own.repaired;
        own.outages =
            if is_new_outage { own.outages + theirs.outages } else { own.outages.max(theirs.outages) };
        if own.outages <= 1 || theirs.outages > 1 {
            own.spread_flows = own.spread_flows.saturating_add(theirs.spread_flows);
        }
        (own.died, own.repaired) = (own.died.max(theirs.died), own.repaired.max(theirs.repaired));
        own.changes += theirs.changes;
        own.is_certain |= theirs.is_certain;
        // Each view's last sight of the link is before its death, and the latest is the closest.
        if let Some(died) = own.died.filter(|_| own.outages == 1) {
            self.start = self.dropping.map_or(died, |(first, _)| first.min(died));
        }
        if other.cable() == self.cable() {
            other.links().for_each(|link| self.learn_far_port(link.into()));
        }
    }

    /// Only a flow in the other direction shows it.
    fn learn_far_port(&mut self, port: Place) {
        if let Some(end) = self.far_end.as_mut().filter(|end| end.node_id == port.node_id) {
            end.egress_port = end.egress_port.or(port.egress_port);
        }
    }

    pub fn is_flapping(&self) -> bool {
        self.reroute.as_ref().is_some_and(|own| match own.outages {
            0 => {
                self.flows.moved().any(|moves| moves.count >= FLAPPING_CHANGES)
                    || !self.flows.is_cut && own.changes >= RAPID_CHANGES * self.flows.moved().count().max(1)
            }
            outages => outages > 1,
        })
    }
}

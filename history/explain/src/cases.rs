//! The incidents that can still grow, and the rules by which an event finds its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hopscope_model::{DeadLink, Event, LinkKey, PathHop, PathSet, Reason, Span, Timestamp};

use crate::case::{BURST_GAP, Case, SAME_INCIDENT};
use crate::episodes::{Episode, MARGIN};
use crate::links::Reroute;
use crate::reroutes::{Burst, Change, Precedent, Step};
use crate::spreading::Spreading;
use crate::{Finding, IncidentId, IncidentKind, Place};

#[derive(Clone)]
pub struct Held {
    /// Shared, so that a copy in which to try out a burst is cheap.
    pub case: Arc<Case>,
    /// The builder's time when it last grew.
    pub touched: Timestamp,
}

#[derive(Clone, Default)]
pub struct Cases {
    pub held: BTreeMap<IncidentId, Held>,
    by_link: BTreeSet<(LinkKey, IncidentId)>,
    /// Those that grew, or became part of another.
    pub changed: BTreeSet<IncidentId>,
    /// The time of the newest event.
    pub clock: Timestamp,
    pub spreading: Spreading,
}

impl Cases {
    pub fn hold(&mut self, held: Held) {
        self.by_link.extend(held.case.links().map(|link| (link, held.case.id)));
        self.held.insert(held.case.id, held);
    }

    pub fn release(&mut self, id: IncidentId) -> Option<Arc<Case>> {
        let case = self.held.remove(&id)?.case;
        for link in case.links() {
            self.by_link.remove(&(link, id));
        }
        Some(case)
    }

    fn take(&mut self, id: IncidentId) -> Option<Case> {
        self.changed.insert(id);
        self.release(id).map(Arc::unwrap_or_clone)
    }

    fn put(&mut self, case: Case) {
        // A digest can come twice, as when a capture is replayed into a data directory again.
        self.release(case.id);
        self.changed.insert(case.id);
        self.hold(Held { case: case.into(), touched: self.clock });
    }

    fn within(&self, first: LinkKey, last: LinkKey) -> impl Iterator<Item = &Case> {
        let ids = self.by_link.range((first, IncidentId(0))..=(last, IncidentId(u64::MAX)));
        ids.filter_map(|(_, id)| Some(&*self.held.get(id)?.case))
    }

    fn at(&self, link: LinkKey) -> impl Iterator<Item = &Case> {
        self.within(link, link)
    }

    fn at_node(&self, node_id: u32) -> impl Iterator<Item = &Case> {
        self.within(LinkKey::new(node_id, Some(0)), LinkKey::new(node_id, None))
    }

    /// Takes out the latest at a link that is wanted.
    fn take_at(&mut self, link: LinkKey, is_wanted: impl Fn(&Case) -> bool) -> Option<Case> {
        let id = self.at(link).filter(|case| is_wanted(case)).max_by_key(|case| case.start)?.id;
        self.take(id)
    }

    /// Drops can be reported before their cause. They were shown first, so an incident that `is_new` takes their ID.
    fn adopt_drops(&mut self, case: &mut Case, is_new: bool) {
        let bursts = case.links().flat_map(|link| self.at(link)).filter(|it| it.kind == IncidentKind::Drops);
        let bursts = BTreeSet::from_iter(bursts.filter(|it| case.explains(it)).map(|it| (it.start, it.id)));
        bursts.iter().filter_map(|(_, id)| self.take(*id)).for_each(|burst| case.absorb(&burst));
        let mut ids = bursts.iter().map(|(_, id)| *id);
        case.id = is_new.then(|| ids.next()).flatten().unwrap_or(case.id);
        case.alias = case.alias.or(ids.next());
    }

    pub fn add_drop(&mut self, drop: Case) {
        // A burst that a reroute did not adopt has another cause, and goes on by itself.
        let precedence = [IncidentKind::Congestion, IncidentKind::Drops, IncidentKind::Reroute];
        let hosts = self.at(drop.place.link()).filter(|case| case.explains(&drop));
        let host = hosts.min_by_key(|case| precedence.iter().position(|kind| *kind == case.kind));
        match host.map(|case| case.id).and_then(|id| Some((id, self.held.get_mut(&id)?))) {
            Some((id, held)) => {
                Arc::make_mut(&mut held.case).absorb(&drop);
                held.touched = self.clock;
                self.changed.insert(id);
            }
            None => self.put(drop),
        }
    }

    /// Takes an episode's start or its end, and returns the episodes that changed.
    pub fn add_episode(&mut self, next_node: Option<u32>, mut episode: Episode) -> Vec<Episode> {
        let (place, mut changed) = (episode.place, Vec::new());
        let mut known =
            self.take_at(place.link(), |case| case.place == place && case.open_episode().is_some());
        if let Some(case) = &mut known
            && let Some(open) = case.run.as_mut().and_then(|run| run.open.take())
        {
            if episode.has_ended {
                // An end in silence is timed later than the episode's last packet.
                (episode.start, episode.first_event) = (open.start, open.first_event);
            } else {
                changed.push(case.add_episode(Episode { has_ended: true, ..open }));
                known.take().into_iter().for_each(|case| self.put(case));
            }
        }
        let continues = |case: &Case| {
            (case.run.is_some() && case.place == place)
                && (case.start - MARGIN..=case.deadline()).contains(&episode.start)
        };
        let mut case = (known.or_else(|| self.take_at(place.link(), continues))).unwrap_or_else(|| {
            Case::new(episode.first_event.digest, IncidentKind::Congestion, place, episode.start)
        });
        changed.push(case.add_episode(episode));
        case.next_node = next_node.or(case.next_node);
        self.adopt_drops(&mut case, false);
        self.put(case);
        changed
    }

    /// Takes what has become of a queue's open episode, and returns that episode.
    pub fn update_episode(&mut self, place: Place, update: impl FnOnce(&mut Episode)) -> Option<Episode> {
        let mut case =
            self.take_at(place.link(), |case| case.place == place && case.open_episode().is_some())?;
        let mut episode = case.run.as_mut()?.open.take()?;
        update(&mut episode);
        let episode = case.add_episode(episode);
        self.put(case);
        Some(episode)
    }

    fn reroute_of(&self, step: Step, time: Timestamp) -> Option<IncidentId> {
        let same = self.at_node(step.from.node_id).filter(|case| case.cable() == Some(step.cable()));
        let recent = same.filter(|case| (case.start - SAME_INCIDENT..=case.deadline()).contains(&time));
        recent.max_by_key(|case| case.start).map(|case| case.id)
    }

    fn precedent(&self, step: Step, change: &Change) -> Precedent {
        let Some(Held { case, .. }) = self.reroute_of(step, change.time).and_then(|id| self.held.get(&id))
        else {
            return Precedent::None;
        };
        let is_away = case.flows.members.get(&change.flow).is_some_and(|moves| moves.is_away);
        let has_died = case.reroute.iter().any(|it| it.died.is_some());
        // A burst is explained after later reports have crossed the link.
        let seen_in_use = case.reroute.as_ref().and_then(|it| it.seen_in_use);
        let was_vacant = case.is_vacant() || seen_in_use.is_some_and(|it| change.time <= it + BURST_GAP);
        match step.has_left {
            false if is_away || was_vacant => Precedent::Return,
            // Flows that join a link long after its repair are avoiding another.
            false if !has_died && change.time > case.last + BURST_GAP.times(2) => Precedent::None,
            _ => Precedent::Relapse,
        }
    }

    /// Whether a port dropped packets in the period, outside congestion.
    fn has_dropped(&self, link: LinkKey, since: Timestamp, until: Timestamp) -> bool {
        let mut periods = self.at(link).filter(|case| case.run.is_none()).filter_map(|case| case.dropping);
        periods.any(|(first, last)| first <= until && last >= since)
    }

    /// Takes back the reroutes that were only flows being spread, before that was known.
    pub fn withdraw_spreading(&mut self) {
        let is_spreading = |case: &&Case| {
            let is_doubtful = |it: &Reroute| !it.is_certain && self.spreading.has_any(&it.deciders);
            case.drops == 0 && case.reroute.as_ref().is_some_and(is_doubtful)
        };
        let withdrawn = self.held.values().map(|held| &*held.case).filter(is_spreading).map(|case| case.id);
        Vec::from_iter(withdrawn).into_iter().for_each(|id| _ = self.take(id));
    }

    /// Each direction of a cable has its own events.
    pub fn add_dead_link(&mut self, event: &Event, dead: &DeadLink) {
        let is_repair = event.reason == Reason::End;
        let around = (dead.last_seen - BURST_GAP, dead.last_seen + BURST_GAP);
        let part =
            Case::of_dead_link(event, dead, |link| !is_repair && self.has_dropped(link, around.0, around.1));
        let is_same = |case: &&Case| match is_repair {
            true => case.goes_on() && case.meets(&part),
            false => case.reroute.is_some() && part.start <= case.deadline() && case.has_link_of(&part),
        };
        let nodes =
            [&dead.edge].into_iter().chain(&dead.suspects).flat_map(|it| [Some(it.from.node_id()), it.to]);
        let known = nodes.flatten().flat_map(|node| self.at_node(node)).filter(is_same);
        let known = known.max_by_key(|case| (case.cable() == part.cable(), case.start)).map(|case| case.id);
        let mut case = match (known.and_then(|id| self.take(id)), is_repair) {
            (Some(mut case), true) => {
                case.repair(event.time);
                case
            }
            (Some(mut case), false) => {
                case.absorb(&part);
                self.adopt_drops(&mut case, false);
                case
            }
            (None, false) => {
                let mut case = part;
                self.adopt_drops(&mut case, true);
                case
            }
            (None, true) => return,
        };
        // Users know a link by the uplink at which flows are spread.
        let is_uplink = |end: &Place| end.egress_port.is_some() && self.spreading.has_any(&[end.node_id]);
        if let Some(uplink) = case.far_end.filter(is_uplink).filter(|_| !is_uplink(&case.place)) {
            (case.place, case.far_end) = (uplink, Some(case.place));
        }
        self.put(case);
    }

    /// A collector that has restarted knows of no dead link, and so tells of no repair.
    pub fn add_new_set(&mut self, time: Timestamp, set: &PathSet) {
        for hop in set.members.iter().flat_map(|member| &member.path) {
            let link = LinkKey::new(hop.node_id, hop.egress_port());
            if let Some(mut case) = self.take_at(link, |case| case.is_revived_by(link, time)) {
                case.repair(time);
                self.put(case);
            }
        }
    }

    /// A link that its flows have left is in use again, or still.
    pub fn add_path(&mut self, time: Timestamp, path: &[PathHop]) {
        for (at, hop) in path.iter().enumerate() {
            let link = LinkKey::new(hop.node_id, hop.egress_port());
            let step =
                Step { from: link.into(), to: path.get(at + 1).unwrap_or(hop).node_id, has_left: false };
            if let Some(mut case) = self.take_at(link, |case| case.is_occupied_by(step.cable(), time)) {
                case.reroute
                    .iter_mut()
                    .for_each(|own| (own.is_vacant, own.seen_in_use) = (false, Some(time)));
                self.put(case);
            }
        }
    }

    pub fn add_burst(&mut self, burst: &Burst) {
        let has_dropped = |link, time| self.has_dropped(link, time - BURST_GAP, time);
        for verdict in burst.explain(has_dropped, |step, change| self.precedent(step, change)) {
            let (change, step) = verdict.moves[0];
            let known = self.reroute_of(step, change.time).and_then(|id| self.take(id));
            if known.is_none()
                && !verdict.is_certain
                && verdict.deciders.iter().all(|it| self.spreading.has_any(it))
            {
                continue;
            }
            let (is_new, mut case) = (known.is_none(), known.unwrap_or_else(|| verdict.open()));
            verdict.add_to(&mut case);
            self.adopt_drops(&mut case, is_new);
            self.put(case);
        }
    }

    pub fn add_finding(&mut self, finding: Finding) {
        let id = finding.id();
        let Finding { kind, place, far_end, host, start, end, flows, detail, delays, is_ongoing, .. } =
            finding;
        let continues = |case: &Case| {
            (case.kind, case.place) == (kind, place) && start <= case.deadline() && end >= case.start
        };
        let mut case =
            self.take_at(place.link(), continues).unwrap_or_else(|| Case::new(id, kind, place, start));
        case.extend(start, end);
        // When a slow hop ended is known only afterwards.
        case.last = if kind == IncidentKind::SlowHop { end } else { case.last };
        case.flows.is_cut |= finding.lacks_flows;
        flows.into_iter().for_each(|flow| case.flows.add_moves(flow, Default::default()));
        self.put(Case { far_end, host, detail, delays, is_ongoing, ..case });
    }
}

impl Case {
    /// Returns it as part of this incident.
    fn add_episode(&mut self, episode: Episode) -> Episode {
        let episode = Episode { incident: self.id, ..episode };
        // An episode's end lists all that its start did, and in their order.
        if self.run.as_ref().is_some_and(|run| run.count == 0) {
            self.flows.members.clear();
        }
        self.add_members(&episode);
        self.extend(episode.start, episode.start + Span(episode.length));
        let run = self.run.get_or_insert_default();
        match episode.has_ended {
            true => run.add(&episode),
            false => run.open = Some(episode.clone()),
        }
        episode
    }
}

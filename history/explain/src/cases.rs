//! The incidents that can still grow, and the rules by which an event finds its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hopscope_model::{LinkKey, Span, Timestamp};

use crate::case::{BURST_GAP, Case, SAME_INCIDENT};
use crate::episodes::{Episode, MARGIN};
use crate::reroutes::{Burst, Step};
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

    /// Takes out the latest at a link that is wanted.
    fn take_at(&mut self, link: LinkKey, is_wanted: impl Fn(&Case) -> bool) -> Option<Case> {
        let id = self.at(link).filter(|case| is_wanted(case)).max_by_key(|case| case.start)?.id;
        self.take(id)
    }

    /// Drops can be reported before their cause. Returns the first burst that the incident took.
    fn adopt_drops(&mut self, case: &mut Case) -> Option<IncidentId> {
        let bursts = case.links().flat_map(|link| self.at(link)).filter(|it| it.kind == IncidentKind::Drops);
        let bursts = BTreeSet::from_iter(bursts.filter(|it| case.explains(it)).map(|it| (it.start, it.id)));
        bursts.iter().filter_map(|(_, id)| self.take(*id)).for_each(|burst| case.absorb(&burst));
        bursts.first().map(|(_, id)| *id)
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
    pub fn add_episode(&mut self, mut episode: Episode) -> Vec<Episode> {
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
        self.adopt_drops(&mut case);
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
        let node_id = step.from.node_id;
        let here = self.within(LinkKey::new(node_id, Some(0)), LinkKey::new(node_id, None));
        let same = here.filter(|case| case.cable() == Some(step.cable()));
        let recent = same.filter(|case| (case.start - SAME_INCIDENT..=case.deadline()).contains(&time));
        recent.max_by_key(|case| case.start).map(|case| case.id)
    }

    pub fn add_burst(&mut self, burst: &Burst) {
        let has_dropped = |link, time| {
            let periods = self.at(link).filter(|case| case.run.is_none()).filter_map(|case| case.dropping);
            periods.into_iter().any(|(first, last)| (first..=last + BURST_GAP).contains(&time))
        };
        for verdict in burst.explain(has_dropped, |step, time| self.reroute_of(step, time).is_some()) {
            let (change, step) = verdict.moves[0];
            let known = self.reroute_of(step, change.time).and_then(|id| self.take(id));
            let (is_new, mut case) = (known.is_none(), known.unwrap_or_else(|| verdict.open()));
            verdict.add_to(&mut case);
            // The drops were shown first, so their ID is the one that users know.
            case.id = self.adopt_drops(&mut case).filter(|_| is_new).unwrap_or(case.id);
            self.put(case);
        }
    }

    pub fn add_finding(&mut self, finding: Finding) {
        let id = finding.id();
        let Finding { kind, place, far_end, host, start, end, flows, detail } = finding;
        let continues = |case: &Case| {
            (case.kind, case.place, case.host) == (kind, place, host)
                && start <= case.deadline()
                && end >= case.start
        };
        let mut case =
            self.take_at(place.link(), continues).unwrap_or_else(|| Case::new(id, kind, place, start));
        case.extend(start, end);
        flows.into_iter().for_each(|flow| case.flows.add_moves(flow, Default::default()));
        self.put(Case { far_end, host, detail, ..case });
    }
}

impl Case {
    /// Returns it as part of this incident.
    fn add_episode(&mut self, episode: Episode) -> Episode {
        let episode = Episode { incident: self.id, ..episode };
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

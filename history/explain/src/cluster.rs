//! The history of several collectors. A queue belongs to one of them, but its drops and a link's flows are spread over
//! all, so each has only a part of an incident.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use hopscope_model::{Event, EventQuery, FlowFilter, FlowKey, NodeIds, OngoingCongestion, SetId, Timestamp};

use crate::case::{BURST_GAP, CONVERGENCE, Case};
use crate::paths::set_of;
use crate::{
    Coverage, Found, History, IncidentKind, Lookup, Order, Place, Record, RecordKind, Request, Response,
};

/// Of one incident at one collector, and of the incidents that one lookup is raised to.
const MAX_PARTS: usize = 4096;
/// A part leads to its neighbours, and those to theirs.
const ROUNDS: usize = 12;
/// Well within the size of a request.
const LOOKUPS_AT_ONCE: usize = 2048;

/// Holds a function that sends a request to every collector, and gives the responses.
pub struct Collectors<F>(pub F);

impl<E, F: FnMut(&Request) -> Result<Vec<Response>, E>> Collectors<F> {
    /// For each lookup, what each collector found.
    fn ask(&mut self, lookups: &[Lookup]) -> Result<Vec<Vec<Found<Record>>>, E> {
        let mut found = vec![Vec::new(); lookups.len()];
        for (lookups, found) in lookups.chunks(LOOKUPS_AT_ONCE).zip(found.chunks_mut(LOOKUPS_AT_ONCE)) {
            for response in self.0(&Request::Records(lookups.to_vec()))? {
                found.iter_mut().zip(response.records).for_each(|(all, own)| all.push(own));
            }
        }
        Ok(found)
    }

    fn events(&mut self, request: &Request) -> Result<Found<Event>, E> {
        Ok(self.0(request)?.into_iter().filter_map(|response| response.events).collect())
    }

    /// `shares` are what each collector found for the lookup.
    fn whole_incidents(
        &mut self,
        lookup: &Lookup,
        mut shares: Vec<Found<Record>>,
    ) -> Result<Found<Record>, E> {
        let (mut limit, for_parts) = (lookup.limit.max(1), for_parts(lookup));
        if (&for_parts.kinds, &for_parts.severities) != (&lookup.kinds, &lookup.severities) {
            shares = self.ask(std::slice::from_ref(&for_parts))?.concat();
        }
        loop {
            // What a collector left out ranks below its last.
            let unfinished = shares.iter().filter(|share| share.more > 0);
            let floor = unfinished.filter_map(|share| Some(lookup.rank(share.items.last()?))).max();
            let more = shares.iter().map(|share| share.more).max().unwrap_or(0);
            let mut found = Found { more, ..shares.into_iter().collect() };
            self.complete(&mut found)?;
            found.items.retain(|record| Lookup { id: None, ..lookup.clone() }.matches(record));
            let certain = found.items.iter().filter(|it| Some(lookup.rank(it)) >= floor).count();
            let is_enough = floor.is_none() || certain >= lookup.limit;
            if is_enough || limit >= MAX_PARTS {
                found.is_partial |= !is_enough;
                return Ok(found.top(lookup.limit, |record| lookup.rank(record)));
            }
            limit = MAX_PARTS.min(limit * 4);
            shares = self.ask(&[Lookup { limit, ..for_parts.clone() }])?.concat();
        }
    }

    /// Replaces parts by the incidents that they belong to.
    fn complete(&mut self, found: &mut Found<Record>) -> Result<(), E> {
        let (mut parts, mut asked) = (BTreeMap::new(), HashSet::new());
        let wanted = HashSet::<_>::from_iter(found.items.iter().map(|record| record.id));
        let (mut new, mut incidents) = (std::mem::take(&mut found.items), Vec::new());
        for _ in 0..ROUNDS {
            for record in new.drain(..) {
                parts.entry(record.id).or_insert_with(|| Case::read(&record));
            }
            incidents = join(parts.values().flatten());
            incidents.retain(|(_, ids)| ids.iter().any(|id| wanted.contains(id)));
            let cases = incidents.iter().map(|(case, _)| case);
            let grown = cases.filter(|it| asked.insert((it.id, it.start, it.end(), it.place)));
            let lookups = Vec::from_iter(grown.flat_map(neighbours));
            if lookups.is_empty() {
                break;
            }
            let near: Found<_> = self.ask(&lookups)?.into_iter().flatten().collect();
            found.is_partial |= near.is_partial || near.more > 0;
            new = near.items;
        }
        found.is_partial |= !new.is_empty() || parts.values().any(Option::is_none);
        found.items = incidents.iter().map(|(case, _)| case.record(case.is_over)).collect();
        Ok(())
    }
}

/// A part may be less severe than the whole, and only the whole of a link's incident may show it to be flapping.
fn for_parts(lookup: &Lookup) -> Lookup {
    let flapping = lookup.kinds.contains(&IncidentKind::Flapping).then_some(IncidentKind::Reroute);
    let kinds = lookup.kinds.iter().copied().chain(flapping).collect();
    Lookup { kinds, severities: Vec::new(), ..lookup.clone() }
}

/// Where the other parts of an incident can be.
fn neighbours(case: &Case) -> Vec<Lookup> {
    let lookup = |node: Option<u32>, egress_port, since, until: Timestamp| Lookup {
        filter: FlowFilter { node: node.map(NodeIds::from), since: Some(since), ..FlowFilter::default() },
        until: Some(until).filter(|until| *until != Timestamp::NEVER),
        egress_port,
        limit: MAX_PARTS,
        ..Lookup::default()
    };
    // Drops that trickle are many short bursts at each collector, so the search for them widens fast.
    let reach =
        if case.kind == IncidentKind::Drops { case.last.since(case.start).times(2) } else { BURST_GAP };
    let pause = case.deadline().since(case.end()).max(reach);
    let (since, until) = (case.start - pause, case.end() + pause);
    let at_ends = case.links().map(|link| {
        lookup(Some(link.node_id()), link.egress_port().filter(|_| case.run.is_some()), since, until)
    });
    // A collector with few of the flows may have blamed another link of their paths.
    let anywhere =
        case.reroute.as_ref().map(|_| lookup(None, None, case.start - BURST_GAP, case.start + CONVERGENCE));
    at_ends.chain(anywhere).collect()
}

/// The incidents, each with the IDs of its parts.
fn join<'a>(parts: impl Iterator<Item = &'a Case>) -> Vec<(Case, Vec<u64>)> {
    let (mut parts, mut incidents) = (Vec::from_iter(parts), Vec::<(Case, Vec<u64>)>::new());
    // Causes come before drops, and a link that is certain before one that is not.
    let is_ambiguous = |case: &Case| case.reroute.as_ref().is_some_and(|it| it.is_ambiguous);
    parts.sort_by_key(|it| {
        (it.kind == IncidentKind::Drops, it.run.is_none(), is_ambiguous(it), it.start, it.id)
    });
    for part in parts {
        match incidents.iter_mut().find(|(case, _)| case.includes(part)) {
            Some((case, ids)) => {
                case.join(part);
                ids.push(part.id.0);
            }
            None => incidents.push((part.clone(), vec![part.id.0])),
        }
    }
    incidents
}

impl Case {
    fn includes(&self, other: &Self) -> bool {
        let overlaps = self.start <= other.deadline() && other.start <= self.deadline();
        match other.kind {
            IncidentKind::Drops => self.explains(other),
            IncidentKind::Congestion => false,
            IncidentKind::Reroute => overlaps && self.has_link_of(other),
            _ => overlaps && (self.kind, self.place, self.host) == (other.kind, other.place, other.host),
        }
    }

    fn join(&mut self, other: &Self) {
        if self.run.is_none() && (other.start, other.id) < (self.start, self.id) {
            self.id = other.id;
        }
        self.is_over &= other.is_over;
        self.is_ongoing |= other.is_ongoing;
        self.absorb(other);
    }
}

impl<E, F: FnMut(&Request) -> Result<Vec<Response>, E>> History for Collectors<F> {
    type Error = E;

    fn records(&mut self, lookup: &Lookup) -> Result<Found<Record>, E> {
        Ok(self.records_of(std::slice::from_ref(lookup))?.into_iter().collect())
    }

    fn records_of(&mut self, lookups: &[Lookup]) -> Result<Vec<Found<Record>>, E> {
        let merged = self.ask(lookups)?.into_iter().zip(lookups).map(|(shares, lookup)| match lookup.kind {
            RecordKind::Incident if shares.len() > 1 => self.whole_incidents(lookup, shares),
            _ => Ok(Found::from_iter(shares).top(lookup.limit, |record| lookup.rank(record))),
        });
        merged.collect()
    }

    fn events(&mut self, query: &EventQuery, order: Order, limit: usize) -> Result<Found<Event>, E> {
        Ok(self.events(&Request::Events(query.clone(), order, limit))?.top(limit, |event| order.rank(event)))
    }

    fn paths_at(&mut self, filter: &FlowFilter, time: Timestamp, limit: usize) -> Result<Found<Event>, E> {
        let found = self.events(&Request::PathsAt(filter.clone(), time, limit))?;
        let (mut found, mut seen) =
            (found.top(usize::MAX, |event| Order::Newest.rank(event)), HashSet::new());
        // A flow that a new collector has taken over lingers at the old one.
        found.items.retain(|event| seen.insert(event.body.flow().copied()));
        Ok(found.top(limit, |_| ()))
    }

    fn paths_of(&mut self, flows: &[(FlowKey, Timestamp)]) -> Result<Vec<Option<Event>>, E> {
        let mut paths = vec![None::<Event>; flows.len()];
        for response in self.0(&Request::PathsOf(flows.to_vec()))? {
            for (known, path) in paths.iter_mut().zip(response.paths) {
                *known = known.take().into_iter().chain(path).max_by_key(|event| event.time);
            }
        }
        Ok(paths)
    }

    fn sets_at(&mut self, sets: &[SetId], time: Timestamp) -> Result<Vec<Event>, E> {
        let mut all = self.events(&Request::SetsAt(sets.to_vec(), time))?.items;
        // Each collector knows a set from its own flows, and the one that has seen most speaks for all.
        all.sort_by_key(|event| std::cmp::Reverse(set_of(event).map(|set| (set.id, set.reports()))));
        all.dedup_by_key(|event| set_of(event).map(|set| set.id));
        Ok(all)
    }

    fn coverage(&mut self, since: Option<Timestamp>, until: Option<Timestamp>) -> Result<Coverage, E> {
        let each = self.0(&Request::Coverage(since, until))?.into_iter().map(|response| response.coverage);
        let join = |one: Coverage, other: Coverage| Coverage {
            first: one.first.min(other.first),
            gaps: [one.gaps, other.gaps].concat(),
        };
        Ok(each.reduce(join).unwrap_or_default())
    }

    fn silences(&mut self, filter: &FlowFilter, until: Timestamp) -> Result<Found<Range<Timestamp>>, E> {
        let each = self.0(&Request::Silences(filter.clone(), until))?.into_iter();
        let each = each.map(|response| response.silences.unwrap_or_else(|| Found::all(Vec::new())));
        let join = |one: Found<Range<Timestamp>>, other: Found<Range<Timestamp>>| Found {
            is_partial: one.is_partial || other.is_partial,
            ..Found::all(crate::silence::common(one.items, other.items))
        };
        Ok(each.reduce(join).unwrap_or_else(|| Found::all(Vec::new())))
    }

    fn drops_at(&mut self, port: Place, period: (Timestamp, Timestamp)) -> Result<Option<u64>, E> {
        let each = self.0(&Request::DropsAt(port, period))?.into_iter();
        Ok(each.filter_map(|response| response.drops).reduce(u64::saturating_add))
    }

    fn ongoing_congestion(&mut self) -> Vec<OngoingCongestion> {
        let responses = self.0(&Request::OngoingCongestion {}).unwrap_or_default();
        responses.into_iter().flat_map(|response| response.ongoing).collect()
    }
}

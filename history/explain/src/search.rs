//! A history during one question.

use std::cmp::Reverse;

use hopscope_model::{
    Event, EventQuery, EventType, FlowFilter, MAX_PAGE, OngoingCongestion, Reason, Timestamp,
};

use crate::case::Case;
use crate::episodes::Episode;
use crate::{Found, History, Lookup, Order, Place, Record, RecordKind};

/// Of the dead links whose flows are looked up, because they do not list them all.
const MAX_DOUBTS: usize = 8;

pub struct Search<'a, H> {
    pub history: &'a mut H,
    /// The deepest first.
    ongoing: Vec<OngoingCongestion>,
    pub is_partial: bool,
    /// Too much happened at one time to find all the parts of an incident.
    pub may_lack_parts: bool,
    /// The incidents of links about a time, as last looked up.
    pub failures: Option<(Timestamp, Vec<Record>)>,
}

impl<'a, H: History> Search<'a, H> {
    pub fn new(history: &'a mut H) -> Self {
        let mut ongoing = history.ongoing_congestion();
        ongoing.sort_by_key(|it| Reverse(it.peak));
        Self { history, ongoing, is_partial: false, may_lack_parts: false, failures: None }
    }

    pub fn events(
        &mut self,
        (kind, reasons): (EventType, &[Reason]),
        (filter, until): (&FlowFilter, Option<Timestamp>),
        order: Order,
        limit: usize,
    ) -> Result<Found<Event>, H::Error> {
        let (filter, types, reasons) = (filter.clone(), vec![kind], reasons.to_vec());
        let query = EventQuery { filter, types, reasons, until, ..EventQuery::default() };
        let found = self.history.events(&query, order, limit)?;
        self.is_partial |= found.is_partial;
        Ok(found)
    }

    pub fn episodes(&mut self, lookups: &[Lookup]) -> Result<Vec<Vec<Episode>>, H::Error> {
        let mut all = Vec::new();
        for found in self.history.records_of(lookups)? {
            let read =
                found.items.iter().filter_map(|record| serde_json::from_str::<Episode>(&record.data).ok());
            let mut episodes = Vec::from_iter(read);
            self.is_partial |= found.is_partial || episodes.len() < found.items.len();
            episodes.iter_mut().for_each(|episode| episode.update(&self.ongoing));
            all.push(episodes);
        }
        Ok(all)
    }

    pub fn incidents(&mut self, lookup: &Lookup) -> Result<Found<Case>, H::Error> {
        let (filter, mut doubts) = (&lookup.filter, 0);
        let spare = if filter.selects_flows() { MAX_DOUBTS } else { 0 };
        let mut found =
            self.history.records(&Lookup { limit: lookup.limit.saturating_add(spare), ..lookup.clone() })?;
        // Congestion that goes on may be deeper and more severe than its record says, and have more flows.
        if lookup.id.is_none()
            && !lookup.only_drops
            && (filter.selects_flows() || lookup.order == Order::Highest || !lookup.severities.is_empty())
        {
            let is_wanted = |it: &&OngoingCongestion| {
                let place = Place::from(it.queue());
                (lookup.admits(place) && filter.holds_for_node(|node| node == it.node_id))
                    && lookup.until.is_none_or(|until| it.time <= until)
                    && it.flows.iter().chain(it.blame.flows()).any(|flow| filter.matches_key(flow))
                    && !found
                        .items
                        .iter()
                        .any(|record| record.place == place && record.end == Timestamp::NEVER)
            };
            let unfound = self.ongoing.iter().filter(is_wanted).take(lookup.limit);
            let lookups =
                unfound.map(|it| Lookup::at(RecordKind::Incident, it.queue().into(), (it.time, it.time), 1));
            let lookups = Vec::from_iter(lookups);
            let records = self.history.records_of(&lookups)?.into_iter().flat_map(|it| it.items);
            found.items.extend(records.filter(|it| lookup.after.is_none_or(|after| lookup.rank(it) < after)));
        }
        let (mut cases, mut is_partial) = (Vec::new(), found.is_partial);
        for record in &found.items {
            let Some(mut case) = Case::read(record) else {
                is_partial = true;
                continue;
            };
            case.update(&self.ongoing);
            case.rank = lookup.rank(record);
            if !filter.selects_flows() || case.flows.iter().any(|flow| filter.matches_key(flow)) {
                cases.push(case);
            } else if case.flows.has_unlisted && doubts < MAX_DOUBTS {
                doubts += 1;
                let flows =
                    FlowFilter { node: Some(case.place.node_id.into()), since: None, ..filter.clone() };
                let then = crate::paths::live_paths(self.history, &flows, case.start, MAX_PAGE)?;
                match then.items.iter().any(|flow| case.links().any(|link| flow.is_spread_over(link))) {
                    true => cases.push(case),
                    false => is_partial |= then.is_partial || then.more > 0,
                }
            } else {
                is_partial |= case.flows.is_cut || case.flows.has_unlisted;
            }
        }
        self.is_partial |= is_partial;
        let rank = |case: &Case| (case.peak().filter(|_| lookup.order == Order::Highest), case.rank);
        Ok(Found { items: cases, more: found.more, is_partial }.top(lookup.limit, rank))
    }
}

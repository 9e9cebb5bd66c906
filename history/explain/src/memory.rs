//! A history that searches a list of events. Tests use it, and compare the index with it.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;

use hopscope_model::{Body, Event, EventQuery, FlowFilter, FlowKey, Reason, SetId, Timestamp};

use crate::paths::set_of;
use crate::{Builder, Changes, Downtime, Found, History, Lookup, Order, Record, RecordKind};

#[derive(Debug, Default)]
pub struct Memory {
    pub records: BTreeMap<(RecordKind, u64), Record>,
    events: Vec<Event>,
    /// Oldest first.
    paths: HashMap<FlowKey, Vec<Event>>,
    sets: HashMap<SetId, Vec<Event>>,
    pub downtime: Vec<Downtime>,
}

impl Memory {
    /// As at the end of a capture.
    pub fn of(events: &[Event]) -> Self {
        Self::until(events, Timestamp::NEVER)
    }

    pub fn until(events: &[Event], now: Timestamp) -> Self {
        let (mut memory, mut builder) = (Self::default(), Builder::default());
        for event in events {
            builder.observe(event);
            match &event.body {
                Body::FlowPath { flow, .. } => memory.paths.entry(*flow).or_default().push(event.clone()),
                Body::PathSet(set) => memory.sets.entry(set.id).or_default().push(event.clone()),
                _ => memory.events.push(event.clone()),
            }
        }
        memory.paths.values_mut().for_each(|events| events.sort_by_key(|event| event.time));
        memory.apply(builder.changes(now));
        memory
    }

    pub fn apply(&mut self, Changes { records, removed }: Changes) {
        for id in removed {
            self.records.remove(&(RecordKind::Incident, id));
        }
        self.records.extend(records.into_iter().map(|record| ((record.kind, record.id), record)));
    }

    fn set(&self, id: SetId, time: Timestamp) -> Option<&Event> {
        let events = self.sets.get(&id)?;
        let (before, after) = events.split_at(events.partition_point(|event| event.time <= time));
        before.last().filter(|event| event.reason != Reason::Expired).or(after.first())
    }

    fn passes(&self, event: &Event, node: u32, time: Timestamp) -> bool {
        let set = event.body.flow_sets().current.and_then(|id| set_of(self.set(id, time)?));
        set.is_some_and(|set| set.has_node(node))
            || matches!(&event.body, Body::FlowPath { path, .. } if path.iter().any(|hop| hop.node_id == node))
    }

    fn path(&self, flow: &FlowKey, time: Timestamp) -> Option<&Event> {
        let events = self.paths.get(flow)?;
        events[..events.partition_point(|event| event.time <= time)]
            .last()
            .filter(|it| it.reason != Reason::Expired)
    }
}

impl History for Memory {
    type Error = Infallible;

    fn records(&mut self, lookup: &Lookup) -> Result<Found<Record>, Infallible> {
        let found = self.records.values().filter(|record| lookup.matches(record));
        Ok(Found::all(found.cloned().collect()).top(lookup.limit, |record| lookup.rank(record)))
    }

    fn events(&mut self, query: &EventQuery, order: Order, limit: usize) -> Result<Found<Event>, Infallible> {
        let found = self.events.iter().filter(|event| query.matches(event));
        Ok(Found::all(found.cloned().collect()).top(limit, |event| order.rank(event)))
    }

    fn paths_at(
        &mut self,
        filter: &FlowFilter,
        time: Timestamp,
        limit: usize,
    ) -> Result<Found<Event>, Infallible> {
        let flows = self.paths.keys().filter(|flow| filter.matches_key(flow));
        let found = flows.filter_map(|flow| self.path(flow, time)).filter(|event| {
            !self.downtime.iter().any(|stop| stop.hides_expiry(event.time, time))
                && filter.matches_time(event.time)
                && filter.holds_for_node(|node| self.passes(event, node, time))
        });
        Ok(Found::all(found.cloned().collect()).top(limit, |event| Order::Newest.rank(event)))
    }

    fn sets_at(&mut self, sets: &[SetId], time: Timestamp) -> Result<Vec<Event>, Infallible> {
        Ok(sets.iter().filter_map(|id| self.set(*id, time)).cloned().collect())
    }

    fn paths_of(&mut self, flows: &[(FlowKey, Timestamp)]) -> Result<Vec<Option<Event>>, Infallible> {
        Ok(flows.iter().map(|(flow, time)| self.path(flow, *time).cloned()).collect())
    }
}

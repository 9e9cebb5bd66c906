//! How the past is asked.

use std::cmp::Reverse;
use std::ops::Range;

use hopscope_model::ledger::Gap;
use hopscope_model::{
    Event, EventQuery, FlowFilter, FlowKey, OngoingCongestion, Period, SetId, Span, Timestamp,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Coverage, Lookup, Place, Record};

/// [`crate::Memory`] shows what each method must give.
pub trait History {
    type Error;

    fn records(&mut self, lookup: &Lookup) -> Result<Found<Record>, Self::Error>;

    /// For a history that is far away, and answers many lookups at the cost of one.
    fn records_of(&mut self, lookups: &[Lookup]) -> Result<Vec<Found<Record>>, Self::Error> {
        lookups.iter().map(|lookup| self.records(lookup)).collect()
    }

    /// Asked for one type at a time, and never for paths, congestion or drops. In place of a latency's refreshes,
    /// a history may give one at `since`, with the value that stood then.
    fn events(&mut self, query: &EventQuery, order: Order, limit: usize)
    -> Result<Found<Event>, Self::Error>;

    /// For each flow that was live at `time`, the event that gave its path then. The newest come first.
    fn paths_at(
        &mut self,
        filter: &FlowFilter,
        time: Timestamp,
        limit: usize,
    ) -> Result<Found<Event>, Self::Error>;

    /// The same for each of these flows, at its own time.
    fn paths_of(&mut self, flows: &[(FlowKey, Timestamp)]) -> Result<Vec<Option<Event>>, Self::Error>;

    /// For each of the sets that is known, the event that gave its paths at `time`, or else the first after it.
    fn sets_at(&mut self, sets: &[SetId], time: Timestamp) -> Result<Vec<Event>, Self::Error>;

    /// Without it, every period counts as observed.
    fn coverage(
        &mut self,
        _since: Option<Timestamp>,
        _until: Option<Timestamp>,
    ) -> Result<Coverage, Self::Error> {
        Ok(Coverage::default())
    }

    /// The parts of the period in which it is certain that no flow that matches was reported, oldest first. One that
    /// lasts to the end includes `until`. It is partial if there was too much to search.
    fn silences(
        &mut self,
        _filter: &FlowFilter,
        _until: Timestamp,
    ) -> Result<Found<Range<Timestamp>>, Self::Error> {
        Ok(Found::all(Vec::new()))
    }

    /// What a port dropped in the intervals of 10 s that a period touches, if that is known.
    fn drops_at(
        &mut self,
        _port: Place,
        _period: (Timestamp, Timestamp),
    ) -> Result<Option<u64>, Self::Error> {
        Ok(None)
    }

    /// Without it, an episode that goes on is known only as it started.
    fn ongoing_congestion(&mut self) -> Vec<OngoingCongestion> {
        Vec::new()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    #[default]
    Newest,
    /// By a record's peak or an event's value, and then the newest.
    Highest,
}

impl Order {
    /// The greatest comes first.
    pub fn rank(self, event: &Event) -> impl Ord + use<> {
        let reading = event.body.reading().filter(|_| self == Self::Highest);
        (reading.map(|reading| reading.value), event.time, event.id.serial)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Found<T> {
    pub items: Vec<T>,
    /// How many more match. Where counting them would take long, it may be fewer, but not none.
    pub more: usize,
    /// The history lacks part of the period, or gave up its search.
    pub is_partial: bool,
}

impl<T> Found<T> {
    pub fn all(items: Vec<T>) -> Self {
        Self { items, more: 0, is_partial: false }
    }

    /// Keeps the `limit` greatest, in order.
    pub fn top<K: Ord>(mut self, limit: usize, rank: impl Fn(&T) -> K) -> Self {
        self.items.sort_by_key(|item| Reverse(rank(item)));
        self.more = self.more.saturating_add(self.items.len().saturating_sub(limit));
        self.items.truncate(limit);
        self
    }
}

impl<T> FromIterator<Self> for Found<T> {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        parts.into_iter().fold(Self::all(Vec::new()), |mut all, part| {
            all.items.extend(part.items);
            Self {
                more: all.more.saturating_add(part.more),
                is_partial: all.is_partial || part.is_partial,
                ..all
            }
        })
    }
}

/// A stop of a collector, which forgets its flows then and so never says that they expired.
#[derive(Clone, Copy, Debug)]
pub struct Downtime {
    pub start: Timestamp,
    pub end: Timestamp,
    /// That collector's `detect.refresh` and `detect.expiry`.
    pub refresh: Span,
    pub expiry: Span,
}

impl Downtime {
    pub fn among(gaps: &[Gap], refresh: Span, expiry: Span) -> Vec<Self> {
        let stops = gaps.iter().filter(|gap| gap.is_downtime());
        stops.map(|gap| Self { start: gap.start, end: gap.end, refresh, expiry }).collect()
    }

    /// Whether a flow whose last event was at `last_event` has expired by `time` with no event to say so.
    pub fn hides_expiry(&self, last_event: Timestamp, time: Timestamp) -> bool {
        let last_report = (last_event + self.refresh).min(self.start).max(last_event);
        last_event < self.end && time > self.start.max(last_report + self.expiry)
    }
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Outcome<T> {
    pub items: Vec<T>,
    /// How many more a higher limit would give, at least.
    pub more: usize,
    /// Something may be missing, because part of the period was not observed or is no longer kept, or too much matched.
    pub is_partial: bool,
    /// The cursor of the next page. Only incidents come in pages.
    pub next: Option<String>,
    /// Absent if no time was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub period: Option<Period>,
    /// Up to 100 of the gaps that overlap the period, cut to it.
    pub unobserved: Vec<Gap>,
    /// In words: what may be missing, and what it means if there are no items.
    pub notes: Vec<String>,
}

impl<T> Outcome<T> {
    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Outcome<U> {
        let Self { items, more, is_partial, next, period, unobserved, notes } = self;
        Outcome {
            items: items.into_iter().map(convert).collect(),
            more,
            is_partial,
            next,
            period,
            unobserved,
            notes,
        }
    }
}

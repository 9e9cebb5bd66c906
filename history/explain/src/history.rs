//! Where events are looked up.

use hopscope_model::ledger::Gap;
use hopscope_model::{Event, EventQuery, EventType, FlowFilter, OngoingCongestion, Reason, Span, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;

/// The most events of one kind that an answer is worked out from.
pub const MAX_EVENTS: usize = 20_000;

pub trait History {
    type Error;

    /// The newest `limit` events that match, in any order.
    fn events(&mut self, query: &EventQuery, limit: usize) -> Result<Vec<Event>, Self::Error>;

    /// Without it, an episode that goes on is known only as it started.
    fn ongoing_congestion(&mut self) -> Vec<OngoingCongestion> {
        Vec::new()
    }

    fn downtime(&mut self) -> Result<Vec<Downtime>, Self::Error> {
        Ok(Vec::new())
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
    pub(crate) fn hides_expiry(&self, last_event: Timestamp, time: Timestamp) -> bool {
        let last_report = (last_event + self.refresh).min(self.start).max(last_event);
        last_event < self.end && time > self.start.max(last_report + self.expiry)
    }
}

/// Oldest first.
impl History for &[Event] {
    type Error = std::convert::Infallible;

    fn events(&mut self, query: &EventQuery, limit: usize) -> Result<Vec<Event>, Self::Error> {
        Ok(self.iter().rev().filter(|event| query.matches(event)).take(limit).cloned().collect())
    }
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Outcome<T> {
    pub items: Vec<T>,
    /// How many more a higher limit would give.
    pub more: usize,
    /// Only the newest 20,000 events of some type were read. An earlier `until`, or a `node`, reaches further back.
    pub is_partial: bool,
}

/// A history, and whether any search of it was cut short.
pub(crate) struct Search<'a, H> {
    pub history: &'a mut H,
    is_partial: bool,
}

impl<'a, H: History> Search<'a, H> {
    pub fn new(history: &'a mut H) -> Self {
        Self { history, is_partial: false }
    }

    /// Oldest first.
    pub fn find(
        &mut self,
        kind: EventType,
        reasons: &[Reason],
        filter: &FlowFilter,
        until: Option<Timestamp>,
    ) -> Result<Vec<Event>, H::Error> {
        let (filter, types, reasons) = (filter.clone(), vec![kind], reasons.to_vec());
        let query = EventQuery { filter, types, reasons, until, ..EventQuery::default() };
        let mut events = self.history.events(&query, MAX_EVENTS)?;
        self.is_partial |= events.len() >= MAX_EVENTS;
        events.sort_by_key(|event| (event.time, event.id.serial));
        Ok(events)
    }

    pub fn outcome<T>(self, mut items: Vec<T>, found: usize, limit: usize) -> Outcome<T> {
        items.truncate(limit);
        Outcome { more: found.saturating_sub(items.len()), items, is_partial: self.is_partial }
    }
}

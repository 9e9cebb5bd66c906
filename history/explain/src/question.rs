//! What is asked of `why` and `incidents`.

use hopscope_model::{EventId, Filters, FlowFilter, IncidentKind, Severity, Timestamp};

use crate::{Lookup, Order, Rank, Sort};

#[derive(Clone, Debug, Default)]
pub struct Question {
    pub filter: FlowFilter,
    pub until: Option<Timestamp>,
    pub egress_port: Option<u16>,
    pub queue_id: Option<u8>,
    /// The start or the end of an episode.
    pub event: Option<EventId>,
    /// Where the history ends.
    pub now: Option<Timestamp>,
    /// Of incidents. Empty means any.
    pub kinds: Vec<IncidentKind>,
    pub severities: Vec<Severity>,
    pub sort: Sort,
    /// The `next` of the page before.
    pub after: Option<Rank>,
}

impl Question {
    pub fn of(filters: &Filters, now: Timestamp) -> Self {
        let Filters { egress_port, queue_id, event, .. } = *filters;
        Self {
            filter: filters.flow_filter(now),
            until: filters.until(now),
            now: Some(now),
            kinds: filters.kinds.clone().map_or_else(Vec::new, |list| list.0),
            severities: filters.severities.clone().map_or_else(Vec::new, |list| list.0),
            ..Self { egress_port, queue_id, event, ..Self::default() }
        }
    }

    pub(crate) fn covers(&self, time: Timestamp) -> bool {
        self.filter.matches_time(time) && self.until.is_none_or(|until| time <= until)
    }

    /// The part of a period that it asks about.
    pub(crate) fn clip(&self, start: Timestamp, end: Timestamp) -> (Timestamp, Timestamp) {
        (start.max(self.filter.since.unwrap_or_default()), end.min(self.until.unwrap_or(Timestamp::NEVER)))
    }

    pub(crate) fn lookup(&self, order: Order, limit: usize) -> Lookup {
        let Self { filter, until, egress_port, queue_id, kinds, severities, sort, after, .. } = self.clone();
        let asked = Lookup { filter, until, egress_port, queue_id, kinds, severities, ..Lookup::default() };
        Lookup { order, sort, after, limit, ..asked }
    }
}

impl From<FlowFilter> for Question {
    fn from(filter: FlowFilter) -> Self {
        Self { filter, ..Self::default() }
    }
}

//! What a history stores of incidents and episodes, and how it is asked for them.

use hopscope_model::{FlowFilter, IncidentKind, Severity, Timestamp};
use serde::{Deserialize, Serialize};

use crate::case::Case;
use crate::{Order, Place, Rank, Sort, flows, packed};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum RecordKind {
    #[default]
    Incident,
    /// Of congestion. Each is part of an incident.
    Episode,
}

/// It replaces the record of the same `kind` and `id`. A history need not look into `data` or `flows`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub kind: RecordKind,
    pub id: u64,
    /// It is found by this too.
    pub alias: u64,
    pub start: Timestamp,
    /// [`Timestamp::NEVER`] while the queue is congested or the link is dead.
    pub end: Timestamp,
    pub place: Place,
    pub far_node: Option<u32>,
    /// Of congestion.
    pub peak: Option<u32>,
    pub has_drops: bool,
    pub facts: Facts,
    /// JSON.
    pub data: String,
    #[serde(with = "packed::bytes")]
    pub flows: Vec<u8>,
}

/// What incidents are filtered and sorted by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Facts {
    pub kind: IncidentKind,
    pub severity: Severity,
    pub drops: u64,
    pub flows: u64,
}

impl Record {
    /// For one that was stored without its facts, or whose facts cannot be trusted.
    pub fn with_facts(self) -> Self {
        let case = Case::read(&self).filter(|_| self.kind == RecordKind::Incident);
        Self { facts: case.map(|case| case.facts()).unwrap_or_default(), ..self }
    }
}

/// Every condition that is set must hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Lookup {
    pub kind: RecordKind,
    pub filter: FlowFilter,
    pub until: Option<Timestamp>,
    pub egress_port: Option<u16>,
    pub queue_id: Option<u8>,
    /// An `id` or an `alias`.
    pub id: Option<u64>,
    pub only_drops: bool,
    /// Empty means any.
    pub kinds: Vec<IncidentKind>,
    pub severities: Vec<Severity>,
    /// [`Order::Highest`] admits only those with a peak, and takes the place of the key of `sort`.
    pub order: Order,
    pub sort: Sort,
    /// Admits only those that rank below it.
    pub after: Option<Rank>,
    pub limit: usize,
}

impl Lookup {
    /// The deepest congestion at a place that overlaps a period.
    pub(crate) fn at(
        kind: RecordKind,
        place: Place,
        (since, until): (Timestamp, Timestamp),
        limit: usize,
    ) -> Self {
        Self {
            kind,
            filter: FlowFilter {
                node: Some(place.node_id.into()),
                since: Some(since),
                ..FlowFilter::default()
            },
            until: Some(until).filter(|until| *until != Timestamp::NEVER),
            egress_port: place.egress_port,
            queue_id: place.queue_id,
            order: Order::Highest,
            limit,
            ..Self::default()
        }
    }

    pub fn rank(&self, record: &Record) -> Rank {
        let value = match self.order {
            Order::Highest => record.peak.unwrap_or(0).into(),
            Order::Newest => self.sort.value(record),
        };
        Rank(self.sort.orient([value, record.start.0, record.id]))
    }

    pub(crate) fn admits_facts(&self, facts: Facts) -> bool {
        (self.kinds.is_empty() || self.kinds.contains(&facts.kind))
            && (self.severities.is_empty() || self.severities.contains(&facts.severity))
    }

    pub fn matches(&self, record: &Record) -> bool {
        let (filter, place) = (&self.filter, record.place);
        self.kind == record.kind
            && self.id.is_none_or(|id| id == record.id || id == record.alias)
            && filter.matches_time(record.end)
            && self.until.is_none_or(|until| record.start <= until)
            && filter.holds_for_node(|node| node == place.node_id || Some(node) == record.far_node)
            && self.admits(place)
            && self.admits_facts(record.facts)
            && self.after.is_none_or(|after| self.rank(record) < after)
            && (record.has_drops || !self.only_drops)
            && (record.peak.is_some() || self.order != Order::Highest)
            && (!filter.selects_flows() || flows::may_match(&record.flows, filter, self.only_drops))
    }

    /// By its port and queue.
    pub(crate) fn admits(&self, place: Place) -> bool {
        self.egress_port.is_none_or(|port| place.egress_port == Some(port))
            && self.queue_id.is_none_or(|id| place.queue_id == Some(id))
    }
}

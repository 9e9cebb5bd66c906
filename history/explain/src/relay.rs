//! A history's methods as messages, by which a command asks collectors.

use std::ops::Range;

use hopscope_model::{Event, EventQuery, FlowFilter, FlowKey, OngoingCongestion, SetId, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Coverage, Found, History, Lookup, Order, Place, Record};

/// Above what any question asks for.
const MAX_ITEMS: usize = 32_768;
const MAX_BYTES: usize = 128 << 20;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Records(Vec<Lookup>),
    Events(EventQuery, Order, usize),
    PathsAt(FlowFilter, Timestamp, usize),
    PathsOf(Vec<(FlowKey, Timestamp)>),
    SetsAt(Vec<SetId>, Timestamp),
    Coverage(Option<Timestamp>, Option<Timestamp>),
    Silences(FlowFilter, Timestamp),
    DropsAt(Place, (Timestamp, Timestamp)),
    OngoingCongestion {},
}

/// Only the field that the request asked for is filled.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Response {
    pub(crate) records: Vec<Found<Record>>,
    pub(crate) events: Option<Found<Event>>,
    pub(crate) paths: Vec<Option<Event>>,
    pub(crate) coverage: Coverage,
    pub(crate) silences: Option<Found<Range<Timestamp>>>,
    pub(crate) drops: Option<u64>,
    pub(crate) ongoing: Vec<OngoingCongestion>,
}

impl Request {
    /// In place of the response of a collector that gave none, so that the answer counts as partial.
    pub fn unanswered(&self) -> Response {
        let lookups = if let Self::Records(lookups) = self { lookups.len() } else { 0 };
        let records = vec![Found { is_partial: true, ..Found::all(Vec::new()) }; lookups];
        Response {
            records,
            events: Some(Found { is_partial: true, ..Found::all(Vec::new()) }),
            ..Response::default()
        }
    }

    pub fn ask<H: History>(&self, history: &mut H) -> Result<Response, H::Error> {
        let mut response = Response::default();
        match self {
            Self::Records(lookups) => {
                let (mut items, mut bytes) = (0, 0);
                for lookup in lookups {
                    let limit = if bytes < MAX_BYTES { lookup.limit.min(MAX_ITEMS - items) } else { 0 };
                    let mut found = history.records(&Lookup { limit, ..lookup.clone() })?;
                    let fits = |record: &&Record| {
                        bytes += record.data.len() + record.flows.len();
                        bytes < MAX_BYTES
                    };
                    let fitting = found.items.iter().take_while(fits).count();
                    found = found.top(fitting, |_| ());
                    found.is_partial |= found.more > 0 && fitting < lookup.limit;
                    items += fitting;
                    response.records.push(found);
                }
            }
            Self::Events(query, order, limit) => {
                response.events = Some(history.events(query, *order, MAX_ITEMS.min(*limit))?);
            }
            Self::PathsAt(filter, time, limit) => {
                response.events = Some(history.paths_at(filter, *time, *limit)?)
            }
            Self::PathsOf(flows) => response.paths = history.paths_of(flows)?,
            Self::SetsAt(sets, time) => response.events = Some(Found::all(history.sets_at(sets, *time)?)),
            Self::Coverage(since, until) => response.coverage = history.coverage(*since, *until)?,
            Self::Silences(filter, until) => response.silences = Some(history.silences(filter, *until)?),
            Self::DropsAt(port, period) => response.drops = history.drops_at(*port, *period)?,
            Self::OngoingCongestion {} => response.ongoing = history.ongoing_congestion(),
        }
        Ok(response)
    }
}

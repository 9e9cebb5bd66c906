//! Where flows went at a past time.

use std::collections::{BTreeSet, HashMap};

use hopscope_model::{Body, Event, EventNames, FlowFilter, LinkKey, Nameable, Names, PathSet, Timestamp};
use schemars::JsonSchema;
use serde::{Serialize, Serializer, ser};

use crate::coverage::Observed;
use crate::{Found, History, Outcome, Question};

/// In JSON it is the flow's event, with the members of its set added.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(with = "Event", inline)]
pub struct PathAt {
    pub event: Event,
    /// The event that gave the paths of the set that the flow was spread over.
    pub set: Option<Event>,
}

impl PathAt {
    pub(crate) fn is_spread_over(&self, link: LinkKey) -> bool {
        let members = self.set.iter().filter_map(set_of).flat_map(|set| &set.members);
        members
            .flat_map(|member| &member.path)
            .any(|hop| LinkKey::new(hop.node_id, hop.egress_port()) == link)
    }
}

impl Nameable for PathAt {
    type Names = EventNames;

    fn names(&self, names: &dyn Names) -> EventNames {
        self.event.names(names)
    }
}

impl Serialize for PathAt {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Some(set) = &self.set else { return self.event.serialize(serializer) };
        let json = |event| serde_json::to_value(event).map_err(ser::Error::custom);
        let (mut own, mut set) = (json(&self.event)?, json(set)?);
        for field in ["members", "unlisted_reports"] {
            if let Some(value) = set.get_mut(field) {
                own[field] = value.take();
            }
        }
        own.serialize(serializer)
    }
}

pub(crate) fn set_of(event: &Event) -> Option<&PathSet> {
    if let Body::PathSet(set) = &event.body { Some(set) } else { None }
}

/// For each flow that was live at `time`, the event that gave its path then. The newest come first.
pub fn paths_at<H: History>(
    history: &mut H,
    filter: &FlowFilter,
    time: Timestamp,
    limit: usize,
) -> Result<Outcome<PathAt>, H::Error> {
    let moment =
        Question { until: Some(time), ..FlowFilter { since: Some(time), ..FlowFilter::default() }.into() };
    let (Found { items, more, is_partial }, observed) =
        (live_paths(history, filter, time, limit)?, Observed::of_paths(history, &moment)?);
    let verdict =
        items.is_empty().then(|| "No flow that matches is known to have been live then.".to_owned());
    Ok(observed.outcome(items, more, is_partial, verdict))
}

pub(crate) fn live_paths<H: History>(
    history: &mut H,
    filter: &FlowFilter,
    time: Timestamp,
    limit: usize,
) -> Result<Found<PathAt>, H::Error> {
    let Found { items, more, is_partial } = history.paths_at(filter, time, limit)?;
    let ids = Vec::from_iter(BTreeSet::from_iter(items.iter().filter_map(|it| it.body.flow_sets().current)));
    let sets = if ids.is_empty() { Vec::new() } else { history.sets_at(&ids, time)? };
    let sets: HashMap<_, _> = sets.iter().filter_map(|event| Some((set_of(event)?.id, event))).collect();
    let with_set = |event: Event| {
        let set = event.body.flow_sets().current.and_then(|id| sets.get(&id).copied()).cloned();
        PathAt { event, set }
    };
    Ok(Found { items: items.into_iter().map(with_set).collect(), more, is_partial })
}

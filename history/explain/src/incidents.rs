//! One cause, one incident: path changes, congestion and drops, gathered under the link or queue behind them.

use std::collections::HashSet;
use std::net::IpAddr;

use hopscope_model::{Blame, EventId, FlowFilter, FlowKey, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;

use crate::case::Case;
use crate::search::Search;
use crate::{Found, History, IncidentId, IncidentKind, Lookup, Names, Outcome, Place, sentences};

/// An incident lists this many of its flows, and counts them all.
const MAX_FLOWS: usize = 10_000;
/// Of records, in place of those that are part of others.
const MAX_READ: usize = 16_384;

/// The path changes, congestion and drops that have one cause.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(tag = "type", rename = "incident")]
#[schemars(rename = "Incident")]
pub struct Incident {
    /// It stays the same while the incident grows, and after a restart.
    pub id: IncidentId,
    pub kind: IncidentKind,
    pub time: Timestamp,
    /// Its last event, or nothing while a queue is congested or a link is dead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<Timestamp>,
    /// From `time` to `end` in nanoseconds, once it is over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration: Option<u64>,
    #[serde(flatten)]
    pub place: Place,
    /// The other end of a link.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub far_end: Option<Place>,
    /// A straggler that is a host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<IpAddr>,
    /// The same flows also shared another link, and nothing tells the two apart.
    pub is_ambiguous: bool,
    pub summary: String,
    pub path_changes: usize,
    /// Flows that left the link and are on it again.
    pub returned: usize,
    pub drops: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drop_reason: Option<String>,
    /// How many episodes of congestion it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub episodes: Option<u64>,
    /// The sum of their durations, in nanoseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total_time: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak: Option<u32>,
    /// The queues before it that filled while they waited for it, as those of a lossless network do.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub backed_up: Vec<Place>,
    /// The last event of its deepest episode.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<EventId>,
    #[serde(flatten)]
    pub blame: Blame,
    pub flow_count: usize,
    pub flows: Vec<FlowKey>,
}

impl Incident {
    fn new(case: &Case, parts: &[Case], names: &impl Names) -> Self {
        let (run, reroute) = (case.run.as_ref().map(|run| run.so_far()), case.reroute.as_ref());
        let moved = || case.flows.members.values().filter(|moves| moves.count > 0);
        let spread = reroute.map_or(0, |it| it.spread_flows);
        let mut incident = Self {
            id: case.id,
            kind: if case.is_flapping() { IncidentKind::Flapping } else { case.kind },
            time: case.start,
            end: (!case.goes_on()).then_some(case.last),
            duration: case.is_over.then(|| case.last.since(case.start).0),
            place: case.place,
            far_end: case.far_end,
            host: case.host,
            is_ambiguous: reroute.is_some_and(|it| it.is_ambiguous),
            summary: String::new(),
            path_changes: reroute.map_or(0, |it| it.changes),
            returned: moved()
                .filter(|moves| !moves.is_away)
                .count()
                .saturating_add(if reroute.is_some_and(|it| it.is_dead()) { 0 } else { spread }),
            drops: case.drops,
            drop_reason: case.drop_reason.clone(),
            episodes: run.as_ref().map(|run| run.count),
            total_time: run.as_ref().map(|run| run.total_time),
            peak: run.as_ref().map(|run| run.peak),
            backed_up: parts.iter().map(|part| part.place).collect(),
            event: run.as_ref().map(|run| run.event),
            blame: run.map(|run| run.blame).unwrap_or_default(),
            flow_count: case.flows.iter().count().max(moved().count().saturating_add(spread)),
            flows: case.flows.iter().take(MAX_FLOWS).copied().collect(),
        };
        incident.backed_up.dedup();
        incident.summary = sentences::of_incident(&incident, case, names);
        incident
    }
}

/// Those that overlap the period, the newest first. The filter picks whole incidents.
pub fn incidents<H: History>(
    history: &mut H,
    filter: &FlowFilter,
    until: Option<Timestamp>,
    names: &impl Names,
    limit: usize,
) -> Result<Outcome<Incident>, H::Error> {
    let mut lookup = Lookup { filter: filter.clone(), until, limit, ..Lookup::default() };
    let (mut search, mut items, mut seen) = (Search::new(history), Vec::new(), HashSet::new());
    loop {
        let Found { items: cases, more, .. } = search.incidents(&lookup)?;
        for case in cases {
            if !seen.contains(&case.id) {
                let id = case.id;
                let (root, parts) = search.whole(case)?;
                items.extend(seen.insert(root.id).then(|| Incident::new(&root, &parts, names)));
                seen.extend(parts.iter().map(|part| part.id).chain([id]));
            }
        }
        // The queues that backed up take the place of incidents.
        let is_short = items.len() < limit && more > 0;
        if !is_short || lookup.limit >= MAX_READ {
            let more = if lookup.limit > limit { more.min(1) } else { more };
            let Found { items, more, .. } =
                Found { items, more, is_partial: false }.top(limit, |it| (it.time, it.id));
            return Ok(Outcome { items, more, is_partial: search.is_partial || is_short });
        }
        lookup.limit = MAX_READ.min(4 * lookup.limit);
    }
}

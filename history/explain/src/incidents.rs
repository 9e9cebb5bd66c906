//! One cause, one incident: path changes, congestion and drops, gathered under the link or queue behind them.

use std::collections::{BTreeMap, HashMap, HashSet};

use hopscope_model::{Blame, Event, EventId, EventType, FlowFilter, FlowKey, LinkKey, Reason, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;

use crate::episodes::{self, Episode, MARGIN};
use crate::history::{History, Outcome, Search};
use crate::reroutes::{self, BURST_GAP, Reroute};
use crate::why::drop_reason;
use crate::{Names, Place, sentences};

/// An incident lists this many of its flows, and counts them all.
const MAX_FLOWS: usize = 10_000;
/// Away and back is a failure and its repair. More is flapping.
const FLAPPING_CHANGES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum IncidentKind {
    /// Flows left a link.
    Reroute,
    /// Flows keep leaving a link and returning to it.
    Flapping,
    /// A queue was congested.
    Congestion,
    /// Drops that no other incident explains.
    Drops,
}

/// The path changes, congestion and drops that have one cause.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(tag = "type", rename = "incident")]
#[schemars(rename = "Incident")]
pub struct Incident {
    pub kind: IncidentKind,
    pub time: Timestamp,
    /// Its last event, or nothing while congestion goes on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<Timestamp>,
    #[serde(flatten)]
    pub place: Place,
    /// The other end of a link.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub far_end: Option<Place>,
    /// The same flows also shared another link, and nothing tells the two apart.
    pub is_ambiguous: bool,
    pub summary: String,
    pub path_changes: usize,
    /// Flows that left the link and are on it again.
    pub returned: usize,
    pub drops: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drop_reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<EventId>,
    #[serde(flatten)]
    pub blame: Blame,
    pub flow_count: usize,
    pub flows: Vec<FlowKey>,
}

/// By port, oldest first. An incident takes those that it explains.
struct Drops(BTreeMap<LinkKey, Vec<Event>>);

impl Drops {
    fn range(events: &[Event], since: Timestamp, until: Timestamp) -> std::ops::Range<usize> {
        events.partition_point(|event| event.time < since)
            ..events.partition_point(|event| event.time <= until)
    }

    fn has_near(&self, link: LinkKey, time: Timestamp) -> bool {
        self.0.get(&link).is_some_and(|events| !Self::range(events, time - BURST_GAP, time).is_empty())
    }

    fn take(
        &mut self,
        link: LinkKey,
        since: Timestamp,
        until: Timestamp,
        is_explained: impl Fn(&Event) -> bool,
    ) -> Vec<Event> {
        let Some(events) = self.0.get_mut(&link) else { return Vec::new() };
        events.extract_if(Self::range(events, since, until), |event| is_explained(event)).collect()
    }
}

impl Incident {
    fn new(kind: IncidentKind, place: Place, period: (Timestamp, Timestamp), drops: &[Event]) -> Self {
        Self {
            kind,
            time: drops.iter().map(|drop| drop.time).fold(period.0, Ord::min),
            end: Some(period.1).filter(|end| *end != Timestamp::NEVER),
            place,
            far_end: None,
            is_ambiguous: false,
            summary: String::new(),
            path_changes: 0,
            returned: 0,
            drops: drops.len() as u64,
            drop_reason: drops.first().and_then(drop_reason),
            peak: None,
            event: None,
            blame: Blame::default(),
            flow_count: 0,
            flows: drops.iter().filter_map(|drop| drop.body.flow().copied()).collect(),
        }
    }

    fn of_episode(episode: Episode, drops: &mut Drops) -> Self {
        let drops =
            drops.take(episode.queue.link(), episode.start - MARGIN, episode.end() + MARGIN, |drop| {
                drop.body.queue() == Some(episode.queue) && episodes::may_be_overflow(drop)
            });
        let mut incident =
            Self::new(IncidentKind::Congestion, episode.queue.into(), (episode.start, episode.end()), &drops);
        incident.flows.splice(..0, episode.members().copied());
        Self { peak: Some(episode.peak), event: Some(episode.last_event), blame: episode.blame, ..incident }
    }

    fn of_reroute(Reroute { moves, is_ambiguous }: Reroute, drops: &mut Drops) -> Self {
        let (first, last) = (moves[0], moves[moves.len() - 1]);
        let back = moves.iter().map(|step| step.edge.from).find(|from| from.node_id() == first.edge.to);
        let far_end = back.unwrap_or(LinkKey::new(first.edge.to, None));
        let dropped = [Some(first.edge.from), back].into_iter().flatten();
        let dropped: Vec<_> =
            dropped.flat_map(|end| drops.take(end, first.time - BURST_GAP, last.time, |_| true)).collect();
        let mut by_flow = HashMap::<_, (usize, bool)>::new();
        for step in &moves {
            let (changes, is_away) = by_flow.entry(step.flow).or_default();
            (*changes, *is_away) = (*changes + 1, step.has_left);
        }
        let is_flapping = by_flow.values().any(|(changes, _)| *changes >= FLAPPING_CHANGES);
        let kind = if is_flapping { IncidentKind::Flapping } else { IncidentKind::Reroute };
        let mut incident =
            Self::new(kind, Place::new(first.edge.from, None), (first.time, last.time), &dropped);
        incident.flows.splice(..0, moves.iter().map(|step| step.flow));
        Self {
            far_end: (first.edge.to != first.edge.from.node_id()).then(|| Place::new(far_end, None)),
            is_ambiguous,
            path_changes: moves.len(),
            returned: by_flow.values().filter(|(_, is_away)| !is_away).count(),
            ..incident
        }
    }

    fn of_drops(link: LinkKey, drops: &[Event]) -> Option<Self> {
        let (first, last) = drops.first().zip(drops.last())?;
        let place = Place::new(link, first.body.queue().map(|queue| queue.queue_id()));
        Some(Self::new(IncidentKind::Drops, place, (first.time, last.time), drops))
    }

    fn matches(&self, filter: &FlowFilter) -> bool {
        let ends = [Some(self.place), self.far_end];
        filter.node.is_none_or(|node| ends.into_iter().flatten().any(|end| end.node_id == node))
            && (!filter.selects_flows() || self.flows.iter().any(|flow| filter.matches_key(flow)))
    }
}

/// The newest first. The filter picks whole incidents, since one flow alone would not tell which link it was.
pub fn incidents<H: History>(
    history: &mut H,
    filter: &FlowFilter,
    until: Option<Timestamp>,
    names: &impl Names,
    limit: usize,
) -> Result<Outcome<Incident>, H::Error> {
    let (mut search, period) =
        (Search::new(history), FlowFilter { since: filter.since, ..FlowFilter::default() });
    let mut drops = Drops(BTreeMap::new());
    for event in search.find(EventType::Drop, &[], &period, until)? {
        if let Some(link) = event.body.link() {
            drops.0.entry(link).or_default().push(event);
        }
    }
    let episodes = episodes::find(&mut search, &period, until)?;
    let mut all: Vec<_> = episodes.into_iter().map(|it| Incident::of_episode(it, &mut drops)).collect();
    let changes = search.find(EventType::FlowPath, &[Reason::Change], &period, until)?;
    let reroutes = reroutes::explain(&changes, |link, time| drops.has_near(link, time));
    all.extend(reroutes.into_iter().map(|reroute| Incident::of_reroute(reroute, &mut drops)));
    for (link, events) in &drops.0 {
        let bursts = events.chunk_by(|earlier, later| later.time.since(earlier.time) <= BURST_GAP);
        all.extend(bursts.filter_map(|burst| Incident::of_drops(*link, burst)));
    }

    all.retain(|incident| incident.matches(filter));
    all.sort_by_key(|incident| std::cmp::Reverse(incident.time));
    for incident in all.iter_mut().take(limit) {
        let mut seen = HashSet::new();
        incident.flows.retain(|flow| seen.insert(*flow));
        incident.flow_count = incident.flows.len();
        incident.flows.truncate(MAX_FLOWS);
        incident.summary = sentences::of_incident(incident, names);
    }
    let found = all.len();
    Ok(search.outcome(all, found, limit))
}

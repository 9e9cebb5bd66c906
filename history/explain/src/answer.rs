//! One answer of `why`: its place, the flow that fared worst, the culprits and the victims.

use std::cmp::Reverse;
use std::collections::HashMap;

use hopscope_model::{Blame, EventId, EventType, FlowFilter, FlowKey, Reason, Span, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;

use crate::flows::Drops;
use crate::search::Search;
use crate::symptoms::{self, Wait};
use crate::why::{Candidate, MAX_WAITS};
use crate::{
    CauseNames, History, IncidentId, Lookup, Names, Order, Place, Question, RoceEvidence, advice, sentences,
};

const MAX_VICTIMS: usize = 100;
/// Outside congestion, latencies that rose at the same node within this time are part of one answer.
const NEARBY: Span = Span::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// A queue was congested.
    Congestion,
    /// A hop's latency rose, and no queue on the flow's way through it was congested.
    SlowHop,
    /// Packets were dropped outside congestion.
    Drops,
    /// Nothing else went wrong, but a queue marked RoCEv2 packets by ECN.
    EcnMarks,
    /// Nothing else went wrong, but a port was paused by PFC.
    PfcPauses,
    /// Nothing changed, and this is the flow's slowest hop.
    #[default]
    Steady,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Victim {
    pub flow: FlowKey,
    /// The highest hop latency exported, in nanoseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay: Option<u64>,
    pub drops: u64,
}

/// Where delay was added or packets were dropped, by whom, and who suffered.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[serde(tag = "type", rename = "why")]
#[schemars(rename = "Answer")]
pub struct Explanation {
    pub cause: Cause,
    #[serde(flatten)]
    pub place: Place,
    pub time: Timestamp,
    /// Of congestion or a slow switch that has ended, in nanoseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<EventId>,
    /// The `id` of the incident that it is part of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub incident: Option<IncidentId>,
    /// How many episodes of congestion that incident has in this queue. The answer is about one, but `drops` counts those of all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub episodes: Option<u64>,
    /// The sum of their durations, in nanoseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total_time: Option<u64>,
    /// Of the flows asked about, the one that fared worst.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flow: Option<FlowKey>,
    /// Its latency at this hop, in nanoseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay: Option<u64>,
    /// Its lowest there, in the period or in the hour before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usual_delay: Option<u64>,
    pub drops: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drop_reason: Option<String>,
    /// What to do about drops for that reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_step: Option<&'static str>,
    #[serde(flatten)]
    pub blame: Blame,
    #[serde(flatten)]
    pub names: CauseNames,
    /// The worst off first.
    pub victims: Vec<Victim>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub roce: Option<RoceEvidence>,
    /// Present if `since` or `until` was given, and part of that period was not observed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_partial: bool,
    /// The same in words. The first answer also tells what else happened.
    pub sentences: Vec<String>,
}

/// The latencies at the candidate's node about its time, and whether there were more.
fn waits_near<H: History>(
    search: &mut Search<'_, H>,
    candidate: &Candidate,
) -> Result<(Vec<Wait>, bool), H::Error> {
    let (since, until) = match (&candidate.episode, candidate.cause) {
        (Some(episode), _) => episode.period(),
        (None, Cause::SlowHop) => match &candidate.case {
            Some(case) => (case.start, case.end()),
            None => (candidate.time - NEARBY, candidate.time + NEARBY),
        },
        _ => return Ok((Vec::new(), false)),
    };
    let there = FlowFilter {
        node: Some(candidate.place.node_id.into()),
        since: Some(since),
        ..FlowFilter::default()
    };
    let (latencies, until) = ((EventType::HopLatency, &[Reason::New, Reason::Change][..]), Some(until));
    let until = until.filter(|until| *until != Timestamp::NEVER);
    let found = search.events(latencies, (&there, until), Order::Highest, MAX_WAITS)?;
    let mut waits = Wait::among(&found.items);
    if let Some(episode) = &candidate.episode {
        // Only its path tells whether a flow that the episode does not list used this port.
        if episode.is_truncated() {
            symptoms::locate(search.history, &mut waits)?;
        }
        waits
            .retain(|wait| wait.place.egress_port.is_none_or(|port| Some(port) == episode.place.egress_port));
    }
    Ok((waits, found.more > 0))
}

/// `is_rough` says that the candidate was found among only the highest latencies.
pub fn answer<H: History>(
    search: &mut Search<'_, H>,
    mut candidate: Candidate,
    (question, is_rough): (&Question, bool),
    names: &impl Names,
) -> Result<Explanation, H::Error> {
    if let Some(episode) = candidate.episode.as_ref().filter(|_| candidate.case.is_none()) {
        let lookup = Lookup { id: Some(episode.incident.0), limit: 1, ..Lookup::default() };
        candidate.case = search.incidents(&lookup)?.items.pop();
    }
    if candidate.cause == Cause::SlowHop && candidate.case.is_none() {
        candidate.case =
            search.slow_hops(Some(candidate.place.node_id.into()), (candidate.time, candidate.time))?.pop();
    }
    let (waits, has_more_waits) = waits_near(search, &candidate)?;
    let Candidate { cause, place, time, episode, case, dropped, mut slowest, .. } = candidate;
    let slow_hop = case.as_ref().filter(|_| cause == Cause::SlowHop);
    let (asked, episode) = (&question.filter, episode.as_ref());
    let is_asked = |flow: &FlowKey| asked.selects_flows() && asked.matches_key(flow);
    if let Some(episode) = episode.filter(|_| slowest.is_none()) {
        let own = waits
            .iter()
            .filter(|it| is_asked(&it.flow) && question.covers(it.time) && it.belongs_to(episode));
        slowest = own.max_by_key(|wait| wait.impact()).copied();
    }
    if let Some(wait) = slowest.as_mut().filter(|_| is_rough) {
        let own =
            FlowFilter { node: Some(place.node_id.into()), since: asked.since, ..FlowFilter::of(&wait.flow) };
        let before = (&own, Some(wait.time));
        wait.compare_with(
            &search.events((EventType::HopLatency, &[]), before, Order::Newest, MAX_WAITS)?.items,
        );
    }

    let (drops, elsewhere): (Vec<_>, Vec<_>) =
        case.iter().flat_map(|case| &case.flows.dropped).partition(|(_, it)| it.place.link() == place.link());
    let drop_count = case.as_ref().map_or(0, |case| case.drops);
    let drop_count = elsewhere.iter().fold(drop_count, |count, (_, it)| count.saturating_sub(it.count));
    let flow = (slowest.map(|wait| wait.flow).or(dropped.map(|(flow, _)| flow)))
        .or_else(|| episode?.members().chain(drops.iter().map(|(flow, _)| *flow)).copied().find(is_asked));
    let has_waited =
        |wait: &&Wait| episode.map_or(wait.has_risen, |it| it.is_truncated() && wait.belongs_to(it));
    let listed = episode.iter().flat_map(|episode| &episode.flows).copied();
    let listed = listed.chain(slow_hop.iter().flat_map(|case| case.flows.iter().copied()));
    let listed = listed.chain(waits.iter().filter(has_waited).map(|wait| wait.flow));
    let listed = listed.chain(flow.filter(|_| cause != Cause::Steady));
    let blame = episode.map(|episode| episode.blame.clone()).unwrap_or_default();
    let run = case.as_ref().and_then(|case| case.run.as_ref()).map(|run| run.so_far());
    let root = case
        .clone()
        .filter(|it| it.next_node.is_some() || it.reroute.is_some())
        .map(|it| search.whole(it))
        .transpose()?;
    let root = root.map(|(root, _)| root).filter(|root| case.as_ref().is_some_and(|it| it.id != root.id));
    let delays = slow_hop.and_then(|case| case.delays);
    let drop_reason = case.as_ref().and_then(|case| case.drop_reason.clone());
    let mut answer = Explanation {
        cause,
        place,
        time: slow_hop.map_or(time, |case| case.start),
        duration: (episode.filter(|episode| episode.has_ended).map(|episode| episode.length))
            .or(slow_hop.filter(|case| !case.goes_on()).map(|case| case.last.since(case.start).0)),
        peak: episode.map(|episode| episode.peak),
        event: episode.map(|episode| episode.last_event),
        incident: root.as_ref().or(case.as_ref()).map(|case| case.id),
        episodes: run.as_ref().map(|run| run.count),
        total_time: run.map(|run| run.total_time),
        flow,
        delay: slowest.map(|wait| wait.delay).or(delays.map(|[delay, _]| delay)),
        usual_delay: slowest.and_then(|wait| wait.usual()).or(delays.map(|[_, usual]| usual)),
        drops: drop_count,
        next_step: drop_reason.as_deref().filter(|_| drop_count > 0).map(advice::next_step),
        drop_reason,
        victims: victims(listed, waits.iter().chain(slowest.as_ref()), &drops, &blame),
        names: CauseNames::of(place, &blame, names),
        blame,
        roce: None,
        is_partial: false,
        sentences: Vec::new(),
    };
    let may_omit_victims =
        has_more_waits || episode.is_some_and(|it| it.is_truncated()) || answer.victims.len() == MAX_VICTIMS;
    answer.sentences = sentences::of_explanation(&answer, may_omit_victims, names);
    answer
        .sentences
        .extend(root.filter(|root| root.run.is_some()).map(|root| sentences::of_root(root.place, names)));
    Ok(answer)
}

pub fn victims<'a>(
    listed: impl Iterator<Item = FlowKey>,
    waits: impl Iterator<Item = &'a Wait>,
    drops: &[(&FlowKey, &Drops)],
    blame: &Blame,
) -> Vec<Victim> {
    let mut by_flow: HashMap<_, _> =
        listed.map(|flow| (flow, Victim { flow, delay: None, drops: 0 })).collect();
    by_flow
        .extend(drops.iter().map(|&(&flow, drops)| (flow, Victim { flow, delay: None, drops: drops.count })));
    for wait in waits {
        by_flow.entry(wait.flow).and_modify(|victim| victim.delay = victim.delay.max(Some(wait.delay)));
    }
    let mut victims: Vec<_> = by_flow.into_values().filter(|victim| !blame.names(&victim.flow)).collect();
    victims.sort_by_cached_key(|victim| (Reverse((victim.drops, victim.delay)), victim.flow.to_string()));
    victims.truncate(MAX_VICTIMS);
    victims
}

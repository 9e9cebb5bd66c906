//! Which hop added the delay, in which queue and when, who filled that queue, and who suffered.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use hopscope_model::{
    Blame, Body, Event, EventId, EventType, FlowFilter, FlowKey, LinkKey, Reason, Span, Timestamp,
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::episodes::{self, Episode, MARGIN};
use crate::history::{History, Outcome, Search};
use crate::paths::Paths;
use crate::{Names, Place, sentences};

const MAX_VICTIMS: usize = 100;
/// A hop latency that shows queueing even with no earlier one to compare it with.
const LONG_WAIT: Span = Span::from_micros(50);
/// Outside congestion, what happened at the same place within this time is part of one answer.
const NEARBY: Span = Span::from_secs(1);
/// A live flow's path is exported at least this often, with any usual refresh period.
const PATH_LOOKBACK: Span = Span::from_secs(600);

#[derive(Clone, Debug, Default)]
pub struct Question {
    pub filter: FlowFilter,
    pub until: Option<Timestamp>,
    pub egress_port: Option<u16>,
    pub queue_id: Option<u8>,
    /// The start or the end of an episode.
    pub event: Option<EventId>,
}

impl Question {
    pub fn of(filters: &hopscope_model::Filters, now: Timestamp) -> Self {
        let hopscope_model::Filters { egress_port, queue_id, event, .. } = *filters;
        Self { filter: filters.flow_filter(now), until: filters.until(now), egress_port, queue_id, event }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// A queue was congested.
    Congestion,
    /// A hop's latency rose, and no queue on the flow's way through it was congested.
    SlowHop,
    /// Packets were dropped outside congestion.
    Drops,
    /// Nothing changed, and this is the flow's slowest hop.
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
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(tag = "type", rename = "why")]
#[schemars(rename = "Answer")]
pub struct Explanation {
    pub cause: Cause,
    #[serde(flatten)]
    pub place: Place,
    pub time: Timestamp,
    /// Of congestion that has ended, in nanoseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peak: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<EventId>,
    /// Of the flows asked about, the one that fared worst.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flow: Option<FlowKey>,
    /// Its latency at this hop, in nanoseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay: Option<u64>,
    /// Its lowest there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usual_delay: Option<u64>,
    pub drops: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drop_reason: Option<String>,
    #[serde(flatten)]
    pub blame: Blame,
    /// The worst off first.
    pub victims: Vec<Victim>,
    /// The same in words.
    pub sentences: Vec<String>,
}

/// One thing that happened to a flow.
#[derive(Clone, Copy)]
struct Symptom {
    flow: FlowKey,
    time: Timestamp,
    place: Place,
    /// `None` for a drop.
    delay: Option<u64>,
    usual: Option<u64>,
    has_risen: bool,
    /// A full queue could have caused it.
    suggests_queue: bool,
}

impl Symptom {
    /// A drop is worse than any delay.
    fn impact(&self) -> u64 {
        self.delay.map_or(u64::MAX, |delay| delay - self.usual.unwrap_or(0))
    }

    fn belongs_to(&self, episode: &Episode) -> bool {
        let there = Place::from(episode.queue);
        let same_port = self.place.egress_port == there.egress_port;
        episode.covers(self.time)
            && match self.delay {
                None => {
                    same_port
                        && self.suggests_queue
                        && self.place.queue_id.is_none_or(|id| Some(id) == there.queue_id)
                }
                Some(_) if episode.members().any(|flow| *flow == self.flow) => {
                    same_port || self.place.egress_port.is_none()
                }
                // Otherwise the flow used another of the port's queues, or the episode would list it.
                Some(_) => {
                    let is_outside = !(episode.start..episode.end()).contains(&self.time);
                    same_port
                        && (episode.is_truncated() && self.suggests_queue || is_outside && self.has_risen)
                }
            }
    }
}

struct Candidate<'a> {
    cause: Cause,
    place: Place,
    time: Timestamp,
    episode: Option<&'a Episode>,
    worst: Option<Symptom>,
    /// The same without drops.
    slowest: Option<Symptom>,
}

impl<'a> Candidate<'a> {
    fn of_episode(episode: &'a Episode) -> Self {
        let (place, time) = (episode.queue.into(), episode.start);
        Self { cause: Cause::Congestion, place, time, episode: Some(episode), worst: None, slowest: None }
    }

    fn of_symptom(cause: Cause, symptom: Symptom) -> Self {
        let slowest = symptom.delay.map(|_| symptom);
        Self { cause, place: symptom.place, time: symptom.time, episode: None, worst: Some(symptom), slowest }
    }

    fn add(&mut self, symptom: Symptom) {
        for (known, applies) in [(&mut self.worst, true), (&mut self.slowest, symptom.delay.is_some())] {
            if applies && known.is_none_or(|known| symptom.impact() > known.impact()) {
                *known = Some(symptom);
            }
        }
    }

    /// The question is about delay, so drops outside congestion come after it.
    fn severity(&self) -> impl Ord + use<> {
        let is_delay = matches!(self.cause, Cause::Congestion | Cause::SlowHop);
        let impact = |symptom: Option<Symptom>| symptom.as_ref().map(Symptom::impact);
        let peak = self.episode.map(|episode| episode.peak);
        (is_delay, impact(self.worst), impact(self.slowest), peak, self.time, self.place.node_id)
    }
}

/// The worst first. With no flow filter, the answers are the episodes of congestion.
pub fn why<H: History>(
    history: &mut H,
    question: &Question,
    names: &impl Names,
    limit: usize,
) -> Result<Outcome<Explanation>, H::Error> {
    let (mut search, filter) = (Search::new(history), &question.filter);
    let mut episodes = episodes::find(&mut search, filter, question.until)?;
    if let Some(event) = question.event {
        // The digest is the same in the appliance and in a replay of its incident file. The serial is not.
        episodes.retain(|it| [it.first_event.digest, it.last_event.digest].contains(&event.digest));
    }
    let mut candidates = match filter.selects_flows() {
        true => candidates_of_flows(&episodes, symptoms(&mut search, question)?, filter),
        false => episodes.iter().map(Candidate::of_episode).collect(),
    };
    candidates.retain(|Candidate { place, episode, .. }| {
        question.egress_port.is_none_or(|port| place.egress_port == Some(port))
            && question.queue_id.is_none_or(|id| place.queue_id == Some(id))
            && (question.event.is_none() || episode.is_some())
    });
    candidates.sort_by_key(|candidate| Reverse(candidate.severity()));
    let answers =
        candidates.iter().take(limit).map(|candidate| answer(&mut search, candidate, filter, names));
    let answers = answers.collect::<Result<_, _>>()?;
    Ok(search.outcome(answers, candidates.len(), limit))
}

fn symptoms<H: History>(search: &mut Search<'_, H>, question: &Question) -> Result<Vec<Symptom>, H::Error> {
    let (filter, until) = (&question.filter, question.until);
    let paths = paths(search, filter, until)?;
    let mut symptoms = delays(&search.find(EventType::HopLatency, &[], filter, until)?, &paths);
    symptoms.extend(search.find(EventType::Drop, &[], filter, until)?.iter().filter_map(dropped));
    Ok(symptoms)
}

fn paths<H: History>(
    search: &mut Search<'_, H>,
    filter: &FlowFilter,
    until: Option<Timestamp>,
) -> Result<Paths, H::Error> {
    let earlier = FlowFilter { since: filter.since.map(|since| since - PATH_LOOKBACK), ..filter.clone() };
    Ok(Paths::new(search.find(EventType::FlowPath, &[], &earlier, until)?))
}

fn delays(events: &[Event], paths: &Paths) -> Vec<Symptom> {
    let readings = || {
        events.iter().filter_map(|event| match event.body {
            Body::HopLatency { flow, node_id, hop, reading, .. } => {
                Some((event, flow, node_id, hop, reading))
            }
            _ => None,
        })
    };
    let mut lowest = HashMap::new();
    for (_, flow, node_id, _, reading) in readings() {
        let low = lowest.entry((flow, node_id)).or_insert(u64::MAX);
        *low = reading.value.min(*low).min(reading.previous.unwrap_or(u64::MAX));
    }
    let symptoms = readings().map(|(event, flow, node_id, hop, reading)| {
        let has_risen = event.reason == Reason::Change && reading.previous < Some(reading.value);
        Symptom {
            flow,
            time: event.time,
            place: Place::new(paths.link(&flow, node_id, hop, event.time), None),
            delay: Some(reading.value),
            usual: lowest.get(&(flow, node_id)).copied().filter(|lowest| *lowest < reading.value),
            has_risen,
            suggests_queue: has_risen || reading.value >= LONG_WAIT.0,
        }
    });
    symptoms.collect()
}

fn dropped(event: &Event) -> Option<Symptom> {
    let (flow, link) = (*event.body.flow()?, event.body.link()?);
    let place = Place::new(link, event.body.queue().map(|queue| queue.queue_id()));
    Some(Symptom {
        flow,
        time: event.time,
        place,
        delay: None,
        usual: None,
        has_risen: false,
        suggests_queue: episodes::may_be_overflow(event),
    })
}

fn candidates_of_flows<'a>(
    episodes: &'a [Episode],
    symptoms: Vec<Symptom>,
    filter: &FlowFilter,
) -> Vec<Candidate<'a>> {
    let mut by_node = HashMap::<_, Vec<_>>::new();
    for (at, episode) in episodes.iter().enumerate() {
        by_node.entry(episode.queue.link().node_id()).or_default().push(at);
    }
    let mut congested: Vec<_> = episodes.iter().map(Candidate::of_episode).collect();
    let (mut others, mut slowest) = (BTreeMap::new(), None::<Symptom>);
    for symptom in symptoms {
        let here = by_node.get(&symptom.place.node_id).into_iter().flatten().copied();
        // Of two episodes that follow each other closely, the one that had begun.
        let nearest = here.filter(|at| symptom.belongs_to(&episodes[*at])).min_by_key(|at| {
            episodes[*at].start.since(symptom.time).max(symptom.time.since(episodes[*at].end()))
        });
        match (nearest, symptom.delay) {
            (Some(at), _) => congested[at].add(symptom),
            (None, Some(_)) if !symptom.has_risen => {
                slowest = slowest.filter(|known| known.delay > symptom.delay).or(Some(symptom))
            }
            (None, delay) => {
                let cause = if delay.is_some() { Cause::SlowHop } else { Cause::Drops };
                let new = Candidate::of_symptom(cause, symptom);
                let known = others.entry((symptom.place.node_id, delay.is_some()));
                known.and_modify(|known: &mut Candidate<'_>| known.add(symptom)).or_insert(new);
            }
        }
    }
    let lists_flow = |episode: &Episode| episode.members().any(|flow| filter.matches_key(flow));
    congested.retain(|candidate| candidate.worst.is_some() || candidate.episode.is_some_and(lists_flow));
    let worst_of_each =
        others.into_values().filter_map(|it| Some(Candidate::of_symptom(it.cause, it.worst?)));
    congested.extend(worst_of_each);
    if congested.is_empty() {
        congested.extend(slowest.map(|symptom| Candidate::of_symptom(Cause::Steady, symptom)));
    }
    congested
}

fn answer<H: History>(
    search: &mut Search<'_, H>,
    candidate: &Candidate<'_>,
    asked: &FlowFilter,
    names: &impl Names,
) -> Result<Explanation, H::Error> {
    let Candidate { cause, place, time, episode, worst, slowest } = *candidate;
    let (since, until) =
        episode.map_or((time - NEARBY, time + NEARBY), |it| (time - MARGIN, it.end() + MARGIN));
    let there = FlowFilter { node: Some(place.node_id), since: Some(since), ..FlowFilter::default() };
    let until = Some(until).filter(|until| *until != Timestamp::NEVER);
    let mut find =
        |kind, applies| if applies { search.find(kind, &[], &there, until) } else { Ok(Vec::new()) };
    let mut drops = find(EventType::Drop, matches!(cause, Cause::Congestion | Cause::Drops))?;
    drops.retain(|event| {
        event.body.link() == Some(LinkKey::new(place.node_id, place.egress_port))
            && dropped(event).is_some_and(|drop| episode.is_none_or(|episode| drop.belongs_to(episode)))
    });
    let latencies = find(EventType::HopLatency, matches!(cause, Cause::Congestion | Cause::SlowHop))?;
    // Only its path tells whether a flow that the episode does not list used this port.
    let is_truncated = episode.is_some_and(Episode::is_truncated);
    let paths = if is_truncated { paths(search, &there, until)? } else { Paths::new(Vec::new()) };
    let latencies = delays(&latencies, &paths);

    let blame = episode.map(|episode| episode.blame.clone()).unwrap_or_default();
    let listed: Vec<_> = match episode {
        Some(episode) => {
            let waited = latencies.iter().filter(|it| is_truncated && it.belongs_to(episode));
            episode.flows.iter().copied().chain(waited.map(|it| it.flow)).collect()
        }
        None => latencies.iter().filter(|it| it.has_risen).map(|it| it.flow).collect(),
    };
    let subject = slowest.or(worst);
    let flow = subject.map(|it| it.flow).or_else(|| {
        episode?.members().find(|flow| asked.selects_flows() && asked.matches_key(flow)).copied()
    });
    let listed = listed.into_iter().chain(flow.filter(|_| cause != Cause::Steady));
    let mut answer = Explanation {
        cause,
        place,
        time,
        duration: episode.and_then(|episode| episode.duration).map(|duration| duration.0),
        peak: episode.map(|episode| episode.peak),
        event: episode.map(|episode| episode.last_event),
        flow,
        delay: subject.and_then(|it| it.delay),
        usual_delay: subject.and_then(|it| it.usual),
        drops: drops.len() as u64,
        drop_reason: drops.first().and_then(drop_reason),
        victims: victims(listed, &latencies, &drops, &blame),
        blame,
        sentences: Vec::new(),
    };
    let may_omit_victims = is_truncated || answer.victims.len() == MAX_VICTIMS;
    answer.sentences = sentences::of_explanation(&answer, may_omit_victims, names);
    Ok(answer)
}

pub(crate) fn drop_reason(event: &Event) -> Option<String> {
    if let Body::Drop { name, .. } = &event.body { Some(name.clone()) } else { None }
}

fn victims(
    listed: impl Iterator<Item = FlowKey>,
    latencies: &[Symptom],
    drops: &[Event],
    blame: &Blame,
) -> Vec<Victim> {
    let unaffected = |flow| Victim { flow, delay: None, drops: 0 };
    let mut by_flow: HashMap<_, _> = listed.map(|flow| (flow, unaffected(flow))).collect();
    for flow in drops.iter().filter_map(|event| event.body.flow()) {
        by_flow.entry(*flow).or_insert(unaffected(*flow)).drops += 1;
    }
    for latency in latencies {
        by_flow.entry(latency.flow).and_modify(|victim| victim.delay = victim.delay.max(latency.delay));
    }
    let mut victims: Vec<_> = by_flow.into_values().filter(|victim| !blame.names(&victim.flow)).collect();
    victims.sort_by_cached_key(|victim| (Reverse((victim.drops, victim.delay)), victim.flow.to_string()));
    victims.truncate(MAX_VICTIMS);
    victims
}

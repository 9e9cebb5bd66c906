//! What ECN marks, congestion notifications, NAKs, retransmissions and PFC pauses add to the answers of `why`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

use hopscope_model::{
    Body, Counted, EventType, FlowCounts, FlowFilter, FlowKey, MAX_MARKING_QUEUES, Mac, Marks, PausePort,
    Span, Timestamp,
};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Serialize;

use crate::search::Search;
use crate::sentences::{place, plural};
use crate::{Cause, Explanation, History, Names, Order, Place, Question, blame};

const MAX_EVENTS: usize = 5000;
/// An event comes at the end of its period, which is at most this long with any usual `detect.refresh`.
const LONGEST_PERIOD: Span = Span::from_secs(60);
/// A sender is told of congestion and loss this soon after them.
const REACTION: Span = Span::from_millis(100);

/// RoCEv2's signs of trouble, in the periods that overlap an answer. A count of 0 means that none was reported.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct RoceEvidence {
    /// Of the answer's queue pair.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pair: Option<PairEvidence>,
    /// NAKs to the flow's source from its destination, which may be for another queue pair between them.
    pub unmatched_naks: u64,
    /// Congestion notifications, likewise.
    pub unmatched_cnps: u64,
    /// The packets of all flows that the answer's queue marked.
    pub ecn_marked: u64,
    /// The pause frames that stopped the answer's port.
    pub pauses_received: u64,
    /// The pause frames by which the answer's switch stopped its neighbours.
    pub pauses_sent: u64,
}

/// The sum of one queue pair's `roce` events.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct PairEvidence {
    pub flow: FlowKey,
    pub since: Timestamp,
    pub until: Timestamp,
    #[serde(flatten)]
    pub counts: FlowCounts,
    /// The queues that are known to have marked it, the one with the most marks first.
    pub marks: Vec<Marks>,
}

type Period = (Timestamp, Timestamp);

fn find<H: History>(
    search: &mut Search<'_, H>,
    kind: EventType,
    filter: FlowFilter,
    (since, until): Period,
) -> Result<Vec<(Period, Counted)>, H::Error> {
    let (filter, last) = (FlowFilter { since: Some(since), ..filter }, until + LONGEST_PERIOD);
    let last = Some(last).filter(|last| *last != Timestamp::NEVER);
    let found = search.events((kind, &[]), (&filter, last), Order::Newest, MAX_EVENTS)?;
    search.is_partial |= found.more > 0;
    let counted = found.items.into_iter().filter_map(|event| match event.body {
        Body::Counts(counts) => Some(((event.time - counts.duration, event.time), counts.of)),
        _ => None,
    });
    Ok(counted.filter(|((start, _), _)| *start <= until).collect())
}

fn by_pair(events: Vec<(Period, Counted)>) -> IndexMap<FlowKey, PairEvidence> {
    let mut pairs = IndexMap::new();
    for ((since, until), counted) in events {
        let Counted::Flow { flow, counts, marks } = counted else { continue };
        let sum = pairs.entry(flow.queue_pair()).or_insert(PairEvidence {
            flow,
            since,
            until,
            ..Default::default()
        });
        (sum.since, sum.until, sum.counts) =
            (sum.since.min(since), sum.until.max(until), sum.counts.plus(counts));
        for more in marks {
            match sum.marks.iter_mut().find(|known| known.queue() == more.queue()) {
                Some(known) => known.ecn_marked = known.ecn_marked.saturating_add(more.ecn_marked),
                None => sum.marks.push(more),
            }
        }
    }
    pairs.values_mut().for_each(|sum| sum.marks.sort_by_key(|marks| Reverse(marks.ecn_marked)));
    pairs
}

fn between(source: IpAddr, destination: IpAddr) -> FlowFilter {
    FlowFilter { src_ip: Some(source.into()), dst_ip: Some(destination.into()), ..FlowFilter::default() }
}

fn place_of(marks: &Marks) -> Place {
    Place::new(marks.queue().link(), marks.queue_id)
}

/// Adds the evidence to each answer. Where nothing else went wrong, marks or pauses become the answer.
pub fn add_to<H: History>(
    answers: &mut Vec<Explanation>,
    search: &mut Search<'_, H>,
    question: &Question,
    names: &impl Names,
) -> Result<(), H::Error> {
    let asked = (question.filter.since.unwrap_or_default(), question.until.unwrap_or(Timestamp::NEVER));
    let mut troubled = None;
    if question.event.is_none() && answers.iter().all(|answer| answer.cause == Cause::Steady) {
        let own;
        (troubled, own) = worst(search, question, asked)?;
        if let Some(own) = own {
            *answers =
                vec![Explanation { names: crate::CauseNames::of(own.place, &own.blame, names), ..own }];
        }
    }
    for answer in answers {
        let period = match (answer.cause, answer.duration) {
            (Cause::Congestion, Some(duration)) => (answer.time, answer.time + Span(duration) + REACTION),
            (Cause::Congestion, None) => (answer.time, asked.1),
            (Cause::SlowHop | Cause::Drops, _) => (answer.time, answer.time + REACTION),
            (Cause::Steady | Cause::EcnMarks | Cause::PfcPauses, _) => asked,
        };
        let flow = troubled.or(answer.flow).filter(FlowKey::is_roce);
        let (evidence, unplaced) = gather(search, flow, answer.place, period)?;
        let lines = sentences(&evidence, &unplaced, answer, names);
        // Before the blame, and before the sentence that leads the list of victims.
        let blame = blame::lines(&answer.blame, &answer.names, answer.duration.is_some());
        let is_behind = |line: &String| blame.first() == Some(line) || line.ends_with(':');
        let at = answer.sentences.iter().position(is_behind).unwrap_or(answer.sentences.len());
        answer.sentences.splice(at..at, lines);
        answer.roce = Some(evidence).filter(|evidence| *evidence != RoceEvidence::default());
    }
    Ok(())
}

/// Of the flows asked about, the one with the most trouble, and an answer if its place is known. With no flow asked
/// about, the queue that marked most, or else the port that was paused most.
fn worst<H: History>(
    search: &mut Search<'_, H>,
    question: &Question,
    period: Period,
) -> Result<(Option<FlowKey>, Option<Explanation>), H::Error> {
    let is_asked = |place: &Place| {
        question.lookup(Order::Newest, 0).admits(*place)
            && question.filter.holds_for_node(|node| node == place.node_id)
    };
    if question.filter.selects_flows() {
        let trouble = |it: FlowCounts| {
            [it.ecn_marked, it.retransmissions, it.naks, it.cnps].into_iter().fold(0, u64::saturating_add)
        };
        let pairs = by_pair(find(search, EventType::Roce, question.filter.clone(), period)?);
        let Some(pair) =
            pairs.values().filter(|pair| trouble(pair.counts) > 0).max_by_key(|pair| trouble(pair.counts))
        else {
            return Ok((None, None));
        };
        let (flow, time) = (Some(pair.flow), pair.since);
        let answer = |place| Explanation { cause: Cause::EcnMarks, place, time, flow, ..Default::default() };
        return Ok((flow, pair.marks.iter().map(place_of).find(is_asked).map(answer)));
    }
    for (kind, cause) in [(EventType::EcnMarks, Cause::EcnMarks), (EventType::PfcPause, Cause::PfcPauses)] {
        let mut places = BTreeMap::new();
        for ((start, _), counted) in find(search, kind, question.filter.clone(), period)? {
            let (place, count) = match counted {
                Counted::Marks(marks) => (place_of(&marks), marks.ecn_marked),
                Counted::Pauses { port: PausePort::Received(link), pauses, .. } => (link.into(), pauses),
                _ => continue,
            };
            let (sum, first) = places.entry(place).or_insert((0_u64, start));
            (*sum, *first) = (sum.saturating_add(count), start.min(*first));
        }
        if let Some((place, (_, time))) =
            places.into_iter().filter(|(place, _)| is_asked(place)).max_by_key(|(_, it)| *it)
        {
            return Ok((None, Some(Explanation { cause, place, time, ..Default::default() })));
        }
    }
    Ok((None, None))
}

/// Also gives the pauses whose port is not known, by the address that sent them.
fn gather<H: History>(
    search: &mut Search<'_, H>,
    flow: Option<FlowKey>,
    place: Place,
    period: Period,
) -> Result<(RoceEvidence, IndexMap<Mac, u64>), H::Error> {
    let (mut evidence, mut unplaced) = (RoceEvidence::default(), IndexMap::new());
    if let Some(flow) = flow {
        let (source, destination) = (flow.src_ip(), flow.dst_ip());
        let own = FlowFilter { qp: Some(flow.qp().unwrap_or(0)), ..between(source, destination) };
        evidence.pair = by_pair(find(search, EventType::Roce, own, period)?).swap_remove(&flow.queue_pair());
        let back = by_pair(find(search, EventType::Roce, between(destination, source), period)?);
        let back = back.values().fold(FlowCounts::default(), |sum, pair| sum.plus(pair.counts));
        (evidence.unmatched_naks, evidence.unmatched_cnps) = (back.unmatched_naks, back.unmatched_cnps);
    }
    let at_node = FlowFilter { node: Some(place.node_id.into()), ..FlowFilter::default() };
    let marks = find(search, EventType::EcnMarks, at_node, period)?;
    // Those without a port have no node to ask for.
    for (_, counted) in
        marks.into_iter().chain(find(search, EventType::PfcPause, FlowFilter::default(), period)?)
    {
        let is_here = |link| place.link() == link;
        let (sum, count) = match counted {
            Counted::Marks(marks)
                if is_here(marks.queue().link())
                    && place.queue_id.is_none_or(|id| marks.queue_id == Some(id)) =>
            {
                (&mut evidence.ecn_marked, marks.ecn_marked)
            }
            Counted::Pauses { port, pauses, .. } => match port {
                PausePort::Received(link) if is_here(link) => (&mut evidence.pauses_received, pauses),
                PausePort::Sent(link) if link.node_id() == place.node_id => {
                    (&mut evidence.pauses_sent, pauses)
                }
                PausePort::SentBy(mac) => (unplaced.entry(mac).or_default(), pauses),
                _ => continue,
            },
            _ => continue,
        };
        *sum = sum.saturating_add(count);
    }
    Ok((evidence, unplaced))
}

fn percent(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole.max(part).max(1) as f64 {
        ..1.0 => "under 1%".to_owned(),
        share => format!("{share:.0}%"),
    }
}

fn of_pair(pair: &PairEvidence, subject: Option<FlowKey>, names: &impl Names) -> Vec<String> {
    let PairEvidence { flow, since, until, counts, marks } = pair;
    let whose = if subject.map(FlowKey::queue_pair) == Some(flow.queue_pair()) {
        "this pair".to_owned()
    } else {
        flow.to_string()
    };
    let share = |marked| percent(marked, counts.packets);
    let mut lines =
        vec![format!("From {since} to {until}, {whose} had {}.", plural(counts.packets, "reported packet"))];
    let notifications = plural(counts.cnps, "congestion notification");
    let slowed = if counts.cnps == 0 {
        String::new()
    } else {
        format!(", and its sender was slowed by {notifications}")
    };
    let listed = &marks[..marks.len().min(MAX_MARKING_QUEUES)];
    let rest = listed.iter().fold(counts.ecn_marked, |rest, it| rest.saturating_sub(it.ecn_marked));
    match listed.split_first() {
        Some((most, others)) => {
            let at = |marks| place(place_of(marks), names);
            lines.push(format!("At {} marked {} of this pair's packets{slowed}.", with_comma(most, names), share(most.ecn_marked)));
            lines.extend(others.iter().map(|it| format!("In addition, {} were marked at {}.", share(it.ecn_marked), at(it))));
            let unknown = if listed.len() < MAX_MARKING_QUEUES { "where the reports do not show" } else { "elsewhere" };
            lines.extend((rest > 0).then(|| format!("In addition, {} were marked {unknown}.", share(rest))));
        }
        None if rest > 0 => lines.push(format!(
            "ECN marked {} of this pair's packets{slowed}. The reports do not show which queue did it.",
            share(rest)
        )),
        None if counts.cnps > 0 => lines.push(format!(
            "Its sender was slowed by {notifications}. No report shows a mark, as when the last switch reports a packet \
             before it marks it."
        )),
        None => {}
    }
    if counts.naks > 0 {
        let naks = plural(counts.naks, "NAK");
        lines.push(match counts.sequence_naks {
            0 => format!("Its receiver sent {naks} because it was not ready or refused a request."),
            all if all == counts.naks => {
                format!("Its receiver sent {naks} for packets that were lost or late.")
            }
            some => format!("Its receiver sent {naks}, {some} of them for packets that were lost or late."),
        });
    }
    if counts.retransmissions > 0 {
        lines.push(format!("Its sender sent at least {} again.", plural(counts.retransmissions, "packet")));
    }
    lines
}

/// Such as `node 2 port 7, queue 3`, which can stand before a verb.
fn with_comma(marks: &Marks, names: &impl Names) -> String {
    let queue = marks.queue_id.map_or("a queue".to_owned(), |id| format!("queue {id}"));
    format!("{}, {queue}", place(marks.queue().link().into(), names))
}

fn sentences(
    evidence: &RoceEvidence,
    unplaced: &IndexMap<Mac, u64>,
    answer: &Explanation,
    names: &impl Names,
) -> Vec<String> {
    let (mut lines, at) = (Vec::new(), place(answer.place, names));
    lines.extend(match (answer.cause, answer.flow) {
        (Cause::EcnMarks, Some(flow)) => Some(format!("{flow} was marked by ECN at {at}.")),
        (Cause::EcnMarks, None) => Some(format!("No queue was congested, but {at} marked packets by ECN.")),
        (Cause::PfcPauses, _) => Some(format!("No queue was congested, but {at} was paused.")),
        _ => None,
    });
    lines.extend(evidence.pair.iter().flat_map(|pair| of_pair(pair, answer.flow, names)));
    for (count, noun) in
        [(evidence.unmatched_cnps, "congestion notification"), (evidence.unmatched_naks, "NAK")]
    {
        lines.extend((count > 0).then(|| {
            format!(
                "Its source got {} from its destination, and the reports do not show for which queue pair.",
                plural(count, noun)
            )
        }));
    }
    let own =
        evidence.pair.iter().flat_map(|pair| &pair.marks).map(|marks| marks.ecn_marked).max().unwrap_or(0);
    if evidence.ecn_marked > own {
        lines.push(format!(
            "In all, {at} marked {} about then.",
            plural(evidence.ecn_marked, "reported packet")
        ));
    }
    let frames = |count| plural(count, "PFC pause frame");
    if evidence.pauses_received > 0 {
        lines.push(format!(
            "The far end of {} stopped it with {}, so look for the cause beyond that port.",
            place(answer.place.link().into(), names),
            frames(evidence.pauses_received)
        ));
    }
    if evidence.pauses_sent > 0 {
        lines.push(format!(
            "The switch at {at} stopped its neighbours with {}.",
            frames(evidence.pauses_sent)
        ));
    }
    if let Some((mac, most)) =
        unplaced.iter().max_by_key(|(_, pauses)| **pauses).filter(|_| answer.cause != Cause::Steady)
    {
        lines.push(format!("About then, {mac} sent {}. No report says on which port.", frames(*most)));
    }
    lines
}

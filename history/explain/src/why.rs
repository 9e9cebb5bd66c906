//! Finds the worst that happened to some flows, or at some place.
//!
//! Each lookup asks for the worst first and has a limit, so the work does not grow with the period or the filter.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use hopscope_model::{EventType, FlowFilter, FlowKey, Reason, Span, Timestamp};

use crate::answer::answer;
use crate::case::Case;
use crate::coverage::Observed;
use crate::episodes::{Episode, MARGIN};
use crate::flows::Drops;
use crate::loss::Loss;
use crate::search::Search;
use crate::silence::Silence;
use crate::symptoms::{self, LONG_WAIT, Wait};
use crate::usual::MAX_SLOW_HOPS;
use crate::{
    Cause, Explanation, History, IncidentId, IncidentKind, Lookup, Names, Order, Outcome, Place, Question,
    RecordKind, Severity, Sort, SortKey, sentences,
};

/// Of the latencies that one lookup reads.
pub const MAX_WAITS: usize = 2000;
/// Latencies at one node within this time share a lookup of episodes.
const SLOT: Span = Span::from_millis(250);
/// How many slots and incidents are looked at, beyond one for each answer.
const SPARE_SLOTS: usize = 256;
const SPARE_INCIDENTS: usize = 32;
/// A lost packet counts as this much delay: the least that noticing the loss and sending again usually takes.
const LOSS: Span = Span::from_millis(10);
/// The first answer tells of this many others.
const ALSO: usize = 3;
const MOST_DROPS: Sort = Sort { key: SortKey::Drops, is_ascending: false };

/// What may become an answer.
pub struct Candidate {
    pub cause: Cause,
    pub place: Place,
    pub time: Timestamp,
    pub episode: Option<Episode>,
    pub case: Option<Case>,
    /// The first of the flows asked about to lose a packet there.
    pub dropped: Option<(FlowKey, Drops)>,
    /// What they lost there in the period.
    pub lost: Loss,
    pub slowest: Option<Wait>,
}

impl Candidate {
    fn new(cause: Cause, place: Place, time: Timestamp) -> Self {
        Self {
            cause,
            place,
            time,
            episode: None,
            case: None,
            dropped: None,
            lost: Loss::default(),
            slowest: None,
        }
    }

    /// Of a slow hop or of drops.
    pub fn of_case(case: Case) -> Self {
        let cause = if case.kind == IncidentKind::SlowHop { Cause::SlowHop } else { Cause::Drops };
        let place = case.flows.dropped.first().map_or(case.place, |(_, drops)| drops.place);
        let new = Self::new(cause, place, case.start);
        Self { case: Some(case), ..new }
    }

    pub fn of_episode(episode: Episode) -> Self {
        Self { episode: Some(episode.clone()), ..Self::new(Cause::Congestion, episode.place, episode.start) }
    }

    fn of_wait(cause: Cause, wait: Wait) -> Self {
        Self { slowest: Some(wait), ..Self::new(cause, wait.place, wait.time) }
    }

    fn incident(&self) -> Option<IncidentId> {
        self.case.as_ref().map(|case| case.id)
    }

    /// A slow switch delays all of its ports.
    fn is_at(&self, places: &Lookup) -> bool {
        let is_switch =
            self.slowest.is_none() && self.case.as_ref().is_some_and(|it| it.kind == IncidentKind::SlowHop);
        places.admits(self.place) || (is_switch && places.filter.node.is_some())
    }

    /// The most harm comes first.
    fn rank(&self) -> impl Ord + use<> {
        let delay =
            self.slowest.map(|it| it.impact()).or(self.case.as_ref().and_then(|it| Some(it.delays?[0])));
        let harm = LOSS.times(self.lost.packets).0.saturating_add(delay.unwrap_or(0));
        (harm, self.episode.as_ref().map(|it| it.peak), self.time, self.place.node_id)
    }
}

/// Each has one answer at most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Incident(IncidentId),
    Node(u32),
}

#[derive(Default)]
struct Candidates {
    by_subject: BTreeMap<Subject, Candidate>,
    /// The slowest hop at which nothing changed.
    steady: Option<Wait>,
    /// No latency that was passed over is higher.
    floor: Option<u64>,
    /// Incidents that match, and were not read.
    more: usize,
}

/// The worst first. With no flow filter, the answers are the deepest episodes of congestion, one for each incident,
/// and if there are none, slow hops and drops. Otherwise the first answer mentions those that did harm.
pub fn why<H: History>(
    history: &mut H,
    question: &Question,
    names: &impl Names,
    limit: usize,
) -> Result<Outcome<Explanation>, H::Error> {
    let (mut search, mut found) = (Search::new(history), Candidates::default());
    let is_about_flows = question.filter.selects_flows();
    if let Some(event) = question.event {
        // The digest is the same in the appliance and in a replay of its incident file. The serial is not.
        let filter =
            FlowFilter { node: question.filter.node, since: question.filter.since, ..FlowFilter::default() };
        let (kind, id) = (RecordKind::Episode, Some(event.digest));
        for episode in
            search.episodes(&[Lookup { kind, id, filter, ..question.lookup(Order::Newest, 1) }])?.concat()
        {
            found.by_subject.insert(Subject::Incident(episode.incident), Candidate::of_episode(episode));
        }
    } else {
        if is_about_flows {
            found.add_waits(&mut search, question, limit.saturating_add(SPARE_SLOTS))?;
        }
        found.add_incidents(&mut search, question, limit.saturating_add(SPARE_INCIDENTS))?;
    }
    let mut harmful: Vec<Candidate> = Vec::new();
    if !is_about_flows && question.event.is_none() {
        let mut others = Candidates::default();
        others.add_uncongested(&mut search, question, limit.saturating_add(ALSO))?;
        if found.by_subject.is_empty() {
            found.more += others.more;
            found.by_subject = others.by_subject;
        } else {
            harmful.extend(others.by_subject.into_values());
            harmful.retain(|it| it.case.as_ref().is_some_and(|case| case.severity() > Severity::Info));
        }
    }
    let mut candidates = Vec::from_iter(found.by_subject.into_values());
    let episode = candidates.first().and_then(|it| it.episode.as_ref()).filter(|_| question.event.is_some());
    let observed = match episode
        .map(|it| (FlowFilter { since: Some(it.start), ..FlowFilter::default() }, it.end()))
    {
        Some((filter, end)) => Observed::of(search.history, &Question { until: Some(end), ..filter.into() })?,
        None => Observed::of(search.history, question)?,
    };
    // A latency stands until its flow expires, also through a period in which the flow was not reported.
    let is_latency_alone = |it: &Candidate| it.cause == Cause::SlowHop && it.lost.packets == 0;
    let is_in_doubt = (is_about_flows && question.filter.since.is_some() && question.event.is_none())
        && (candidates.is_empty() || candidates.iter().any(is_latency_alone));
    let silence =
        if is_in_doubt { Silence::of(search.history, question, &observed)? } else { Silence::default() };
    if silence.is_total {
        candidates.retain(|it| !is_latency_alone(it));
    } else if candidates.is_empty() && !observed.is_blind {
        // A latency that creeps has no one rise.
        let cause = |wait: &Wait| if wait.is_far_above_usual() { Cause::SlowHop } else { Cause::Steady };
        candidates.extend(found.steady.map(|wait| Candidate::of_wait(cause(&wait), wait)));
    }
    let places = question.lookup(Order::Newest, 0);
    candidates.retain(|candidate| candidate.is_at(&places));
    candidates.sort_by_key(|candidate| Reverse(candidate.rank()));
    let more = candidates.len().saturating_sub(limit).saturating_add(found.more);
    let worst = candidates.first().and_then(Candidate::incident);
    harmful.retain(|it| it.is_at(&places) && it.incident() != worst);
    harmful.sort_by_key(|candidate| Reverse(candidate.rank()));
    let is_untold = |it: &&Candidate| harmful.iter().all(|told| told.incident() != it.incident());
    let others = harmful.iter().chain(candidates.iter().skip(1).filter(is_untold));
    let also = sentences::of_others(others.take(ALSO), names);
    candidates.truncate(limit);
    // What was passed over matters only if it could have been among the answers.
    if let Some(floor) = found.floor {
        let is_above = |it: &&Candidate| {
            LOSS.times(it.lost.packets).0 >= floor || it.slowest.is_some_and(|wait| wait.delay >= floor)
        };
        search.is_partial |= candidates.iter().filter(is_above).count() < limit;
    }
    let asked = (question, found.floor.is_some() || question.event.is_some());
    let answers = candidates.into_iter().map(|candidate| answer(&mut search, candidate, asked, names));
    let mut items = answers.collect::<Result<Vec<_>, _>>()?;
    items.retain(|answer| answer.flow.is_some() || !is_about_flows);
    crate::roce::add_to(&mut items, &mut search, question, names)?;
    items.iter_mut().take(1).for_each(|first| first.sentences.extend(also.clone()));
    for answer in items.iter_mut().filter(|it| it.cause == Cause::Steady) {
        answer.sentences.extend(silence.sentence.clone());
    }
    // Without a period, every restart would change the answers about all that came before it.
    let has_period = question.filter.since.or(question.until).is_some();
    for answer in items.iter_mut().filter(|_| has_period && observed.is_partial()) {
        answer.is_partial = true;
        answer.sentences.extend(observed.sentences.iter().cloned());
    }
    let absence = "no congestion, slow hop or drop matches";
    let mut verdict = None;
    if items.is_empty() {
        let silence = if is_in_doubt { silence } else { Silence::of(search.history, question, &observed)? };
        let may_have_rise = !is_about_flows && question.event.is_none() && !observed.is_blind;
        let rise = if may_have_rise { worst_rise(&mut search, question)? } else { None };
        verdict = Some(match rise.filter(|_| !silence.is_total) {
            Some(wait) => sentences::of_lone_rise(&wait, names),
            None => search.verdict(question, &observed, silence, absence)?,
        });
    }
    Ok(observed.outcome(items, more, search.is_partial || search.may_lack_parts, verdict))
}

/// Of any flow. One port can be slow without an incident, and then something was wrong all the same.
fn worst_rise<H: History>(search: &mut Search<'_, H>, question: &Question) -> Result<Option<Wait>, H::Error> {
    let (mut found, was_partial) = (Candidates::default(), search.is_partial);
    found.add_waits(search, question, SPARE_SLOTS)?;
    // Latencies are kept for less long than the incidents that were asked about.
    search.is_partial = was_partial;
    let places = question.lookup(Order::Newest, 0);
    let waits = found.by_subject.into_values().filter_map(|candidate| candidate.slowest).chain(found.steady);
    Ok(waits.filter(|wait| wait.is_far_above_usual() && places.admits(wait.place)).max_by_key(Wait::impact))
}

impl Candidates {
    fn read_waits<H: History>(
        &mut self,
        search: &mut Search<'_, H>,
        question: &Question,
    ) -> Result<Vec<Wait>, H::Error> {
        let mut highest = |reasons| {
            let asked = (&question.filter, question.until);
            search.events((EventType::HopLatency, reasons), asked, Order::Highest, MAX_WAITS)
        };
        // Apart, so that a hop that is always slow does not hide one that became so.
        let changes = highest(&[Reason::Change])?;
        let others =
            highest(if changes.more > 0 { &[Reason::New] } else { &[Reason::New, Reason::Refresh] })?;
        for (found, least) in [(&changes, 0), (&others, LONG_WAIT.0)] {
            let last = found.items.last().filter(|_| found.more > 0).and_then(|event| event.body.reading());
            self.floor = self.floor.max(last.map(|reading| reading.value).filter(|value| *value >= least));
        }
        let mut waits = Wait::among(changes.items.iter().chain(&others.items));
        search.compare_with_usual(&mut waits, question)?;
        waits.sort_by_key(|wait| (Reverse((wait.suggests_queue(), wait.impact())), wait.time));
        Ok(waits)
    }

    /// Gives each of the highest latencies to the episode that explains it, or else to its node.
    fn add_waits<H: History>(
        &mut self,
        search: &mut Search<'_, H>,
        question: &Question,
        slots: usize,
    ) -> Result<(), H::Error> {
        let (mut waits, mut periods) = (self.read_waits(search, question)?, indexmap::IndexMap::new());
        let slot = |wait: &Wait| (wait.place.node_id, wait.time.0 / SLOT.0);
        waits.retain(|wait| {
            let has_room = periods.len() < slots || periods.contains_key(&slot(wait));
            if has_room {
                let (since, until) = periods.entry(slot(wait)).or_insert((wait.time, wait.time));
                (*since, *until) = (wait.time.min(*since), wait.time.max(*until));
            } else if wait.suggests_queue() {
                self.floor = self.floor.max(Some(wait.delay));
            }
            has_room
        });
        symptoms::locate(search.history, &mut waits)?;
        let lookups = periods.iter().map(|(&(node_id, _), &(since, until))| {
            let node = Place { node_id, ..Place::default() };
            Lookup::at(RecordKind::Episode, node, (since - MARGIN, until + MARGIN), MAX_WAITS)
        });
        let episodes = search.episodes(&Vec::from_iter(lookups))?;
        let places = question.lookup(Order::Newest, 0);
        let rises = || waits.iter().filter(|wait| wait.has_risen).map(|wait| wait.time);
        let slow_hops = match rises().min().zip(rises().max()) {
            Some(period) => search.slow_hops(question.filter.node, period)?,
            None => Vec::new(),
        };
        for wait in waits {
            let near =
                periods.get_index_of(&slot(&wait)).and_then(|at| episodes.get(at)).into_iter().flatten();
            // Of two episodes that follow each other closely, the one that had begun.
            let nearest = (near.filter(|episode| wait.belongs_to(episode)))
                .min_by_key(|it| (it.start.since(wait.time).max(wait.time.since(it.end())), it.start));
            // The worst come first, so the first for a subject stays.
            match nearest {
                // It is the flow's last word from before the period.
                Some(episode) if !question.filter.matches_time(episode.period().1) => {}
                Some(episode) => {
                    let new = || Candidate { slowest: Some(wait), ..Candidate::of_episode(episode.clone()) };
                    self.by_subject.entry(Subject::Incident(episode.incident)).or_insert_with(new);
                }
                None if wait.has_risen && places.admits(wait.place) => {
                    let new = || Candidate::of_wait(Cause::SlowHop, wait);
                    let subject = match slow_hops.iter().find(|case| wait.is_during(case)) {
                        Some(case) => Subject::Incident(case.id),
                        None => Subject::Node(wait.place.node_id),
                    };
                    self.by_subject.entry(subject).or_insert_with(new);
                }
                None if wait.has_risen => {}
                None => self.steady = self.steady.filter(|known| known.delay >= wait.delay).or(Some(wait)),
            }
        }
        Ok(())
    }

    fn add_uncongested<H: History>(
        &mut self,
        search: &mut Search<'_, H>,
        question: &Question,
        limit: usize,
    ) -> Result<(), H::Error> {
        let asked = question.lookup(Order::Newest, limit);
        // No lookup sorts by delay, and the newest need not be the worst.
        let mut slow_hops =
            Lookup { kinds: vec![IncidentKind::SlowHop], limit: limit.max(MAX_SLOW_HOPS), ..asked.clone() };
        if question.filter.node.is_some() {
            (slow_hops.egress_port, slow_hops.queue_id) = (None, None);
        }
        for lookup in [slow_hops, Lookup { only_drops: true, sort: MOST_DROPS, ..asked }] {
            let found = search.incidents(&lookup)?;
            self.more += found.more;
            for case in found.items {
                let listed = || case.flows.dropped.values().copied();
                let count = listed().fold(case.drops, |rest, it| rest.saturating_sub(it.count));
                let (first, last) = case.dropping.unwrap_or((case.start, case.last));
                let unlisted = (count > 0).then_some(Drops { count, first, last, place: case.place });
                let lost = Loss::within(search.history, question, listed().chain(unlisted))?;
                let subject = Subject::Incident(case.id);
                self.by_subject.insert(subject, Candidate { lost, ..Candidate::of_case(case) });
            }
        }
        Ok(())
    }

    /// Adds the congestion that lists a flow that was asked about, and the incidents in which one lost packets.
    fn add_incidents<H: History>(
        &mut self,
        search: &mut Search<'_, H>,
        question: &Question,
        limit: usize,
    ) -> Result<(), H::Error> {
        let (filter, mut cases) = (&question.filter, BTreeMap::new());
        let mut lookups = vec![question.lookup(Order::Highest, limit)];
        if filter.selects_flows() {
            lookups.push(Lookup { only_drops: true, ..question.lookup(Order::Highest, limit) });
            // A link's drops can be at its far end.
            let anywhere =
                Lookup { egress_port: None, queue_id: None, ..question.lookup(Order::Newest, limit) };
            lookups.push(Lookup { only_drops: true, sort: MOST_DROPS, ..anywhere });
        }
        for lookup in lookups {
            let found = search.incidents(&lookup)?;
            self.more = self.more.max(found.more);
            cases.extend(found.items.into_iter().map(|case| (case.id, case)));
        }

        let (mut congested, mut lookups) = (Vec::new(), Vec::new());
        for (id, case) in cases {
            let is_asked = |(flow, drops): &(FlowKey, Drops)| {
                let (since, until) = question.clip(drops.first, drops.last);
                (filter.selects_flows() && filter.matches_key(flow) && since <= until)
                    && filter.holds_for_node(|node| node == drops.place.node_id)
            };
            let dropped = case.flows.dropped.iter().map(|(flow, drops)| (*flow, *drops)).filter(is_asked);
            let lost = Loss::within(search.history, question, dropped.clone().map(|(_, drops)| drops))?;
            let dropped = dropped.min_by_key(|(_, drops)| drops.first);
            if let Some(known) = self.by_subject.get_mut(&Subject::Incident(id)) {
                (known.dropped, known.lost, known.case) = (dropped, lost, Some(case));
            } else if case.run.is_some() {
                // The deepest episode while the flow lost packets, or else the deepest that lists it.
                let (start, end) =
                    dropped.map_or((case.start, case.end()), |(_, it)| (it.first - MARGIN, it.last + MARGIN));
                let there = Lookup::at(RecordKind::Episode, case.place, question.clip(start, end), 1);
                let whole = Lookup::at(RecordKind::Episode, case.place, (case.start, case.end()), 1);
                let flows =
                    FlowFilter { node: there.filter.node, since: there.filter.since, ..filter.clone() };
                lookups.push(if dropped.is_some() { there } else { Lookup { filter: flows, ..there } });
                lookups.extend(dropped.map(|_| whole));
                congested.push((case, dropped, lost));
            } else if let Some((_, drops)) = dropped {
                let new = Candidate::new(Cause::Drops, drops.place, question.clip(drops.first, drops.last).0);
                self.by_subject
                    .insert(Subject::Incident(id), Candidate { dropped, lost, case: Some(case), ..new });
            }
        }
        let mut found = search.episodes(&lookups)?.into_iter();
        for (case, dropped, lost) in congested {
            let stored = found.by_ref().take(1 + usize::from(dropped.is_some())).collect::<Vec<_>>().concat();
            // Only the collector knows how deep an open episode has become, and who has joined it.
            let open = case.open_episode().filter(|it| question.until.is_none_or(|until| it.start <= until));
            let open = open
                .filter(|it| !filter.selects_flows() || it.members().any(|flow| filter.matches_key(flow)));
            if let Some(episode) = stored.first().into_iter().chain(open).max_by_key(|it| it.peak).cloned() {
                let subject = Subject::Incident(case.id);
                self.by_subject.insert(
                    subject,
                    Candidate { dropped, lost, case: Some(case), ..Candidate::of_episode(episode) },
                );
            }
        }
        Ok(())
    }
}

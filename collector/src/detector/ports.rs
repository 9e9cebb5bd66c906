//! Queues and links, and their events.

use std::collections::BTreeMap;
use std::hash::Hash;

use hashbrown::HashMap;
use hopscope_detect::{Episode, LastExported, LocalRules, MAX_PORT_KEYS, Observed, Rules};
use hopscope_model::{
    Blame, Body, ClockStep, CongestionSoFar, LinkKey, MAX_PAGE, OngoingCongestion, QueueKey, Reason, Span,
    Timestamp,
};
use hopscope_wire::detail::CountLine;
use hopscope_wire::dta::Origin;
use hopscope_wire::record::{QueueSample, Record};

use super::culprit_bytes::CulpritBytes;
use super::{Emitter, Outcome, Refused, TRANSIT, Version, take_refresh};

/// Reporters remembered as seeing one episode of congestion.
const MAX_REPORTERS: usize = 64;

struct Known<Values> {
    values: Values,
    version: Version,
    refreshed: Timestamp,
    heard: Timestamp,
}

struct OpenEpisode {
    summary: Episode,
    /// It ends in silence only when each of these has fallen silent.
    reporters: Vec<Origin>,
    abandon_at: Timestamp,
    /// The queue's `congestion_silence`.
    silence: Span,
}

#[derive(Default)]
struct Queue {
    occupancy: LastExported,
    congestion: LastExported,
    /// The newest record of the present episode, or of the last one, and who sent it.
    newest: Option<Box<(Observed, Origin)>>,
}

#[derive(Default)]
pub struct Ports {
    pub largest_cell_size: u32,
    queues: HashMap<QueueKey, Known<Queue>>,
    links: HashMap<LinkKey, Known<LastExported>>,
    /// Ordered, so that episodes that end together do so repeatably.
    episodes: BTreeMap<QueueKey, OpenEpisode>,
    /// Empty unless there are overrides.
    rules: HashMap<(LinkKey, Option<u8>), LocalRules>,
    culprit_bytes: CulpritBytes,
    last_tidied: Timestamp,
}

/// The key's values and whether to refresh them, unless the record is outdated.
fn update<'a, K: Hash + Eq, V: Default>(
    table: &'a mut HashMap<K, Known<V>>,
    key: K,
    now: Timestamp,
    record: &Record<'_>,
    rules: &Rules,
) -> Result<Option<(&'a mut V, bool)>, Refused> {
    match table.get(&key) {
        Some(known) if !known.version.is_replaced_by(record) => return Ok(None),
        None if table.len() >= MAX_PORT_KEYS => return Err(Refused::PortTableFull),
        _ => {}
    }
    let version = Version::of(record);
    let known = table.entry(key).or_insert_with(|| Known {
        values: V::default(),
        version,
        refreshed: record.time,
        heard: now,
    });
    (known.version, known.heard) = (version, now);
    Ok(Some((&mut known.values, take_refresh(record, &mut known.refreshed, rules))))
}

fn rules_at<'a>(
    known: &'a mut HashMap<(LinkKey, Option<u8>), LocalRules>,
    (link, queue_id): (LinkKey, Option<u8>),
    rules: &'a Rules,
) -> &'a Rules {
    if rules.overrides.is_none() {
        return rules;
    }
    if known.len() >= 2 * MAX_PORT_KEYS {
        known.clear();
    }
    known.entry((link, queue_id)).or_default().resolve(link, queue_id, rules)
}

fn congestion_event(queue: QueueKey, episode: &Episode, blame: Blame) -> Body {
    let duration = episode.last_seen.since(episode.started);
    Body::Congestion { queue, peak: episode.peak, duration, flows: episode.flows.clone(), blame }
}

impl Ports {
    /// The deepest first, and at most a page.
    pub fn ongoing_congestion(&self) -> Vec<OngoingCongestion> {
        let mut episodes: Vec<_> = self.episodes.iter().collect();
        episodes.sort_by_key(|(_, episode)| std::cmp::Reverse(episode.summary.peak));
        let describe =
            |(queue, OpenEpisode { summary: episode, .. }): (&QueueKey, &OpenEpisode)| OngoingCongestion {
                node_id: queue.link().node_id(),
                egress_port: queue.link().egress_port(),
                queue_id: queue.queue_id(),
                time: episode.started,
                duration: episode.last_seen.since(episode.started).0,
                peak: episode.peak,
                flows: episode.flows.clone(),
                blame: self.culprit_bytes.blame(*queue),
            };
        episodes.into_iter().take(MAX_PAGE).map(describe).collect()
    }

    pub(super) fn forget_rules(&mut self) {
        self.rules.clear();
    }

    pub fn oldest_episode_start(&self) -> Option<Timestamp> {
        self.episodes.values().map(|episode| episode.summary.started).min()
    }

    pub(super) fn note_culprit_bytes(
        &mut self,
        record: &Record<'_>,
        queue: QueueKey,
        line: CountLine,
    ) -> Result<Outcome, Refused> {
        self.culprit_bytes.note(record, queue, line, self.episodes.contains_key(&queue))
    }

    pub(super) fn observe_link(
        &mut self,
        now: Timestamp,
        record: &Record<'_>,
        link: LinkKey,
        utilization: u32,
        rules: &Rules,
        emitter: &mut Emitter,
    ) -> Result<Outcome, Refused> {
        let Some((exported, refresh)) = update(&mut self.links, link, now, record, rules)? else {
            return Ok(Outcome::Superseded);
        };
        let threshold = rules_at(&mut self.rules, (link, None), rules).link_utilization;
        if let Some((reason, reading)) = exported.observe(utilization.into(), threshold, refresh) {
            emitter.emit(record.time, reason, Body::LinkUtilization { link, reading });
        }
        Ok(Outcome::Applied)
    }

    pub(super) fn observe_queue(
        &mut self,
        now: Timestamp,
        record: &Record<'_>,
        queue: QueueKey,
        sample: QueueSample,
        rules: &Rules,
        emitter: &mut Emitter,
    ) -> Result<Outcome, Refused> {
        let rules = rules.for_cell_size(sample.cell_size);
        let rules = rules_at(&mut self.rules, (queue.link(), Some(queue.queue_id())), &rules);
        self.largest_cell_size = self.largest_cell_size.max(sample.cell_size);
        let observed = Observed { arrived: record.time, clock: sample.clock };
        let newest = self.queues.get(&queue).and_then(|known| known.values.newest.as_deref().copied());
        let is_late = newest.is_some_and(|(newest, _)| observed.is_before(newest));
        // Each reporter orders its own reports, and must not be second-guessed from the few that it sends on.
        if is_late
            && newest.is_some_and(|(_, origin)| origin != record.origin)
            && sample
                .occupancy
                .is_some_and(|it| (it <= rules.congestion_low) == self.episodes.contains_key(&queue))
        {
            // If it had seen the episode, it takes it for ended, and so will not tell of its silence.
            if let Some(episode) = self.episodes.get_mut(&queue) {
                episode.reporters.retain(|reporter| *reporter != record.origin);
            }
            return Ok(Outcome::Superseded);
        }
        let Some((Queue { occupancy, congestion, newest }, refresh)) =
            update(&mut self.queues, queue, now, record, rules)?
        else {
            return Ok(Outcome::Superseded);
        };
        if let Some((reason, reading)) =
            sample.occupancy.and_then(|value| occupancy.observe(value.into(), rules.queue_occupancy, refresh))
        {
            let congestion =
                self.episodes.get(&queue).filter(|_| refresh).map(|OpenEpisode { summary, .. }| {
                    Box::new(CongestionSoFar {
                        peak: summary.peak.max(sample.peak),
                        duration: record.time.since(summary.started).0,
                        flows: summary.flows.clone(),
                        blame: self.culprit_bytes.blame(queue),
                    })
                });
            emitter.emit(record.time, reason, Body::QueueOccupancy { queue, reading, congestion });
        }
        if let Some((reason, reading)) = sample
            .congestion
            .and_then(|value| congestion.observe(value.into(), rules.queue_congestion, refresh))
        {
            emitter.emit(record.time, reason, Body::QueueCongestion { queue, reading });
        }

        let Some(depth) = sample.occupancy else { return Ok(Outcome::Applied) };
        let is_start = !self.episodes.contains_key(&queue);
        if is_start && depth < rules.congestion_high {
            return Ok(Outcome::Applied);
        }
        if !is_late {
            *newest = Some(Box::new((observed, record.origin)));
        }
        let silence = rules.congestion_silence;
        let started = || OpenEpisode {
            summary: Episode::new(record.time),
            reporters: Vec::new(),
            abandon_at: now,
            silence,
        };
        let episode = self.episodes.entry(queue).or_insert_with(started);
        let has_ended = depth <= rules.congestion_low;
        episode.summary.note(
            record.time,
            depth.max(sample.peak),
            sample.flow.as_ref().filter(|_| !has_ended),
        );
        // A living reporter gives a sign of life within two periods of silence.
        episode.silence = silence;
        episode.abandon_at = if record.keeps_time { now + silence.times(2) + TRANSIT } else { now + silence };
        if !episode.reporters.contains(&record.origin) && episode.reporters.len() < MAX_REPORTERS {
            episode.reporters.push(record.origin);
        }
        if is_start {
            self.culprit_bytes.begin(queue, record.time);
        }
        if is_start || has_ended {
            let blame =
                if has_ended { self.culprit_bytes.end(queue) } else { self.culprit_bytes.blame(queue) };
            emitter.emit(
                record.time,
                if is_start { Reason::Start } else { Reason::End },
                congestion_event(queue, &episode.summary, blame),
            );
        }
        if has_ended {
            self.episodes.remove(&queue);
        }
        Ok(Outcome::Applied)
    }

    /// The record's time is when its reporter last saw the queue.
    pub(super) fn hear_silence(
        &mut self,
        record: &Record<'_>,
        queue: QueueKey,
        peak: u32,
        emitter: &mut Emitter,
    ) -> Outcome {
        let Some(episode) =
            self.episodes.get_mut(&queue).filter(|episode| episode.reporters.contains(&record.origin))
        else {
            return Outcome::Superseded;
        };
        episode.summary.note(record.time, peak, None);
        episode.reporters.retain(|reporter| *reporter != record.origin);
        if episode.reporters.is_empty() {
            end_in_silence(queue, episode, self.culprit_bytes.end(queue), emitter);
            self.episodes.remove(&queue);
        }
        Outcome::Applied
    }

    pub(super) fn follow_clock(&mut self, step: ClockStep) {
        self.episodes.values_mut().for_each(|episode| episode.abandon_at = step.carry(episode.abandon_at));
    }

    /// For a collector that is stopping, and would take what it knows of them with it.
    pub fn end_every_episode(&mut self, emitter: &mut Emitter) {
        for (queue, OpenEpisode { summary: episode, .. }) in std::mem::take(&mut self.episodes) {
            emitter.emit(
                episode.last_seen,
                Reason::End,
                congestion_event(queue, &episode, self.culprit_bytes.end(queue)),
            );
        }
    }

    pub(super) fn end_abandoned(&mut self, now: Timestamp, rules: &Rules, emitter: &mut Emitter) {
        for (queue, episode) in self.episodes.extract_if(.., |_, episode| now >= episode.abandon_at) {
            end_in_silence(queue, &episode, self.culprit_bytes.end(queue), emitter);
        }
        self.culprit_bytes.tidy(now, rules, |queue| self.episodes.contains_key(queue));
        // Ports are remembered for good, unless their room is needed.
        if self.queues.len().max(self.links.len()) >= MAX_PORT_KEYS
            && rules.is_refresh_due(self.last_tidied, now)
        {
            self.last_tidied = now;
            self.queues.retain(|_, known| now.since(known.heard + rules.refresh) < rules.expiry);
            self.links.retain(|_, known| now.since(known.heard + rules.refresh) < rules.expiry);
        }
    }
}

fn end_in_silence(queue: QueueKey, episode: &OpenEpisode, blame: Blame, emitter: &mut Emitter) {
    emitter.emit(
        episode.summary.last_seen + episode.silence,
        Reason::End,
        congestion_event(queue, &episode.summary, blame),
    );
}

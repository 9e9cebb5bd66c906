//! Builds incidents as events arrive.
//!
//! Only the events and their order decide what the incidents are. The caller's time says no more than which of them
//! to show as over, and a burst of path changes that may still grow is shown by explaining it in a copy. So it makes
//! no difference how the events are batched, or whether they are live.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use hopscope_model::statistics::Batch;
use hopscope_model::{Body, Event, FlowKey, FlowSets, PathHop, Reason, Span, Timestamp, is_unordered};
use serde::{Deserialize, Serialize};

use crate::backpressure::NextNodes;
use crate::case::{BURST_GAP, Case, SAME_INCIDENT};
use crate::cases::{Cases, Held};
use crate::episodes::{Episode, LONG_PAUSE};
use crate::findings::Findings;
use crate::links::LONGEST_VACANCY;
use crate::reroutes::{Burst, MAX_BURST_TIME};
use crate::{IncidentId, IncidentKind, Place, Record};

/// Of the saved state. Version 1 lacks the findings.
const VERSION: u32 = 2;
/// How far an event may be behind the others, and still be waited for.
const LATENESS: Span = Span::from_secs(1);
/// Path changes that look like spreading are not shown for as long as that takes to learn.
const LEARNING: Span = Span::from_secs(4);
/// This many events in a row that are this far behind show that the clock stepped back.
const CLOCK_STEP: (u32, Span) = (4096, Span::from_secs(600));
/// A link that is dead for longer has been taken out of use.
const LONGEST_REPAIR: Span = Span::from_secs(7 * 86_400);
/// Past either, the quietest incidents are closed early.
const MAX_HELD: usize = 32_768;
const MAX_HELD_FLOWS: usize = 1_000_000;
/// Incidents are looked over this often, in events that concern them and in time.
const SWEEP: (u32, Span) = (4096, Span::from_secs(2));

/// Whether `path` leaves each node of `previous` by the same port, and then goes on. A switch on the way can report a
/// flow before its sink does.
fn continues(path: &[PathHop], previous: &[PathHop]) -> bool {
    let is_same = |(hop, old): (&PathHop, &PathHop)| {
        (hop.node_id, hop.egress_port()) == (old.node_id, old.egress_port())
    };
    path.len() > previous.len()
        && previous.last().is_some_and(|hop| hop.egress_port().is_some())
        && path.iter().zip(previous).all(is_same)
}

/// Something that statistics show for a period. Periods of one kind and place that follow each other are one incident.
#[derive(Clone, Debug, Default)]
pub struct Finding {
    pub kind: IncidentKind,
    pub place: Place,
    pub far_end: Option<Place>,
    pub host: Option<IpAddr>,
    pub start: Timestamp,
    pub end: Timestamp,
    pub flows: Vec<FlowKey>,
    /// The figures, as a clause for the summary.
    pub detail: String,
    /// The latency and the usual one, in nanoseconds.
    pub delays: Option<[u64; 2]>,
    /// It holds until a later finding ends it.
    pub is_ongoing: bool,
    pub lacks_flows: bool,
}

impl Finding {
    /// FNV-1a, which no release of Rust changes.
    pub(crate) fn id(&self) -> u64 {
        let key = serde_json::to_vec(&(self.kind, self.place, self.start)).unwrap_or_default();
        key.iter()
            .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3))
    }
}

#[derive(Debug, Default)]
pub struct Changes {
    pub records: Vec<Record>,
    /// The IDs of incidents that became part of another. Some may never have been given out.
    pub removed: Vec<u64>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Builder {
    #[serde(skip)]
    cases: Cases,
    #[serde(default)]
    findings: Findings,
    next_nodes: NextNodes,
    burst: Burst,
    /// The time when the burst last grew.
    burst_touched: Timestamp,
    is_preview_stale: bool,
    events_behind: u32,
    since_sweep: u32,
    swept: Timestamp,
    /// Those that were last given out as the burst would change them.
    previewed: BTreeSet<IncidentId>,
    /// Those that were last given out as not over, and when they will be.
    open: BTreeMap<IncidentId, Timestamp>,
    episodes: BTreeMap<u64, Episode>,
    /// The last records of incidents that are no longer held.
    closed: BTreeMap<IncidentId, Record>,
    #[serde(skip)]
    closed_early: u64,
    #[serde(skip)]
    links_forgotten: u64,
}

impl Builder {
    /// Takes every event, in the journal's order.
    pub fn observe(&mut self, event: &Event) {
        self.keep_time(event.time);
        self.judge_statistics(event.time);
        self.findings.observe_event(event);
        self.links_forgotten += self.next_nodes.learn(event);
        if self.cases.spreading.learn(event, self.cases.clock) {
            self.cases.withdraw_spreading();
            self.is_preview_stale = true;
        }
        if let Body::FlowPath { path, .. } = &event.body
            && event.reason != Reason::Expired
        {
            self.cases.add_path(event.time, path);
        }
        match &event.body {
            Body::DeadLink(dead) => self.cases.add_dead_link(event, dead),
            Body::PathSet(set) if event.reason == Reason::New => self.cases.add_new_set(event.time, set),
            // Another switch has been heard, or more of the path seen, which moves no flow.
            Body::FlowPath { path, previous: Some(previous), .. }
                if is_unordered(path) || is_unordered(previous) || continues(path, previous) =>
            {
                return;
            }
            Body::FlowPath { previous: Some(_), sets, .. }
                if event.reason == Reason::Change && *sets == FlowSets::default() =>
            {
                if !self.burst.admits(event.time) {
                    self.settle_burst();
                }
                self.burst.add(event);
                (self.burst_touched, self.is_preview_stale) = (self.cases.clock, true);
            }
            Body::Congestion { queue, peak, duration, flows, blame } => {
                let episodes = self.cases.add_episode(
                    self.next_nodes.after(queue.link()),
                    Episode {
                        incident: IncidentId::default(),
                        place: (*queue).into(),
                        start: event.time - *duration,
                        length: duration.0,
                        has_ended: event.reason == Reason::End,
                        peak: *peak,
                        flows: flows.clone(),
                        blame: blame.clone(),
                        first_event: event.id,
                        last_event: event.id,
                    },
                );
                self.give_out(episodes);
            }
            Body::QueueOccupancy { queue, congestion: Some(now), .. } => {
                let episode = self.cases.update_episode((*queue).into(), |episode| {
                    (episode.peak, episode.length) = (now.peak, now.duration);
                    (episode.flows, episode.blame) = (now.flows.clone(), now.blame.clone());
                });
                self.give_out(episode);
            }
            Body::Drop { .. } => Case::of_drop(event).into_iter().for_each(|drop| self.cases.add_drop(drop)),
            _ => return,
        }
        self.count_growth();
    }

    /// Takes every batch, no later than the events that follow it.
    pub fn observe_statistics(&mut self, batch: &Batch) {
        self.findings.observe(batch);
        self.judge_statistics(self.cases.clock);
    }

    /// How often a place was left out of the search of statistics since the last call, because a table was full.
    pub fn take_unjudged(&mut self) -> u64 {
        self.findings.take_unjudged() + std::mem::take(&mut self.links_forgotten)
    }

    /// How many incidents were closed since the last call to make room, though they could still grow.
    pub fn take_closed_early(&mut self) -> u64 {
        std::mem::take(&mut self.closed_early)
    }

    fn judge_statistics(&mut self, now: Timestamp) {
        if self.findings.is_due(now) {
            self.findings.pass_time(now).into_iter().for_each(|finding| self.observe_finding(finding));
        }
    }

    pub fn observe_finding(&mut self, finding: Finding) {
        self.cases.add_finding(finding);
        self.count_growth();
    }

    fn give_out(&mut self, episodes: impl IntoIterator<Item = Episode>) {
        self.episodes.extend(episodes.into_iter().map(|episode| (episode.first_event.digest, episode)));
    }

    fn count_growth(&mut self) {
        self.since_sweep += 1;
        if self.since_sweep >= SWEEP.0 {
            self.sweep();
        }
    }

    fn keep_time(&mut self, time: Timestamp) {
        self.events_behind = if time + CLOCK_STEP.1 < self.cases.clock { self.events_behind + 1 } else { 0 };
        if time > self.cases.clock || self.events_behind >= CLOCK_STEP.0 {
            (self.cases.clock, self.events_behind) = (time, 0);
            if !self.burst.is_empty() && time.distance_to(self.burst_touched) > Span(BURST_GAP.0 + LATENESS.0)
            {
                self.settle_burst();
            }
            if time.distance_to(self.swept) > SWEEP.1 {
                self.sweep();
            }
        }
    }

    fn settle_burst(&mut self) {
        self.cases.add_burst(&std::mem::take(&mut self.burst));
        self.is_preview_stale = true;
    }

    /// Lets go of those that can no longer grow, and of the quietest if there are too many.
    fn sweep(&mut self) {
        (self.since_sweep, self.swept) = (0, self.cases.clock);
        self.cases.spreading.forget(self.swept);
        let is_done = |Held { case, touched }: &Held| {
            touched.distance_to(self.swept)
                > match (&case.run, case.goes_on()) {
                    (Some(_), true) => Span(u64::MAX),
                    (Some(_), false) => Span(LONG_PAUSE.0 + LATENESS.0),
                    (None, true) => LONGEST_REPAIR,
                    (None, false) if case.is_vacant() => LONGEST_VACANCY,
                    (None, false) => Span(SAME_INCIDENT.0 + MAX_BURST_TIME.times(2).0),
                }
        };
        let (mut done, mut kept): (Vec<_>, Vec<_>) = self.cases.held.values().partition(|held| is_done(held));
        let mut flows: usize = kept.iter().map(|held| held.case.flows.entries()).sum();
        if kept.len() > MAX_HELD || flows > MAX_HELD_FLOWS {
            kept.sort_by_key(|held| std::cmp::Reverse((held.case.goes_on(), held.touched)));
            while let Some(held) =
                (kept.len() > MAX_HELD || flows > MAX_HELD_FLOWS).then(|| kept.pop()).flatten()
            {
                flows -= held.case.flows.entries();
                done.push(held);
                self.closed_early += 1;
            }
        }
        Vec::from_iter(done.iter().map(|held| held.case.id)).into_iter().for_each(|id| self.close(id));
    }

    fn close(&mut self, id: IncidentId) {
        self.is_preview_stale = true;
        if let Some(place) = self.cases.held.get(&id).and_then(|held| Some(held.case.open_episode()?.place)) {
            let ended = self.cases.update_episode(place, |episode| episode.has_ended = true);
            self.give_out(ended);
        }
        let is_stale =
            self.cases.changed.remove(&id) | self.previewed.remove(&id) | self.open.remove(&id).is_some();
        if let Some(mut case) = self.cases.release(id).filter(|_| is_stale).map(Arc::unwrap_or_clone) {
            case.give_up();
            self.closed.insert(id, case.record(true));
        }
    }

    /// What has changed since the last call. An incident is over once nothing that happens after `now` can be part of it.
    pub fn changes(&mut self, now: Timestamp) -> Changes {
        self.judge_statistics(now);
        let mut ids = std::mem::take(&mut self.cases.changed);
        let is_due = |time: Timestamp| time <= now && time != Timestamp::NEVER;
        ids.extend(self.open.extract_if(.., |_, time| is_due(*time)).map(|(id, _)| id));
        let mut preview = None;
        let is_young = self.burst.start().is_some_and(|start| now.distance_to(start) < LEARNING);
        if is_young && self.burst.looks_spread() {
            ids.retain(|id| !self.previewed.contains(id));
            self.is_preview_stale = true;
        } else if std::mem::take(&mut self.is_preview_stale) || !ids.is_empty() {
            ids.append(&mut self.previewed);
            if !self.burst.is_empty() {
                let cases = preview.insert(self.cases.clone());
                cases.add_burst(&self.burst);
                self.previewed = cases.changed.clone();
                ids.extend(&self.previewed);
            }
        }
        let mut changes = Changes::default();
        for id in ids {
            self.open.remove(&id);
            match preview.as_ref().unwrap_or(&self.cases).held.get(&id) {
                Some(Held { case, .. }) => {
                    let over = case.deadline() + LATENESS;
                    self.open.extend((!is_due(over)).then_some((id, over)));
                    self.closed.insert(id, case.record(is_due(over)));
                }
                None if self.closed.contains_key(&id) => {}
                None => changes.removed.push(id.0),
            }
        }
        changes.records.extend(std::mem::take(&mut self.closed).into_values());
        changes.records.extend(std::mem::take(&mut self.episodes).values().map(Episode::record));
        changes
    }

    pub fn save(&self) -> Vec<u8> {
        let held = Vec::from_iter(self.cases.held.values().map(|it| (it.case.record(false), it.touched)));
        serde_json::to_vec(&(
            VERSION,
            self,
            self.cases.clock,
            &self.cases.changed,
            &self.cases.spreading,
            held,
        ))
        .unwrap_or_default()
    }

    pub fn restore(saved: &[u8]) -> Result<Self, String> {
        let unreadable =
            |cause: &dyn std::fmt::Display| format!("the state of open incidents cannot be read: {cause}");
        let (version, mut builder, clock, changed, spreading, held): (u32, Self, _, _, _, Vec<(Record, _)>) =
            serde_json::from_slice(saved).map_err(|error| unreadable(&error))?;
        if !(1..=VERSION).contains(&version) {
            return Err(unreadable(&format_args!(
                "it has version {version}, and this release knows {VERSION}"
            )));
        }
        (builder.cases.clock, builder.cases.changed, builder.cases.spreading) = (clock, changed, spreading);
        for (record, touched) in held {
            let case = Case::read(&record);
            builder
                .cases
                .hold(Held { case: case.ok_or_else(|| unreadable(&"one is damaged"))?.into(), touched });
        }
        Ok(builder)
    }
}

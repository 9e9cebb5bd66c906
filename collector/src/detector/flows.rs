//! The live flows, and their events.

use std::collections::BTreeMap;

use hopscope_detect::{Belonging, FlowChange, FlowSample, FlowState, Rules, SetLatency, Spray};
use hopscope_model::{
    Body, ClockStep, FlowFilter, FlowKey, FlowSets, FlowSummary, FlowTable, Page, Path, PathHop, Reading,
    Reason, SetId, Span, Timestamp, UNKNOWN_HOP, hole_at, is_unordered,
};
use hopscope_wire::dta::Origin;
use hopscope_wire::record::{Content, Record};

use super::crossings::Crossings;
use super::sets::Sets;
use super::{Emitter, Outcome, Refused, TRANSIT, Version, take_refresh};

/// Flows looked at in one step of a scan, which holds up the drain for well under a millisecond.
const SCAN_STEP: usize = 16_384;

struct Live {
    exported: FlowState,
    version: Version,
    first_seen: Timestamp,
    refreshed: Timestamp,
    /// By the collector's clock, which need not agree with the reporter's.
    abandon_at: Timestamp,
    /// Orders flows by age for paging.
    serial: u64,
}

pub struct Flows {
    table: FlowTable<Live>,
    next_serial: u64,
    /// Learns the sets of the flows whose reporters keep no state.
    pub(super) spray: Spray,
    pub(super) sets: Sets,
    pub(super) crossings: Crossings,
}

fn without_latencies(hops: &[PathHop]) -> Path {
    hops.iter().map(|hop| hop.with_latency(None)).collect()
}

fn end(
    time: Timestamp,
    (flow, mut live): (FlowKey, Live),
    spray: &mut Spray,
    sets: &mut Sets,
    emitter: &mut Emitter,
) {
    let (path, sets) = (
        without_latencies(live.exported.path()),
        FlowSets { current: sets.assign(flow, None), previous: None },
    );
    emitter.emit(time, Reason::Expired, Body::FlowPath { flow, path, previous: None, sets });
    spray.leave(&mut live.exported);
}

fn latency_in_set(flow: FlowKey, SetLatency { hop, reading }: SetLatency) -> Body {
    match hop {
        Some((hop, at)) => {
            Body::HopLatency { flow, node_id: at.node_id, hop, egress_port: at.egress_port(), reading }
        }
        None => Body::FlowLatency { flow, reading },
    }
}

/// The sum of a sample's latencies, and those of its hops from `first` on.
fn latencies_of(sample: FlowSample<'_>, first: usize) -> impl Iterator<Item = SetLatency> {
    let hops =
        (0..).zip(sample.hops).skip(first).map(|(at, hop)| (Some((at, *hop)), hop.latency().map(u64::from)));
    let all = std::iter::once((None, sample.latency())).chain(hops);
    all.filter_map(|(hop, value)| {
        Some(SetLatency { hop, reading: Reading { value: value?, previous: None } })
    })
}

#[inline]
fn export(
    time: Timestamp,
    (flow, sample): (FlowKey, FlowSample<'_>),
    reason: Reason,
    change: FlowChange,
    emitter: &mut Emitter,
) {
    let body = match change {
        FlowChange::Path { previous } => {
            let previous = previous.as_deref().map(without_latencies).map(Box::new);
            Body::FlowPath { flow, path: without_latencies(sample.hops), previous, sets: Default::default() }
        }
        FlowChange::Latency(reading) => Body::FlowLatency { flow, reading },
        FlowChange::HopLatency { hop, node_id, reading } if is_unordered(sample.hops) => {
            let egress_port = sample.hops[usize::from(hop)].egress_port();
            Body::HopLatency { flow, node_id, hop: UNKNOWN_HOP, egress_port, reading }
        }
        FlowChange::HopLatency { hop, node_id, reading } => {
            Body::HopLatency { flow, node_id, hop, egress_port: None, reading }
        }
    };
    emitter.emit(time, reason, body);
}

/// Whether nobody before the collector has looked for spreading.
#[inline]
fn is_left_to_learn(record: &Record<'_>) -> bool {
    !record.keeps_time && record.origin.reporter != Origin::TRANSLATOR
}

/// A living reporter is silent on a flow for at most a stretched refresh period and then an expiry.
#[inline]
fn timeout(rules: &Rules) -> Span {
    Span(rules.refresh.0.saturating_add(rules.expiry.times(3).0).saturating_add(TRANSIT.0))
}

impl Flows {
    pub fn new(limit: usize) -> Self {
        Self {
            table: FlowTable::new(limit),
            next_serial: 0,
            spray: Spray::default(),
            sets: Sets::default(),
            crossings: Crossings::new(limit),
        }
    }

    pub fn count(&self) -> u64 {
        self.table.count() as u64
    }

    /// Empty unless the flow is live.
    pub fn path_of(&self, flow: &FlowKey) -> &[PathHop] {
        self.table.get(flow).map_or(&[], |live| live.exported.path())
    }

    pub fn prefetch<const N: usize>(&self, flows: [Option<FlowKey>; N]) {
        let hashes = flows.map(|flow| flow.map(|flow| self.table.hash(&flow)));
        hashes.iter().flatten().for_each(|hash| self.table.prefetch_bucket(*hash));
        for hash in hashes.into_iter().flatten() {
            self.table.prefetch_entry(hash);
        }
    }

    pub(super) fn observe(
        &mut self,
        now: Timestamp,
        record: &Record<'_>,
        flow: FlowKey,
        sample: FlowSample<'_>,
        rules: &Rules,
        emitter: &mut Emitter,
    ) -> Result<Outcome, Refused> {
        let (hash, time, version) = (self.table.hash(&flow), record.time, Version::of(record));
        let position = match self.table.find(hash, &flow) {
            Some(position) if self.table.value_mut(position).version.is_replaced_by(record) => position,
            Some(position) if is_unordered(self.table.value_mut(position).exported.path()) => position,
            Some(_) => return Ok(Outcome::Superseded),
            None => self.admit(now, record, hash, flow)?,
        };
        let live = self.table.value_mut(position);
        let since = std::mem::replace(&mut live.version, version).time;
        live.abandon_at = if record.keeps_time { now + timeout(rules) } else { now + rules.expiry };

        let refresh = take_refresh(record, &mut live.refreshed, rules);
        let is_in_set = matches!(record.content, Content::Spread { .. }) || self.sets.id_of(&flow).is_some();
        if is_in_set
            || is_left_to_learn(record)
                && self.spray.is_spread(&flow, &live.exported, sample.hops, (since, time))
        {
            self.advance_sets(now, rules, emitter);
            self.observe_spread(position, &Record { refresh, ..*record }, (flow, sample), rules, emitter);
        } else {
            let emit = |reason, change| export(time, (flow, sample), reason, change, emitter);
            live.exported.observe(sample, rules, refresh, emit);
        }
        Ok(Outcome::Applied)
    }

    #[inline(always)]
    fn admit(
        &mut self,
        now: Timestamp,
        record: &Record<'_>,
        hash: u32,
        flow: FlowKey,
    ) -> Result<usize, Refused> {
        self.next_serial += 1;
        let (exported, serial, time) = (FlowState::default(), self.next_serial, record.time);
        let live = Live {
            exported,
            version: Version::of(record),
            first_seen: time,
            refreshed: time,
            abandon_at: now,
            serial,
        };
        self.table.insert(hash, flow, live).ok_or(Refused::FlowTableFull)
    }

    /// A flow that has a path in order needs no samples.
    pub(super) fn observe_crossing(
        &mut self,
        now: Timestamp,
        record: &Record<'_>,
        (flow, hop): (FlowKey, PathHop),
        rules: &Rules,
        emitter: &mut Emitter,
    ) -> Result<Outcome, Refused> {
        let (hash, time) = (self.table.hash(&flow), record.time);
        let found = self.table.find(hash, &flow);
        if found.is_some_and(|position| !is_unordered(self.table.value_mut(position).exported.path())) {
            return Ok(Outcome::Superseded);
        }
        let hops = self.crossings.observe((now, time), flow, hop, rules).ok_or(Refused::FlowTableFull)?;
        let position = found.map_or_else(|| self.admit(now, record, hash, flow), Ok)?;
        let (live, sample) = (self.table.value_mut(position), FlowSample { hops: &hops, has_holes: true });
        (live.version, live.abandon_at) = (Version::of(record), now + rules.expiry);
        let refresh = take_refresh(&Record { keeps_time: false, ..*record }, &mut live.refreshed, rules);
        live.exported
            .observe(sample, rules, refresh, |reason, it| export(time, (flow, sample), reason, it, emitter));
        Ok(Outcome::Applied)
    }

    /// A reporter that keeps no state sends its own hop's latency alone, and leaves it to be judged as a path's is.
    pub(super) fn observe_latency(
        &mut self,
        record: &Record<'_>,
        flow: FlowKey,
        latency: SetLatency,
        rules: &Rules,
        emitter: &mut Emitter,
    ) {
        let (time, value) = (record.time, latency.reading.value);
        let position = self.table.find(self.table.hash(&flow), &flow).filter(|_| is_left_to_learn(record));
        let known = position.zip(latency.hop).filter(|(position, (_, seen))| {
            let last = self.table.value(*position).and_then(|live| live.exported.path().last());
            last.is_some_and(|last| last.step() == seen.step())
        });
        let Some((position, (_, seen))) = known else {
            emitter.emit(time, Reason::Change, latency_in_set(flow, latency));
            return;
        };
        let state = &mut self.table.value_mut(position).exported;
        let (mut hops, last) = (Path::from_slice(state.path()), state.path().len() - 1);
        let previous = hops[last].latency().map(u64::from);
        hops[last] = seen.with_latency(u32::try_from(value).ok());
        if state.slot().is_none() && self.sets.id_of(&flow).is_none() {
            let sample = FlowSample { hops: &hops, has_holes: hole_at(&hops).is_some() };
            state.observe(sample, rules, false, |reason, it| {
                export(time, (flow, sample), reason, it, emitter)
            });
        } else if previous.is_none_or(|previous| rules.is_hop_news(&seen, previous, value)) {
            self.spray.refresh(state, &hops);
            let reading = Reading { value, previous };
            emitter.emit(time, Reason::Change, latency_in_set(flow, SetLatency { reading, ..latency }));
        }
    }

    /// For a flow that joins a set, is in one or leaves one.
    #[inline(never)]
    fn observe_spread(
        &mut self,
        position: usize,
        record: &Record<'_>,
        (flow, sample): (FlowKey, FlowSample<'_>),
        rules: &Rules,
        emitter: &mut Emitter,
    ) {
        let (time, former) = (record.time, without_latencies(self.table.value_mut(position).exported.path()));
        let mut changes = Vec::new();
        let current = self.set_after(position, record, sample, rules, |latency| changes.push(latency));
        let (state, left) = (&mut self.table.value_mut(position).exported, self.sets.id_of(&flow));
        let is_new = former.is_empty();
        if current != left || record.refresh {
            // The last hop is the flow's own, and no part of its set.
            let has_same_end = former.last().map(PathHop::step) == sample.hops.last().map(PathHop::step);
            let (reason, previous, left) = match current == left && has_same_end {
                _ if is_new => (Reason::New, None, None),
                true => (Reason::Refresh, None, None),
                false => (Reason::Change, Some(Box::new(former)), left),
            };
            self.sets.assign(flow, current);
            let (path, sets) = (without_latencies(sample.hops), FlowSets { current, previous: left });
            emitter.emit(time, reason, Body::FlowPath { flow, path, previous, sets });
            if current.is_none() {
                *state = FlowState::default();
                return state.observe(sample, rules, false, |reason, change| {
                    if !matches!(change, FlowChange::Path { .. }) {
                        export(time, (flow, sample), reason, change, emitter);
                    }
                });
            }
            *state = FlowState::in_set(sample.hops, state.slot());
        }
        if !is_new {
            changes.into_iter().for_each(|it| emitter.emit(time, Reason::Change, latency_in_set(flow, it)));
        }
        if is_new || record.refresh {
            // The other hops are shared with the set's flows, and its members tell of them.
            let (reason, first) =
                if is_new { (Reason::New, 0) } else { (Reason::Refresh, sample.hops.len() - 1) };
            latencies_of(sample, first).for_each(|it| emitter.emit(time, reason, latency_in_set(flow, it)));
            self.spray.refresh(state, sample.hops);
        }
    }

    /// The set that its reporter names, or else the one that the collector learns.
    fn set_after(
        &mut self,
        position: usize,
        record: &Record<'_>,
        sample: FlowSample<'_>,
        rules: &Rules,
        emit: impl FnMut(SetLatency),
    ) -> Option<SetId> {
        let state = &mut self.table.value_mut(position).exported;
        let (named, fragment) = match record.content {
            Content::Spread { set, fragment, .. } => (set.map(Some), fragment),
            _ => ((!is_left_to_learn(record)).then_some(None), None),
        };
        if let Some(set) = named {
            if state.slot().is_some() {
                let path = Path::from_slice(state.path());
                self.spray.leave(state);
                *state = FlowState::in_set(&path, None);
            }
            return set;
        }
        if state.slot().is_none() {
            self.spray.join(state, sample.hops, record.time);
        }
        let belonging = self.spray.observe(state.slot()?, (sample, fragment), record.time, rules, emit);
        // The translator says itself when a flow of postcards has settled.
        if belonging == Belonging::Settled && is_left_to_learn(record) {
            self.spray.leave(state);
        }
        self.spray.set_of(state)
    }

    pub(super) fn advance_sets(&mut self, now: Timestamp, rules: &Rules, emitter: &mut Emitter) {
        self.spray.advance(now, rules, |news| self.sets.take_own(now, news, rules, emitter));
    }

    /// A reporter under slower rules must not be taken for dead.
    pub(super) fn extend_timeout(&mut self, old: &Rules, new: &Rules) {
        let more = Span(timeout(new).0.saturating_sub(timeout(old).0));
        self.table.values_mut().for_each(|live| live.abandon_at = live.abandon_at + more);
    }

    /// Only the reporter that last spoke of a flow can end it: the flow may have moved to another's sink.
    pub(super) fn expire(&mut self, record: &Record<'_>, flow: FlowKey, emitter: &mut Emitter) -> Outcome {
        let Some(position) = self.table.find(self.table.hash(&flow), &flow) else {
            return Outcome::Superseded;
        };
        let version = self.table.value_mut(position).version;
        if version.origin != record.origin || !version.is_replaced_by(record) {
            return Outcome::Superseded;
        }
        end(record.time, self.table.remove(position), &mut self.spray, &mut self.sets, emitter);
        Outcome::Applied
    }

    pub(super) fn follow_clock(&mut self, step: ClockStep) {
        self.table.values_mut().for_each(|live| live.abandon_at = step.carry(live.abandon_at));
        self.sets.follow_clock(step);
    }

    pub(super) fn expire_abandoned(
        &mut self,
        now: Timestamp,
        elapsed: Span,
        rules: &Rules,
        emitter: &mut Emitter,
    ) -> u64 {
        self.crossings.forget_silent(now, elapsed, rules);
        let before = self.count();
        let mut share = elapsed.0 as f64 / rules.expiry.0 as f64 * 4.0;
        while self.table.sweep(
            share,
            |live| now >= live.abandon_at,
            |flow, live| end(live.abandon_at, (flow, live), &mut self.spray, &mut self.sets, emitter),
        ) {
            share = 0.0;
        }
        before - self.count()
    }

    /// Takes one step, and returns whether there are more.
    pub fn scan(&self, scan: &mut FlowScan) -> bool {
        // From the end, since a removal moves the last flow forward: none can slip behind the scan.
        let end = scan.remaining.min(self.table.count());
        scan.remaining = end.saturating_sub(SCAN_STEP);
        for (flow, live) in self.table.backwards(scan.remaining..end) {
            let is_on_page = live.serial < scan.before
                && (scan.newest.len() <= scan.limit
                    || scan.newest.first_key_value().is_some_and(|(oldest, _)| live.serial > *oldest));
            let (filter, path, updated) = (&scan.filter, live.exported.path(), live.version.time);
            if !(is_on_page && filter.matches_key(&flow) && filter.matches_time(updated)) {
                continue;
            }
            let set_id = self.sets.id_of(&flow);
            let set = set_id.and_then(|id| self.sets.members_of(id));
            if filter.matches_path(path) || set.is_some_and(|set| filter.matches_set(set)) {
                let of_sample = || FlowSample { hops: path, has_holes: hole_at(path).is_some() }.latency();
                let latency = set_id.map_or(live.exported.latency(), |_| of_sample());
                let (first_seen, set) = (live.first_seen, set.cloned());
                scan.newest.insert(
                    live.serial,
                    FlowSummary { flow, path: path.into(), latency, first_seen, updated, set_id, set },
                );
                if scan.newest.len() > scan.limit + 1 {
                    scan.newest.pop_first();
                }
            }
        }
        scan.remaining > 0
    }
}

/// A search for one page of live flows, newest first, made in steps so that draining can go on between.
pub struct FlowScan {
    filter: FlowFilter,
    limit: usize,
    before: u64,
    remaining: usize,
    /// One more than the page holds, which shows whether another page follows.
    newest: BTreeMap<u64, FlowSummary>,
}

impl FlowScan {
    /// `None` if the cursor is not one that a page gave.
    pub fn new(filter: &FlowFilter, limit: usize, cursor: Option<&str>) -> Option<Self> {
        let before = cursor.map_or(Some(u64::MAX), |cursor| cursor.parse().ok())?;
        Some(Self { filter: filter.clone(), limit, before, remaining: usize::MAX, newest: BTreeMap::new() })
    }

    pub fn into_page(mut self) -> Page<FlowSummary> {
        let has_more = self.newest.len() > self.limit && self.newest.pop_first().is_some();
        let next = self.newest.first_key_value().filter(|_| has_more).map(|(serial, _)| serial.to_string());
        Page { items: self.newest.into_values().rev().collect(), next }
    }
}

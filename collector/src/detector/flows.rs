//! The live flows, and their events.

use std::collections::BTreeMap;

use hopscope_detect::{FlowChange, FlowSample, FlowState, Rules};
use hopscope_model::{
    Body, ClockStep, FlowFilter, FlowKey, FlowSummary, FlowTable, Page, Path, PathHop, Reason, Span,
    Timestamp,
};
use hopscope_wire::record::Record;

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
}

fn without_latencies(hops: &[PathHop]) -> Path {
    hops.iter().map(|hop| hop.with_latency(None)).collect()
}

fn emit_expiry(time: Timestamp, flow: FlowKey, live: &Live, emitter: &mut Emitter) {
    emitter.emit(
        time,
        Reason::Expired,
        Body::FlowPath {
            flow,
            path: without_latencies(live.exported.path()),
            previous: None,
            sets: Default::default(),
        },
    );
}

/// A living reporter is silent on a flow for at most a stretched refresh period and then an expiry.
#[inline]
fn timeout(rules: &Rules) -> Span {
    Span(rules.refresh.0.saturating_add(rules.expiry.times(3).0).saturating_add(TRANSIT.0))
}

impl Flows {
    pub fn new(limit: usize) -> Self {
        Self { table: FlowTable::new(limit), next_serial: 0 }
    }

    pub fn count(&self) -> u64 {
        self.table.entries().len() as u64
    }

    /// Empty unless the flow is live.
    pub fn path_of(&self, flow: &FlowKey) -> &[PathHop] {
        let position = self.table.find(self.table.hash(flow), flow);
        position.map_or(&[], |position| self.table.entries()[position].1.exported.path())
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
            Some(_) => return Ok(Outcome::Superseded),
            None => {
                self.next_serial += 1;
                let (exported, serial) = (FlowState::default(), self.next_serial);
                let live =
                    Live { exported, version, first_seen: time, refreshed: time, abandon_at: now, serial };
                self.table.insert(hash, flow, live).ok_or(Refused::FlowTableFull)?
            }
        };
        let live = self.table.value_mut(position);
        live.version = version;
        live.abandon_at = if record.keeps_time { now + timeout(rules) } else { now + rules.expiry };

        let refresh = take_refresh(record, &mut live.refreshed, rules);
        live.exported.observe(sample, rules, refresh, |reason, change| {
            let body = match change {
                FlowChange::Path { previous } => {
                    let previous = previous.as_deref().map(without_latencies).map(Box::new);
                    Body::FlowPath {
                        flow,
                        path: without_latencies(sample.hops),
                        previous,
                        sets: Default::default(),
                    }
                }
                FlowChange::Latency(reading) => Body::FlowLatency { flow, reading },
                FlowChange::HopLatency { hop, node_id, reading } => {
                    Body::HopLatency { flow, node_id, hop, egress_port: None, reading }
                }
            };
            emitter.emit(time, reason, body);
        });
        Ok(Outcome::Applied)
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
        emit_expiry(record.time, flow, &self.table.remove(position).1, emitter);
        Outcome::Applied
    }

    pub(super) fn follow_clock(&mut self, step: ClockStep) {
        self.table.values_mut().for_each(|live| live.abandon_at = step.carry(live.abandon_at));
    }

    pub(super) fn expire_abandoned(
        &mut self,
        now: Timestamp,
        elapsed: Span,
        rules: &Rules,
        emitter: &mut Emitter,
    ) -> u64 {
        let before = self.count();
        let mut share = elapsed.0 as f64 / rules.expiry.0 as f64 * 4.0;
        while self.table.sweep(
            share,
            |live| now >= live.abandon_at,
            |flow, live| emit_expiry(live.abandon_at, flow, &live, emitter),
        ) {
            share = 0.0;
        }
        before - self.count()
    }

    /// Takes one step, and returns whether there are more.
    pub fn scan(&self, scan: &mut FlowScan) -> bool {
        // From the end, since a removal moves the last flow forward: none can slip behind the scan.
        let end = scan.remaining.min(self.table.entries().len());
        scan.remaining = end.saturating_sub(SCAN_STEP);
        for (flow, live) in self.table.entries()[scan.remaining..end].iter().rev() {
            let is_on_page = live.serial < scan.before
                && (scan.newest.len() <= scan.limit
                    || scan.newest.first_key_value().is_some_and(|(oldest, _)| live.serial > *oldest));
            let (filter, path, updated) = (&scan.filter, live.exported.path(), live.version.time);
            if is_on_page
                && filter.matches_key(flow)
                && filter.matches_path(path)
                && filter.matches_time(updated)
            {
                let (latency, first_seen) = (live.exported.latency(), live.first_seen);
                scan.newest.insert(
                    live.serial,
                    FlowSummary { flow: *flow, path: path.into(), latency, first_seen, updated },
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

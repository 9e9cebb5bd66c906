//! Decides which reports of a flow go on, and drives the flow's refresh and expiry.

use hopscope_detect::{Belonging, FlowSample, FlowState, Rules, Spray};
use hopscope_model::{ClockStep, FlowKey, FlowTable, Path, PathHop, SetId, Span, Timestamp};
use hopscope_wire::record::{Content, Record};

use crate::ReporterConfig;
use crate::outbox::Outbox;
use crate::sightings::{BATCH, LAG, Sighting};

/// Flows that one tick looks at for a resync.
const RESYNC_STEP: usize = 4096;

pub struct Tracked {
    last_seen: Timestamp,
    refreshed: Timestamp,
    sent: FlowState,
}

impl Tracked {
    /// Whether neither a refresh nor its expiry is due.
    #[inline(always)]
    fn is_steady(&self, now: Timestamp, rules: &Rules) -> bool {
        !rules.is_refresh_due(self.refreshed, now) && now.since(self.last_seen) < rules.expiry
    }
}

/// Lets a second's worth of refreshes through at once, and then a steady rate.
struct RefreshBudget {
    cost: Span,
    spent_until: Timestamp,
}

impl RefreshBudget {
    fn try_spend(&mut self, now: Timestamp) -> bool {
        let horizon = now + Span::from_secs(1);
        // The upper bound matters when the clock has stepped back.
        self.spent_until = self.spent_until.clamp(now, horizon + self.cost);
        let is_affordable = self.spent_until < horizon;
        if is_affordable {
            self.spent_until = self.spent_until + self.cost;
        }
        is_affordable
    }
}

/// A walk over the flows, for a collector that may have forgotten them.
struct Resync {
    collector: usize,
    starts: Timestamp,
    /// From the end, since a removal moves the last flow forward: none can slip behind the walk.
    remaining: usize,
}

pub struct Flows {
    pub table: FlowTable<Tracked>,
    pub spray: Spray,
    pub filter: bool,
    append: bool,
    budget: RefreshBudget,
    resyncs: Vec<Resync>,
    pub untracked: u64,
    pub refreshes_deferred: u64,
}

impl Flows {
    pub fn new(config: &ReporterConfig) -> Self {
        Self {
            table: FlowTable::new(config.max_flows),
            spray: Spray::default(),
            filter: config.filter,
            append: config.append_flow_changes,
            budget: RefreshBudget {
                cost: Span(1_000_000_000 / config.refresh_budget.max(1)),
                spent_until: Timestamp(0),
            },
            resyncs: Vec::new(),
            untracked: 0,
            refreshes_deferred: 0,
        }
    }

    #[inline(always)]
    pub fn prefetch(&self, seen: &mut Sighting) {
        seen.guess = self.table.prefetch_entry(seen.hash) as u32;
    }

    /// All but the last [`LAG`] should have been prefetched. Marks those for which anything was sent.
    pub fn observe_all(&mut self, sightings: &mut [Sighting], rules: &Rules, outbox: &mut Outbox) {
        let prefetched = sightings.len().saturating_sub(LAG);
        sightings[prefetched..].iter_mut().for_each(|seen| self.prefetch(seen));
        let (mut members, mut at) = ([None; BATCH], 0);
        if !self.spray.is_empty() {
            self.prefetch_members(sightings, &mut members);
        }
        while at < sightings.len() {
            if members[at].is_none() {
                let count = self.pass_over_quiet(&sightings[at..], rules);
                if !self.filter {
                    let quiet = &mut sightings[at..][..count];
                    quiet.iter_mut().for_each(|seen| seen.is_forwarded = self.pass_unchanged(seen, outbox));
                }
                at += count;
            }
            let Some(seen) = sightings.get_mut(at) else { return };
            let member = members[at].map_or(0, usize::from);
            seen.is_forwarded |= match self.slot_if_steady(seen, rules) {
                Some(slot) => self.observe_spread(seen.guess as usize, (slot, member), seen, rules, outbox),
                None => self.observe_news(seen, rules, outbox),
            };
            at += 1;
        }
    }

    /// Guesses the members of those whose flows are in sets.
    #[inline(never)]
    fn prefetch_members(&self, sightings: &[Sighting], members: &mut [Option<u16>; BATCH]) {
        for (seen, member) in sightings.iter().zip(members) {
            let slot = self.table.value(seen.guess as usize).and_then(|tracked| tracked.sent.slot());
            *member = slot.map(|slot| self.spray.prefetch_member(slot, seen.sample().hops) as u16);
        }
    }

    /// Counts those at the front that are certainly no news, and notes that their flows are alive.
    #[inline(never)]
    fn pass_over_quiet(&mut self, sightings: &[Sighting], rules: &Rules) -> usize {
        let mut is_quiet = |seen: &Sighting| {
            let Some(tracked) = self.table.value_if_at(seen.guess as usize, &seen.flow) else { return false };
            let is_quiet = tracked.is_steady(seen.time, rules) && tracked.sent.is_quiet(seen.sample(), rules);
            if is_quiet {
                tracked.last_seen = seen.time;
                tracked.sent.count_report();
            }
            is_quiet
        };
        sightings.iter().position(|seen| !is_quiet(seen)).unwrap_or(sightings.len())
    }

    /// For a flow in a set, whose report needs no more than [`Self::observe_spread`]. Notes that it is alive.
    #[inline(always)]
    fn slot_if_steady(&mut self, seen: &Sighting, rules: &Rules) -> Option<usize> {
        let tracked = self.table.value_if_at(seen.guess as usize, &seen.flow)?;
        let slot =
            tracked.sent.slot().filter(|_| tracked.is_steady(seen.time, rules) && !seen.may_lack_hops)?;
        tracked.last_seen = seen.time;
        Some(slot)
    }

    /// Counts a report in its flow's set. Returns whether anything was sent.
    #[inline(never)]
    fn observe_spread(
        &mut self,
        position: usize,
        slot_and_member: (usize, usize),
        seen: &Sighting,
        rules: &Rules,
        outbox: &mut Outbox,
    ) -> bool {
        let (&Sighting { flow, time, .. }, sample, mut is_sent) = (seen, seen.sample(), false);
        self.spray.advance(time, rules, |news| outbox.append_set_news(news));
        let belonging = self.spray.observe_at(slot_and_member, (sample, None), time, rules, |latency| {
            outbox.append_to_flow(time, Content::SetLatency { flow, latency });
            is_sent = true;
        });
        if belonging == Belonging::SameSet && self.filter {
            return is_sent;
        }
        let sent = &mut self.table.value_mut(position).sent;
        if belonging == Belonging::Settled {
            self.spray.leave(sent);
            sent.observe(sample, rules, false, |_, _| {});
        }
        let record = outbox.record(time, false, content_of(flow, sample, self.spray.set_of(sent)));
        outbox.send_flow(&record, self.append && belonging != Belonging::SameSet);
        true
    }

    #[inline(always)]
    fn pass_unchanged(&self, seen: &Sighting, outbox: &mut Outbox) -> bool {
        if !self.filter {
            let record = record_of(seen, false, outbox);
            outbox.send_flow(&record, false);
        }
        !self.filter
    }

    /// Returns whether anything was sent.
    #[inline(never)]
    fn observe_news(&mut self, seen: &Sighting, rules: &Rules, outbox: &mut Outbox) -> bool {
        let (&Sighting { ref flow, hash, time, .. }, sample) = (seen, seen.sample());
        let found = self.table.find(hash, flow);
        let fresh = || Tracked { last_seen: time, refreshed: time, sent: FlowState::default() };
        let Some(position) = found.or_else(|| self.table.insert(hash, *flow, fresh())) else {
            self.untracked += 1;
            let record = Record { keeps_time: false, ..record_of(seen, false, outbox) };
            outbox.send_flow(&record, false);
            return true;
        };
        let tracked = self.table.value_mut(position);
        if time.since(tracked.last_seen) >= rules.expiry {
            // Expiry must not depend on when the sweep came by.
            send_expiry(*flow, tracked, self.append, rules, outbox);
            self.spray.leave(&mut tracked.sent);
            *tracked = fresh();
        }
        let since = std::mem::replace(&mut tracked.last_seen, time);
        // Once the longer path has missed a whole refresh, the shorter one is all that there is.
        let is_current = time.since(tracked.refreshed) < rules.refresh.times(2);
        let is_in_set = tracked.sent.slot().is_some();
        if seen.may_lack_hops && is_current && is_longer(&tracked.sent, sample) {
            return false;
        }

        // A flow new to this reporter may be old to the collector, which then needs all its values again.
        let mut refresh = tracked.sent.path().is_empty();
        if rules.is_refresh_due(tracked.refreshed, time) {
            // The period stretches no further than this, so that the collector can tell a dead reporter.
            refresh =
                self.budget.try_spend(time) || time.since(tracked.refreshed + rules.refresh) >= rules.expiry;
            self.refreshes_deferred += u64::from(!refresh);
        }
        if refresh {
            tracked.refreshed = time;
        }
        let is_joining = !is_in_set && self.spray.is_spread(flow, &tracked.sent, sample.hops, (since, time));
        if is_joining {
            self.spray.join(&mut tracked.sent, sample.hops, time);
        }
        if let Some(slot) = tracked.sent.slot() {
            if is_joining || refresh {
                let record =
                    outbox.record(time, refresh, content_of(*flow, sample, self.spray.set_of(&tracked.sent)));
                outbox.send_flow(&record, self.append);
            }
            let is_sent = self.observe_spread(position, (slot, 0), seen, rules, outbox);
            if refresh {
                self.spray.refresh(&mut self.table.value_mut(position).sent, sample.hops);
            }
            return is_sent || is_joining || refresh;
        }
        let mut is_news = false;
        tracked.sent.observe(sample, rules, refresh, |_, _| is_news = true);
        if !is_news {
            return self.pass_unchanged(seen, outbox);
        }
        // A refresh moves the values that later reports are compared with, so it must not be missed either.
        let record = record_of(seen, refresh, outbox);
        outbox.send_flow(&record, self.append);
        true
    }

    fn sent_of(&self, flow: &FlowKey) -> Option<&FlowState> {
        self.table.get(flow).map(|tracked| &tracked.sent)
    }

    pub fn has_longer_path(&self, flow: &FlowKey, sample: FlowSample<'_>) -> bool {
        self.sent_of(flow).is_some_and(|sent| is_longer(sent, sample))
    }

    /// Whether the flow's stacks tell of the node.
    pub fn passes(&self, flow: &FlowKey, node_id: u32) -> bool {
        self.sent_of(flow).is_some_and(|sent| sent.path().iter().any(|hop| hop.node_id == node_id))
    }

    /// Looks for silent flows in the share of the table that `elapsed` stands for.
    /// Returns whether it stopped early.
    pub fn expire(&mut self, now: Timestamp, elapsed: Span, rules: &Rules, outbox: &mut Outbox) -> bool {
        self.table.sweep(
            elapsed.0 as f64 / rules.sweep_period().0 as f64,
            |tracked| now.since(tracked.last_seen) >= rules.expiry,
            |flow, mut tracked| {
                send_expiry(flow, &tracked, self.append, rules, outbox);
                self.spray.leave(&mut tracked.sent);
            },
        )
    }

    /// Without this, flows would outlive their silence by as long as the clock stepped back.
    pub fn turn_back_to(&mut self, now: Timestamp) {
        self.table.values_mut().for_each(|tracked| tracked.last_seen = tracked.last_seen.min(now));
    }

    /// Without this, a step forward would pass for silence.
    pub fn follow_clock(&mut self, step: ClockStep) {
        self.table.values_mut().for_each(|tracked| tracked.last_seen = step.carry(tracked.last_seen));
    }

    /// Has each of a collector's flows sent again with its next report, or by [`Self::remind`] if it is quiet.
    pub fn make_due(&mut self, collector: usize, now: Timestamp, rules: &Rules, outbox: &Outbox) {
        let count = self.table.count();
        for position in 0..count {
            if outbox.owner_of_flow(&self.table.key(position)) == collector {
                self.table.value_mut(position).refreshed = now - rules.refresh;
            }
        }
        self.spray.make_all_due();
        self.resyncs.retain(|resync| resync.collector != collector);
        self.resyncs.push(Resync { collector, starts: now + Span(rules.refresh.0 / 8), remaining: count });
    }

    /// Sends the paths of quiet flows. Their latencies follow with their next reports, as they are still due.
    pub fn resync(&mut self, now: Timestamp, rules: &Rules, outbox: &mut Outbox) {
        self.resyncs.retain_mut(|resync| {
            if now < resync.starts {
                return true;
            }
            resync.remaining = resync.remaining.min(self.table.count());
            for (flow, tracked) in self.table.backwards(0..resync.remaining).take(RESYNC_STEP) {
                if rules.is_refresh_due(tracked.refreshed, now)
                    && outbox.owner_of_flow(&flow) == resync.collector
                {
                    if !self.budget.try_spend(now) {
                        break;
                    }
                    send_path(flow, tracked, self.spray.set_of(&tracked.sent), self.append, outbox);
                }
                resync.remaining -= 1;
            }
            resync.remaining > 0
        });
    }
}

/// Whether a report shows only part of a flow's path. In a set, it may be part of any member.
fn is_longer(sent: &FlowState, sample: FlowSample<'_>) -> bool {
    sent.slot().is_some() && sample.hops.len() < sent.path().len() || sent.is_longer_than(sample)
}

#[inline(always)]
fn record_of<'a>(seen: &'a Sighting, refresh: bool, outbox: &mut Outbox) -> Record<'a> {
    outbox.record(seen.time, refresh, Content::Path { flow: seen.flow, sample: seen.sample() })
}

fn content_of(flow: FlowKey, sample: FlowSample<'_>, set: Option<SetId>) -> Content<'_> {
    match set {
        None => Content::Path { flow, sample },
        set => Content::Spread { flow, sample, set, fragment: None },
    }
}

fn send_path(flow: FlowKey, tracked: &Tracked, set: Option<SetId>, append: bool, outbox: &mut Outbox) {
    let hops: Path = tracked.sent.path().iter().map(|hop| hop.with_latency(None)).collect();
    let sample = FlowSample { hops: &hops, has_holes: hops.iter().any(PathHop::is_before_hole) };
    let record = outbox.record(tracked.last_seen, false, content_of(flow, sample, set));
    outbox.send_flow(&record, append);
}

fn send_expiry(flow: FlowKey, tracked: &Tracked, append: bool, rules: &Rules, outbox: &mut Outbox) {
    let sample = FlowSample { hops: tracked.sent.path(), has_holes: false };
    let record = outbox.record(tracked.last_seen + rules.expiry, false, Content::Expired { flow, sample });
    outbox.send_flow(&record, append);
}

//! The reporter's protocol core.

use std::net::IpAddr;

use hopscope_events::detect::{FlowSample, Rules};
use hopscope_events::ledger::{Ledger, ReporterLedger};
use hopscope_events::{FlowKey, LinkKey, MAX_HOPS, PathHop, Span, Timestamp};
use hopscope_wire::PacketBatch;
use hopscope_wire::dta::{Flags, Origin, Spread};
use hopscope_wire::int::{self, Hop, HopWords, Report};
use hopscope_wire::record::Content;

use crate::ReporterConfig;
use crate::flows::{Flows, Sighting};
use crate::outbox::Outbox;
use crate::ports::Ports;
use crate::senders::Senders;

/// Flow lookups wait until this many are pending, so that their cache misses overlap.
const LOOKUP_BATCH: usize = 32;
/// Less far back than this is reports out of order, and not the clock.
const CLOCK_STEP: Span = Span::from_secs(1);

#[derive(Clone, Copy, Default)]
struct PendingPath {
    flow: FlowKey,
    time: Timestamp,
    hash: u32,
    hop_count: u8,
    has_holes: bool,
    may_lack_hops: bool,
    is_forwarded: bool,
    hops: [PathHop; MAX_HOPS],
}

/// What the sockets or files around the core lost or passed over.
#[derive(Clone, Copy, Debug, Default)]
pub struct IntakeCounts {
    pub frames_skipped: u64,
    pub datagrams_dropped: u64,
    pub dta_send_failed: u64,
}

pub struct Reporter {
    pub intake: IntakeCounts,
    config: ReporterConfig,
    rules: Rules,
    senders: Senders,
    flows: Flows,
    ports: Ports,
    outbox: Outbox,
    pending: Box<[PendingPath; LOOKUP_BATCH]>,
    pending_count: usize,
    last_tick: Timestamp,
    is_catching_up: bool,
    counts: ReporterLedger,
}

impl Reporter {
    /// `epoch` must differ from that of the reporter's last run.
    pub fn new(config: &ReporterConfig, rules: Rules, epoch: u16) -> Self {
        Self {
            intake: IntakeCounts::default(),
            config: config.clone(),
            rules,
            senders: Senders::new(config),
            flows: Flows::new(config),
            ports: Ports::default(),
            outbox: Outbox::new(Origin { reporter: config.id, epoch }, config.copies),
            pending: Box::default(),
            pending_count: 0,
            last_tick: Timestamp(0),
            is_catching_up: false,
            counts: ReporterLedger::default(),
        }
    }

    /// Spreads the records over collectors, and says which flags Appends may carry. Call it before any report.
    pub fn deliver_to(&mut self, spread: Spread, flags: Flags) {
        self.outbox.deliver_to(spread, flags);
    }

    /// Takes one UDP payload. What it causes is in [`Self::output`].
    pub fn receive(&mut self, time: Timestamp, sender: IpAddr, datagram: &[u8]) {
        let (sender, format) = self.senders.look_up(sender, &self.config);
        let source = int::parse_datagram(
            datagram,
            format.dialect,
            #[inline(always)]
            |report| {
                let account = self.senders.get_mut(sender);
                account.received += 1;
                account.last_seen = time;
                match report {
                    Ok(report) => self.take_report(time, format.time_unit.nanoseconds(), &report),
                    Err(cause) => account.rejected.count(cause),
                }
            },
        );
        if let Some(source) = source {
            self.senders.note_sequence(sender, source);
        }
    }

    #[inline(always)]
    fn take_report(&mut self, time: Timestamp, nanoseconds_per_unit: u32, report: &Report<'_>) {
        self.counts.reports_decoded += 1;
        let pending = &mut self.pending[self.pending_count % LOOKUP_BATCH];
        pending.flow = report.flow;
        let (mut hop_count, mut is_forwarded, mut all_hops_named) = (0, false, true);
        report.for_each_hop(
            #[inline(always)]
            |hop| {
                if hop.node_id == u32::MAX {
                    all_hops_named = false;
                    return;
                }
                let mut latency = hop.latency;
                if nanoseconds_per_unit != 1 && latency != u32::MAX {
                    latency = latency.saturating_mul(nanoseconds_per_unit);
                    self.counts.latencies_out_of_range += u64::from(latency == u32::MAX);
                }
                pending.hops[hop_count % MAX_HOPS] =
                    PathHop::from_words(hop.node_id, hop.ports as u16, latency);
                hop_count += 1;
                if !self.ports.is_quiet(time, &hop) {
                    // A copy made here keeps the words in registers on the quiet path.
                    let hop = HopWords { ..hop };
                    is_forwarded |=
                        self.ports.observe(time, &pending.flow, hop, &self.rules, &mut self.outbox);
                }
            },
        );

        if !(report.has_whole_path() && all_hops_named && hop_count > 0) {
            let is_drop = report.flags.dropped && self.send_drop(time, report);
            self.counts.reports_without_path += 1;
            return self.count_outcome(is_forwarded || is_drop);
        }
        pending.hash = self.flows.table.hash(&report.flow);

        (pending.time, pending.hop_count) = (time, hop_count as u8);
        (pending.has_holes, pending.may_lack_hops) = (report.has_holes(), report.may_lack_hops());
        pending.is_forwarded = is_forwarded;
        self.pending_count += 1;
        if self.pending_count == LOOKUP_BATCH {
            self.look_up_pending();
        }
    }

    #[inline(always)]
    fn send_drop(&mut self, time: Timestamp, report: &Report<'_>) -> bool {
        let Some(hop @ Hop { node_id: Some(node_id), .. }) = report.local_hop() else { return false };
        let queue = LinkKey::new(node_id, hop.egress_port).queue(hop.queue_id.unwrap_or(u8::MAX));
        self.outbox.append(
            time,
            false,
            Content::Drop { flow: report.flow, queue, code: hop.drop_reason.unwrap_or(u8::MAX) },
        );
        true
    }

    #[inline(never)]
    fn look_up_pending(&mut self) {
        let count = std::mem::take(&mut self.pending_count);
        self.pending[..count].iter().for_each(|pending| self.flows.table.prefetch_bucket(pending.hash));
        let mut guesses = [0; LOOKUP_BATCH];
        for (guess, pending) in guesses.iter_mut().zip(&self.pending[..count]) {
            *guess = self.flows.table.prefetch_entry(pending.hash);
        }
        for (at, guess) in guesses.into_iter().enumerate().take(count) {
            let PendingPath {
                ref flow,
                time,
                hash,
                hop_count,
                has_holes,
                may_lack_hops,
                is_forwarded,
                ref hops,
            } = self.pending[at];
            let sample = FlowSample { hops: &hops[..hop_count.into()], has_holes };
            let was_sent = self.flows.observe(
                guess,
                Sighting { flow, hash, time, sample, may_lack_hops },
                &self.rules,
                &mut self.outbox,
            );
            self.count_outcome(is_forwarded || was_sent);
        }
    }

    #[inline]
    fn count_outcome(&mut self, is_forwarded: bool) {
        self.counts.reports_forwarded += u64::from(is_forwarded);
        self.counts.reports_filtered += u64::from(!is_forwarded);
    }

    /// Does the work that time brings: expiry, and congestion that ends in silence. Call it every few
    /// milliseconds; each call covers its share of the flows. Returns whether work is left for the next.
    pub fn tick(&mut self, now: Timestamp) -> bool {
        let earlier = std::mem::replace(&mut self.last_tick, now);
        let elapsed = now.since(earlier);
        self.look_up_pending();
        if earlier.since(now) >= CLOCK_STEP {
            self.flows.turn_back_to(now);
            self.ports.turn_back_to(now);
        }
        self.ports.end_silent_spells(now, &self.rules, &mut self.outbox);
        if now.0 / 1_000_000_000 != (now - elapsed).0 / 1_000_000_000 {
            self.ports.forget_stale_if_full(now, &self.rules);
        }
        self.flows.remind(now, &self.rules, &mut self.outbox);
        let elapsed = if std::mem::take(&mut self.is_catching_up) { Span(u64::MAX) } else { elapsed };
        self.flows.expire(now, elapsed, &self.rules, &mut self.outbox)
    }

    /// Makes the next [`Self::tick`] cover every flow.
    pub fn catch_up(&mut self) {
        self.is_catching_up = true;
    }

    /// The DTA reports for all that has been received. The caller clears the batches it has sent.
    pub fn output(&mut self) -> &mut [PacketBatch] {
        self.look_up_pending();
        &mut self.outbox.batches
    }

    /// The part of [`Self::output`] that goes to one collector.
    pub fn output_for(&mut self, collector: usize) -> &mut [PacketBatch] {
        self.look_up_pending();
        self.outbox.batches_for(collector)
    }

    /// Adopts a collector's rules, and sends it each of its keys again.
    pub fn start_over(&mut self, collector: usize, rules: Rules, now: Timestamp) {
        self.look_up_pending();
        self.rules = rules;
        self.flows.make_due(collector, now, &rules, &self.outbox);
        self.ports.make_all_due(now, &rules);
    }

    /// The Key-Writes and the Appends produced for one collector.
    pub fn sent_to(&self, collector: usize) -> (u64, u64) {
        self.outbox.sent_to(collector)
    }

    pub fn ledger(&mut self) -> Ledger {
        self.look_up_pending();
        let senders = self.senders.ledger();
        let mut ledger = ReporterLedger {
            frames_skipped: self.intake.frames_skipped,
            datagrams_dropped: self.intake.datagrams_dropped,
            dta_send_failed: self.intake.dta_send_failed,
            reports_late: self.senders.late,
            flows_untracked: self.flows.untracked,
            ports_untracked: self.ports.untracked,
            refreshes_deferred: self.flows.refreshes_deferred,
            key_writes: self.outbox.key_writes,
            appends: self.outbox.appends,
            flows: self.flows.table.entries().len() as u64,
            ..self.counts.clone()
        };
        for sender in &senders {
            ledger.absorb(&ReporterLedger {
                reports_received: sender.reports_received,
                reports_lost_upstream: sender.reports_lost_upstream,
                rejected: sender.rejected.clone(),
                ..ReporterLedger::default()
            });
        }
        Ledger { reporter: Some(ledger), senders, ..Ledger::default() }
    }
}

//! The reporter's protocol core.

mod fast_path;
mod ifa;
mod samples;
#[cfg(test)]
mod tests;
mod walk;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use hopscope_detect::Rules;
use hopscope_model::drop_reasons::DropCause;
use hopscope_model::ledger::{Ledger, ReporterLedger};
use hopscope_model::{ClockStep, FlowKey, LinkKey, MAX_HOPS, PathHop, Span, Timestamp};
use hopscope_sketches::TrafficConfig;
use hopscope_wire::dta::{Flags, Origin, Spread};
use hopscope_wire::int::ioam::TimeFormats;
use hopscope_wire::int::{Format, Hop, Report, ReportError, TimeUnit};
use hopscope_wire::pfc::Pause;
use hopscope_wire::record::Content;
use hopscope_wire::vendor::VendorFormat;
use hopscope_wire::{Foreign, PacketBatch, RefusalCounts};

use self::walk::Vectors;
use crate::capture::{CapturedReport, CutGaps};
use crate::doubts::{Doubt, Doubts, is_doubtful};
use crate::filling::Passing;
use crate::flows::Flows;
use crate::formats_seen::FormatsSeen;
use crate::outbox::Outbox;
use crate::ports::Ports;
use crate::postcards::Postcards;
use crate::roce::RoceCounter;
use crate::samples::Samples;
use crate::senders::{SenderFormat, Senders};
use crate::sightings::Sightings;
use crate::statistics::{Around, Pass, Statistics};
use crate::time_units::{TimeUnits, Verdict};
use crate::traffic::{Meter, queues_of};
use crate::{Formats, ReporterConfig, StandIns, StatisticsConfig, Taps};

/// Less far back than this is reports out of order, and not the clock.
const CLOCK_STEP: Span = Span::from_secs(1);

/// What the sockets or files around the core lost or passed over.
#[derive(Clone, Copy, Debug, Default)]
pub struct IntakeCounts {
    pub frames_skipped: u64,
    pub copies_skipped: u64,
    pub copies_unawaited: u64,
    pub reports_cut_off: u64,
    pub datagrams_dropped: u64,
    pub datagrams_refused: u64,
    pub dta_send_failed: u64,
}

pub struct Reporter {
    pub intake: IntakeCounts,
    /// What each sender's sequence lacks because a capture cut it off.
    pub gaps_cut_off: HashMap<IpAddr, CutGaps>,
    pub taps: Taps,
    pub time_units: TimeUnits,
    pub stand_ins: StandIns,
    /// Set when a report was left untouched because [`TimeUnits::looks_ahead`] and its unit is not yet known.
    pub has_declined: bool,
    formats: Arc<Formats>,
    rules: Rules,
    senders: Senders,
    flows: Flows,
    ports: Ports,
    postcards: Postcards,
    roce: RoceCounter,
    samples: Samples,
    outbox: Outbox,
    meter: Option<Box<Meter>>,
    statistics: Option<Box<Statistics>>,
    doubts: Doubts,
    vectors: Option<Vectors>,
    pending: Sightings,
    /// Of the report at hand.
    passes: [Pass; MAX_HOPS],
    last_tick: Timestamp,
    is_catching_up: bool,
    counts: ReporterLedger,
    formats_seen: FormatsSeen,
    stacks_unread: RefusalCounts<ReportError>,
    other_protocols: RefusalCounts<Foreign>,
    ioam_times: TimeFormats,
}

impl Reporter {
    /// `epoch` must differ from that of the reporter's last run.
    pub fn new(config: &ReporterConfig, rules: Rules, epoch: u16) -> Self {
        Self {
            intake: IntakeCounts::default(),
            gaps_cut_off: HashMap::new(),
            taps: Taps::default(),
            time_units: TimeUnits::default(),
            stand_ins: StandIns::default(),
            has_declined: false,
            formats: Arc::new(Formats::new(config)),
            rules,
            senders: Senders::new(),
            flows: Flows::new(config),
            ports: Ports::default(),
            postcards: Postcards::new(config),
            roce: RoceCounter::new(config.max_flows),
            samples: Samples::default(),
            outbox: Outbox::new(Origin { reporter: config.id, epoch }, config.copies),
            meter: None,
            statistics: None,
            doubts: Doubts::default(),
            vectors: Vectors::detect(),
            pending: Sightings::default(),
            passes: Default::default(),
            last_tick: Timestamp(0),
            is_catching_up: false,
            counts: ReporterLedger::default(),
            formats_seen: FormatsSeen::default(),
            stacks_unread: RefusalCounts::default(),
            other_protocols: RefusalCounts::default(),
            ioam_times: TimeFormats::default(),
        }
    }

    /// Spreads the records over collectors, and says which flags Appends may carry. Call it before any report.
    pub fn deliver_to(&mut self, spread: Spread, flags: Flags) {
        self.outbox.deliver_to(spread, flags);
    }

    /// Says that other reporters may get reports of the same packets.
    pub fn expect_peers(&mut self) {
        self.doubts.has_peers = true;
    }

    /// Counts traffic from now on, if the settings ask for it. `seed` should differ between reporters.
    pub fn count_traffic(&mut self, config: &TrafficConfig, seed: u64) {
        self.taps.is_every_packet_reported = config.every_packet_reported;
        self.meter = (config.enabled == Some(true)).then(|| Meter::new(config, seed).into());
    }

    /// Keeps statistics from now on, if the settings ask for them.
    pub fn keep_statistics(&mut self, config: &StatisticsConfig) {
        self.statistics = config.enabled.then(Box::default);
    }

    /// Sends all the statistics that it has.
    pub fn flush_statistics(&mut self) {
        // The lists are merged by time, so older records of flows must not end up behind these.
        self.settle_doubts(Timestamp::NEVER);
        if let Some(statistics) = &mut self.statistics {
            statistics.schedule.flush(&mut self.outbox);
        }
    }

    /// Keeps statistics back while the collector that gets them is behind.
    pub fn hold_statistics_if(&mut self, is_behind: impl FnOnce(usize) -> bool) {
        if let Some(statistics) = &mut self.statistics {
            statistics.schedule.is_held = is_behind(self.outbox.owner_of_statistics());
        }
    }

    /// Takes a packet that holds no telemetry, which can only be counted.
    #[inline]
    pub fn receive_plain(&mut self, flow: &FlowKey, bytes: u32) {
        if let Some(meter) = &mut self.meter {
            meter.count_packet(flow, bytes, &mut self.outbox);
        }
    }

    /// Takes a pause frame that came with no report around it.
    pub fn receive_pause(&mut self, time: Timestamp, pause: &Pause) {
        self.roce.take_pause(time, pause, &self.rules, &mut self.outbox);
    }

    /// Ends the periods in which RoCEv2's signs of trouble are being counted, for when no more reports will come.
    pub fn end_periods(&mut self) {
        self.roce.finish(&self.rules, &mut self.outbox);
    }

    /// Sends what has been counted of this epoch, and counts no more.
    pub fn finish_counting(&mut self) {
        self.settle_doubts(Timestamp::NEVER);
        if let Some(meter) = &mut self.meter {
            meter.finish(&mut self.outbox);
        }
    }

    /// Takes a report, as [`Self::receive`] does, or a data packet.
    #[inline(always)]
    pub fn receive_captured(&mut self, captured: CapturedReport<'_>) {
        match captured.link {
            None => self.receive(captured.time, captured.sender, captured.payload),
            Some(_) => {
                if self.taps.is_active {
                    self.tap(captured);
                }
                self.receive_any(captured)
            }
        }
    }

    /// Learns the time unit from a report that is yet to be received.
    pub fn preview(&mut self, captured: &CapturedReport<'_>) {
        self.time_units.observe(captured, self.formats.of(captured.sender));
    }

    /// The sender's index and its format for this report. `None` if the report is declined.
    #[inline(always)]
    fn look_up(&mut self, captured: &CapturedReport<'_>) -> Option<(usize, SenderFormat)> {
        let (index, format) = self.senders.look_up(captured.sender, &self.formats);
        if format.nanoseconds_per_unit != 0 && captured.link.is_none() {
            return Some((index, format));
        }
        Some((index, self.learn_unit(captured, index, format)?))
    }

    #[inline(never)]
    fn learn_unit(
        &mut self,
        captured: &CapturedReport<'_>,
        index: usize,
        known: SenderFormat,
    ) -> Option<SenderFormat> {
        let format = self.formats.get(known.index as usize);
        match self.time_units.observe(captured, format) {
            Verdict::Known(unit) => {
                let known = known.with_unit(format, Some(unit));
                if captured.link.is_none() && !self.time_units.is_provisional(captured.sender) {
                    self.senders.remember(index, known);
                }
                Some(known)
            }
            Verdict::Unknown => Some(known.with_unit(format, None)),
            Verdict::Awaited => {
                self.has_declined = true;
                None
            }
        }
    }

    #[inline(never)]
    fn tap(&mut self, captured: CapturedReport<'_>) {
        if captured.foreign().is_none()
            && let Some((index, format)) = self.look_up(&captured)
        {
            self.taps.see(captured, &self.formats, format.unit(), (&self.senders, index), &mut self.outbox);
        }
    }

    #[inline(never)]
    fn receive_any(&mut self, captured: CapturedReport<'_>) {
        if let Some(kind @ (VendorFormat::Sflow | VendorFormat::MirrorOnDrop)) = captured.vendor() {
            return self.receive_samples(kind, captured);
        }
        if let Some(protocol) = captured.foreign() {
            self.senders.note_unread(captured.sender, captured.payload);
            return self.other_protocols.count(protocol);
        }
        let Some((index, sender_format)) = self.look_up(&captured) else { return };
        let (formats, time) = (self.formats.clone(), captured.time);
        let format = formats.get(sender_format.index as usize);
        let sent = || {
            captured.link.is_none().then(|| format.order_of_datagram(captured.sender, captured.payload))?
        };
        let source = captured.parse(format, |report| {
            let account = self.senders.get_mut(index);
            account.received += 1;
            account.last_seen = time;
            match report {
                Ok(report) => {
                    if let Some(meter) = &mut self.meter {
                        meter.count_report(&captured, &report, &mut self.outbox);
                    }
                    if report.flow.is_roce() {
                        self.roce.take_report(time, &report, format, &self.rules, &mut self.outbox);
                    } else if let Some(pause) = &report.pause {
                        self.receive_pause(time, pause);
                    }
                    match report
                        .usual_hops()
                        .filter(|_| sender_format.has_plain_hops() && report.has_whole_path())
                        // Only the long way tells a queue report on the way from the sink's.
                        .filter(|_| !report.flags.congested)
                    {
                        Some(hops) => {
                            if report.may_lack_hops() && self.statistics.is_some() {
                                self.look_up_pending();
                            }
                            self.begin(time, report.flow);
                            self.take_stack(
                                &sender_format,
                                report.packet_len,
                                &hops,
                                report.may_lack_hops(),
                                |_| sent(),
                                || captured,
                            )
                        }
                        None => {
                            self.ports.sent = sent();
                            self.take_report(time, format, sender_format.unit(), &report)
                        }
                    }
                }
                Err(cause) => account.rejected.count(cause),
            }
        });
        if let Some(source) = source {
            self.senders.note_sequence(index, source, captured.payload);
        }
    }

    fn take_report(&mut self, time: Timestamp, format: &Format, unit: Option<TimeUnit>, report: &Report<'_>) {
        self.counts.reports_decoded += 1;
        self.formats_seen.count(report);
        if let Some(cause) = report.stack_fault {
            self.stacks_unread.count(cause);
        }
        let is_in_doubt = is_doubtful(report) && (self.statistics.is_some() || self.meter.is_some());
        if is_in_doubt {
            self.settle_doubts(time);
        } else if self.statistics.is_some() && (report.may_lack_hops() || !report.has_stack()) {
            // Whether it is counted depends on what is known of its flow.
            self.look_up_pending();
        }
        let (mut hops, packet) = (
            report.hops(),
            report.packet.map(|_| Passing { flow: &report.flow, len: report.packet_len, rate: 1 }),
        );
        if report.is_ioam() {
            self.ioam_times.settle(&mut hops);
        }
        let (hole_at, mut is_forwarded) = (report.hole_at(&hops), false);
        let rules = self.rules.for_cell_size(format.depth_per_cell(report.is_ioam()));
        let unit = if report.is_ioam() { format.time_unit.or(Some(TimeUnit::Ns)) } else { unit };
        let unit = if report.is_ifa() { Some(TimeUnit::Ns) } else { unit };
        let pending = self.pending.next();
        for (at, (hop, step)) in hops.iter().zip(&mut pending.hops).enumerate() {
            self.stand_ins.see(hop);
            let is_before_hole = hole_at == Some(at + 1);
            let next = hops.get(at + 1).filter(|_| hole_at.is_none_or(|hole| at + 1 < hole));
            let latency =
                format.latency(hop, next, unit.unwrap_or_default()).filter(|_| report.has_sound_latencies());
            self.counts.latencies_withheld += u64::from(latency.is_some() && unit.is_none());
            let latency = latency.filter(|_| unit.is_some());
            let in_range = latency
                .and_then(|latency| u32::try_from(latency).ok())
                .filter(|latency| *latency != u32::MAX);
            self.counts.latencies_out_of_range += u64::from(latency.is_some() && in_range.is_none());
            *step = PathHop::new(hop.node_id.unwrap_or(u32::MAX), hop.egress_port, in_range)
                .before_hole(is_before_hole);
            let hop = Hop { queue_occupancy: format.occupancy(hop), ..*hop };
            self.passes[at] = Pass::of(&hop, step.latency, &self.ports.quiet);
            is_forwarded |=
                self.ports.observe_hop(time, packet, &hop, format.order_of(&hop), &rules, &mut self.outbox);
        }
        if report.flags.dropped && hops.len() > 1 {
            self.doubts.note_passed(time, &self.passes[hops.len() - 2]);
        }
        let mut stops_short = false;
        if is_in_doubt {
            let doubt = Doubt {
                time,
                flow: report.flow,
                len: report.packet_len,
                hops: pending.hops[..hops.len()].to_vec(),
                passes: self.passes[..hops.len()].to_vec(),
                hole_at,
                queues: queues_of(&hops).collect(),
            };
            stops_short = self.doubts.hold(doubt, &self.flows, self.statistics.as_deref());
        } else if let Some(statistics) = &mut self.statistics {
            let around = Around { flows: &self.flows, hints: &self.ports.quiet, outbox: &mut self.outbox };
            statistics.count_report(
                time,
                report,
                (&pending.hops[..hops.len()], &mut self.passes),
                hole_at,
                around,
            );
        }

        let is_named = !hops.is_empty() && hops.iter().all(|hop| hop.node_id.is_some());
        if is_named && let Some(postcard) = self.postcards.postcard_of(time, report, pending.hops[0], unit) {
            let was_sent = !self.has_stacked_path(self.flows.table.hash(&report.flow), &report.flow)
                && self.postcards.observe(postcard, &self.rules, &mut self.outbox);
            return self.count_outcome(is_forwarded || was_sent);
        }
        if stops_short || !(is_named && report.has_whole_path() && hole_at != Some(0)) {
            let is_drop = report.flags.dropped && self.send_drop(time, report);
            self.counts.reports_without_path += 1;
            return self.count_outcome(is_forwarded || is_drop);
        }
        (pending.flow, pending.hash) = (report.flow, self.flows.table.hash(&report.flow));
        (pending.time, pending.hop_count, pending.is_forwarded) = (time, hops.len() as u8, is_forwarded);
        (pending.has_holes, pending.may_lack_hops) =
            (hole_at.is_some(), hole_at.is_some() || report.may_lack_hops());
        self.flows.table.prefetch_bucket(pending.hash);
        self.keep_pending();
    }

    /// Looks up what is pending, and counts the reports in doubt that have turned out to be the sink's.
    fn settle_doubts(&mut self, now: Timestamp) {
        self.look_up_pending();
        while let Some(mut doubt) = self.doubts.take_of_sink(now, &self.flows, self.statistics.as_deref()) {
            if let Some(meter) = &mut self.meter {
                meter.count_stack(&doubt.flow, doubt.len.into(), doubt.queues.drain(..), &mut self.outbox);
            }
            if let Some(statistics) = &mut self.statistics {
                statistics.count_hops(
                    doubt.time,
                    (&doubt.flow, doubt.len),
                    (&doubt.hops[..], &mut doubt.passes[..]),
                    (doubt.hole_at != Some(0), doubt.hole_at != Some(doubt.hops.len())),
                    Around { flows: &self.flows, hints: &self.ports.quiet, outbox: &mut self.outbox },
                );
            }
        }
    }

    /// A sink may report its own hop apart from the stack. As a path, that hop would displace the stack's.
    #[inline]
    fn has_stacked_path(&mut self, hash: u32, flow: &FlowKey) -> bool {
        if self.pending.may_have(hash) {
            self.look_up_pending();
        }
        self.flows.table.find(hash, flow).is_some()
    }

    /// For the next sighting, whose bucket should have been prefetched.
    #[inline(never)]
    fn keep_pending(&mut self) {
        if let Some(earlier) = self.pending.lagging() {
            self.flows.prefetch(earlier);
        }
        if self.pending.keep_next() {
            self.look_up_pending();
        }
    }

    fn send_drop(&mut self, time: Timestamp, report: &Report<'_>) -> bool {
        let Some(hop @ Hop { node_id: Some(node_id), .. }) = report.local_hop() else { return false };
        let queue = LinkKey::new(node_id, hop.egress_port).queue(hop.queue_id.unwrap_or(u8::MAX));
        let cause = report.cause().unwrap_or(DropCause::UNKNOWN);
        self.outbox.append(time, false, Content::Drop { flow: report.flow, queue, cause });
        true
    }

    #[inline(never)]
    fn look_up_pending(&mut self) {
        let sightings = self.pending.take();
        self.flows.observe_all(sightings, &self.rules, &mut self.outbox);
        let forwarded = sightings.iter().filter(|seen| seen.is_forwarded).count();
        self.counts.reports_forwarded += forwarded as u64;
        self.counts.reports_filtered += (sightings.len() - forwarded) as u64;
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
        self.settle_doubts(now);
        self.senders.tick(now);
        if let Some(meter) = &mut self.meter {
            meter.tick(now, &mut self.outbox);
        }
        if let Some(statistics) = &mut self.statistics {
            statistics.schedule.tick(now, &mut self.outbox);
        }
        self.postcards.forget_silent(now, elapsed);
        self.roce.tick(now, &self.rules, &mut self.outbox);
        if earlier.since(now) >= CLOCK_STEP {
            self.flows.turn_back_to(now);
            self.ports.turn_back_to(now);
        }
        self.ports.tend_episodes(now, self.is_catching_up, &self.rules, &mut self.outbox);
        if now.0 / 1_000_000_000 != (now - elapsed).0 / 1_000_000_000 {
            self.ports.forget_stale_if_full(now, &self.rules);
        }
        self.flows.spray.advance(now, &self.rules, |news| self.outbox.append_set_news(news));
        if self.is_catching_up {
            self.flows.spray.flush(&self.rules, |news| self.outbox.append_set_news(news));
        }
        self.flows.resync(now, &self.rules, &mut self.outbox);
        let elapsed = if std::mem::take(&mut self.is_catching_up) { Span(u64::MAX) } else { elapsed };
        self.flows.expire(now, elapsed, &self.rules, &mut self.outbox)
    }

    /// For a live clock, before any report or tick with the new time.
    pub fn follow_clock(&mut self, step: ClockStep) {
        self.look_up_pending();
        self.flows.follow_clock(step);
    }

    /// Makes the next [`Self::tick`] cover every flow.
    pub fn catch_up(&mut self) {
        self.is_catching_up = true;
        self.close_gaps();
    }

    /// Counts as lost the reports that were still awaited in case they came out of order.
    pub fn close_gaps(&mut self) {
        self.senders.sequences.close_gaps();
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
        self.flows.make_due(collector, now, &rules, &self.outbox);
        self.ports.make_all_due(now, &rules);
        self.rules = rules;
    }

    /// The Key-Writes and the Appends produced for one collector.
    pub fn sent_to(&self, collector: usize) -> (u64, u64) {
        self.outbox.sent_to(collector)
    }

    pub fn aggregations_to(&self, collector: usize) -> u64 {
        self.outbox.aggregations_to(collector)
    }

    pub fn ledger(&mut self) -> Ledger {
        self.look_up_pending();
        let (mut senders, mut reports_cut_or_lost) = (self.senders.ledger(), 0);
        for sender in &mut senders {
            let cut_off = sender.address.and_then(|address| self.gaps_cut_off.get(&address).copied());
            let (lost, unclear) = cut_off.unwrap_or_default().divide(sender.reports_lost_upstream);
            sender.reports_lost_upstream = lost;
            reports_cut_or_lost += unclear;
        }
        let mut ledger = ReporterLedger {
            frames_skipped: self.intake.frames_skipped,
            copies_skipped: self.intake.copies_skipped + self.counts.copies_skipped,
            reports_cut_off: self.intake.reports_cut_off,
            reports_cut_or_lost,
            datagrams_dropped: self.intake.datagrams_dropped,
            datagrams_refused: self.intake.datagrams_refused,
            dta_send_failed: self.intake.dta_send_failed,
            reports_late: self.senders.sequences.late(),
            reports_reordered: self.senders.reordered(),
            sequences_unchecked: self.senders.unchecked() + self.samples.sources.untracked(),
            samples_lost_by_agents: self.samples.sources.samples_lost,
            discards_unreported: self.samples.sources.discards_unreported,
            formats: self.formats_seen.tally(self.counts.reports_decoded),
            other_protocols: self.other_protocols.tally(),
            stacks_unread: self.stacks_unread.tally(),
            flows_untracked: self.flows.untracked + self.postcards.untracked,
            postcards: self.outbox.postcards,
            roce_uncounted: self.roce.uncounted(),
            ports_untracked: self.ports.untracked
                + self.samples.polls.untracked()
                + self.samples.egress.untracked(),
            paths_unlisted: self.flows.spray.unlisted,
            links_unjudged: self.flows.spray.links_unjudged(),
            moves_untracked: self.flows.spray.moves_untracked(),
            context_forgotten: self.ioam_times.unremembered
                + self.intake.copies_unawaited
                + self.stand_ins.unremembered
                + self.roce.hurried()
                + self.ports.senders_forgotten,
            refreshes_deferred: self.flows.refreshes_deferred,
            packets_watched: self.taps.packets_watched,
            key_writes: self.outbox.key_writes,
            appends: self.outbox.appends,
            statistics_appends: self.outbox.statistics,
            statistics_discarded: self.statistics.as_ref().map_or(0, |it| it.schedule.rows_discarded),
            reports_undecided: self.doubts.undecided,
            aggregations: self.outbox.aggregations(),
            hops_uncounted: self.meter.as_ref().map_or(0, |meter| meter.tally.hops_uncounted),
            time_units_assumed: self.time_units.assumed_count(),
            stand_ins_shared: self.stand_ins.shared,
            flows: self.flows.table.count() as u64,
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

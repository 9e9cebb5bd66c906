//! All three roles in one process. They still exchange real DTA and RoCEv2 bytes, and nothing between
//! them can be lost.

use std::net::{IpAddr, SocketAddrV4};
use std::sync::Arc;

use anyhow::Result;
use hopscope_collector::{Collector, CollectorConfig, ResponderKind};
use hopscope_detect::{EventSink, Rules};
use hopscope_model::ledger::Ledger;
use hopscope_model::{ClockWatch, Span, Timestamp};
use hopscope_reporter::Reporter;
use hopscope_reporter::capture::CapturedReport;
use hopscope_translator::Translator;
use hopscope_wire::ReportBatch;
use hopscope_wire::roce::ROCE_PORT;

use crate::downstream::{Downstream, Roles, Step};
use crate::engine::{Engine, LiveEngine};
use crate::meter::Meter;
use crate::router::EventRouter;
use crate::upstream::{Attached, Progress, TICK, Upstream};
use hopscope_settings::Config;
use hopscope_settings::invalid_input;

/// Enough for a sketch and a full cache of counters.
const LAST_TICKS: u64 = 50_000;

pub struct Pipeline {
    pub reporter: Reporter,
    pub translator: Translator,
    pub collector: Collector,
    /// Of the translator and the collector.
    addresses: (SocketAddrV4, SocketAddrV4),
    progress: Progress,
    /// While set, every packet between the roles is added here as a pcap record.
    pub wire_dump: Option<Vec<u8>>,
    /// While set, the collector's work is timed.
    pub meter: Option<Meter>,
}

impl Engine for Pipeline {
    fn build(config: &Config, seed: u64, sink: EventSink) -> Result<Self> {
        let rules = config.detect.rules().map_err(invalid_input)?;
        // A device cannot be reached from within its own process, and one file may serve every command.
        let settings = CollectorConfig { responder: ResponderKind::Builtin, ..config.collector.clone() };
        let mut collector = Collector::new(&settings, rules.clone(), seed, sink)?;
        let mut translator = Translator::lossless(&config.translator);
        translator.connect(&collector.connect(Timestamp(0), translator.requester())?);
        let mut reporter = Reporter::new(&config.reporter, rules, fastrand::Rng::with_seed(seed).u16(256..));
        reporter.count_traffic(&config.traffic, seed);
        reporter.keep_statistics(&config.statistics);
        Ok(Self {
            reporter,
            translator,
            collector,
            addresses: (
                SocketAddrV4::new(config.translator.roce_address, ROCE_PORT),
                SocketAddrV4::new(config.collector.roce_address, ROCE_PORT),
            ),
            progress: Progress::default(),
            wire_dump: None,
            meter: None,
        })
    }

    /// Has the reporter follow the archive's orders, and gives the archive the packets and the recordings.
    fn attach(&mut self, router: &EventRouter, config: &Config) {
        self.collector.send_statistics_to(router.clone());
        let archive = &router.archive;
        let packets = archive.packets.clone();
        self.collector.send_packets_to(Box::new(move |batch| packets.add(batch)));
        config.start_recorder_if_enabled(&mut self.reporter.taps);
        self.progress.attached =
            Some(Attached { archive: archive.clone(), orders_known: 0, reading: config.format_settings() });
        self.upstream().follow_orders(Timestamp(0));
    }
}

impl LiveEngine for Pipeline {
    fn ledger(&mut self) -> Ledger {
        Pipeline::ledger(self)
    }

    fn collector(&self) -> Option<&Collector> {
        Some(&self.collector)
    }
}

impl Pipeline {
    #[inline(always)]
    pub(crate) fn upstream(&mut self) -> Upstream<'_, Roles<'_>> {
        let Self { reporter, translator, collector, addresses, progress, wire_dump, meter } = self;
        Upstream {
            reporter,
            progress,
            downstream: Roles { translator, collector, addresses, wire_dump, meter },
        }
    }

    /// Takes one UDP payload, whose time also drives the clock.
    #[inline]
    pub fn receive(&mut self, time: Timestamp, sender: IpAddr, datagram: &[u8]) {
        self.receive_captured(CapturedReport { frame: 0, time, sender, payload: datagram, link: None });
    }

    /// The same for a report or a data packet.
    #[inline(always)]
    pub fn receive_captured(&mut self, captured: CapturedReport<'_>) {
        self.upstream().receive(captured);
    }

    /// The same for reports that were received together, which the recorder then shares.
    pub fn receive_batch(&mut self, batch: &Arc<ReportBatch>) {
        self.upstream().receive_batch(batch);
    }

    /// The time by a live clock, whose steps are not time that has passed.
    pub fn read_clock(&mut self, clock: &mut ClockWatch) -> Timestamp {
        let (now, step) = clock.read();
        if let Some(step) = step {
            self.settle();
            self.reporter.follow_clock(step);
            self.collector.follow_clock(step);
            let Progress { now, last_tick, .. } = &mut self.progress;
            (*now, *last_tick) = (step.carry(*now), step.carry(*last_tick));
        }
        now
    }

    /// Lets time pass.
    #[inline]
    pub fn advance(&mut self, now: Timestamp) {
        self.upstream().advance(now);
    }

    fn settle(&mut self) {
        self.upstream().settle();
    }

    /// What came before is finished under the old rules.
    pub fn adopt(&mut self, rules: Rules) {
        self.settle();
        self.collector.adopt(self.progress.now, rules.clone());
        self.reporter.start_over(0, rules, self.progress.now);
    }

    /// Brings out every event that is due by the time of the last report, and all statistics.
    pub fn finish(&mut self) {
        self.settle();
        self.reporter.catch_up();
        self.reporter.end_periods();
        self.upstream().tick_reporter();
        self.translator.write_paths(self.progress.now, Timestamp::NEVER);
        // After the last joined paths, which tell the collector where the ports of postcards lead.
        self.reporter.flush_statistics();
        self.settle();
        self.collector.flush_sets(self.progress.now);
        self.upstream().follow_orders(Timestamp::NEVER);
    }

    /// Brings out the answer about the epoch under way, as if it had ended.
    pub fn finish_counting(&mut self, epoch: Span) {
        self.reporter.finish_counting();
        self.upstream().pump();
        // The translator writes a part at each tick.
        for step in 0..LAST_TICKS {
            self.translator.tick(self.progress.now + epoch + epoch + Span(step * TICK.0));
            self.carry_roce();
            if self.translator.is_idle() {
                break;
            }
        }
    }

    pub fn carry_roce(&mut self) {
        let now = self.progress.now;
        self.upstream().downstream.run(now, Step::Carry);
    }

    pub fn now(&self) -> Timestamp {
        self.progress.now
    }

    pub fn ledger(&mut self) -> Ledger {
        let Ledger { responder, collector, .. } = self.collector.ledger();
        Ledger { translator: Some(self.translator.ledger()), responder, collector, ..self.reporter.ledger() }
    }
}

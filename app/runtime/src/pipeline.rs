//! All three roles in one thread. They still exchange real DTA and RoCEv2 bytes, and nothing between
//! them can be lost.

use std::net::{IpAddr, Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use anyhow::Result;
use hopscope_archive::Archive;
use hopscope_collector::{Collector, CollectorConfig, ResponderKind};
use hopscope_detect::{EventSink, Rules};
use hopscope_model::ledger::Ledger;
use hopscope_model::{ClockWatch, Span, Timestamp};
use hopscope_reporter::Reporter;
use hopscope_reporter::capture::CapturedReport;
use hopscope_translator::Translator;
use hopscope_wire::dta::DTA_PORT;
use hopscope_wire::roce::ROCE_PORT;
use hopscope_wire::{Train, pcap};

use crate::engine::{Engine, LiveEngine};
use crate::meter::{Meter, metered};
use crate::router::EventRouter;
use hopscope_settings::invalid_input;
use hopscope_settings::{Config, with_learned_units};

const TICK: Span = Span::from_millis(1);
/// Past this, all that came before is finished on the old time before the clock moves.
const LONG_PAUSE: Span = Span::from_millis(50);
/// Enough for a sketch and a full cache of counters.
const LAST_TICKS: u64 = 50_000;
/// Few enough that the packets between the roles stay in the first-level cache.
const REPORTS_PER_PUMP: u32 = 64;
const REPORTER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(127, 0, 0, 3), 49152);

pub struct Pipeline {
    pub reporter: Reporter,
    pub translator: Translator,
    pub collector: Collector,
    translator_address: SocketAddrV4,
    collector_address: SocketAddrV4,
    /// The time of the last report or tick.
    now: Timestamp,
    last_tick: Timestamp,
    reports_since_pump: u32,
    /// While set, every packet between the roles is added here as a pcap record.
    pub wire_dump: Option<Vec<u8>>,
    /// While set, the collector's work is timed.
    pub meter: Option<Meter>,
    attached: Option<Attached>,
}

/// What the control connection carries between separate roles.
struct Attached {
    archive: Arc<Archive>,
    orders_known: u64,
    reading: serde_json::Value,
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
            translator_address: SocketAddrV4::new(config.translator.roce_address, ROCE_PORT),
            collector_address: SocketAddrV4::new(config.collector.roce_address, ROCE_PORT),
            now: Timestamp(0),
            last_tick: Timestamp(0),
            reports_since_pump: 0,
            wire_dump: None,
            meter: None,
            attached: None,
        })
    }

    /// Has the reporter follow the archive's orders, and gives the archive the packets and the recordings.
    fn attach(&mut self, router: &EventRouter, config: &Config) {
        self.collector.send_statistics_to(router.clone());
        let archive = &router.archive;
        let packets = archive.packets.clone();
        self.collector.send_packets_to(Box::new(move |batch| packets.add(batch)));
        config.start_recorder_if_enabled(&mut self.reporter.taps);
        self.attached =
            Some(Attached { archive: archive.clone(), orders_known: 0, reading: config.format_settings() });
        self.follow_orders(self.now);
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
    fn follow_orders(&mut self, now: Timestamp) {
        let Some(Attached { archive, orders_known, reading }) = &mut self.attached else { return };
        if let Some(orders) = archive.orders_since(orders_known) {
            self.reporter.taps.apply_orders(0, orders);
        }
        for (_, recording) in self.reporter.taps.take_recordings(now) {
            archive
                .submit_recording(recording, with_learned_units(reading.clone(), &self.reporter.time_units));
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
        self.advance(captured.time);
        self.reporter.receive_captured(captured);
        self.reports_since_pump += 1;
        if self.reports_since_pump == REPORTS_PER_PUMP {
            self.pump();
        }
    }

    /// The time by a live clock, whose steps are not time that has passed.
    pub fn read_clock(&mut self, clock: &mut ClockWatch) -> Timestamp {
        let (now, step) = clock.read();
        if let Some(step) = step {
            self.settle();
            self.reporter.follow_clock(step);
            self.collector.follow_clock(step);
            (self.now, self.last_tick) = (step.carry(self.now), step.carry(self.last_tick));
        }
        now
    }

    /// Lets time pass.
    #[inline]
    pub fn advance(&mut self, now: Timestamp) {
        // Reports a little out of order do not turn the clock back.
        if now.since(self.last_tick) >= TICK || self.last_tick.since(now) >= LONG_PAUSE {
            self.tick(now);
        }
        self.now = now;
    }

    #[inline(never)]
    fn tick(&mut self, now: Timestamp) {
        if now.distance_to(self.now) >= LONG_PAUSE {
            self.settle();
        }
        (self.now, self.last_tick) = (now, now);
        self.follow_orders(now);
        self.tick_reporter();
        self.translator.tick(now);
        // With nothing held back in a batch, the lists drain in the order of their events.
        let is_due = self.collector.is_due(now);
        if is_due {
            self.translator.flush();
        }
        self.carry_roce();
        if is_due {
            self.drain(Collector::tick);
        }
    }

    fn drain(&mut self, drain: impl FnOnce(&mut Collector, Timestamp)) {
        metered(self.meter.as_mut().map(|meter| &mut meter.collector), || {
            drain(&mut self.collector, self.now)
        });
    }

    fn tick_reporter(&mut self) {
        while self.reporter.tick(self.now) {
            self.pump();
        }
        self.pump();
    }

    fn settle(&mut self) {
        self.pump();
        self.translator.flush();
        self.carry_roce();
        self.drain(Collector::drain_all);
    }

    /// What came before is finished under the old rules.
    pub fn adopt(&mut self, rules: Rules) {
        self.settle();
        self.collector.adopt(self.now, rules.clone());
        self.reporter.start_over(0, rules, self.now);
    }

    /// Brings out every event that is due by the time of the last report, and all statistics.
    pub fn finish(&mut self) {
        self.settle();
        self.reporter.catch_up();
        self.reporter.end_periods();
        self.tick_reporter();
        self.translator.write_paths(self.now, Timestamp::NEVER);
        // After the last joined paths, which tell the collector where the ports of postcards lead.
        self.reporter.flush_statistics();
        self.settle();
        self.collector.flush_sets(self.now);
        self.follow_orders(Timestamp::NEVER);
    }

    /// Brings out the answer about the epoch under way, as if it had ended.
    pub fn finish_counting(&mut self, epoch: Span) {
        self.reporter.finish_counting();
        self.pump();
        // The translator writes a part at each tick.
        for step in 0..LAST_TICKS {
            self.translator.tick(self.now + epoch + epoch + Span(step * TICK.0));
            self.carry_roce();
            if self.translator.is_idle() {
                break;
            }
        }
    }

    #[inline(never)]
    fn pump(&mut self) {
        self.reports_since_pump = 0;
        let dta_address = SocketAddrV4::new(*self.translator_address.ip(), DTA_PORT);
        for batch in self.reporter.output().iter_mut().filter(|batch| !batch.is_empty()) {
            for train in batch.trains() {
                dump(&mut self.wire_dump, self.now, (REPORTER, dta_address), train);
                self.translator.receive(self.now, (*REPORTER.ip()).into(), train);
            }
            batch.clear();
        }
        self.carry_roce();
    }

    pub fn carry_roce(&mut self) {
        let (now, translator, collector) = (self.now, self.translator_address, self.collector_address);
        if self.translator.output().is_empty() {
            return;
        }
        for train in self.translator.output().trains() {
            dump(&mut self.wire_dump, now, (translator, collector), train);
            metered(self.meter.as_mut().map(|meter| &mut meter.responder), || {
                self.collector.respond(translator, train)
            });
            if self.collector.has_immediate() {
                metered(self.meter.as_mut().map(|meter| &mut meter.collector), || {
                    self.collector.drain_urgently(now)
                });
            }
        }
        self.translator.output().clear();
        for train in self.collector.replies().trains() {
            dump(&mut self.wire_dump, now, (collector, translator), train);
            self.translator.receive_replies(now, collector, train);
        }
        self.collector.replies().clear();
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub fn ledger(&mut self) -> Ledger {
        let Ledger { responder, collector, .. } = self.collector.ledger();
        Ledger { translator: Some(self.translator.ledger()), responder, collector, ..self.reporter.ledger() }
    }
}

#[inline]
fn dump(file: &mut Option<Vec<u8>>, time: Timestamp, ends: (SocketAddrV4, SocketAddrV4), train: Train<'_>) {
    if let Some(file) = file {
        (0..)
            .zip(train.packets())
            .for_each(|(ip_id, payload)| pcap::append_udp_frame(file, time, ends, ip_id, payload));
    }
}

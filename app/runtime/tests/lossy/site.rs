//! The three roles on simulated time, with links between them and a journal that lags.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::mpsc::{self, Receiver};

use hopscope_collector::{Bookmark, Collector, CollectorConfig};
use hopscope_detect::Rules;
use hopscope_model::ledger::Ledger;
use hopscope_model::{Event, Span, Timestamp};
use hopscope_net::{DeliveryConfig, RetransmitBuffer};
use hopscope_reporter::{Reporter, ReporterConfig};
use hopscope_translator::{Translator, TranslatorConfig};
use hopscope_wire::Train;
use hopscope_wire::dta::Spread;
use hopscope_wire::roce::ROCE_PORT;

use crate::link::Link;
use crate::statistics::Store;

pub const HOST: Ipv4Addr = Ipv4Addr::LOCALHOST;
pub const STEP: Span = Span::from_micros(200);
const STEPS_PER_COMMIT: u64 = 100;
const STEPS_PER_STATISTICS: u64 = 730;
const STEPS_PER_COUNTS: u64 = 250;

/// Events and their bookmark.
type Batch = (Vec<Event>, String);

#[derive(Clone, Default)]
pub struct Settings {
    pub seed: u64,
    pub dta_trouble: f64,
    pub rdma_trouble: f64,
    pub delivery: DeliveryConfig,
    pub translator: TranslatorConfig,
    pub list_entries: Option<usize>,
}

pub struct Site {
    settings: Settings,
    pub now: Timestamp,
    steps: u64,
    pub reporter: Reporter,
    retransmit: RetransmitBuffer,
    pub translator: Translator,
    /// With the batches that have yet to reach the journal.
    pub collector: Option<(Collector, Receiver<Batch>)>,
    pub journal: Vec<Event>,
    bookmark: Option<Bookmark>,
    pub statistics: Store,
    pub reports: Link,
    pub receipts: Link,
    pub writes: Link,
    pub replies: Link,
    pub is_drain_stuck: bool,
}

impl Site {
    pub fn new(settings: Settings) -> Self {
        let mut reporter = Reporter::new(&ReporterConfig::default(), Rules::default(), 1);
        reporter.deliver_to(Spread::default(), settings.delivery.flags());
        let link = |number, trouble| Link::new(trouble, 4 * settings.seed + number);
        let mut site = Self {
            now: Timestamp(1 << 60),
            steps: 0,
            reporter,
            retransmit: RetransmitBuffer::new(&settings.delivery),
            translator: Translator::new(&settings.translator),
            collector: None,
            journal: Vec::new(),
            bookmark: None,
            statistics: Store::default(),
            reports: link(0, settings.dta_trouble),
            receipts: link(1, settings.dta_trouble),
            writes: link(2, settings.rdma_trouble),
            replies: link(3, settings.rdma_trouble),
            is_drain_stuck: false,
            settings,
        };
        site.start_collector();
        site
    }

    pub fn start_collector(&mut self) {
        let list_entries = self.settings.list_entries.unwrap_or(1 << 14);
        let config = CollectorConfig { store_mib: 1, list_entries, ..CollectorConfig::default() };
        let (mut collector, (sink, uncommitted)) =
            (Collector::new(&config, Rules::default(), self.steps, drop).unwrap(), mpsc::channel());
        collector.resume(self.bookmark.clone(), move |events, bookmark| {
            sink.send((events, bookmark.to_text())).unwrap()
        });
        collector.send_statistics_to(self.statistics.clone());
        self.collector = Some((collector, uncommitted));
        self.reconnect();
    }

    /// As by `kill -9`: what had not reached the journal is gone.
    pub fn kill_collector(&mut self) {
        self.collector = None;
        self.statistics.forget_waiting();
        self.translator.disconnect();
    }

    pub fn restart_translator(&mut self) {
        self.translator = Translator::new(&self.settings.translator);
        self.reconnect();
    }

    pub fn reconnect(&mut self) {
        if let Some((collector, _)) = &mut self.collector {
            self.translator.connect(&collector.connect(self.now, self.translator.requester()).unwrap());
        }
    }

    pub fn step(&mut self) {
        (self.now, self.steps) = (self.now + STEP, self.steps + 1);
        let now = self.now;
        self.reporter.hold_statistics_if(|_| self.retransmit.is_half_full());
        self.reporter.tick(now);
        for batch in self.reporter.output() {
            self.retransmit.note(batch);
            self.reports.send(now, batch);
        }
        self.receipts.arrivals(now).iter().for_each(|receipt| self.retransmit.take_receipt(receipt));
        self.retransmit.tick(now);
        self.reports.send(now, &mut self.retransmit.output);

        for report in self.reports.arrivals(now) {
            self.translator.receive(now, HOST.into(), Train::single(&report));
        }
        for reply in self.replies.arrivals(now) {
            self.translator.receive_replies(now, SocketAddrV4::new(HOST, ROCE_PORT), Train::single(&reply));
        }
        self.translator.tick(now);
        self.receipts.send(now, self.translator.receipts());
        self.writes.send(now, self.translator.output());
        self.step_collector();
    }

    fn step_collector(&mut self) {
        let (now, writes) = (self.now, self.writes.arrivals(self.now));
        let Some((collector, uncommitted)) = &mut self.collector else { return };
        let requester = SocketAddrV4::new(self.translator.requester().address, ROCE_PORT);
        writes.iter().for_each(|write| collector.respond(requester, Train::single(write)));
        self.replies.send(now, collector.replies());
        if !self.is_drain_stuck {
            if collector.has_immediate() {
                collector.drain_urgently(now);
            }
            collector.tick(now);
        }
        if self.steps.is_multiple_of(STEPS_PER_COMMIT) {
            for (events, bookmark) in uncommitted.try_iter() {
                self.journal.extend(events);
                self.bookmark = Bookmark::parse(&bookmark);
            }
        }
        if self.steps.is_multiple_of(STEPS_PER_STATISTICS) {
            self.statistics.commit();
        }
        if self.steps.is_multiple_of(STEPS_PER_COUNTS) {
            self.translator.hear_stored(now, collector.stored_by(self.bookmark.as_ref()));
        }
    }

    pub fn wait(&mut self, span: Span) {
        (0..span.0 / STEP.0).for_each(|_| self.step());
    }

    /// Runs until nothing is kept anywhere, and returns how long that took.
    pub fn settle(&mut self) -> Span {
        let began = self.now;
        while self.retransmit.ledger().essential_kept > 0
            || self.translator.ledger().essential_kept > 0
            || !self.translator.is_idle()
        {
            assert!(self.now.since(began) < Span::from_secs(30), "stalled: {:#?}", self.ledger());
            self.wait(Span::from_millis(10));
        }
        let took = self.now.since(began);
        // For the last probes to get through, and the gaps that they show to be given up on.
        self.wait(Span::from_secs(2));
        took
    }

    pub fn ledger(&mut self) -> Ledger {
        let at_collector =
            self.collector.as_ref().map(|(collector, _)| collector.ledger()).unwrap_or_default();
        Ledger {
            reporter: self.reporter.ledger().reporter,
            delivery: Some(self.retransmit.ledger().clone()),
            translator: Some(self.translator.ledger()),
            ..at_collector
        }
    }
}

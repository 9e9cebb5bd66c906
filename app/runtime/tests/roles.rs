//! The three cores joined by hand, so that packets between them can be held back or lost.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::mpsc::{self, Receiver};

use hopscope_collector::{Collector, CollectorConfig};
use hopscope_detect::Rules;
use hopscope_model::{Body, Event, Span, Timestamp};
use hopscope_reporter::{Reporter, ReporterConfig};
use hopscope_translator::{Translator, TranslatorConfig};
use hopscope_wire::Train;
use hopscope_wire::dta::{Header, Primitive};
use hopscope_wire::int::encode::{Report, StackHop};
use hopscope_wire::roce::ROCE_PORT;

const HOST: Ipv4Addr = Ipv4Addr::LOCALHOST;

struct Rig {
    now: Timestamp,
    translator: Translator,
    collector: Collector,
    events: Receiver<Vec<Event>>,
}

fn reporter(epoch: u16, config: ReporterConfig) -> Reporter {
    Reporter::new(&config, Rules::default(), epoch)
}

fn is_append(packet: &[u8]) -> bool {
    Header::parse(packet).unwrap().0.primitive == Primitive::Append
}

fn take_dta(reporter: &mut Reporter) -> Vec<Vec<u8>> {
    let packets = reporter.output().iter().flat_map(|batch| batch.packets().map(<[u8]>::to_vec)).collect();
    reporter.output().iter_mut().for_each(|batch| batch.clear());
    packets
}

impl Rig {
    fn new() -> Self {
        let ((sink, events), now) = (mpsc::channel(), Timestamp(1 << 60));
        let config = CollectorConfig { store_mib: 1, ..CollectorConfig::default() };
        let mut collector =
            Collector::new(&config, Rules::default(), 1, move |batch| sink.send(batch).unwrap()).unwrap();
        let mut translator = Translator::new(&TranslatorConfig::default());
        translator.connect(&collector.connect(now, translator.requester()).unwrap());
        Self { now, translator, collector, events }
    }

    /// The DTA for one report of a flow through one node.
    fn report(
        &mut self,
        reporter: &mut Reporter,
        src_port: u16,
        node_id: u32,
        queue_occupancy: u32,
    ) -> Vec<Vec<u8>> {
        self.now = self.now + Span::from_micros(1);
        let (src, dst, mut datagram) =
            (SocketAddrV4::new(HOST, src_port), SocketAddrV4::new(HOST, 80), Vec::new());
        let hops = &[StackHop { node_id, queue_occupancy, ..StackHop::default() }];
        Report { node_id, sequence: 0, ingress_ts: 0, src, dst, protocol: 17, hops, dropped: None }
            .append_to(&mut datagram);
        reporter.receive(self.now, HOST.into(), &datagram);
        take_dta(reporter)
    }

    fn translate(&mut self, packets: impl IntoIterator<Item = Vec<u8>>) {
        packets
            .into_iter()
            .for_each(|packet| self.translator.receive(self.now, HOST.into(), Train::single(&packet)));
    }

    fn carry(&mut self) {
        let requester = SocketAddrV4::new(self.translator.requester().address, ROCE_PORT);
        for packet in self.translator.output().packets() {
            self.collector.receive(self.now, requester, Train::single(packet));
        }
        self.translator.output().clear();
        for reply in self.collector.replies().trains() {
            self.translator.receive_replies(self.now, SocketAddrV4::new(HOST, ROCE_PORT), reply);
        }
        self.collector.replies().clear();
    }

    /// Lets time pass, and returns the path and congestion events.
    fn wait(&mut self, millis: u64) -> Vec<String> {
        self.carry();
        self.now = self.now + Span::from_millis(millis);
        self.translator.tick(self.now);
        self.carry();
        self.collector.drain_all(self.now);
        let describe = |event: Event| match event.body {
            Body::FlowPath { path, .. } => Some(format!("{} {}", event.reason.name(), path[0].node_id)),
            Body::Congestion { peak, .. } => Some(format!("{} {peak}", event.reason.name())),
            _ => None,
        };
        self.events.try_iter().flatten().filter_map(describe).collect()
    }

    fn deliver(&mut self, reporter: &mut Reporter, node_id: u32, queue_occupancy: u32) -> Vec<String> {
        let packets = self.report(reporter, 1, node_id, queue_occupancy);
        self.translate(packets);
        self.wait(3)
    }
}

const NOTHING: [&str; 0] = [];

#[test]
fn a_slot_that_overtakes_batched_appends_waits_for_them() {
    let (mut rig, mut reporter) = (Rig::new(), reporter(1, ReporterConfig::default()));
    for node in [1, 2, 3] {
        let packets = rig.report(&mut reporter, 1, node, 0);
        rig.translate(packets);
    }
    assert_eq!(rig.wait(1), NOTHING);
    assert_eq!(rig.wait(2), ["new 1", "change 2", "change 3"]);
}

#[test]
fn a_slot_mends_a_lost_append_once_it_has_waited() {
    let (mut rig, mut reporter) = (Rig::new(), reporter(1, ReporterConfig::default()));
    assert_eq!(rig.deliver(&mut reporter, 1, 0), ["new 1"]);
    let packets = rig.report(&mut reporter, 1, 2, 0);
    rig.translate(packets.into_iter().filter(|packet| !is_append(packet)));
    assert_eq!(rig.wait(100), NOTHING);
    assert_eq!(rig.wait(1000), ["change 2"]);
    assert_eq!(rig.deliver(&mut reporter, 3, 0), ["change 3"]);
    rig.wait(300);
    // The flow's Append, and those of the new node's queue and link.
    assert_eq!(rig.translator.ledger().dta_lost, 3);
}

#[test]
fn a_flow_that_moved_to_another_reporter_is_not_ended_by_the_first() {
    let mut rig = Rig::new();
    let [mut first, mut second] = [1, 2].map(|epoch| reporter(epoch, ReporterConfig::default()));
    assert_eq!(rig.deliver(&mut first, 1, 0), ["new 1"]);
    assert_eq!(rig.wait(20_000), NOTHING);
    assert_eq!(rig.deliver(&mut second, 2, 0), ["change 2"]);
    rig.wait(11_000);
    first.tick(rig.now);
    let expiry = take_dta(&mut first);
    assert!(!expiry.is_empty());
    rig.translate(expiry);
    assert_eq!(rig.wait(3), NOTHING);

    // The second reporter dies, and the collector gives up on it in time.
    assert_eq!(rig.wait(100_000), ["expired 2"]);
    assert_eq!(rig.collector.ledger().collector.unwrap().flows_abandoned, 1);
}

#[test]
fn congestion_seen_by_two_reporters_ends_in_silence_only_when_both_are_silent() {
    let mut rig = Rig::new();
    let [mut first, mut second] = [1, 2].map(|epoch| reporter(epoch, ReporterConfig::default()));
    assert_eq!(rig.deliver(&mut first, 1, 2000), ["start 2000", "new 1"]);
    rig.wait(600);
    assert_eq!(rig.deliver(&mut second, 1, 3000), ["refresh 1"]);
    for (reporter, expected) in [(&mut first, &NOTHING[..]), (&mut second, &["end 3000"])] {
        rig.wait(600);
        reporter.tick(rig.now);
        rig.translate(take_dta(reporter));
        assert_eq!(rig.wait(3), expected);
    }
}

#[test]
fn past_its_budget_a_refresh_is_put_off_and_the_ledger_says_so() {
    let (mut rig, mut reporter) =
        (Rig::new(), reporter(1, ReporterConfig { refresh_budget: 10, ..ReporterConfig::default() }));
    let round = |rig: &mut Rig, reporter: &mut Reporter| {
        for src_port in 0..25 {
            let packets = rig.report(reporter, src_port, 1, 0);
            rig.translate(packets);
        }
        rig.wait(10_000).len()
    };
    assert_eq!(round(&mut rig, &mut reporter), 25);
    let refreshed = round(&mut rig, &mut reporter);
    assert!((10..=11).contains(&refreshed));
    assert_eq!(reporter.ledger().reporter.unwrap().refreshes_deferred, 25 - refreshed as u64);
}

#[test]
fn past_the_reporters_flow_limit_flows_still_arrive_through_their_slots() {
    let (mut rig, mut reporter) =
        (Rig::new(), reporter(1, ReporterConfig { max_flows: 0, ..ReporterConfig::default() }));
    assert_eq!(rig.deliver(&mut reporter, 1, 0), ["new 1"]);
    assert_eq!(rig.deliver(&mut reporter, 1, 0), NOTHING);
    rig.wait(10_000);
    assert_eq!(rig.deliver(&mut reporter, 1, 0), ["refresh 1"]);
    assert_eq!(rig.wait(31_000), ["expired 1"]);
    assert_eq!(reporter.ledger().reporter.unwrap().flows_untracked, 3);
}

//! Four reporters' sketches and counters, over links that lose, repeat and delay packets.

use std::collections::{BTreeMap, HashMap};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use hopscope_collector::{Collector, CollectorConfig, EpochReader};
use hopscope_detect::Rules;
use hopscope_model::ledger::Ledger;
use hopscope_model::{FlowKey, Span, Timestamp};
use hopscope_net::{DeliveryConfig, RetransmitBuffer};
use hopscope_reporter::{Reporter, ReporterConfig};
use hopscope_sketches::{FlowHash, Sketch, TrafficConfig, TrafficReport, Volume, column_merges};
use hopscope_translator::{Translator, TranslatorConfig};
use hopscope_wire::dta::{COLUMN_LEN, Merge, Spread};
use hopscope_wire::int::encode::{Report, StackHop};
use hopscope_wire::memory::CounterStore;
use hopscope_wire::roce::ROCE_PORT;
use hopscope_wire::{PacketBatch, Train};

use crate::link::Link;
use crate::site::{HOST, STEP};

const EPOCH: Span = Span::from_secs(5);
const START: Timestamp = Timestamp(300_000_000 * EPOCH.0);

struct Sender {
    reporter: Reporter,
    retransmit: RetransmitBuffer,
    reports: Link,
    receipts: Link,
}

struct Network {
    now: Timestamp,
    senders: Vec<Sender>,
    translator: Translator,
    collector: Collector,
    writes: Link,
    replies: Link,
    reader: EpochReader,
}

fn flow(number: u32) -> FlowKey {
    FlowKey::v4((0x0a00_0000 + number / 8).into(), (0xac10_0000 + number % 8).into(), 17, 1000, 53)
}

impl Network {
    fn new(reporters: u16, trouble: f64, delivery: &DeliveryConfig, settings: &TranslatorConfig) -> Self {
        let traffic = TrafficConfig { enabled: Some(true), epoch: EPOCH, ..TrafficConfig::default() };
        let sender = |id: u16| {
            let mut reporter =
                Reporter::new(&ReporterConfig { id, ..ReporterConfig::default() }, Rules::default(), 1);
            reporter.deliver_to(Spread::default(), delivery.flags());
            reporter.count_traffic(&traffic, id.into());
            let [reports, receipts] = [10, 20].map(|seed| Link::new(trouble, seed + u64::from(id)));
            Sender { reporter, retransmit: RetransmitBuffer::new(delivery), reports, receipts }
        };
        let config = CollectorConfig { store_mib: 1, mtu: 4096, ..CollectorConfig::default() };
        let (mut collector, mut translator) =
            (Collector::new(&config, Rules::default(), 1, drop).unwrap(), Translator::new(settings));
        translator.connect(&collector.connect(START, translator.requester()).unwrap());
        Self {
            now: START,
            senders: (0..reporters).map(sender).collect(),
            reader: EpochReader::new(collector.traffic().clone(), &traffic),
            translator,
            collector,
            writes: Link::new(trouble, 1),
            replies: Link::new(trouble, 2),
        }
    }

    fn usual(reporters: u16, trouble: f64) -> Self {
        Self::new(reporters, trouble, &DeliveryConfig::default(), &TranslatorConfig::default())
    }

    fn step(&mut self) {
        self.now = self.now + STEP;
        let Self { now, senders, translator, collector, writes, replies, .. } = self;
        for Sender { reporter, retransmit, reports, receipts } in senders {
            reporter.tick(*now);
            for batch in reporter.output() {
                retransmit.note(batch);
                reports.send(*now, batch);
            }
            receipts.arrivals(*now).iter().for_each(|receipt| retransmit.take_receipt(receipt));
            retransmit.tick(*now);
            reports.send(*now, &mut retransmit.output);
            reports
                .arrivals(*now)
                .iter()
                .for_each(|it| translator.receive(*now, HOST.into(), Train::single(it)));
            receipts.send(*now, translator.receipts());
        }
        let [responder, requester] =
            [HOST, translator.requester().address].map(|host| SocketAddrV4::new(host, ROCE_PORT));
        replies
            .arrivals(*now)
            .iter()
            .for_each(|it| translator.receive_replies(*now, responder, Train::single(it)));
        translator.tick(*now);
        writes.send(*now, translator.output());
        writes.arrivals(*now).iter().for_each(|it| collector.receive(*now, requester, Train::single(it)));
        replies.send(*now, collector.replies());
    }

    fn run_until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        let limit = self.now + Span::from_secs(60);
        while !is_done(self) {
            assert!(self.now < limit, "stalled: {:#?}", self.translator.ledger());
            (0..50).for_each(|_| self.step());
        }
    }

    fn next_answer(&mut self) -> Arc<TrafficReport> {
        let mut answers = Vec::new();
        self.run_until(|network| {
            answers = network.reader.read();
            !answers.is_empty()
        });
        answers.remove(0)
    }
}

/// Written apart from the translator's, cell by cell.
fn merged(parts: &[Vec<u8>]) -> Vec<u8> {
    let mut image = Vec::new();
    for (column, merge) in column_merges().iter().enumerate() {
        let width = if let Merge::Max(width) = merge { usize::from(*width) } else { 8 };
        for at in (column * COLUMN_LEN..).step_by(width).take(COLUMN_LEN / width) {
            let cells = parts.iter().map(|part| &part[at..at + width]);
            match merge {
                Merge::Max(_) => image.extend(cells.max().unwrap()),
                Merge::Sum => {
                    let sum: i64 = cells.map(|cell| i64::from_be_bytes(cell.try_into().unwrap())).sum();
                    image.extend(sum.to_be_bytes());
                }
            }
        }
    }
    image
}

#[test]
fn the_merged_sketch_is_the_sum_or_maximum_of_its_parts_and_counters_are_exact() {
    for trouble in [0.0, 0.05] {
        let (mut network, mut random) = (Network::usual(4, trouble), fastrand::Rng::with_seed(1));
        let (mut shares, mut truth) = (vec![HashMap::<_, Volume>::new(); 4], HashMap::<_, Volume>::new());
        let mut parts = Vec::from_iter((0..4).map(Sketch::new));
        for _ in 0..100_000 {
            let (flow, bytes) = (flow(2000_f64.powf(random.f64()) as u32), random.u32(40..1500));
            let reporter = random.usize(..4);
            network.senders[reporter].reporter.receive_plain(&flow, bytes);
            parts[reporter].note_length(bytes);
            for volume in [&mut shares[reporter], &mut truth].map(|it| it.entry(flow).or_default()) {
                *volume = Volume { packets: volume.packets + 1, bytes: volume.bytes + u64::from(bytes) };
            }
        }
        // Which flows a sketch lists depends on their order, so this is the reporters'.
        let parts = parts.into_iter().zip(shares).map(|(mut part, share)| {
            let mut share = Vec::from_iter(share);
            share.sort_by_key(|(flow, _)| FlowHash::of(flow).flow);
            share.iter().for_each(|(flow, volume)| part.add_volume(flow, *volume));
            part.take_image()
        });
        let epoch = network.next_answer().summary.epoch;
        assert_eq!((epoch.start, epoch.reporters, epoch.partial), (START, 4, false));
        let traffic = network.collector.traffic().clone();
        let landed = traffic.image(0, &traffic.label(0).unwrap()).unwrap();
        assert!(landed == merged(&Vec::from_iter(parts)));

        network.run_until(|network| network.translator.is_idle());
        let counters = traffic.counters(CounterStore::Flows);
        assert!(truth.len() > 1900 && truth.iter().all(|(flow, volume)| counters.of_flow(flow) == *volume));

        let ledger = Ledger { translator: Some(network.translator.ledger()), ..network.collector.ledger() };
        let (translator, responder) =
            (ledger.translator.as_ref().unwrap(), ledger.responder.as_ref().unwrap());
        assert!(ledger.is_balanced() && translator.rejected.is_empty() && translator.dta_lost == 0);
        let resent =
            network.senders.iter().map(|sender| sender.retransmit.ledger().essential_resent).min().unwrap();
        assert_eq!(
            [resent, translator.rdma_resent, responder.duplicates].map(|it| it > 50),
            [trouble > 0.0; 3]
        );
    }
}

#[test]
fn a_silent_reporter_delays_an_epoch_until_the_deadline_and_makes_it_partial() {
    let mut network = Network::usual(2, 0.0);
    let mut epoch = |is_silenced: bool| {
        network.senders.iter_mut().for_each(|sender| sender.reporter.receive_plain(&flow(1), 100));
        network.run_until(|network| network.now.0 % EPOCH.0 > EPOCH.0 / 2);
        network.senders.truncate(if is_silenced { 1 } else { 2 });
        let summary = network.next_answer().summary.clone();
        let delay = network.now.since(summary.epoch.end).0 / 1_000_000_000;
        (
            summary.packets,
            summary.epoch.reporters,
            summary.epoch.reporters_expected,
            summary.epoch.partial,
            delay,
        )
    };
    assert_eq!(
        [false, true, true].map(&mut epoch),
        [(2, 2, 2, false, 0), (1, 1, 2, true, 2), (1, 1, 2, true, 2)]
    );
}

#[test]
fn a_reporter_that_stops_early_is_no_heavy_change() {
    let mut network = Network::usual(1, 0.0);
    let answers = [(100, false), (900, false), (200, true)].map(|(packets, stops)| {
        (0..packets).for_each(|_| network.senders[0].reporter.receive_plain(&flow(1), 100));
        if stops {
            network.senders[0].reporter.finish_counting();
        }
        let answer = network.next_answer();
        (answer.summary.epoch.interrupted, answer.heavy_changes.first().map(|it| it.change))
    });
    assert_eq!(answers, [(false, None), (false, Some(800)), (true, None)]);
}

#[test]
fn an_abandoned_epoch_of_another_length_does_not_lock_reporters_out() {
    let mut network = Network::usual(1, 0.0);
    let hourly =
        TrafficConfig { enabled: Some(true), epoch: Span::from_secs(3600), ..TrafficConfig::default() };
    for config in [hourly.clone(), TrafficConfig { epoch: EPOCH, ..hourly }] {
        network.senders[0].reporter.count_traffic(&config, 1);
        (0..100).for_each(|_| network.step());
    }
    let lengths = [(); 2].map(|()| {
        let epoch = network.next_answer().summary.epoch;
        (epoch.end.since(epoch.start), epoch.partial)
    });
    assert_eq!(lengths, [(Span::from_secs(3600), true), (EPOCH, false)]);
}

#[test]
fn a_column_that_cannot_be_sent_again_makes_the_epoch_partial() {
    let delivery = DeliveryConfig { essential: false, ..DeliveryConfig::default() };
    let mut network = Network::new(1, 0.05, &delivery, &TranslatorConfig::default());
    (0..100).for_each(|number| network.senders[0].reporter.receive_plain(&flow(number), 100));
    assert!(network.next_answer().summary.epoch.partial);
}

#[test]
fn ports_and_queues_get_the_rates_of_each_epoch_without_any_utilisation() {
    let (mut network, mut payload) = (Network::usual(2, 0.05), Vec::new());
    for (packets, has_collector) in [(500, true), (70, false), (40, true)] {
        for number in 0..packets {
            let hop = |node_id, queue_id| StackHop {
                node_id,
                egress_port: 7,
                queue_id,
                tx_utilization: u32::MAX,
                ..StackHop::default()
            };
            let (hops, end) =
                ([hop(1, number as u8 % 2), hop(2, 0)], SocketAddrV4::new(Ipv4Addr::new(10, 0, 0, 1), 5));
            let report = Report {
                node_id: 2,
                sequence: number,
                ingress_ts: 0,
                src: end,
                dst: end,
                protocol: 17,
                hops: &hops,
                dropped: None,
            };
            payload.clear();
            report.append_cut_from(1014, &mut payload);
            network.senders[usize::from(number % 3 == 0)].reporter.receive(
                network.now,
                HOST.into(),
                &payload,
            );
        }
        if !has_collector {
            network.translator.disconnect();
            network.run_until(|network| network.translator.ledger().epochs_lost == 1);
            let descriptor = network.collector.connect(network.now, network.translator.requester());
            network.translator.connect(&descriptor.unwrap());
            continue;
        }
        let answer = network.next_answer();
        let rates = answer.ports.iter().map(|it| {
            ((it.node_id, it.queue_id), (it.packets_per_second.unwrap(), it.bits_per_second.unwrap()))
        });
        let rate = |share: f64| (share * f64::from(packets) / 5.0, share * f64::from(packets) * 8000.0 / 5.0);
        let expected = [
            ((1, None), 1.0),
            ((1, Some(0)), 0.5),
            ((1, Some(1)), 0.5),
            ((2, None), 1.0),
            ((2, Some(0)), 1.0),
        ];
        assert_eq!(BTreeMap::from_iter(rates), expected.map(|(place, share)| (place, rate(share))).into());
    }
}

#[test]
fn the_cache_writes_on_eviction_or_age_and_a_query_takes_the_least_copy() {
    let settings = TranslatorConfig { counter_cache: 2, ..TranslatorConfig::default() };
    let mut network = Network::new(0, 0.0, &DeliveryConfig::default(), &settings);
    let mut after = |wait: u64, increments: &[(u32, u8, u64)]| {
        let mut batch = PacketBatch::default();
        for (key, copies, amount) in increments {
            batch.push(16).copy_from_slice(
                &[&[3, 0, 0, *copies][..], &key.to_be_bytes(), &amount.to_be_bytes()].concat(),
            );
        }
        batch.trains().for_each(|train| network.translator.receive(network.now, HOST.into(), train));
        let until = network.now + Span::from_millis(wait);
        network.run_until(|network| network.now >= until);
        let counters = network.collector.traffic().counters(CounterStore::Open);
        let values = [(1_u32, 2), (2, 2), (3, 2), (1, 1)]
            .map(|(key, copies)| counters.look_up(&key.to_be_bytes(), copies)[0]);
        (values, network.translator.ledger().fetch_adds)
    };
    assert_eq!(after(10, &[(1, 2, 5), (2, 2, 7), (1, 2, 1 << 40)]), ([0; 4], 0));
    let first = 5 + (1 << 40);
    assert_eq!(after(10, &[(3, 2, 9)]), ([first, 0, 0, first], 2));
    assert_eq!(after(300, &[]), ([first, 7, 9, first], 6));
    assert_eq!(after(300, &[(1, 1, 100)]), ([first, 7, 9, first + 100], 7));
}

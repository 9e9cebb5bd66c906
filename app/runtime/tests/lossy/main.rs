//! Recovery from loss, reordering, duplication and restarts, in a seeded simulation.

mod aggregation;
mod link;
mod site;
mod statistics;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddrV4;

use hopscope_model::ledger::{TranslatorLedger, total};
use hopscope_model::{Body, Span};
use hopscope_net::DeliveryConfig;
use hopscope_translator::TranslatorConfig;
use hopscope_wire::dta::Serial;
use hopscope_wire::int::encode::{Dropped, Report, StackHop};
use site::{HOST, Settings, Site};

const REPORTS: u16 = 3000;
const DROPPED: Dropped = Dropped { ingress_port: 1, egress_port: 2, queue_id: 0, reason: 71 };

fn report(site: &mut Site, src_port: u16, hop: StackHop, is_drop: bool) {
    let (src, dst, mut datagram) =
        (SocketAddrV4::new(HOST, src_port), SocketAddrV4::new(HOST, 80), Vec::new());
    let (node_id, dropped) = (hop.node_id, is_drop.then_some(DROPPED));
    Report { node_id, sequence: 0, ingress_ts: 0, src, dst, protocol: 17, hops: &[hop], dropped }
        .append_to(&mut datagram);
    site.reporter.receive(site.now, HOST.into(), &datagram);
}

fn report_drop(site: &mut Site, number: u16) {
    report(site, number, StackHop { node_id: 1, ..StackHop::default() }, true);
}

/// A thousand reports a second of flows that change path and queues that fill, and as many numbered drops.
fn run(settings: Settings, mut meddle: impl FnMut(&mut Site)) -> Site {
    let (mut site, mut random) = (Site::new(settings), fastrand::Rng::with_seed(9));
    for number in 0..REPORTS {
        let hop = StackHop {
            node_id: random.u32(1..4),
            queue_occupancy: random.u32(..1500),
            ..StackHop::default()
        };
        report(&mut site, random.u16(..200), hop, false);
        report_drop(&mut site, number);
        site.wait(Span::from_millis(1));
        meddle(&mut site);
    }
    site
}

fn drops(site: &Site) -> Vec<u16> {
    let number = |body: &Body| if let Body::Drop { flow, .. } = body { Some(flow.src_port()) } else { None };
    site.journal.iter().filter_map(|event| number(&event.body)).collect()
}

/// Every event, in order within its type.
fn history(site: &Site) -> BTreeMap<&'static str, Vec<String>> {
    let mut history = BTreeMap::<_, Vec<_>>::new();
    for event in &site.journal {
        let text = format!("{:?} {:?} {:?}", event.time, event.reason, event.body);
        history.entry(event.body.event_type().name()).or_default().push(text);
    }
    history
}

fn translator(site: &Site) -> TranslatorLedger {
    site.translator.ledger()
}

#[test]
fn with_trouble_on_either_leg_every_event_arrives_once_and_the_ledger_is_exact() {
    let mut calm = run(Settings::default(), |_| {});
    calm.settle();
    assert_eq!(drops(&calm), Vec::from_iter(0..REPORTS));
    assert!(
        ["flow_path", "congestion", "queue_occupancy"].iter().all(|kind| history(&calm)[kind].len() > 100)
    );

    let cases = [0.001, 0.01, 0.1].into_iter().flat_map(|share| [(share, 0.0), (0.0, share), (share, share)]);
    for (seed, (dta_trouble, rdma_trouble)) in (0..).zip(cases) {
        let case = format!("{dta_trouble} on the first leg, {rdma_trouble} on the second");
        let mut site = run(Settings { seed, dta_trouble, rdma_trouble, ..Settings::default() }, |site| {
            assert!(!site.translator.is_broken());
        });
        let took = site.settle();
        println!("{case}: settled {took} after the last report");
        assert!(history(&site) == history(&calm), "{case}");

        let (ledger, sent) = (site.ledger(), translator(&site));
        let lost = site.reports.lost.iter().filter_map(|packet| Serial::of(packet));
        let (essential, plain): (Vec<_>, Vec<_>) = lost.partition(|serial| serial.stream.is_essential());
        assert_eq!(sent.dta_lost, plain.len() as u64, "{case}");
        assert_eq!(sent.appends_written, ledger.reporter.as_ref().unwrap().appends, "{case}");
        assert_eq!((sent.rdma_lost, sent.essential_abandoned, total(&sent.rejected)), (0, 0, 0), "{case}");
        assert_eq!(sent.rdma_sent + sent.rdma_resent + sent.rdma_probes, site.writes.sent, "{case}");
        let responder = ledger.responder.as_ref().unwrap();
        assert_eq!(
            (responder.writes, responder.packets_received),
            (sent.rdma_sent, site.writes.delivered),
            "{case}"
        );
        assert!(ledger.is_balanced(), "{case}");
        assert_eq!(
            (!essential.is_empty(), sent.rdma_resent > 0),
            (dta_trouble > 0.0, rdma_trouble > 0.0),
            "{case}"
        );
    }
}

#[test]
fn through_kills_and_reconnections_under_loss_every_drop_arrives_once() {
    for seed in 0..6 {
        let (mut random, mut acts) = (fastrand::Rng::with_seed(seed), BTreeSet::new());
        let settings = Settings { seed, dta_trouble: 0.01, rdma_trouble: 0.01, ..Settings::default() };
        let mut site = run(settings, |site| {
            let act = random.u32(..200);
            match (act, site.collector.is_some()) {
                (0, true) => site.kill_collector(),
                (1, _) => site.restart_translator(),
                (2, _) => site.reconnect(),
                (3..6, false) => site.start_collector(),
                _ => return,
            }
            acts.insert(act.min(3));
        });
        if site.collector.is_none() {
            site.start_collector();
        }
        site.settle();
        assert_eq!(acts.len(), 4);
        assert!(drops(&site) == Vec::from_iter(0..REPORTS), "seed {seed}");
        assert!(site.ledger().is_balanced());
    }
}

#[test]
fn slots_wait_for_appends_that_take_seconds_to_be_sent_again() {
    let [calm, troubled] = [0.0, 1.0].map(|trouble| {
        let mut reports = 0;
        let mut site = run(Settings::default(), |site| {
            reports += 1;
            site.reports.trouble = if (200..210).contains(&reports) { trouble } else { 0.0 };
            site.receipts.trouble = if reports < REPORTS { trouble } else { 0.0 };
        });
        site.settle();
        site
    });
    assert!(troubled.reports.lost.len() > 1 && history(&troubled) == history(&calm));
}

#[test]
fn past_both_buffers_the_loss_is_counted_and_the_rest_arrives() {
    let settings = Settings {
        delivery: DeliveryConfig { buffer: 300, ..DeliveryConfig::default() },
        translator: TranslatorConfig { essential_buffer: 100, ..TranslatorConfig::default() },
        ..Settings::default()
    };
    let mut site = Site::new(settings);
    // The first also tells of its queue and link.
    report_drop(&mut site, 0);
    site.settle();
    site.kill_collector();
    for number in 1..=1000 {
        report_drop(&mut site, number);
        site.step();
    }
    site.wait(Span::from_millis(20));
    assert_eq!(translator(&site).essential_kept, 200);
    site.start_collector();
    site.settle();
    assert!(drops(&site) == Vec::from_iter((0..=200).chain(701..=1000)));
    let ledger = site.ledger();
    assert_eq!((translator(&site).dta_lost, translator(&site).essential_abandoned), (500, 500));
    assert_eq!((ledger.dta_unaccounted(), ledger.delivery.unwrap().essential_forgotten), (0, 700));
}

#[test]
fn essential_entries_wait_for_a_stuck_drain_and_never_lap_it() {
    let mut site = Site::new(Settings { list_entries: Some(1 << 12), ..Settings::default() });
    site.is_drain_stuck = true;
    (0..10_000).for_each(|number| report_drop(&mut site, number));
    site.wait(Span::from_secs(1));
    site.is_drain_stuck = false;
    site.settle();
    assert!(drops(&site) == Vec::from_iter(0..10_000));
}

#[test]
fn a_silent_responder_gets_one_window_and_probes_while_the_backlog_sheds_the_rest() {
    let translator_config = TranslatorConfig { window: 64, backlog: 100, ..TranslatorConfig::default() };
    let delivery = DeliveryConfig { essential: false, immediate: false, ..DeliveryConfig::default() };
    let mut site = Site::new(Settings { translator: translator_config, delivery, ..Settings::default() });
    site.writes.trouble = 1.0;
    for port in 0..500 {
        report(&mut site, port, StackHop { node_id: 1, ..StackHop::default() }, false);
        site.step();
    }
    let sent = translator(&site);
    assert!(sent.rdma_probes > 0 && site.writes.sent - sent.rdma_probes == 64);
    assert!((164..170).contains(&sent.rdma_sent) && sent.rejected["backlog_full"] > 700);
    site.wait(Span::from_secs(5));
    assert!(site.translator.is_broken());
    site.reconnect();
    assert_eq!(translator(&site).rdma_lost, sent.rdma_sent);
    assert!(site.ledger().is_balanced());
}

#[test]
fn after_a_nak_nothing_is_sent_for_the_grace_period() {
    let translator_config = TranslatorConfig { grace: Span::from_millis(7), ..TranslatorConfig::default() };
    let mut site = Site::new(Settings { translator: translator_config, ..Settings::default() });
    for (number, trouble) in [(0, 1.0), (1, 0.0)] {
        site.writes.trouble = trouble;
        report_drop(&mut site, number);
        while site.writes.sent == u64::from(number) {
            site.step();
        }
    }
    while translator(&site).resynchronisations == 0 {
        site.step();
    }
    site.wait(Span::from_micros(6800));
    assert_eq!(site.writes.sent, 2);
    site.step();
    assert_eq!((site.writes.sent, translator(&site).rdma_probes), (4, 0));
}

#[test]
fn an_immediate_report_is_drained_without_waiting_for_a_batch_or_a_timer() {
    for immediate in [true, false] {
        let mut site = Site::new(Settings {
            delivery: DeliveryConfig { immediate, ..DeliveryConfig::default() },
            ..Settings::default()
        });
        site.step();
        report(&mut site, 1, StackHop { node_id: 1, queue_occupancy: 5000, ..StackHop::default() }, false);
        site.wait(Span::from_millis(1));
        let events = site.ledger().collector.unwrap().events;
        assert_eq!(events.get("congestion"), immediate.then_some(&1));
    }
}

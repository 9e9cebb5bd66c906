use std::collections::HashMap;

use hopscope_explain::{History, Lookup, Memory, Order, RecordKind};
use hopscope_index::HistoryConfig;
use hopscope_model::{
    Body, Event, EventQuery, EventType, FlowFilter, FlowKey, Path, Reason, Span, Timestamp,
};

use crate::support::{START, Site, all, drop_at, flow, story};

fn path_of(event: &Event) -> (FlowKey, Path) {
    let Body::FlowPath { flow, path, .. } = &event.body else { panic!("{event:?}") };
    (*flow, path.clone())
}

#[test]
fn it_answers_as_a_search_of_all_events_does_though_the_journal_has_lost_them() {
    let (folder, events, mut random) =
        (tempfile::tempdir().unwrap(), story(1, 300, 120), fastrand::Rng::with_seed(2));
    // These have chapters end often, and remove none.
    let config = HistoryConfig { paths_max_mib: 1, latencies_max_mib: 1, ..HistoryConfig::default() };
    // Restarts fall anywhere, even among the events of one report.
    for part in events.chunks(events.len() / 3 + 1) {
        Site::open(folder.path(), &config).add(part);
    }
    let site = Site::open(folder.path(), &config);
    site.await_retirement();
    let (mut past, mut memory) = (site.add(&[]), Memory::of(&events));
    assert!(site.journal.reader().start().unwrap() > events.len() as u64 / 3);
    assert!(all(&mut memory, RecordKind::Episode).len() > 50);

    for _ in 0..25 {
        let time = START + Span(random.u64(..Span::from_secs(1200).0));
        let until = Some(time + Span(random.u64(..1 << 38))).filter(|_| random.u8(..4) > 0);
        let flows = FlowFilter { src_port: random.bool().then(|| random.u16(..7)), ..FlowFilter::default() };
        let period = FlowFilter { since: Some(time).filter(|_| random.u8(..4) > 0), ..flows.clone() };

        let on_node = FlowFilter { node: random.bool().then(|| random.u32(1..6).into()), ..flows.clone() };
        let [found, expected] =
            [past.paths_at(&on_node, time, 1000).unwrap(), memory.paths_at(&on_node, time, 1000).unwrap()];
        assert!(
            !found.is_partial && found.items.iter().all(|event| events[event.id.serial as usize] == *event)
        );
        let by_flow = |events: &[Event]| HashMap::<_, _>::from_iter(events.iter().map(path_of));
        assert_eq!(by_flow(&found.items), by_flow(&expected.items));

        let asked =
            Vec::from_iter((0..50).map(|_| (flow(random.u32(..300)), time - Span(random.u64(..1 << 38)))));
        let paths =
            |events: Vec<Option<Event>>| Vec::from_iter(events.iter().map(|it| it.as_ref().map(path_of)));
        assert_eq!(paths(past.paths_of(&asked).unwrap()), paths(memory.paths_of(&asked).unwrap()));

        let before = events.iter().take_while(|event| event.time <= time);
        let standing: HashMap<_, _> =
            before.filter_map(|it| Some((*it.body.flow()?, it.body.reading()?.value))).collect();
        let live = past.flows_at(&on_node, time, 0, 1000).unwrap().items;
        assert_eq!(live.len(), expected.items.len());
        for it in live {
            assert_eq!([it.latency, it.path[2].latency().map(u64::from)], [Some(standing[&it.flow]); 2]);
        }

        for order in [Order::Newest, Order::Highest] {
            let (types, reasons) = (vec![EventType::HopLatency], vec![Reason::New, Reason::Change]);
            let query = EventQuery { filter: period.clone(), until, types, reasons, ..EventQuery::default() };
            let [found, expected] =
                [past.events(&query, order, 40).unwrap(), memory.events(&query, order, 40).unwrap()].map(
                    |it| {
                        (it.more, Vec::from_iter(it.items.into_iter().map(|event| (event.time, event.body))))
                    },
                );
            assert_eq!(found, expected);

            for kind in [RecordKind::Incident, RecordKind::Episode] {
                let filter = FlowFilter {
                    node: (random.u8(..4) == 0).then(|| random.u32(20..60).into()),
                    ..period.clone()
                };
                let lookup = Lookup {
                    kind,
                    filter,
                    until,
                    order,
                    limit: 10,
                    only_drops: random.u8(..4) == 0,
                    ..Lookup::default()
                };
                let (found, expected) = (past.records(&lookup).unwrap(), memory.records(&lookup).unwrap());
                assert_eq!(
                    (found.items, found.more.min(1)),
                    (expected.items, expected.more.min(1)),
                    "{lookup:?}"
                );
            }
        }
    }
    for episode in all(&mut memory, RecordKind::Episode) {
        let lookup = Lookup { kind: episode.kind, id: Some(episode.alias), limit: 1, ..Lookup::default() };
        assert_eq!(past.records(&lookup).unwrap().items, [episode]);
    }
}

#[test]
fn refreshes_add_nothing_and_a_steady_flow_still_has_its_latency() {
    let (folder, first) = (tempfile::tempdir().unwrap(), story(3, 100, 1));
    let (site, later) =
        (Site::open(folder.path(), &HistoryConfig::default()), |round: u64| Span::from_secs(10 * round));
    site.add(&first);
    let bytes = site.index.ledger().bytes;
    let of_flows = || first.iter().filter(|event| event.reason == Reason::New);
    let refresh = |round| {
        of_flows().map(move |it| Event::new(0, it.time + later(round), Reason::Refresh, it.body.clone()))
    };
    let mut past = site.add(&Vec::from_iter((1..100).flat_map(refresh)));
    assert_eq!(site.index.ledger().bytes, bytes);

    let filter = FlowFilter { since: Some(START + later(90)), ..FlowFilter::default() };
    let query = EventQuery { filter, types: vec![EventType::HopLatency], ..EventQuery::default() };
    assert_eq!(past.events(&query, Order::Highest, 1000).unwrap().items.len(), 100);
    let mut live = |time| past.paths_at(&FlowFilter::default(), time, 1000).unwrap().items.len();
    assert_eq!([START - later(1), START + later(99), START + later(200)].map(&mut live), [0, 100, 0]);

    // After the clock has stepped back, the next refresh states each flow again.
    let day = Span::from_secs(86_400);
    let mut past =
        site.add(&Vec::from_iter(refresh(100).map(|event| Event { time: event.time - day, ..event })));
    assert_eq!(
        past.flows_at(&FlowFilter::default(), START + later(101) - day, 0, 1000).unwrap().items.len(),
        100
    );
}

#[test]
fn a_flood_of_one_kind_keeps_to_its_limit_and_evicts_no_other() {
    let (folder, events) = (tempfile::tempdir().unwrap(), story(4, 50, 30));
    let config = HistoryConfig { drops_max_mib: 1, latencies_max_mib: 1, ..HistoryConfig::default() };
    let site = Site::open(folder.path(), &config);
    let episodes = all(&mut site.add(&events), RecordKind::Episode);
    let time = |number: u32| START + Span::from_secs(1000 + u64::from(number));
    let mut flood =
        Vec::from_iter((0..3000).map(|at| Event::new(0, time(at), Reason::Dropped, drop_at(1000 + at, at))));
    let latency = &events.iter().find(|event| event.body.event_type() == EventType::HopLatency).unwrap().body;
    flood.extend((3000..60_000).map(|at| Event::new(0, time(at), Reason::Change, latency.clone())));
    let mut past = site.add(&flood);

    for reach in site.index.reader().reach().unwrap() {
        match reach.kind.as_str() {
            "drops" | "latencies" => {
                assert!(
                    (800 << 10..=1 << 20).contains(&reach.bytes) && reach.oldest > Some(time(0)),
                    "{reach:?}"
                )
            }
            "paths" => assert_eq!(reach.oldest, Some(START)),
            _ => {}
        }
    }
    assert!(!episodes.is_empty() && all(&mut past, RecordKind::Episode) == episodes);
    let since = |time| Lookup {
        filter: FlowFilter { since: Some(time), ..FlowFilter::default() },
        limit: 9999,
        ..Lookup::default()
    };
    assert_eq!([START, time(2900)].map(|time| past.records(&since(time)).unwrap().is_partial), [true, false]);
}

#[test]
fn each_kind_goes_at_its_own_age() {
    let (folder, brief) = (tempfile::tempdir().unwrap(), Span::from_millis(200));
    let config = HistoryConfig { paths_max_age: brief, episodes_max_age: brief, ..HistoryConfig::default() };
    let site = Site::open(folder.path(), &config);
    site.add(&story(5, 50, 30));
    std::thread::sleep(brief.times(2).into());
    site.add(&[]);
    let is_kept = |oldest: Option<Timestamp>| oldest.is_some();
    let kept =
        site.index.reader().reach().unwrap().into_iter().filter(|it| is_kept(it.oldest)).map(|it| it.kind);
    assert_eq!(Vec::from_iter(kept), ["incidents", "drops", "latencies"]);
}

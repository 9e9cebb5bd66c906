use fastrand::Rng;
use hopscope_inventory::{Entry, IdOrName, Inventory, Rows, Subject};
use hopscope_model::{LinkKey, PathHop, Span};
use serde_json::json;

use crate::{Depth, DetectConfig, FlowChange, FlowSample, FlowState, Mode, Override, Rules};

fn detect(section: serde_json::Value) -> DetectConfig {
    serde_json::from_value(section).unwrap()
}

fn maybe<T>(rng: &mut Rng, make: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    rng.bool().then(|| make(rng))
}

fn random_inventory(rng: &mut Rng) -> Inventory {
    let places = (0..4)
        .flat_map(|node| (0..3).map(move |port| Subject::Port(node, port)).chain([Subject::Node(node)]));
    let rows = places.filter_map(|place| {
        let labels = ["a", "b"].map(|key| maybe(rng, |rng| (key, rng.u8(..2).to_string())));
        maybe(rng, |_| (place, Entry::new("", &Vec::from_iter(labels.into_iter().flatten()))))
    });
    Rows::from_iter(rows).into()
}

fn random_place(rng: &mut Rng) -> Override {
    let label = |rng: &mut Rng| json!(rng.choice(["a=0", "a=1", "b=0", "b=1, a=0"]));
    Override {
        node: maybe(rng, |rng| IdOrName::Id(rng.u32(..4))),
        egress_port: maybe(rng, |rng| IdOrName::Id(rng.u32(..3))),
        label: maybe(rng, |rng| serde_json::from_value(label(rng)).unwrap()),
        ..Override::default()
    }
}

fn rules_with(
    overrides: impl Iterator<Item = Override>,
    mode: Mode,
    inventory: &Inventory,
) -> (Vec<Override>, Rules) {
    let overrides = Vec::from_iter(overrides.filter(|entry| entry.check().is_ok()));
    let config = DetectConfig { overrides: overrides.clone(), mode, ..DetectConfig::default() };
    (overrides, config.placed(inventory).unwrap().rules().unwrap())
}

#[test]
fn every_queue_gets_what_a_search_of_every_entry_gives() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..100 {
        let inventory = random_inventory(&mut rng);
        let entries = (1..12).map(|depth| Override {
            queue_id: maybe(&mut rng, |rng| rng.u8(..2)),
            congestion_high: Some(Depth::Exported(depth * 150)),
            ..random_place(&mut rng)
        });
        let (entries, rules) = rules_with(entries, Mode::Threshold, &inventory);
        for node in 0..5 {
            let carried =
                rules_with(rules.overrides_of(node).into_iter(), Mode::Threshold, &Inventory::default()).1;
            for (port, queue) in
                [None, Some(0), Some(1), Some(2), Some(3)].into_iter().flat_map(|it| [(it, 0), (it, 1)])
            {
                let matching =
                    entries.iter().filter(|it| it.selector().matches(&inventory, node, port, Some(queue)));
                let best = matching.max_by_key(|it| it.specificity()).and_then(|it| it.congestion_high);
                let expected = best.map_or(1000, |depth| depth.exported(1, None).unwrap());
                let own = rules.at(LinkKey::new(node, port), Some(queue));
                assert_eq!((own.congestion_high, own.congestion_low), (expected, expected / 2));
                assert!(rules.least_congestion_high() <= expected);
                assert_eq!(carried.at(LinkKey::new(node, port), Some(queue)).congestion_high, expected);
            }
        }
    }
}

#[test]
fn each_threshold_comes_from_the_most_specific_entry_that_sets_it() {
    let speed = |text: &str| [("role", "spine".to_owned()), ("speed", text.to_owned())];
    let rows = [
        (Subject::Node(1), Entry::new("s", &speed("100G"))),
        (Subject::Port(1, 2), Entry::new("up", &speed("400G"))),
    ];
    let config = detect(json!({"congestion_low": 900, "overrides": [
        {"node": "s", "egress_port": "up", "queue_id": 3, "congestion_high": 5},
        {"node": 1, "egress_port": 4, "congestion_low": "8KB"},
        {"label": "role=spine", "congestion_high": "8us", "link_utilization": 1},
        {"queue_id": 3, "congestion_high": 7, "queue_congestion": 2},
        {"node": 2, "congestion_high": "8us"},
        {"label": "role=core", "congestion_high": 1},
    ]}));
    assert!(config.rules().unwrap_err().starts_with("detect.overrides[0].node: `s`"));
    let rules = config.placed(&Rows::from(rows).into()).unwrap().rules().unwrap();
    let at = |node, port, queue| {
        let rules = rules.for_cell_size(208);
        let own = rules.at(LinkKey::new(node, Some(port)), Some(queue));
        (own.congestion_high, own.congestion_low, own.queue_congestion.width(), own.link_utilization.width())
    };
    assert_eq!([at(1, 2, 3), at(1, 2, 0)], [(5, 2, 2, 1), (400_000, 200_000, 0, 1)]);
    assert_eq!([at(1, 1, 3), at(1, 4, 0)], [(100_000, 50_000, 2, 1), (100_000, 8000, 0, 1)]);
    assert_eq!([at(2, 1, 3), at(2, 1, 0)], [(7, 3, 2, 10), (208_000, 900, 0, 10)]);
    let warnings = rules.overrides.unwrap().warnings();
    assert!(
        matches!(&warnings[..], [time, label] if time.contains("[4]: its time") && label.contains("[5]: no switch"))
    );
}

#[test]
fn a_flow_is_quiet_exactly_when_its_places_own_thresholds_say_so() {
    let mut rng = Rng::with_seed(2);
    for round in 0..100 {
        let (inventory, mode) =
            (random_inventory(&mut rng), if round % 4 == 0 { Mode::Interval } else { Mode::Threshold });
        let width = |rng: &mut Rng| Span(rng.u64(..200_000) >> rng.u8(..6));
        let entries = (0..3).map(|_| Override {
            hop_latency: maybe(&mut rng, width),
            flow_latency: maybe(&mut rng, width),
            ..random_place(&mut rng)
        });
        let (rules, mut state) = (rules_with(entries, mode, &inventory).1, FlowState::default());
        let mut hops = [0, 1, 2].map(|node| PathHop::new(node, Some(rng.u16(..3)), Some(0)));
        let mut exported = [0; 3];
        for _ in 0..60 {
            hops[rng.usize(..3)].latency = width(&mut rng).0 as u32;
            let (sample, before) = (FlowSample { hops: &hops, has_holes: false }, state.latency());
            let (was_quiet, mut changes) = (state.is_quiet(sample, &rules), Vec::new());
            state.observe(sample, &rules, false, |_, change| changes.push(change));
            assert_eq!(was_quiet, changes.is_empty());
            for (hop, exported) in hops.iter().zip(&mut exported) {
                let is_told = changes.iter().any(
                    |it| matches!(it, FlowChange::HopLatency { node_id, .. } if *node_id == hop.node_id),
                );
                let own = rules.at(LinkKey::new(hop.node_id, hop.egress_port()), None).hop_latency;
                let is_crossed = own.is_crossed(*exported, hop.latency.into());
                assert_eq!(
                    (is_told, rules.is_hop_news(hop, *exported, hop.latency.into())),
                    (before.is_none() || is_crossed, is_crossed)
                );
                *exported = if is_told { hop.latency.into() } else { *exported };
            }
        }
    }
}

#[test]
fn an_entry_that_cannot_work_is_refused_by_its_number() {
    for (entry, cause) in [
        (json!({"congestion_high": 5}), "needs a node"),
        (json!({"node": 1}), "sets no threshold"),
        (json!({"queue_id": 1, "hop_latency": "1us"}), "cannot be chosen by queue_id"),
        (json!({"node": 1, "congestion_high": "1KB", "congestion_low": "2KB"}), "must be above"),
        (json!({"node": 1, "congestion_high": "0us"}), "must be above"),
        (json!({"node": 1, "congestion_silence": "0s"}), "longer than zero"),
        (json!({"egress_port": "up", "congestion_high": 5}), "needs the node too"),
        (json!({"egress_port": 65536, "congestion_high": 5}), "from 0 to 65535"),
    ] {
        let error = detect(json!({"overrides": [entry]})).rules().unwrap_err();
        assert!(error.starts_with("detect.overrides[0]") && error.contains(cause), "{error}");
    }
    assert!(detect(json!({"congestion_high": "20us"})).rules().unwrap_err().contains("has a speed"));
}

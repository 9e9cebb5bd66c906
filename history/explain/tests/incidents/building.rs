use hopscope_explain::{Builder, Finding, IncidentKind, Memory, Question, Severity, incidents};
use hopscope_model::{FlowFilter, Reason, Span, Timestamp};

use crate::events::{Events, FULL_QUEUE, OTHER_CODE, at, flow, link, list};

/// Everything at once on a small network, with some events up to a second late.
fn turmoil(random: &mut fastrand::Rng) -> Events {
    let (mut events, mut now) = (Events::default(), 0);
    for _ in 0..300 {
        let longest = random.choice([10, 10, 10, 300, 300, 3000, 3000, 90_000]).unwrap();
        now += random.u64(..longest);
        let (leaf, spine, number) = (random.u32(1..4), random.u32(100..104), random.u32(..20));
        match random.u32(..100) {
            ..35 => {
                events.drop(now, number, link(leaf, spine), random.choice([FULL_QUEUE, OTHER_CODE]).unwrap())
            }
            35..55 => {
                events.episode((now, now + random.u64(..50)), link(leaf, spine), random.u32(..), number)
            }
            55..93 => {
                events.moves(now, number, [leaf, spine, 9], [leaf, 100 + (spine + random.u32(1..4)) % 4, 9])
            }
            93 => events.set(now),
            _ => {
                let reason = random.choice([Reason::Start, Reason::End]).unwrap();
                events.dead_link(
                    (now + 1000, reason),
                    now,
                    &[[leaf, spine], [spine, 9]][..random.usize(1..3)],
                );
            }
        }
    }
    events.0.sort_by_cached_key(|event| event.time + Span::from_millis(random.u64(..1000) * random.u64(..2)));
    events
}

#[test]
fn batches_the_passing_of_time_and_restarts_change_nothing() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let events = turmoil(&mut random).0;
        let (mut builder, mut stored) = (Builder::default(), Memory::default());
        for event in &events {
            builder.observe(event);
            if random.u32(..3) == 0 {
                let delay = Span::from_millis(random.choice([0, 500, 5000, 500_000]).unwrap());
                stored.apply(builder.changes(event.time + delay));
            }
            if random.u32(..30) == 0 {
                builder = Builder::restore(&builder.save()).unwrap();
            }
        }
        stored.apply(builder.changes(Timestamp::NEVER));
        let at_once = Memory::of(&events).records;
        stored.records.values().zip(at_once.values()).for_each(|(a, b)| assert_eq!(a, b, "seed {seed}"));
        assert_eq!(stored.records.len(), at_once.len(), "seed {seed}");
        assert!(builder.changes(Timestamp::NEVER).records.is_empty());

        let drops: u64 = list(&mut stored, &FlowFilter::default(), 1000).iter().map(|it| it.drops).sum();
        assert_eq!(
            drops as usize,
            events.iter().filter(|it| it.reason == Reason::Dropped).count(),
            "seed {seed}"
        );
    }
}

#[test]
fn damaged_state_is_refused_or_harmless() {
    let (mut random, mut builder) = (fastrand::Rng::with_seed(1), Builder::default());
    let events = turmoil(&mut random).0;
    events[..150].iter().for_each(|event| builder.observe(event));
    builder.changes(at(0));
    let saved = builder.save();
    assert!(Builder::restore(&saved[1..]).is_err());
    assert!(Builder::restore(&[b"[3", &saved[2..]].concat()).is_err_and(|error| error.contains("version 3")));
    for _ in 0..100 {
        let mut damaged = saved.clone();
        damaged[random.usize(..saved.len())] = random.digit(10) as u8;
        if let Ok(mut builder) = Builder::restore(&damaged) {
            events[150..200].iter().for_each(|event| builder.observe(event));
            builder.changes(Timestamp::NEVER);
        }
    }
}

#[test]
fn an_incident_keeps_its_id_as_it_opens_grows_and_closes() {
    let (mut builder, mut stored) = (Builder::default(), Memory::default());
    let mut step = |now, add: &dyn Fn(&mut Events)| {
        let mut events = Events::default();
        add(&mut events);
        events.0.iter().for_each(|event| builder.observe(event));
        stored.apply(builder.changes(at(now)));
        let [only] = &list(&mut stored, &FlowFilter::default(), 10)[..] else { panic!("not one at {now}") };
        (only.id, (only.kind, only.returned, only.duration))
    };
    let (id, state) = step(0, &|events| events.drop(0, 1, link(1, 100), OTHER_CODE));
    assert_eq!(state, (IncidentKind::Drops, 0, None));
    let left = step(200, &|events| events.moves(200, 1, [1, 100, 2], [1, 101, 2]));
    assert_eq!(left, (id, (IncidentKind::Reroute, 0, None)));
    let back = step(30_000, &|events| events.moves(30_000, 1, [1, 101, 2], [1, 100, 2]));
    assert_eq!(back, (id, (IncidentKind::Reroute, 1, None)));
    assert_eq!(step(92_000, &|_| ()), (id, (IncidentKind::Reroute, 1, Some(Span::from_secs(30).0))));

    for (since, until) in [(0, 100), (10_000, 11_000), (29_000, 99_000)] {
        let filter = FlowFilter { since: Some(at(since)), ..FlowFilter::default() };
        let Ok(found) =
            incidents(&mut stored, &Question { until: Some(at(until)), ..filter.into() }, &(), 10);
        assert_eq!(Vec::from_iter(found.items.iter().map(|it| (it.id, it.path_changes))), [(id, 2)]);
    }
}

#[test]
fn a_flood_of_drops_hides_nothing_and_one_past_the_limit_says_so() {
    let mut events = Events::default();
    (0..50).for_each(|number| events.drop(0, number, link(1, 1), OTHER_CODE));
    (0..30_000).for_each(|number| events.drop(10, number, link(2, 1), OTHER_CODE));
    (0..33_000).for_each(|number| events.drop(20, number, link(3, 1), OTHER_CODE));
    let mut memory = events.memory();
    let found = list(&mut memory, &FlowFilter::default(), 10);
    let counts = Vec::from_iter(found.iter().map(|it| (it.drops, it.flow_count)));
    assert_eq!(counts, [(33_000, 32_768), (30_000, 30_000), (50, 50)]);
    assert!(found[0].summary.starts_with("At least 32768 flows lost 33000 packets"));
    let Ok(unlisted) = incidents(&mut memory, &FlowFilter::of(&flow(32_999)).into(), &(), 10);
    assert!(unlisted.items.is_empty() && unlisted.is_partial);
}

#[test]
fn fifty_thousand_flows_that_leave_a_link_are_one_incident() {
    let mut events = Events::default();
    for number in 0..50_000 {
        let (far, other) = (2 + number % 30, 101 + number % 7);
        events.moves(u64::from(number) / 2, number, [1, 100, far], [1, other, far]);
    }
    let [only] = &list(&mut events.memory(), &FlowFilter::of(&flow(49_999)), 10)[..] else { panic!() };
    assert_eq!((only.place.link(), only.flow_count, only.is_ambiguous), (link(1, 100), 50_000, false));
}

#[test]
fn a_queue_that_wanders_is_one_incident_and_incasts_seconds_apart_are_not() {
    let (mut events, mut random, mut totals) = (Events::default(), fastrand::Rng::with_seed(2), Vec::new());
    for port in 0..32 {
        let (mut now, mut count, mut total) = (0, 0, 0);
        while now < 20_000 {
            let length = random.u64(1..60);
            events.episode((now, now + length), link(1, port), 1000 + count as u32, port);
            (count, total) = (count + 1, total + length);
            now += length + if now > 5000 && random.u32(..100) == 0 { 3000 } else { random.u64(1..80) };
        }
        totals.push((link(1, port), Some(count), Some(Span::from_millis(total).0), Some(999 + count as u32)));
    }
    let mut found = Vec::from_iter(
        events.incidents().iter().map(|it| (it.place.link(), it.episodes, it.total_time, it.peak)),
    );
    found.sort();
    assert_eq!(found, totals);

    let mut events = Events::default();
    (0..10).for_each(|at| events.episode((1500 * at, 1500 * at + 3), link(1, 1), 2000, 0));
    assert_eq!(Vec::from_iter(events.incidents().iter().map(|it| it.episodes)), [Some(1); 10]);
}

#[test]
fn too_many_open_incidents_are_closed_and_none_is_lost() {
    let (mut events, mut builder) = (Events::default(), Builder::default());
    (0..37_000).for_each(|node| events.drop(0, 0, link(node, 1), OTHER_CODE));
    events.0.iter().for_each(|event| builder.observe(event));
    assert_eq!(builder.changes(at(0)).records.len(), 37_000);
    assert!((32_768..33_000).contains(&builder.changes(Timestamp::NEVER).records.len()));
}

#[test]
fn periods_of_a_finding_are_one_incident() {
    let (mut builder, mut stored) = (Builder::default(), Memory::default());
    for second in [0, 10, 10, 20, 500] {
        let (start, end) = (at(1000 * second), at(1000 * second + 10_000));
        builder.observe_finding(Finding { kind: IncidentKind::Imbalance, start, end, ..Finding::default() });
    }
    stored.apply(builder.changes(Timestamp::NEVER));
    let durations =
        Vec::from_iter(list(&mut stored, &FlowFilter::default(), 10).iter().map(|it| it.duration));
    assert_eq!(durations, [10, 30].map(|seconds| Some(Span::from_secs(seconds).0)));
}

#[test]
fn one_failure_is_no_flapping_though_packets_overtake_each_other() {
    let (up, down) = ([1, 100, 2], [1, 101, 2]);
    let kinds = |times: &[u64]| {
        let mut events = Events::default();
        for (at, time) in times.iter().enumerate() {
            let (from, to) = if at % 2 == 0 { (up, down) } else { (down, up) };
            events.moves(*time, 0, from, to);
        }
        events.moves(0, 1, up, down);
        events.moves(5000, 1, down, up);
        Vec::from_iter(events.incidents().iter().map(|it| (it.kind, it.returned, it.severity)))
    };
    assert_eq!(kinds(&[0, 1, 2, 5000, 5001, 5002]), [(IncidentKind::Reroute, 2, Severity::Info)]);
    assert_eq!(kinds(&[0, 5000, 9000, 9500]), [(IncidentKind::Flapping, 2, Severity::Critical)]);
}

#[test]
fn a_repair_belongs_to_its_failure_unless_the_link_was_in_use_meanwhile() {
    let (up, down, mut events) = ([1, 100, 2], [1, 101, 2], Events::default());
    events.moves(0, 0, up, down);
    events.appear(100_000, 1, down, None);
    let is_over = |events: &Events| {
        list(&mut Memory::until(&events.0, at(200_000)), &FlowFilter::default(), 9)[0].duration.is_some()
    };
    assert!(!is_over(&events));
    let mut in_use = Events(events.0.clone());
    in_use.appear(100_000, 2, up, None);
    assert!(is_over(&in_use));

    events.appear(3_599_000, 2, up, None);
    events.moves(3_600_000, 0, down, up);
    let [only] =
        &list(&mut events.memory(), &FlowFilter { since: Some(at(9000)), ..FlowFilter::default() }, 9)[..]
    else {
        panic!()
    };
    assert_eq!(
        (only.kind, only.place.link(), only.time, only.returned),
        (IncidentKind::Reroute, link(1, 100), at(0), 1)
    );
}

#[test]
fn two_uplinks_that_fail_in_turn_are_two_reroutes() {
    let (one, other, mut events) = ([1, 100, 2], [1, 101, 2], Events::default());
    for (start, number, up, down) in [(0, 0, one, other), (20_000, 1, other, one)] {
        events.moves(start, number, up, down);
        // The first to return began on the detour, and the link is seen in use before the return is explained.
        events.moves(start + 4999, 10 + number, down, up);
        events.moves(start + 5000, number, down, up);
        events.appear(start + 5500, 20 + number, up, None);
    }
    let found = Vec::from_iter(events.incidents().iter().map(|it| (it.kind, it.place.link(), it.returned)));
    assert_eq!(found, [101, 100].map(|spine| (IncidentKind::Reroute, link(1, spine), 1)));
}

#[test]
fn incidents_that_are_closed_to_make_room_are_counted() {
    let (mut events, mut builder) = (Events::default(), hopscope_explain::Builder::default());
    (0..40_000).for_each(|node| events.drop(0, 1, link(node, 100), OTHER_CODE));
    events.0.iter().for_each(|event| builder.observe(event));
    assert!(builder.take_closed_early() > 0);
    assert_eq!(builder.take_closed_early(), 0);
}

#[test]
fn next_nodes_that_are_forgotten_to_make_room_are_counted() {
    let (mut events, mut builder) = (Events::default(), hopscope_explain::Builder::default());
    (0..40_000).for_each(|node| events.appear(0, 1, [node, 100_000 + node, 2], None));
    for event in &mut events.0 {
        if let hopscope_model::Body::FlowPath { flow, .. } = &mut event.body {
            let [from, to] = [1, 2].map(|host| [192, 0, 2, host].into());
            *flow = hopscope_model::FlowKey::v4(from, to, 17, 4000, hopscope_model::ROCE_PORT).with_qp(7);
        }
        builder.observe(event);
    }
    assert!(builder.take_unjudged() > 65_536);
}

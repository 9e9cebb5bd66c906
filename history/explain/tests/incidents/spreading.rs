use hopscope_explain::{Builder, IncidentKind, Question, paths_at, why};
use hopscope_model::Reason::{End, Start};
use hopscope_model::{FlowFilter, Span};

use crate::events::{Events, OTHER_CODE, SET, at, flow, link, list};

/// Moves at leaf 1 that look like reroutes.
fn scatter(events: &mut Events, times: impl Iterator<Item = u64>) {
    let mut random = fastrand::Rng::with_seed(3);
    for now in times {
        let spine = random.u32(..8);
        events.moves(
            now,
            random.u32(100..1_000_000),
            [1, 100 + spine, 2],
            [1, 100 + (spine + random.u32(1..8)) % 8, 2],
        );
    }
}

#[test]
fn changes_that_escape_before_and_after_spreading_is_learned_are_no_incident() {
    let mut events = Events::default();
    scatter(&mut events, (0..3000).step_by(5));
    let mut builder = Builder::default();
    events.0.iter().for_each(|event| builder.observe(event));
    assert!(builder.changes(at(3000)).records.is_empty(), "they are not even shown for a moment");

    scatter(&mut events, (6000..20_000).step_by(1500));
    assert!(!events.incidents().is_empty());
    events.set(20_000);
    scatter(&mut events, (20_000..90_000).step_by(70));
    events.moves(30_000, 1, [3, 100, 4], [3, 101, 4]);
    assert_eq!(Vec::from_iter(events.incidents().iter().map(|it| it.place.link())), [link(3, 100)]);
}

#[test]
fn flows_that_are_not_spread_still_leave_a_link_of_a_node_that_spreads_others() {
    let mut events = Events::default();
    events.set(0);
    (0..20).for_each(|number| {
        events.moves(1000, number, [1, 200, 2 + number], [1, 100 + number % 8, 2 + number])
    });
    assert_eq!(Vec::from_iter(events.incidents().iter().map(|it| it.place.link())), [link(1, 200)]);
}

#[test]
fn a_dead_link_is_one_incident_with_its_drops_and_its_repair_hours_later() {
    let mut events = Events::default();
    events.set(0);
    events.appear(0, 7, [1, 105, 2], Some(SET));
    events.appear(0, 8, [1, 103, 2], None);
    scatter(&mut events, (0..20_000).step_by(400));
    (10_000..14_000).step_by(100).for_each(|now| events.drop(now, 1, link(1, 103), OTHER_CODE));
    events.dead_link((12_500, Start), 9700, &[[2, 103], [103, 1]]);
    events.dead_link((13_000, Start), 9950, &[[103, 1]]);
    events.dead_link((13_500, Start), 9900, &[[1, 103]]);
    let [dead] = &events.incidents()[..] else { panic!("{:#?}", events.incidents()) };
    assert_eq!((dead.kind, dead.place.link(), dead.drops), (IncidentKind::Reroute, link(1, 103), 40));
    assert_eq!((dead.time, dead.end, dead.duration, dead.is_ambiguous), (at(9950), None, None, false));
    assert_eq!(dead.far_end.map(|end| end.link()), Some(link(103, 1)));

    events.dead_link((9_000_000, End), 9900, &[[1, 103]]);
    events.dead_link((9_000_100, End), 9950, &[[103, 1]]);
    let [repaired] = &events.incidents()[..] else { panic!() };
    assert_eq!((repaired.id, repaired.duration), (dead.id, Some(Span::from_millis(9_000_000 - 9950).0)));
    let found_by =
        |events: &mut Events, number| list(&mut events.memory(), &FlowFilter::of(&flow(number)), 1).len();
    assert_eq!([7, 8].map(|number| found_by(&mut events, number)), [1, 0], "only the first is in the set");

    events.dead_link((9_020_000, Start), 9_019_000, &[[1, 103]]);
    let [again] = &events.incidents()[..] else { panic!() };
    assert_eq!((again.id, again.kind, again.time), (dead.id, IncidentKind::Flapping, dead.time));
}

#[test]
fn why_and_path_know_the_members_of_a_set() {
    let mut events = Events::default();
    events.appear(0, 1, [1, 100, 2], Some(SET));
    events.set(500);
    events.wait(1000, 1, (1, Some(100)), [2000, 1000]);
    events.wait(2005, 1, (1, Some(104)), [90_000, 300_000]);
    events.episode((2000, 2010), link(1, 104), 1500, 1);
    events.episode((2000, 2010), link(1, 100), 3000, 2);
    let (mut memory, filter) = (events.memory(), FlowFilter::of(&flow(1)));
    let Ok(found) = why(&mut memory, &Question { filter, ..Question::default() }, &(), 5);
    let [answer] = &found.items[..] else { panic!() };
    assert_eq!(
        (answer.place.link(), answer.delay, answer.usual_delay),
        (link(1, 104), Some(300_000), Some(90_000))
    );

    let Ok(paths) = paths_at(
        &mut memory,
        &FlowFilter { node: Some(106_u32.into()), ..FlowFilter::default() },
        at(100),
        5,
    );
    assert_eq!(serde_json::json!(paths.items)[0]["members"][6]["path"], serde_json::json!([1, 106, 2]));
}

#[test]
fn a_dead_spine_is_one_incident_from_every_leaf() {
    let (mut sprayed, mut routed) = (Events::default(), Events::default());
    sprayed.set(0);
    for (number, (leaf, far)) in (0..).zip([(1, 2), (2, 3), (3, 4), (4, 1), (3, 1)]) {
        sprayed.dead_link((3000 + u64::from(number), Start), 2000, &[[leaf, 100]]);
        routed.moves(2000 + u64::from(number), number, [leaf, 100, far], [leaf, 101 + number, far]);
    }
    for mut events in [sprayed, routed] {
        // Of another switch at the same time, and of a leaf much later.
        events.moves(2000, 8, [8, 108, 9], [8, 109, 9]);
        events.moves(9000, 9, [4, 110, 7], [4, 111, 7]);
        let (all, at_leaf) =
            (events.incidents(), FlowFilter { node: Some(3_u32.into()), ..FlowFilter::default() });
        let [spine] = &list(&mut events.memory(), &at_leaf, 10)[..] else { panic!("{all:?}") };
        assert_eq!((all.len(), spine.place.node_id, spine.place.egress_port), (3, 100, None));
        assert!(
            all.iter().any(|it| it.summary == spine.summary) && spine.summary.contains("links of node 100")
        );
    }
}

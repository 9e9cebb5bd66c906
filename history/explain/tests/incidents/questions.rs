use std::convert::Infallible;

use hopscope_explain::{Cause, Collectors, Question, Request, Response, incident, incidents, why};
use hopscope_model::{FlowFilter, Reason};

use crate::events::{Events, FULL_QUEUE, OTHER_CODE, ROCE, at, flow, link, list};

fn about(filter: FlowFilter) -> Question {
    Question { filter, ..Question::default() }
}

#[test]
fn the_worst_is_found_behind_a_flood_and_what_may_be_missing_is_admitted() {
    let mut events = Events::default();
    events.appear(0, 0, [1, 100, 2], None);
    events.episode((1000, 1010), link(1, 100), 1200, 0);
    events.wait(1005, 0, (1, None), [1000, 900_000]);
    events.wait(1500, 1, (3, None), [1000, 60_000]);
    for number in 2..22_000 {
        events.wait(2000 + u64::from(number), number, (4, None), [1000, 70_000 + u64::from(number)]);
    }
    let (mut memory, all) = (events.memory(), FlowFilter { protocol: Some(17), ..FlowFilter::default() });
    let mut ask = |filter: &FlowFilter, limit| {
        let Ok(found) = why(&mut memory, &about(filter.clone()), &(), limit);
        (Vec::from_iter(found.items.iter().map(|it| (it.cause, it.place.node_id))), found.is_partial)
    };
    let worst = vec![(Cause::Congestion, 1), (Cause::SlowHop, 4)];
    assert_eq!(ask(&all, 2), (worst.clone(), false));
    assert_eq!(ask(&all, 3), (worst, true));
    assert_eq!(ask(&FlowFilter { node: Some(3_u32.into()), ..all }, 3), (vec![(Cause::SlowHop, 3)], false));
}

#[test]
fn each_incident_has_one_answer_which_is_the_episode_that_hurt() {
    let mut events = Events::default();
    (0..100).for_each(|at| events.episode((100 * at, 100 * at + 10), link(1, 1), 2000 + at as u32, 0));
    events.drop(505, 5, link(1, 1), FULL_QUEUE);
    events.episode((50, 60), link(2, 1), 1000, 0);
    (0..3).for_each(|at| events.drop(at, 6, link(3, 1), OTHER_CODE));
    let mut memory = events.memory();
    let mut ask = |filter| {
        let Ok(found) = why(&mut memory, &about(filter), &(), 5);
        Vec::from_iter(found.items.iter().map(|it| (it.peak, it.episodes, it.drops)))
    };
    assert_eq!(ask(FlowFilter::default()), [(Some(2099), Some(100), 1), (Some(1000), Some(1), 0)]);
    assert_eq!(ask(FlowFilter::of(&flow(5))), [(Some(2005), Some(100), 1)]);
    assert_eq!(ask(FlowFilter::of(&flow(6))), [(None, None, 3)]);
}

#[test]
fn queues_that_wait_for_a_full_one_are_part_of_its_incident() {
    let mut events = Events::default();
    events.set(0);
    events.episode((500, 510), link(7, 1), 1000, ROCE);
    events.episode((2002, 2100), link(2, 0), 2000, ROCE);
    (100..107).for_each(|spine| events.episode((1900 + u64::from(spine), 2090), link(spine, 2), 3000, ROCE));
    events.episode((2010, 2080), link(1, 100), 1500, ROCE);
    // Its traffic goes to another host.
    events.episode((1990, 2090), link(107, 2), 1500, ROCE + 1);
    let mut memory = events.memory();
    let mut places = |node: Option<u32>, limit| {
        let found =
            list(&mut memory, &FlowFilter { node: node.map(Into::into), ..FlowFilter::default() }, limit);
        Vec::from_iter(found.iter().map(|it| (it.place.link(), it.backed_up.len())))
    };
    assert_eq!(places(None, 3), [(link(2, 0), 8), (link(107, 2), 0), (link(7, 1), 0)]);
    assert_eq!(places(Some(1), 3), [(link(2, 0), 8)]);
    // Whichever of its queues match, it is on one page only, and the ID of each leads to it.
    for (egress_port, expected) in [(None, 3), (Some(2), 2)] {
        let (mut question, mut listed) = (Question { egress_port, ..Question::default() }, 0);
        while listed == 0 || question.after.is_some() {
            let Ok(page) = incidents(&mut memory, &question, &(), 1);
            (listed, question.after) = (listed + page.items.len(), page.next.map(|it| it.parse().unwrap()));
        }
        assert_eq!(listed, expected);
    }
    let part = memory.records.values().find(|it| it.place.node_id == 103).unwrap().id;
    let Ok(Some(whole)) = incident(&mut memory, hopscope_explain::IncidentId(part), &()) else { panic!() };
    assert_eq!((whole.incident.place.link(), whole.incident.backed_up.len()), (link(2, 0), 8));
    let Ok(found) = why(&mut memory, &Question::default(), &(), 1);
    assert_eq!(found.items[0].incident, Some(list(&mut memory, &FlowFilter::default(), 1)[0].id));
}

#[test]
fn an_answer_says_when_too_many_queues_were_full_to_join_them() {
    for (queues, is_cut) in [(1024, false), (1025, true)] {
        let mut events = Events::default();
        (1..=queues).for_each(|node| events.episode((0, 10), link(node, 1), 2000, ROCE));
        let mut memory = events.memory();
        let Ok(page) = incidents(&mut memory, &Question::default(), &(), 1);
        let Ok(detail) = incident(&mut memory, page.items[0].id, &());
        let is_told = detail.unwrap().sentences.iter().any(|it| it.contains("may be partial"));
        assert_eq!((page.is_partial, is_told), (is_cut, is_cut));
    }
}

#[test]
fn an_answer_says_when_too_many_links_failed_to_join_them() {
    for (links, is_cut) in [(1024, false), (1025, true)] {
        let mut events = Events::default();
        (1..=links).for_each(|node| events.dead_link((1000, Reason::Start), 0, &[[node, 5000 + node]]));
        let Ok(page) = incidents(&mut events.memory(), &Question::default(), &(), 1);
        assert_eq!((page.items.len(), page.is_partial), (1, is_cut));
    }
}

#[test]
fn an_answer_says_when_the_search_for_silences_was_cut_short() {
    let mut events = Events::default();
    events.appear(0, 1, [1, 100, 2], None);
    let mut memory = events.memory();
    for is_cut in [false, true] {
        let mut history = Collectors(|request: &Request| -> Result<Vec<Response>, Infallible> {
            let Ok(response) = request.ask(&mut memory);
            if !matches!(request, Request::Silences(..)) {
                return Ok(vec![response]);
            }
            let mut json = serde_json::to_value(response).unwrap();
            json["silences"]["is_partial"] = is_cut.into();
            Ok(vec![serde_json::from_value(json).unwrap()])
        });
        let question = Question { until: Some(at(1000)), ..Question::default() };
        let Ok(page) = incidents(&mut history, &question, &(), 1);
        assert_eq!(page.notes[0].contains("too much to search"), is_cut, "{:?}", page.notes);
    }
}

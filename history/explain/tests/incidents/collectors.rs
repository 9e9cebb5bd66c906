use std::convert::Infallible;

use hopscope_explain::{Collectors, History, Incident, Memory, Question, Request, why};
use hopscope_model::{Event, FlowFilter};

use crate::events::{Events, FULL_QUEUE, OTHER_CODE, flow, link, list};

/// Flows are divided by their address, and the last collector has the queues. All goes through JSON.
fn divide(events: &[Event], count: usize) -> impl History<Error = Infallible> {
    let owner = |event: &Event| {
        (0..60).position(|it| event.body.flow() == Some(&flow(it))).map_or(count - 1, |it| it % count)
    };
    let share = |at| Memory::of(&Vec::from_iter(events.iter().filter(|event| owner(event) == at).cloned()));
    let mut shares = Vec::from_iter((0..count).map(share));
    Collectors(move |request: &Request| {
        let request: Request = serde_json::from_value(serde_json::json!(request)).unwrap();
        let ask = |share| serde_json::from_value(serde_json::json!(request.ask(share).unwrap())).unwrap();
        Ok(shares.iter_mut().map(ask).collect())
    })
}

#[test]
fn several_collectors_give_the_incidents_and_answers_of_one() {
    let mut events = Events::default();
    // Each collector's flows have a second link in common, and for one of them that comes first.
    for (number, nodes) in [(0, [1, 100, 2]), (1, [3, 100, 2]), (2, [4, 100, 2])] {
        events.moves(1000 + u64::from(number), number, nodes, [nodes[0], 101 + number, 2]);
    }
    events.episode((5000, 9000), link(5, 1), 2000, 3);
    (0..12).for_each(|at| events.drop(5001 + 300 * u64::from(at), 10 + at / 2, link(5, 1), FULL_QUEUE));
    (0..30).for_each(|at| events.drop(6000 + 400 * u64::from(at), 20 + at, link(5, 1), OTHER_CODE));
    let (mut one, mut several) = (events.memory(), divide(&events.0, 3));
    let summaries = |found: Vec<Incident>| {
        Vec::from_iter(found.into_iter().map(|it| (it.id, it.time, it.end, it.summary)))
    };
    assert_eq!(list(&mut one, &FlowFilter::default(), 10).len(), 3);
    for filter in
        [1, 12, 30].map(|number| FlowFilter::of(&flow(number))).into_iter().chain([FlowFilter::default()])
    {
        for limit in [1, 2, 10] {
            let found = summaries(list(&mut several, &filter, limit));
            assert_eq!(found, summaries(list(&mut one, &filter, limit)), "{filter:?} {limit}");
        }
        let question = Question { filter, ..Question::default() };
        let (Ok(joined), Ok(whole)) =
            (why(&mut several, &question, &(), 5), why(&mut one, &question, &(), 5));
        assert_eq!(serde_json::json!(joined), serde_json::json!(whole));
    }
}

//! What must hold whatever the input was.

use hopscope_api::Topology;
use hopscope_collector::{Collector, EpochReader, FlowScan};
use hopscope_explain::{Builder, Memory, Question, incidents, paths_at, why};
use hopscope_journal::{RowEncoder, decode_row};
use hopscope_model::ledger::Ledger;
use hopscope_model::{Event, FlowFilter, Span, Timestamp};
use hopscope_sketches::TrafficConfig;
use serde_json::to_string;

/// More would take most of the fuzzer's time.
const EVENTS_CHECKED: usize = 24;

pub fn ledger(ledger: &Ledger) {
    assert!(ledger.is_balanced(), "{ledger:?}");
}

/// Whatever it is sent, a translator must never write what would put the queue pair in its error state.
pub fn writes_were_sound(ledger: &Ledger) {
    let rejected = &ledger.responder.as_ref().unwrap().rejected;
    let faults = ["bad_icrc", "invalid_request", "access_denied"];
    assert!(!faults.iter().any(|fault| rejected.contains_key(*fault)), "{rejected:?}");
}

/// The number of events and the bytes of a journal row.
pub fn row_of(events: &[Event]) -> (u64, Vec<u8>) {
    let mut encoder = RowEncoder::new(0);
    events.iter().for_each(|event| encoder.push(event, Default::default()));
    (events.len() as u64, encoder.finish(Timestamp(0)).data)
}

pub fn journal_keeps(events: &[Event]) {
    let (count, row) = row_of(events);
    let read = decode_row(&row, count).into_iter().flatten().map(|entry| entry.event);
    assert_eq!(Vec::from_iter(read), events);
}

/// Events that a collector made come back the same from the journal and from their JSON.
pub fn events(events: &[Event]) {
    let events = &events[events.len().saturating_sub(EVENTS_CHECKED)..];
    journal_keeps(events);
    for event in events {
        let json = to_string(event).unwrap();
        assert_eq!(to_string(&serde_json::from_str::<Event>(&json).unwrap()).unwrap(), json);
    }
}

/// Asks all that is worked out from events.
pub fn explain(events: &[Event]) {
    let Some(last) = events.last() else { return };
    let (all, mut topology) = (FlowFilter::default(), Topology::new(Span::from_secs(10)));
    let (mut history, mut builder) = (Memory::of(events), Builder::default());
    events.iter().for_each(|event| builder.observe(event));
    let restored = Builder::restore(&builder.save()).unwrap().changes(Timestamp::NEVER);
    assert!(restored.records.iter().eq(history.records.values()));
    topology.observe(last.time, events);
    to_string(&topology.into_snapshot(last.time)).unwrap();
    to_string(&incidents(&mut history, &Question::default(), &(), 10).unwrap()).unwrap();
    to_string(&paths_at(&mut history, &all, last.time, 10).unwrap()).unwrap();
    for dst_port in [None, events.iter().find_map(|event| event.body.flow()).map(|flow| flow.dst_port())] {
        let question = Question { filter: FlowFilter { dst_port, ..all.clone() }, ..Question::default() };
        to_string(&why(&mut history, &question, &(), 10).unwrap()).unwrap();
    }
}

/// Reads a collector's memory as its HTTP API does.
pub fn query(collector: &Collector) {
    let mut scan = FlowScan::new(&FlowFilter::default(), 100, None).unwrap();
    while collector.scan_flows(&mut scan) {}
    assert_eq!(scan.into_page().items.len() as u64, collector.ledger().collector.unwrap().flows);
    for store in &collector.declared().stores {
        assert!(store.look_up(&[0, 0, 0, 1]).is_none_or(|(value, _)| value.len() == 4));
    }
    for list in &collector.declared().lists {
        assert!(list.read(None, 100).is_none_or(|entries| entries.items.len() <= 16));
    }
    for answer in EpochReader::new(collector.traffic().clone(), &TrafficConfig::default()).read() {
        to_string(&*answer).unwrap();
    }
}

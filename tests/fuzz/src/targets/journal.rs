//! The rows of the journal and the JSON of events, and then all that is worked out from what they held.

use hopscope_journal::decode_row;
use hopscope_model::Event;

use crate::script::take;
use crate::{checks, samples};

/// The first byte counts the events of a row. If it is 0, lines of JSON follow.
pub fn run(mut input: &[u8]) {
    let events: Vec<Event> = match take(&mut input) {
        [0] => {
            input.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect()
        }
        [count] => decode_row(input, count.into()).into_iter().flatten().map(|entry| entry.event).collect(),
    };
    checks::journal_keeps(&events);
    for event in &events {
        serde_json::from_slice::<Event>(&serde_json::to_vec(event).unwrap()).unwrap();
    }
    checks::explain(&events);
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut events = samples::events();
    events.sort_by_key(|event| event.body.event_type().name());
    let kinds = events.chunk_by(|first, second| first.body.event_type() == second.body.event_type());
    let mut groups = Vec::from_iter(kinds.map(|kind| kind[..kind.len().min(6)].to_vec()));
    groups.push(groups.iter().flat_map(|group| group.iter().take(2)).cloned().collect());
    let forms = |events: &Vec<Event>| {
        let (count, row) = checks::row_of(events);
        let lines = Vec::from_iter(events.iter().map(|event| serde_json::to_vec(event).unwrap()));
        [[vec![count as u8], row].concat(), [vec![0], lines.join(&b'\n')].concat()]
    };
    groups.iter().flat_map(forms).collect()
}

//! Also used by the exporters' tests.

use std::path::Path;
use std::time::{Duration, Instant};

use hopscope_journal::JournalReader;
use hopscope_model::Event;
use rusqlite::Connection;

/// Long enough that only a real failure runs into it.
pub const TIMEOUT: Duration = Duration::from_secs(60);

pub fn database(data_dir: &Path) -> Connection {
    Connection::open(data_dir.join("journal.sqlite")).unwrap()
}

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < TIMEOUT, "waited in vain");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Everything in the journal, and the number of events that are not there any more.
pub fn read_all(reader: &JournalReader) -> (Vec<Event>, u64) {
    let (mut events, mut missed, mut position) = (Vec::new(), 0, 0);
    while position < reader.end().unwrap() {
        let range = reader.read_from(position, 700).unwrap();
        assert!(range.next > position);
        events.extend(range.events);
        (missed, position) = (missed + range.missed, range.next);
    }
    (events, missed)
}

//! What time it is to the API and the page.

use std::sync::atomic::{AtomicU64, Ordering};

use hopscope_model::Timestamp;

/// Zero while it runs.
static STOPPED_AT: AtomicU64 = AtomicU64::new(0);

pub fn now() -> Timestamp {
    match STOPPED_AT.load(Ordering::Relaxed) {
        0 => Timestamp::now(),
        time => Timestamp(time),
    }
}

/// For a process that shows a file, in which "the last five minutes" are the file's.
pub fn stop_clock_at(time: Timestamp) {
    STOPPED_AT.store(time.0.max(1), Ordering::Relaxed);
}

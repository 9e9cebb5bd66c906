//! The clock for limits on age, which a step forward would otherwise apply to everything at once.

use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::{ClockStep, ClockWatch, Span, Timestamp};

/// A longer stop may as well be a clock that was wrong at boot.
const LONGEST_CREDIBLE_STOP: Span = Span::from_secs(86_400);

/// The process has one wall clock, and all its stores go by it.
static INHERITED: Mutex<Option<SkippedTime>> = Mutex::new(None);

/// Time that the wall clock showed and hopscope did not see pass.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SkippedTime {
    pub total_ns: u64,
    /// How long hopscope has run since the last of it.
    pub age_ns: u64,
}

pub struct RetentionClock {
    watch: ClockWatch,
    skipped: Option<SkippedTime>,
    last_read: Instant,
}

impl Default for RetentionClock {
    fn default() -> Self {
        let skipped = *INHERITED.lock().unwrap_or_else(PoisonError::into_inner);
        Self { watch: ClockWatch::default(), skipped, last_read: Instant::now() }
    }
}

impl RetentionClock {
    /// Clocks that are made from now on take up where a run that was last alive at `alive` left off.
    pub fn inherit(mut skipped: Option<SkippedTime>, alive: Timestamp) {
        let stop = Timestamp::now().since(alive);
        if stop > LONGEST_CREDIBLE_STOP {
            skip(&mut skipped, stop);
        }
        *INHERITED.lock().unwrap_or_else(PoisonError::into_inner) = skipped;
    }

    /// What was written before this time is older than `max_age`.
    pub fn cutoff(&mut self, max_age: Span) -> Timestamp {
        let now = self.read();
        // By then all that was dated before the skip is really that old.
        self.skipped.take_if(|skipped| skipped.age_ns > max_age.0);
        now - Span(self.skipped.map_or(0, |skipped| skipped.total_ns)) - max_age
    }

    /// For the next run to inherit.
    pub fn skipped(&mut self) -> Option<SkippedTime> {
        self.read();
        self.skipped
    }

    fn read(&mut self) -> Timestamp {
        let elapsed = std::mem::replace(&mut self.last_read, Instant::now()).elapsed();
        if let Some(skipped) = &mut self.skipped {
            skipped.age_ns = skipped.age_ns.saturating_add(elapsed.as_nanos() as u64);
        }
        let (now, step) = self.watch.read();
        if let Some(ClockStep { from, to }) = step.filter(|step| step.to > step.from) {
            skip(&mut self.skipped, to.since(from));
        }
        now
    }
}

fn skip(skipped: &mut Option<SkippedTime>, span: Span) {
    let total_ns = skipped.map_or(0, |skipped| skipped.total_ns).saturating_add(span.0);
    *skipped = Some(SkippedTime { total_ns, age_ns: 0 });
}

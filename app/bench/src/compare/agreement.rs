//! Finds the events that only one side exported. Two are the same if the digests in their IDs are, which cover the time
//! and every field but the culprits.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use hopscope_model::ledger::Tally;
use hopscope_model::{Body, Event, EventType};

/// Past this many events without a twin, those waiting are counted as differing.
const MAX_WAITING: usize = 1 << 22;

#[derive(Default)]
pub struct Agreement {
    /// By digest: how many more the XDP collector has exported than the pipeline.
    waiting: HashMap<u64, (EventType, i32)>,
    pub only_xdp: Tally,
    pub only_pipeline: Tally,
}

impl Agreement {
    pub fn note(&mut self, from_xdp: &[Event], from_pipeline: &[Event]) {
        for (events, step) in [(from_xdp, 1), (from_pipeline, -1)] {
            // The XDP collector does not count marks, NAKs or pauses.
            for event in events.iter().filter(|event| !matches!(event.body, Body::Counts(_))) {
                match self.waiting.entry(event.id.digest) {
                    Entry::Occupied(twin) if twin.get().1 == -step => drop(twin.remove()),
                    entry => entry.or_insert((event.body.event_type(), 0)).1 += step,
                }
            }
        }
        if self.waiting.len() > MAX_WAITING {
            self.settle();
        }
    }

    /// Stops waiting for twins.
    pub fn settle(&mut self) {
        for (_, (kind, surplus)) in self.waiting.drain() {
            let tally = if surplus > 0 { &mut self.only_xdp } else { &mut self.only_pipeline };
            *tally.entry(kind.name().to_owned()).or_default() += u64::from(surplus.unsigned_abs());
        }
    }
}

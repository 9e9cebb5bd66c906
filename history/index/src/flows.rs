//! Decides which of the flows' events are stored: all but refreshes, one refresh of each flow in each chapter, and
//! those by which a latency drifts.
//!
//! A live flow has an event at least once in a known lifetime. The chapter that is open then names the flow, so the
//! chapters that were open within a lifetime before any moment tell all about that moment. Nothing has to be loaded
//! after a restart, and a flow whose expiry was lost is forgotten with its chapter.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashMap};
use hopscope_journal::TimeOffset;
use hopscope_model::{Body, Event, EventType, FlowKey, Reason, Span, Timestamp};
use rusqlite::{Connection, Result};

use crate::HistoryConfig;
use crate::chapters::Log;
use crate::kind::Kind;
use crate::latencies::LatencyWriter;
use crate::paths::PathWriter;

/// About what it takes to state a flow's path, and its latencies.
const PATH_BYTES: u64 = 28;
const LATENCY_BYTES: u64 = 56;

/// In nanoseconds.
const DRIFT_STEP: u64 = 32_768;

/// Statistics or incidents keep what these say.
const NOT_COUNTS: [EventType; 6] = {
    use EventType::*;
    [QueueOccupancy, QueueCongestion, LinkUtilization, Congestion, Drop, DeadLink]
};

struct Known {
    first_seen: Timestamp,
    heard: Timestamp,
    /// The generations of the chapters that last stated its path and its latencies.
    path_stated: u32,
    latencies_stated: u32,
}

pub struct Flows {
    /// By a hash of the flow, which takes a sixth of the room. A collision would cost a flow its repetition.
    known: HashMap<u64, Known>,
    hasher: DefaultHashBuilder,
    paths: PathWriter,
    latencies: LatencyWriter,
    counts: Log,
    /// The last report that refreshed a latency, and whether its values are stored.
    refresh: Option<(FlowKey, Timestamp, bool)>,
    pub lifetime: Span,
}

/// A refresh moves the value that changes are measured from, so a latency can creep any distance without a change.
/// What is stored stays within a step of it, and no state is needed for that.
fn has_drifted(refresh: &Event) -> bool {
    let Some(reading) = refresh.body.reading() else { return false };
    reading.previous.is_some_and(|previous| previous / DRIFT_STEP != reading.value / DRIFT_STEP)
}

impl Flows {
    pub fn new(lifetime: Span) -> Self {
        let (known, hasher, paths, latencies) = Default::default();
        Self { known, hasher, paths, latencies, counts: Log::new(Kind::Counts), refresh: None, lifetime }
    }

    #[inline]
    pub fn observe(&mut self, event: &Event) {
        match &event.body {
            Body::FlowPath { flow, .. } => self.observe_path(flow, event),
            Body::FlowLatency { flow, .. } | Body::HopLatency { flow, .. } => {
                if event.reason != Reason::Refresh || self.must_repeat(flow, event.time) || has_drifted(event)
                {
                    self.latencies.add(event);
                }
            }
            Body::PathSet(set) => self.paths.observe_set(event, set),
            body if NOT_COUNTS.contains(&body.event_type()) => {}
            _ => self.counts.entry(event.time).push(event, TimeOffset::default()),
        }
    }

    fn observe_path(&mut self, flow: &FlowKey, event: &Event) {
        let (key, time) = (self.hasher.hash_one(flow), event.time);
        if event.reason == Reason::Expired {
            self.known.remove(&key);
            return self.paths.add(event, time);
        }
        self.paths.log.confirm(time, self.lifetime);
        self.latencies.log.confirm(time, self.lifetime);
        let unstated = |first_seen| Known { first_seen, heard: time, path_stated: 0, latencies_stated: 0 };
        let known = self.known.entry(key).or_insert(unstated(time));
        if event.reason == Reason::New {
            *known = Known { latencies_stated: self.latencies.log.generation, ..unstated(time) };
        } else if time < known.heard {
            // The clock stepped back, and what was stated lies in the future.
            *known = unstated(known.first_seen.min(time));
        }
        known.heard = time;
        let generation = self.paths.log.generation;
        if std::mem::replace(&mut known.path_stated, generation) != generation
            || event.reason != Reason::Refresh
        {
            self.paths.add(event, known.first_seen);
        }
    }

    fn must_repeat(&mut self, flow: &FlowKey, time: Timestamp) -> bool {
        if let Some((_, _, must)) = self.refresh.as_ref().filter(|(own, at, _)| own == flow && *at == time) {
            return *must;
        }
        let (known, generation) =
            (self.known.get_mut(&self.hasher.hash_one(flow)), self.latencies.log.generation);
        let must =
            known.is_none_or(|it| std::mem::replace(&mut it.latencies_stated, generation) != generation);
        self.refresh = Some((*flow, time, must));
        must
    }

    /// Writes what was observed, and ends the chapters that are long. After a loss of events all are ended, so that
    /// each flow's next refresh puts right what they say of it.
    pub fn flush(
        &mut self,
        db: &Connection,
        (clock, now): (Timestamp, Timestamp),
        config: &HistoryConfig,
        has_lost_events: bool,
    ) -> Result<()> {
        self.latencies.end_entry();
        let (flows, lifetime) = (self.known.len() as u64, self.lifetime);
        let flush = |log: &mut Log, bytes: u64| {
            log.flush(db, now).map(|()| has_lost_events || log.is_long(flows * bytes, lifetime, config))
        };
        if flush(&mut self.paths.log, PATH_BYTES)? {
            self.paths.begin_chapter();
            self.known.retain(|_, known| known.heard.distance_to(clock) <= lifetime.times(2));
        }
        for (log, bytes) in [(&mut self.latencies.log, LATENCY_BYTES), (&mut self.counts, 0)] {
            if flush(log, bytes)? {
                log.begin_chapter();
            }
        }
        Ok(())
    }

    pub fn log(&self, kind: Kind) -> Option<&Log> {
        match kind {
            Kind::Paths => Some(&self.paths.log),
            Kind::Latencies => Some(&self.latencies.log),
            Kind::Counts => Some(&self.counts),
            _ => None,
        }
    }
}

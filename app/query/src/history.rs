//! Explanations, worked out from the events of a capture or of every collector.

use anyhow::{Context, Result};
use hopscope_api::Names;
use hopscope_explain::{Downtime, Explanation, Incident, JournalHistory, Outcome, Question};
use hopscope_model::{Event, EventQuery, Filters, OngoingCongestion, Span, Timestamp};
use hopscope_runtime::{Pipeline, Runtime};
use serde::Deserialize;

use crate::cluster::Cluster;

pub struct History {
    pub(crate) journal: Journal,
    /// The appliance's time, or the capture's end.
    pub(crate) now: Timestamp,
    pub(crate) names: Names,
}

impl History {
    pub fn why(&mut self, filters: &Filters, limit: usize) -> Result<Outcome<Explanation>> {
        hopscope_explain::why(&mut self.journal, &Question::of(filters, self.now), &self.names, limit)
    }

    pub fn incidents(&mut self, filters: &Filters, limit: usize) -> Result<Outcome<Incident>> {
        let (filter, until) = (filters.flow_filter(self.now), filters.until(self.now));
        hopscope_explain::incidents(&mut self.journal, &filter, until, &self.names, limit)
    }

    pub fn paths(&mut self, filters: &Filters, limit: usize) -> Result<Outcome<Event>> {
        let (filter, time) = (filters.flow_filter(self.now), filters.at(self.now).unwrap_or(self.now));
        hopscope_explain::paths_at(&mut self.journal, &filter, time, limit)
    }

    /// Fails if some collector gave no answer.
    pub fn finish(&self) -> Result<()> {
        if let Journal::Remote(cluster) = &self.journal { cluster.finish() } else { Ok(()) }
    }
}

pub enum Journal {
    Replayed(Box<Runtime<Pipeline>>),
    /// A queue's events and its flows' may be at different collectors, so the answer is worked out here.
    Remote(Cluster),
}

impl hopscope_explain::History for Journal {
    type Error = anyhow::Error;

    fn events(&mut self, query: &EventQuery, limit: usize) -> Result<Vec<Event>> {
        let cluster = match self {
            Self::Replayed(runtime) => {
                let journal = runtime.storage()?.journal.reader();
                return Ok(JournalHistory { journal, ongoing: Vec::new(), downtime: Vec::new() }
                    .events(query, limit)?);
            }
            Self::Remote(cluster) => cluster,
        };
        let mut events = Vec::new();
        cluster.list("/api/v1/events", &Filters::from(query).parameters(), limit, "time", |item| {
            events.push(Event::deserialize(item).context("the appliance gave an unreadable event")?);
            Ok(())
        })?;
        Ok(events)
    }

    fn downtime(&mut self) -> Result<Vec<Downtime>> {
        let Self::Remote(cluster) = self else { return Ok(Vec::new()) };
        // One that gives no answer here gives no events either, and is counted then.
        let stops = cluster.remotes.iter().filter_map(|remote| {
            let gaps = Vec::deserialize(&remote.get("/api/v1/gaps", &[]).ok()?["items"]).ok()?;
            let rules = remote.get("/api/v1/thresholds", &[]).ok()?;
            Some(Downtime::among(&gaps, Span(rules["refresh"].as_u64()?), Span(rules["expiry"].as_u64()?)))
        });
        Ok(stops.flatten().collect())
    }

    fn ongoing_congestion(&mut self) -> Vec<OngoingCongestion> {
        match self {
            Self::Replayed(runtime) => runtime.engine.collector.ongoing_congestion(),
            // The XDP baseline does not track episodes, and is answered for without them.
            Self::Remote(cluster) => (cluster.remotes.iter())
                .filter_map(|remote| {
                    Vec::deserialize(&remote.get("/api/v1/congestion", &[]).ok()?["items"]).ok()
                })
                .flatten()
                .collect(),
        }
    }
}

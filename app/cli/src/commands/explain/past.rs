//! The events that a command can ask about: those of a capture, or of every collector.

use anyhow::{Context, Result};
use hopscope_api::Names;
use hopscope_explain::{Downtime, History, JournalHistory};
use hopscope_model::{Event, EventQuery, OngoingCongestion, Span, Timestamp};
use serde::Deserialize;

use crate::args::Source;
use crate::commands::query::replayed;
use hopscope_query::{Cluster, filter_parameters};
use hopscope_runtime::{Builder, Pipeline, Runtime};
use hopscope_settings::Config;
use hopscope_settings::invalid_input;

pub enum Past {
    /// In a temporary journal, since a capture may hold more events than memory does.
    Replayed(Box<Runtime<Pipeline>>),
    /// A queue's events and its flows' may be at different collectors, so the answer is worked out here.
    Remote(Cluster),
}

impl Past {
    /// With the time that counts as now, and the names of nodes and ports.
    pub fn open(source: &Source, config: &Config) -> Result<(Self, Timestamp, Names)> {
        let mut names = config.names.names().map_err(invalid_input)?;
        if let Some(file) = &source.from {
            let config = &Config { watch: Default::default(), ..config.clone() };
            let builder = Builder::offline(config).history(hopscope_runtime::History::Temporary);
            let runtime = replayed(file, source, config, builder)?;
            runtime.storage()?.flush()?;
            let now = runtime.engine.now();
            return Ok((Self::Replayed(runtime.into()), now, names));
        }
        let (mut cluster, mut now) = (Cluster::new(config)?, Timestamp(0));
        let greetings = cluster
            .ask_each(|remote| Ok((remote.get("/api/v1/status", &[])?, remote.get("/api/v1/names", &[])?)))?;
        for (_, (status, theirs)) in greetings {
            now = now.max(Timestamp::deserialize(&status["time"]).context("the appliance gave no time")?);
            names = names.with_defaults_from_json(&theirs);
        }
        Ok((Self::Remote(cluster), now, names))
    }

    /// Fails if some collector gave no answer.
    pub fn finish(&self) -> Result<()> {
        if let Self::Remote(cluster) = self { cluster.finish() } else { Ok(()) }
    }
}

impl History for Past {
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
        let mut parameters = filter_parameters(&query.filter, query.until);
        parameters.extend(query.types.iter().map(|kind| ("type", kind.name().to_owned())));
        parameters.extend(query.reasons.iter().map(|reason| ("reason", reason.name().to_owned())));
        let mut events = Vec::new();
        cluster.list("/api/v1/events", &parameters, limit, "time", |item| {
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
            // The XDP baseline and earlier releases lack the route, and are answered for without it.
            Self::Remote(cluster) => (cluster.remotes.iter())
                .filter_map(|remote| {
                    Vec::deserialize(&remote.get("/api/v1/congestion", &[]).ok()?["items"]).ok()
                })
                .flatten()
                .collect(),
        }
    }
}

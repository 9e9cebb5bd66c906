//! Reports in, incidents out: all three roles and the incident builder, with nothing stored.

use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use hopscope_collector::StatisticsSink;
use hopscope_explain::{Incident, Memory, Question};
use hopscope_model::Timestamp;
use hopscope_model::statistics::Batch;
use hopscope_runtime::{Builder, Pipeline};
use hopscope_settings::Config;
use parking_lot::Mutex;

pub struct Detector {
    pipeline: Pipeline,
    builder: Arc<Mutex<hopscope_explain::Builder>>,
}

pub struct Seen {
    /// Oldest first.
    pub incidents: Vec<Incident>,
    pub reports: u64,
    pub events: u64,
}

struct ToBuilder {
    builder: Arc<Mutex<hopscope_explain::Builder>>,
    bookmark: Mutex<Option<String>>,
}

impl StatisticsSink for ToBuilder {
    fn submit(&self, batches: Vec<Batch>, bookmark: Option<String>) {
        batches.iter().for_each(|batch| self.builder.lock().observe_statistics(batch));
        if bookmark.is_some() {
            *self.bookmark.lock() = bookmark;
        }
    }

    fn bookmark(&self) -> Option<String> {
        self.bookmark.lock().clone()
    }
}

impl Detector {
    pub fn new(config: &Config) -> Result<Self> {
        let builder = Arc::new(Mutex::new(hopscope_explain::Builder::default()));
        let observer = builder.clone();
        let runtime = Builder::offline(config).subscribe(move |events| {
            let mut builder = observer.lock();
            events.iter().for_each(|event| builder.observe(event));
        });
        let mut pipeline = runtime.build::<Pipeline>()?.engine;
        pipeline
            .collector
            .send_statistics_to(ToBuilder { builder: builder.clone(), bookmark: Mutex::default() });
        Ok(Self { pipeline, builder })
    }

    pub fn receive(&mut self, time: Timestamp, sender: Ipv4Addr, report: &[u8]) {
        self.pipeline.receive(time, sender.into(), report);
    }

    pub fn finish(mut self, end: Timestamp) -> Result<Seen> {
        self.pipeline.advance(end);
        self.pipeline.finish();
        let ledger = self.pipeline.ledger();
        let statement = ledger.statement();
        ensure!(statement.balanced, "the ledger does not balance");
        let mut history = Memory::default();
        history.apply(self.builder.lock().changes(Timestamp::NEVER));
        let Ok(mut found) = hopscope_explain::incidents(&mut history, &Question::default(), &(), usize::MAX);
        found.items.reverse();
        Ok(Seen { incidents: found.items, reports: statement.reports_received, events: statement.events })
    }
}

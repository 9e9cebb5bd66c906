//! Hands each batch of events to all that keeps or follows them.

use std::sync::Arc;

use hopscope_api::Topology;
use hopscope_archive::Archive;
use hopscope_collector::StatisticsSink;
use hopscope_index::Index;
use hopscope_index::stats::StatsStore;
use hopscope_journal::Journal;
use hopscope_model::Event;
use hopscope_model::statistics::Batch;
use parking_lot::Mutex;

#[derive(Clone)]
pub struct EventRouter {
    pub journal: Arc<Journal>,
    pub archive: Arc<Archive>,
    pub index: Option<Arc<Index>>,
    pub statistics: Arc<StatsStore>,
    /// Only a process that serves the console keeps one.
    pub topology: Option<Arc<Mutex<Topology>>>,
}

impl EventRouter {
    /// The bookmark is stored with the events. Blocks while the journal's queue is full.
    pub fn submit(&self, events: Vec<Event>, bookmark: Option<String>) {
        if let Some(topology) = &self.topology {
            topology.lock().observe(hopscope_api::now(), &events);
        }
        self.archive.observe(&events);
        self.journal.append(events, bookmark);
    }

    pub fn submit_statistics(&self, batches: Vec<Batch>, bookmark: Option<String>) {
        if let Some(topology) = &self.topology {
            batches.iter().for_each(|batch| topology.lock().observe_statistics(batch));
        }
        if let Some(index) =
            self.index.as_ref().filter(|_| batches.iter().any(|batch| !batch.queues.is_empty()))
        {
            index.judge(batches.clone());
        }
        self.statistics.submit(batches, bookmark);
    }
}

impl StatisticsSink for EventRouter {
    fn submit(&self, batches: Vec<Batch>, bookmark: Option<String>) {
        self.submit_statistics(batches, bookmark);
    }

    fn bookmark(&self) -> Option<String> {
        self.statistics.bookmark()
    }
}

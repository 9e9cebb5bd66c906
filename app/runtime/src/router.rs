//! Hands each batch of events to all that keeps or follows them.

use std::sync::Arc;

use hopscope_api::Topology;
use hopscope_archive::Archive;
use hopscope_journal::Journal;
use hopscope_model::Event;
use parking_lot::Mutex;

#[derive(Clone)]
pub struct EventRouter {
    pub journal: Arc<Journal>,
    pub archive: Arc<Archive>,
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
}

//! The one way to assemble a pipeline. Commands differ in the engine that they name and in the data given here.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use hopscope_api::Topology;
use hopscope_model::Event;
use hopscope_settings::Config;
use parking_lot::Mutex;

use crate::engine::{Engine, LiveEngine};
use crate::router::EventRouter;
use crate::service::{GapMonitor, Service};
use crate::sockets::bind_api;
use crate::storage::{Indexing, Storage};

/// Where the journal and the archive are kept.
pub enum History {
    None,
    /// In a folder that is removed at the end.
    Temporary,
    Folder(PathBuf),
}

impl History {
    /// Temporary unless `data_dir` is set.
    pub fn if_configured(config: &Config) -> Self {
        config.data_dir.clone().map_or(Self::Temporary, Self::Folder)
    }
}

type Subscriber = Box<dyn FnMut(&[Event]) + Send>;

pub struct Builder {
    config: Config,
    history: History,
    seed: u64,
    stores_events: bool,
    indexing: Indexing,
    subscriber: Option<Subscriber>,
}

/// An engine that the caller drives, and what it stores.
pub struct Runtime<E> {
    pub engine: E,
    /// After the engine, so that a temporary folder outlives all that writes to it.
    storage: Option<Storage>,
}

impl<E> Runtime<E> {
    pub fn storage(&self) -> Result<&Storage> {
        self.storage.as_ref().context("this pipeline keeps no history")
    }
}

impl Builder {
    /// Repeatable, and with no history.
    pub fn new(config: &Config) -> Self {
        Self {
            config: config.clone(),
            history: History::None,
            seed: 0,
            stores_events: true,
            indexing: Indexing::Replay,
            subscriber: None,
        }
    }

    /// For a network's reports: it keeps its history from one run to the next.
    pub fn live(config: &Config) -> Self {
        Self { seed: fastrand::u64(..), indexing: Indexing::Live, ..Self::new(config) }
            .history(History::Folder(config.data_dir().into()))
    }

    /// For a look at a capture, or a benchmark: it exports nothing, whatever the settings say.
    pub fn offline(config: &Config) -> Self {
        Self::new(&config.without_sinks())
    }

    pub fn history(self, history: History) -> Self {
        Self { history, ..self }
    }

    pub fn without_recorder(mut self) -> Self {
        self.config.recorder = Default::default();
        self
    }

    /// Only watched packets and recordings reach the history.
    pub fn without_journal(self) -> Self {
        Self { stores_events: false, ..self.without_index() }
    }

    /// For a history that nobody will ask.
    pub fn without_index(self) -> Self {
        Self { indexing: Indexing::None, ..self }
    }

    /// Sees each batch of events before it is stored.
    pub fn subscribe(self, subscriber: impl FnMut(&[Event]) + Send + 'static) -> Self {
        Self { subscriber: Some(Box::new(subscriber)), ..self }
    }

    pub fn build<E: Engine>(mut self) -> Result<Runtime<E>> {
        self.place_overrides()?;
        let storage = self.open_storage()?;
        storage.iter().for_each(|storage| storage.statistics.wait_for_room());
        Ok(Runtime { engine: self.build_engine(storage.as_ref(), None)?, storage })
    }

    /// For a process that runs until it is stopped, and that `command` names in the API.
    pub(crate) fn start<E: LiveEngine>(mut self, command: &'static str) -> Result<Arc<Service<E>>> {
        // A reporter or a translator serves HTTP only where that is asked for.
        let has_api = !matches!(self.history, History::None) || self.config.http.listen.is_some();
        if !matches!(self.history, History::None) {
            self.place_overrides()?;
        }
        let listener = has_api.then(|| bind_api(&self.config)).transpose()?;
        let storage = self.open_storage()?;
        let gaps = storage.as_ref().map(GapMonitor::resume);
        let topology = Arc::new(Mutex::new(Topology::new(self.config.detect.refresh)));
        let engine = self.build_engine(storage.as_ref(), Some(topology.clone()))?;
        Ok(Service::new(command, self.config, engine, listener, topology, storage.zip(gaps)))
    }

    fn place_overrides(&mut self) -> Result<()> {
        self.config.detect = self.config.placed_detect()?;
        self.config.warn_of_thresholds(&self.config.detect);
        Ok(())
    }

    fn open_storage(&self) -> Result<Option<Storage>> {
        match &self.history {
            History::None => Ok(None),
            History::Temporary => Storage::open(&self.config, None, self.indexing).map(Some),
            History::Folder(folder) => Storage::open(&self.config, Some(folder), self.indexing).map(Some),
        }
    }

    fn build_engine<E: Engine>(
        &mut self,
        storage: Option<&Storage>,
        topology: Option<Arc<Mutex<Topology>>>,
    ) -> Result<E> {
        let router = storage.map(|Storage { journal, archive, index, statistics, .. }| EventRouter {
            journal: journal.clone(),
            archive: archive.clone(),
            index: index.clone(),
            statistics: statistics.clone(),
            topology,
        });
        let (mut subscriber, journal) =
            (self.subscriber.take(), router.clone().filter(|_| self.stores_events));
        let sink = move |events: Vec<Event>| {
            if let Some(subscriber) = &mut subscriber {
                subscriber(&events);
            }
            if let Some(router) = &journal {
                router.submit(events, None);
            }
        };
        let mut engine = E::build(&self.config, self.seed, Box::new(sink))?;
        router.inspect(|router| engine.attach(router, &self.config));
        Ok(engine)
    }
}

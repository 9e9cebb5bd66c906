//! What every process with a collector shares: its exporters, and the HTTP API's view of it.

use std::net::TcpListener;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use anyhow::Result;
use hopscope_archive::Archive;
use hopscope_collector::{Collector, Declared, FlowScan, Traffic};
use hopscope_console::{ApiError, Appliance, DEFAULT_ADDRESS, Health, Profile, Topology};
use hopscope_events::detect::{DetectConfig, Rules};
use hopscope_events::ledger::{Gap, Ledger};
use hopscope_events::{Event, FlowFilter, FlowSummary, OngoingCongestion, Page, Span};
use hopscope_exporters::{Exporters, JournalReader};
use hopscope_net::ControlServer;
use parking_lot::{FairMutex, Mutex};

use super::gaps::{Gaps, LOOK_EVERY};
use super::heartbeat::{Heartbeat, HeartbeatFiles};
use super::sockets::bind_http;
use super::traffic::TrafficReader;
use super::{Storage, Thresholds, open_episodes, wall_clock};
use crate::config::Config;
use crate::failure::unusable;
use crate::output::{Printer, Style};
use crate::pipeline::Pipeline;

/// How long a stop waits for a sink that takes nothing. What is left is delivered after the next start.
const STOP_PATIENCE: Duration = Duration::from_secs(3);
/// More than an event can lag behind the wall clock on its way to the journal.
const EVENT_LAG: Span = Span::from_secs(60);

pub trait Core: Send + Sized + 'static {
    /// The XDP baseline has none.
    fn collector(&self) -> Option<&Collector>;

    fn ledger(&mut self) -> Ledger;

    /// Holds the core's lock for a step at a time.
    fn flows(
        hub: &Hub<Self>,
        filter: &FlowFilter,
        limit: usize,
        cursor: Option<&str>,
    ) -> Result<Page<FlowSummary>, ApiError> {
        let mut scan = FlowScan::new(filter, limit, cursor).ok_or_else(bad_flow_cursor)?;
        while hub.core.lock().collector().is_some_and(|collector| collector.scan_flows(&mut scan)) {}
        Ok(scan.into_page())
    }
}

pub fn bad_flow_cursor() -> ApiError {
    ApiError::BadRequest("cursor: no page of flows gave that".to_owned())
}

impl Core for Collector {
    fn collector(&self) -> Option<&Collector> {
        Some(self)
    }

    fn ledger(&mut self) -> Ledger {
        Collector::ledger(self)
    }
}

impl Core for Pipeline {
    fn collector(&self) -> Option<&Collector> {
        Some(&self.collector)
    }

    fn ledger(&mut self) -> Ledger {
        Pipeline::ledger(self)
    }
}

pub struct Hub<C> {
    /// Locked for a batch at a time. It is fair so that a saturated pipeline still answers queries.
    pub core: FairMutex<C>,
    /// Set where the reporters and the translator are other processes.
    pub control: OnceLock<ControlServer>,
    /// The thresholds in force.
    pub detect: Arc<Mutex<DetectConfig>>,
    topology: Arc<Mutex<Topology>>,
    gaps: Mutex<(Gaps, HeartbeatFiles)>,
    /// What the last look found, for readers who must not wait for the disk: the gaps, and any recent loss.
    published: Mutex<(Vec<Gap>, Option<String>)>,
    traffic_reader: Mutex<Option<TrafficReader>>,
    storage: Storage,
}

pub fn bind_api(config: &Config) -> Result<TcpListener> {
    bind_http(config.http.listen.unwrap_or(DEFAULT_ADDRESS), config)
}

pub fn profile(command: &'static str, config: &Config) -> Result<Profile> {
    let names = config.names.names().map_err(unusable)?;
    Ok(Profile { command, report_address: None, names })
}

fn submitter(
    topology: &Arc<Mutex<Topology>>,
    storage: &Storage,
) -> impl Fn(Vec<Event>, Option<String>) + Send + use<> {
    let (topology, exporters, archive) =
        (topology.clone(), storage.exporters.clone(), storage.archive.clone());
    move |events, bookmark| {
        topology.lock().observe(hopscope_console::now(), &events);
        archive.observe(&events);
        exporters.submit_with(events, bookmark);
    }
}

impl<C: Core> Hub<C> {
    pub fn new(
        config: &Config,
        storage: Storage,
        build: impl FnOnce(Box<dyn FnMut(Vec<Event>) + Send>) -> Result<C>,
    ) -> Result<Arc<Self>> {
        let exporters = storage.exporters.clone();
        let (files, last_run, log) = HeartbeatFiles::open(&storage.folder);
        let mut gaps = Gaps::resume(log, last_run, &exporters);
        if let Some(since) = storage.archive.packets_unsaved_since() {
            gaps.add(since, wall_clock(), "archive", "packets_unsaved", None);
        }
        let (gaps, published) = (Mutex::new((gaps, files)), Mutex::default());
        match open_episodes::endings(&exporters.reader(), last_run.and_then(|run| run.episodes_ended_before))
        {
            Ok(endings) => exporters.submit(endings),
            Err(error) => tracing::warn!("congestion that the last run left open stays so: {error}"),
        }
        let topology = Arc::new(Mutex::new(Topology::new(config.detect.refresh)));
        let submit = submitter(&topology, &storage);
        let core = FairMutex::new(build(Box::new(move |events| submit(events, None)))?);
        let detect = Arc::new(Mutex::new(config.detect.clone()));
        Ok(Arc::new(Self {
            core,
            control: OnceLock::new(),
            detect,
            topology,
            gaps,
            published,
            traffic_reader: Mutex::default(),
            storage,
        }))
    }

    /// Hands new thresholds to the core through `adopt`, and then to all else that knows them.
    pub fn adopting(self: &Arc<Self>, adopt: fn(&mut C, Rules)) -> Thresholds {
        let hub = View(Arc::downgrade(self));
        Thresholds::Adopted(Box::new(move |detect| {
            let (hub, rules) = (hub.hub().map_err(|error| error.to_string())?, detect.rules()?);
            adopt(&mut hub.core.lock(), rules);
            hub.detect.lock().clone_from(detect);
            hub.topology.lock().expect_refresh_every(detect.refresh);
            hub.archive().revise_setting("detect", serde_json::json!(detect));
            hub.control.get().inspect(|control| control.send_rules_again());
            Ok(())
        }))
    }

    /// Takes events and their bookmark.
    pub fn submitter(&self) -> impl Fn(Vec<Event>, Option<String>) + Send + use<C> {
        submitter(&self.topology, &self.storage)
    }

    pub fn archive(&self) -> &Arc<Archive> {
        &self.storage.archive
    }

    pub fn exporters(&self) -> &Exporters {
        &self.storage.exporters
    }

    /// Returns the API's URL. Other threads hold the hub only weakly, so that dropping it closes the journal.
    pub fn serve(
        self: &Arc<Self>,
        profile: Profile,
        listener: TcpListener,
        config: &Config,
    ) -> Result<String> {
        let url = format!("http://{}", listener.local_addr()?);
        self.record_ledger();
        hopscope_console::serve(listener, &config.http, profile, Arc::new(View(Arc::downgrade(self))))?;
        if let Some(collector) = self.core.lock().collector() {
            *self.traffic_reader.lock() =
                Some(TrafficReader::start(collector.traffic().clone(), self.exporters(), config)?);
        }
        let hub = Arc::downgrade(self);
        std::thread::Builder::new().name("ledger".into()).spawn(move || {
            // The hub is not held while asleep, or a stop would wait for it.
            loop {
                std::thread::sleep(LOOK_EVERY);
                let Some(hub) = hub.upgrade() else { return };
                hub.record_ledger();
            }
        })?;
        Ok(url)
    }

    fn ledger(&self) -> Ledger {
        let mut ledger = self.core.lock().ledger();
        if let Some(control) = self.control.get() {
            ledger.absorb(&control.peer_ledger());
            ledger.collector.get_or_insert_default().control_refused = control.connections_refused();
        }
        self.storage.complete(ledger)
    }

    /// Looks for gaps in it, and hands both to InfluxDB.
    fn record_ledger(&self) -> Ledger {
        let (gaps, files) = &mut *self.gaps.lock();
        let (ledger, exporters) = (self.ledger(), self.exporters());
        let alive = gaps.look(&ledger, self.control.get().map(ControlServer::take_attendance), exporters);
        *self.published.lock() = (gaps.log.0.clone(), gaps.losses.warning());
        exporters.record_ledger(wall_clock(), &ledger, gaps.log.0.clone());
        let ongoing = self.core.lock().collector().map(Collector::ongoing_congestion);
        let episodes_ended_before = ongoing
            .map(|ongoing| ongoing.iter().map(|episode| episode.time).fold(alive, Ord::min) - EVENT_LAG);
        let (journal_end, oldest_event) = (exporters.journal_end(), gaps.oldest_event);
        files.save(Heartbeat { alive, journal_end, oldest_event, episodes_ended_before }, &gaps.log);
        ledger
    }

    /// Delivers what it can, prints the ledger and closes the journal.
    pub fn stop(mut self: Arc<Self>, style: Style) -> Result<()> {
        if let Some(reader) = self.traffic_reader.lock().take() {
            reader.stop(STOP_PATIENCE);
        }
        if let Err(error) = self.storage.exporters.flush(STOP_PATIENCE) {
            tracing::warn!("{error}");
        }
        if let Err(error) = self.storage.flush_archive() {
            tracing::warn!("{error}");
        }
        let ledger = self.record_ledger();
        // A request under way must not be the last to hold the hub, or the process would end before the close.
        while let Err(shared) = Arc::try_unwrap(self) {
            self = shared;
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(Printer::new(style).ledger(&ledger.statement())?)
    }
}

struct View<C>(Weak<Hub<C>>);

impl<C> View<C> {
    fn hub(&self) -> Result<Arc<Hub<C>>, ApiError> {
        self.0.upgrade().ok_or(ApiError::Stopping)
    }
}

impl<C: Core> Appliance for View<C> {
    fn ledger(&self) -> Result<Ledger, ApiError> {
        Ok(self.hub()?.ledger())
    }

    fn health(&self) -> Result<Health, ApiError> {
        let hub = self.hub()?;
        let exporters = &hub.storage.exporters;
        let failing_sinks = exporters.ledger().1.into_iter().filter_map(|(name, sink)| {
            match (sink.error, sink.counts.events_refused + sink.counts.events_missed) {
                (Some(error), _) => Some(format!("{name} is failing: {error}")),
                (None, 0) => None,
                (None, lost) if sink.counts.batches_set_aside > 0 => Some(format!(
                    "{name} has refused or missed {lost} events since the start; see {}",
                    hub.storage.folder.join("refused").display()
                )),
                (None, lost) => Some(format!("{name} has refused or missed {lost} events since the start")),
            }
        });
        let translator_connected = hub.control.get().map(ControlServer::has_translator);
        let recent_loss = hub.published.lock().1.clone();
        Ok(Health {
            faults: exporters
                .journal_error()
                .map(|error| format!("the journal is failing: {error}"))
                .into_iter()
                .collect(),
            warnings: (translator_connected == Some(false))
                .then(|| "no translator is connected".to_owned())
                .into_iter()
                .chain(failing_sinks)
                .chain(exporters.journal_damage())
                .chain(hub.archive().errors())
                .chain(hub.archive().unreadable_files())
                .chain(recent_loss)
                .collect(),
            translator_connected,
        })
    }

    fn flows(
        &self,
        filter: &FlowFilter,
        limit: usize,
        cursor: Option<&str>,
    ) -> Result<Page<FlowSummary>, ApiError> {
        C::flows(&*self.hub()?, filter, limit, cursor)
    }

    fn ongoing_congestion(&self) -> Result<Vec<OngoingCongestion>, ApiError> {
        self.hub()?.core.lock().collector().map(Collector::ongoing_congestion).ok_or(ApiError::NoSuchRoute)
    }

    fn declared(&self) -> Result<Arc<Declared>, ApiError> {
        self.hub()?
            .core
            .lock()
            .collector()
            .map(|collector| collector.declared().clone())
            .ok_or(ApiError::NoSuchRoute)
    }

    fn traffic(&self) -> Result<Arc<Traffic>, ApiError> {
        self.hub()?
            .core
            .lock()
            .collector()
            .map(|collector| collector.traffic().clone())
            .ok_or(ApiError::NoSuchRoute)
    }

    fn journal(&self) -> Result<JournalReader, ApiError> {
        Ok(self.hub()?.storage.exporters.reader())
    }

    fn archive(&self) -> Result<Arc<Archive>, ApiError> {
        let hub = self.hub()?;
        let has_reporters = hub.core.lock().collector().is_some();
        has_reporters.then(|| hub.archive().clone()).ok_or(ApiError::NoSuchRoute)
    }

    fn thresholds(&self) -> Result<DetectConfig, ApiError> {
        let hub = self.hub()?;
        let cell_size = hub.core.lock().collector().map_or(1, Collector::largest_cell_size);
        Ok(hub.detect.lock().with_depths_for(cell_size))
    }

    fn gaps(&self) -> Result<Vec<Gap>, ApiError> {
        Ok(self.hub()?.published.lock().0.clone())
    }

    fn topology(&self) -> Result<Topology, ApiError> {
        Ok(self.hub()?.topology.lock().clone())
    }
}

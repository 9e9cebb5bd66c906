//! An engine that runs until it is stopped, with its HTTP API and the thread that watches its ledger.

mod api;
mod gaps;
mod monitor;
mod open_episodes;
mod traffic;

use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use hopscope_api::{Peer, Profile, Topology};
use hopscope_collector::Collector;
use hopscope_detect::{DetectConfig, Rules};
use hopscope_exporters::alerts::{Alerts, AlertsConfig, Reading, Setup};
use hopscope_index::Periods;
use hopscope_model::Timestamp;
use hopscope_model::ledger::{Ledger, LossTracker};
use hopscope_net::{ControlClient, ControlServer};
use hopscope_settings::{Config, invalid_input};
use hopscope_wire::control::Role;
use parking_lot::{FairMutex, Mutex};

use self::api::ApiHandle;
use self::gaps::LOOK_EVERY;
pub use self::monitor::GapMonitor;
use self::traffic::TrafficReader;
use crate::engine::{LiveEngine, look_into};
use crate::signals::OnReload;
use crate::storage::Storage;

/// How long a stop waits for a sink that takes nothing. What is left is delivered after the next start.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

/// Says what is wrong with a control connection, if anything.
type ConnectionProbe = Box<dyn Fn() -> Option<String> + Send>;

/// Other threads hold it only weakly, so that dropping it closes the journal.
pub struct Service<E> {
    /// Locked for a batch at a time. It is fair so that a saturated pipeline still answers queries.
    pub engine: FairMutex<E>,
    /// Set in a collector whose reporters and translator are other processes.
    pub control: OnceLock<ControlServer>,
    /// Those in force, which a reload may have changed.
    pub thresholds: Arc<Mutex<DetectConfig>>,
    command: &'static str,
    config: Config,
    listener: Mutex<Option<TcpListener>>,
    /// A reporter's or a translator's connections.
    collectors: Mutex<Vec<ConnectionProbe>>,
    topology: Arc<Mutex<Topology>>,
    losses: Mutex<LossTracker>,
    traffic_reader: Mutex<Option<TrafficReader>>,
    alerts: OnceLock<Arc<Alerts>>,
    history: Option<(Storage, GapMonitor)>,
}

impl<E: LiveEngine> Service<E> {
    pub fn new(
        command: &'static str,
        config: Config,
        engine: E,
        listener: Option<TcpListener>,
        topology: Arc<Mutex<Topology>>,
        history: Option<(Storage, GapMonitor)>,
    ) -> Arc<Self> {
        Arc::new(Self {
            engine: FairMutex::new(engine),
            control: OnceLock::new(),
            thresholds: Arc::new(Mutex::new(config.detect.clone())),
            command,
            config,
            listener: Mutex::new(listener),
            collectors: Mutex::default(),
            topology,
            losses: Mutex::default(),
            traffic_reader: Mutex::default(),
            alerts: OnceLock::new(),
            history,
        })
    }

    pub fn storage(&self) -> Option<&Storage> {
        self.history.as_ref().map(|(storage, _)| storage)
    }

    /// Keeps up a control connection to the collector at `address`, which gets the counts that `ledger` reads.
    pub fn connect(
        self: &Arc<Self>,
        address: &str,
        role: Role,
        ledger: impl Fn(&mut E) -> Ledger + Send + 'static,
    ) -> Result<ControlClient> {
        let (mut settings, service) = (self.config.control.clone(), Arc::downgrade(self));
        settings.collector = address.to_owned();
        let ledger =
            move || service.upgrade().map(|service| ledger(&mut service.engine.lock())).unwrap_or_default();
        let client = ControlClient::start(&settings, role, fastrand::u64(..1 << 53), ledger)?;
        self.collectors.lock().push(Box::new(client.problem()));
        Ok(client)
    }

    /// Hands new thresholds to the engine through `adopt`, and then to all else that knows them. Call it after
    /// [`Self::serve`], which starts the alerts.
    pub fn on_reload(self: &Arc<Self>, adopt: fn(&mut E, Rules)) -> OnReload {
        let (service, alerts) = (Arc::downgrade(self), self.alerts.get().map(Arc::downgrade));
        let adopt_alert_rules = move |config: &AlertsConfig| {
            if let Some(alerts) = alerts.as_ref().and_then(|alerts| alerts.upgrade()) {
                alerts.adopt_rules_of(config);
            }
        };
        let adopt_thresholds = move |detect: &DetectConfig| -> Result<(), String> {
            let (service, rules) = (service.upgrade().ok_or("the appliance is stopping")?, detect.rules()?);
            let periods = Periods { refresh: rules.refresh, expiry: rules.expiry };
            adopt(&mut service.engine.lock(), rules);
            service
                .storage()
                .and_then(|storage| storage.index.as_ref())
                .inspect(|index| index.expect(periods));
            service.thresholds.lock().clone_from(detect);
            service.topology.lock().expect_refresh_every(detect.refresh);
            service.storage().inspect(|storage| storage.note_thresholds(detect));
            service.control.get().inspect(|control| control.send_rules_again());
            Ok(())
        };
        OnReload::Apply(Box::new(adopt_thresholds), Box::new(adopt_alert_rules))
    }

    /// Starts its threads, and returns the API's URL if it has one.
    pub fn serve(self: &Arc<Self>, report_address: Option<SocketAddr>) -> Result<Option<String>> {
        let Some(listener) = self.listener.lock().take() else { return Ok(None) };
        let (url, config) = (format!("http://{}", listener.local_addr()?), &self.config);
        let inventory = self.storage().map(|storage| storage.inventory.clone()).unwrap_or_default();
        self.start_alerts(listener.local_addr()?)?;
        self.record_ledger();
        let entries = config.collectors.iter().map(|entry| (entry.name.clone(), entry.url.clone()));
        let peers = Peer::all(&config.collector.name, entries.filter(|_| self.history.is_some()).collect());
        let profile = Profile { command: self.command, report_address, inventory, peers };
        hopscope_api::serve(listener, &config.http, profile, Arc::new(ApiHandle(Arc::downgrade(self))))?;
        if let Some((collector, storage)) = self.engine.lock().collector().zip(self.storage()) {
            let reader = TrafficReader::start(collector.traffic().clone(), &storage.exporters, config)?;
            *self.traffic_reader.lock() = Some(reader);
        }
        let service = Arc::downgrade(self);
        std::thread::Builder::new().name("ledger".into()).spawn(move || {
            // It is not held while asleep, or a stop would wait for it.
            loop {
                std::thread::sleep(LOOK_EVERY);
                let Some(service) = service.upgrade() else { return };
                service.record_ledger();
            }
        })?;
        Ok(Some(url))
    }

    fn start_alerts(self: &Arc<Self>, console: SocketAddr) -> Result<()> {
        let Some(storage) = self.storage() else { return Ok(()) };
        let (config, collector) = (self.config.alerts.clone(), self.config.collector.name.clone());
        let setup = Setup { config, collector, console, inventory: storage.inventory.clone() };
        let service = Arc::downgrade(self);
        let congestion = move || {
            let ongoing =
                service.upgrade().and_then(|it| look_into(&it.engine, Collector::ongoing_congestion));
            ongoing.unwrap_or_default()
        };
        let (index, statistics) = (storage.index_reader()?, storage.statistics.reader());
        let alerts = Alerts::start(setup, &storage.folder, index, statistics, congestion);
        alerts.map_err(invalid_input)?.map(|alerts| self.alerts.set(alerts));
        Ok(())
    }

    /// [`Self::serve`], with the URL in the log.
    pub fn serve_and_log(self: &Arc<Self>, report_address: Option<SocketAddr>) -> Result<()> {
        self.serve(report_address)?.inspect(|url| tracing::info!("serving {url}"));
        Ok(())
    }

    fn ledger(&self) -> Ledger {
        let mut ledger = self.engine.lock().ledger();
        if let Some(control) = self.control.get() {
            ledger.absorb(&control.peer_ledger());
            ledger.collector.get_or_insert_default().control_refused = control.connections_refused();
        }
        ledger.alerts = self.alerts.get().map(|alerts| alerts.ledger());
        self.storage().into_iter().fold(ledger, |ledger, storage| storage.complete(ledger))
    }

    /// Looks for new losses in it, dates them as gaps, and hands both to InfluxDB.
    fn record_ledger(&self) -> Ledger {
        let ledger = self.ledger();
        let peers = self.control.get().map(ControlServer::take_peer_status);
        let inherited = peers.as_ref().map(|peers| peers.inherited.clone()).unwrap_or_default();
        let losses = self.losses.lock().update(&ledger, &inherited);
        if let Some((storage, monitor)) = &self.history {
            let open_since = self
                .engine
                .lock()
                .collector()
                .map(|it| it.oldest_episode_start().unwrap_or(Timestamp::NEVER));
            monitor.record(&ledger, losses.clone(), peers, open_since, &storage.journal);
            storage.index.iter().for_each(|index| index.record_gaps(monitor.gaps()));
            storage.exporters.record_ledger(Timestamp::now(), &ledger, monitor.gaps());
            if let Some(alerts) = self.alerts.get() {
                let index = storage.index.as_ref().and_then(|index| index.failure());
                let faults = index.into_iter().chain(storage.fault()).collect();
                alerts.observe(Reading { time: Timestamp::now(), ledger: ledger.clone(), losses, faults });
            }
        }
        ledger
    }

    /// Delivers what it can, closes the journal, and returns the last ledger.
    pub fn stop(mut self: Arc<Self>) -> Ledger {
        if let Some(reader) = self.traffic_reader.lock().take() {
            reader.stop(STOP_TIMEOUT);
        }
        if let Some(storage) = self.storage() {
            let outcomes =
                [storage.exporters.flush(STOP_TIMEOUT).map_err(Into::into), storage.flush_archive()];
            outcomes.into_iter().filter_map(Result::err).for_each(|error| tracing::warn!("{error}"));
        }
        self.alerts.get().inspect(|alerts| alerts.stop());
        let ledger = self.record_ledger();
        // A request under way must not be the last to hold it, or the process would end before the close.
        while let Err(shared) = Arc::try_unwrap(self) {
            self = shared;
            std::thread::sleep(Duration::from_millis(1));
        }
        ledger
    }
}

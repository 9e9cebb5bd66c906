//! Alerts: from incidents, from objectives on the statistics, and about hopscope itself.
//!
//! One thread follows the index from a cursor, and has the [`Book`] decide what to send. Notices are saved together with
//! that cursor before any receiver gets them. So a kill loses none, and repeats at most one for each receiver.

mod alert;
mod book;
mod config;
mod formats;
mod health;
mod objectives;
mod outbox;
mod receiver;
mod silence;
mod store;
mod syslog;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use hopscope_index::stats::StatsReader;
use hopscope_index::{IndexError, IndexReader};
use hopscope_inventory::SharedInventory;
use hopscope_model::ledger::AlertsLedger;
use hopscope_model::{OngoingCongestion, Severity, Timestamp};
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

use self::alert::{Author, Notice, Status};
pub use self::book::Listed;
use self::book::{Book, Source};
pub use self::config::AlertsConfig;
use self::health::Health;
pub use self::health::Reading;
use self::outbox::Outbox;
pub use self::outbox::Standing;
use self::receiver::{Queues, Receiver};
use self::silence::MAX_SILENCES;
pub use self::silence::Silence;
use self::store::Store;
use crate::ExportError;

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// Congestion grows more severe with no event, so the collector is asked for it this often.
const ASK_EVERY: Duration = Duration::from_secs(1);
const INCIDENTS_AT_ONCE: usize = 256;
/// The state is saved, and the incidents that go on are looked up, this often. One may have been withdrawn.
const SWEEP_EVERY: Duration = Duration::from_secs(10);
/// How long a stop waits for deliveries under way. Those that take longer are repeated at the next start.
const STOP_GRACE: Duration = Duration::from_secs(1);

/// Who sends the alerts, and to whom.
pub struct Setup {
    pub config: AlertsConfig,
    pub collector: String,
    /// Where the console listens.
    pub console: SocketAddr,
    pub inventory: SharedInventory,
}

impl Setup {
    fn with_author<T>(&self, work: impl FnOnce(&Author) -> T) -> T {
        let host = self.console.ip().is_unspecified().then(syslog::host_name).flatten();
        let own = host.map_or(format!("http://{}", self.console), |host| {
            format!("http://{host}:{}", self.console.port())
        });
        let console_url = self.config.console_url.as_deref().unwrap_or(&own).trim_end_matches('/');
        work(&Author { inventory: &self.inventory.current(), console_url, now: Timestamp::now() })
    }

    /// Sends every receiver an alert and its end, whatever the rules say. Gives each one's name, and why it failed if it did.
    pub fn test(&self, severity: Severity) -> Result<Vec<(String, Option<String>)>, ExportError> {
        let summary = "This is a test of hopscope's alerts, and nothing is wrong".to_owned();
        let subject = self.with_author(|author| author.subject("test", severity, "", summary));
        let (id, time, labels) = (subject.id.clone(), subject.time, subject.alertmanager_labels(&subject.id));
        let firing = Notice { status: Status::Firing, id, time, incidents: 0, subject, labels };
        let notices = [firing.clone(), Notice { status: Status::Resolved, ..firing }];
        let test = |receiver: Receiver| {
            let send = |notice| {
                let ends = time + outbox::least_life(&self.config);
                receiver
                    .send(std::slice::from_ref(notice), &self.collector, ends)
                    .map_err(|failure| failure.cause)
            };
            (receiver.name.clone(), notices.iter().try_for_each(send).err())
        };
        Ok(Receiver::all(&self.config).map_err(ExportError::Setting)?.into_iter().map(test).collect())
    }
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    /// In the index's feed of incidents, once that has been read.
    cursor: Option<u64>,
    /// The position of the last notice.
    notices: i64,
    book: Book,
    health: Health,
    #[serde(default)]
    queues: Queues,
    /// There has been a start without a receiver, and the incidents since then are to page nobody.
    #[serde(default)]
    was_off: bool,
}

impl State {
    fn json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

pub struct Alerts {
    setup: Setup,
    /// That of `setup`, with the rules of the last reload.
    config: Mutex<Arc<AlertsConfig>>,
    /// Held while it is saved.
    state: Mutex<State>,
    store: Mutex<Store>,
    outboxes: Vec<Outbox>,
    /// For readers, who must not wait for the disk: the book's counts, and why the file cannot be written.
    published: Mutex<(AlertsLedger, Option<String>)>,
    is_stopping: Mutex<bool>,
    stopped: Condvar,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Alerts {
    /// `None` if no receiver is set. Any earlier state is then kept for a later start, since that may be a slip.
    pub fn start(
        setup: Setup,
        data_dir: &Path,
        index: IndexReader,
        statistics: StatsReader,
        congestion: impl Fn() -> Vec<OngoingCongestion> + Send + 'static,
    ) -> Result<Option<Arc<Self>>, ExportError> {
        let (store, mut receivers) =
            (Store::new(data_dir), Receiver::all(&setup.config).map_err(ExportError::Setting)?);
        let unusable = |cause| ExportError::Unusable(store.path.clone(), cause);
        if receivers.is_empty() {
            if let Ok(Some((state, _))) = store.load::<State>() {
                tracing::warn!("no receiver of alerts is set any more, so nobody is paged");
                if let Err(error) = store.save(&State { was_off: true, ..state }.json(), &[]) {
                    tracing::warn!("{} cannot be written: {error}", store.path.display());
                }
            }
            return Ok(None);
        }
        setup.config.check_places(&setup.inventory.current()).map_err(ExportError::Setting)?;
        let names = Vec::from_iter(receivers.iter().map(|receiver| receiver.name.as_str()));
        tracing::info!("sending alerts to {}", names.join(", "));
        let stored = store.load::<State>().map_err(|cause| unusable(std::io::Error::other(cause)))?;
        let is_first = stored.is_none();
        let (mut state, mut waiting) = stored.unwrap_or_default();
        if std::mem::take(&mut state.was_off) || is_first {
            state.cursor = index.incident_changes_end().ok();
            state.book.begin(Timestamp::now());
        }
        state.queues.assign(&mut receivers);
        state.book.keep_only(&Vec::from_iter(setup.config.channels()));
        let alerts = Arc::new(Self {
            config: Mutex::new(Arc::new(setup.config.clone())),
            setup,
            state: state.into(),
            store: store.into(),
            outboxes: receivers
                .into_iter()
                .map(|receiver| {
                    let own = waiting.remove(&receiver.queue).unwrap_or_default();
                    Outbox::new(receiver, own)
                })
                .collect(),
            published: Mutex::default(),
            is_stopping: false.into(),
            stopped: Condvar::new(),
            threads: Mutex::default(),
        });
        let _ = alerts.save(&alerts.state.lock());
        for at in 0..alerts.outboxes.len() {
            alerts.spawn("alert sender", move |alerts| alerts.deliver(&alerts.outboxes[at]))?;
        }
        alerts.spawn("alerts", move |alerts| alerts.follow(&index, congestion))?;
        // Also if there are none, which ends the alerts of those that have been removed.
        alerts.spawn("objectives", move |alerts| alerts.hold_to_objectives(&statistics))?;
        Ok(Some(alerts))
    }

    fn config(&self) -> Arc<AlertsConfig> {
        self.config.lock().clone()
    }

    /// The caller has checked them against the receivers of the start, and against the inventory.
    pub fn adopt_rules_of(&self, other: &AlertsConfig) {
        let config = AlertsConfig { rules: other.rules.clone(), ..self.setup.config.clone() };
        *self.config.lock() = Arc::new(config);
    }

    fn spawn(
        self: &Arc<Self>,
        name: &str,
        work: impl FnOnce(&Self) + Send + 'static,
    ) -> Result<(), ExportError> {
        let alerts = self.clone();
        let thread = thread::Builder::new().name(name.into()).spawn(move || work(&alerts));
        self.threads.lock().push(thread.map_err(ExportError::Thread)?);
        Ok(())
    }

    /// Returns whether to go on.
    fn rest(&self, length: Duration) -> bool {
        let mut is_stopping = self.is_stopping.lock();
        self.stopped.wait_while_for(&mut is_stopping, |it| !*it, length);
        !*is_stopping
    }

    fn deliver(&self, outbox: &Outbox) {
        let Receiver { queue, channel, .. } = &outbox.receiver;
        // A save reports the disk's trouble, and makes up for this.
        let acknowledge = |position| drop(self.store.lock().acknowledge(queue, position));
        let firing = || {
            let state = self.state.lock();
            outbox.is_empty().then(|| state.book.firing_for(*channel, Timestamp::now()))
        };
        outbox.deliver(&self.setup.config, &self.setup.collector, acknowledge, firing);
    }

    fn follow(&self, index: &IndexReader, congestion: impl Fn() -> Vec<OngoingCongestion>) {
        let (mut pause, mut swept, mut had_failed) = (Duration::ZERO, Instant::now(), false);
        let (mut ongoing, mut ask_at) = (Vec::new(), Instant::now());
        while self.rest(pause) {
            let is_sweep = swept.elapsed() >= SWEEP_EVERY;
            let began = Instant::now();
            let is_fresh = is_sweep || began >= ask_at;
            if is_fresh {
                ongoing = congestion();
            }
            let outcome = self.read_incidents(index, &ongoing, is_fresh, is_sweep);
            if is_fresh {
                // Many congested queues at once must not take a whole core.
                ask_at = began + ASK_EVERY.max(10 * began.elapsed());
            }
            if let (Err(error), false) = (&outcome, std::mem::replace(&mut had_failed, outcome.is_err())) {
                tracing::warn!("alerts wait for the index: {error}");
            }
            pause = if matches!(outcome, Ok(true)) { Duration::ZERO } else { LOOK_EVERY };

            let state = &mut *self.state.lock();
            let notices = self.setup.with_author(|author| state.book.decide(&self.config(), author));
            let must_save = is_sweep || !notices.is_empty();
            for (channel, notice) in notices {
                let notice = Arc::new(notice);
                state.notices += 1;
                let outboxes = self.outboxes.iter().filter(|outbox| outbox.receiver.channel == channel);
                outboxes.for_each(|outbox| outbox.push(state.notices, notice.clone()));
            }
            if must_save {
                let _ = self.save(state);
                self.outboxes.iter().for_each(|outbox| outbox.release(state.notices));
            }
            swept = if is_sweep { Instant::now() } else { swept };
            self.published.lock().0.clone_from(&state.book.counts);
        }
    }

    /// If `ongoing` is fresh, its incidents count as changed. Returns whether more may be waiting.
    fn read_incidents(
        &self,
        index: &IndexReader,
        ongoing: &[OngoingCongestion],
        is_fresh: bool,
        is_sweep: bool,
    ) -> Result<bool, IndexError> {
        let (names, cursor) = (self.setup.inventory.current(), self.state.lock().cursor);
        let mut changes = index.incident_changes(cursor.unwrap_or(0), INCIDENTS_AT_ONCE, ongoing, &*names)?;
        let has_more = changes.incidents.len() >= INCIDENTS_AT_ONCE / 2;
        let congested = if is_fresh { index.congested_incidents(ongoing, &*names)? } else { Vec::new() };
        let current: HashSet<_> = congested.iter().map(|incident| incident.id).collect();
        changes.incidents.extend(congested);
        if changes.incidents.is_empty() && !is_sweep {
            self.state.lock().cursor = Some(changes.next);
            return Ok(false);
        }
        let mut ids = self.state.lock().book.to_look_up(Some(&changes.incidents));
        ids.extend(is_sweep.then(|| self.state.lock().book.to_look_up(None)).into_iter().flatten());
        ids.retain(|id| !current.contains(id));
        ids.sort_unstable();
        ids.dedup();
        let looked_up = ids.into_iter().map(|id| Ok((id, index.incident(id, &*names)?)));
        let looked_up = looked_up.collect::<Result<Vec<_>, IndexError>>()?;
        let mut state = self.state.lock();
        self.setup
            .with_author(|author| state.book.observe(&changes.incidents, &looked_up, &self.config(), author));
        state.cursor = Some(changes.next);
        Ok(has_more)
    }

    /// On a thread of its own, since a large network's statistics take a while to read.
    fn hold_to_objectives(&self, statistics: &StatsReader) {
        let mut pause = Duration::ZERO;
        while self.rest(pause) {
            let (in_force, began) = (self.config(), Instant::now());
            let config: &AlertsConfig = &in_force;
            self.setup.with_author(|author| match objectives::check(statistics, config, author) {
                Ok(conditions) => {
                    self.state.lock().book.report(Source::Objective, conditions, config, author)
                }
                Err(error) => tracing::warn!("the objectives were not checked: {error}"),
            });
            let period: Duration = objectives::check_every(config).into();
            pause = period.max(10 * began.elapsed());
        }
    }

    fn save(&self, state: &State) -> Result<(), String> {
        let store = self.store.lock();
        let waiting =
            Vec::from_iter(self.outboxes.iter().map(|it| (it.receiver.queue.as_str(), it.waiting())));
        let saved = store.save(&state.json(), &waiting);
        let saved = saved.map_err(|error| format!("{} cannot be written: {error}", store.path.display()));
        self.published.lock().1 = saved.clone().err();
        saved
    }

    /// Takes a reading of the process, about once a second.
    pub fn observe(&self, reading: Reading) {
        let failing = self.receivers().into_iter().filter_map(|it| Some((it.name, it.error?))).collect();
        let in_force = self.config();
        let (config, State { book, health, .. }) = (&*in_force, &mut *self.state.lock());
        self.setup.with_author(|author| {
            book.report(Source::Health, health.check(reading, failing, config, author), config, author)
        });
        book.counts.senders_unwatched = health.unwatched;
    }

    pub fn list(&self) -> Vec<Listed> {
        self.state.lock().book.list()
    }

    pub fn receivers(&self) -> Vec<Standing> {
        self.outboxes.iter().map(Outbox::standing).collect()
    }

    pub fn silences(&self) -> Vec<Silence> {
        self.state.lock().book.silences.clone()
    }

    /// The error is the caller's fault. On a full disk the silence holds all the same, until a restart.
    pub fn add_silence(&self, silence: Silence) -> Result<Silence, String> {
        silence.check(Timestamp::now(), &self.setup.inventory.current())?;
        let mut state = self.state.lock();
        state.book.silences.retain(|other| other.name != silence.name);
        if state.book.silences.len() >= MAX_SILENCES {
            return Err(format!("there are {MAX_SILENCES} silences already"));
        }
        state.book.silences.push(silence.clone());
        let _ = self.save(&state);
        tracing::info!("added a silence: {}", serde_json::json!(silence));
        Ok(silence)
    }

    pub fn remove_silence(&self, name: &str) -> Option<Silence> {
        let mut state = self.state.lock();
        let silence = state.book.silences.extract_if(.., |silence| silence.name == name).next()?;
        let _ = self.save(&state);
        tracing::info!("ended the silence {name}");
        Some(silence)
    }

    pub fn ledger(&self) -> AlertsLedger {
        let mut ledger = self.published.lock().0.clone();
        self.outboxes.iter().for_each(|outbox| ledger.absorb(&outbox.counts()));
        ledger
    }

    /// For `/healthz`.
    pub fn warnings(&self) -> Vec<String> {
        let trouble = |Standing { name, lost, error, .. }| match (error, lost) {
            (Some(error), _) => Some(format!("alerts do not reach {name}: {error}")),
            (None, 0) => None,
            (None, lost) => Some(format!("{name} has refused or missed {lost} alerts since the start")),
        };
        self.receivers().into_iter().filter_map(trouble).chain(self.published.lock().1.clone()).collect()
    }

    /// Ends its threads. Open alerts stay open, and what waits is delivered after the next start.
    pub fn stop(&self) {
        *self.is_stopping.lock() = true;
        self.stopped.notify_all();
        self.outboxes.iter().for_each(Outbox::stop);
        let began = Instant::now();
        while began.elapsed() < STOP_GRACE && !self.threads.lock().iter().all(JoinHandle::is_finished) {
            thread::sleep(STOP_GRACE / 100);
        }
        if let Err(error) = self.save(&self.state.lock()) {
            tracing::warn!("{error}");
        }
    }
}

//! Watches the ledger for losses, and keeps the periods in which they happened from one run to the next.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use hopscope_events::ledger::{Gap, GapLog, Ledger};
use hopscope_events::{ClockWatch, EventQuery, Timestamp};
use hopscope_exporters::Exporters;
use hopscope_net::Attendance;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
const GAPS_FILE: &str = "gaps.json";
const HEARTBEAT_FILE: &str = "heartbeat.json";

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    contents: T,
}

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    gaps: GapLog,
}

/// Tells the next run when this one ended, however it ends.
#[derive(Serialize, Deserialize)]
struct Heartbeat {
    alive: Timestamp,
    journal_end: u64,
}

pub struct Gaps {
    folder: PathBuf,
    stored: Stored,
    is_saved: bool,
    clock: ClockWatch,
    /// `None` until the first look, which only learns where the counts stand.
    last_look: Option<Timestamp>,
    counted: BTreeMap<(String, &'static str), u64>,
    /// The journal and the sinks lose events well after they begin to fail, and lose the oldest.
    failing_since: BTreeMap<String, Timestamp>,
    departures: [u64; 2],
}

impl Gaps {
    /// Before anything is added to the journal.
    pub fn resume(folder: &Path, exporters: &Exporters) -> Self {
        let mut gaps = Self {
            folder: folder.into(),
            stored: load(&folder.join(GAPS_FILE)).unwrap_or_default(),
            is_saved: true,
            clock: ClockWatch::default(),
            last_look: None,
            counted: BTreeMap::new(),
            failing_since: BTreeMap::new(),
            departures: [0; 2],
        };
        let Some(Heartbeat { alive, journal_end }) = load(&folder.join(HEARTBEAT_FILE)) else { return gaps };
        let (now, _) = gaps.clock.read();
        gaps.add(alive, now, "collector", "down", None);
        // SQLite drops the damaged end of its log without a word.
        if let lost @ 1.. = journal_end.saturating_sub(exporters.journal_end()) {
            exporters.report_journal_damage(format!(
                "the journal lacks the last {lost} events of the run before: it was damaged or removed, or the power failed"
            ));
            let newest = exporters.reader().page(&EventQuery::default(), 1, None).ok();
            let since = newest.and_then(|page| Some(page.items.first()?.time));
            gaps.add(since.unwrap_or(alive), alive, "journal", "damaged", Some(lost));
        }
        gaps
    }

    pub fn all(&self) -> Vec<Gap> {
        self.stored.gaps.0.clone()
    }

    pub fn add(&mut self, start: Timestamp, end: Timestamp, stage: &str, cause: &str, count: Option<u64>) {
        self.stored.gaps.add(Gap {
            start: start.min(end),
            end,
            stage: stage.into(),
            cause: cause.into(),
            count,
        });
        self.is_saved = false;
    }

    /// Lays what was lost since the last look to the time between. `peers` must be read after `ledger`.
    pub fn look(&mut self, ledger: &Ledger, peers: Option<Attendance>, exporters: &Exporters) {
        let (now, step) = self.clock.read();
        let last_look = self.last_look.replace(now);
        let since = last_look.map(|last| step.map_or(last, |step| step.carry(last)));
        if let Some(step) = step {
            tracing::warn!("the clock was stepped from {} to {}", step.from, step.to);
            self.failing_since.values_mut().for_each(|began| *began = step.carry(*began));
            self.add(since.unwrap_or(now), now, "collector", "clock_step", None);
        }

        let inherited = peers.as_ref().map(|peers| peers.inherited.losses()).unwrap_or_default();
        for (stage, cause, total) in ledger.losses() {
            let earlier = inherited.iter().find(|loss| (loss.0, loss.1) == (stage, cause));
            let total = total.saturating_sub(earlier.map_or(0, |loss| loss.2));
            let counted = self.counted.entry((stage.into(), cause)).or_default();
            let lost = total.saturating_sub(*counted);
            *counted += lost;
            if let Some(since) = since.filter(|_| lost > 0) {
                let since = self.failing_since.get(stage).copied().unwrap_or(since);
                self.add(since, now, stage, cause, Some(lost));
            }
        }

        let failing_sinks = ledger.sinks.iter().filter(|(_, sink)| sink.error.is_some());
        let failing = failing_sinks.map(|(name, _)| name.clone());
        self.failing_since = (failing.chain(exporters.journal_error().map(|_| "journal".into())))
            .map(|stage| {
                let began = self.failing_since.get(&stage).copied().or(since).unwrap_or(now);
                (stage, began)
            })
            .collect();

        if let Some((since, peers)) = since.zip(peers) {
            // A switch that reports for itself never connects, so only a reporter that has left is missed.
            let is_absent = [peers.connected[0] == 0 && peers.departures[0] > 0, peers.connected[1] == 0];
            for (role, stage) in ["reporter", "translator"].into_iter().enumerate() {
                if is_absent[role] || peers.departures[role] > self.departures[role] {
                    self.add(since, now, stage, "disconnected", None);
                }
            }
            self.departures = peers.departures;
        }

        self.is_saved = self.is_saved || save(&self.folder.join(GAPS_FILE), &self.stored);
        save(
            &self.folder.join(HEARTBEAT_FILE),
            Heartbeat { alive: now, journal_end: exporters.journal_end() },
        );
    }
}

/// `None` if there is no such file that this version can read.
fn load<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let read = || -> std::io::Result<T> {
        let Versioned { version, contents } = serde_json::from_slice(&std::fs::read(path)?)?;
        (version == VERSION)
            .then_some(contents)
            .ok_or(std::io::Error::other(format!("it has version {version}")))
    };
    match read() {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        outcome => {
            outcome.inspect_err(|error| tracing::warn!("{} is begun anew: {error}", path.display())).ok()
        }
    }
}

/// Returns whether it was saved. A full disk is for the journal to report.
fn save(path: &Path, contents: impl Serialize) -> bool {
    let write = || {
        let unfinished = path.with_extension("unfinished");
        std::fs::write(&unfinished, serde_json::to_vec(&Versioned { version: VERSION, contents })?)?;
        std::fs::rename(unfinished, path)
    };
    write().inspect_err(|error| tracing::debug!("cannot write {}: {error}", path.display())).is_ok()
}

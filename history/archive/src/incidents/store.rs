//! Writes each freeze's recordings, from however many reporters, into one file.

use std::collections::VecDeque;
use std::io::BufWriter;
use std::path::PathBuf;
use std::time::Duration;

use hopscope_model::Event;
use hopscope_model::ledger::ArchiveLedger;
use hopscope_wire::orders::{Freeze, RecordedReport, Recording};
use parking_lot::{Condvar, Mutex, MutexGuard};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::causes::{Cause, Causes};
use super::pcapng::{self, Description};
use crate::file_index::{self, FileIndex, IndexedFile, Usage};
use crate::{ArchiveError, RecorderConfig};

/// Recordings that wait for the disk may take this much memory.
const MAX_WAITING_BYTES: usize = 512 << 20;
/// No reporter's recording is added to a file that has reached this size.
const MAX_FILE_BYTES: u64 = 512 << 20;

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(tag = "type", rename = "incident_file")]
#[schemars(rename = "IncidentFile")]
pub struct IncidentFile {
    pub name: String,
    #[serde(skip)]
    pub path: PathBuf,
    pub bytes: u64,
    #[serde(flatten)]
    pub description: Description,
}

#[derive(Clone)]
struct Job {
    cause: Cause,
    recording: Recording,
    reading: Value,
}

#[derive(Default)]
struct State {
    causes: Causes,
    /// The first may be being written.
    jobs: VecDeque<Job>,
    file_index: FileIndex<Description>,
    counts: ArchiveLedger,
    is_stopping: bool,
    error: Option<String>,
}

type Settings = Box<dyn Fn(&Event) -> Value + Send>;

pub struct IncidentStore {
    folder: PathBuf,
    /// `None` if no freeze is to be ordered.
    config: Option<RecorderConfig>,
    pub settings: Mutex<Settings>,
    state: Mutex<State>,
    changed: Condvar,
}

impl IncidentStore {
    pub fn open(folder: PathBuf, config: &RecorderConfig, records: bool) -> Result<Self, ArchiveError> {
        let file_index = FileIndex::open(&folder, "pcapng", (config.max_mib, config.max_age), |path| {
            let description = Description::of_file(path)?.ok_or("it is not an incident file")?;
            Ok(Description { settings: Value::Null, ..description })
        })?;
        let (config, state) = (records.then(|| config.clone()), State { file_index, ..State::default() });
        let settings: Settings = Box::new(|_| Value::Null);
        Ok(Self { folder, config, settings: settings.into(), state: state.into(), changed: Condvar::new() })
    }

    /// Returns whether there is a new freeze.
    pub fn observe(&self, events: &[Event]) -> bool {
        let Some(config) = &self.config else { return false };
        let State { causes, counts, .. } = &mut *self.state.lock();
        events.iter().filter(|event| causes.observe(event, config, counts)).count() > 0
    }

    pub fn usage(&self) -> Usage {
        self.state.lock().file_index.usage()
    }

    pub fn freezes(&self) -> Vec<Freeze> {
        self.state.lock().causes.latest.into_iter().flatten().collect()
    }

    pub fn submit_recording(&self, recording: Recording, reading: Value) {
        let mut state = self.state.lock();
        let waiting: usize = state.jobs.iter().map(|job| job.recording.bytes()).sum();
        match state.causes.recent.iter().find(|cause| cause.freeze.id == recording.freeze).cloned() {
            Some(cause) if waiting < MAX_WAITING_BYTES => {
                state.jobs.push_back(Job { cause, recording, reading })
            }
            _ => state.counts.recordings_failed += 1,
        }
        self.changed.notify_all();
    }

    pub fn write_until_stopped(&self) {
        let mut state = self.state.lock();
        loop {
            let outdated = state.file_index.take_outdated();
            MutexGuard::unlocked(&mut state, || file_index::remove(outdated));
            let Some(job) = state.jobs.front().cloned() else {
                if state.is_stopping {
                    return;
                }
                self.changed.wait_for(&mut state, Duration::from_secs(1));
                continue;
            };
            let written = MutexGuard::unlocked(&mut state, || self.write(job));
            state.error =
                written.as_ref().err().map(|error| format!("an incident file was not written: {error}"));
            match written {
                Ok(file) => {
                    tracing::info!("recorded {} reports in {}", file.contents.reports, file.path.display());
                    state.counts.recordings_written += 1;
                    state.file_index.add(file);
                }
                Err(error) => {
                    tracing::error!("cannot write an incident file: {error}");
                    state.counts.recordings_failed += 1;
                }
            }
            state.jobs.pop_front();
            self.changed.notify_all();
        }
    }

    fn write(
        &self,
        Job { cause, recording, reading }: Job,
    ) -> Result<IndexedFile<Description>, ArchiveError> {
        let Freeze { time, since, until, .. } = cause.freeze;
        let path =
            self.folder.join(format!("{}-{}.pcapng", time.to_string().replace([':', '-'], ""), cause.name));
        // What other reporters have handed in, if this run has written the file.
        let known =
            self.state.lock().file_index.files.iter().find(|file| file.path == path).map(|file| file.bytes);
        let is_ours =
            self.state.lock().causes.recent.iter().any(|it| it.freeze == cause.freeze && it.has_file);
        let mut blocks = match known.filter(|_| is_ours) {
            Some(MAX_FILE_BYTES..) => {
                return Err(ArchiveError::new(&path, "it is too large for another reporter's part"));
            }
            Some(_) => std::fs::read(&path).map_err(|cause| ArchiveError::new(&path, cause))?,
            None => Vec::new(),
        };
        for chunk in recording.chunks() {
            RecordedReport::all_in(&chunk)
                .filter(|it| (since..=until).contains(&it.time))
                .for_each(|it| pcapng::append_report(&mut blocks, it));
        }
        let mut packets: Vec<_> = pcapng::packet_blocks(&blocks).collect();
        // One reporter's stay in the order in which they were taken, which is what its events follow.
        if is_ours {
            packets.sort_by_key(|(time, _)| *time);
        }
        let mut settings = self.settings.lock()(&cause.event);
        settings["reporter"] = reading;
        let description = Description {
            hopscope_incident: pcapng::FORMAT,
            cause: cause.name.to_owned(),
            time,
            first: packets.first().map_or(time, |(time, _)| *time),
            last: packets.last().map_or(time, |(time, _)| *time),
            reports: packets.len() as u64,
            event: serde_json::to_value(&cause.event).unwrap_or_default(),
            settings,
        };
        let file = IndexedFile::write(path, |out| {
            pcapng::write(&mut BufWriter::with_capacity(1 << 20, out), &description, &packets)?;
            Ok(Description { settings: Value::Null, ..description })
        })?;
        self.state.lock().causes.recent.iter_mut().for_each(|it| it.has_file |= it.freeze == cause.freeze);
        Ok(file)
    }

    /// The newest first.
    pub fn files(&self) -> Vec<IncidentFile> {
        let listed = |file: &IndexedFile<Description>| IncidentFile {
            name: file.path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            path: file.path.clone(),
            bytes: file.bytes,
            description: file.contents.clone(),
        };
        self.state.lock().file_index.files.iter().rev().map(|file| listed(file)).collect()
    }

    pub fn flush(&self) {
        self.changed.wait_while(&mut self.state.lock(), |state| !state.jobs.is_empty());
    }

    pub fn stop(&self) {
        self.state.lock().is_stopping = true;
        self.changed.notify_all();
    }

    pub fn unreadable(&self) -> Vec<PathBuf> {
        self.state.lock().file_index.unreadable()
    }

    pub fn error(&self) -> Option<String> {
        self.state.lock().error.clone()
    }

    pub fn ledger(&self) -> ArchiveLedger {
        let state = self.state.lock();
        ArchiveLedger {
            incident_bytes: state.file_index.bytes,
            files_retired: state.file_index.retired,
            ..state.counts.clone()
        }
    }
}

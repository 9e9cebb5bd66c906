//! Both stores, the threads that write for them, and the orders for reporters.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, JoinHandle};

use hopscope_model::ledger::ArchiveLedger;
use hopscope_model::{Event, Timestamp};
use hopscope_wire::orders::{Orders, Recording, Watch};
use serde_json::Value;

use crate::file_index::{Usage, remove_drafts};
use crate::incidents::IncidentStore;
use crate::packets::Spool;
use crate::watches::Watches;
use crate::{ArchiveError, IncidentFile, PacketSink, PacketStore, RecorderConfig, WatchConfig, WatchError};

pub struct ArchiveSettings<'a> {
    pub watch: &'a WatchConfig,
    pub recorder: &'a RecorderConfig,
    /// Whether reporters are told to freeze.
    pub records: bool,
    pub sink: Option<Arc<dyn PacketSink>>,
}

/// Dropping it writes what is still in memory.
pub struct Archive {
    pub packets: Arc<PacketStore>,
    incidents: Arc<IncidentStore>,
    watches: Watches,
    packets_unsaved_since: Option<Timestamp>,
    /// Rises whenever the orders change.
    revision: AtomicU64,
    writers: Vec<JoinHandle<()>>,
}

impl Archive {
    /// The journal's lock on the folder must be held. It needs no room on the disk.
    pub fn open(folder: &Path, settings: ArchiveSettings<'_>) -> Result<Self, ArchiveError> {
        let ArchiveSettings { watch, recorder, records, sink } = settings;
        let watches =
            Watches::open(folder, watch.watches().map_err(|cause| ArchiveError::new(folder, cause))?);
        ["packets", "incidents"].into_iter().for_each(|name| remove_drafts(&folder.join(name)));
        let (spool, packets_unsaved_since) = Spool::recover(folder.join("spool"), &folder.join("packets"));
        let packets = Arc::new(PacketStore::open(folder.join("packets"), watch, sink)?);
        let incidents = Arc::new(IncidentStore::open(folder.join("incidents"), recorder, records)?);
        let mut archive = Self {
            packets,
            incidents,
            watches,
            packets_unsaved_since,
            revision: AtomicU64::new(1),
            writers: Vec::new(),
        };
        let (packets, incidents) = (archive.packets.clone(), archive.incidents.clone());
        let writers: [(_, Box<dyn FnOnce() + Send>); 2] = [
            ("packets", Box::new(move || packets.write_until_stopped(spool))),
            ("incidents", Box::new(move || incidents.write_until_stopped())),
        ];
        for (name, writer) in writers {
            let thread = thread::Builder::new().name(name.into()).spawn(writer);
            archive.writers.push(thread.map_err(|cause| ArchiveError::new(folder, cause))?);
        }
        Ok(archive)
    }

    pub fn watches(&self) -> Vec<Watch> {
        self.watches.all()
    }

    /// It replaces one of the same name, and is on disk when this returns.
    pub fn add_watch(&self, watch: Watch) -> Result<Watch, WatchError> {
        let outcome = self.watches.add(watch);
        self.revision.fetch_add(1, Ordering::Release);
        outcome
    }

    pub fn remove_watch(&self, name: &str) -> Result<Watch, WatchError> {
        let outcome = self.watches.remove(name);
        self.revision.fetch_add(1, Ordering::Release);
        outcome
    }

    /// Since when the last run held packets that it never saved, if it was killed with any.
    pub fn packets_unsaved_since(&self) -> Option<Timestamp> {
        self.packets_unsaved_since
    }

    /// Looks for a cause to freeze the recorders.
    pub fn observe(&self, events: &[Event]) {
        if self.incidents.observe(events) {
            self.revision.fetch_add(1, Ordering::Release);
        }
    }

    /// The orders, if they have changed since `known`, which starts at 0.
    pub fn orders_since(&self, known: &mut u64) -> Option<Orders> {
        let revision = self.revision.load(Ordering::Acquire);
        (std::mem::replace(known, revision) != revision)
            .then(|| Orders { watches: self.watches(), freezes: self.incidents.freezes() })
    }

    /// `settings` gives what a later incident file needs in order to be read as it was here, given its cause.
    pub fn carry_settings(&self, settings: impl Fn(&Event) -> Value + Send + 'static) {
        *self.incidents.settings.lock() = Box::new(settings);
    }

    /// `reading` is the `[reporter]` settings by which its reports are read.
    pub fn submit_recording(&self, recording: Recording, reading: Value) {
        self.incidents.submit_recording(recording, reading);
    }

    /// The newest first.
    pub fn incident_files(&self) -> Vec<IncidentFile> {
        self.incidents.files()
    }

    /// Of the packet files, and of the incident files.
    pub fn usage(&self) -> [Usage; 2] {
        [self.packets.usage(), self.incidents.usage()]
    }

    /// Waits until all that was handed in is in files.
    pub fn flush(&self) {
        self.packets.flush();
        self.incidents.flush();
    }

    /// Why the last file of either kind could not be written.
    pub fn errors(&self) -> Vec<String> {
        [self.packets.error(), self.incidents.error()].into_iter().flatten().collect()
    }

    /// Names the first of the files that cannot be read.
    pub fn unreadable_files(&self) -> Option<String> {
        let files = self.unreadable();
        let others = if files.len() > 1 { format!(", and {} more", files.len() - 1) } else { String::new() };
        Some(format!("a file cannot be read in full: {}{others}", files.first()?.display()))
    }

    fn unreadable(&self) -> Vec<PathBuf> {
        [Vec::from_iter(self.watches.unreadable()), self.packets.unreadable(), self.incidents.unreadable()]
            .concat()
    }

    /// `None` while it has nothing to tell.
    pub fn ledger(&self) -> Option<ArchiveLedger> {
        let mut ledger = self.packets.ledger();
        ledger.absorb(&self.incidents.ledger());
        ledger.files_unreadable = self.unreadable().len() as u64;
        Some(ledger).filter(|ledger| *ledger != ArchiveLedger::default())
    }
}

/// The files of another process's archive, or of a backup.
pub struct StoredFiles {
    pub packets: PacketStore,
    pub incident_files: Vec<IncidentFile>,
    /// As [`Archive::usage`].
    pub usage: [Usage; 2],
}

impl StoredFiles {
    /// Nothing in the folder changes.
    pub fn open(folder: &Path) -> Result<Self, ArchiveError> {
        let packets = PacketStore::open(folder.join("packets"), &WatchConfig::default(), None)?;
        packets.add_spooled(folder.join("spool"))?;
        let incidents = IncidentStore::open(folder.join("incidents"), &RecorderConfig::default(), false)?;
        Ok(Self { usage: [packets.usage(), incidents.usage()], incident_files: incidents.files(), packets })
    }
}

impl Drop for Archive {
    fn drop(&mut self) {
        self.packets.stop();
        self.incidents.stop();
        self.writers.drain(..).for_each(|writer| drop(writer.join()));
    }
}

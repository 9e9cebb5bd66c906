//! The data folder, and the journal, the index, the archive and the exporters that work from it.

use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hopscope_archive::{Archive, ArchiveSettings, Heartbeat, make_private};
use hopscope_detect::DetectConfig;
use hopscope_exporters::{Exporters, PacketExport};
use hopscope_index::stats::StatsStore;
use hopscope_index::{Index, IndexReader, IndexSettings};
use hopscope_inventory::SharedInventory;
use hopscope_journal::{Journal, JournalConfig};
use hopscope_model::ledger::{Ledger, SinkLedger};
use tempfile::TempDir;

use hopscope_settings::Config;
use hopscope_settings::{incident_settings, invalid_input};

/// How long a replay waits for a sink that takes nothing, unless it is told otherwise.
const SINK_TIMEOUT: Duration = Duration::from_secs(15);

/// How the events reach the index, if there is one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Indexing {
    None,
    /// The input waits for the index.
    Replay,
    Live,
}

pub struct Storage {
    pub folder: PathBuf,
    pub inventory: SharedInventory,
    pub archive: Arc<Archive>,
    pub packet_export: Arc<PacketExport>,
    pub exporters: Exporters,
    pub statistics: Arc<StatsStore>,
    pub index: Option<Arc<Index>>,
    pub journal: Arc<Journal>,
    /// Dropped, and so removed, after the journal.
    _scratch: Option<TempDir>,
}

impl Storage {
    /// With no folder, the journal is temporary.
    pub(crate) fn open(config: &Config, folder: Option<&Path>, indexing: Indexing) -> Result<Self> {
        let make_scratch = || {
            tempfile::Builder::new()
                .prefix("hopscope-")
                .permissions(Permissions::from_mode(0o700))
                .tempdir()
                .context("cannot make a temporary folder; give --data-dir")
        };
        let inventory = config.inventory()?.clone();
        if let Some(folder) = folder {
            hopscope_index::check_finished(folder).map_err(invalid_input)?;
            make_private(folder);
            Heartbeat::resume_retention(folder);
        }
        let (is_temporary, is_indexed) = (folder.is_none(), indexing != Indexing::None);
        let journal = JournalConfig { is_temporary, is_indexed, ..config.journal.clone() };
        let scratch = folder.is_none().then(make_scratch).transpose()?;
        let folder = folder.or(scratch.as_ref().map(TempDir::path)).context("no data folder")?;
        let journal = Arc::new(Journal::open(folder, &journal).map_err(invalid_input)?);
        let statistics = StatsStore::open(folder, &config.history, is_temporary);
        let statistics = Arc::new(statistics.map_err(invalid_input)?);
        if indexing == Indexing::Replay {
            journal.hold_for_cursors(SINK_TIMEOUT);
        }
        let (periods, is_live) = (config.periods()?, indexing == Indexing::Live);
        let settings = IndexSettings { config: &config.history, periods, is_live, is_temporary };
        let index = is_indexed
            .then(|| Index::start(folder, &journal, settings).map(Arc::new))
            .transpose()
            .map_err(invalid_input)?;
        let Config { collector, watch, recorder, influx, kafka, .. } = config;
        let mut exporters = Exporters::start(&journal, folder, &collector.name, influx, kafka, &inventory)
            .map_err(invalid_input)?;
        exporters.follow(&statistics, folder, influx).map_err(invalid_input)?;
        let packet_export = PacketExport::start(
            &collector.name,
            watch.influx.then_some(influx),
            watch.kafka.then_some(kafka),
        );
        let packet_export = Arc::new(packet_export.map_err(invalid_input)?);
        let settings = ArchiveSettings {
            watch,
            recorder,
            records: recorder.enabled == Some(true),
            sink: (watch.influx || watch.kafka).then(|| packet_export.clone() as _),
        };
        let archive = Arc::new(Archive::open(folder, settings).map_err(invalid_input)?);
        if scratch.is_none() {
            tracing::info!("keeping the journal in {}", std::path::absolute(folder)?.display());
        }
        let storage = Self {
            folder: folder.into(),
            inventory,
            archive,
            packet_export,
            exporters,
            statistics,
            index,
            journal,
            _scratch: scratch,
        };
        storage.note_thresholds(&config.detect);
        Ok(storage)
    }

    /// Later incident files carry them.
    pub(crate) fn note_thresholds(&self, detect: &DetectConfig) {
        let (detect, inventory) = (detect.clone(), self.inventory.clone());
        self.archive.carry_settings(move |cause| incident_settings(&detect, &inventory.current(), cause));
    }

    /// What keeps the process from doing its job.
    pub fn fault(&self) -> Option<String> {
        self.journal.error().map(|error| format!("the journal is failing: {error}"))
    }

    /// What is wrong with the sinks and the files.
    pub fn warnings(&self) -> Vec<String> {
        let sinks = self.exporters.ledger().into_iter().flat_map(|(name, SinkLedger { counts, error, .. })| {
            let refused = self.folder.join("refused");
            let see = if counts.batches_set_aside > 0 { format!("; see {}", refused.display()) } else { String::new() };
            let trouble = match (error, counts.events_refused + counts.events_missed) {
                (Some(error), _) => Some(format!("{name} is failing: {error}")),
                (None, 0) => None,
                (None, lost) => Some(format!("{name} has refused or missed {lost} events since the start{see}")),
            };
            let discarded = (counts.batches_discarded > 0).then(|| {
                format!(
                    "{name} batches_discarded is at {}: files were removed from {} to make room, and what they held is lost",
                    counts.batches_discarded,
                    refused.display()
                )
            });
            trouble.into_iter().chain(discarded)
        });
        let files = self.archive.errors().into_iter().chain(self.archive.unreadable_files());
        let index = self.index.iter().flat_map(|index| index.warnings());
        sinks
            .chain(self.journal.damage())
            .chain(index)
            .chain(files)
            .chain(self.inventory.refusal())
            .chain(self.statistics.warnings())
            .collect()
    }

    /// Waits until all that was submitted to a storage without sinks can be read.
    pub fn flush(&self) -> Result<()> {
        self.journal.flush()?;
        self.finish_index()?;
        self.flush_archive()
    }

    /// Waits until the journal and the index have done their work on the events so far.
    pub fn catch_up(&self) -> Result<()> {
        self.journal.flush()?;
        self.index.iter().for_each(|index| index.catch_up());
        Ok(())
    }

    /// At the end of a capture.
    pub fn finish_index(&self) -> Result<()> {
        Ok(self.index.iter().try_for_each(|index| index.finish())?)
    }

    pub fn index_reader(&self) -> Result<IndexReader> {
        Ok(self.index.as_ref().context("this pipeline keeps no index")?.reader())
    }

    /// Fails if any packet, recording or batch of statistics since the start did not get where it should.
    pub fn flush_archive(&self) -> Result<()> {
        self.archive.flush();
        let ledger = self.archive.ledger().unwrap_or_default();
        let mut problems = self.archive.errors();
        problems.extend(self.statistics.flush().err().map(|error| error.to_string()));
        for (count, what) in [
            (ledger.packets_failed, "packets were not written"),
            (ledger.packets_untracked, "packets were of more flows than watch.max_flows"),
            (ledger.packets_not_exported.values().sum(), "packets did not reach InfluxDB or Kafka"),
            (ledger.recordings_failed, "recordings were not written"),
        ] {
            problems.extend((count > 0).then(|| format!("{count} {what}")));
        }
        anyhow::ensure!(problems.is_empty(), "{}", problems.join("; "));
        Ok(())
    }

    /// Adds the journal's and the sinks' accounts.
    pub fn complete(&self, ledger: Ledger) -> Ledger {
        let (journal, sinks) = (self.journal.ledger(), self.exporters.ledger());
        let stats_store = Some(self.statistics.ledger());
        let index = self.index.as_ref().map(|index| index.ledger());
        Ledger { journal: Some(journal), index, stats_store, archive: self.archive.ledger(), sinks, ..ledger }
    }
}

/// A file that the user named for a command to write.
pub fn create_output(path: &Path) -> Result<File> {
    File::create(path).map_err(|error| invalid_input(format!("cannot write {}: {error}", path.display())))
}

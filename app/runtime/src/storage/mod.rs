//! The data folder, and the exporters and the archive that work from it.

mod permissions;

use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use hopscope_archive::{Archive, ArchiveSettings, Forward};
use hopscope_exporters::{Exporters, JournalConfig, PacketExport};
use hopscope_model::Packet;
use hopscope_model::ledger::{ArchiveLedger, Ledger, SinkLedger};
use tempfile::TempDir;

use hopscope_settings::Config;
use hopscope_settings::invalid_input;

use self::permissions::make_private;

struct ToSinks(Arc<PacketExport>);

impl Forward for ToSinks {
    fn send(&self, packets: &[Packet]) {
        self.0.send(packets);
    }

    fn flush(&self) {
        self.0.flush();
    }

    fn ledger(&self) -> ArchiveLedger {
        self.0.ledger()
    }
}

pub struct Storage {
    pub folder: PathBuf,
    pub archive: Arc<Archive>,
    pub packet_export: Arc<PacketExport>,
    pub exporters: Arc<Exporters>,
    /// Dropped, and so removed, after the exporters.
    _scratch: Option<TempDir>,
}

impl Storage {
    /// With no folder, the journal is temporary.
    pub(crate) fn open(config: &Config, folder: Option<&Path>) -> Result<Self> {
        let make_scratch = || {
            tempfile::Builder::new()
                .prefix("hopscope-")
                .permissions(Permissions::from_mode(0o700))
                .tempdir()
                .context("cannot make a temporary folder; give --data-dir")
        };
        folder.inspect(|folder| make_private(folder));
        let journal = JournalConfig { is_temporary: folder.is_none(), ..config.journal.clone() };
        let scratch = folder.is_none().then(make_scratch).transpose()?;
        let folder = folder.or(scratch.as_ref().map(TempDir::path)).context("no data folder")?;
        let exporters =
            Exporters::start(folder, &config.collector.name, &journal, &config.influx, &config.kafka);
        let (exporters, Config { watch, recorder, influx, kafka, .. }) =
            (Arc::new(exporters.map_err(invalid_input)?), config);
        let packet_export = PacketExport::start(
            &config.collector.name,
            watch.influx.then_some(influx),
            watch.kafka.then_some(kafka),
        );
        let packet_export = Arc::new(packet_export.map_err(invalid_input)?);
        let settings = ArchiveSettings {
            watch,
            recorder,
            records: recorder.enabled == Some(true),
            settings: config.incident_settings(),
            forward: (watch.influx || watch.kafka).then(|| Box::new(ToSinks(packet_export.clone())) as _),
        };
        let archive = Arc::new(Archive::open(folder, settings).map_err(invalid_input)?);
        if scratch.is_none() {
            tracing::info!("keeping the journal in {}", std::path::absolute(folder)?.display());
        }
        Ok(Self { folder: folder.into(), archive, packet_export, exporters, _scratch: scratch })
    }

    /// What keeps the process from doing its job.
    pub fn fault(&self) -> Option<String> {
        self.exporters.journal_error().map(|error| format!("the journal is failing: {error}"))
    }

    /// What is wrong with the sinks and the files.
    pub fn warnings(&self) -> Vec<String> {
        let sinks =
            self.exporters.ledger().1.into_iter().filter_map(|(name, SinkLedger { counts, error })| {
                match (error, counts.events_refused + counts.events_missed) {
                    (Some(error), _) => Some(format!("{name} is failing: {error}")),
                    (None, 0) => None,
                    (None, lost) if counts.batches_set_aside > 0 => Some(format!(
                        "{name} has refused or missed {lost} events since the start; see {}",
                        self.folder.join("refused").display()
                    )),
                    (None, lost) => {
                        Some(format!("{name} has refused or missed {lost} events since the start"))
                    }
                }
            });
        let files = self.archive.errors().into_iter().chain(self.archive.unreadable_files());
        sinks.chain(self.exporters.journal_damage()).chain(files).collect()
    }

    /// Waits until all that was submitted to a storage without sinks can be read.
    pub fn settle(&self) -> Result<()> {
        self.exporters.flush(std::time::Duration::ZERO)?;
        self.flush_archive()
    }

    /// Fails if any packet or recording since the start did not get where it should.
    pub fn flush_archive(&self) -> Result<()> {
        self.archive.flush();
        let ledger = self.archive.ledger().unwrap_or_default();
        let mut problems = self.archive.errors();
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
        let (journal, sinks) = self.exporters.ledger();
        Ledger { journal: Some(journal), archive: self.archive.ledger(), sinks, ..ledger }
    }
}

/// A file that the user named for a command to write.
pub fn create_output(path: &Path) -> Result<File> {
    File::create(path).map_err(|error| invalid_input(format!("cannot write {}: {error}", path.display())))
}

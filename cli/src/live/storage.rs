//! The data folder, and the exporters that work from it.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use hopscope_events::ledger::Ledger;
use hopscope_exporters::Exporters;
use tempfile::TempDir;

use crate::config::Config;
use crate::failure::unusable;

pub struct Storage {
    pub exporters: Arc<Exporters>,
    /// Dropped, and so removed, after the exporters.
    _scratch: Option<TempDir>,
}

impl Storage {
    /// With no folder, the journal is temporary.
    pub fn open(config: &Config, folder: Option<&Path>) -> Result<Self> {
        let make_scratch = || {
            tempfile::Builder::new()
                .prefix("hopscope-")
                .tempdir()
                .context("cannot make a temporary folder; give --data-dir")
        };
        let scratch = folder.is_none().then(make_scratch).transpose()?;
        let folder = folder.or(scratch.as_ref().map(TempDir::path)).context("no data folder")?;
        let exporters =
            Exporters::start(folder, &config.collector.name, &config.journal, &config.influx, &config.kafka);
        Ok(Self { exporters: Arc::new(exporters.map_err(unusable)?), _scratch: scratch })
    }

    /// For a process that keeps its events from one run to the next.
    pub fn open_lasting(config: &Config) -> Result<Self> {
        let folder = config.data_dir.as_deref().unwrap_or(Path::new("hopscope-data"));
        let storage = Self::open(config, Some(folder))?;
        tracing::info!("keeping the journal in {}", std::path::absolute(folder)?.display());
        Ok(storage)
    }

    /// Adds the journal's and the sinks' accounts.
    pub fn complete(&self, ledger: Ledger) -> Ledger {
        let (journal, sinks) = self.exporters.ledger();
        Ledger { journal: Some(journal), sinks, ..ledger }
    }
}

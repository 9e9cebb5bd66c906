//! What the HTTP API needs of the process that it runs in.

use std::sync::Arc;

use hopscope_archive::Archive;
use hopscope_collector::{Declared, Traffic};
use hopscope_detect::Rules;
use hopscope_exporters::alerts::Alerts;
use hopscope_index::stats::StatsReader;
use hopscope_index::{Holdings, IndexReader};
use hopscope_journal::JournalReader;
use hopscope_model::ledger::Ledger;
use hopscope_model::{FlowFilter, FlowSummary, OngoingCongestion, Page};

use crate::{ApiError, Topology};

/// Its methods may block.
pub trait Appliance: Send + Sync + 'static {
    fn ledger(&self) -> Result<Ledger, ApiError>;

    fn health(&self) -> Result<Health, ApiError>;

    /// The live flows, newest first.
    fn flows(
        &self,
        _filter: &FlowFilter,
        _limit: usize,
        _cursor: Option<&str>,
    ) -> Result<Page<FlowSummary>, ApiError> {
        Err(ApiError::NotACollector)
    }

    fn ongoing_congestion(&self) -> Result<Vec<OngoingCongestion>, ApiError> {
        Err(ApiError::NotACollector)
    }

    fn declared(&self) -> Result<Arc<Declared>, ApiError> {
        Err(ApiError::NotACollector)
    }

    fn traffic(&self) -> Result<Arc<Traffic>, ApiError> {
        Err(ApiError::NotACollector)
    }

    /// `None` if no receiver is set.
    fn alerts(&self) -> Result<Option<Arc<Alerts>>, ApiError> {
        Err(ApiError::NotACollector)
    }

    fn journal(&self) -> Result<JournalReader, ApiError> {
        Err(ApiError::NotACollector)
    }

    fn statistics(&self) -> Result<StatsReader, ApiError> {
        Err(ApiError::NotACollector)
    }

    fn archive(&self) -> Result<Arc<Archive>, ApiError> {
        Err(ApiError::NotACollector)
    }

    /// Only a collector's count: it hands them to its reporters.
    fn thresholds(&self) -> Result<Rules, ApiError> {
        Err(ApiError::NotACollector)
    }

    fn index(&self) -> Result<IndexReader, ApiError> {
        Err(ApiError::NotACollector)
    }

    /// It reads the disk.
    fn holdings(&self) -> Result<Holdings, ApiError> {
        Err(ApiError::NotACollector)
    }

    fn topology(&self) -> Result<Topology, ApiError> {
        Err(ApiError::NotACollector)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Health {
    /// The process cannot do its job.
    pub faults: Vec<String>,
    /// Something around it is wrong, which restarting it would not mend.
    pub warnings: Vec<String>,
    /// Known only to a collector whose translator is another process.
    pub translator_connected: Option<bool>,
}

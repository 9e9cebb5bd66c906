//! What can go wrong.

use std::path::PathBuf;

use hopscope_journal::JournalError;
use hopscope_model::Span;

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    /// Names the key at fault.
    #[error("{0}")]
    Setting(String),
    #[error("cannot use {path}: {cause}", path = .0.display(), cause = .1)]
    Unusable(PathBuf, std::io::Error),
    #[error("cannot start a thread: {0}")]
    Thread(std::io::Error),
    #[error(
        "{sink} at {address} made no progress for {timeout}, with {pending} events undelivered: {reason}"
    )]
    Stalled { sink: &'static str, address: String, timeout: Span, pending: u64, reason: String },
    #[error("{sink} at {address} refused {count} events: {reason}")]
    Refused { sink: &'static str, address: String, count: u64, reason: String },
    #[error(
        "{count} events were retired from the journal, or damaged in it, before {sink} at {address} got them"
    )]
    Missed { sink: &'static str, address: String, count: u64 },
    #[error("influx at {address} lacks some statistics: {reason}")]
    Statistics { address: String, reason: String },
    #[error(transparent)]
    Journal(#[from] JournalError),
}

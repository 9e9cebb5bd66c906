//! The files beside the journal: the packets of watched flows in Parquet, and incident files.
//!
//! The archive also decides what reporters are ordered to do: which flows to watch, and when to freeze their recorders.

mod archive;
mod config;
mod incidents;
mod packets;
mod shelf;

pub use archive::{Archive, ArchiveSettings, MAX_WATCHES};
pub use config::{RecorderConfig, WatchConfig};
pub use incidents::{Description, IncidentFile};
pub use packets::{Cursor, Forward, PacketStore, Plot, Selection, StoredFlow, parquet_of};

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct ArchiveError {
    path: std::path::PathBuf,
    cause: String,
}

impl ArchiveError {
    fn new(path: &std::path::Path, cause: impl std::fmt::Display) -> Self {
        Self { path: path.to_owned(), cause: cause.to_string() }
    }
}

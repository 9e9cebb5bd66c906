//! The files beside the journal: the packets of watched flows in Parquet, incident files, and the watches.
//!
//! The archive also decides what reporters are ordered to do: which flows to watch, and when to freeze their recorders.

mod archive;
mod config;
mod durable;
mod file_index;
mod incidents;
mod packets;
mod watches;

pub use archive::{Archive, ArchiveSettings};
pub use config::{RecorderConfig, WatchConfig};
pub use incidents::{Description, IncidentFile};
pub use packets::{Cursor, Forward, PacketStore, Plot, Selection, StoredFlow, parquet_of};
pub use watches::{MAX_WATCHES, WatchError};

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

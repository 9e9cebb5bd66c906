//! The files beside the journal: the packets of watched flows in Parquet, incident files, the watches and
//! the heartbeat.
//!
//! The archive also decides what reporters are ordered to do: which flows to watch, and when to freeze their recorders.

mod archive;
mod config;
pub mod durable;
mod file_index;
mod heartbeat;
mod incidents;
mod packets;
mod permissions;
mod watches;

pub use archive::{Archive, ArchiveSettings, StoredFiles};
pub use config::{RecorderConfig, WatchConfig};
pub use file_index::Usage;
pub use heartbeat::{Heartbeat, HeartbeatFiles};
pub use incidents::{Description, IncidentFile};
pub use packets::{Cursor, PacketSink, PacketStore, Plot, Selection, StoredFlow, parquet_of};
pub use permissions::make_private;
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

//! The journal and the sinks that read it.
//!
//! Events are numbered in the order of submission; that number is their *position*. One thread writes
//! them to the journal. Each sink reads the journal from its own cursor, the position before which
//! nothing is owed to it, so a dead sink neither loses events nor slows the others.

mod access;
mod config;
mod error;
mod exporters;
mod feed;
mod influx;
mod journal;
mod kafka;
mod packets;
mod resend;
mod set_aside;
mod state;
mod traffic;

pub use access::{CaFile, SaslMechanism};
pub use config::{InfluxConfig, KafkaConfig};
pub use error::{ExportError, ReadError};
pub use exporters::Exporters;
pub use hopscope_journal::JournalConfig;
pub use influx::database::{InfluxFindings, inspect as inspect_influx};
pub use influx::reply::interpret as interpret_influx_reply;
pub use journal::{Hole, JournalReader, RowEncoder, Stretch, decode as decode_row};
pub use packets::PacketExport;
pub use resend::{Resend, Resent};
pub use traffic::TrafficExport;

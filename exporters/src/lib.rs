//! The sinks, InfluxDB and Kafka, each of which reads events from its own cursor in the journal; and alerts.

mod access;
pub mod alerts;
mod config;
mod dead_letter;
mod error;
mod exporters;
mod influx;
mod kafka;
mod packets;
mod resend;
mod sink;
mod traffic;

pub use access::{CaFile, SaslMechanism};
pub use config::{InfluxConfig, KafkaConfig};
pub use error::ExportError;
pub use exporters::Exporters;
pub use influx::database::{InfluxFindings, inspect as inspect_influx};
pub use influx::reply::interpret as interpret_influx_reply;
pub use packets::PacketExport;
pub use resend::{Resend, Resent};
pub use traffic::TrafficExport;

//! The reporter: INT reports in, DTA out, with whatever changes nothing filtered away.
//!
//! [`Reporter`] does no I/O. Sockets, [`capture`] files and benchmarks all feed it the same way.

pub mod capture;
mod config;
mod flows;
mod outbox;
mod ports;
mod quiet_ports;
mod reporter;
mod senders;

pub use config::{DEFAULT_REPORT_PORT, ReporterConfig, SenderConfig, SenderFormat, TimeUnit};
pub use reporter::{IntakeCounts, Reporter};

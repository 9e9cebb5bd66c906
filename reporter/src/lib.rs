//! The reporter: INT reports in, DTA out, with whatever changes nothing filtered away.
//!
//! [`Reporter`] does no I/O. Sockets, [`capture`] files and benchmarks all feed it the same way.

pub mod capture;
mod config;
mod doubts;
mod filling;
mod flows;
mod format_config;
mod formats;
mod formats_seen;
mod outbox;
mod ports;
mod postcards;
pub mod probe;
mod quiet_ports;
mod recorder;
mod reporter;
mod roce;
mod samples;
mod senders;
mod sightings;
mod socket_options;
mod stand_ins;
mod statistics;
mod taps;
mod time_units;
mod traffic;

pub use config::{DEFAULT_REPORT_PORT, ReporterConfig, SenderConfig};
pub use formats::Formats;
pub use reporter::{IntakeCounts, Reporter};
pub use socket_options::accept_zero_checksums;
pub use stand_ins::StandIns;
pub use statistics::StatisticsConfig;
pub use taps::Taps;
pub use time_units::TimeUnits;
pub use traffic::Tally;

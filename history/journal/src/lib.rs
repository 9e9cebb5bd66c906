//! The journal: every event, in order, on disk.

mod config;

pub use config::JournalConfig;

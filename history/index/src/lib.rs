//! The index beside the journal: the history that outlasts the journal's events.
//!
//! `docs/reference/stored-files.md` gives the format.

mod config;
mod reach;
pub mod stats;

pub use config::HistoryConfig;
pub use reach::Reach;

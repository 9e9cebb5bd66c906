//! The index beside the journal: the history that outlasts the journal's events.
//!
//! One thread reads the journal in order. Incidents, episodes and gaps become rows; paths, latencies and counts become
//! entries in chapters. An [`IndexReader`] gives the [`Past`], which answers questions.
//!
//! - What is written and the position that it reaches are one transaction, so after a kill no event counts twice.
//! - Each kind has its own limits, and events that could not be read are a gap.
//! - A damaged file is replaced by what can be read of it, and by the journal's events.
//!
//! `docs/reference/stored-files.md` gives the format.

mod backup;
mod changes;
mod chapters;
mod config;
mod error;
mod flows;
mod index;
mod indexer;
mod kind;
mod latencies;
mod past;
mod paths;
mod reach;
mod reader;
mod records;
mod salvage;
mod shared;
pub mod stats;
mod tables;

pub use backup::{back_up, check_finished};
pub use changes::IncidentChanges;
pub use config::HistoryConfig;
pub use error::IndexError;
pub use index::{Index, IndexSettings};
pub use past::{FlowQuery, Past, Rank};
pub use reach::{Holdings, Reach};
pub use reader::{IndexReader, MAX_GAPS};
pub use shared::Periods;

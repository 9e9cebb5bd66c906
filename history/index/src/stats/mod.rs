//! Statistics at rest: a SQLite file of *slices*, each the sum of some batches within one window of time.
//!
//! - Slices add up. A window may have several, since a batch may come late or the clock be stepped back.
//! - A slice is *rolled up* in the transaction that adds it to a coarser one. So the slices of one resolution,
//!   with the finer ones that are not rolled up yet, count each batch exactly once.
//! - Nothing is removed before it is rolled up.

mod answer;
mod bits;
mod file;
mod heat_map;
mod peaks;
mod plan;
mod question;
mod ranges;
mod reader;
mod series;
pub mod simulated;
mod slice;
mod store;
mod sums;
#[cfg(test)]
mod tests;
mod upkeep;

pub use answer::{Answer, Figures, Percentiles, Period, Row, answer};
pub use heat_map::{HeatMap, Metric};
use hopscope_model::{Span, Timestamp};
pub use peaks::QueuePeak;
pub use question::{By, Question};
pub(crate) use ranges::Ranges;
pub use reader::StatsReader;
pub use series::Series;
pub use store::StatsStore;
pub(crate) use store::memory_of;
pub use sums::{Place, Sums};

pub const FILE_NAME: &str = "stats.sqlite";
const DAY: u64 = 86_400;

/// The seconds of a window at each level. Level 0 has the parts of an interval as they came, until they are merged.
const WINDOWS: [u64; 4] = [10, 10, 300, 3600];
const TOP: usize = WINDOWS.len() - 1;

#[derive(Debug, thiserror::Error)]
pub enum StatsError {
    #[error("{FILE_NAME} has format {0}, and this version of hopscope reads format {known}", known = file::FORMAT)]
    NewerFormat(i64),
    #[error("cannot use {FILE_NAME}: {0}")]
    Sqlite(#[from] rusqlite::Error),
    #[error("cannot use {FILE_NAME}: {0}")]
    Io(#[from] std::io::Error),
    #[error("{count} batches of statistics could not be written: {reason}")]
    Unwritten { count: u64, reason: String },
}

fn seconds(time: Timestamp) -> u64 {
    time.0 / Span::from_secs(1).0
}

fn time(seconds: u64) -> Timestamp {
    Timestamp(Span::from_secs(1).times(seconds).0)
}

fn floor(seconds: u64, step: u64) -> u64 {
    seconds - seconds % step
}

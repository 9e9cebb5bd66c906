//! Counts traffic before it is filtered, and sends the counts by Key-Increment and Sketch-Merge.

mod meter;
mod sampled;
mod tally;

pub(crate) use meter::Meter;
pub use tally::{Tally, queues_of};

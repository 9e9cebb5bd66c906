//! The packets of watched flows: analysed as they come, kept in blocks of one flow, and written to Parquet.

mod analysis;
mod block;
mod coverage;
mod file;
mod plot;
mod queue_pairs;
mod select;
mod spool;
mod store;
#[cfg(test)]
mod tests;

pub use file::parquet_of;
pub use plot::Plot;
pub use select::{Cursor, Selection, StoredFlow};
pub use spool::Spool;
pub use store::{PacketSink, PacketStore};

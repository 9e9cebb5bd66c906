//! Packet formats and the layout of collector memory. No I/O and no clock.
//!
//! Every parser takes untrusted bytes and answers with a value or a named refusal.

mod batch;
mod bytes;
pub mod control;
mod crc;
pub mod detail;
pub mod dta;
mod foreign;
pub mod fragments;
pub mod frame;
pub mod int;
pub mod memory;
pub mod mirror;
pub mod orders;
pub mod pcap;
pub mod pfc;
pub mod record;
mod refusal;
mod report_batch;
pub mod roce;
mod sequence;
mod sequences;
pub mod sets;
mod slot_hash;
pub mod vendor;

pub use batch::{MAX_TRAIN, PacketBatch, Train};
pub use foreign::Foreign;
pub use refusal::{Refusal, RefusalCounts};
pub use report_batch::{Batcher, Lender, ReportBatch};
pub use sequence::{SequenceTracker, Step};
pub use sequences::Sequences;

//! The collector: memory that RDMA writes into, a responder that stands in for a NIC, and the drain that
//! turns what it finds there into events. It does no I/O.

mod collector;
mod config;
mod detector;
mod drain;
mod list;
mod region;
mod responder;
mod slot_set;
mod store;

pub use collector::Collector;
pub use config::CollectorConfig;
pub use detector::FlowScan;
pub use region::Region;
pub use responder::{QueuePairSettings, Responder};
pub use store::KeyStore;

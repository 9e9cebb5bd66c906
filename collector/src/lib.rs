//! The collector: memory that RDMA writes into, the responder that does the writing, and the drain that turns
//! what it finds there into events. It opens no sockets.

mod bookmark;
mod collector;
mod config;
mod declared;
mod detector;
mod drain;
mod list;
mod random;
mod region;
mod responder;
mod scan;
mod slot_set;
mod store;
mod traffic;

pub use bookmark::Bookmark;
pub use collector::{Collector, CollectorError};
pub use config::{CollectorConfig, ResponderKind};
pub use declared::{Declared, DeclaredList, DeclaredStore, Entries, ListConfig, StoreConfig};
pub use detector::statistics::StatisticsSink;
pub use detector::{FlowScan, Refused as RecordRefusal};
pub use region::Region;
pub use responder::{BuiltInResponder, QueuePairSettings, Refused as ResponderRefusal};
pub use store::KeyStore;
pub use traffic::{Counters, EpochReader, Traffic};

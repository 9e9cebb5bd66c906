//! The journal: a SQLite file whose rows each hold a batch of encoded events.
//!
//! - Positions only grow, across restarts too. Rows are contiguous, and only the oldest are removed.
//! - A row never changes, so a sink that reads it twice produces the same output twice.
//! - Rows, cursors and the extent change in one transaction, so a crash leaves them consistent.
//! - A commit is on the disk within a second, and its bookmark is made known only then.
//! - A row that fails its checksum is a gap, as a retired row is.
//!
//! `docs/reference/stored-files.md` gives the format.

mod damage;
mod decode;
mod encode;
mod nudge;
mod reader;
mod room;
mod row;
mod salvage;
mod search;
mod store;
mod tables;
mod writer;

pub use decode::decode;
pub use encode::RowEncoder;
pub use nudge::Nudge;
pub use reader::{Hole, JournalReader, Stretch};
pub use row::Entry;
pub use store::Store;
pub use writer::{EAGER_EVENTS, QUEUE_EVENTS, Writer};

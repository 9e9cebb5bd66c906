//! The journal: every event, in order, in a SQLite file whose rows each hold a batch of encoded events.
//!
//! Events are numbered as they are appended; that number is their *position*. One thread writes them. Each consumer
//! reads from a named [`Cursor`] of its own, so a dead one neither loses events nor slows the others.
//!
//! - Positions only grow, across restarts too. Rows are contiguous, and only the oldest are removed.
//! - A row never changes, so a consumer that reads it twice produces the same output twice.
//! - Rows, cursors and the extent change in one transaction, so a crash leaves them consistent.
//! - A commit is on the disk within a second, and its bookmark is made known only then.
//! - A row that fails its checksum is a gap, as a retired row is.
//!
//! `docs/reference/stored-files.md` gives the format.

mod config;
mod cursor;
mod damage;
mod decode;
mod disk_full;
mod encode;
mod error;
mod journal;
mod reader;
pub mod readers;
mod row;
mod salvage;
mod search;
mod state;
mod store;
mod tables;
mod time_offset;
mod writer;

pub use config::JournalConfig;
pub use cursor::{Batch, Batching, Cursor, Lag};
pub use damage::is_damage;
pub use decode::{Decoder, decode as decode_row};
pub use encode::RowEncoder;
pub use error::{JournalError, ReadError};
pub use journal::Journal;
pub use reader::{EventRange, Hole, JournalReader, Rows};
pub use row::Entry;
pub use salvage::{finish as finish_rebuild, open_damaged, rebuild, remove_database, with_suffix};
pub use time_offset::{TIME_WINDOW, TimeOffset, offset_in_window};

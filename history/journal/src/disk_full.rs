//! A disk so full that SQLite cannot open the journal as usual, since that takes a 32 KiB index file.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use rusqlite::{Connection, OpenFlags};

use crate::readers::open_untouched;
use crate::salvage::with_suffix;
use crate::tables;

/// Enough for that index and for the tables of a new journal.
const ROOM_TO_OPEN: usize = 192 << 10;

/// The error, if the disk that holds the journal at `path` is full. Only a write finds every kind of quota.
pub fn disk_full(path: &Path) -> Option<io::Error> {
    let probe = with_suffix(path, ".probe");
    let written = (path.parent().map_or(Ok(()), fs::create_dir_all))
        .and_then(|()| fs::write(&probe, vec![0; ROOM_TO_OPEN]));
    let _ = fs::remove_file(probe);
    written.err().filter(|error| matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
}

/// For reading only. A journal that has yet to be made reads as empty.
pub fn open_on_full_disk(path: &Path) -> rusqlite::Result<Connection> {
    if path.exists() {
        let db = if with_suffix(path, "-wal").exists() {
            // This keeps the log's index in memory.
            Connection::open_with_flags_and_vfs(path, OpenFlags::SQLITE_OPEN_READ_WRITE, "unix-excl")?
        } else {
            open_untouched(path)?
        };
        if tables::format_of(&db)? != 0 {
            return Ok(db);
        }
    }
    let empty = Connection::open_in_memory()?;
    tables::create(&empty)?;
    Ok(empty)
}

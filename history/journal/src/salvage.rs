//! Replaces a damaged journal by a new file with all that can still be read, at the same positions.

use std::error::Error;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use hopscope_model::Timestamp;
use rusqlite::Connection;

use crate::damage::{Damage, is_damage, valid_row_after};
use crate::tables::{self, Extent, PAGE_BYTES};

/// Further than a journal gets: nine years of a million events a second.
const LAST_POSITION: u64 = 1 << 48;
/// Where SQLite's header has the number of pages. With zero there, it goes by the file's size.
const PAGE_COUNT: std::ops::Range<usize> = 28..32;

pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// `known` is the extent, if the file was in use. Nobody may have the file open. Returns the events saved.
pub fn salvage(path: &Path, known: Option<Extent>) -> Result<u64, Box<dyn Error>> {
    // A start must not depend on there being room for a copy.
    rebuild(path, known.is_some(), |new| copy(path, new, known))
}

/// Puts the file that `copy` makes in the place of a damaged one, which is kept beside it. Unless `needs_copy`, it is
/// set aside even if that fails. Returns the count that `copy` gives.
pub fn rebuild(
    path: &Path,
    needs_copy: bool,
    copy: impl FnOnce(&Path) -> Result<u64, Box<dyn Error>>,
) -> Result<u64, Box<dyn Error>> {
    let new = with_suffix(path, ".new");
    remove_database(&new)?;
    // Only the latest is kept, so that they cannot fill the disk.
    remove_database(&with_suffix(path, ".damaged"))?;
    let saved = match copy(&new) {
        Ok(saved) => saved,
        Err(error) => {
            remove_database(&new)?;
            if needs_copy {
                return Err(error);
            }
            tracing::error!("cannot copy the damaged {}: {error}", path.display());
            0
        }
    };
    for suffix in ["-wal", "-shm", ""] {
        unless_absent(fs::rename(
            with_suffix(path, suffix),
            with_suffix(path, &format!(".damaged{suffix}")),
        ))?;
    }
    finish(path)?;
    Ok(saved)
}

/// Puts a finished copy in place, also after a kill between the two renames.
pub fn finish(path: &Path) -> std::io::Result<()> {
    if path.try_exists()? { Ok(()) } else { unless_absent(fs::rename(with_suffix(path, ".new"), path)) }
}

fn unless_absent(outcome: std::io::Result<()>) -> std::io::Result<()> {
    outcome.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

pub fn remove_database(path: &Path) -> std::io::Result<()> {
    ["", "-wal", "-shm"]
        .into_iter()
        .try_for_each(|suffix| unless_absent(fs::remove_file(with_suffix(path, suffix))))
}

/// `model` is a new file with the same tables. It lends its first page, which differs only in its counts, if that
/// of the damaged file is unreadable. If this does not help, the result has no tables.
pub fn open_damaged(
    path: &Path,
    model: &Path,
    page_bytes: usize,
    table: &str,
) -> Result<Connection, Box<dyn Error>> {
    let open = || {
        let db = Connection::open(path)?;
        // This has SQLite read a file that is shorter than its header says.
        db.execute_batch("PRAGMA writable_schema = ON")?;
        db.prepare(&format!("SELECT * FROM {table}"))?;
        Ok(db)
    };
    let old = match open() {
        Err(error) if is_damage(&error) => {
            let mut page = vec![0; page_bytes];
            File::open(model)?.read_exact_at(&mut page, 0)?;
            page[PAGE_COUNT].fill(0);
            File::options().write(true).open(path)?.write_all_at(&page, 0)?;
            open()
        }
        old => old,
    };
    Ok(old.or_else(|error| if is_damage(&error) { Connection::open_in_memory() } else { Err(error) })?)
}

fn copy(path: &Path, new: &Path, known: Option<Extent>) -> Result<u64, Box<dyn Error>> {
    tables::create(&Connection::open(new)?)?;
    let old = open_damaged(path, new, PAGE_BYTES as usize, "batches")?;
    let mut db = Connection::open(new)?;
    // Nothing is lost if this is cut short, so the rows need not go through a log too.
    db.execute_batch("PRAGMA journal_mode = OFF")?;
    let transaction = db.transaction()?;
    let stated = known.or_else(|| Extent::read(&old).ok());
    let cursors = tables::cursors(&old).unwrap_or_default();

    let mut extent = stated.unwrap_or_default();
    let (mut position, mut saved) = (extent.start, 0);
    let (last, passed_over) = (known.map_or(LAST_POSITION, |extent| extent.end), Damage::silent());
    while let Some((row, written)) = valid_row_after(&old, position, last, &passed_over)? {
        tables::insert(&transaction, &row, Timestamp(written))?;
        if stated.is_none() && saved == 0 {
            extent.start = row.end - row.count as u64;
        }
        if row.end > extent.end {
            (extent.end, extent.watermark) = (row.end, Timestamp(row.watermark));
        }
        (position, saved) = (row.end, saved + row.count as u64);
    }
    extent.write(&transaction)?;
    for (name, position) in &cursors {
        tables::save_cursor(&transaction, name, *position)?;
    }
    if let Some(text) = tables::bookmark(&old) {
        tables::save_bookmark(&transaction, &text)?;
    }
    transaction.commit()?;
    db.execute_batch("PRAGMA journal_mode = WAL")?;
    Ok(saved)
}

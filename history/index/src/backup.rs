//! A consistent copy of a data directory that may be in use.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use hopscope_journal::readers::open_untouched;
use hopscope_journal::{JournalReader, with_suffix};
use rusqlite::Connection;
use rusqlite::backup::{Backup, StepResult};

use crate::indexer::{Indexer, Setup};
use crate::tables::FILE_NAME;
use crate::{HistoryConfig, IndexError, Periods};

const JOURNAL: &str = "journal.sqlite";
/// In this order, since packets move from the spool to their file.
const FOLDERS: [&str; 4] = ["spool", "packets", "incidents", "refused"];
/// Marks a backup that was cut short.
const UNFINISHED_BACKUP: &str = "backup.unfinished";

/// Refuses a backup that was cut short, which would pass for a data directory with less in it.
pub fn check_finished(folder: &Path) -> Result<(), IndexError> {
    match folder.join(UNFINISHED_BACKUP).exists() {
        true => Err(IndexError::unusable(folder, "it is a backup that was not finished")),
        false => Ok(()),
    }
}

/// A SQLite file as it was at one moment.
pub struct Snapshot {
    db: Connection,
    path: PathBuf,
    /// When a file that has no writer was last written. No lock keeps one from starting.
    at_rest_since: Option<SystemTime>,
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|file| file.modified()).ok()
}

impl Snapshot {
    pub fn of(path: &Path) -> Result<Self, IndexError> {
        let at_rest_since = modified(path).filter(|_| !with_suffix(path, "-wal").exists());
        let begin = |db: Connection| db.execute_batch("BEGIN; PRAGMA schema_version").map(|()| db);
        let db = open_untouched(path).and_then(begin).map_err(|error| IndexError::unusable(path, error))?;
        Ok(Self { db, path: path.into(), at_rest_since })
    }

    /// Page by page, so that a damaged part is copied as it is.
    pub fn copy_to(self, path: &Path) -> Result<(), IndexError> {
        create(path).map_err(|error| IndexError::unusable(path, error))?;
        let copied = Connection::open(path).and_then(|mut copy| Backup::new(&self.db, &mut copy)?.step(-1));
        match copied {
            Ok(_) if self.at_rest_since.is_some_and(|time| Some(time) != modified(&self.path)) => {
                Err(IndexError::unusable(self.path, "hopscope was started while it was copied; try again"))
            }
            Ok(StepResult::Done) => Ok(()),
            Ok(_) => Err(IndexError::unusable(self.path, "it is locked")),
            Err(error) => {
                Err(IndexError::unusable(path, format!("copying {}: {error}", self.path.display())))
            }
        }
    }
}

fn create(path: &Path) -> io::Result<File> {
    File::options().write(true).create_new(true).mode(0o600).open(path)
}

/// With its date, by which it is retired. What has been removed meanwhile is passed over.
fn copy_tree(from: &Path, to: &Path) -> Result<(), IndexError> {
    let copy = || -> io::Result<Vec<fs::DirEntry>> {
        let mut source = File::open(from)?;
        if source.metadata()?.is_dir() {
            DirBuilder::new().mode(0o700).create(to)?;
            return fs::read_dir(from)?.collect();
        }
        let mut copy = create(to)?;
        io::copy(&mut source, &mut copy)?;
        copy.set_modified(source.metadata()?.modified()?)?;
        copy.sync_all().map(|()| Vec::new())
    };
    let entries = match copy() {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        entries => entries
            .map_err(|error| IndexError::unusable(to, format!("copying {}: {error}", from.display())))?,
    };
    for entry in entries.iter().filter(|entry| entry.path().extension().is_none_or(|own| own != "unfinished"))
    {
        copy_tree(&entry.path(), &to.join(entry.file_name()))?;
    }
    if entries.is_empty() { Ok(()) } else { sync(to) }
}

fn sync(path: &Path) -> Result<(), IndexError> {
    File::open(path).and_then(|file| file.sync_all()).map_err(|error| IndexError::unusable(path, error))
}

/// Nothing in `from` changes, and no file in `to` is overwritten.
pub fn back_up(from: &Path, to: &Path, config: &HistoryConfig, periods: Periods) -> Result<(), IndexError> {
    let at = |path: &Path| {
        let path = path.to_owned();
        move |error: io::Error| IndexError::unusable(path, error)
    };
    DirBuilder::new().recursive(true).mode(0o700).create(to).map_err(at(to))?;
    let (own, copy) = (from.canonicalize().map_err(at(from))?, to.canonicalize().map_err(at(to))?);
    if FOLDERS.iter().any(|name| copy.starts_with(own.join(name))) {
        return Err(IndexError::unusable(to, "it lies in a folder that is to be copied"));
    }
    let marker = to.join(UNFINISHED_BACKUP);
    create(&marker).map_err(at(to))?;

    // What speaks of the journal comes before it, so that the journal has all that was spoken of.
    let copy = |name: &str| copy_tree(&from.join(name), &to.join(name));
    ["journal.lock", "heartbeat.json", "gaps.json", "watches.json", "influx-series"]
        .into_iter()
        .try_for_each(copy)?;
    let names =
        [FILE_NAME, crate::stats::FILE_NAME, JOURNAL].into_iter().filter(|name| from.join(name).exists());
    let mut snapshots = Vec::new();
    for name in names {
        match Snapshot::of(&from.join(name)) {
            Ok(snapshot) => snapshots.push((snapshot, name)),
            Err(error) if name == JOURNAL => return Err(error),
            Err(error) => {
                tracing::warn!("{error}; it is copied as it is, and what can be read of it is kept");
                let kept =
                    if name == FILE_NAME { with_suffix(&to.join(name), ".damaged") } else { to.join(name) };
                copy_tree(&from.join(name), &kept)?;
            }
        }
    }
    // The journal is written most, and its log grows for as long as its snapshot is held.
    snapshots.into_iter().rev().try_for_each(|(snapshot, name)| snapshot.copy_to(&to.join(name)))?;
    FOLDERS.into_iter().try_for_each(copy)?;

    // Otherwise each question asked of the backup would have to do this.
    let journal = JournalReader::open_untouched(to).map_err(|error| IndexError::unusable(to, error))?;
    let setup = Setup::new(to.join(FILE_NAME), to, journal, config, false);
    Indexer::catch_up(&setup, periods.lifetime(), &[]).map_err(|failure| failure.at(setup.path.clone()))?;
    fs::remove_file(marker).map_err(at(to))?;
    sync(to)
}

//! A folder of files that appear whole or not at all, and go by age and by size, the oldest first.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hopscope_model::{RetentionClock, Span, Timestamp};

use crate::ArchiveError;
use crate::durable::{self, UNFINISHED};

pub struct IndexedFile<T> {
    pub path: PathBuf,
    pub bytes: u64,
    written: Timestamp,
    pub contents: T,
    is_damaged: AtomicBool,
}

#[derive(Default)]
pub struct FileIndex<T> {
    /// Oldest first.
    pub files: VecDeque<Arc<IndexedFile<T>>>,
    pub bytes: u64,
    pub retired: u64,
    max_bytes: u64,
    max_age: Span,
    clock: RetentionClock,
    /// Those that could not be read at the start.
    left_out: Vec<PathBuf>,
}

/// When the oldest of a folder's files was written, and the size of them all.
#[derive(Clone, Copy)]
pub struct Usage {
    pub oldest: Option<Timestamp>,
    pub bytes: u64,
}

impl<T> IndexedFile<T> {
    fn of(path: PathBuf, contents: T) -> std::io::Result<Self> {
        let file = fs::metadata(&path)?;
        let (bytes, written) = (file.len(), file.modified()?.into());
        Ok(Self { path, bytes, written, contents, is_damaged: false.into() })
    }

    /// Logged once, since every query would meet it again.
    pub fn note_damage(&self, cause: impl std::fmt::Display) {
        if !self.is_damaged.swap(true, Ordering::Relaxed) {
            tracing::warn!("a part of {} is left out: {cause}", self.path.display());
        }
    }

    pub fn write(
        path: PathBuf,
        fill: impl FnOnce(&mut File) -> durable::Result<T>,
    ) -> Result<Self, ArchiveError> {
        let contents = durable::write(&path, fill)?;
        Self::of(path.clone(), contents).map_err(|cause| ArchiveError::new(&path, cause))
    }
}

impl<T: Default> FileIndex<T> {
    /// A file that `read` refuses is not ours to remove, and is left alone.
    pub fn open(
        folder: &Path,
        extension: &str,
        (max_mib, max_age): (u64, Span),
        read: impl Fn(&Path) -> durable::Result<T>,
    ) -> Result<Self, ArchiveError> {
        let entries = match fs::read_dir(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            entries => Some(entries.map_err(|cause| ArchiveError::new(folder, cause))?),
        };
        let (mut files, mut left_out) = (Vec::new(), Vec::new());
        for path in entries.into_iter().flatten().flatten().map(|entry| entry.path()) {
            if path.extension().is_some_and(|own| own == extension) {
                match read(&path).and_then(|it| Ok(IndexedFile::of(path.clone(), it)?)) {
                    Ok(file) => files.push(Arc::new(file)),
                    Err(cause) => {
                        tracing::warn!("{} is left out: {cause}", path.display());
                        left_out.push(path);
                    }
                }
            }
        }
        files.sort_by(|one, other| (one.written, &one.path).cmp(&(other.written, &other.path)));
        let bytes = files.iter().map(|file| file.bytes).sum();
        Ok(Self {
            files: files.into(),
            bytes,
            max_bytes: max_mib << 20,
            max_age,
            left_out,
            ..Self::default()
        })
    }

    pub fn usage(&self) -> Usage {
        Usage { oldest: self.files.front().map(|file| file.written), bytes: self.bytes }
    }

    /// The files that are left out in whole or in part.
    pub fn unreadable(&self) -> Vec<PathBuf> {
        let damaged = self.files.iter().filter(|file| file.is_damaged.load(Ordering::Relaxed));
        self.left_out.iter().chain(damaged.map(|file| &file.path)).cloned().collect()
    }

    /// It takes the place of any file of the same name.
    pub fn add(&mut self, file: IndexedFile<T>) {
        if let Some(at) = self.files.iter().position(|known| known.path == file.path) {
            self.bytes -= self.files.remove(at).map_or(0, |replaced| replaced.bytes);
        }
        self.bytes += file.bytes;
        self.files.push_back(Arc::new(file));
    }

    /// The files past the limits, which the caller removes once it holds no lock.
    pub fn take_outdated(&mut self) -> Vec<Arc<IndexedFile<T>>> {
        let (cutoff, mut outdated) = (self.clock.cutoff(self.max_age), Vec::new());
        while let Some(file) =
            self.files.pop_front_if(|file| self.bytes > self.max_bytes || file.written < cutoff)
        {
            (self.bytes, self.retired) = (self.bytes - file.bytes, self.retired + 1);
            outdated.push(file);
        }
        outdated
    }
}

/// Those that a kill left.
pub fn remove_drafts(folder: &Path) {
    let paths = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    paths
        .filter(|path| path.extension().is_some_and(|own| own == UNFINISHED))
        .for_each(|path| drop(fs::remove_file(path)));
}

pub fn remove<T>(files: Vec<Arc<IndexedFile<T>>>) {
    files.iter().for_each(|file| durable::remove(&file.path));
}

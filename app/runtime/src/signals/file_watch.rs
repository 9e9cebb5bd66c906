//! Notices that a file has changed. It polls, which also works for a link that is moved and on a network's disk.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// A file that is being written is left alone until it has been still for this long.
const SETTLES_IN: Duration = Duration::from_secs(1);

/// Its inode, its size, and when either it or its permissions last changed.
type Stamp = Option<(u64, u64, i64, i64)>;

pub struct FileWatch {
    path: Option<PathBuf>,
    taken: Stamp,
    seen: (Stamp, Instant),
}

fn stamp(path: &Option<PathBuf>) -> Stamp {
    let file = path.as_ref()?.metadata().ok().filter(|file| file.is_file())?;
    Some((file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}

impl FileWatch {
    pub fn new(path: Option<PathBuf>) -> Self {
        let taken = stamp(&path);
        Self { path, taken, seen: (taken, Instant::now()) }
    }

    /// True once for each change.
    pub fn has_changed(&mut self) -> bool {
        let now = stamp(&self.path);
        if now != self.seen.0 {
            self.seen = (now, Instant::now());
        }
        self.seen.1.elapsed() >= SETTLES_IN && std::mem::replace(&mut self.taken, now) != now
    }
}

//! Keeps each batch of which a sink refused some events, with the reason, where an operator can find it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use hopscope_events::{Event, Timestamp};
use serde::Serialize;

use crate::feed::{Parcel, Refused};
use crate::state::lock;

const VERSION: u32 = 1;
/// Past either limit the oldest files go, but never the newest.
const MAX_BYTES: u64 = 64 << 20;
const MAX_FILES: usize = 1000;

#[derive(Serialize)]
struct RefusedBatch<'a> {
    version: u32,
    time: Timestamp,
    sink: &'a str,
    reason: &'a str,
    /// InfluxDB says how many, but not which.
    refused: u64,
    events: Vec<&'a Event>,
}

/// Its folder is locked while a file is written.
pub struct SetAside(Mutex<PathBuf>);

impl SetAside {
    pub fn new(data_dir: &Path) -> Self {
        Self(Mutex::new(data_dir.join("refused")))
    }

    /// Returns the file once it is on the disk.
    pub fn keep(&self, sink: &str, parcel: &Parcel, refused: &Refused) -> io::Result<PathBuf> {
        let (folder, time) = (lock(&self.0), Timestamp::from(SystemTime::now()));
        let events = parcel.entries().map(|entry| &entry.event).collect();
        let batch = RefusedBatch {
            version: VERSION,
            time,
            sink,
            reason: &refused.reason,
            refused: refused.count,
            events,
        };
        let path = folder.join(format!("{time}-{sink}.json").replace(':', ""));
        let unfinished = folder.join("unfinished");
        fs::create_dir_all(&*folder)?;
        let mut file = File::create(&unfinished)?;
        let written = file.write_all(&serde_json::to_vec(&batch)?).and_then(|()| file.sync_all());
        written.inspect_err(|_| drop(fs::remove_file(&unfinished)))?;
        fs::rename(unfinished, &path)?;
        trim(&folder, &path)?;
        Ok(path)
    }
}

fn trim(folder: &Path, newest: &Path) -> io::Result<()> {
    let mut others: Vec<_> = fs::read_dir(folder)?.flatten().map(|entry| entry.path()).collect();
    others.retain(|path| path != newest && path.extension().is_some_and(|own| own == "json"));
    others.sort();
    let size = |path: &Path| fs::metadata(path).map_or(0, |file| file.len());
    let mut bytes = size(newest);
    for (files, path) in (2..).zip(others.iter().rev()) {
        bytes += size(path);
        if bytes > MAX_BYTES || files > MAX_FILES {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_files_go_past_the_limit_and_others_are_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        for name in ["0.txt", "1.json", "2.json", "3.json"] {
            File::create(folder.path().join(name)).unwrap().set_len(MAX_BYTES / 2).unwrap();
        }
        trim(folder.path(), &folder.path().join("3.json")).unwrap();
        let is_kept = ["0.txt", "1.json", "2.json", "3.json"].map(|name| folder.path().join(name).exists());
        assert_eq!(is_kept, [true, false, true, true]);
    }
}

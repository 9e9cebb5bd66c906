//! Keeps packets on disk while they wait for their file, and tells the next run if a kill took any.
//!
//! A part is a packet file named after the file that it waits for. The parts are removed once that is written,
//! and take its place if it never was.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hopscope_model::{Span, Timestamp};
use serde::{Deserialize, Serialize};

use super::block::Block;
use super::file;
use crate::{ArchiveError, durable};

const MARKER_FILE: &str = "unsaved.json";
const VERSION: u32 = 1;
/// The marker may be this much too early, which spares the disk where files follow each other quickly.
const MARKER_SLACK: Span = Span::from_secs(1);

/// It exists while some packets are only in memory.
#[derive(Serialize, Deserialize)]
struct Marker {
    since: Timestamp,
}

pub struct Spool {
    folder: PathBuf,
    /// Of the next file, once it has a part.
    name: Option<String>,
    parts: Vec<PathBuf>,
    marked: Option<Timestamp>,
}

impl Spool {
    /// Moves what the last run left into `packets`. Also returns since when that run held packets that it never
    /// saved. What cannot be moved, as on a full disk, waits for the next start.
    pub fn recover(folder: PathBuf, packets: &Path) -> (Self, Option<Timestamp>) {
        for path in folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
            let own = path.file_name().unwrap_or_default().to_string_lossy();
            match Self::file_of(&path) {
                Some(name) if packets.join(&name).exists() => durable::remove(&path),
                Some(_) => {
                    if let Err(error) = durable::rename(&path, &packets.join(&*own)) {
                        tracing::warn!("cannot move {} to {}: {error}", path.display(), packets.display());
                    }
                }
                None if own.ends_with(durable::UNFINISHED) => durable::remove(&path),
                None => {}
            }
        }
        let since = durable::read_json(&folder.join(MARKER_FILE), VERSION)
            .ok()
            .flatten()
            .map(|Marker { since }| since);
        (Self { folder, name: None, parts: Vec::new(), marked: since }, since)
    }

    /// The name of the file that a part waits for.
    pub fn file_of(part: &Path) -> Option<String> {
        let (name, _) = part.file_name()?.to_str()?.strip_suffix(".parquet")?.rsplit_once('-')?;
        Some(format!("{name}.parquet"))
    }

    /// Notes since when packets have been only in memory. A full disk is for their file to report.
    pub fn mark(&mut self, since: Option<Timestamp>) {
        let path = self.folder.join(MARKER_FILE);
        match (self.marked, since) {
            (None, None) => return,
            (Some(marked), Some(since)) if marked.distance_to(since) < MARKER_SLACK => return,
            (Some(_), None) => durable::remove(&path),
            (_, Some(since)) => drop(durable::write(&path, durable::json(VERSION, Marker { since }))),
        }
        self.marked = since;
    }

    /// Of the next file, without its extension.
    pub fn name(&mut self) -> &str {
        self.name.get_or_insert_with(|| Timestamp::now().to_string().replace([':', '-'], ""))
    }

    pub fn save(&mut self, blocks: &[Arc<Block>]) -> Result<(), ArchiveError> {
        let number = self.parts.len() + 1;
        let name = format!("{}-{number}.parquet", self.name());
        let (path, summaries) =
            (self.folder.join(name), Vec::from_iter(blocks.iter().map(|it| it.summary())));
        durable::write(&path, |out| Ok(file::write(out, blocks.iter().map(|it| &**it).zip(&summaries))?))?;
        self.parts.push(path);
        Ok(())
    }

    /// Once the file has been written, or its packets counted as lost.
    pub fn clear(&mut self) {
        self.name = None;
        self.parts.drain(..).for_each(|path| durable::remove(&path));
    }
}

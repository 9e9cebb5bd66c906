//! The watches in force: those of the settings, and those that were added, which a file keeps between runs.

use std::io::Write;
use std::path::{Path, PathBuf};

use hopscope_wire::orders::Watch;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{ArchiveError, durable};

/// Each report is tried against each of them.
pub const MAX_WATCHES: usize = 64;
const FILE: &str = "watches.json";
const VERSION: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum WatchError {
    #[error("{0}")]
    Refused(String),
    #[error("the watch was not added, as it cannot be stored: {0}")]
    NotAdded(ArchiveError),
    #[error("the watch has ended, but may be back after a restart: {0}")]
    StillStored(ArchiveError),
}

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    watches: Vec<Watch>,
}

pub struct Watches {
    path: PathBuf,
    /// Held through a change, and so while the disk is waited for.
    added: Mutex<Vec<Watch>>,
    in_force: Mutex<Vec<Watch>>,
    /// Why the file cannot be read. It is then never written over.
    unreadable: Option<String>,
}

fn load(path: &Path) -> durable::Result<Vec<Watch>> {
    let Stored { watches } = durable::read_json(path, VERSION)?.unwrap_or_default();
    if watches.len() > MAX_WATCHES {
        return Err(format!("it has more than {MAX_WATCHES} watches").into());
    }
    Ok(watches.into_iter().map(Watch::checked).collect::<Result<_, _>>()?)
}

fn without(name: &str, watches: &[Watch]) -> Vec<Watch> {
    watches.iter().filter(|watch| watch.name != name).cloned().collect()
}

impl Watches {
    /// Writes nothing. An added watch takes the place of one of its name in the settings, as when it was added.
    pub fn open(folder: &Path, mut configured: Vec<Watch>) -> Self {
        let path = folder.join(FILE);
        let (added, unreadable) = match load(&path) {
            Ok(added) => (added, None),
            Err(cause) => {
                tracing::warn!("{} is left out: {cause}", path.display());
                (Vec::new(), Some(cause.to_string()))
            }
        };
        for watch in &added {
            if configured.extract_if(.., |it| it.name == watch.name).any(|replaced| replaced != *watch) {
                tracing::warn!("the added watch `{}` stands in place of that in watch.flows", watch.name);
            }
        }
        let in_force = [&configured[..], &added].concat().into();
        Self { path, added: added.into(), in_force, unreadable }
    }

    pub fn all(&self) -> Vec<Watch> {
        self.in_force.lock().clone()
    }

    pub fn add(&self, watch: Watch) -> Result<Watch, WatchError> {
        let (watch, mut added) = (watch.checked().map_err(WatchError::Refused)?, self.added.lock());
        let (mut stored, mut in_force) = (without(&watch.name, &added), without(&watch.name, &self.all()));
        if in_force.len() >= MAX_WATCHES {
            return Err(WatchError::Refused(format!("there are {MAX_WATCHES} watches already; remove one")));
        }
        stored.push(watch.clone());
        in_force.push(watch.clone());
        self.save(&stored).map_err(WatchError::NotAdded)?;
        (*added, *self.in_force.lock()) = (stored, in_force);
        Ok(watch)
    }

    /// It ends even if the disk is full, since its packets may be what fills it.
    pub fn remove(&self, name: &str) -> Result<Watch, WatchError> {
        let mut added = self.added.lock();
        let removed = self.in_force.lock().extract_if(.., |watch| watch.name == name).next();
        let rest = without(name, &added);
        let stored = added.iter().find(|watch| watch.name == name).cloned();
        if stored.is_some() {
            // After a failure it stays in `added`, so that removing it again tries again.
            self.save(&rest).map_err(WatchError::StillStored)?;
            *added = rest;
        }
        removed
            .or(stored)
            .ok_or_else(|| WatchError::Refused(format!("name: there is no watch named `{name}`")))
    }

    fn save(&self, watches: &[Watch]) -> Result<(), ArchiveError> {
        if let Some(cause) = &self.unreadable {
            return Err(ArchiveError::new(&self.path, format!("{cause}; move it away and restart")));
        }
        let stored = durable::Versioned { version: VERSION, contents: Stored { watches: watches.to_vec() } };
        durable::write(&self.path, |file| Ok(file.write_all(&serde_json::to_vec_pretty(&stored)?)?))
    }

    pub fn unreadable(&self) -> Option<PathBuf> {
        self.unreadable.as_ref().map(|_| self.path.clone())
    }
}

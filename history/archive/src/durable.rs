//! Files that only their owner can read, and that are whole or absent after a kill or a power cut.
//!
//! A draft has a fixed name, where a temporary file's would be random, so that kills cannot pile drafts up.

use std::error::Error;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::ArchiveError;

/// The extension of a file that is being written.
pub const UNFINISHED: &str = "unfinished";

pub type Result<T, E = Box<dyn Error>> = std::result::Result<T, E>;

/// A JSON file: the version of its format, and then the fields of `T`.
#[derive(Serialize)]
pub(crate) struct Versioned<T> {
    pub version: u32,
    #[serde(flatten)]
    pub contents: T,
}

/// Fills a file with JSON that [`read_json`] reads.
pub(crate) fn json(version: u32, contents: impl Serialize) -> impl FnOnce(&mut File) -> Result<()> {
    move |file| Ok(file.write_all(&serde_json::to_vec(&Versioned { version, contents })?)?)
}

/// `None` if there is no such file.
pub(crate) fn read_json<T: DeserializeOwned>(path: &Path, version: u32) -> Result<Option<T>> {
    let json: Value = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        bytes => serde_json::from_slice(&bytes?)?,
    };
    if json["version"] != version {
        return Err(format!("it has version {}, and this hopscope reads {version}", json["version"]).into());
    }
    Ok(Some(serde_json::from_value(json)?))
}

/// Fills `draft` and synchronises it before it takes the name, or a power cut could leave an empty file there.
pub fn replace<T>(path: &Path, draft: &Path, fill: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
    let write = || {
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(draft)?;
        let contents = fill(&mut file)?;
        file.sync_all()?;
        fs::rename(draft, path)?;
        Ok(contents)
    };
    write().inspect_err(|_| drop(fs::remove_file(draft)))
}

/// Like [`replace`], but returns only once the name is on the disk too. The folder is made when it is first needed.
pub fn commit<T>(path: &Path, draft: &Path, fill: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
    make_folder(folder_of(path))?;
    let contents = replace(path, draft, fill)?;
    File::open(folder_of(path))?.sync_all()?;
    Ok(contents)
}

pub(crate) fn write<T>(path: &Path, fill: impl FnOnce(&mut File) -> Result<T>) -> Result<T, ArchiveError> {
    commit(path, &path.with_extension(UNFINISHED), fill).map_err(|cause| ArchiveError::new(path, cause))
}

pub(crate) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    make_folder(folder_of(to))?;
    fs::rename(from, to)?;
    File::open(folder_of(to))?.sync_all()
}

pub(crate) fn remove(path: &Path) {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            tracing::warn!("cannot remove {}: {error}", path.display())
        }
        _ => {}
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}

pub fn make_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    File::open(folder_of(folder))?.sync_all()
}

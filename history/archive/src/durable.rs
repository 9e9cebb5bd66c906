//! Files that only their owner can read, and that are whole or absent after a kill or a power cut.

use std::error::Error;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use crate::ArchiveError;

/// The extension of a file that is being written.
pub const UNFINISHED: &str = "unfinished";

/// The folder is made when it is first needed.
pub fn write<T>(
    path: &Path,
    fill: impl FnOnce(&mut File) -> Result<T, Box<dyn Error>>,
) -> Result<T, ArchiveError> {
    let unfinished = path.with_extension(UNFINISHED);
    let write = || -> Result<T, Box<dyn Error>> {
        make_folder(folder_of(path))?;
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&unfinished)?;
        let contents = fill(&mut file)?;
        file.sync_all()?;
        rename(&unfinished, path)?;
        Ok(contents)
    };
    write().map_err(|cause| {
        let _ = fs::remove_file(&unfinished);
        ArchiveError::new(path, cause)
    })
}

pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    make_folder(folder_of(to))?;
    fs::rename(from, to)?;
    File::open(folder_of(to))?.sync_all()
}

pub fn remove(path: &Path) {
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

fn make_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    File::open(folder_of(folder))?.sync_all()
}

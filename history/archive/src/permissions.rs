//! Keeps the data directory private: it says who talked to whom.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::Mode;

const GROUP_AND_OTHERS: u32 = 0o077;
const STICKY: u32 = 0o1000;

/// How the names of hopscope's own files and folders begin.
const OWN_NAMES: &[&str] = &[
    "journal.",
    "index.",
    "stats.",
    "gaps.",
    "heartbeat.",
    "watches.",
    "alerts.",
    "packets",
    "incidents",
    "refused",
    "spool",
    "influx-series",
];

/// Covers what is in `data_dir` already, and every file that this process makes from now on.
pub fn make_private(data_dir: &Path) {
    rustix::process::umask(Mode::from_raw_mode(GROUP_AND_OTHERS));
    match tighten_data_dir(data_dir) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            tracing::warn!("cannot make {} private: {error}", data_dir.display());
        }
        _ => {}
    }
}

fn tighten_data_dir(data_dir: &Path) -> io::Result<()> {
    // A folder that also serves others, such as /tmp or a home, stays as it is.
    let mut is_shared = fs::metadata(data_dir)?.permissions().mode() & STICKY != 0;
    let mut outcome = Ok(());
    for entry in fs::read_dir(data_dir)? {
        let (name, path) = entry.map(|entry| (entry.file_name(), entry.path()))?;
        if OWN_NAMES.iter().any(|own| name.as_encoded_bytes().starts_with(own.as_bytes())) {
            outcome = outcome.and(tighten_tree(&path));
        } else {
            is_shared |= path.is_dir() && name != "lost+found";
        }
    }
    if is_shared { outcome } else { outcome.and(tighten(data_dir)) }
}

/// Links are not followed.
fn tighten_tree(path: &Path) -> io::Result<()> {
    if path.is_symlink() {
        return Ok(());
    }
    tighten(path)?;
    if path.is_dir() {
        fs::read_dir(path)?.try_for_each(|entry| tighten_tree(&entry?.path()))
    } else {
        Ok(())
    }
}

fn tighten(path: &Path) -> io::Result<()> {
    let mode = fs::metadata(path)?.permissions().mode();
    if mode & GROUP_AND_OTHERS == 0 {
        return Ok(());
    }
    fs::set_permissions(path, Permissions::from_mode(mode & !GROUP_AND_OTHERS))
}

//! The crate through its public interface.

mod events;
mod faults;
mod storage;
mod support;

use std::path::Path;

use hopscope_journal::{Journal, JournalConfig};
use hopscope_model::Event;

fn open(data_dir: &Path) -> Journal {
    Journal::open(data_dir, &JournalConfig::default()).unwrap()
}

fn open_one_mib(data_dir: &Path) -> Journal {
    Journal::open(data_dir, &JournalConfig { max_mib: 1, ..JournalConfig::default() }).unwrap()
}

fn journal_of(events: Vec<Event>) -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    open(dir.path()).append(events, None);
    dir
}

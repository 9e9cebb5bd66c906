//! What a data directory holds of each kind, whether a process has it open or not.

use std::path::Path;

use anyhow::{Context, Result};
use hopscope_archive::Usage;
use hopscope_index::stats::StatsReader;
use hopscope_index::{Holdings, IndexReader, Reach};
use hopscope_journal::JournalReader;
use hopscope_model::Timestamp;
use hopscope_settings::Config;

pub struct Stores<'a> {
    pub folder: &'a Path,
    pub journal: &'a JournalReader,
    pub index: &'a IndexReader,
    pub statistics: &'a StatsReader,
    /// Of the packet files, and of the incident files.
    pub files: [Usage; 2],
}

impl Stores<'_> {
    pub fn holdings(&self, config: &Config, now: Timestamp) -> Result<Holdings> {
        let reach = |kind: &str, Usage { oldest, bytes }, max_mib: u64, max_age| Reach {
            kind: kind.into(),
            oldest,
            bytes,
            max_bytes: max_mib << 20,
            max_age,
        };
        let events = Usage { oldest: self.journal.oldest(), bytes: self.journal.bytes()? };
        let mut kinds = vec![reach("events", events, config.journal.max_mib, config.journal.max_age)];
        kinds.extend(self.index.reach()?);
        kinds.extend(self.statistics.reach(&config.history)?);
        kinds.push(reach("packets", self.files[0], config.watch.max_mib, config.watch.max_age));
        kinds.push(reach("incident_files", self.files[1], config.recorder.max_mib, config.recorder.max_age));
        Holdings::of(self.folder, now, kinds)
            .with_context(|| format!("cannot measure the disk of {}", self.folder.display()))
    }
}

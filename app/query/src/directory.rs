//! Answers from a data directory or a backup. Nothing in it changes, and a collector may be running on it.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use hopscope_archive::{HeartbeatFiles, IncidentFile, StoredFiles};
use hopscope_index::stats::{Answer, Question, StatsReader};
use hopscope_index::{IndexReader, check_finished};
use hopscope_inventory::Inventory;
use hopscope_journal::JournalReader;
use hopscope_model::ledger::Gap;
use hopscope_model::{Filters, Timestamp};
use hopscope_runtime::Stores;
use hopscope_settings::{Config, invalid_input};
use hopscope_sketches::Rank;
use serde_json::Value;

use crate::history::{Backend, History};
use crate::source::{ItemVisitor, Source, Status, Visitor};
use crate::stored;

pub struct Directory<'a> {
    folder: &'a Path,
    config: &'a Config,
    journal: JournalReader,
    gaps: Vec<Gap>,
    /// When its collector last ran, or its last event.
    now: Timestamp,
}

impl<'a> Directory<'a> {
    /// Copies it to a folder that is empty or does not exist.
    pub fn back_up(&self, to: &Path) -> Result<()> {
        hopscope_archive::make_private(to);
        Ok(hopscope_index::back_up(self.folder, to, &self.config.history, self.config.periods()?)?)
    }

    pub fn open(folder: &'a Path, config: &'a Config) -> Result<Self> {
        check_finished(folder).map_err(invalid_input)?;
        let journal = JournalReader::open_untouched(folder).map_err(invalid_input)?;
        let (_, heartbeat, gaps) = HeartbeatFiles::open(folder);
        let now = heartbeat.map(|it| it.alive).max(journal.newest()).unwrap_or_else(Timestamp::now);
        Ok(Self { folder, config, journal, gaps: gaps.0, now })
    }

    fn index(&self) -> Result<IndexReader> {
        let settings = (&self.config.history, self.config.periods()?);
        Ok(IndexReader::open_untouched(self.folder, &self.journal, settings, self.gaps.clone())?)
    }

    /// Newest first.
    pub fn incident_files(&self) -> Result<Vec<IncidentFile>> {
        let mut files = StoredFiles::open(self.folder)?.incident_files;
        files.sort_by_key(|file| std::cmp::Reverse(file.description.time));
        Ok(files)
    }
}

impl Source for Directory<'_> {
    fn now(&mut self) -> Result<Timestamp> {
        Ok(self.now)
    }

    fn flows(&mut self, filters: &Filters, limit: usize, visit: ItemVisitor) -> Result<bool> {
        stored::flows(&self.index()?, (filters, self.now), limit, visit)
    }

    fn events(&mut self, filters: &Filters, limit: usize, visit: ItemVisitor) -> Result<bool> {
        stored::events(&self.journal, (filters, self.now), limit, visit)
    }

    fn packets(&mut self, filters: &Filters, limit: usize, visit: Visitor<Value>) -> Result<bool> {
        stored::packets(&StoredFiles::open(self.folder)?.packets, (filters, self.now), limit, visit)
    }

    fn traffic(&mut self, _: &Filters, _: Rank, _: usize) -> Result<Value> {
        Err(invalid_input(
            "--from: the counts of `top` are not stored; ask a running hopscope, or give a capture",
        ))
    }

    fn statistics(&mut self, question: &Question, names: Arc<Inventory>) -> Result<Answer> {
        let answer = StatsReader::open(self.folder).answer(question, self.now)?;
        // The index keeps gaps for longer than their own file does, but statistics do not fail with it.
        let index = self.index().ok();
        let gaps_during = |since: Timestamp, until: Option<Timestamp>| {
            let stored = index.as_ref().and_then(|index| index.gaps(Some(since), until).ok());
            anyhow::Ok(stored.unwrap_or_else(|| self.gaps.clone()))
        };
        Ok(answer.with_gaps(question, gaps_during)?.named(&*names))
    }

    fn status(&mut self) -> Result<Vec<Status>> {
        let Self { folder, ref journal, .. } = *self;
        let stores = Stores {
            folder,
            journal,
            index: &self.index()?,
            statistics: &StatsReader::open(folder),
            files: StoredFiles::open(folder)?.usage,
        };
        Ok(vec![Status { storage: Some(stores.holdings(self.config, self.now)?), ..Status::default() }])
    }

    fn into_history(self: Box<Self>, names: Arc<Inventory>) -> Result<History> {
        let mut past = self.index()?.past(Vec::new()).with_statistics(StatsReader::open(self.folder));
        Ok(History {
            backend: Backend::Local(Box::new(move |request| Ok(request.ask(&mut past)?))),
            now: self.now,
            names,
        })
    }

    fn finish(&self) -> Result<()> {
        Ok(())
    }
}

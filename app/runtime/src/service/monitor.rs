//! Takes up where the last run ended, and leaves word for the next.

use hopscope_archive::{Heartbeat, HeartbeatFiles};
use hopscope_journal::Journal;
use hopscope_model::ledger::{Gap, Ledger, Loss};
use hopscope_model::{Span, Timestamp};
use hopscope_net::PeerStatus;
use parking_lot::Mutex;

use super::gaps::Gaps;
use super::open_episodes;
use crate::storage::Storage;

/// More than an event can lag behind the wall clock on its way to the journal.
const EVENT_LAG: Span = Span::from_secs(60);

pub struct GapMonitor {
    state: Mutex<(Gaps, HeartbeatFiles)>,
    /// A copy for readers, who must not wait for the disk.
    published: Mutex<Vec<Gap>>,
}

impl GapMonitor {
    /// Before anything is added to the journal.
    pub fn resume(Storage { folder, journal, archive, .. }: &Storage) -> Self {
        let (files, last_run, log) = HeartbeatFiles::open(folder);
        let mut gaps = Gaps::resume(log, last_run, journal);
        if let Some(since) = archive.packets_unsaved_since() {
            gaps.add(since, Timestamp::now(), "archive", "packets_unsaved", None);
        }
        match open_episodes::endings(&journal.reader(), last_run.and_then(|run| run.episodes_ended_before)) {
            Ok(endings) => journal.append(endings, None),
            Err(error) => tracing::warn!("congestion that the last run left open stays so: {error}"),
        }
        Self { state: Mutex::new((gaps, files)), published: Mutex::default() }
    }

    pub fn gaps(&self) -> Vec<Gap> {
        self.published.lock().clone()
    }

    /// No open episode started before `open_since`, which is `None` where that is not known.
    pub fn record(
        &self,
        ledger: &Ledger,
        losses: Vec<Loss>,
        peers: Option<PeerStatus>,
        open_since: Option<Timestamp>,
        journal: &Journal,
    ) {
        let (gaps, files) = &mut *self.state.lock();
        let alive = gaps.look(ledger, losses, peers, journal);
        let episodes_ended_before = open_since.map(|since| since.min(alive) - EVENT_LAG);
        let (journal_end, oldest_event) = (journal.end(), gaps.oldest_event);
        let skipped = gaps.retention.skipped();
        files.save(Heartbeat { alive, journal_end, oldest_event, episodes_ended_before, skipped }, &gaps.log);
        // Only now, so that a gap that anyone has seen survives a kill.
        self.published.lock().clone_from(&gaps.log.0);
    }
}

//! The way in for questions.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hopscope_journal::readers::open_untouched;
use hopscope_journal::{JournalReader, is_damage, with_suffix};
use hopscope_model::ledger::Gap;
use hopscope_model::{OngoingCongestion, Timestamp};
use tempfile::TempDir;

use crate::backup::Snapshot;
use crate::chapters::Chapter;
use crate::indexer::{Failure, Indexer, Setup, is_made};
use crate::kind::Kind;
use crate::shared::{Periods, Shared};
use crate::tables::{self, FILE_NAME, Progress};
use crate::{HistoryConfig, IndexError, Past, Reach, records};

/// For the index to take in the latest events. One that is further behind than `MAX_BACKLOG` is not waited for.
const PATIENCE: Duration = Duration::from_secs(5);
const MAX_BACKLOG: u64 = 1 << 20;
/// For the index of another process, if that is running.
const WAIT_FOR_WRITER: Duration = Duration::from_secs(1);
/// Of the stored gaps, an answer takes the latest this many.
pub const MAX_GAPS: usize = 10_000;

#[derive(Clone)]
pub struct IndexReader {
    pub(crate) shared: Arc<Shared>,
    /// Holds a copy that was brought up to date.
    _scratch: Option<Arc<TempDir>>,
}

impl IndexReader {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, _scratch: None }
    }

    /// The index of another process, or of none. Nothing in the folder changes: an index that is absent, behind, of an earlier format or
    /// damaged is made good in a temporary one. `gaps` are those of the folder's `gaps.json`.
    pub fn open_untouched(
        folder: &Path,
        journal: &JournalReader,
        (config, periods): (&HistoryConfig, Periods),
        gaps: Vec<Gap>,
    ) -> Result<Self, IndexError> {
        let (mut path, mut scratch, began) = (folder.join(FILE_NAME), None, Instant::now());
        let end = journal.end().map_err(|error| IndexError::unusable(folder, error))?;
        let position = loop {
            let position = position_of(&path);
            let may_advance = with_suffix(&path, "-shm").exists() && began.elapsed() < WAIT_FOR_WRITER;
            if !(may_advance && matches!(position, Ok(Some(position)) if position < end)) {
                break position;
            }
            std::thread::sleep(WAIT_FOR_WRITER / 50);
        };
        if !matches!(position, Ok(Some(position)) if position >= end && tables::is_current(&path)) {
            let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
            let temporary = tempfile::Builder::new().prefix("hopscope-").permissions(private).tempdir();
            let temporary =
                scratch.insert(temporary.map_err(|it| IndexError::unusable(std::env::temp_dir(), it))?);
            let mut setup =
                Setup::new(temporary.path().join(FILE_NAME), folder, journal.clone(), config, true);
            match position {
                Ok(None) => {}
                Ok(Some(_)) => Snapshot::of(&path)?.copy_to(&setup.path)?,
                Err(Failure::Damage(cause)) => {
                    tracing::warn!("{} is damaged ({cause}), so the journal is read", path.display());
                    (setup.damaged, setup.indexed_since) =
                        (path.clone(), setup.indexed_since.or(Some(Timestamp(0))));
                }
                Err(failure) => return Err(failure.at(path)),
            }
            Indexer::catch_up(&setup, periods.lifetime(), &gaps).map_err(|failure| failure.at(path))?;
            path = setup.path;
        }
        let shared = Shared::new(path, open_untouched, config, periods);
        let mut state = shared.lock();
        (state.is_at_rest, state.gaps) = (true, gaps);
        drop(state);
        Ok(Self { shared: shared.into(), _scratch: scratch.map(Arc::new) })
    }

    /// The history with every event so far, if the index can catch up soon. Otherwise its answers are partial.
    pub fn past(&self, ongoing: Vec<OngoingCongestion>) -> Past {
        let patience = if self.shared.lock().backlog > MAX_BACKLOG { Duration::ZERO } else { PATIENCE };
        Past::new(self.clone(), !self.shared.await_current(patience), ongoing)
    }

    /// Has the index rebuilt if the error shows damage.
    pub(crate) fn checked<T>(&self, outcome: rusqlite::Result<T>) -> Result<T, IndexError> {
        outcome.map_err(|error| {
            if !is_damage(&error) {
                return IndexError::Unreadable(error.to_string());
            }
            self.shared.lock().damage.get_or_insert(error.to_string());
            self.shared.asked.notify_one();
            IndexError::Damaged(error.to_string())
        })
    }

    /// Those that overlap the period, the latest to end last.
    pub fn gaps(&self, since: Option<Timestamp>, until: Option<Timestamp>) -> Result<Vec<Gap>, IndexError> {
        let mut gaps = self.checked(records::gaps(&self.shared.readers, since, until, MAX_GAPS))?;
        let recent = self.recent_gaps(since, until);
        let names: hashbrown::HashSet<_> =
            recent.iter().map(|gap| (gap.start, &gap.stage, &gap.cause)).collect();
        gaps.retain(|gap| !names.contains(&(gap.start, &gap.stage, &gap.cause)));
        gaps.extend(recent.iter().cloned());
        gaps.sort_by_key(|gap| gap.end);
        Ok(gaps)
    }

    /// Only those that the process has on record, which takes no reading.
    pub fn recent_gaps(&self, since: Option<Timestamp>, until: Option<Timestamp>) -> Vec<Gap> {
        let overlaps =
            |gap: &&Gap| since.is_none_or(|it| gap.end >= it) && until.is_none_or(|it| gap.start <= it);
        self.shared.lock().gaps.iter().filter(overlaps).cloned().collect()
    }

    /// The last stop of the collector, if its flows still count as live at `now`, though the collector has forgotten them.
    pub fn recent_stop(&self, now: Timestamp) -> Option<Timestamp> {
        self.last_stop().filter(|stop| (*stop..=*stop + self.shared.lock().periods.expiry).contains(&now))
    }

    /// When the run before this one ended.
    pub fn last_stop(&self) -> Option<Timestamp> {
        self.shared.lock().gaps.iter().rfind(|gap| gap.is_downtime()).map(|gap| gap.start)
    }

    pub fn reach(&self) -> Result<Vec<Reach>, IndexError> {
        let reach = |db: &rusqlite::Connection, kind: Kind| {
            let oldest = match kind.is_of_records() {
                true => records::oldest(db, kind)?,
                false => Chapter::all(db, kind)?.iter().map(|chapter| chapter.period.0).min(),
            };
            let ((max_bytes, max_age), (bytes, _)) =
                (kind.limits(&self.shared.config), tables::account(db, kind)?);
            Ok(Reach { kind: kind.name().into(), oldest, bytes, max_bytes, max_age })
        };
        self.checked(
            self.shared.readers.read(|db| Kind::ALL.into_iter().map(|kind| reach(db, kind)).collect()),
        )
    }
}

/// `None` if there is no index.
fn position_of(path: &Path) -> Result<Option<u64>, Failure> {
    if !path.exists() {
        return Ok(None);
    }
    let db = open_untouched(path)?;
    Ok(is_made(&db)?.then(|| Progress::read(&db)).transpose()?.map(|progress| progress.position))
}

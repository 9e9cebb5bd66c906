//! `heartbeat.json` and `gaps.json`: what one run tells the next, however it ends.

use std::path::{Path, PathBuf};

use hopscope_model::ledger::GapLog;
use hopscope_model::{RetentionClock, SkippedTime, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::durable;

const VERSION: u32 = 1;
const GAPS_FILE: &str = "gaps.json";
const HEARTBEAT_FILE: &str = "heartbeat.json";

#[derive(Serialize, Deserialize)]
struct StoredGaps {
    gaps: GapLog,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Heartbeat {
    pub alive: Timestamp,
    pub journal_end: u64,
    /// The time of the journal's first events, which dates their loss.
    pub oldest_event: Option<Timestamp>,
    /// Every congestion episode that started before this has ended.
    pub episodes_ended_before: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<SkippedTime>,
}

impl Heartbeat {
    /// Call it before any store in the folder applies its limit on age.
    pub fn resume_retention(folder: &Path) {
        if let Ok(Some(Self { skipped, alive, .. })) =
            durable::read_json(&folder.join(HEARTBEAT_FILE), VERSION)
        {
            RetentionClock::inherit(skipped, alive);
        }
    }
}

pub struct HeartbeatFiles {
    folder: PathBuf,
    saved_gaps: GapLog,
}

impl HeartbeatFiles {
    /// With what the last run left in them.
    pub fn open(folder: &Path) -> (Self, Option<Heartbeat>, GapLog) {
        let gaps = load(&folder.join(GAPS_FILE)).map(|StoredGaps { gaps }| gaps).unwrap_or_default();
        (Self { folder: folder.into(), saved_gaps: gaps.clone() }, load(&folder.join(HEARTBEAT_FILE)), gaps)
    }

    /// Gaps that cannot be saved hold the heartbeat back, so the next run takes their time for downtime.
    pub fn save(&mut self, heartbeat: Heartbeat, gaps: &GapLog) {
        let mut save_both = || {
            if gaps.0 != self.saved_gaps.0 {
                save(&self.folder.join(GAPS_FILE), StoredGaps { gaps: gaps.clone() })?;
                self.saved_gaps = gaps.clone();
            }
            save(&self.folder.join(HEARTBEAT_FILE), heartbeat)
        };
        // A full disk is for the journal to report.
        if let Err(error) = save_both() {
            tracing::debug!("cannot write the heartbeat in {}: {error}", self.folder.display());
        }
    }
}

/// `None` if there is no such file that this version can read.
fn load<T: DeserializeOwned>(path: &Path) -> Option<T> {
    let read = durable::read_json(path, VERSION);
    read.inspect_err(|error| tracing::warn!("{} is begun anew: {error}", path.display())).ok()?
}

fn save(path: &Path, contents: impl Serialize) -> durable::Result<()> {
    durable::replace(path, &path.with_extension(durable::UNFINISHED), durable::json(VERSION, contents))
}

//! The `[journal]` section.

use hopscope_model::Span;
use serde::{Deserialize, Serialize};

const MAX_MIB: u64 = 1 << 22;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct JournalConfig {
    pub max_mib: u64,
    /// Counted from when an event was written, since a replay's events may be old already.
    pub max_age: Span,
    /// Not a setting. A journal that is removed at the end need not reach the disk.
    #[serde(skip)]
    pub is_temporary: bool,
}

impl Default for JournalConfig {
    fn default() -> Self {
        Self { max_mib: 1024, max_age: Span::from_secs(7 * 86_400), is_temporary: false }
    }
}

impl JournalConfig {
    /// The error names the key at fault.
    pub fn check(&self) -> Result<(), String> {
        if !(1..=MAX_MIB).contains(&self.max_mib) {
            return Err(format!("journal.max_mib must be from 1 to {MAX_MIB}, not {}", self.max_mib));
        }
        if self.max_age < Span::from_secs(1) {
            return Err("journal.max_age must be at least 1s".into());
        }
        Ok(())
    }
}

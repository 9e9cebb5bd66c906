//! The kinds of history, each with its own limits.

use hopscope_model::Span;

use crate::HistoryConfig;

/// Its name is that of its table, or the `kind` of its chapters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Incidents,
    /// The incidents that are nothing but drops.
    Drops,
    Episodes,
    Gaps,
    Paths,
    Latencies,
    Counts,
}

impl Kind {
    pub const ALL: [Self; 7] = [
        Self::Incidents,
        Self::Drops,
        Self::Episodes,
        Self::Gaps,
        Self::Paths,
        Self::Latencies,
        Self::Counts,
    ];
    pub const OF_RECORDS: [Self; 4] = [Self::Incidents, Self::Drops, Self::Episodes, Self::Gaps];

    pub fn name(self) -> &'static str {
        ["incidents", "drops", "episodes", "gaps", "paths", "latencies", "counts"][self as usize]
    }

    pub fn is_of_records(self) -> bool {
        Self::OF_RECORDS.contains(&self)
    }

    /// The most bytes, and the greatest age.
    pub fn limits(self, config: &HistoryConfig) -> (u64, Span) {
        let (mib, age) = match self {
            Self::Incidents => (config.incidents_max_mib, config.incidents_max_age),
            Self::Drops => (config.drops_max_mib, config.drops_max_age),
            Self::Episodes => (config.episodes_max_mib, config.episodes_max_age),
            Self::Gaps => (config.gaps_max_mib, config.gaps_max_age),
            Self::Paths => (config.paths_max_mib, config.paths_max_age),
            Self::Latencies => (config.latencies_max_mib, config.latencies_max_age),
            Self::Counts => (config.counts_max_mib, config.counts_max_age),
        };
        (mib << 20, age)
    }
}

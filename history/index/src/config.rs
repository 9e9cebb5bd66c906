//! The `[history]` section.

use hopscope_model::Span;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

const WEEK: Span = Span::from_secs(7 * 86_400);
const THIRTEEN_MONTHS: Span = Span::from_secs(397 * 86_400);

/// The [index](stored-files.md#the-index) answers questions about the past, whatever the journal still holds. Each kind
/// of history has its own limits, and past either its oldest part is removed. Age counts from when it was last written.
#[derive(Clone, Debug, SmartDefault, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HistoryConfig {
    /// How long an incident of another kind than `drops` is kept.
    #[default(THIRTEEN_MONTHS)]
    #[schemars(extend("formatMinimum" = "1s"))]
    pub incidents_max_age: Span,
    /// The MiB for incidents of other kinds than `drops`.
    #[default = 512]
    #[schemars(range(min = 1, max = 1 << 22))]
    pub incidents_max_mib: u64,
    /// How long a burst of drops is kept.
    #[default(THIRTEEN_MONTHS)]
    #[schemars(extend("formatMinimum" = "1s"))]
    pub drops_max_age: Span,
    /// The MiB for bursts of drops.
    #[default = 256]
    #[schemars(range(min = 1, max = 1 << 22))]
    pub drops_max_mib: u64,
    /// How long an episode of congestion is kept.
    #[default(THIRTEEN_MONTHS)]
    #[schemars(extend("formatMinimum" = "1s"))]
    pub episodes_max_age: Span,
    /// The MiB for episodes of congestion.
    #[default = 1024]
    #[schemars(range(min = 1, max = 1 << 22))]
    pub episodes_max_mib: u64,
    /// How long a gap is kept.
    #[default(THIRTEEN_MONTHS)]
    #[schemars(extend("formatMinimum" = "1s"))]
    pub gaps_max_age: Span,
    /// The MiB for gaps.
    #[default = 64]
    #[schemars(range(min = 1, max = 1 << 22))]
    pub gaps_max_mib: u64,
    /// How long a flow's path is kept.
    #[default(WEEK)]
    #[schemars(extend("formatMinimum" = "1s"))]
    pub paths_max_age: Span,
    /// The MiB for the flows' paths.
    #[default = 1024]
    #[schemars(range(min = 1, max = 1 << 22))]
    pub paths_max_mib: u64,
    /// How long a change of latency is kept.
    #[default(WEEK)]
    #[schemars(extend("formatMinimum" = "1s"))]
    pub latencies_max_age: Span,
    /// The MiB for the changes of the flows' latencies.
    #[default = 1024]
    #[schemars(range(min = 1, max = 1 << 22))]
    pub latencies_max_mib: u64,
    /// How long a RoCEv2 count is kept.
    #[default(WEEK)]
    #[schemars(extend("formatMinimum" = "1s"))]
    pub counts_max_age: Span,
    /// The MiB for RoCEv2's counts of NAKs, retransmissions, notifications, marks and pauses.
    #[default = 512]
    #[schemars(range(min = 1, max = 1 << 22))]
    pub counts_max_mib: u64,
    /// How long the statistics of 10 seconds are kept.
    #[default(Span::from_secs(86_400))]
    #[schemars(extend("formatMinimum" = "1s"))]
    pub stats_10s_max_age: Span,
    /// The MiB for the statistics of 10 seconds.
    #[default = 1024]
    #[schemars(range(min = 1, max = 1 << 22))]
    pub stats_10s_max_mib: u64,
    /// How long the statistics of 5 minutes are kept.
    #[default(Span::from_secs(30 * 86_400))]
    #[schemars(extend("formatMinimum" = "1s"))]
    pub stats_5m_max_age: Span,
    /// The MiB for the statistics of 5 minutes.
    #[default = 2048]
    #[schemars(range(min = 1, max = 1 << 22))]
    pub stats_5m_max_mib: u64,
    /// How long the statistics of an hour are kept.
    #[default(THIRTEEN_MONTHS)]
    #[schemars(extend("formatMinimum" = "1s"))]
    pub stats_1h_max_age: Span,
    /// The MiB for the statistics of an hour.
    #[default = 4096]
    #[schemars(range(min = 1, max = 1 << 22))]
    pub stats_1h_max_mib: u64,
}

//! The `[watch]` and `[recorder]` sections.

use hopscope_model::Span;
use hopscope_wire::orders::{MAX_RECORDING_MIB, Watch};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use crate::MAX_WATCHES;

const WEEK: Span = Span::from_secs(7 * 86_400);

/// The collector keeps [every packet](../guides/packets-and-recordings.md) of the flows that are watched. It sends its
/// watches to the reporters.
#[derive(Clone, Debug, SmartDefault, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct WatchConfig {
    /// The watches that are in force at every start. Each needs at least one condition, and takes the flows that meet
    /// all of its conditions.
    #[schemars(length(max = MAX_WATCHES))]
    pub flows: Vec<Watch>,
    /// The most flows that are stored at one time. A flow that has been silent for 10 s makes room. Packets of further
    /// flows count as `packets_untracked`.
    #[default = 1024]
    #[schemars(range(min = 1, max = 16_384))]
    pub max_flows: usize,
    /// The MiB that the files of packets may take. Past it, the oldest are removed.
    #[default = 2048]
    #[schemars(range(min = 1, max = 1 << 30))]
    pub max_mib: u64,
    /// How long a file of packets is kept.
    #[default(WEEK)]
    #[schemars(extend("formatMinimum" = "1s"))]
    pub max_age: Span,
    /// Also writes each packet to `influx.url`, in the measurement `packet`, which the dashboard "Watched flows" shows.
    pub influx: bool,
    /// Also sends each packet's JSON to `kafka.brokers`, in the topic `hopscope.packets`, keyed by flow.
    pub kafka: bool,
}

/// Reporters keep their latest reports in a ring. When something happens, the collector stores those around it as an
/// [incident file](../guides/packets-and-recordings.md). Reporters read `enabled`, `buffer_mib` and `keep_payload`. The
/// collector reads `enabled` and the rest.
#[derive(Clone, Debug, SmartDefault, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RecorderConfig {
    /// Whether reports are recorded. If it is not set, live reports are and a capture is not. Set it to have `replay
    /// --data-dir` cut incident files from a long capture.
    pub enabled: Option<bool>,
    /// The size in MiB of a reporter's ring.
    #[default = 32]
    #[schemars(range(min = 1, max = MAX_RECORDING_MIB))]
    pub buffer_mib: usize,
    /// Stores reports as they came, with any of your users' payload that the switches included.
    pub keep_payload: bool,
    /// How long before its cause a file begins.
    #[default(Span::from_secs(1))]
    pub before: Span,
    /// How long after its cause a file ends.
    #[default(Span::from_secs(2))]
    pub after: Span,
    /// The least time between two files for one kind of cause. Causes in between count as `incidents_skipped`. It must
    /// be at least 1 s, and no less than `recorder.after`.
    #[default(Span::from_secs(60))]
    pub interval: Span,
    /// This many drops within a second are a cause.
    #[default = 10]
    #[schemars(range(min = 1))]
    pub drop_burst: u32,
    /// The MiB that incident files may take. Past it, the oldest are removed.
    #[default = 1024]
    #[schemars(range(min = 1, max = 1 << 30))]
    pub max_mib: u64,
    /// How long an incident file is kept.
    #[default(WEEK)]
    #[schemars(extend("formatMinimum" = "1s"))]
    pub max_age: Span,
}

impl WatchConfig {
    /// The error names the key at fault.
    pub fn watches(&self) -> Result<Vec<Watch>, String> {
        let mut watches = Vec::<Watch>::new();
        for (at, watch) in self.flows.iter().enumerate() {
            let watch = watch.clone().checked().map_err(|cause| format!("watch.flows[{at}]: {cause}"))?;
            if watches.iter().any(|known| known.name == watch.name) {
                return Err(format!("watch.flows[{at}]: the name `{}` is taken", watch.name));
            }
            watches.push(watch);
        }
        Ok(watches)
    }
}

impl RecorderConfig {
    /// The error names the key at fault.
    pub fn check(&self) -> Result<(), String> {
        if self.interval < self.after.max(Span::from_secs(1)) {
            return Err("recorder.interval must be at least 1s, and no less than recorder.after".to_owned());
        }
        Ok(())
    }
}

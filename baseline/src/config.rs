//! The `[baseline]` section.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

/// The XDP collector, which `hopscope baseline` and `hopscope compare` run. It takes its thresholds from `[detect]`,
/// and each sender's `dialect` and `time_unit` from `[reporter]`.
#[derive(Clone, Debug, SmartDefault, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BaselineConfig {
    /// The network interface on which reports arrive. `hopscope baseline` needs it, and also takes it as `--interface`.
    pub interface: Option<String>,
    /// The value of the tag `collector` in InfluxDB and of the header in Kafka, which tells this collector's events
    /// from another's.
    #[default = "baseline"]
    #[schemars(length(min = 1))]
    pub name: String,
    /// Lets reports go on to this host's sockets, so that a reporter can read them too.
    pub pass_reports: bool,
    /// The number of flows that the kernel's table holds. The table cannot grow. It costs 16 bytes a flow at the start,
    /// and about 570 more for each live flow. A table far larger than needed is slower, as it misses the cache more.
    #[default(1 << 17)]
    #[schemars(range(min = 1, max = 100_000_000))]
    pub max_flows: u32,
    /// The size in MiB of the ring that carries events out of the kernel. It is emptied every millisecond.
    #[default = 16]
    #[schemars(range(min = 1, max = 1024), extend("powerOfTwo" = true))]
    pub ring_mib: u32,
}

//! The `[traffic]` section.

use hopscope_model::Span;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

/// Reporters can [count traffic](../guides/traffic.md) before they filter. They read these keys, except
/// `spreader_threshold`.
#[derive(Clone, Debug, SmartDefault, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TrafficConfig {
    /// Whether the reporter counts traffic. If it is not set, only `demo` and `top --from` do.
    pub enabled: Option<bool>,
    /// The period over which traffic is counted. Epochs begin at its multiples since 1970, so all reporters need the
    /// same.
    #[default(Span::from_secs(5))]
    #[schemars(extend("formatMinimum" = "1s", "formatMaximum" = "1h"))]
    pub epoch: Span,
    /// The packets a second up to which every counter is updated. Above it, the reporter samples. With `count_flows`,
    /// the packets of 65,536 flows are always counted exactly, and do not count towards it.
    #[default = 1_000_000]
    #[schemars(range(min = 1000))]
    pub exact_rate: u64,
    /// Also keeps each flow's totals by Key-Increment. That costs four FETCH_ADDs a second for each flow, and beyond
    /// 65,536 flows a second, a report for each packet. Turn it off on a link with that many.
    #[default = true]
    pub count_flows: bool,
    /// Says that the switches neither sample nor filter their reports, so that a count of reports is a count of
    /// packets.
    pub every_packet_reported: bool,
    /// The fewest destinations that make a source a superspreader. The collector reads it.
    #[default = 100]
    #[schemars(range(min = 20))]
    pub spreader_threshold: u64,
}

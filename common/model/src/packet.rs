//! One packet of a watched flow.

use schemars::JsonSchema;
use serde::Serialize;

use crate::{FlowKey, Timestamp};

/// A packet of a watched flow. Durations are nanoseconds. What cannot be worked out from the reports is absent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(tag = "type", rename = "packet")]
#[schemars(rename = "Packet")]
pub struct Packet {
    /// When it left the sink: that switch's clock, set by the time at which the flow's first report came.
    pub time: Timestamp,
    pub received: Timestamp,
    pub flow: FlowKey,
    /// Its length as its IP header states it.
    pub length: u16,
    pub delay_is_relative: bool,
    /// From entering the source to leaving the sink. If relative, less that of the flow's first packet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay: Option<i64>,
    /// The delay less that of the packet before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay_variation: Option<i64>,
    /// Since the packet before left the sink.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inter_arrival: Option<i64>,
    /// The sum of the hop latencies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub residence: Option<i64>,
    /// The source switch's own reading, in its ticks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_clock: Option<i64>,
    /// The sink's own reading, in its ticks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sink_clock: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sequence: Option<i64>,
    /// Packets missing just before this one, or -1 if it is one that was missing. The sum is the loss.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost: Option<i64>,
    /// Why `lost` is absent although the packet has a number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub loss_unknown: Option<LossUnknown>,
    /// It came after a packet with a later number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reordered: Option<bool>,
    /// It is a RoCEv2 request that was sent again, which is neither loss nor reordering.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retransmitted: Option<bool>,
}

/// Why a gap in the sequence numbers does not show loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LossUnknown {
    /// So many numbers are missing that the reports may be sampled or filtered. Heavy loss can look the same.
    Sampled,
    /// Reports of the same switch went missing at the same time.
    ReportsLost,
}

impl LossUnknown {
    pub const ALL: [Self; 2] = [Self::Sampled, Self::ReportsLost];

    pub fn name(self) -> &'static str {
        match self {
            Self::Sampled => "sampled",
            Self::ReportsLost => "reports_lost",
        }
    }
}

//! One entry of `[[detect.overrides]]`.

use hopscope_inventory::{IdOrName, LabelQuery, Selector};
use hopscope_model::Span;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Depth;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Override {
    /// A switch, by its ID or its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<IdOrName>,
    /// An egress port, by its number, or with `node` by its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub egress_port: Option<IdOrName>,
    /// A queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue_id: Option<u8>,
    /// Labels of the inventory that a port or its switch must all have, such as `"role=spine, speed=400G"`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<LabelQuery>,
    /// As `detect.hop_latency`. It cannot be chosen by queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hop_latency: Option<Span>,
    /// As `detect.flow_latency`, for the flows that pass. A flow that passes several has the smallest. It cannot be
    /// chosen by queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flow_latency: Option<Span>,
    /// As `detect.queue_occupancy`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue_occupancy: Option<Depth>,
    /// As `detect.queue_congestion`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue_congestion: Option<u32>,
    /// As `detect.link_utilization`. It cannot be chosen by queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link_utilization: Option<u32>,
    /// As `detect.congestion_high`. It also makes `congestion_low` half of it, unless that is set here or by a more
    /// specific entry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub congestion_high: Option<Depth>,
    /// As `detect.congestion_low`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub congestion_low: Option<Depth>,
    /// As `detect.congestion_silence`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub congestion_silence: Option<Span>,
}

impl Override {
    pub fn selector(&self) -> Selector<'_> {
        let Self { node, egress_port, queue_id, label, .. } = self;
        Selector {
            node: node.as_ref(),
            egress_port: egress_port.as_ref(),
            queue_id: queue_id.as_ref(),
            label: label.as_ref(),
        }
    }

    pub fn depths(&self) -> impl Iterator<Item = Depth> + use<> {
        [self.queue_occupancy, self.congestion_high, self.congestion_low].into_iter().flatten()
    }

    pub(super) fn has_latency(&self) -> bool {
        self.hop_latency.or(self.flow_latency).is_some()
    }

    /// The greater is the more specific.
    pub(super) fn specificity(&self) -> impl Ord + use<> {
        let (has_node, has_port) = (self.node.is_some(), self.egress_port.is_some());
        let labels = self.label.as_ref().map_or(0, |label| label.conditions().len());
        (has_node && has_port, has_node, labels, has_port, self.queue_id.is_some())
    }

    /// What can be said without the inventory.
    pub(crate) fn check(&self) -> Result<(), String> {
        let is_of_port = self.has_latency() || self.link_utilization.is_some();
        let is_of_queue =
            self.depths().count() > 0 || self.queue_congestion.is_some() || self.congestion_silence.is_some();
        let low = self.congestion_low.unwrap_or(Depth::Exported(0));
        Err(match self {
            Self { node: None, egress_port: None, queue_id: None, label: None, .. } => {
                "it needs a node, an egress_port, a queue_id or a label"
            }
            _ if !is_of_port && !is_of_queue => "it sets no threshold",
            Self { queue_id: Some(_), .. } if is_of_port => {
                "hop_latency, flow_latency and link_utilization cannot be chosen by queue_id"
            }
            Self { congestion_high: Some(high), .. } if low.is_below(*high) == Some(false) => {
                "congestion_high must be above congestion_low, and above zero"
            }
            Self { congestion_silence: Some(Span(0)), .. } => "congestion_silence must be longer than zero",
            _ => return Ok(()),
        }
        .to_owned())
    }
}

//! What is known of an epoch's traffic. The names are public: add, never change.
//!
//! An `_error` is how far the truth may lie from the estimate beside it, with 99% confidence.

use std::cmp::Reverse;
use std::net::IpAddr;

use hopscope_model::{EndNames, FlowFilter, FlowKey, Names, PlaceNames, QueueKey, Span, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;

use crate::FlowHash;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate<T> {
    pub value: T,
    pub error: T,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Volume {
    pub packets: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Epoch {
    pub start: Timestamp,
    pub end: Timestamp,
    /// Those whose whole sketch was merged.
    pub reporters: u32,
    pub reporters_expected: u32,
    /// Some reporter's traffic is missing, and the bounds do not allow for that.
    pub partial: bool,
    /// Some reporter started or stopped within it, so its rates can be too low.
    pub interrupted: bool,
}

/// What was counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    /// Data packets.
    Packets,
    /// Reports, which switches may have sampled or filtered.
    Reports,
    /// More than one of the others.
    Mixed,
    /// Packets, estimated from sFlow's samples and their sampling rates.
    Samples,
}

impl Basis {
    pub fn name(self) -> &'static str {
        match self {
            Self::Packets => "packets",
            Self::Reports => "reports",
            Self::Mixed => "mixed",
            Self::Samples => "samples",
        }
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Summary {
    #[serde(flatten)]
    pub epoch: Epoch,
    pub basis: Basis,
    /// Of counter updates, at the busiest reporter's busiest moment.
    pub sampled_one_in: u32,
    pub packets: u64,
    pub bytes: u64,
    pub flows: u64,
    pub flows_error: u64,
    /// Of the packets' spread over flows, in bits.
    pub entropy: f64,
    pub entropy_error: f64,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct HeavyHitter {
    pub flow: FlowKey,
    #[serde(flatten)]
    pub names: EndNames,
    pub packets: u64,
    pub bytes: u64,
    pub packets_error: u64,
    pub bytes_error: u64,
    /// By Key-Increment, from the collector's start until it was asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<Volume>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct HeavyChange {
    pub flow: FlowKey,
    #[serde(flatten)]
    pub names: EndNames,
    /// In packets.
    pub change: i64,
    pub change_error: u64,
    pub packets: u64,
    pub previous_packets: u64,
}

impl HeavyChange {
    pub fn named(self, names: &dyn Names) -> Self {
        Self { names: EndNames::of(&self.flow, names), ..self }
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Superspreader {
    pub src_ip: IpAddr,
    /// Its name in the inventory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub src_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vlan: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vni: Option<u32>,
    pub destinations: u64,
    pub destinations_error: u64,
}

impl Superspreader {
    pub fn named(self, names: &dyn Names) -> Self {
        Self { src_name: names.address(self.src_ip).map(str::to_owned), ..self }
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct SizeClass {
    pub min_packets: u64,
    pub max_packets: u64,
    pub flows: u64,
    pub flows_error: u64,
}

/// Of a whole port, unless it names a queue.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct PortRate {
    pub node_id: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub egress_port: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue_id: Option<u8>,
    #[serde(flatten)]
    pub names: PlaceNames,
    pub packets: u64,
    pub bytes: u64,
    /// A capture of one instant has no rates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub packets_per_second: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bits_per_second: Option<f64>,
}

impl PortRate {
    /// The queue of packets whose switch named none.
    pub const NO_QUEUE: u8 = u8::MAX;

    /// Each port, busiest first, followed by its queues.
    pub fn list(mut queues: Vec<(QueueKey, Volume)>, period: Span) -> Vec<Self> {
        let per_second =
            |amount: f64| (period.0 > 0).then(|| (amount * 1e10 / period.0 as f64).round() / 10.0);
        let rate = |queue: QueueKey, queue_id, Volume { packets, bytes }| Self {
            node_id: queue.link().node_id(),
            egress_port: queue.link().egress_port(),
            queue_id,
            names: PlaceNames::default(),
            packets,
            bytes,
            packets_per_second: per_second(packets as f64),
            bits_per_second: per_second(8.0 * bytes as f64),
        };
        queues.sort_by_key(|(queue, _)| *queue);
        let port = |queues: &[(QueueKey, Volume)]| {
            let sum =
                |part: fn(&Volume) -> u64| queues.iter().map(|(_, it)| part(it)).fold(0, u64::saturating_add);
            let whole =
                rate(queues[0].0, None, Volume { packets: sum(|it| it.packets), bytes: sum(|it| it.bytes) });
            let named = queues.iter().filter(|(queue, _)| queue.queue_id() != Self::NO_QUEUE);
            let named = named.map(|(queue, volume)| rate(*queue, Some(queue.queue_id()), *volume));
            Vec::from_iter([whole].into_iter().chain(named))
        };
        let mut ports: Vec<_> =
            queues.chunk_by(|one, next| one.0.link() == next.0.link()).map(port).collect();
        ports.sort_by_key(|port| Reverse(port[0].bytes));
        ports.concat()
    }
}

/// What orders heavy hitters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Rank {
    #[default]
    Packets,
    Bytes,
}

impl Rank {
    pub fn sort(self, hitters: &mut [HeavyHitter]) {
        hitters.sort_by_cached_key(|it| {
            let sizes = if self == Self::Packets { (it.packets, it.bytes) } else { (it.bytes, it.packets) };
            (Reverse(sizes), FlowHash::of(&it.flow).flow)
        });
    }
}

impl std::str::FromStr for Rank {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "packets" => Ok(Self::Packets),
            "bytes" => Ok(Self::Bytes),
            _ => Err(format!("`{text}` is neither packets nor bytes")),
        }
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct TrafficReport {
    #[serde(flatten)]
    pub summary: Summary,
    pub heavy_hitters: Vec<HeavyHitter>,
    pub heavy_changes: Vec<HeavyChange>,
    pub superspreaders: Vec<Superspreader>,
    pub flow_sizes: Vec<SizeClass>,
    pub ports: Vec<PortRate>,
}

impl TrafficReport {
    /// Reports are kept without names, so that a new name applies to earlier epochs too.
    pub fn named(mut self, names: &dyn Names) -> Self {
        self.heavy_hitters.iter_mut().for_each(|it| it.names = EndNames::of(&it.flow, names));
        self.heavy_changes = self.heavy_changes.into_iter().map(|it| it.named(names)).collect();
        self.superspreaders = self.superspreaders.into_iter().map(|it| it.named(names)).collect();
        self.ports.iter_mut().for_each(|it| it.names = PlaceNames::of(it.node_id, it.egress_port, names));
        self
    }

    /// What matches, and of that the first `limit` flows, changes, spreaders and ports.
    pub fn narrowed(&self, filter: &FlowFilter, rank: Rank, limit: usize) -> Self {
        let mut answer = self.clone();
        answer.heavy_hitters.retain(|hitter| filter.matches_key(&hitter.flow));
        rank.sort(&mut answer.heavy_hitters);
        answer.heavy_hitters.truncate(limit);
        answer.heavy_changes.retain(|change| filter.matches_key(&change.flow));
        answer.heavy_changes.truncate(limit);
        answer
            .superspreaders
            .retain(|it| filter.src_ip.as_ref().is_none_or(|prefix| prefix.contains(&it.src_ip)));
        answer.superspreaders.truncate(limit);
        answer.ports.retain(|port| filter.holds_for_node(|node| node == port.node_id));
        let mut ports = 0;
        answer.ports.retain(|port| {
            ports += usize::from(port.queue_id.is_none());
            ports <= limit
        });
        answer
    }
}

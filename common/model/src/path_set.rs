//! The paths over which a network spreads single flows, and the links that drop out of them.

use std::fmt;
use std::num::NonZeroU64;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::path_column::{PathColumn, path_of};
use crate::{FlowKey, LinkKey, Path, PathHop, Share, Timestamp, hole_at};

/// The most paths that a set lists.
pub const MAX_MEMBERS: usize = 512;

/// The ID of a set of paths, as 16 hexadecimal digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, JsonSchema)]
#[schemars(with = "String", inline, extend("pattern" = "^[0-9a-f]{16}$"))]
pub struct SetId(pub NonZeroU64);

/// The set that a flow is spread over, and at a change the one that it has left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FlowSets {
    pub current: Option<SetId>,
    pub previous: Option<SetId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathSet {
    pub id: SetId,
    /// In the order of their nodes and ports.
    pub members: Vec<Member>,
    /// Reports on paths for which the set had no room.
    pub unlisted: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// Without latencies, and without the last node's port, which differs from flow to flow.
    pub path: Path,
    /// Older reports count for less.
    pub reports: u64,
    /// The mean of the sums of its hop latencies.
    pub latency: Option<u64>,
}

/// One direction of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(from = "EdgeJson", into = "EdgeJson")]
#[schemars(rename = "Suspect", with = "EdgeJson")]
pub struct Edge {
    pub from: LinkKey,
    pub to: Option<u32>,
}

/// A link that sets have stopped using.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLink {
    pub edge: Edge,
    /// The last report that crossed it before its silence.
    pub last_seen: Timestamp,
    /// Other links that would explain the silence as well.
    pub suspects: Vec<Edge>,
    /// Some of the flows whose sets have it.
    pub flows: Vec<FlowKey>,
    pub flow_count: u64,
}

/// The last node that two paths share before they part, or the first path's first node if they share none.
pub fn fork(one: &[PathHop], other: &[PathHop]) -> Option<u32> {
    let shared = one.iter().zip(other).take_while(|(a, b)| a.step() == b.step()).count();
    let is_same_node = one.get(shared).zip(other.get(shared)).is_some_and(|(a, b)| a.node_id == b.node_id);
    one.get(if is_same_node { shared } else { shared.saturating_sub(1) }).map(|hop| hop.node_id)
}

impl PathSet {
    pub fn reports(&self) -> u64 {
        self.members.iter().fold(self.unlisted, |sum, member| sum.saturating_add(member.reports))
    }

    /// Each member with its part of the reports.
    pub fn shares(&self) -> impl Iterator<Item = (&Member, Share)> {
        let total = self.reports().max(1) as f64;
        self.members.iter().map(move |member| (member, (member.reports as f64 / total).into()))
    }

    pub fn has_node(&self, node_id: u32) -> bool {
        self.members.iter().flat_map(|member| &member.path).any(|hop| hop.node_id == node_id)
    }

    pub fn has_same_paths(&self, other: &Self) -> bool {
        self.members.iter().map(|member| &member.path).eq(other.members.iter().map(|member| &member.path))
    }

    /// The nodes at which its members part, with repeats.
    pub fn forks(&self) -> impl Iterator<Item = u32> {
        self.members.array_windows().filter_map(|[one, other]| fork(&one.path, &other.path))
    }
}

/// One path of a set.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Member")]
pub(crate) struct MemberJson<'a> {
    /// Node IDs, source first.
    path: PathColumn<'a, u32>,
    /// The egress port of each node, or null where it was not reported. The last node's is always null.
    #[serde(skip_serializing_if = "Option::is_none")]
    egress_ports: Option<PathColumn<'a, Option<u16>>>,
    /// Switches are missing from the path after this many of its hops.
    #[serde(skip_serializing_if = "Option::is_none")]
    hole_at: Option<u8>,
    /// Its part of the reports of the set's flows.
    #[schemars(with = "f64", range(min = 0, max = 1))]
    share: Share,
    /// The reports that the share rests on. Older ones count for less.
    reports: u64,
    /// The mean of the sums of its hop latencies, in nanoseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    latency: Option<u64>,
}

impl<'a> MemberJson<'a> {
    pub fn all_of(set: &'a PathSet) -> Vec<Self> {
        let json = |(Member { path, reports, latency }, share): (&'a Member, _)| Self {
            path: PathColumn::nodes(path),
            egress_ports: PathColumn::if_known(path, PathHop::egress_port),
            hole_at: hole_at(path).map(|at| at as u8),
            share,
            reports: *reports,
            latency: *latency,
        };
        set.shares().map(json).collect()
    }

    pub fn into_member(self) -> Member {
        let Self { path, egress_ports, hole_at, reports, latency, .. } = self;
        Member { path: path_of(path, egress_ports, hole_at), reports, latency }
    }
}

/// A link that may be the dead one.
#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
struct EdgeJson {
    /// The switch at which it begins.
    node_id: u32,
    /// The port of that switch.
    #[serde(skip_serializing_if = "Option::is_none")]
    egress_port: Option<u16>,
    /// The switch to which it leads.
    #[serde(skip_serializing_if = "Option::is_none")]
    next_node_id: Option<u32>,
}

impl From<Edge> for EdgeJson {
    fn from(Edge { from, to }: Edge) -> Self {
        Self { node_id: from.node_id(), egress_port: from.egress_port(), next_node_id: to }
    }
}

impl From<EdgeJson> for Edge {
    fn from(json: EdgeJson) -> Self {
        Self { from: LinkKey::new(json.node_id, json.egress_port), to: json.next_node_id }
    }
}

impl fmt::Display for SetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl Serialize for SetId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for SetId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let id = u64::from_str_radix(&text, 16).ok().and_then(NonZeroU64::new).map(Self);
        id.ok_or_else(|| de::Error::custom(format!("`{text}` is not the id of a path set")))
    }
}

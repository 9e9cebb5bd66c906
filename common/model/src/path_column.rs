//! A path in JSON: one list of nodes, and another for each thing that is known of its hops.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::{Path, PathHop, is_unordered};

#[derive(Deserialize, JsonSchema)]
#[serde(from = "Vec<T>", bound = "T: Deserialize<'de>")]
#[schemars(with = "Vec<T>", inline, bound = "T: JsonSchema")]
pub(crate) enum PathColumn<'a, T> {
    Read(Vec<T>),
    /// Written straight from the hops, without a list being allocated.
    Borrowed(&'a [PathHop], fn(&PathHop) -> T),
}

impl<'a> PathColumn<'a, u32> {
    pub fn nodes(path: &'a [PathHop]) -> Self {
        Self::Borrowed(path, |hop| hop.node_id)
    }
}

impl<'a, T> PathColumn<'a, Option<T>> {
    /// `None` if no hop has the value.
    #[inline]
    pub fn if_known(path: &'a [PathHop], value: fn(&PathHop) -> Option<T>) -> Option<Self> {
        path.iter().any(|hop| value(hop).is_some()).then_some(Self::Borrowed(path, value))
    }
}

impl<T> From<Vec<T>> for PathColumn<'_, T> {
    fn from(values: Vec<T>) -> Self {
        Self::Read(values)
    }
}

impl<T> PathColumn<'_, T> {
    fn into_vec(self) -> Vec<T> {
        match self {
            Self::Read(values) => values,
            Self::Borrowed(path, value) => path.iter().map(value).collect(),
        }
    }
}

impl<T: Serialize> Serialize for PathColumn<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Read(values) => values.serialize(serializer),
            Self::Borrowed(path, value) => serializer.collect_seq(path.iter().map(value)),
        }
    }
}

/// A switch at which a flow was sampled.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Switch {
    /// The switch.
    node_id: u32,
    /// The port by which the flow leaves it. Absent if that is not known, or keeps changing.
    #[serde(skip_serializing_if = "Option::is_none")]
    egress_port: Option<u16>,
    /// The flow's latency there. Events leave it to `hop_latency`.
    #[serde(skip_serializing_if = "Option::is_none")]
    latency: Option<u32>,
}

impl Switch {
    /// `None` for a path that has an order.
    #[inline]
    pub fn all_of(path: &[PathHop]) -> Option<Vec<Self>> {
        let of = |hop: &PathHop| Self {
            node_id: hop.node_id,
            egress_port: hop.egress_port(),
            latency: hop.latency(),
        };
        is_unordered(path).then(|| path.iter().map(of).collect())
    }

    pub fn into_path(all: Vec<Self>) -> Path {
        all.into_iter().map(|it| PathHop::new(it.node_id, it.egress_port, it.latency).unordered()).collect()
    }
}

pub(crate) fn path_of(
    nodes: PathColumn<u32>,
    ports: Option<PathColumn<Option<u16>>>,
    hole_at: Option<u8>,
) -> Path {
    let mut ports = ports.into_iter().flat_map(PathColumn::into_vec);
    let hop = |(place, node)| {
        PathHop::new(node, ports.next().flatten(), None).before_hole(hole_at.map(usize::from) == Some(place))
    };
    (1..).zip(nodes.into_vec()).map(hop).collect()
}

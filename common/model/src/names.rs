//! What people call nodes, ports and addresses. Names are added when an item is written, and are never stored,
//! so a new name changes no ID and also applies to the past.

use std::borrow::Cow;
use std::net::IpAddr;

use ipnet::IpNet;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

use crate::{Body, CulpritLabel, Event, FlowKey, FlowSummary, PathHop, is_unordered, ordered_part};

pub trait Names {
    fn node(&self, node_id: u32) -> Option<&str>;

    fn port(&self, node_id: u32, egress_port: u16) -> Option<&str>;

    fn address(&self, _address: IpAddr) -> Option<&str> {
        None
    }

    /// The value that every address of the prefix has for this label. The label `name` is their name.
    fn common_label(&self, _prefix: IpNet, _label: &str) -> Option<&str> {
        None
    }
}

impl Names for () {
    fn node(&self, _: u32) -> Option<&str> {
        None
    }

    fn port(&self, _: u32, _: u16) -> Option<&str> {
        None
    }
}

/// The node ID of a switch that is known by its address, as an sFlow agent is. An IPv6 address is hashed into
/// 240.0.0.0/5, which no IPv4 agent has. Events' IDs and stored history depend on it, so it must never change.
pub fn agent_node_id(address: IpAddr) -> u32 {
    match address.to_canonical() {
        IpAddr::V4(address) => address.to_bits(),
        IpAddr::V6(address) => {
            let fnv = |hash: u32, byte: &u8| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193);
            let hash = address.octets().iter().fold(0x811c_9dc5, fnv);
            0xf000_0000 | (hash ^ hash >> 27) & 0x07ff_ffff
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PlaceNames {
    /// The switch's name in the inventory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,
    /// The egress port's name in the inventory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port_name: Option<String>,
}

impl PlaceNames {
    pub fn of(node_id: u32, egress_port: Option<u16>, names: &dyn Names) -> Self {
        Self {
            node_name: names.node(node_id).map(str::to_owned),
            port_name: egress_port.and_then(|port| names.port(node_id, port)).map(str::to_owned),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct EndNames {
    /// The name of the narrowest named prefix that holds the flow's source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub src_name: Option<String>,
    /// The same for its destination.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dst_name: Option<String>,
}

impl EndNames {
    #[inline]
    pub fn of(flow: &FlowKey, names: &dyn Names) -> Self {
        let name = |address| names.address(address).map(str::to_owned);
        Self { src_name: name(flow.src_ip()), dst_name: name(flow.dst_ip()) }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct FlowNames {
    #[serde(flatten)]
    pub ends: EndNames,
    /// The name of each node of the path, or null where it has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path_names: Option<Vec<Option<String>>>,
    /// The same for `switches`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub switch_names: Option<Vec<Option<String>>>,
}

impl FlowNames {
    pub fn of(flow: Option<&FlowKey>, path: &[PathHop], names: &dyn Names) -> Self {
        Self {
            ends: flow.map(|flow| EndNames::of(flow, names)).unwrap_or_default(),
            path_names: of_path(ordered_part(path), names),
            switch_names: of_switches(path, names),
        }
    }
}

fn of_path(path: &[PathHop], names: &dyn Names) -> Option<Vec<Option<String>>> {
    let each = || path.iter().map(|hop| names.node(hop.node_id));
    each().any(|name| name.is_some()).then(|| each().map(|name| name.map(str::to_owned)).collect())
}

fn of_switches(path: &[PathHop], names: &dyn Names) -> Option<Vec<Option<String>>> {
    is_unordered(path).then(|| of_path(path, names))?
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct EventNames {
    #[serde(flatten)]
    pub place: PlaceNames,
    #[serde(flatten)]
    pub flow: FlowNames,
    /// The `path_names` before a change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_path_names: Option<Vec<Option<String>>>,
    /// The `switch_names` before a change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_switch_names: Option<Vec<Option<String>>>,
    /// The name of the switch to which the link leads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_node_name: Option<String>,
    /// The names, racks and tenants whose flows filled the queue together, largest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub culprit_labels: Vec<CulpritLabel>,
}

pub trait Nameable {
    /// Its further fields.
    type Names: Serialize;

    fn names(&self, names: &dyn Names) -> Self::Names;

    fn named(self, names: &dyn Names) -> Named<Self>
    where
        Self: Sized,
    {
        Named { names: self.names(names), item: self }
    }
}

/// An item with its names, as one JSON object. The item's own schema lists them.
#[derive(Serialize)]
#[serde(bound = "T: Serialize")]
pub struct Named<T: Nameable> {
    #[serde(flatten)]
    pub item: T,
    #[serde(flatten)]
    names: T::Names,
}

impl<T: Nameable + JsonSchema> JsonSchema for Named<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

impl<T: Nameable> Nameable for &T {
    type Names = T::Names;

    fn names(&self, names: &dyn Names) -> T::Names {
        T::names(self, names)
    }
}

impl Nameable for FlowSummary {
    type Names = FlowNames;

    fn names(&self, names: &dyn Names) -> FlowNames {
        FlowNames::of(Some(&self.flow), &self.path, names)
    }
}

impl Nameable for Event {
    type Names = EventNames;

    fn names(&self, names: &dyn Names) -> EventNames {
        let (body, port) = (&self.body, self.body.link().and_then(|link| link.egress_port()));
        let mut all = EventNames {
            place: body.node_id().map(|node| PlaceNames::of(node, port, names)).unwrap_or_default(),
            flow: FlowNames::of(body.flow(), &[], names),
            ..EventNames::default()
        };
        match body {
            Body::FlowPath { path, previous, .. } => {
                all.flow.path_names = of_path(ordered_part(path), names);
                all.flow.switch_names = of_switches(path, names);
                all.previous_path_names =
                    previous.as_ref().and_then(|path| of_path(ordered_part(path), names));
                all.previous_switch_names = previous.as_ref().and_then(|path| of_switches(path, names));
            }
            Body::DeadLink(dead) => {
                all.next_node_name = dead.edge.to.and_then(|node| names.node(node)).map(str::to_owned)
            }
            Body::Congestion { blame, .. } => all.culprit_labels = blame.by_label(names),
            _ => {}
        }
        all
    }
}

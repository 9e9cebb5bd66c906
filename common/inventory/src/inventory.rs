//! Names and labels by node, port and address.

use std::collections::BTreeMap;
use std::net::IpAddr;

use hashbrown::HashMap;
use hopscope_model::{Names, agent_node_id};
use ipnet::IpNet;

use crate::entry::MANAGEMENT_ADDRESS;
use crate::prefix_table::PrefixTable;
use crate::{Entry, Rows, Subject};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inventory {
    nodes: BTreeMap<u32, Entry>,
    ports: BTreeMap<(u32, u16), Entry>,
    pub(crate) prefixes: PrefixTable,
    /// For the ID that a switch has as an sFlow agent, that of its row.
    pub(crate) agents: HashMap<u32, u32>,
}

/// An address, with or without the length of its subnet.
pub(crate) fn parse_agent(text: &str) -> Option<u32> {
    Some(agent_node_id(text.parse().or_else(|_| text.parse::<IpNet>().map(|it| it.addr())).ok()?))
}

impl From<Rows> for Inventory {
    fn from(rows: Rows) -> Self {
        let (mut inventory, mut ports) = (Self::default(), Vec::new());
        for (subject, entry) in rows {
            match subject {
                Subject::Node(node) => {
                    let agent = entry.get(MANAGEMENT_ADDRESS).and_then(parse_agent);
                    inventory.agents.extend(agent.map(|agent| (agent, node)));
                    inventory.nodes.insert(node, entry);
                }
                Subject::Port(node, port) => ports.push(((node, port), entry)),
                Subject::Prefix(prefix) => inventory.prefixes.push(prefix, entry),
            }
        }
        Self { ports: ports.into_iter().collect(), ..inventory }
    }
}

impl Inventory {
    pub fn is_empty(&self) -> bool {
        self.rows().next().is_none()
    }

    pub fn nodes(&self) -> impl Iterator<Item = (u32, &Entry)> {
        self.nodes.iter().map(|(node, entry)| (*node, entry))
    }

    pub fn ports(&self) -> impl Iterator<Item = (u32, u16, &Entry)> {
        self.ports.iter().map(|(&(node, port), entry)| (node, port, entry))
    }

    pub fn ports_of(&self, node: u32) -> impl Iterator<Item = (u16, &Entry)> {
        self.ports.range((node, 0)..=(node, u16::MAX)).map(|(&(_, port), entry)| (port, entry))
    }

    pub fn prefixes(&self) -> impl Iterator<Item = (IpNet, &Entry)> {
        self.prefixes.iter()
    }

    pub fn rows(&self) -> impl Iterator<Item = (Subject, &Entry)> {
        (self.nodes().map(|(node, entry)| (Subject::Node(node), entry)))
            .chain(self.ports().map(|(node, port, entry)| (Subject::Port(node, port), entry)))
            .chain(self.prefixes().map(|(prefix, entry)| (Subject::Prefix(prefix), entry)))
    }

    pub fn has_address(&self, address: IpAddr) -> bool {
        self.prefixes.around(address.into()).next().is_some()
    }

    /// Adds to `rows` what they lack.
    pub fn complete(&self, rows: &mut Rows) {
        self.rows().for_each(|(subject, entry)| rows.entry(subject).or_default().complete(entry));
    }

    /// The IDs of the switches that it has something to say about, those as sFlow agents too.
    pub fn node_ids(&self) -> impl Iterator<Item = u32> {
        self.nodes.keys().chain(self.agents.keys().filter(|id| !self.nodes.contains_key(id))).copied()
    }

    /// The ID of its row, which is another if it is the sFlow agent of a switch that has a `node_id`.
    pub fn switch_of(&self, node: u32) -> u32 {
        self.agents.get(&node).copied().filter(|_| !self.nodes.contains_key(&node)).unwrap_or(node)
    }

    fn node_entry(&self, node: u32) -> Option<&Entry> {
        self.nodes.get(&node).or_else(|| self.nodes.get(self.agents.get(&node)?))
    }

    /// The port's row, and then its switch's.
    pub fn entries(&self, node: u32, port: Option<u16>) -> impl Iterator<Item = &Entry> + Clone {
        port.and_then(|port| self.ports.get(&(node, port))).into_iter().chain(self.node_entry(node))
    }

    /// A port has its switch's labels unless it has its own.
    pub fn label(&self, node: u32, port: Option<u16>, label: &str) -> Option<&str> {
        self.entries(node, port).find_map(|entry| entry.get(label))
    }

    pub fn labels(&self, node: u32, port: Option<u16>) -> impl Iterator<Item = (&str, &str)> {
        let mut entries = self.entries(node, port);
        let (own, inherited) = (entries.next(), entries.next());
        let inherited = inherited.into_iter().flat_map(|entry| entry.labels.iter());
        (own.into_iter().flat_map(|entry| entry.labels.iter()))
            .chain(inherited.filter(move |(key, _)| own.is_none_or(|own| own.get(key).is_none())))
    }
}

impl Names for Inventory {
    fn node(&self, node_id: u32) -> Option<&str> {
        self.node_entry(node_id)?.get("name")
    }

    fn port(&self, node_id: u32, egress_port: u16) -> Option<&str> {
        self.ports.get(&(node_id, egress_port))?.get("name")
    }

    fn address(&self, address: IpAddr) -> Option<&str> {
        self.prefixes.label(address.into(), "name")
    }

    fn common_label(&self, prefix: IpNet, label: &str) -> Option<&str> {
        self.prefixes.common_label(prefix, label)
    }
}

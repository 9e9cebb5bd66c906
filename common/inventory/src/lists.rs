//! The JSON form of an inventory.

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::entry::tidy;
use crate::{Entry, Rows, Subject};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct NameLists {
    pub nodes: Vec<NodeName>,
    pub ports: Vec<PortName>,
    #[serde(default)]
    pub prefixes: Vec<PrefixName>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NodeName {
    node_id: u32,
    #[serde(flatten)]
    entry: Entry,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PortName {
    node_id: u32,
    egress_port: u16,
    #[serde(flatten)]
    entry: Entry,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PrefixName {
    #[schemars(with = "String")]
    prefix: IpNet,
    #[serde(flatten)]
    entry: Entry,
}

impl NameLists {
    /// With at most `limit` in each list.
    pub fn of<'a>(rows: impl Iterator<Item = (Subject, &'a Entry)>, limit: usize) -> Self {
        let Self { mut nodes, mut ports, mut prefixes } = Self::default();
        for (subject, entry) in rows {
            match (subject, || entry.clone()) {
                (Subject::Node(node_id), entry) if nodes.len() < limit => {
                    nodes.push(NodeName { node_id, entry: entry() })
                }
                (Subject::Port(node_id, egress_port), entry) if ports.len() < limit => {
                    ports.push(PortName { node_id, egress_port, entry: entry() })
                }
                (Subject::Prefix(prefix), entry) if prefixes.len() < limit => {
                    prefixes.push(PrefixName { prefix, entry: entry() })
                }
                _ => {}
            }
        }
        Self { nodes, ports, prefixes }
    }

    /// Adds to `rows` what they lack.
    pub fn complete(self, rows: &mut Rows) {
        let all = (self.nodes.into_iter().map(|it| (Subject::Node(it.node_id), it.entry)))
            .chain(self.ports.into_iter().map(|it| (Subject::Port(it.node_id, it.egress_port), it.entry)))
            .chain(self.prefixes.into_iter().map(|it| (Subject::Prefix(it.prefix.trunc()), it.entry)));
        for (subject, entry) in all {
            rows.entry(subject).or_default().complete(&Entry { name: tidy(&entry.name), ..entry });
        }
    }
}

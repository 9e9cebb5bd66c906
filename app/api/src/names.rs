//! The `[names]` section: what people call their nodes and ports.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::metrics::Families;

const MAX_NAME_CHARS: usize = 64;

/// What you call your nodes and ports, in 1 to 64 printable characters each. The collector shows the names in the
/// console and in the sentences of `why`. Events and URLs keep the IDs.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NamesConfig {
    /// A table of names by node ID, such as `101 = "leaf-1"`.
    pub nodes: BTreeMap<String, String>,
    /// A table of names by node ID and egress port, such as `"101:3" = "uplink to spine-2"`.
    pub ports: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Names {
    nodes: BTreeMap<u32, String>,
    ports: BTreeMap<(u32, u16), String>,
}

fn parse_port(key: &str) -> Option<(u32, u16)> {
    let (node, port) = key.split_once(':')?;
    Some((node.parse().ok()?, port.parse().ok()?))
}

fn parse_table<K: Ord>(
    section: &str,
    table: &BTreeMap<String, String>,
    parse_key: impl Fn(&str) -> Option<K>,
    expected: &str,
) -> Result<BTreeMap<K, String>, String> {
    let mut names = BTreeMap::new();
    for (key, name) in table {
        let fault = |cause: &str| format!("names.{section}.{key}: {cause}");
        let parsed = parse_key(key).ok_or_else(|| fault(&format!("the key must be {expected}")))?;
        if name.trim().is_empty() || name.chars().count() > MAX_NAME_CHARS || name.contains(char::is_control)
        {
            return Err(fault(&format!("a name is 1 to {MAX_NAME_CHARS} printable characters")));
        }
        if names.insert(parsed, name.clone()).is_some() {
            return Err(fault("this is named twice, under different spellings"));
        }
    }
    Ok(names)
}

impl NamesConfig {
    /// The error names the key at fault.
    pub fn names(&self) -> Result<Names, String> {
        Ok(Names {
            nodes: parse_table("nodes", &self.nodes, |key| key.parse().ok(), "a node ID such as 101")?,
            ports: parse_table("ports", &self.ports, parse_port, "a node ID and a port, such as \"101:3\"")?,
        })
    }
}

impl From<Names> for NamesConfig {
    fn from(Names { nodes, ports }: Names) -> Self {
        Self {
            nodes: nodes.into_iter().map(|(node, name)| (node.to_string(), name)).collect(),
            ports: ports.into_iter().map(|((node, port), name)| (format!("{node}:{port}"), name)).collect(),
        }
    }
}

/// Control characters could steer a terminal.
fn checked_name(entry: &Value) -> Option<String> {
    Some(entry["name"].as_str()?.replace(char::is_control, ""))
}

impl hopscope_explain::Names for Names {
    fn node(&self, node_id: u32) -> Option<&str> {
        self.nodes.get(&node_id).map(String::as_str)
    }

    fn port(&self, node_id: u32, egress_port: u16) -> Option<&str> {
        self.ports.get(&(node_id, egress_port)).map(String::as_str)
    }
}

impl Names {
    /// As series of their own, so that a new name does not break the history of the others.
    pub(crate) fn add_metrics(&self, families: &mut Families) {
        for (node, name) in &self.nodes {
            families.gauge(
                "node_info",
                "The node's name",
                &[("node_id", node.to_string()), ("name", name.clone())],
                1,
            );
        }
        for ((node, port), name) in &self.ports {
            let labels =
                [("node_id", node.to_string()), ("egress_port", port.to_string()), ("name", name.clone())];
            families.gauge("port_info", "The port's name", &labels, 1);
        }
    }

    /// Names what has no name yet.
    pub fn with_defaults(mut self, nodes: Vec<(u32, String)>, ports: Vec<(u32, u16, String)>) -> Self {
        for (node, name) in nodes {
            self.nodes.entry(node).or_insert(name);
        }
        for (node, port, name) in ports {
            self.ports.entry((node, port)).or_insert(name);
        }
        self
    }

    /// The same with another appliance's answer to `/api/v1/names`.
    pub fn with_defaults_from_json(self, answer: &Value) -> Self {
        let entries = |list| answer[list].as_array().into_iter().flatten();
        let node = |entry: &Value| Some((entry["node_id"].as_u64()?.try_into().ok()?, checked_name(entry)?));
        let port = |entry: &Value| {
            let (node_id, name) = node(entry)?;
            Some((node_id, entry["egress_port"].as_u64()?.try_into().ok()?, name))
        };
        self.with_defaults(
            entries("nodes").filter_map(node).collect(),
            entries("ports").filter_map(port).collect(),
        )
    }

    pub(crate) fn lists(&self) -> NameLists {
        let nodes = self.nodes.clone().into_iter().map(|(node_id, name)| NodeName { node_id, name });
        let port = |((node_id, egress_port), name)| PortName { node_id, egress_port, name };
        NameLists { nodes: nodes.collect(), ports: self.ports.clone().into_iter().map(port).collect() }
    }
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
pub struct NameLists {
    nodes: Vec<NodeName>,
    ports: Vec<PortName>,
}

#[derive(Serialize, JsonSchema)]
struct NodeName {
    node_id: u32,
    name: String,
}

#[derive(Serialize, JsonSchema)]
struct PortName {
    node_id: u32,
    egress_port: u16,
    name: String,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn names(section: Value) -> Result<Names, String> {
        serde_json::from_value::<NamesConfig>(section).unwrap().names()
    }

    #[test]
    fn configured_names_win_over_defaults() {
        let names =
            names(json!({"nodes": {"7": "mine"}, "ports": {"7:1": "uplink"}})).unwrap().with_defaults(
                vec![(7, "seven".into()), (8, "eight".into())],
                vec![(7, 1, "one".into()), (7, 2, "two".into())],
            );
        let expected = json!({
            "nodes": [{"node_id": 7, "name": "mine"}, {"node_id": 8, "name": "eight"}],
            "ports": [
                {"node_id": 7, "egress_port": 1, "name": "uplink"},
                {"node_id": 7, "egress_port": 2, "name": "two"},
            ],
        });
        assert_eq!(json!(names.lists()), expected);
    }

    #[test]
    fn a_fault_names_its_key() {
        for (section, key) in [
            (json!({"nodes": {"spine": "a"}}), "names.nodes.spine:"),
            (json!({"nodes": {"4294967296": "a"}}), "names.nodes.4294967296:"),
            (json!({"nodes": {"1": " "}}), "names.nodes.1:"),
            (json!({"nodes": {"1": "a\nb"}}), "names.nodes.1:"),
            (json!({"nodes": {"1": "é".repeat(65)}}), "names.nodes.1:"),
            (json!({"nodes": {"01": "a", "1": "b"}}), "names.nodes.1:"),
            (json!({"ports": {"1": "a"}}), "names.ports.1:"),
            (json!({"ports": {"1:65536": "a"}}), "names.ports.1:65536:"),
        ] {
            let error = names(section).unwrap_err();
            assert!(error.starts_with(key), "{error}");
        }
        assert!(names(json!({"nodes": {"1": "é".repeat(64)}})).is_ok());
    }
}

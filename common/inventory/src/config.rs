//! The sections `[inventory]` and `[names]`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Entry, Rows, Subject};

pub(crate) const MAX_NAME_CHARS: usize = 200;

/// The names and labels of switches, ports and addresses. [Inventory](../guides/inventory.md) describes the file.
/// Reporters and translators do not read it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct InventoryConfig {
    /// A CSV file with the columns `name`, `node_id`, `port` and `prefix`. Further columns are labels. It is read again
    /// when it changes, and on SIGHUP.
    pub file: Option<PathBuf>,
    /// The text of a further such file, which gives what the first lacks. An incident file brings its names of addresses
    /// this way.
    pub text: Option<String>,
    /// Whether the network of `[fabric]` is named too, as it is in `demo`.
    pub simulated: bool,
}

/// A few names without a file, in 1 to 200 printable characters each. They take precedence over the inventory's.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NamesConfig {
    /// A table of names by node ID, such as `101 = "leaf-1"`.
    pub nodes: BTreeMap<String, String>,
    /// A table of names by node ID and egress port, such as `"101:3" = "uplink to spine-2"`.
    pub ports: BTreeMap<String, String>,
}

fn parse_port(key: &str) -> Option<Subject> {
    let (node, port) = key.split_once(':')?;
    Some(Subject::Port(node.parse().ok()?, port.parse().ok()?))
}

impl NamesConfig {
    /// The error names the key at fault.
    pub fn rows(&self) -> Result<Rows, String> {
        let nodes = self.nodes.iter().map(|(key, name)| {
            ("nodes", key, name, key.parse().ok().map(Subject::Node).ok_or("a node ID such as 101"))
        });
        let ports = self.ports.iter().map(|(key, name)| {
            ("ports", key, name, parse_port(key).ok_or("a node ID and a port, such as \"101:3\""))
        });
        let mut rows = Rows::new();
        for (section, key, name, subject) in nodes.chain(ports) {
            let fault = |cause: &str| format!("names.{section}.{key}: {cause}");
            let subject = subject.map_err(|expected| fault(&format!("the key must be {expected}")))?;
            if name.trim().is_empty()
                || name.chars().count() > MAX_NAME_CHARS
                || name.contains(char::is_control)
            {
                return Err(fault(&format!("a name is 1 to {MAX_NAME_CHARS} printable characters")));
            }
            if rows.insert(subject, Entry::new(name, &[])).is_some() {
                return Err(fault("this is named twice, under different spellings"));
            }
        }
        Ok(rows)
    }

    pub fn insert(&mut self, subject: Subject, name: &str) {
        match subject {
            Subject::Node(node) => self.nodes.insert(node.to_string(), name.to_owned()),
            Subject::Port(node, port) => self.ports.insert(format!("{node}:{port}"), name.to_owned()),
            Subject::Prefix(_) => None,
        };
    }
}

//! How settings choose places: by node, port, queue and label.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Inventory;
use crate::entry::{fold, tidy};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "it must be a number, or a name in quotes")]
#[schemars(with = "String", extend("type" = ["integer", "string"]))]
pub enum IdOrName {
    Id(u32),
    Name(String),
}

impl fmt::Display for IdOrName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => id.fmt(out),
            Self::Name(name) => out.write_str(name),
        }
    }
}

/// Labels that must all have their values, written as `role=spine, site=ams`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(into = "String", try_from = "LabelQueryForm")]
#[schemars(with = "String")]
pub struct LabelQuery(Vec<(String, String)>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "it must be a label and its value, such as \"role=spine\"")]
enum LabelQueryForm {
    Text(String),
    Table(std::collections::BTreeMap<String, IdOrName>),
}

impl TryFrom<LabelQueryForm> for LabelQuery {
    type Error = &'static str;

    fn try_from(form: LabelQueryForm) -> Result<Self, Self::Error> {
        let mut pairs = Vec::<(String, String)>::new();
        match form {
            LabelQueryForm::Table(table) => {
                pairs.extend(table.into_iter().map(|(key, it)| (key, it.to_string())))
            }
            LabelQueryForm::Text(text) => {
                for part in text.split(',') {
                    match (part.split_once('='), pairs.last_mut()) {
                        (Some((key, value)), _) => pairs.push((key.into(), value.into())),
                        // The value has a comma of its own.
                        (None, Some((_, value))) => value.extend([",", part]),
                        (None, None) => pairs.push(Default::default()),
                    }
                }
            }
        }
        let pairs = Vec::from_iter(pairs.iter().map(|(key, value)| (fold(key), tidy(value))));
        if pairs.is_empty() || pairs.iter().any(|(key, value)| key.is_empty() || value.is_empty()) {
            return Err("it must be a label and its value, such as \"role=spine\"");
        }
        Ok(Self(pairs))
    }
}

impl From<LabelQuery> for String {
    fn from(query: LabelQuery) -> Self {
        query.to_string()
    }
}

impl fmt::Display for LabelQuery {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&Vec::from_iter(self.0.iter().map(|(key, value)| format!("{key}={value}"))).join(", "))
    }
}

impl LabelQuery {
    /// There is at least one.
    pub fn conditions(&self) -> &[(String, String)] {
        &self.0
    }

    pub fn matches(&self, inventory: &Inventory, node: u32, port: Option<u16>) -> bool {
        let holds = |(key, value): &(String, String)| {
            inventory.label(node, port, key).is_some_and(|own| own.eq_ignore_ascii_case(value))
        };
        self.0.iter().all(holds)
    }
}

/// All that is set must hold.
#[derive(Clone, Copy, Debug, Default)]
pub struct Selector<'a> {
    pub node: Option<&'a IdOrName>,
    pub egress_port: Option<&'a IdOrName>,
    pub queue_id: Option<&'a u8>,
    pub label: Option<&'a LabelQuery>,
}

impl Selector<'_> {
    /// The numbers of its node and port. The error begins with the key at fault.
    pub fn numbers(&self, inventory: &Inventory) -> Result<(Option<u32>, Option<u16>), String> {
        let node = self.node.map(|node| inventory.find_node(&node.to_string()));
        let node = node.transpose().map_err(|cause| format!("node: {cause}"))?;
        let port = self.egress_port.map(|port| inventory.find_port(node, &port.to_string()));
        Ok((node, port.transpose().map_err(|cause| format!("egress_port: {cause}"))?))
    }

    /// Fails for a name or a label that nothing has. The error begins with the key at fault.
    pub fn check(&self, inventory: &Inventory) -> Result<(), String> {
        self.numbers(inventory)?;
        let nodes = inventory.nodes().map(|(node, _)| (node, None));
        let mut places = nodes.chain(inventory.ports().map(|(node, port, _)| (node, Some(port))));
        match self.label.filter(|label| !places.any(|(node, port)| label.matches(inventory, node, port))) {
            Some(label) => Err(format!("label: no switch or port in the inventory has `{label}`")),
            None => Ok(()),
        }
    }

    pub fn matches(&self, inventory: &Inventory, node: u32, port: Option<u16>, queue_id: Option<u8>) -> bool {
        let is_node = |own: &IdOrName| {
            inventory
                .find_node(&own.to_string())
                .is_ok_and(|own| own == node || own == inventory.switch_of(node))
        };
        self.node.is_none_or(is_node)
            && self.egress_port.is_none_or(|own| {
                port.is_some_and(|port| inventory.find_port(Some(node), &own.to_string()) == Ok(port))
            })
            && self.queue_id.is_none_or(|own| Some(*own) == queue_id)
            && self.label.is_none_or(|label| label.matches(inventory, node, port))
    }
}

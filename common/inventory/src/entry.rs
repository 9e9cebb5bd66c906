//! One row of an inventory.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(crate) const MANAGEMENT_ADDRESS: &str = "management_address";

pub type Rows = BTreeMap<Subject, Entry>;

/// What a row is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    Node(u32),
    Port(u32, u16),
    Prefix(IpNet),
}

impl fmt::Display for Subject {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(node) => write!(out, "node {node}"),
            Self::Port(node, port) => write!(out, "port {port} of node {node}"),
            Self::Prefix(prefix) => prefix.fmt(out),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    /// Empty if it has none.
    pub name: String,
    /// The further columns of its own row.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    #[schemars(with = "BTreeMap<String, String>")]
    pub labels: Labels,
}

impl Entry {
    pub fn new(name: impl Into<String>, labels: &[(&str, String)]) -> Self {
        let labels = labels.iter().map(|(key, value)| ((*key).into(), value.as_str().into()));
        Self { name: name.into(), labels: Labels(labels.collect()) }
    }

    /// The label `name` is its name.
    pub fn get(&self, label: &str) -> Option<&str> {
        if label == "name" {
            return Some(&*self.name).filter(|name| !name.is_empty());
        }
        self.labels.iter().find(|(key, _)| *key == label).map(|(_, value)| value)
    }

    /// Takes from `other` what it lacks.
    pub fn complete(&mut self, other: &Self) {
        if self.name.is_empty() {
            self.name.clone_from(&other.name);
        }
        for label in &other.labels.0 {
            if self.get(&label.0).is_none() {
                self.labels.0.push(label.clone());
            }
        }
    }
}

/// Keys and values, which many rows share.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Labels(pub(crate) Vec<(Arc<str>, Arc<str>)>);

impl Labels {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }
}

impl Serialize for Labels {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let pairs = BTreeMap::<String, String>::deserialize(deserializer)?;
        Ok(Self(pairs.iter().map(|(key, value)| (fold(key).into(), tidy(value).into())).collect()))
    }
}

/// A heading as a key: `Node ID` is `node_id`, and `Speed (Kbps)` is `speed_kbps`.
pub(crate) fn fold(heading: &str) -> String {
    let words = heading.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    Vec::from_iter(words).join("_").to_lowercase()
}

/// On one line, with single spaces. Control characters could steer a terminal.
pub(crate) fn tidy(text: &str) -> String {
    let is_blank = |c: char| c.is_whitespace() || c.is_control() || matches!(c, '\u{200b}' | '\u{feff}');
    let mut words = text.split(is_blank).filter(|word| !word.is_empty());
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |all, word| all + " " + word)
}

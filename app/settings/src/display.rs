//! The settings as they may be printed, and how two sets of them differ.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::Config;
use crate::keys::{flatten, is_secret};
use crate::schema::join;

const HIDDEN: &str = "(hidden)";

/// A URL without its user and password.
pub fn without_credentials(url: &str) -> String {
    match (url.split_once("://"), url.rsplit_once('@')) {
        (Some((scheme, _)), Some((_, rest))) => format!("{scheme}://{rest}"),
        (None, Some((_, rest))) => rest.to_owned(),
        (_, None) => url.to_owned(),
    }
}

fn hide_secrets(key: &str, value: &mut Value) {
    match value {
        Value::Object(table) => {
            table.retain(|_, value| !value.is_null());
            table.iter_mut().for_each(|(name, value)| hide_secrets(&join(key, name), value));
        }
        Value::Array(entries) => entries.iter_mut().for_each(|entry| hide_secrets(key, entry)),
        Value::String(text) if is_secret(key) => *text = HIDDEN.to_owned(),
        Value::String(text) if key.ends_with("url") => *text = without_credentials(text),
        _ => {}
    }
}

impl Config {
    /// What is not set is left out.
    pub fn without_secrets(&self) -> Value {
        let mut tree = json!(self);
        let cell_size = hopscope_reporter::Formats::new(&self.reporter).of_others().depth_per_cell(false);
        tree["detect"] = json!(self.detect.with_depths_for(cell_size));
        hide_secrets("", &mut tree);
        tree
    }

    /// What `--set` must say to turn `other` into these settings, for the keys that are wanted. Secrets are hidden.
    pub fn assignments_over(&self, other: &Self, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
        let (differing, mut tree) = (self.keys_differing_from(other), json!(self));
        hide_secrets("", &mut tree);
        let changed =
            flatten("", &tree).into_iter().filter(|(key, _)| differing.contains(key) && is_wanted(key));
        changed
            .filter_map(|(key, value)| Some(format!("{key}={}", toml::Value::try_from(value).ok()?)))
            .collect()
    }

    pub fn keys_differing_from(&self, other: &Self) -> Vec<String> {
        let [own, other] = [self, other].map(|config| BTreeMap::from_iter(flatten("", &json!(config))));
        let mut keys = Vec::from_iter(own.keys().chain(other.keys()).cloned());
        // An empty table is there only for want of keys.
        let setting = |value: Option<&Value>| value.filter(|value| !value.is_object()).cloned();
        keys.retain(|key| setting(own.get(key)) != setting(other.get(key)));
        keys.sort();
        keys.dedup();
        keys
    }
}

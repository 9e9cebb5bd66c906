//! Builds the settings from the defaults, an incident file, the file, the environment, `--set` and flags, in that order.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::Config;
use crate::args::FlagSetting;
use crate::failure::unusable;

const VARIABLE_PREFIX: &str = "HOPSCOPE_";
/// Variables named after a flag.
const SHORT_VARIABLES: [(&str, &str); 4] = [
    ("INFLUX", "influx.url"),
    ("KAFKA", "kafka.brokers"),
    ("HTTP", "http.listen"),
    ("LISTEN", "reporter.listen"),
];
const MAX_FILE_LEN: u64 = 16 << 20;

pub fn load(
    capture: Option<&Path>,
    file: Option<&Path>,
    assignments: &[String],
    flags: Vec<FlagSetting<'_>>,
) -> Result<Config> {
    let mut layers = Layers::new()?;
    if let Some(path) = capture {
        let outcome = super::incident::settings_of(path).and_then(|table| layers.merge_table("", table));
        outcome.map_err(|cause| unusable(format!("{}: {cause}", path.display())))?;
    }
    if let Some(path) = file {
        let outcome = read_toml(path).and_then(|table| layers.merge_table("", table));
        outcome.map_err(|cause| unusable(format!("{}: {cause}", path.display())))?;
    }
    for (name, text) in std::env::vars_os() {
        let (name, text) = (name.to_string_lossy(), text.to_string_lossy());
        // Compose files pass an unset variable on as an empty one.
        if let Some(key) = name
            .strip_prefix(VARIABLE_PREFIX)
            .filter(|_| !text.is_empty())
            .and_then(|name| layers.key_of_variable(name))
        {
            layers.set_from_text(&key, &text).map_err(|cause| unusable(format!("{name}: {cause}")))?;
        }
    }
    for assignment in assignments {
        let (key, text) = assignment
            .split_once('=')
            .ok_or_else(|| unusable(format!("--set {assignment}: write it as key=value")))?;
        layers.set_from_text(key.trim(), text.trim()).map_err(|cause| unusable(format!("--set {cause}")))?;
    }
    for (key, flag, text) in flags {
        if let Some(text) = text {
            layers.set_from_text(key, text).map_err(|cause| unusable(format!("{flag}: {cause}")))?;
        }
    }
    let config = parse(&layers.tree).map_err(unusable)?;
    config.check().map_err(unusable)?;
    Ok(config)
}

fn read_toml(path: &Path) -> Result<serde_json::Map<String, Value>, String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| {
        std::io::Read::read_to_end(&mut std::io::Read::take(file, MAX_FILE_LEN), &mut bytes)
    });
    if read.map_err(|error| error.to_string())? as u64 == MAX_FILE_LEN {
        return Err(format!("it is larger than {} MiB", MAX_FILE_LEN >> 20));
    }
    let text = str::from_utf8(&bytes)
        .map_err(|_| "it is not UTF-8 text; save it as that")?
        .trim_start_matches('\u{feff}');
    // The parser's own display quotes the line, which may hold a token.
    toml::from_str(text).map_err(|error| {
        let line = 1 + text
            .bytes()
            .take(error.span().map_or(0, |span| span.start))
            .filter(|byte| *byte == b'\n')
            .count();
        format!("line {line}: {}", error.message())
    })
}

fn parse(tree: &Value) -> Result<Config, String> {
    serde_path_to_error::deserialize(tree).map_err(|error| match error.path().to_string() {
        key if key.ends_with("token") => format!("{key}: must be text in quotes"),
        key => format!("{key}: {}", error.inner()),
    })
}

struct Layers {
    tree: Value,
    /// Each key, and whether it is a table whose own keys are free, such as `kafka.properties`.
    keys: Vec<(String, bool)>,
}

fn join(section: &str, name: &str) -> String {
    if section.is_empty() { name.to_owned() } else { format!("{section}.{name}") }
}

fn list_keys(key: String, value: &Value, keys: &mut Vec<(String, bool)>) {
    match value.as_object() {
        Some(table) if !table.is_empty() => {
            table.iter().for_each(|(name, value)| list_keys(join(&key, name), value, keys))
        }
        table => keys.push((key, table.is_some())),
    }
}

impl Layers {
    fn new() -> Result<Self> {
        let mut keys = Vec::new();
        list_keys(String::new(), &serde_json::to_value(Config::default())?, &mut keys);
        Ok(Self { tree: json!({}), keys })
    }

    /// `DETECT_HOP_LATENCY` and `DETECT__HOP_LATENCY` both name `detect.hop_latency`.
    fn key_of_variable(&self, name: &str) -> Option<String> {
        if let Some((_, key)) = SHORT_VARIABLES.into_iter().find(|(short, _)| *short == name) {
            return Some(key.to_owned());
        }
        let flat = name.to_lowercase().replace("__", "_");
        let found = self.keys.iter().map(|(key, _)| key).find(|key| key.replace('.', "_") == flat);
        // Only a warning: other tools, Kubernetes among them, make up variables with this prefix.
        let mut sections = self.keys.iter().filter_map(|(key, _)| Some(key.split_once('.')?.0));
        if found.is_none() && sections.any(|section| flat.starts_with(section)) {
            tracing::warn!(
                "{VARIABLE_PREFIX}{name} is ignored: {}",
                self.no_such_key(&flat.replacen('_', ".", 1))
            );
        }
        found.cloned()
    }

    fn no_such_key(&self, key: &str) -> String {
        let distance = |known: &str| {
            let name = |key: &str| key.rsplit('.').next().map(str::to_owned);
            if name(known) == name(key) { 1 } else { strsim::damerau_levenshtein(known, &key.to_lowercase()) }
        };
        match self
            .keys
            .iter()
            .map(|(known, _)| known)
            .min_by_key(|known| distance(known))
            .filter(|known| distance(known) <= 4)
        {
            Some(near) => format!("{key}: there is no such setting; did you mean {near}?"),
            None => format!("{key}: there is no such setting"),
        }
    }

    fn merge_table(&mut self, section: &str, table: serde_json::Map<String, Value>) -> Result<(), String> {
        table.into_iter().try_for_each(|(name, value)| match (join(section, &name), value) {
            (key, Value::Object(table)) => self.merge_table(&key, table),
            (key, Value::String(text)) => self.set_from_text(&key, &text),
            (key, value) => self.set(&key, value),
        })
    }

    /// Text is taken as it stands if the setting is text, and else as TOML or as a list with commas between.
    fn set_from_text(&mut self, key: &str, text: &str) -> Result<(), String> {
        let as_toml =
            toml::from_str::<Value>(&format!("value = {text}")).ok().map(|table| table["value"].clone());
        if let Some(unquoted @ Value::String(_)) = as_toml {
            return self.set(key, unquoted);
        }
        let Err(complaint) = self.set(key, text.into()) else { return Ok(()) };
        if let Some(list @ Value::Array(_)) = as_toml {
            return self.set(key, list);
        }
        let as_list = text.split(',').map(str::trim).collect();
        let mut others = as_toml.into_iter().chain([text.to_lowercase().into(), as_list]);
        if others.any(|value| self.set(key, value).is_ok()) { Ok(()) } else { Err(complaint) }
    }

    /// Changes nothing if the value does not suit the setting.
    fn set(&mut self, key: &str, value: Value) -> Result<(), String> {
        let path = self.keys.iter().find_map(|(known, is_free)| match key.strip_prefix(known.as_str())? {
            "" => Some(known.split('.').collect::<Vec<_>>()),
            rest => Some(known.split('.').chain([rest.strip_prefix('.').filter(|_| *is_free)?]).collect()),
        });
        let path = path.ok_or_else(|| self.no_such_key(key))?;
        parse(&path.iter().rev().fold(value.clone(), |inner, name| json!({*name: inner})))?;
        *path.into_iter().fold(&mut self.tree, |table, name| &mut table[name]) = value;
        Ok(())
    }
}

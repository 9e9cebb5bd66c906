//! Settings laid over each other, each checked as it is set so that an error can name its source.
//!
//! figment is not used, because its errors quote the line or the value, which may be a secret.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use hopscope_model::Span;
use serde_json::{Map, Value, json};
use serde_path_to_error::Segment;

use crate::keys::{self, Keys, fold, has_file_twin, is_secret};
use crate::schema::join;
use crate::{Config, files};

type ParseError = serde_path_to_error::Error<serde_json::Error>;

pub struct Layers {
    pub keys: Keys,
    tree: Value,
    /// By the secret's key. They are read last, since a later source may replace one that cannot be.
    secret_files: BTreeMap<String, PathBuf>,
    uses_sinks: bool,
}

impl Layers {
    pub fn new(uses_sinks: bool) -> Self {
        Self { keys: Keys::new(), tree: json!({}), secret_files: BTreeMap::new(), uses_sinks }
    }

    pub fn finish(mut self) -> Result<Config, String> {
        for (key, file) in std::mem::take(&mut self.secret_files) {
            // The path is not repeated, in case the secret itself was given.
            let secret = files::read_secret(&file)
                .map_err(|cause| format!("{key}_file: cannot use the file that it names: {cause}"))?;
            self.set(&key, secret.into())?;
        }
        let mut config: Config =
            serde_path_to_error::deserialize(&self.tree).map_err(|error| describe(&error))?;
        config.reporter.ipv6.get_or_insert(self.tree["reporter"]["listen"].is_null());
        Ok(config)
    }

    /// Takes a whole file.
    pub fn merge(&mut self, table: Map<String, Value>) -> Result<(), String> {
        self.merge_section("", table, &mut HashSet::new())
    }

    fn merge_section(
        &mut self,
        section: &str,
        table: Map<String, Value>,
        seen: &mut HashSet<String>,
    ) -> Result<(), String> {
        for (name, value) in table {
            let key = join(section, &name);
            if let Value::Object(table) = value {
                self.merge_section(&key, table, seen)?;
                continue;
            }
            let known = self.keys.path_of(&key)?.join(".");
            let known = secret_in_file(&known).unwrap_or(&known);
            if !seen.insert(known.to_owned()) {
                return Err(format!("{key}: {known} is set twice"));
            }
            match value {
                Value::String(text) => self.set_from_text(&key, &text)?,
                // librdkafka takes numbers and truth values as text.
                Value::Number(_) | Value::Bool(_) if known.starts_with("kafka.properties.") => {
                    self.set(&key, value.to_string().into())?
                }
                value => self.set(&key, value)?,
            }
        }
        Ok(())
    }

    /// Text is taken as it stands if the setting is text, and else as TOML or as a list with commas between.
    pub fn set_from_text(&mut self, key: &str, text: &str) -> Result<(), String> {
        let as_toml =
            toml::from_str::<Value>(&format!("value = {text}")).ok().map(|table| table["value"].clone());
        if let Some(unquoted @ Value::String(_)) = as_toml {
            return self.set(key, unquoted);
        }
        let Err(complaint) = self.set(key, text.into()) else { return Ok(()) };
        if let Some(composite @ (Value::Array(_) | Value::Object(_))) = as_toml {
            return self.set(key, composite);
        }
        let as_flag = text.to_lowercase().parse::<bool>().ok().map(Value::from);
        let as_list = text.split(',').map(str::trim).collect();
        let mut others = as_toml.into_iter().chain(as_flag).chain([as_list]);
        if others.any(|value| self.set(key, value).is_ok()) { Ok(()) } else { Err(complaint) }
    }

    /// Changes nothing if the value does not suit the setting.
    fn set(&mut self, key: &str, value: Value) -> Result<(), String> {
        let path = self.keys.path_of(key)?;
        let key = path.join(".");
        if !self.uses_sinks && ["alerts", "influx", "kafka"].contains(&&*path[0]) && key.ends_with("_file") {
            return Ok(());
        }
        if let Some(secret) = secret_in_file(&key) {
            let file = value.as_str().ok_or_else(|| format!("{key}: must be a path in quotes"))?;
            self.secret_files.insert(secret.to_owned(), file.into());
            return Ok(());
        }
        let value = with_folded_names(value).map_err(|name| format!("{key}: {name} is set twice"))?;
        let mut alone = path.iter().rev().fold(value, |inner, name| json!({name: inner}));
        check_and_respell(&mut alone)?;
        self.secret_files.remove(&key);
        let value = path.iter().fold(&mut alone, |table, name| &mut table[name]).take();
        *path.iter().fold(&mut self.tree, |table, name| &mut table[name]) = value;
        Ok(())
    }
}

/// `http.token` for `http.token_file`.
fn secret_in_file(key: &str) -> Option<&str> {
    key.strip_suffix("_file").filter(|key| has_file_twin(key))
}

/// For the entries of a list such as `[[reporter.senders]]`. The error is a name that two spellings share.
fn with_folded_names(value: Value) -> Result<Value, String> {
    let Value::Array(entries) = value else { return Ok(value) };
    let fold_entry = |entry| {
        let Value::Object(table) = entry else { return Ok(entry) };
        let mut folded = Map::new();
        for (name, value) in table {
            if folded.insert(fold(&name), value).is_some() {
                return Err(fold(&name));
            }
        }
        Ok(folded.into())
    };
    entries.into_iter().map(fold_entry).collect()
}

/// Checks the settings. Where one is refused as written, it lowers the case of a choice, such as `"US"`, and in a
/// list's entries takes a number or a truth value out of its quotes.
fn check_and_respell(tree: &mut Value) -> Result<(), String> {
    while let Err(error) = serde_path_to_error::deserialize::<_, Config>(&*tree) {
        let names = Vec::from_iter(error.path().iter().filter_map(|segment| match segment {
            Segment::Map { key } => Some(key.as_str()),
            _ => None,
        }));
        let is_in_list = error.path().iter().any(|segment| matches!(segment, Segment::Seq { .. }));
        let wants_no_text = is_in_list && error.inner().to_string().starts_with("invalid type: string");
        let respell = if wants_no_text { unquoted } else { lowered };
        if names.last().is_some_and(|name| name.ends_with("_file")) || !respell_all(tree, &names, respell) {
            return Err(describe(&error));
        }
    }
    Ok(())
}

fn lowered(text: &str) -> Option<Value> {
    let lower = text.trim().to_lowercase();
    // In lower case, `1M` would pass for a minute.
    (lower != text && Span::refuse_months(text).is_ok()).then(|| lower.into())
}

fn unquoted(text: &str) -> Option<Value> {
    serde_json::from_str(&text.to_lowercase()).ok().filter(|it: &Value| it.is_number() || it.is_boolean())
}

/// In every entry of a list at once, so that a long list is not parsed again for each. Says whether any changed.
fn respell_all(value: &mut Value, names: &[&str], respell: fn(&str) -> Option<Value>) -> bool {
    match (value, names) {
        (Value::Array(entries), _) => {
            entries.iter_mut().filter_map(|it| respell_all(it, names, respell).then_some(())).count() > 0
        }
        (Value::Object(table), [name, rest @ ..]) => {
            table.get_mut(*name).is_some_and(|it| respell_all(it, rest, respell))
        }
        (value, []) => value.as_str().and_then(respell).map(|new| *value = new).is_some(),
        _ => false,
    }
}

fn describe(error: &ParseError) -> String {
    let (key, cause) = (error.path().to_string(), error.inner().to_string());
    if is_secret(&key) || key == "kafka.properties" {
        return format!("{key}: must be {}", if is_secret(&key) { "text in quotes" } else { "a table" });
    }
    // Serde's words are "unknown field `a`, expected one of `b`, `c`".
    let mut quoted = cause.split('`').skip(1).step_by(2);
    let unknown = quoted.next().filter(|_| cause.starts_with("unknown field"));
    match unknown.and_then(|unknown| Some((unknown, keys::suggestion(unknown, quoted)?))) {
        Some((unknown, near)) => format!("{key}: unknown field `{unknown}`; did you mean {near}?"),
        None => format!("{key}: {cause}"),
    }
}

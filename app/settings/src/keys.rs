//! The keys that exist, found however people spell them.

use serde_json::{Value, json};

use crate::Config;
use crate::schema::{SCHEMA, join};

const VARIABLE_PREFIX: &str = "HOPSCOPE_";
/// Variables named after a flag.
const SHORT_VARIABLES: [(&str, &str); 4] = [
    ("INFLUX", "influx.url"),
    ("KAFKA", "kafka.brokers"),
    ("HTTP", "http.listen"),
    ("LISTEN", "reporter.listen"),
];
/// Found in the names of librdkafka's confidential properties.
const SECRET_WORDS: [&str; 6] = ["password", "passphrase", "secret", "key", "jaas", "oauthbearer"];
const MAX_TYPOS: usize = 4;

/// Each key, and whether it is a table whose own keys are free, such as `kafka.properties`.
pub struct Keys(Vec<(String, bool)>);

/// Each setting under `key` with its value. A list is one setting, and so is an empty table.
pub fn flatten(key: &str, value: &Value) -> Vec<(String, Value)> {
    match value.as_object().filter(|table| !table.is_empty()) {
        Some(table) => table.iter().flat_map(|(name, value)| flatten(&join(key, name), value)).collect(),
        None => vec![(key.to_owned(), value.clone())],
    }
}

/// `Hop-Latency` is `hop_latency`.
pub fn fold(name: &str) -> String {
    name.trim().to_lowercase().replace(['-', ' '], "_")
}

/// Whether it is a secret that has a twin, ending in `_file`, which names a file to read it from.
pub fn has_file_twin(key: &str) -> bool {
    key.split('.').fold(&*SCHEMA, |section, name| &section["properties"][name])["writeOnly"] == true
}

pub fn is_secret(key: &str) -> bool {
    let property = key.strip_prefix("kafka.properties.");
    has_file_twin(key) || property.is_some_and(|name| SECRET_WORDS.iter().any(|word| name.contains(word)))
}

/// The nearest of the `known` keys, or one of the same name in another section.
pub fn suggestion<'a>(key: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let key = fold(key);
    let distance = |known: &str| {
        let is_misplaced = known.rsplit('.').next() == key.rsplit('.').next();
        let typos = strsim::damerau_levenshtein(known, &key);
        (if is_misplaced { 1 } else { typos }, typos)
    };
    known.min_by_key(|known| distance(known)).filter(|known| distance(known).0 <= MAX_TYPOS)
}

impl Keys {
    pub fn new() -> Self {
        let defaults = flatten("", &json!(Config::default()));
        let keys = defaults.iter().map(|(key, value)| (key.clone(), value.is_object()));
        let secrets = defaults.iter().filter(|(key, _)| has_file_twin(key));
        Self(keys.chain(secrets.map(|(key, _)| (format!("{key}_file"), false))).collect())
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(key, _)| key.as_str())
    }

    /// The names that lead to a setting. The last may have dots of its own.
    pub fn path_of(&self, key: &str) -> Result<Vec<String>, String> {
        let folded = fold(key);
        let path = self.0.iter().find_map(|(known, is_free)| {
            let mut path = Vec::from_iter(known.split('.').map(str::to_owned));
            match folded.strip_prefix(known.as_str())? {
                "" => {}
                rest if *is_free && rest.starts_with('.') => {
                    path.push(key.splitn(path.len() + 1, '.').last()?.trim().to_lowercase())
                }
                _ => return None,
            }
            Some(path)
        });
        path.ok_or_else(|| self.no_such_key(key))
    }

    /// `HOPSCOPE_DETECT_HOP_LATENCY` and `HOPSCOPE_DETECT__HOP_LATENCY` both name `detect.hop_latency`.
    pub fn of_variable(&self, variable: &str) -> Option<String> {
        let name = variable.strip_prefix(VARIABLE_PREFIX)?;
        if let Some((_, key)) = SHORT_VARIABLES.into_iter().find(|(short, _)| *short == name) {
            return Some(key.to_owned());
        }
        let flat = name.to_lowercase().replace("__", "_");
        let found = self.names().find(|key| key.replace('.', "_") == flat);
        // Only a warning: other tools, Kubernetes among them, make up variables with this prefix.
        let mut sections = self.names().filter_map(|key| Some(key.split_once('.')?.0));
        if found.is_none() && sections.any(|section| flat.starts_with(section)) {
            tracing::warn!("{variable} is ignored: {}", self.no_such_key(&flat.replacen('_', ".", 1)));
        }
        found.map(str::to_owned)
    }

    fn no_such_key(&self, key: &str) -> String {
        let near = suggestion(key, self.names()).map(|near| format!("; did you mean {near}?"));
        format!("{}: there is no such setting{}", key.escape_debug(), near.unwrap_or_default())
    }
}

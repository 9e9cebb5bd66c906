//! `[[collectors]]`: the collectors that reporters spread their records over, and that queries ask.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CollectorEntry {
    /// The names alone decide which collector gets which key.
    pub name: String,
    /// Where its DTA goes, as `host:port`.
    pub translator: String,
    /// Its control address, as `host:port`.
    pub control: String,
    /// Its HTTP API, for queries.
    pub url: Option<String>,
}

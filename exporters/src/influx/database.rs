//! The database, or bucket: its creation and its retention, for which each version has an API of its own.

use std::time::Duration;

use hopscope_model::Span;
use serde_json::{Value, json};

use super::http::Http;
use crate::InfluxConfig;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Version {
    /// Also any server that does not say, since all take the writes of version 1.
    One,
    Two,
    Three,
}

pub struct Database {
    pub http: Http,
    pub name: String,
    pub retention: Option<Span>,
}

impl Database {
    pub fn new(url: &str, config: &InfluxConfig) -> Self {
        Self { http: Http::new(url, config), name: config.database.clone(), retention: config.retention }
    }

    pub fn version(&self) -> Result<Version, String> {
        let reply = self.http.get("/ping", &[])?;
        Ok(match reply.version.trim_start_matches('v').split('.').next() {
            Some("2") => Version::Two,
            Some("3") => Version::Three,
            _ => Version::One,
        })
    }

    pub fn query(&self, statement: &str) -> Result<Value, String> {
        self.http.get("/query", &[("db", &self.name), ("q", statement)])?.json()
    }

    /// The outer error is the connection's, and the inner one the server's.
    pub fn create(&self, version: Version) -> Result<Result<(), String>, String> {
        let seconds = self.retention.map(whole_seconds);
        let reply = match version {
            Version::One => {
                let duration = seconds.map_or(String::new(), |seconds| format!(" WITH DURATION {seconds}s"));
                let statement = format!("CREATE DATABASE {}{duration}", self.quoted_name());
                return Ok(self.http.post("/query", &[("q", &statement)], b"", false)?.json().map(drop));
            }
            Version::Two => {
                let organizations = self.http.get("/api/v2/orgs", &[])?.json().unwrap_or_default();
                let Some([organization]) = organizations["orgs"].as_array().map(Vec::as_slice) else {
                    return Ok(Err("the token does not show which organization should own it".into()));
                };
                let rules =
                    Vec::from_iter(seconds.map(|every| json!({"type": "expire", "everySeconds": every})));
                let bucket = json!({"orgID": organization["id"], "name": self.name, "retentionRules": rules});
                self.http.post_json("/api/v2/buckets", &bucket)?
            }
            Version::Three => {
                let period = seconds.map(|seconds| format!("{seconds}s"));
                let database = json!({"db": self.name, "retention_period": period});
                self.http.post_json("/api/v3/configure/database", &database)?
            }
        };
        match reply.status {
            200..300 => Ok(Ok(())),
            429 | 500.. => Err(reply.describe()),
            _ => Ok(Err(reply.describe())),
        }
    }

    pub fn absence(&self, version: Version) -> String {
        let kind = if version == Version::Two { "bucket" } else { "database" };
        format!("the {kind} `{}` (influx.database) does not exist", self.name)
    }

    /// Why `influx.retention` may not be in force. hopscope changes no retention, as that can delete data.
    pub fn retention_mismatch(&self, version: Version) -> Option<String> {
        let wanted = self.retention?;
        let found = match self.retention_seconds(version) {
            Ok(seconds) if seconds == whole_seconds(wanted) => return None,
            Ok(0) => "keeps its points for ever".to_owned(),
            Ok(seconds) => format!("keeps its points for {}", Span(seconds.saturating_mul(1_000_000_000))),
            Err(cause) => format!("does not show its retention ({cause})"),
        };
        Some(format!(
            "influx.retention is {wanted}, but `{}` {found}; hopscope sets the retention only of what it creates, so set it in InfluxDB",
            self.name
        ))
    }

    /// 0 is for ever.
    fn retention_seconds(&self, version: Version) -> Result<u64, String> {
        let find = |list: &Value, is_wanted: &dyn Fn(&Value) -> bool| {
            let found = list.as_array().and_then(|list| list.iter().find(|item| is_wanted(item)).cloned());
            found.ok_or("it is not listed")
        };
        match version {
            Version::One => {
                // The columns are name, duration, shardGroupDuration, replicaN and, last, default.
                let reply = self.query(&format!("SHOW RETENTION POLICIES ON {}", self.quoted_name()))?;
                let is_default =
                    |row: &Value| row.as_array().and_then(|row| row.last()) == Some(&json!(true));
                let policy = find(&reply["results"][0]["series"][0]["values"], &is_default)?;
                policy[1].as_str().and_then(seconds_in).ok_or_else(|| "its duration is unreadable".into())
            }
            Version::Two => {
                let reply = self.http.get("/api/v2/buckets", &[("name", &self.name)])?.json()?;
                let bucket = find(&reply["buckets"], &|bucket| bucket["name"] == *self.name)?;
                Ok(bucket["retentionRules"][0]["everySeconds"].as_u64().unwrap_or(0))
            }
            Version::Three => {
                let query =
                    [("db", "_internal"), ("format", "json"), ("q", "SELECT * FROM system.databases")];
                let reply = self.http.get("/api/v3/query_sql", &query)?.json()?;
                let database = find(&reply, &|row| row["database_name"] == *self.name)?;
                Ok(database["retention_period_ns"].as_u64().unwrap_or(0) / 1_000_000_000)
            }
        }
    }

    fn quoted_name(&self) -> String {
        format!("\"{}\"", self.name.replace('\\', r"\\").replace('"', "\\\""))
    }
}

/// What stands between the settings and a server that answers. It stores and creates nothing.
#[derive(Default)]
pub struct InfluxFindings {
    /// Why no event would be stored.
    pub obstacle: Option<String>,
    pub retention_mismatch: Option<String>,
}

pub fn inspect(url: &str, config: &InfluxConfig) -> Result<InfluxFindings, String> {
    let database = Database::new(url, config);
    let version = database.version()?;
    let status = match version {
        // A write, even of nothing, could create the database.
        Version::Three => match database.retention_seconds(version) {
            Ok(_) => 204,
            Err(_) => return Ok(InfluxFindings::default()),
        },
        _ => database.http.post("/write", &[("db", &database.name)], b"", false)?.status,
    };
    let absence = database.absence(version);
    let obstacle = match status {
        403 => Some(format!("this account may not write to `{}`", database.name)),
        404 if version == Version::Two => {
            Some(format!("{absence}; create it, unless the token lets hopscope create buckets"))
        }
        // Both this and creating a database take an administrator.
        404 if database.query("SHOW USERS").is_err() => {
            Some(format!("{absence}, and this account may not create it"))
        }
        _ => None,
    };
    let retention_mismatch = (status != 404).then(|| database.retention_mismatch(version)).flatten();
    Ok(InfluxFindings { obstacle, retention_mismatch })
}

fn whole_seconds(span: Span) -> u64 {
    Duration::from(span).as_secs()
}

/// Of a duration such as `168h0m0s`.
fn seconds_in(text: &str) -> Option<u64> {
    text.split_inclusive(['h', 'm', 's']).try_fold(0_u64, |sum, part| {
        let (number, unit) = part.split_at_checked(part.len() - 1)?;
        let unit = [("h", 3600), ("m", 60), ("s", 1)].into_iter().find(|(name, _)| *name == unit)?.1;
        sum.checked_add(number.parse::<u64>().ok()?.checked_mul(unit)?)
    })
}

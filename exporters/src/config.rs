//! The `[influx]` and `[kafka]` sections.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;

use base64::prelude::{BASE64_STANDARD, Engine};
use hopscope_model::Span;
use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use serde::{Deserialize, Serialize};
use ureq::http::Uri;
use ureq::tls::TlsConfig;

use crate::{CaFile, SaslMechanism};

const WEEK: Span = Span::from_secs(7 * 86_400);

/// The delivery guarantees rest on these, under either of librdkafka's names for them.
const RESERVED_PROPERTIES: [&str; 7] = [
    "bootstrap.servers",
    "metadata.broker.list",
    "enable.idempotence",
    "acks",
    "request.required.acks",
    "delivery.report.only.error",
    "transactional.id",
];

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct InfluxConfig {
    /// The sink is off without one.
    pub url: Option<String>,
    pub database: String,
    pub token: Option<String>,
    /// With `password`, in place of a token.
    pub username: Option<String>,
    pub password: Option<String>,
    /// Trusted in place of the public authorities.
    pub ca_file: Option<CaFile>,
    pub connections: usize,
    /// Events in one request.
    pub batch: usize,
    pub gzip: bool,
    /// Of the database, if hopscope creates it. For ever unless set.
    pub retention: Option<Span>,
    /// Of the series that have a node, port or queue in their tags.
    pub max_series: usize,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct KafkaConfig {
    /// `host:port`, or several with commas between. The sink is off without any.
    pub brokers: Option<String>,
    pub topic_prefix: String,
    /// This and the next two apply to the topics that hopscope creates.
    pub partitions: u16,
    /// The broker's default unless set.
    pub replication: Option<u16>,
    pub retention: Span,
    /// Also on if there is a `ca_file`.
    pub tls: bool,
    /// Trusted in place of the system's authorities.
    pub ca_file: Option<CaFile>,
    pub sasl: Option<SaslMechanism>,
    pub username: Option<String>,
    pub password: Option<String>,
    /// Passed to librdkafka, last.
    pub properties: BTreeMap<String, String>,
}

impl Default for InfluxConfig {
    fn default() -> Self {
        Self {
            url: None,
            database: "hopscope".into(),
            token: None,
            username: None,
            password: None,
            ca_file: None,
            connections: 4,
            batch: 5000,
            gzip: true,
            retention: None,
            max_series: 200_000,
        }
    }
}

impl Default for KafkaConfig {
    fn default() -> Self {
        Self {
            brokers: None,
            topic_prefix: "hopscope".into(),
            partitions: 4,
            replication: None,
            retention: WEEK,
            tls: false,
            ca_file: None,
            sasl: None,
            username: None,
            password: None,
            properties: BTreeMap::new(),
        }
    }
}

fn require(holds: bool, complaint: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(complaint.to_owned()) }
}

fn within<T: PartialOrd + fmt::Display>(key: &str, value: T, range: RangeInclusive<T>) -> Result<(), String> {
    let complaint = format!("{key} must be from {} to {}, not {value}", range.start(), range.end());
    require(range.contains(&value), &complaint)
}

impl InfluxConfig {
    /// The error names the key at fault, and repeats no secret.
    pub fn check(&self) -> Result<(), String> {
        if let Some(url) = &self.url {
            require(
                !url.contains('@'),
                "influx.url must not hold a user or password: set influx.token, or influx.username and influx.password",
            )?;
            require(
                self.ca_file.is_none() || url.to_lowercase().starts_with("https:"),
                "influx.ca_file needs an influx.url with https://",
            )?;
            let usable = url.parse::<Uri>().is_ok_and(|uri| {
                let port_is_sound =
                    |host| uri.port_u16().is_some() || uri.authority().is_some_and(|all| all == host);
                matches!(uri.scheme_str(), Some("http" | "https"))
                    && uri.host().is_some_and(|host| !host.is_empty() && port_is_sound(host))
            });
            require(
                usable && !url.contains(['?', '#']),
                "influx.url must be an address such as http://localhost:8086, with no query",
            )?;
        }
        require(
            (1..=255).contains(&self.database.len()) && !self.database.contains(char::is_control),
            "influx.database must be 1 to 255 bytes, with no control characters",
        )?;
        let is_printable = |token: &String| token.bytes().all(|byte| (b' '..=b'~').contains(&byte));
        require(
            self.token.as_ref().is_none_or(is_printable),
            "influx.token must be printable ASCII on one line",
        )?;
        require(
            self.username.is_some() == self.password.is_some(),
            "influx.username and influx.password go together",
        )?;
        require(
            self.username.is_none() || self.token().is_none(),
            "influx.username and influx.token exclude each other",
        )?;
        within("influx.connections", self.connections, 1..=crate::influx::MAX_CONNECTIONS)?;
        within("influx.max_series", self.max_series, 1..=10_000_000)?;
        within("influx.batch", self.batch, 1..=50_000)?;
        require(
            self.retention.is_none_or(|retention| retention >= Span::from_secs(3600)),
            "influx.retention must be at least 1h",
        )
    }

    fn token(&self) -> Option<&str> {
        self.token.as_deref().filter(|token| !token.is_empty())
    }

    /// The value of the `Authorization` header.
    pub fn authorization(&self) -> Option<String> {
        let basic =
            |(user, password)| format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
        let login = self.username.as_ref().zip(self.password.as_ref());
        login.map(basic).or(self.token().map(|token| format!("Token {token}")))
    }

    pub fn tls(&self) -> TlsConfig {
        let own = |file: &CaFile| TlsConfig::builder().root_certs(file.certificates().into()).build();
        self.ca_file.as_ref().map(own).unwrap_or_default()
    }
}

impl KafkaConfig {
    /// The error names the key at fault.
    pub fn check(&self) -> Result<(), String> {
        for broker in self.brokers.iter().flat_map(|brokers| brokers.split(',')) {
            let usable = broker.trim().rsplit_once(':').is_some_and(|(host, port)| {
                let is_plain = |c: char| c.is_ascii_alphanumeric() || ".-_:[]%".contains(c);
                !host.is_empty()
                    && host.chars().all(is_plain)
                    && port.parse::<u16>().is_ok_and(|port| port > 0)
            });
            require(usable, "kafka.brokers must be HOST:PORT, or several with commas between")?;
        }
        let is_legal = |c: char| c.is_ascii_alphanumeric() || ".-_".contains(c);
        require(
            (1..=200).contains(&self.topic_prefix.len()) && self.topic_prefix.chars().all(is_legal),
            "kafka.topic_prefix must be 1 to 200 ASCII letters, digits, dots, dashes and underscores",
        )?;
        within("kafka.partitions", self.partitions, 1..=10_000)?;
        within("kafka.replication", self.replication.unwrap_or(1), 1..=100)?;
        require(self.retention >= Span::from_secs(1), "kafka.retention must be at least 1s")?;
        let login = [self.sasl.is_some(), self.username.is_some(), self.password.is_some()];
        require(login == [login[0]; 3], "kafka.sasl, kafka.username and kafka.password go together")?;
        let mut credentials = self.username.iter().chain(&self.password);
        require(
            credentials.all(|text| !text.contains('\0')),
            "kafka.username and kafka.password must not hold a NUL character",
        )?;
        for (name, value) in &self.properties {
            let key = format!("kafka.properties.{name}");
            let reserved = RESERVED_PROPERTIES.contains(&name.trim_start_matches("topic."));
            require(!reserved, &format!("{key} cannot be set: hopscope's delivery depends on it"))?;
            match ClientConfig::new().set(name, value).create_native_config() {
                Ok(_) => {}
                // The whole error would repeat the value, which may be a password.
                Err(KafkaError::ClientConfig(_, reason, ..)) => return Err(format!("{key}: {reason}")),
                Err(_) => return Err(format!("{key} must not hold a NUL character")),
            }
        }
        Ok(())
    }

    /// Makes a producer that knows no broker, since only then does librdkafka find properties that contradict
    /// each other, and open the files that they name.
    pub fn check_together(&self) -> Result<(), String> {
        if self.sasl.is_some() && !self.uses_tls() {
            tracing::warn!(
                "kafka.sasl is set without kafka.tls, so the login and the events travel in the clear"
            );
        }
        match self.brokers.is_some() && !self.properties.is_empty() {
            true => crate::kafka::try_settings(self).map_err(|reason| format!("kafka.properties: {reason}")),
            false => Ok(()),
        }
    }

    fn uses_tls(&self) -> bool {
        self.tls || self.ca_file.is_some()
    }

    /// What librdkafka calls `tls`, `ca_file`, `sasl`, `username` and `password`.
    pub(crate) fn access_properties(&self) -> impl Iterator<Item = (String, String)> {
        let protocol = match (self.uses_tls(), self.sasl) {
            (true, Some(_)) => Some("sasl_ssl"),
            (true, None) => Some("ssl"),
            (false, Some(_)) => Some("sasl_plaintext"),
            (false, None) => None,
        };
        let properties = [
            ("security.protocol", protocol),
            ("ssl.ca.location", self.ca_file.as_ref().and_then(|file| file.path.to_str())),
            ("sasl.mechanisms", self.sasl.map(SaslMechanism::name)),
            ("sasl.username", self.username.as_deref()),
            ("sasl.password", self.password.as_deref()),
        ];
        properties.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())))
    }
}

impl fmt::Debug for InfluxConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = self.url.as_deref().map(|url| if url.contains(['@', '?']) { "(hidden)" } else { url });
        f.debug_struct("InfluxConfig")
            .field("url", &url)
            .field("database", &self.database)
            .field("token", &self.token.as_ref().map(|_| "(hidden)"))
            .field("connections", &self.connections)
            .field("batch", &self.batch)
            .field("gzip", &self.gzip)
            .field("retention", &self.retention)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for KafkaConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KafkaConfig")
            .field("brokers", &self.brokers)
            .field("topic_prefix", &self.topic_prefix)
            .field("partitions", &self.partitions)
            .field("replication", &self.replication)
            .field("retention", &self.retention)
            .field("properties", &self.properties.keys())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn check(section: &str, key: &str, value: Value) -> Result<(), String> {
        let settings = json!({ key: value });
        match section {
            "journal" => from_value::<hopscope_journal::JournalConfig>(settings).unwrap().check(),
            "influx" => from_value::<InfluxConfig>(settings).unwrap().check(),
            _ => from_value::<KafkaConfig>(settings).unwrap().check(),
        }
    }

    #[test]
    fn a_bad_setting_names_its_key_and_no_secret() {
        for (section, key, value) in [
            ("journal", "max_mib", json!(0)),
            ("journal", "max_age", json!("0")),
            ("influx", "url", json!("localhost:8086")),
            ("influx", "url", json!("http://localhost:99999")),
            ("influx", "url", json!("http://me:hunter2@localhost")),
            ("influx", "url", json!("http://localhost/?p=hunter2")),
            ("influx", "database", json!("")),
            ("influx", "token", json!("hunter2\r\nHost: elsewhere")),
            ("influx", "connections", json!(0)),
            ("influx", "batch", json!(0)),
            ("influx", "max_series", json!(0)),
            ("influx", "retention", json!("5m")),
            ("influx", "password", json!("hunter2")),
            ("kafka", "password", json!("hunter2")),
            ("kafka", "brokers", json!("localhost")),
            ("kafka", "brokers", json!("http://localhost:9092")),
            ("kafka", "topic_prefix", json!("a b")),
            ("kafka", "partitions", json!(0)),
            ("kafka", "replication", json!(0)),
            ("kafka", "properties", json!({"acks": "0"})),
            ("kafka", "properties", json!({"sasl.pasword": "hunter2"})),
        ] {
            let complaint = check(section, key, value.clone()).expect_err(&value.to_string());
            assert!(complaint.contains(&format!("{section}.{key}")), "{complaint}");
            assert!(!complaint.contains("hunter2"), "{complaint}");
        }
    }

    #[test]
    fn addresses_pass_as_people_write_them() {
        for url in ["http://localhost:8086/", "https://influx.example/behind/proxy", "http://[::1]:8086"] {
            assert_eq!(check("influx", "url", json!(url)), Ok(()));
        }
        assert_eq!(check("kafka", "brokers", json!("a.example:9092, [::1]:9093")), Ok(()));
    }

    #[test]
    fn debug_output_hides_secrets() {
        let influx = InfluxConfig { token: Some("hunter2".into()), ..InfluxConfig::default() };
        let properties = [("sasl.password".into(), "hunter2".into())].into();
        let shown = format!("{influx:?} {:?}", KafkaConfig { properties, ..KafkaConfig::default() });
        assert!(shown.contains("sasl.password") && !shown.contains("hunter2"), "{shown}");
    }
}

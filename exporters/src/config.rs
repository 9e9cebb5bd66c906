//! The `[influx]` and `[kafka]` sections.

use std::collections::BTreeMap;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use hopscope_model::Span;
use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;
use ureq::http::Uri;
use ureq::tls::TlsConfig;

use crate::{CaFile, SaslMechanism};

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

/// The collector's export to [InfluxDB](influxdb-and-kafka.md).
#[derive(Clone, SmartDefault, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct InfluxConfig {
    /// The server's address, such as `http://localhost:8086`, with no user, password or query. If it is not set,
    /// nothing goes to InfluxDB. hopscope follows no redirect and no proxy variable.
    pub url: Option<String>,
    /// The database, or on version 2 the bucket, in 1 to 255 bytes. hopscope creates it if it is absent and the account
    /// may.
    #[default = "hopscope"]
    pub database: String,
    /// The token for InfluxDB 2 and 3, sent as `Authorization: Token …`.
    #[schemars(extend("writeOnly" = true))]
    pub token: Option<String>,
    /// The user for InfluxDB 1, sent by HTTP Basic. It needs `influx.password`, and excludes `influx.token`.
    pub username: Option<String>,
    /// The password of `influx.username`.
    #[schemars(extend("writeOnly" = true))]
    pub password: Option<String>,
    /// A PEM file with the certificates of a private authority. They are trusted in place of Mozilla's list, which is
    /// compiled in. It needs a `url` with `https://`.
    #[schemars(with = "Option<String>")]
    pub ca_file: Option<CaFile>,
    /// The number of parallel requests. Version 3 gets eight times as many, up to 64. The first request goes alone,
    /// also after a failure or a pause and in each new hour, because InfluxDB 1.x can drop points that race a shard's
    /// first write.
    #[default = 4]
    #[schemars(range(min = 1, max = crate::influx::MAX_CONNECTIONS))]
    pub connections: usize,
    /// The number of events in one request, rounded up to whole journal rows. Fewer go after 200 ms.
    #[default = 5000]
    #[schemars(range(min = 1, max = 50_000))]
    pub batch: usize,
    /// Compresses requests of 1 KiB or more.
    #[default = true]
    pub gzip: bool,
    /// How long a database that hopscope creates keeps its points; it refuses older events. If it is not set, points
    /// are kept for ever. If the database exists with another retention, the log and `doctor` say so.
    #[schemars(extend("formatMinimum" = "1h"))]
    pub retention: Option<Span>,
    /// The most series that name a node, port or queue. Further points go to overflow series, and count as
    /// `points_overflowed`. Statistics take a third of them at most.
    #[default = 300_000]
    #[schemars(range(min = 1, max = 10_000_000))]
    pub max_series: usize,
}

/// The collector's export to [Kafka](influxdb-and-kafka.md).
#[derive(Clone, SmartDefault, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct KafkaConfig {
    /// A broker as `host:port`, or several with commas between. If it is not set, nothing goes to Kafka.
    pub brokers: Option<String>,
    /// The start of each topic's name, as in `hopscope.flows`. It has 1 to 200 ASCII letters, digits, dots, dashes and
    /// underscores.
    #[default = "hopscope"]
    pub topic_prefix: String,
    /// The number of partitions of each topic that hopscope creates.
    #[default = 4]
    #[schemars(range(min = 1, max = 10_000))]
    pub partitions: u16,
    /// The replication factor of each topic that hopscope creates. If it is not set, the broker's default holds.
    #[schemars(range(min = 1, max = 100))]
    pub replication: Option<u16>,
    /// How long a topic that hopscope creates keeps its messages.
    #[default(Span::from_secs(7 * 86_400))]
    #[schemars(extend("formatMinimum" = "1s"))]
    pub retention: Span,
    /// Encrypts the connections, and trusts the system's authorities.
    pub tls: bool,
    /// A PEM file with certificates that are trusted in place of the system's. It turns TLS on.
    #[schemars(with = "Option<String>")]
    pub ca_file: Option<CaFile>,
    /// The mechanism for logging in. It goes together with `kafka.username` and `kafka.password`.
    pub sasl: Option<SaslMechanism>,
    /// The user to log in as.
    pub username: Option<String>,
    /// The password of `kafka.username`.
    #[schemars(extend("writeOnly" = true))]
    pub password: Option<String>,
    /// A table of properties that are passed to librdkafka after hopscope's own, such as `"linger.ms" = "5"`. It cannot
    /// set the broker list, `acks`, idempotence, transactions or delivery reports, since delivery depends on them.
    pub properties: BTreeMap<String, String>,
}

fn require(holds: bool, complaint: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(complaint.to_owned()) }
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
        CaFile::tls(self.ca_file.as_ref())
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
            "influx" => from_value::<InfluxConfig>(settings).unwrap().check(),
            _ => from_value::<KafkaConfig>(settings).unwrap().check(),
        }
    }

    #[test]
    fn a_bad_setting_names_its_key_and_no_secret() {
        for (section, key, value) in [
            ("influx", "url", json!("localhost:8086")),
            ("influx", "url", json!("http://localhost:99999")),
            ("influx", "url", json!("http://me:hunter2@localhost")),
            ("influx", "url", json!("http://localhost/?p=hunter2")),
            ("influx", "database", json!("")),
            ("influx", "token", json!("hunter2\r\nHost: elsewhere")),
            ("influx", "password", json!("hunter2")),
            ("kafka", "password", json!("hunter2")),
            ("kafka", "brokers", json!("localhost")),
            ("kafka", "brokers", json!("http://localhost:9092")),
            ("kafka", "topic_prefix", json!("a b")),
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

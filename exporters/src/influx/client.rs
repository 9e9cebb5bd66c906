//! The part of the HTTP API that InfluxDB 1.x, 2.x and 3 share.

use std::io::{Read, Write};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use hopscope_events::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::Agent;

use super::first_writes::FirstWrites;
use crate::InfluxConfig;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// A refusal may quote every line that it refuses.
const MAX_REPLY: u64 = 16 << 20;
const MAX_REASON_CHARS: usize = 300;

/// Setting up the compressor costs more than sending this much.
const MIN_GZIP: usize = 1024;

/// Tell a verdict on the points from a 400 for the request, such as a proxy's, which is tried again.
const VERDICTS: [&str; 6] = [
    "partial write",
    "unable to parse",
    "parsing failed",
    "line protocol",
    "type conflict",
    "beyond retention",
];

/// An answer that trying again would not change.
#[derive(Debug, PartialEq, Eq)]
pub enum Answer {
    Stored,
    /// `points` is how many, if the server said.
    Refused {
        points: Option<u64>,
        reason: String,
    },
    TooLarge,
}

pub struct Client {
    agent: Agent,
    write_url: String,
    create_url: String,
    authorization: Option<String>,
    gzip: bool,
    first_writes: FirstWrites,
}

impl Client {
    pub fn new(url: &str, config: &InfluxConfig) -> Self {
        let agent = Agent::config_builder()
            .http_status_as_error(false)
            // Events and the token go to the configured address and nowhere else.
            .max_redirects(0)
            .proxy(None)
            .tls_config(config.tls())
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(REQUEST_TIMEOUT))
            .max_idle_connections(config.connections + 1)
            .max_idle_connections_per_host(config.connections + 1)
            .user_agent(concat!("hopscope/", env!("CARGO_PKG_VERSION")));
        let mut create =
            format!("CREATE DATABASE \"{}\"", config.database.replace('\\', r"\\").replace('"', "\\\""));
        if let Some(retention) = config.retention {
            create += &format!(" WITH DURATION {}s", Duration::from(retention).as_secs());
        }
        let base = url.trim_end_matches('/');
        Self {
            agent: agent.build().into(),
            write_url: format!("{base}/write?db={}", utf8_percent_encode(&config.database, NON_ALPHANUMERIC)),
            create_url: format!("{base}/query?q={}", utf8_percent_encode(&create, NON_ALPHANUMERIC)),
            authorization: config.authorization(),
            gzip: config.gzip,
            first_writes: FirstWrites::default(),
        }
    }

    /// An error is worth trying again.
    pub fn write(&self, lines: &str) -> Result<Answer, String> {
        let last_time = lines.trim_end().rsplit(' ').next().and_then(|time| time.parse().ok());
        self.first_writes.write(Timestamp(last_time.unwrap_or(0)), || self.write_at_once(lines))
    }

    fn write_at_once(&self, lines: &str) -> Result<Answer, String> {
        let packed = (self.gzip && lines.len() >= MIN_GZIP).then(|| gzip(lines)).transpose();
        let packed = packed.map_err(|error| format!("cannot compress: {error}"))?;
        let post =
            || self.post(&self.write_url, packed.as_deref().unwrap_or(lines.as_bytes()), packed.is_some());
        let (mut status, mut reply) = post()?;
        if status == 404 {
            // Only 1.x creates a database this way, and only for an administrator. The write shows if it did.
            let (created, said) = self.post(&self.create_url, b"", false)?;
            tracing::debug!("influx answered CREATE DATABASE with {}", describe(created, &said));
            (status, reply) = post()?;
        }
        interpret(status, &reply)
    }

    fn post(&self, url: &str, body: &[u8], is_gzip: bool) -> Result<(u16, String), String> {
        let mut request = self.agent.post(url).content_type("text/plain; charset=utf-8");
        if is_gzip {
            request = request.header("Content-Encoding", "gzip");
        }
        if let Some(authorization) = &self.authorization {
            request = request.header("Authorization", authorization);
        }
        let mut response = request.send(body).map_err(describe_failure)?;
        let mut reply = Vec::new();
        response
            .body_mut()
            .as_reader()
            .take(MAX_REPLY)
            .read_to_end(&mut reply)
            .map_err(|error| error.to_string())?;
        Ok((response.status().as_u16(), String::from_utf8_lossy(&reply).into_owned()))
    }
}

fn describe_failure(error: ureq::Error) -> String {
    match error.to_string() {
        cause if cause.contains("UnknownIssuer") || cause.contains("BadSignature") => {
            format!("{cause}; influx.ca_file must hold the authority that signed the server's certificate")
        }
        cause => cause,
    }
}

fn gzip(text: &str) -> std::io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::with_capacity(text.len() / 4), Compression::fast());
    encoder.write_all(text.as_bytes())?;
    encoder.finish()
}

pub fn interpret(status: u16, reply: &str) -> Result<Answer, String> {
    match status {
        204 => Ok(Answer::Stored),
        // With a body it is some other web server's page, and nothing was stored.
        200 if reply.trim().is_empty() => Ok(Answer::Stored),
        413 => Ok(Answer::TooLarge),
        400 | 422 if VERDICTS.iter().any(|verdict| reply.contains(verdict)) => {
            Ok(Answer::Refused { points: points_refused(reply), reason: describe(status, reply) })
        }
        401 => Err(format!(
            "{}; check influx.token, or influx.username and influx.password",
            describe(status, reply)
        )),
        _ => Err(describe(status, reply)),
    }
}

/// A partial write lists the lines that did not parse, and counts those dropped later.
fn points_refused(reply: &str) -> Option<u64> {
    let (_, count) = reply.rsplit_once("dropped=")?;
    let dropped: u64 = count.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
    Some(dropped.saturating_add(reply.matches("unable to parse '").count() as u64))
        .filter(|points| *points > 0)
}

fn describe(status: u16, reply: &str) -> String {
    let json = serde_json::from_str::<serde_json::Value>(reply).unwrap_or_default();
    let message = json["error"].as_str().or(json["message"].as_str()).unwrap_or(reply).trim();
    let printable = message.chars().take(MAX_REASON_CHARS).map(|c| if c.is_control() { ' ' } else { c });
    format!("HTTP {status} {}", printable.collect::<String>()).trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_verdict_on_the_points_gives_them_up() {
        let refused = |status, reply| match interpret(status, reply) {
            Ok(Answer::Refused { points, .. }) => points,
            other => panic!("{other:?}"),
        };
        assert_eq!(refused(422, r#"{"message":"partial write: field type conflict dropped=12"}"#), Some(12));
        assert_eq!(
            refused(400, "partial write: unable to parse 'a'\nunable to parse 'b' dropped=0"),
            Some(2)
        );
        assert_eq!(refused(400, r#"{"error":"partial write of line protocol occurred"}"#), None);
        assert!(interpret(400, "Client sent an HTTP request to an HTTPS server.").is_err());
        assert!(interpret(200, "<html>Please log in</html>").is_err());
        assert_eq!(interpret(403, r#"{"error":"no\nentry"}"#), Err("HTTP 403 no entry".into()));
    }
}

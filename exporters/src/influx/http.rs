//! Requests to one InfluxDB server.

use std::io::Read;
use std::time::Duration;

use serde_json::Value;
use ureq::http::Response;
use ureq::{Agent, Body, RequestBuilder};

use super::reply::describe;
use crate::InfluxConfig;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// A refusal may quote every line that it refuses.
const MAX_REPLY: u64 = 16 << 20;

type Query<'a> = &'a [(&'a str, &'a str)];

pub struct Reply {
    pub status: u16,
    pub text: String,
    /// The header `X-Influxdb-Version`.
    pub version: String,
}

impl Reply {
    pub fn describe(&self) -> String {
        describe(self.status, &self.text)
    }

    /// The body of a success. InfluxQL reports its failures inside one.
    pub fn json(&self) -> Result<Value, String> {
        let json = serde_json::from_str::<Value>(&self.text).ok();
        json.filter(|json| self.status < 300 && json["results"][0]["error"].is_null())
            .ok_or_else(|| self.describe())
    }
}

pub struct Http {
    agent: Agent,
    base: String,
    authorization: Option<String>,
}

impl Http {
    pub fn new(url: &str, config: &InfluxConfig) -> Self {
        let agent = Agent::config_builder()
            .http_status_as_error(false)
            // Events and the token go to the configured address and nowhere else.
            .max_redirects(0)
            .proxy(None)
            .tls_config(config.tls())
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(REQUEST_TIMEOUT))
            .max_idle_connections(super::MAX_CONNECTIONS + 1)
            .max_idle_connections_per_host(super::MAX_CONNECTIONS + 1)
            .user_agent(concat!("hopscope/", env!("CARGO_PKG_VERSION")));
        let base = url.trim_end_matches('/').to_owned();
        Self { agent: agent.build().into(), base, authorization: config.authorization() }
    }

    pub fn get(&self, path: &str, query: Query<'_>) -> Result<Reply, String> {
        read(self.complete(self.agent.get(self.base.clone() + path), query).call())
    }

    pub fn post(&self, path: &str, query: Query<'_>, body: &[u8], is_gzip: bool) -> Result<Reply, String> {
        let request = self.agent.post(self.base.clone() + path).content_type("text/plain; charset=utf-8");
        let request = if is_gzip { request.header("Content-Encoding", "gzip") } else { request };
        read(self.complete(request, query).send(body))
    }

    pub fn post_json(&self, path: &str, body: &Value) -> Result<Reply, String> {
        let request = self.agent.post(self.base.clone() + path).content_type("application/json");
        read(self.complete(request, &[]).send(body.to_string()))
    }

    fn complete<B>(&self, request: RequestBuilder<B>, query: Query<'_>) -> RequestBuilder<B> {
        let request = request.query_pairs(query.iter().copied());
        self.authorization.iter().fold(request, |request, value| request.header("Authorization", value))
    }
}

fn read(response: Result<Response<Body>, ureq::Error>) -> Result<Reply, String> {
    let (mut response, mut body) = (response.map_err(describe_failure)?, Vec::new());
    response
        .body_mut()
        .as_reader()
        .take(MAX_REPLY)
        .read_to_end(&mut body)
        .map_err(|error| error.to_string())?;
    let version = response.headers().get("X-Influxdb-Version").and_then(|value| value.to_str().ok());
    Ok(Reply {
        status: response.status().as_u16(),
        text: String::from_utf8_lossy(&body).into_owned(),
        version: version.unwrap_or_default().to_owned(),
    })
}

fn describe_failure(error: ureq::Error) -> String {
    match error.to_string() {
        cause if cause.contains("UnknownIssuer") || cause.contains("BadSignature") => {
            format!("{cause}; influx.ca_file must hold the authority that signed the server's certificate")
        }
        cause => cause,
    }
}

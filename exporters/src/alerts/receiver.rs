//! Sends one message to one receiver. A URL is a secret, so no error repeats any part of one.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hopscope_model::Timestamp;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use ureq::Agent;
use ureq::http::Uri;

use super::alert::{Channel, Notice};
use super::config::AlertsConfig;
use super::formats;
use super::syslog::Syslog;
use crate::CaFile;

const MAX_ADDRESSES: usize = 8;
pub const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_RETRY_AFTER: u64 = 300;

#[derive(Debug, Default)]
pub struct Failure {
    pub cause: String,
    /// The receiver objects to this message, and may take the next.
    pub is_refusal: bool,
    pub retry_after: Duration,
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self { cause: error.to_string(), ..Self::default() }
    }
}

enum Transport {
    Http(Agent, Uri),
    Syslog(Syslog),
}

pub struct Receiver {
    /// Such as `webhook`, and `webhook-2` for a second address.
    pub name: String,
    pub channel: Channel,
    /// The name that its notices are stored under: see [`Queues`].
    pub queue: String,
    /// Enough of a hash to tell a few addresses apart, and too little to give one away.
    mark: u16,
    transport: Transport,
}

/// Whose notices are stored under which name, so that they stay with their address when its list is edited.
#[derive(Default, Serialize, Deserialize)]
pub struct Queues(BTreeMap<String, (Channel, u16)>);

impl Queues {
    /// Each gets the queue that it had. A new address takes that of one which has gone, as when a URL is corrected.
    pub fn assign(&mut self, receivers: &mut [Receiver]) {
        let mut chosen: Vec<Option<String>> = vec![None; receivers.len()];
        for least_claim in [2, 1, 0] {
            for (at, receiver) in receivers.iter().enumerate() {
                let claim = |name: &str| self.0.get(name).map_or(0, |it| 1 + u8::from(it.1 == receiver.mark));
                let free = (1..=MAX_ADDRESSES)
                    .map(|number| name_of(receiver.channel, number))
                    .find(|name| claim(name) >= least_claim && !chosen.iter().flatten().any(|it| it == name));
                chosen[at] = chosen[at].take().or(free);
            }
        }
        self.0.retain(|_, (channel, _)| receivers.iter().all(|it| it.channel != *channel));
        for (receiver, queue) in receivers.iter_mut().zip(chosen) {
            receiver.queue = queue.unwrap_or_default();
            self.0.insert(receiver.queue.clone(), (receiver.channel, receiver.mark));
        }
    }
}

fn name_of(channel: Channel, number: usize) -> String {
    if number == 1 { channel.name().to_owned() } else { format!("{}-{number}", channel.name()) }
}

/// Without the user and the password.
fn mark_of(address: &str) -> u16 {
    let mut crc = flate2::Crc::new();
    crc.update(address.rsplit('@').next().unwrap_or_default().as_bytes());
    crc.sum() as u16
}

/// If it has a host, and a port that is a number or none.
pub fn address_of(text: &str) -> Option<Uri> {
    let uri = text.parse::<Uri>().ok()?;
    let host = uri.host().filter(|host| !host.is_empty())?;
    (uri.port_u16().is_some() || uri.authority()?.as_str().ends_with(host)).then_some(uri)
}

pub fn web_address(text: &str) -> Option<Uri> {
    address_of(text).filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")))
}

impl Receiver {
    /// The error names the key at fault.
    pub fn all(config: &AlertsConfig) -> Result<Vec<Self>, String> {
        let mut receivers = Vec::new();
        for channel in Channel::ALL {
            let key = channel.name();
            for (number, address) in (1..).zip(config.addresses(channel)) {
                if number > MAX_ADDRESSES {
                    return Err(format!("alerts.{key} may have {MAX_ADDRESSES} addresses at most"));
                }
                // As one URL, it would give the first receiver the second's secret.
                if address.ends_with([',', ';']) || [",http", ";http"].iter().any(|it| address.contains(it)) {
                    return Err(format!("alerts.{key}: put only spaces or line ends between its addresses"));
                }
                let transport = Transport::to(channel, address, config)
                    .map_err(|form| format!("alerts.{key} must be {form}"))?;
                let (name, mark) = (name_of(channel, number), mark_of(address));
                receivers.push(Self { queue: name.clone(), name, channel, mark, transport });
            }
        }
        Ok(receivers)
    }

    /// Only Alertmanager takes several at once, and needs to be told when a resolved one `ends`.
    pub fn send(&self, notices: &[Notice], collector: &str, ends: Timestamp) -> Result<(), Failure> {
        match (&self.transport, self.channel) {
            (Transport::Syslog(syslog), _) => notices.iter().try_for_each(|notice| Ok(syslog.send(notice)?)),
            (Transport::Http(agent, uri), Channel::Alertmanager) => post(
                agent,
                uri,
                notices.iter().map(|it| formats::alertmanager(it, collector, ends)).collect(),
            ),
            (Transport::Http(agent, uri), channel) => notices.iter().try_for_each(|notice| {
                let format = if channel == Channel::Slack { formats::slack } else { formats::webhook };
                post(agent, uri, format(notice, collector))
            }),
        }
    }
}

impl Transport {
    /// The error is the form that the address must have.
    fn to(channel: Channel, address: &str, config: &AlertsConfig) -> Result<Self, &'static str> {
        let uri = match channel {
            Channel::Syslog => {
                return Syslog::at(address).map(Self::Syslog).ok_or("tcp://host:port or udp://host:port");
            }
            Channel::Alertmanager => {
                let base = address.trim_end_matches('/').trim_end_matches("/api/v2/alerts");
                let uri =
                    web_address(&format!("{base}/api/v2/alerts")).filter(|_| web_address(base).is_some());
                uri.filter(|_| !base.contains(['?', '#']))
                    .ok_or("an address such as http://localhost:9093")?
            }
            _ => web_address(address).ok_or("a URL that begins with https:// or http://")?,
        };
        let agent = Agent::config_builder()
            .http_status_as_error(false)
            // Alerts go to the configured address and nowhere else.
            .max_redirects(0)
            .proxy(None)
            .tls_config(CaFile::tls(config.ca_file.as_ref().filter(|_| channel != Channel::Slack)))
            .timeout_global(Some(TIMEOUT))
            // Alerts are far apart, and a firewall may have forgotten an idle connection.
            .max_idle_connections(0)
            .user_agent(concat!("hopscope/", env!("CARGO_PKG_VERSION")));
        Ok(Self::Http(agent.build().into(), uri))
    }
}

fn post(agent: &Agent, uri: &Uri, body: Value) -> Result<(), Failure> {
    let mut request = agent.post(uri).content_type("application/json");
    // The library would send a password as the URL spells it, with `%2F` for `/`.
    if let Some((login, _)) = uri.authority().and_then(|it| it.as_str().rsplit_once('@')) {
        let login = if login.contains(':') { login.to_owned() } else { format!("{login}:") };
        let login: Vec<u8> = percent_decode_str(&login).collect();
        request = request.header("Authorization", format!("Basic {}", BASE64_STANDARD.encode(login)));
    }
    let response = request.send(body.to_string());
    let mut response = response.map_err(|error| {
        let cause = match error {
            ureq::Error::BadUri(_) | ureq::Error::Http(_) => "its URL cannot be used".into(),
            error => error.to_string(),
        };
        // An error about a certificate goes on to name the host.
        let cause = match cause.split_once("certificate") {
            Some((_, rest)) if rest.contains("UnknownIssuer") => {
                "no trusted authority signed its certificate; see alerts.ca_file".into()
            }
            Some((_, rest)) if rest.contains("for name") => "its certificate is for another name".into(),
            _ => cause,
        };
        Failure { cause, ..Failure::default() }
    })?;
    let status = response.status();
    if status.is_success() {
        return Ok(());
    }
    let seconds =
        response.headers().get("Retry-After").and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
    // Slack answers with one word, such as `no_service`. Other servers' pages may quote the URL.
    let is_code = |text: &String| {
        text.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
            && !uri.to_string().contains(text.as_str())
    };
    let code = response.body_mut().with_config().limit(64).read_to_string().ok().filter(is_code);
    Err(Failure {
        cause: format!("it answered {status}{}", code.map(|code| format!(" ({code})")).unwrap_or_default()),
        is_refusal: matches!(status.as_u16(), 400 | 413 | 422),
        retry_after: Duration::from_secs(seconds.unwrap_or(0).min(LONGEST_RETRY_AFTER)),
    })
}

//! Asks whether the configured InfluxDB and Kafka answer. It stores nothing in them.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use crate::findings::{Diagnosis, Severity};
use hopscope_settings::Config;

const TIMEOUT: Duration = Duration::from_secs(3);

pub fn check(config: &Config, diagnosis: &mut Diagnosis) {
    let influx = config
        .influx
        .url
        .as_ref()
        .map(|url| (format!("InfluxDB at {url}"), "influx.url", ask_influx(url, config)));
    let influx_answers = influx.as_ref().map(|(.., outcome)| outcome.is_ok());
    let brokers = config.kafka.brokers.iter().flat_map(|brokers| brokers.split(',')).map(str::trim);
    let kafka = brokers.map(|broker| {
        let outcome = connect(broker).map(|()| "accepts connections").map_err(|error| error.to_string());
        (format!("Kafka at {broker}"), "kafka.brokers", outcome)
    });
    for (sink, key, outcome) in influx.into_iter().chain(kafka) {
        match outcome {
            Ok(answer) => diagnosis.add(Severity::Note, "sink_reachable", None, format!("{sink} {answer}.")),
            Err(cause) => diagnosis.add(
                Severity::Problem,
                "sink_unreachable",
                None,
                format!("{sink} is unreachable: {cause}. Check {key}, and that it is running. Events wait in the journal."),
            ),
        }
    }
    if let Some((url, true)) = config.influx.url.as_ref().zip(influx_answers) {
        let findings = hopscope_exporters::inspect_influx(url, &config.influx).unwrap_or_default();
        if let Some(obstacle) = findings.obstacle {
            let text = format!("InfluxDB at {url} takes no events: {obstacle}. Events wait in the journal.");
            diagnosis.add(Severity::Problem, "sink_unwritable", None, text);
        }
        if let Some(mismatch) = findings.retention_mismatch {
            diagnosis.add(Severity::Warning, "sink_retention", None, format!("{mismatch}."));
        }
    }
}

fn ask_influx(url: &str, config: &Config) -> Result<&'static str, String> {
    // As in the exporter, the token goes to the configured address and nowhere else.
    let agent = ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false);
    let agent: ureq::Agent =
        agent.tls_config(config.influx.tls()).timeout_global(Some(TIMEOUT)).build().into();
    // Unlike `/ping`, a query needs the token.
    let mut request = agent.get(format!("{}/query", url.trim_end_matches('/'))).query("q", "SHOW DATABASES");
    if let Some(authorization) = config.influx.authorization() {
        request = request.header("Authorization", authorization);
    }
    match request.call().map_err(|error| error.to_string())?.status().as_u16() {
        200 => Ok("answers queries"),
        401 => Err("it answers 401, so influx.token or influx.password is missing or wrong".to_owned()),
        403 => Ok("answers, and its token may not read"),
        status => Err(format!("it answers a query with {status}")),
    }
}

fn connect(broker: &str) -> io::Result<()> {
    let attempts =
        broker.to_socket_addrs()?.map(|address| TcpStream::connect_timeout(&address, TIMEOUT).map(drop));
    attempts.reduce(Result::or).unwrap_or(Err(io::ErrorKind::NotFound.into()))
}

//! What the settings must meet: at every start, and before a role listens beyond loopback.

use hopscope_net::Secret;

use crate::{Config, schema};

/// Each error names the key at fault.
impl Config {
    pub(crate) fn check(&self) -> Result<(), String> {
        schema::check_limits(&self.without_sinks())?;
        self.detect.check()?;
        self.translator.check()?;
        self.collector.check()?;
        self.names.rows()?;
        self.watch.watches()?;
        self.recorder.check()?;
        self.http.check()?;
        self.check_collectors()
    }

    pub(crate) fn check_sinks(&self) -> Result<(), String> {
        if self.watch.influx && self.influx.url.is_none() || self.watch.kafka && self.kafka.brokers.is_none()
        {
            tracing::warn!("watch.influx and watch.kafka do nothing without influx.url and kafka.brokers");
        }
        schema::check_limits(self)?;
        self.alerts.check()?;
        self.influx.check()?;
        self.kafka.check()?;
        self.kafka.check_together()
    }

    pub fn check_http_listener(&self) -> Result<(), String> {
        self.http.check_tokens()
    }

    pub fn check_control_listener(&self) -> Result<(), String> {
        Secret::check(self.control.token.as_ref(), "control", self.control.listen)
    }

    pub fn check_dta_listener(&self) -> Result<(), String> {
        let listen = self.translator.listen;
        if listen.ip().is_loopback() || !self.translator.allowed_senders.is_empty() {
            return Ok(());
        }
        Err(format!("translator.allowed_senders must be set to listen on {listen}, which is not loopback"))
    }
}

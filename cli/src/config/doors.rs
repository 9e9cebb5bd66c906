//! What a role insists on before it listens beyond loopback.

use hopscope_console::DEFAULT_ADDRESS;
use hopscope_net::Secret;

use super::Config;

/// Each error names the key at fault.
impl Config {
    pub(crate) fn check_http_door(&self) -> Result<(), String> {
        Secret::check(self.http.token.as_ref(), "http", self.http.listen.unwrap_or(DEFAULT_ADDRESS))
    }

    pub(crate) fn check_control_door(&self) -> Result<(), String> {
        Secret::check(self.control.token.as_ref(), "control", self.control.listen)
    }

    pub(crate) fn check_dta_door(&self) -> Result<(), String> {
        let listen = self.translator.listen;
        if listen.ip().is_loopback() || !self.translator.allowed_senders.is_empty() {
            return Ok(());
        }
        Err(format!("translator.allowed_senders must be set to listen on {listen}, which is not loopback"))
    }
}

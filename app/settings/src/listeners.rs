//! What a role insists on before it listens beyond loopback.

use hopscope_api::DEFAULT_ADDRESS;
use hopscope_net::Secret;

use crate::Config;

/// Each error names the key at fault.
impl Config {
    pub fn check_http_listener(&self) -> Result<(), String> {
        Secret::check(self.http.token.as_ref(), "http", self.http.listen.unwrap_or(DEFAULT_ADDRESS))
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

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A token that stays out of logs.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(description = "", extend("writeOnly" = true))]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Takes as long wherever the first difference is.
    pub fn matches(&self, offered: &str) -> bool {
        subtle::ConstantTimeEq::ct_eq(self.0.as_bytes(), offered.as_bytes()).into()
    }

    /// Checks the token of a section that listens on `listen`. The error names the key at fault.
    pub fn check(token: Option<&Self>, section: &str, listen: std::net::SocketAddr) -> Result<(), String> {
        match token {
            None if !listen.ip().is_loopback() => {
                Err(format!("{section}.token must be set to listen on {listen}, which is not loopback"))
            }
            _ => token.map_or(Ok(()), |token| token.check_token(&format!("{section}.token"))),
        }
    }

    /// Whether it can go into a header.
    pub fn check_token(&self, key: &str) -> Result<(), String> {
        match !self.0.is_empty() && self.0.bytes().all(|byte| byte.is_ascii_graphic()) {
            true => Ok(()),
            false => Err(format!("{key} must be printable ASCII, without spaces and not empty")),
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

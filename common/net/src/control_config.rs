//! The `[control]` section.

use std::net::{Ipv4Addr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::Secret;

const CONTROL_PORT: u16 = 7471;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub struct ControlConfig {
    /// Where the collector listens.
    pub listen: SocketAddr,
    /// Where reporters and translators find it, as `host:port`.
    pub collector: String,
    pub token: Option<Secret>,
}

impl Default for ControlConfig {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, CONTROL_PORT).into(),
            collector: format!("127.0.0.1:{CONTROL_PORT}"),
            token: None,
        }
    }
}

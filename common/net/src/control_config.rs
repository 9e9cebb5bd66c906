//! The `[control]` section.

use std::net::{Ipv4Addr, SocketAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use crate::Secret;

const CONTROL_PORT: u16 = 7471;

/// The control connection, over which a collector tells reporters and translators in other processes what they need to
/// know.
#[derive(Clone, Debug, SmartDefault, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ControlConfig {
    /// The TCP address at which the collector listens. Beyond loopback, it needs `control.token`.
    #[default((Ipv4Addr::LOCALHOST, CONTROL_PORT).into())]
    pub listen: SocketAddr,
    /// Where reporters and translators find the collector, as `host:port`.
    #[default(format!("127.0.0.1:{CONTROL_PORT}"))]
    pub collector: String,
    /// The token that reporters and translators show to the collector. Set the same in every role. It is printable
    /// ASCII without spaces.
    pub token: Option<Secret>,
}

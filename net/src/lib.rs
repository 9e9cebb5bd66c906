//! The sockets under the three roles: batched UDP, and both ends of the control connection.

mod control_client;
mod control_config;
mod control_server;
mod lines;
mod secret;
mod udp;

pub use control_client::{ControlClient, ControlEvent};
pub use control_config::ControlConfig;
pub use control_server::{ControlHost, ControlServer};
pub use secret::Secret;
pub use udp::{UdpPort, wait_readable};

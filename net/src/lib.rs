//! What joins the roles across processes: batched UDP, essential delivery and the control connection.

mod control_client;
mod control_config;
mod control_server;
mod keeper;
mod lines;
mod secret;
mod udp;
mod workers;

pub use control_client::{ControlClient, ControlEvent};
pub use control_config::ControlConfig;
pub use control_server::{Attendance, ControlHost, ControlServer};
pub use keeper::{DeliveryConfig, Keeper};
pub use secret::Secret;
pub use udp::{UdpPort, wait_readable};
pub use workers::{GATHERING_PAUSE, Inlet, Workers};

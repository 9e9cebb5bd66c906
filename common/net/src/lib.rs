//! What joins the roles across processes: batched UDP, essential delivery and the control connection.

mod control_client;
mod control_config;
mod control_server;
mod lines;
mod retransmit;
mod secret;
mod udp;
mod workers;

pub use control_client::{ControlClient, ControlEvent};
pub use control_config::ControlConfig;
pub use control_server::{ControlHost, ControlServer, PeerStatus};
pub use retransmit::{DeliveryConfig, RetransmitBuffer};
pub use secret::Secret;
pub use udp::{UdpPort, wait_readable};
pub use workers::{CALLS_TO_DRAW_LEVEL, LONGEST_LAG, PacketSource, Sources, Workers, in_order};

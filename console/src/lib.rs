//! The HTTP API and the web page.

mod api;
mod appliance;
mod declared;
mod live_feed;
mod metrics;
mod names;
mod page;
mod parameters;
mod profile;
mod server;
mod topology;
mod traffic;

pub use appliance::{ApiError, Appliance, Health};
pub use declared::parse_key;
pub use names::{Names, NamesConfig};
pub use profile::Profile;
pub use server::{DEFAULT_ADDRESS, HttpConfig, serve};
pub use topology::Topology;

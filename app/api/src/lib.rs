//! The HTTP API and the web page.

mod api;
mod appliance;
mod archive;
mod clock;
mod connections;
mod declared;
mod explain;
mod live_feed;
mod metrics;
mod names;
mod origin;
mod page;
mod parameters;
mod profile;
mod server;
mod topology;
mod traffic;

pub use appliance::{ApiError, Appliance, Health};
pub use clock::{now, stop_clock_at};
pub use declared::parse_key;
pub use names::{Names, NamesConfig};
pub use origin::check as check_origin;
pub use parameters::Parameters;
pub use profile::Profile;
pub use server::{DEFAULT_ADDRESS, HttpConfig, serve};
pub use topology::Topology;

//! The HTTP API and the web page. The routes are in `routes/`, by subject.

mod access;
mod appliance;
mod clock;
mod connections;
mod context;
mod error;
mod lanes;
mod live_feed;
mod metrics;
mod openapi;
mod page;
mod parameters;
mod peers;
mod route;
mod routes;
mod server;
mod topology;

pub use access::check_origin;
pub use appliance::{Appliance, Health};
pub use clock::{now, stop_clock_at};
pub use context::Profile;
pub use error::ApiError;
pub use parameters::Parameters;
pub use peers::Peer;
pub use routes::{Glossary, OPENAPI, glossary, parse_key};
pub use server::{DEFAULT_ADDRESS, HttpConfig, serve};
pub use topology::Topology;

//! The HTTP API.

mod api;
mod appliance;
mod metrics;
mod parameters;
mod server;

pub use appliance::{ApiError, Appliance, Health};
pub use server::{DEFAULT_ADDRESS, HttpConfig, serve};

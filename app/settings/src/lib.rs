//! All settings. Each role's crate declares and checks its own section.

mod cluster;
mod collectors;
mod config;
mod error;
mod files;
mod incident;
mod keys;
mod layers;
mod listeners;
mod shown;
mod sources;

pub use collectors::CollectorEntry;
pub use config::Config;
pub use error::{invalid_input, is_invalid_input};
pub use incident::with_learned_units;
pub use shown::without_credentials;
pub use sources::Sources;

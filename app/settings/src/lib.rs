//! All settings. Each role's crate declares its own section as a struct.
//!
//! A setting is one field of that struct. Its doc comment is its entry in the manual, `#[default]` gives its default,
//! and `#[schemars]` its limits (see [`schema`]). `make reference` then rewrites `docs/reference/settings.md`.
//! A rule that no limit can state goes in the section's `check`, which `checks.rs` calls.

mod checks;
mod cluster;
mod config;
mod display;
mod error;
mod files;
mod in_force;
mod incident;
mod inventory;
mod keys;
mod layers;
pub mod schema;
mod sources;

pub use config::{CollectorEntry, Config};
pub use display::without_credentials;
pub use error::{invalid_input, is_invalid_input};
pub use in_force::InForce;
pub use incident::{incident_settings, with_learned_units};
pub use sources::Sources;

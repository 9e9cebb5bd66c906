//! The commands that do one thing and end.

pub mod archive;
pub mod baseline;
mod bench;
mod completions;
pub mod config;
pub mod declared;
mod decode;
mod doctor;
pub mod explain;
mod fabric;
mod follow;
mod probe;
mod query;
mod replay;
mod resend;
mod top;

pub use bench::bench;
pub use completions::completions;
pub use decode::decode;
pub use doctor::doctor;
pub use fabric::fabric;
pub use probe::probe;
pub use query::{events, flows, status};
pub use replay::replay;
pub use resend::resend;
pub use top::{Top, top};

//! The commands that do one thing and end.

pub mod archive;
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
mod remote;
mod replay;
mod resend;
mod top;

use std::fs::File;
use std::path::Path;

pub use completions::completions;
pub use decode::decode;
pub use doctor::doctor;
pub use fabric::{append_report, fabric};
pub use probe::probe;
pub use query::{events, flows, status};
pub use remote::Remote;
pub use replay::replay;
pub use resend::resend;
pub use top::{Top, top};

use crate::failure::unusable;

pub fn create(path: &Path) -> anyhow::Result<File> {
    File::create(path).map_err(|error| unusable(format!("cannot write {}: {error}", path.display())))
}

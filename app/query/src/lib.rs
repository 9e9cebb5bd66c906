//! Asks a running appliance, several collectors, a data directory or a capture. [`open`] decides which, and gives a [`Source`].
//! What only an appliance can answer, such as watches and declared stores, is asked of a [`Cluster`].

mod alerts;
mod appliance;
mod capture;
mod cluster;
mod declared;
mod decode;
mod directory;
mod follow;
mod history;
mod names;
mod remote;
mod seen;
mod source;
mod stats;
mod stored;
mod suggest;
mod traffic;

use std::path::PathBuf;

use anyhow::Result;
use hopscope_settings::Config;

pub use cluster::Cluster;
pub use decode::{DecodedReport, decode};
pub use directory::Directory;
pub use history::History;
pub use hopscope_archive::IncidentFile;
pub use remote::Remote;
pub use seen::starting_inventory;
pub use source::{Item, Source, Status};
pub use suggest::{LEAST_PACKETS, Suggestion, suggest};

/// The captures or the data directory, if any are named, and otherwise the appliance or the collectors that the settings name.
pub fn open<'a>(files: &'a [PathBuf], ports: &'a [u16], config: &'a Config) -> Result<Box<dyn Source + 'a>> {
    Ok(match files {
        [folder] if folder.is_dir() => Box::new(Directory::open(folder, config)?),
        [] => Box::new(Cluster::new(config)?),
        files => Box::new(capture::Capture { files, ports, config }),
    })
}

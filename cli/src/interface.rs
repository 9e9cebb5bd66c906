//! Opens the network interface that the user named.

use anyhow::Result;
use hopscope_reporter::capture::Interface;

use crate::failure::unusable;

pub fn open_interface(name: &str) -> Result<Interface> {
    let interface = Interface::open(name).map_err(|cause| {
        unusable(format!("cannot read {name} (--interface or reporter.interface): {cause}"))
    })?;
    tracing::info!("reading packets on {name}");
    Ok(interface)
}

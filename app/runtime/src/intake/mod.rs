//! The sockets and interfaces at which telemetry arrives.

mod dta_port;
mod receivers;
mod report_port;
mod sflow_port;

use anyhow::Result;
pub use dta_port::DtaPort;
use hopscope_reporter::capture::Interface;
use hopscope_settings::invalid_input;
pub use report_port::ReportPort;
pub use sflow_port::bind_sflow_port;

pub fn open_interface(name: &str) -> Result<Interface> {
    let interface = Interface::open(name).map_err(|cause| {
        invalid_input(format!("cannot read {name} (--interface or reporter.interface): {cause}"))
    })?;
    tracing::info!("reading packets on {name}");
    Ok(interface)
}

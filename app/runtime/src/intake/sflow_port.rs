//! The second port, at which sFlow agents expect a collector.

use anyhow::Result;
use hopscope_net::UdpPort;
use hopscope_reporter::{ReporterConfig, accept_zero_checksums};

use crate::sockets::cannot_listen;

/// Only an address that the user has set must be free.
pub fn bind_sflow_port(config: &ReporterConfig) -> Result<Option<UdpPort>> {
    let Some(address) = config.sflow_address() else { return Ok(None) };
    match UdpPort::bind(address) {
        Ok(port) => {
            // A sandbox may not know the option, and only IPv6 needs it.
            let _ = accept_zero_checksums(&port);
            tracing::info!("listening for sFlow on UDP {}", port.address()?);
            Ok(Some(port))
        }
        Err(error) if config.sflow_listen.is_some() => {
            Err(cannot_listen(address, "reporter.sflow_listen", error))
        }
        Err(error) => {
            tracing::warn!(
                "not listening for sFlow on UDP {address}: {error}; send it to the report port, or set reporter.sflow_listen"
            );
            Ok(None)
        }
    }
}

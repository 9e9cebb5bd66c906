//! What a reporter and a translator share: control connections, and an optional HTTP port.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hopscope_console::{ApiError, Appliance, Health, Profile};
use hopscope_events::ledger::Ledger;
use hopscope_net::{ControlClient, ControlConfig};
use hopscope_wire::control::Role;

use super::sockets;
use crate::config::Config;
use crate::failure::unusable;

/// How long packets are left in their socket while the collector is sought, as all roles start together.
pub const CONNECT_GRACE: Duration = Duration::from_secs(2);

struct View<L, P> {
    ledger: L,
    /// One for each collector.
    problems: Vec<P>,
}

impl<L, P> Appliance for View<L, P>
where
    L: Fn() -> Ledger + Send + Sync + 'static,
    P: Fn() -> Option<String> + Send + Sync + 'static,
{
    fn ledger(&self) -> Result<Ledger, ApiError> {
        Ok((self.ledger)())
    }

    fn health(&self) -> Result<Health, ApiError> {
        let problems: Vec<_> = self.problems.iter().filter_map(|problem| problem()).collect();
        Ok(if problems.len() == self.problems.len() {
            Health { faults: problems, ..Health::default() }
        } else {
            Health { warnings: problems, ..Health::default() }
        })
    }
}

pub fn bind_http(config: &Config) -> Result<Option<TcpListener>> {
    config.http.listen.map(|address| sockets::bind_http(address, config)).transpose()
}

pub fn connect(
    config: &Config,
    collector: &str,
    role: Role,
    ledger: impl Fn() -> Ledger + Send + 'static,
) -> Result<ControlClient> {
    let settings = ControlConfig { collector: collector.to_owned(), ..config.control.clone() };
    Ok(ControlClient::start(&settings, role, fastrand::u64(..1 << 53), ledger)?)
}

pub fn serve(
    config: &Config,
    listener: Option<TcpListener>,
    command: &'static str,
    controls: &[ControlClient],
    ledger: impl Fn() -> Ledger + Send + Sync + 'static,
) -> Result<()> {
    let Some(listener) = listener else { return Ok(()) };
    tracing::info!("serving http://{}", listener.local_addr()?);
    let profile = Profile { command, report_address: None, names: config.names.names().map_err(unusable)? };
    let view = View { ledger, problems: controls.iter().map(ControlClient::problem).collect() };
    Ok(hopscope_console::serve(listener, &config.http, profile, Arc::new(view))?)
}

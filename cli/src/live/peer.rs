//! What a reporter and a translator share: control connections, and an optional HTTP port.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hopscope_console::{ApiError, Appliance, Health, Profile};
use hopscope_events::ledger::{Ledger, LossTracker};
use hopscope_net::{ControlClient, ControlConfig};
use hopscope_wire::control::Role;
use parking_lot::Mutex;

use super::gaps::LOOK_EVERY;
use super::sockets;
use crate::config::Config;
use crate::failure::unusable;

/// How long packets are left in their socket while the collector is sought, as all roles start together.
pub const CONNECT_GRACE: Duration = Duration::from_secs(2);

struct View<L, P> {
    ledger: L,
    /// One for each collector.
    problems: Vec<P>,
    losses: Mutex<LossTracker>,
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
        let (faults, mut warnings) = if problems.len() == self.problems.len() {
            (problems, Vec::new())
        } else {
            (Vec::new(), problems)
        };
        warnings.extend(self.losses.lock().warning());
        Ok(Health { faults, warnings, ..Health::default() })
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
    let problems = controls.iter().map(ControlClient::problem).collect();
    let view = Arc::new(View { ledger, problems, losses: Mutex::default() });
    hopscope_console::serve(listener, &config.http, profile, view.clone())?;
    std::thread::Builder::new().name("ledger".into()).spawn(move || {
        loop {
            std::thread::sleep(LOOK_EVERY);
            let ledger = (view.ledger)();
            view.losses.lock().update(&ledger, &Ledger::default());
        }
    })?;
    Ok(())
}

//! What a reporter and a translator share: the control connection, and an optional HTTP port.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hopscope_console::{ApiError, Appliance, Health, Profile};
use hopscope_events::ledger::Ledger;
use hopscope_net::ControlClient;
use hopscope_wire::control::Role;

use super::sockets::bind_http;
use crate::config::Config;
use crate::failure::unusable;

/// How long packets are left in their socket while the collector is sought, as all roles start together.
pub const CONNECT_GRACE: Duration = Duration::from_secs(2);

struct View<L, P> {
    ledger: L,
    problem: P,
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
        Ok(Health { faults: (self.problem)().into_iter().collect(), ..Health::default() })
    }
}

pub fn join(
    config: &Config,
    role: Role,
    ledger: impl Fn() -> Ledger + Clone + Send + Sync + 'static,
) -> Result<ControlClient> {
    let listener = config.http.listen.map(|address| bind_http(address, config)).transpose()?;
    let control = ControlClient::start(&config.control, role, fastrand::u64(..1 << 53), ledger.clone())?;
    if let Some(listener) = listener {
        tracing::info!("serving http://{}", listener.local_addr()?);
        let command = if role == Role::Reporter { "reporter" } else { "translator" };
        let names = config.names.names().map_err(unusable)?;
        hopscope_console::serve(
            listener,
            &config.http,
            Profile { command, report_address: None, names, detect: None },
            Arc::new(View { ledger, problem: control.problem() }),
        )?;
    }
    Ok(control)
}

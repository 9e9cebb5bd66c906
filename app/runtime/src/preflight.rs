//! Whether this host has what a role's settings name: addresses, interfaces, a folder, memory and a device.

mod connectx;

use std::net::IpAddr;
use std::path::Path;

use anyhow::Result;
use hopscope_collector::Collector;
use hopscope_detect::Rules;
use nix::net::if_::if_nametoindex;
use rustix::fs::{Access, access};

use crate::sockets::look_up;
use crate::{Builder, Pipeline};
use hopscope_settings::Config;
use hopscope_settings::invalid_input;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Role {
    Run,
    Reporter,
    Translator,
    Collector,
    Baseline,
}

/// With no role: `run`, and what can be said of the other roles from here.
pub fn check(role: Option<Role>, config: &Config) -> Result<()> {
    check_listeners(role, config).map_err(invalid_input)?;
    check_host(role.unwrap_or(Role::Run), config)
}

fn check_listeners(role: Option<Role>, config: &Config) -> Result<(), String> {
    let concerns = |other| role.is_none_or(|role| role == other);
    config.check_http_listener()?;
    if concerns(Role::Collector) {
        config.check_control_listener()?;
    }
    if concerns(Role::Translator) || concerns(Role::Run) && config.collector.declares_any() {
        config.check_dta_listener()?;
    }
    Ok(())
}

fn check_host(role: Role, config: &Config) -> Result<()> {
    let Config { http, reporter, translator, collector, control, .. } = config;
    http.listen.map_or(Ok(()), |address| has_address("http.listen", address.ip()))?;
    if matches!(role, Role::Run | Role::Reporter) {
        has_address("reporter.listen", reporter.listen.ip())?;
        reporter.sflow_listen.map_or(Ok(()), |address| has_address("reporter.sflow_listen", address.ip()))?;
        has_interface("reporter.interface", reporter.interface.as_deref())?;
        has_interface("reporter.xdp", reporter.xdp.as_deref())?;
    }
    if role == Role::Run && collector.declares_any() {
        has_address("translator.listen", translator.listen.ip())?;
    }
    match role {
        Role::Run => drop(Builder::new(config).build::<Pipeline>().map_err(invalid_input)?),
        Role::Reporter if config.collectors.is_empty() => {
            look_up(&reporter.translator, "reporter.translator")?;
        }
        Role::Reporter => {}
        Role::Translator => {
            has_address("translator.listen", translator.listen.ip())?;
            has_address("translator.roce_address", translator.roce_address.into())?;
            check_translator_port(config)?;
        }
        Role::Collector => {
            has_address("control.listen", control.listen.ip())?;
            has_address("collector.roce_address", collector.roce_address.into())?;
            config.warn_of_thresholds(&config.placed_detect()?);
            Collector::new(collector, Rules::default(), 0, drop).map_err(invalid_input)?;
        }
        Role::Baseline => drop(crate::baseline::checked_setup(config)?),
    }
    match role {
        Role::Reporter | Role::Translator => Ok(()),
        _ => {
            config.alerts.check_places(&config.inventory()?.current()).map_err(invalid_input)?;
            can_write(config.data_dir())
        }
    }
}

/// Refuses an address at which the collector's replies would never arrive.
pub(crate) fn check_translator_port(config: &Config) -> Result<()> {
    let (devices, address) = (Path::new(connectx::RDMA_DEVICES), config.translator.roce_address);
    let Some(conflict) = connectx::conflict(devices, "translator.roce_address", address) else {
        return Ok(());
    };
    // The replies of a collector on this host do not pass the NIC.
    let is_local = look_up(&config.control.collector, "control.collector")
        .is_ok_and(|collector| has_address("control.collector", collector.ip()).is_ok());
    if is_local { Ok(()) } else { Err(invalid_input(conflict)) }
}

fn has_address(key: &str, address: IpAddr) -> Result<()> {
    if address.is_unspecified()
        || address.is_loopback()
        || crate::sockets::own_addresses()?.contains(&address)
    {
        return Ok(());
    }
    Err(invalid_input(format!(
        "{key}: {address} is not an address of this host; does --for name its command?"
    )))
}

fn has_interface(key: &str, name: Option<&str>) -> Result<()> {
    match name.filter(|name| if_nametoindex(*name).is_err()) {
        Some(name) => Err(invalid_input(format!("{key}: there is no interface named `{name}`"))),
        None => Ok(()),
    }
}

/// A folder that is absent would be made in the nearest one that is there.
fn can_write(folder: &Path) -> Result<()> {
    let folder = std::path::absolute(folder).map_err(|error| invalid_input(format!("data_dir: {error}")))?;
    let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(&folder);
    if !nearest.is_dir() {
        return Err(invalid_input(format!("data_dir: {} is not a folder", nearest.display())));
    }
    access(nearest, Access::WRITE_OK | Access::EXEC_OK)
        .map_err(|error| invalid_input(format!("data_dir: cannot write in {}: {error}", nearest.display())))
}

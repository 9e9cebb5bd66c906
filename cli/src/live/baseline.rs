//! `hopscope baseline`: INT reports in at an interface, events out.

use std::time::Duration;

use anyhow::Result;
use hopscope_baseline::XdpCollector;
use hopscope_collector::Collector;
use hopscope_console::{ApiError, Profile};
use hopscope_events::ledger::Ledger;
use hopscope_events::{FlowFilter, FlowSummary, Page};

use super::hub::{Core, Hub, bad_flow_cursor, bind_api, profile};
use super::{Reloader, StopSignal, Storage, Thresholds};
use crate::baseline::checked_setup;
use crate::config::Config;
use crate::output::Style;

const POLL_EVERY: Duration = Duration::from_millis(1);

impl Core for XdpCollector {
    fn collector(&self) -> Option<&Collector> {
        None
    }

    fn ledger(&mut self) -> Ledger {
        let baseline = XdpCollector::ledger(self).inspect_err(|error| tracing::warn!("{error}")).ok();
        Ledger { baseline, ..Ledger::default() }
    }

    fn flows(
        hub: &Hub<Self>,
        filter: &FlowFilter,
        limit: usize,
        cursor: Option<&str>,
    ) -> Result<Page<FlowSummary>, ApiError> {
        let before = cursor.map(str::parse).transpose().map_err(|_| bad_flow_cursor())?;
        let flows = hub.core.lock().live_flows();
        flows
            .and_then(|flows| flows.page(filter, limit, before))
            .map_err(|error| ApiError::Internal(error.to_string()))
    }
}

pub fn baseline(config: &Config, reloader: Reloader, style: Style) -> Result<()> {
    let (setup, interface) = &checked_setup(config)?;
    // Its own journal and name, so that it can run beside the pipeline on the same settings.
    let mut config = config.clone();
    config.collector.name = setup.config.name.clone();
    config.data_dir.get_or_insert("hopscope-baseline".into());

    let (stop, listener) = (StopSignal::install()?, bind_api(&config)?);
    let hub = Hub::new(&config, Storage::open_lasting(&config)?, |sink| Ok(XdpCollector::new(setup, sink)?))?;
    hub.core.lock().attach(interface)?;
    // Otherwise the kernel could give the port to some client, whose answers would be taken for reports.
    let _reserved = (!setup.config.pass_reports).then(|| std::net::UdpSocket::bind(setup.listen));
    tracing::info!("listening for reports on UDP {} in XDP on {interface}", setup.listen);
    let profile = Profile { report_address: Some(setup.listen), ..profile("baseline", &config)? };
    tracing::info!("serving {}", hub.serve(profile, listener, &config)?);
    reloader.start(Thresholds::Fixed)?;

    while !stop.is_set() {
        if !hub.core.lock().poll()? {
            std::thread::sleep(POLL_EVERY);
        }
    }
    hub.core.lock().detach();
    while hub.core.lock().poll()? {}
    hub.stop(style)
}

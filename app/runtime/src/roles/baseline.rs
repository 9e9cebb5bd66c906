//! `hopscope baseline`: INT reports in at an interface, events out.

use std::time::Duration;

use anyhow::Result;
use hopscope_api::ApiError;
use hopscope_baseline::{Replay, XdpCollector};
use hopscope_detect::EventSink;
use hopscope_model::ledger::Ledger;
use hopscope_model::{FlowFilter, FlowSummary, Page};
use hopscope_settings::Config;
use parking_lot::FairMutex;

use crate::baseline::{checked_setup, setup};
use crate::builder::Builder;
use crate::engine::{Engine, LiveEngine, bad_flow_cursor};
use crate::signals::{OnReload, Reloader, StopSignal};

const POLL_EVERY: Duration = Duration::from_millis(1);

impl Engine for XdpCollector {
    fn build(config: &Config, _seed: u64, sink: EventSink) -> Result<Self> {
        Ok(Self::new(&setup(config), sink)?)
    }
}

/// The same program, fed from memory by `compare`.
impl Engine for Replay {
    fn build(config: &Config, _seed: u64, sink: EventSink) -> Result<Self> {
        Ok(Self::new(&setup(config), sink)?)
    }
}

impl LiveEngine for XdpCollector {
    fn ledger(&mut self) -> Ledger {
        let baseline = XdpCollector::ledger(self).inspect_err(|error| tracing::warn!("{error}")).ok();
        Ledger { baseline, ..Ledger::default() }
    }

    fn flows(
        engine: &FairMutex<Self>,
        filter: &FlowFilter,
        limit: usize,
        cursor: Option<&str>,
    ) -> Result<Page<FlowSummary>, ApiError> {
        let before = cursor.map(str::parse).transpose().map_err(|_| bad_flow_cursor())?;
        let flows = engine.lock().live_flows();
        flows
            .and_then(|flows| flows.page(filter, limit, before))
            .map_err(|error| ApiError::Internal(error.to_string()))
    }
}

pub fn baseline(config: &Config, reloader: Reloader) -> Result<Ledger> {
    let (setup, interface) = &checked_setup(config)?;
    // Its own journal and name, so that it can run beside the pipeline on the same settings.
    let mut config = config.clone();
    config.collector.name = setup.config.name.clone();
    config.data_dir.get_or_insert("hopscope-baseline".into());

    let stop = StopSignal::install()?;
    let service = Builder::live(&config).start::<XdpCollector>("baseline")?;
    XdpCollector::attach(&mut service.engine.lock(), interface)?;
    // Otherwise the kernel could give the port to some client, whose answers would be taken for reports.
    let _reserved = (!setup.config.pass_reports).then(|| std::net::UdpSocket::bind(setup.listen));
    tracing::info!("listening for reports on UDP {} in XDP on {interface}", setup.listen);
    service.serve_and_log(Some(setup.listen))?;
    reloader.start(OnReload::NeedsRestart)?;

    while !stop.is_set() {
        if !service.engine.lock().poll()? {
            std::thread::sleep(POLL_EVERY);
        }
    }
    service.engine.lock().detach();
    while service.engine.lock().poll()? {}
    Ok(service.stop())
}

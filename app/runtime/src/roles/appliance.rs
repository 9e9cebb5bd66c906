//! `hopscope run`, `demo` and `open`: every role in one process.

use std::sync::Arc;

use anyhow::Result;
use hopscope_api::stop_clock_at;
use hopscope_fabric::Fabric;
use hopscope_model::ledger::Ledger;
use hopscope_model::{ClockWatch, Timestamp};
use hopscope_settings::Config;

use crate::builder::{Builder, History};
use crate::intake::{DtaPort, ReportPort};
use crate::interval::IDLE_WAIT;
use crate::pipeline::Pipeline;
use crate::playback::Playback;
use crate::service::Service;
use crate::signals::{Reloader, StopSignal};
use crate::simulation::PacedFabric;
use crate::storage::Storage;

pub fn run(config: &Config, reloader: Reloader) -> Result<Ledger> {
    let (stop, mut reports, mut dta) =
        (StopSignal::install()?, ReportPort::bind(config)?, DtaPort::bind_if_declared(config)?);
    let service = Builder::live(config).start::<Pipeline>("run")?;
    service.serve_and_log(Some(reports.address))?;
    reloader.start(service.on_reload(Pipeline::adopt))?;

    stop.repeat(|| {
        let mut pipeline = service.engine.lock();
        // Read before the socket is found empty, so that no report can be older than the clock.
        let now = pipeline.read_clock(&mut reports.clock);
        let has_received = reports.receive(&stop, |batch| pipeline.receive_batch(batch))?;
        // No report drives the clock while only other traffic comes.
        if let Some(time) = reports.count_plain(&mut pipeline.reporter) {
            pipeline.advance(time);
        }
        reports.audit_if_due(&mut pipeline.reporter);
        if !has_received && reports.is_caught_up() {
            pipeline.advance(now);
        }
        let has_work = receive_dta(&mut dta, &mut pipeline)? || has_received;
        drop(pipeline);
        if !has_work {
            reports.wait();
        }
        Ok(has_work)
    })?;
    reports.final_audit(&mut service.engine.lock().reporter);
    Ok(shut_down(service, config))
}

/// `on_ready` gets the number of switches and the console's URL.
pub fn demo(
    config: &Config,
    reloader: Reloader,
    on_ready: impl FnOnce(usize, &str) -> Result<()>,
) -> Result<Ledger> {
    let network = Fabric::new(&config.fabric, Timestamp::now());
    let config = &config.clone().for_demo();
    let (stop, mut dta) = (StopSignal::install()?, DtaPort::bind_if_declared(config)?);
    let service = Builder::live(config).history(History::if_configured(config)).start::<Pipeline>("demo")?;
    let url = service.serve(None)?.unwrap_or_default();
    reloader.start(service.on_reload(Pipeline::adopt))?;
    on_ready(network.node_names().len(), &url)?;

    let (mut paced, mut clock) = (PacedFabric::new(&config.fabric, Timestamp::now()), ClockWatch::default());
    while !stop.is_set() {
        if !receive_dta(&mut dta, &mut service.engine.lock())? {
            std::thread::sleep(IDLE_WAIT);
        }
        let mut pipeline = service.engine.lock();
        let now = pipeline.read_clock(&mut clock);
        paced.advance(now, |time, sink, datagram| pipeline.receive(time, sink.into(), datagram));
        pipeline.advance(now);
    }
    Ok(shut_down(service, config))
}

/// The console on a file, with the clock stopped at its end. `on_ready` gets its URL.
pub fn open(
    mut playback: Playback,
    config: &Config,
    on_ready: impl FnOnce(&str) -> Result<()>,
) -> Result<Ledger> {
    let stop = StopSignal::install()?;
    let service =
        Builder::offline(config).without_recorder().history(History::Temporary).start::<Pipeline>("open")?;
    // The map takes the time of each event from the clock, which must not run ahead of them.
    playback.is_staged = false;
    let follow_clock = |time| {
        stop_clock_at(time);
        time
    };
    playback.feed(&mut service.engine.lock(), follow_clock, |_| stop.check())?;
    service.storage().into_iter().for_each(|storage| storage.archive.flush());
    service.storage().map(|storage| storage.exporters.flush(IDLE_WAIT)).transpose()?;
    service.storage().map(Storage::finish_index).transpose()?;
    on_ready(&service.serve(None)?.unwrap_or_default())?;
    while !stop.is_set() {
        std::thread::sleep(50 * IDLE_WAIT);
    }
    Ok(service.stop())
}

fn shut_down(service: Arc<Service<Pipeline>>, config: &Config) -> Ledger {
    let mut pipeline = service.engine.lock();
    pipeline.finish();
    pipeline.collector.end_congestion();
    pipeline.finish_counting(config.traffic.epoch);
    drop(pipeline);
    service.stop()
}

/// Returns whether there was any.
fn receive_dta(port: &mut Option<DtaPort>, pipeline: &mut Pipeline) -> Result<bool> {
    let Some(port) = port else { return Ok(false) };
    let has_reports = port.receive(pipeline.now(), &mut pipeline.translator)?;
    pipeline.carry_roce();
    Ok(has_reports)
}

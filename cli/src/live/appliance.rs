//! `hopscope run` and `hopscope demo`: every role in one process.

use anyhow::Result;
use hopscope_console::Profile;
use hopscope_events::ClockWatch;
use hopscope_fabric::Fabric;
use serde_json::json;

use super::dta_port::DtaPort;
use super::hub::{Hub, bind_api, profile};
use super::report_port::ReportPort;
use super::{IDLE_WAIT, Reloader, StopSignal, Storage, wall_clock};
use crate::config::Config;
use crate::output::{Printer, Style};
use crate::paced_fabric::PacedFabric;
use crate::pipeline::Pipeline;

pub fn run(config: &Config, reloader: Reloader, style: Style) -> Result<()> {
    let (stop, listener, mut reports) =
        (StopSignal::install()?, bind_api(config)?, ReportPort::bind(config)?);
    let mut dta = DtaPort::bind_if_declared(config)?;
    let hub = Hub::new(config, Storage::open_lasting(config)?, |sink| {
        Pipeline::new(config, fastrand::u64(..), sink)
    })?;
    hub.core.lock().attach(hub.archive(), config);
    let profile = Profile { report_address: Some(reports.address), ..profile("run", config)? };
    tracing::info!("serving {}", hub.serve(profile, listener, config)?);
    reloader.start(hub.adopting(Pipeline::adopt))?;

    stop.repeat(|| {
        let mut pipeline = hub.core.lock();
        // Read before the socket is found empty, so that no report can be older than the clock.
        let now = pipeline.read_clock(&mut reports.clock);
        let has_received = reports.receive(&stop, |report| pipeline.receive_captured(report))?;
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
    reports.close_books(&mut hub.core.lock().reporter);
    hub.core.lock().finish();
    hub.core.lock().collector.end_congestion();
    hub.core.lock().finish_counting(config.traffic.epoch);
    hub.stop(style)
}

/// Returns whether there was any.
fn receive_dta(port: &mut Option<DtaPort>, pipeline: &mut Pipeline) -> Result<bool> {
    let Some(port) = port else { return Ok(false) };
    let has_reports = port.receive(pipeline.now(), &mut pipeline.translator)?;
    pipeline.carry_roce();
    Ok(has_reports)
}

/// As settings, so that incident files carry them too.
fn with_fabric_names(mut config: Config) -> Config {
    if let Ok(names) = config.names.names() {
        config.names = names.with_defaults(Fabric::node_names(), Fabric::port_names()).into();
    }
    config
}

pub fn demo(config: &Config, reloader: Reloader, style: Style) -> Result<()> {
    let (stop, listener) = (StopSignal::install()?, bind_api(config)?);
    let (config, mut dta) = (&with_fabric_names(config.clone()), DtaPort::bind_if_declared(config)?);
    let storage = Storage::open(config, config.data_dir.as_deref())?;
    let hub = Hub::new(config, storage, |sink| Pipeline::new(config, fastrand::u64(..), sink))?;
    hub.core.lock().attach(hub.archive(), config);
    let url = hub.serve(profile("demo", config)?, listener, config)?;
    reloader.start(hub.adopting(Pipeline::adopt))?;
    let greeting = format!(
        "hopscope is watching a simulated network of 20 switches. Stop it with Ctrl-C.\n\n    {url}\n"
    );
    Printer::new(style).line(&json!({"type": "ready", "url": url}), &greeting)?;

    let (mut paced, mut clock) = (PacedFabric::new(&config.fabric, wall_clock()), ClockWatch::default());
    while !stop.is_set() {
        if !receive_dta(&mut dta, &mut hub.core.lock())? {
            std::thread::sleep(IDLE_WAIT);
        }
        let mut pipeline = hub.core.lock();
        let now = pipeline.read_clock(&mut clock);
        paced.advance(now, |time, sink, datagram| pipeline.receive(time, sink.into(), datagram));
        pipeline.advance(now);
    }
    hub.core.lock().finish();
    hub.core.lock().collector.end_congestion();
    hub.core.lock().finish_counting(config.traffic.epoch);
    hub.stop(style)
}

//! `hopscope reporter`: INT reports in, DTA out.

use std::time::{Duration, Instant};

use anyhow::Result;
use hopscope_detect::EventSink;
use hopscope_model::Timestamp;
use hopscope_model::ledger::Ledger;
use hopscope_net::{ControlClient, ControlEvent};
use hopscope_reporter::{Reporter, ReporterConfig};
use hopscope_wire::control::{Reply, Role};

use hopscope_settings::{Config, with_learned_units};

use super::CONNECT_GRACE;
use super::uplink::Uplink;
use crate::builder::{Builder, History};
use crate::engine::{Engine, LiveEngine};
use crate::intake::ReportPort;
use crate::interval::Interval;
use crate::signals::{OnReload, Reloader, StopSignal};

const ORDERS_GRACE: Duration = Duration::from_millis(500);

struct ReporterRole {
    reporter: Reporter,
    uplinks: Vec<Uplink>,
}

impl Engine for ReporterRole {
    fn build(config: &Config, seed: u64, _sink: EventSink) -> Result<Self> {
        // Reporters often share one file, and an epoch alone is too short to tell hundreds of them apart.
        let id = if config.reporter.id == ReporterConfig::default().id {
            fastrand::u16(..)
        } else {
            config.reporter.id
        };
        let settings = ReporterConfig { id, ..config.reporter.clone() };
        // This process's own rules stand only until a collector's arrive.
        let mut reporter =
            Reporter::new(&settings, config.detect.rules_without_overrides(), fastrand::u16(..));
        reporter.count_traffic(&config.traffic, seed);
        reporter.keep_statistics(&config.statistics);
        reporter.expect_peers();
        reporter.deliver_to(config.spread(), config.delivery.flags());
        config.start_recorder_if_enabled(&mut reporter.taps);
        let mut uplinks = Vec::new();
        for (number, entry) in config.collector_entries().iter().enumerate() {
            let uplink = Uplink::open(number, entry, config)?;
            reporter.output_for(number).iter_mut().for_each(|batch| uplink.destination.port.prepare(batch));
            uplinks.push(uplink);
        }
        Ok(Self { reporter, uplinks })
    }
}

impl ReporterRole {
    fn send_last(&mut self) -> Result<()> {
        // Under a flood, the socket was never found empty.
        self.reporter.flush_statistics();
        self.uplinks.iter_mut().for_each(|uplink| uplink.send(&mut self.reporter));
        // The last probes have whatever was lost at the very end counted.
        self.uplinks.iter_mut().try_for_each(|uplink| uplink.recover(Timestamp::NEVER))
    }
}

impl LiveEngine for ReporterRole {
    fn ledger(&mut self) -> Ledger {
        let mut ledger = self.reporter.ledger();
        self.uplinks.iter().for_each(|uplink| ledger.absorb(&uplink.delivery()));
        ledger
    }
}

pub fn reporter(config: &Config, reloader: Reloader) -> Result<Ledger> {
    let (stop, mut reports) = (StopSignal::install()?, ReportPort::bind(config)?);
    let service = Builder::live(config).history(History::None).start::<ReporterRole>("reporter")?;
    let mut controls = Vec::new();
    for (number, entry) in config.collector_entries().iter().enumerate() {
        let share =
            move |ReporterRole { reporter, uplinks }: &mut ReporterRole| uplinks[number].share_of(reporter);
        controls.push(service.connect(&entry.control, Role::Reporter, share)?);
    }
    service.serve_and_log(None)?;
    reloader.start(OnReload::Ignore)?;

    let (mut first_rules_by, mut ticks) =
        (Some(Instant::now() + CONNECT_GRACE), Interval::new(Duration::from_millis(1)));
    let submit_recording = |reporter: &mut Reporter, now| {
        for (collector, recording) in reporter.taps.take_recordings(now) {
            let reading = with_learned_units(config.format_settings(), &reporter.time_units);
            controls[collector].submit_recording(recording, reading.to_string());
        }
    };
    stop.repeat(|| {
        let deadline = first_rules_by.take();
        for (number, control) in controls.iter().enumerate() {
            let timeout = deadline
                .map_or(Duration::ZERO, |deadline| deadline.saturating_duration_since(Instant::now()));
            let mut event = control.next_event(timeout);
            while let Some(ControlEvent::Instruction(Reply::Rules { detect })) = &event {
                let rules = detect.rules().map_err(anyhow::Error::msg)?;
                service.engine.lock().reporter.start_over(number, rules, Timestamp::now());
                // The orders follow at once, and a watch should not miss the first reports.
                event = control.next_event(timeout.min(ORDERS_GRACE));
            }
            if let Some(ControlEvent::Instruction(Reply::Noted { orders: Some(orders), .. })) = event {
                service.engine.lock().reporter.taps.apply_orders(number, orders);
            }
        }
        let ((now, step), mut guard) = (reports.clock.read(), service.engine.lock());
        let ReporterRole { reporter, uplinks } = &mut *guard;
        step.inspect(|step| reporter.follow_clock(*step));
        // Under a backlog the clock is that of the reports, or flows would expire with theirs still unread.
        let mut clock: Timestamp = now;
        let has_received = reports.receive(&stop, |batch| {
            reporter.taps.keep(batch);
            for report in batch.reports() {
                clock = report.time;
                reporter.receive_captured(report.into());
            }
        })?;
        reports.count_plain(reporter);
        if stop.is_set() && !has_received {
            reporter.end_periods();
            reporter.finish_counting();
            reporter.flush_statistics();
        }
        let is_tick = ticks.is_due();
        if is_tick && (has_received || reports.is_caught_up()) {
            reporter.hold_statistics_if(|collector| uplinks[collector].is_behind());
            reporter.tick(clock);
            reports.audit_if_due(reporter);
            submit_recording(reporter, clock);
        }
        if reporter.taps.needs_orders() {
            controls.iter().for_each(ControlClient::ask_now);
        }
        for uplink in uplinks.iter_mut() {
            uplink.send(reporter);
            if is_tick {
                uplink.recover(now)?;
            }
        }
        let keeps_reports = uplinks.iter().any(Uplink::keeps_reports);
        drop(guard);
        if !has_received {
            reports.wait();
        }
        Ok(has_received || keeps_reports)
    })?;
    reports.final_audit(&mut service.engine.lock().reporter);
    submit_recording(&mut service.engine.lock().reporter, Timestamp::NEVER);
    service.engine.lock().send_last()?;
    drop(controls);
    Ok(service.stop())
}

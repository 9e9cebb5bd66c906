//! `hopscope reporter`: INT reports in, DTA out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use hopscope_events::Timestamp;
use hopscope_events::ledger::Ledger;
use hopscope_net::{ControlClient, ControlEvent};
use hopscope_reporter::{Reporter, ReporterConfig};
use hopscope_wire::control::{Reply, Role};
use parking_lot::FairMutex;

use super::peer::{self, CONNECT_GRACE};
use super::report_port::ReportPort;
use super::uplink::Uplink;
use super::{Every, Reloader, StopSignal, Thresholds, wall_clock};
use crate::config::{Config, with_learned_units};
use crate::failure::unusable;
use crate::output::{Printer, Style};

const ORDERS_GRACE: Duration = Duration::from_millis(500);

struct Core {
    reporter: Reporter,
    uplinks: Vec<Uplink>,
}

impl Core {
    fn new(config: &Config) -> Result<Self> {
        // Reporters often share one file, and an epoch alone is too short to tell hundreds of them apart.
        let id = if config.reporter.id == ReporterConfig::default().id {
            fastrand::u16(..)
        } else {
            config.reporter.id
        };
        let settings = ReporterConfig { id, ..config.reporter.clone() };
        // This process's own rules stand only until a collector's arrive.
        let mut reporter =
            Reporter::new(&settings, config.detect.rules().map_err(unusable)?, fastrand::u16(..));
        reporter.count_traffic(&config.traffic, fastrand::u64(..));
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

    fn ledger(&mut self) -> Ledger {
        let mut ledger = self.reporter.ledger();
        self.uplinks.iter().for_each(|uplink| ledger.absorb(&uplink.delivery()));
        ledger
    }
}

fn connect(config: &Config, core: &Arc<FairMutex<Core>>) -> Result<Vec<ControlClient>> {
    let connect = |(number, entry): (usize, crate::config::CollectorEntry)| {
        let core = core.clone();
        peer::connect(config, &entry.control, Role::Reporter, move || {
            let Core { reporter, uplinks } = &mut *core.lock();
            uplinks[number].share_of(reporter)
        })
    };
    config.collector_entries().into_iter().enumerate().map(connect).collect()
}

pub fn reporter(config: &Config, reloader: Reloader, style: Style) -> Result<()> {
    let (stop, mut reports) = (StopSignal::install()?, ReportPort::bind(config)?);
    let (core, listener) = (Arc::new(FairMutex::new(Core::new(config)?)), peer::bind_http(config)?);
    let controls = connect(config, &core)?;
    peer::serve(config, listener, "reporter", &controls, {
        let core = core.clone();
        move || core.lock().ledger()
    })?;
    reloader.start(Thresholds::Ignored)?;

    let (mut first_rules_by, mut ticks) =
        (Some(Instant::now() + CONNECT_GRACE), Every::new(Duration::from_millis(1)));
    let hand_in = |reporter: &mut Reporter, now| {
        for (collector, recording) in reporter.taps.take_recordings(now) {
            let reading = with_learned_units(config.reading(), &reporter.time_units);
            controls[collector].hand_in(recording, reading.to_string());
        }
    };
    stop.repeat(|| {
        let deadline = first_rules_by.take();
        for (number, control) in controls.iter().enumerate() {
            let patience = deadline
                .map_or(Duration::ZERO, |deadline| deadline.saturating_duration_since(Instant::now()));
            let mut event = control.next_event(patience);
            while let Some(ControlEvent::Instruction(Reply::Rules { detect })) = &event {
                let rules = detect.rules().map_err(anyhow::Error::msg)?;
                core.lock().reporter.start_over(number, rules, wall_clock());
                // The orders follow at once, and a watch should not miss the first reports.
                event = control.next_event(patience.min(ORDERS_GRACE));
            }
            if let Some(ControlEvent::Instruction(Reply::Noted { orders: Some(orders), .. })) = event {
                core.lock().reporter.taps.obey(number, orders);
            }
        }
        let ((now, step), mut guard) = (reports.clock.read(), core.lock());
        let Core { reporter, uplinks } = &mut *guard;
        step.inspect(|step| reporter.follow_clock(*step));
        // Under a backlog the clock is that of the reports, or flows would expire with theirs still unread.
        let mut clock: Timestamp = now;
        let has_received = reports.receive(&stop, |report| {
            clock = report.time;
            reporter.receive_captured(report);
        })?;
        reports.count_plain(reporter);
        if stop.is_set() && !has_received {
            reporter.finish_counting();
        }
        let is_tick = ticks.is_due();
        if is_tick && (has_received || reports.is_caught_up()) {
            reporter.tick(clock);
            reports.audit_if_due(reporter);
            hand_in(reporter, clock);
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
    reports.close_books(&mut core.lock().reporter);
    hand_in(&mut core.lock().reporter, Timestamp::NEVER);
    // The last probes have whatever was lost at the very end counted.
    core.lock().uplinks.iter_mut().try_for_each(|uplink| uplink.recover(Timestamp::NEVER))?;
    drop(controls);
    let ledger = core.lock().ledger();
    Ok(Printer::new(style).ledger(&ledger.statement())?)
}

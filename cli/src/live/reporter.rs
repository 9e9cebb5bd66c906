//! `hopscope reporter`: INT reports in, DTA out.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hopscope_events::Timestamp;
use hopscope_net::{ControlEvent, wait_readable};
use hopscope_reporter::Reporter;
use hopscope_wire::control::{Reply, Role};
use parking_lot::FairMutex;

use super::peer::{self, CONNECT_GRACE};
use super::report_port::ReportPort;
use super::sockets::Destination;
use super::{Every, IDLE_WAIT, StopSignal, wall_clock};
use crate::config::Config;
use crate::failure::unusable;
use crate::output::{Printer, Style};

pub fn reporter(config: &Config, style: Style) -> Result<()> {
    let (stop, mut reports) = (StopSignal::install()?, ReportPort::bind(config)?);
    let mut translator = Destination::open(&config.reporter.translator, "reporter.translator")?;
    // This process's own rules stand only until the collector's arrive.
    let mut core =
        Reporter::new(&config.reporter, config.detect.rules().map_err(unusable)?, fastrand::u16(..));
    core.output().iter_mut().for_each(|batch| reports.port.prepare(batch));
    let core = Arc::new(FairMutex::new(core));
    let control = peer::join(config, Role::Reporter, {
        let core = core.clone();
        move || core.lock().ledger()
    })?;

    let (mut patience, mut ticks) = (CONNECT_GRACE, Every::new(Duration::from_millis(1)));
    stop.repeat(|| {
        let instruction = control.next_event(std::mem::take(&mut patience));
        let (now, mut reporter) = (wall_clock(), core.lock());
        if let Some(ControlEvent::Instruction(Reply::Rules { detect })) = instruction {
            reporter.start_over(detect.rules().map_err(anyhow::Error::msg)?, now);
        }
        // Under a backlog the clock is that of the reports, or flows would expire with theirs still unread.
        let mut clock: Timestamp = now;
        let has_received = reports.port.receive(|time, sender, train| {
            clock = time;
            train.packets().for_each(|datagram| reporter.receive(time, sender.ip(), datagram));
        })?;
        if ticks.is_due() {
            reporter.tick(clock);
            reports.audit_if_due(&mut reporter);
        }
        let failed: u64 = reporter.output().iter_mut().map(|batch| translator.send(batch)).sum();
        reporter.intake.dta_send_failed += failed;
        drop(reporter);
        if !has_received {
            wait_readable([&reports.port], IDLE_WAIT);
        }
        Ok(has_received)
    })?;
    reports.audit(&mut core.lock());
    drop(control);
    let ledger = core.lock().ledger();
    Ok(Printer::new(style).ledger(&ledger.statement())?)
}

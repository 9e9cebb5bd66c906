//! `hopscope translator`: DTA in, RoCEv2 out.

use std::net::{SocketAddr, SocketAddrV4};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use hopscope_events::Timestamp;
use hopscope_events::ledger::Ledger;
use hopscope_net::{ControlEvent, wait_readable};
use hopscope_translator::Translator;
use hopscope_wire::control::{Reply, Role};
use hopscope_wire::roce::ROCE_PORT;
use parking_lot::FairMutex;

use super::dta_port::DtaPort;
use super::peer::{self, CONNECT_GRACE};
use super::sockets::bind_udp;
use super::{IDLE_WAIT, Reloader, StopSignal, Thresholds, wall_clock};
use crate::config::Config;
use crate::output::{Printer, Style};

/// The longest sleep while a batch waits to be flushed or confirmed.
const BUSY_WAIT: Duration = Duration::from_millis(1);

pub fn translator(config: &Config, reloader: Reloader, style: Style) -> Result<()> {
    let settings = &config.translator;
    let (stop, mut dta) = (StopSignal::install()?, DtaPort::bind(config, "--listen or translator.listen")?);
    let mut roce =
        bind_udp(SocketAddrV4::new(settings.roce_address, ROCE_PORT).into(), "translator.roce_address")?;
    let mut core = Translator::new(settings);
    roce.prepare(core.output());
    let role = Role::Translator(core.requester());
    let core = Arc::new(FairMutex::new(core));
    let ledger = {
        let core = core.clone();
        move || Ledger { translator: Some(core.lock().ledger()), ..Ledger::default() }
    };
    let listener = peer::bind_http(config)?;
    let control = peer::connect(config, &config.control.collector, role, ledger.clone())?;
    peer::serve(config, listener, "translator", std::slice::from_ref(&control), ledger.clone())?;
    reloader.start(Thresholds::Ignored)?;

    let (mut collector, mut disconnected_at) = (None, Instant::now());
    stop.repeat(|| {
        let (now, mut translator) = (wall_clock(), core.lock());
        match control.next_event(Duration::ZERO) {
            Some(ControlEvent::Instruction(Reply::Memory(descriptor))) => {
                translator.connect(&descriptor);
                collector = Some(SocketAddrV4::new(descriptor.address, ROCE_PORT));
            }
            Some(ControlEvent::Instruction(Reply::Noted { stored: Some(stored), .. })) => {
                translator.hear_stored(now, stored)
            }
            event if event.is_some() || translator.is_broken() => {
                if translator.is_broken() {
                    control.reconnect();
                }
                translator.disconnect();
                (collector, disconnected_at) = (None, Instant::now());
            }
            _ => {}
        }

        let has_replies = roce.receive(|_, sender, train| {
            if let SocketAddr::V4(sender) = sender {
                translator.receive_replies(now, sender, train);
            }
        })?;
        let is_reading = collector.is_some() || disconnected_at.elapsed() >= CONNECT_GRACE;
        let has_reports = is_reading && dta.receive(wall_clock(), &mut translator)?;
        if stop.is_set() && !has_reports {
            translator.write_paths(now, Timestamp::NEVER);
        }
        translator.tick(now);
        // A write that cannot be sent is one that the network lost, and is sent again when the gap shows.
        if let Some(collector) = collector {
            roce.send(collector.into(), translator.output());
        }
        let (is_idle, awaits_collector) = (translator.is_idle(), translator.awaits_collector());
        drop(translator);

        let wait = if is_idle { IDLE_WAIT } else { BUSY_WAIT };
        match (has_replies || has_reports, is_reading) {
            (true, _) => {}
            (false, true) => wait_readable(&[roce.as_fd(), dta.as_fd()], wait),
            (false, false) => wait_readable([&roce], wait),
        }
        Ok(has_reports || !is_idle || awaits_collector)
    })?;
    core.lock().stop();
    drop(control);
    Ok(Printer::new(style).ledger(&ledger().statement())?)
}

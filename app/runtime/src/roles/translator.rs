//! `hopscope translator`: DTA in, RoCEv2 out.

use std::net::{SocketAddr, SocketAddrV4};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use hopscope_detect::EventSink;
use hopscope_model::Timestamp;
use hopscope_model::ledger::Ledger;
use hopscope_net::{ControlEvent, wait_readable};
use hopscope_translator::Translator;
use hopscope_wire::control::{Reply, Role};
use hopscope_wire::roce::ROCE_PORT;

use super::CONNECT_GRACE;
use crate::builder::{Builder, History};
use crate::engine::{Engine, LiveEngine};
use crate::intake::DtaPort;
use crate::interval::IDLE_WAIT;
use crate::preflight::check_translator_port;
use crate::signals::{OnReload, Reloader, StopSignal};
use crate::sockets::bind_roce;
use hopscope_settings::Config;

/// The longest sleep while a batch waits to be flushed or confirmed.
const BUSY_WAIT: Duration = Duration::from_millis(1);

impl Engine for Translator {
    fn build(config: &Config, _seed: u64, _sink: EventSink) -> Result<Self> {
        Ok(Self::new(&config.translator))
    }
}

impl LiveEngine for Translator {
    fn ledger(&mut self) -> Ledger {
        Ledger { translator: Some(Translator::ledger(self)), ..Ledger::default() }
    }
}

pub fn translator(config: &Config, reloader: Reloader) -> Result<Ledger> {
    check_translator_port(config)?;
    let settings = &config.translator;
    let (stop, mut dta) = (StopSignal::install()?, DtaPort::bind(config, "--listen or translator.listen")?);
    let mut roce = bind_roce(settings.roce_address, settings.dscp, "translator.roce_address")?;
    let service = Builder::live(config).history(History::None).start::<Translator>("translator")?;
    roce.prepare(service.engine.lock().output());
    let role = Role::Translator(service.engine.lock().requester());
    let control = service.connect(&config.control.collector, role, LiveEngine::ledger)?;
    service.serve_and_log(None)?;
    reloader.start(OnReload::Ignore)?;

    let (mut collector, mut disconnected_at) = (None, Instant::now());
    stop.repeat(|| {
        let (now, mut translator) = (Timestamp::now(), service.engine.lock());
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
        let has_reports = is_reading && dta.receive(Timestamp::now(), &mut translator)?;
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
    service.engine.lock().stop();
    drop(control);
    Ok(service.stop())
}

//! `hopscope collector`: RoCEv2 in, events out.

use std::net::{SocketAddr, SocketAddrV4};
use std::sync::{Arc, Weak};

use anyhow::Result;
use hopscope_collector::{Bookmark, Collector};
use hopscope_detect::{DetectConfig, EventSink};
use hopscope_journal::Journal;
use hopscope_model::ledger::Ledger;
use hopscope_model::{ClockWatch, Timestamp};
use hopscope_net::{ControlHost, ControlServer, UdpPort, wait_readable};
use hopscope_wire::control::{Descriptor, Reply, Requester};
use hopscope_wire::orders::{Orders, Recording};
use hopscope_wire::roce::ROCE_PORT;
use parking_lot::Mutex;

use crate::builder::Builder;
use crate::engine::{Engine, LiveEngine};
use crate::interval::IDLE_WAIT;
use crate::router::EventRouter;
use crate::service::Service;
use crate::signals::{Reloader, StopSignal};
use crate::sockets::{bind_roce, cannot_listen};
use hopscope_settings::Config;
use hopscope_settings::invalid_input;

impl Engine for Collector {
    /// Its keys and sequence numbers come from the kernel, whatever the seed.
    fn build(config: &Config, _seed: u64, sink: EventSink) -> Result<Self> {
        let rules = config.detect.rules().map_err(invalid_input)?;
        Self::new(&config.collector, rules, None, sink).map_err(invalid_input)
    }

    fn attach(&mut self, router: &EventRouter, _config: &Config) {
        self.send_statistics_to(router.clone());
        let (router, packets) = (router.clone(), router.archive.packets.clone());
        self.send_packets_to(Box::new(move |batch| packets.add(batch)));
        self.number_events_from(router.journal.end());
        let bookmark = stored_bookmark(&router.journal);
        if bookmark.is_none() && router.journal.bookmark().is_some() {
            let what = "the journal has a bookmark that cannot be read, so some events may come twice";
            router.journal.report_damage(what.into());
        }
        self.resume(bookmark, move |events, bookmark| router.submit(events, Some(bookmark.to_text())));
    }
}

impl LiveEngine for Collector {
    fn ledger(&mut self) -> Ledger {
        Collector::ledger(self)
    }

    fn collector(&self) -> Option<&Collector> {
        Some(self)
    }
}

struct Host {
    service: Weak<Service<Collector>>,
    detect: Arc<Mutex<DetectConfig>>,
}

impl Host {
    fn service(&self) -> Result<Arc<Service<Collector>>, String> {
        self.service.upgrade().ok_or_else(|| "the collector is stopping".to_owned())
    }
}

fn stored_bookmark(journal: &Journal) -> Option<Bookmark> {
    Bookmark::parse(&journal.bookmark()?)
}

impl ControlHost for Host {
    fn rules(&self) -> DetectConfig {
        self.detect.lock().clone()
    }

    fn orders_since(&self, known: &mut u64) -> Option<Orders> {
        self.service.upgrade()?.storage()?.archive.orders_since(known)
    }

    fn take_recording(&self, recording: Recording, reading: &str) {
        if let Some(service) = self.service.upgrade()
            && let Some(storage) = service.storage()
        {
            storage.archive.submit_recording(recording, serde_json::from_str(reading).unwrap_or_default());
        }
    }

    fn open_queue_pair(&self, requester: Requester) -> Result<Descriptor, String> {
        self.service()?.engine.lock().connect(Timestamp::now(), requester).map_err(|error| error.to_string())
    }

    fn news_for_translator(&self) -> Result<Reply, String> {
        let service = self.service()?;
        let (bookmark, mut collector) =
            (service.storage().and_then(|storage| stored_bookmark(&storage.journal)), service.engine.lock());
        Ok(match collector.reset_if_in_error(Timestamp::now()).map_err(|error| error.to_string())? {
            Some(descriptor) => {
                tracing::warn!("the queue pair refused a request and has been replaced");
                Reply::Memory(descriptor.into())
            }
            None => Reply::Noted { stored: Some(collector.stored_by(bookmark.as_ref())), orders: None },
        })
    }
}

pub fn collector(config: &Config, reloader: Reloader) -> Result<Ledger> {
    config.check_control_listener().map_err(invalid_input)?;
    let stop = StopSignal::install()?;
    let service = Builder::live(config).start::<Collector>("collector")?;
    let alarm = service.engine.lock().alarm().map(|alarm| alarm.try_clone_to_owned()).transpose()?;
    // Only the address of the translator that the control connection admitted is served here.
    let bind = || bind_roce(config.collector.roce_address, config.collector.dscp, "collector.roce_address");
    let mut roce = alarm.is_none().then(bind).transpose()?;
    if let Some(roce) = &roce {
        roce.prepare(service.engine.lock().replies());
        tracing::info!("listening for RoCEv2 on UDP {}", roce.address()?);
    }
    let host = Host { service: Arc::downgrade(&service), detect: service.thresholds.clone() };
    let control = ControlServer::start(&config.control, host)
        .map_err(|error| cannot_listen(config.control.listen, "--control or control.listen", error))?;
    tracing::info!("listening for control on TCP {}", control.address());
    service.control.get_or_init(|| control);
    service.serve_and_log(None)?;
    reloader.start(service.on_reload(|collector, rules| collector.adopt(Timestamp::now(), rules)))?;

    let mut clock = ClockWatch::default();
    stop.repeat(|| {
        let (mut collector, (now, step)) = (service.engine.lock(), clock.read());
        step.inspect(|step| collector.follow_clock(*step));
        let has_received = roce.as_mut().map_or(Ok(false), |roce| respond(now, roce, &mut collector))?;
        if collector.has_immediate() {
            collector.drain_urgently(now);
        }
        collector.tick(now);
        drop(collector);
        match &roce {
            _ if has_received => {}
            Some(roce) => wait_readable([roce], IDLE_WAIT),
            None => wait_readable(&alarm, IDLE_WAIT),
        }
        Ok(has_received)
    })?;
    service.engine.lock().drain_all(Timestamp::now());
    service.engine.lock().end_congestion();
    Ok(service.stop())
}

/// The built-in responder's turn. Returns whether there were packets.
fn respond(now: Timestamp, roce: &mut UdpPort, collector: &mut Collector) -> Result<bool> {
    let has_received = roce.receive(|_, sender, train| {
        if let SocketAddr::V4(sender) = sender {
            collector.receive(now, sender, train);
        }
    })?;
    // A reply that cannot be sent is one that the network lost: the translator asks again.
    if let Some(requester) = collector.requester() {
        roce.send(SocketAddrV4::new(requester.address, ROCE_PORT).into(), collector.replies());
    }
    Ok(has_received)
}

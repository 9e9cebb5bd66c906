//! `hopscope collector`: RoCEv2 in, events out.

use std::net::{SocketAddr, SocketAddrV4};
use std::sync::{Arc, Weak};

use anyhow::Result;
use hopscope_collector::{Bookmark, Collector};
use hopscope_events::detect::DetectConfig;
use hopscope_events::{ClockWatch, Timestamp};
use hopscope_net::{ControlHost, ControlServer, UdpPort, wait_readable};
use hopscope_wire::control::{Descriptor, Reply, Requester};
use hopscope_wire::orders::{Orders, Recording};
use hopscope_wire::roce::ROCE_PORT;
use parking_lot::Mutex;

use super::hub::{Hub, bind_api, profile};
use super::sockets::{bind_udp, cannot_listen};
use super::{IDLE_WAIT, Reloader, StopSignal, Storage, wall_clock};
use crate::config::Config;
use crate::failure::unusable;
use crate::output::Style;

struct Host {
    hub: Weak<Hub<Collector>>,
    detect: Arc<Mutex<DetectConfig>>,
}

impl Host {
    fn hub(&self) -> Result<Arc<Hub<Collector>>, String> {
        self.hub.upgrade().ok_or_else(|| "the collector is stopping".to_owned())
    }
}

fn stored_bookmark(hub: &Hub<Collector>) -> Option<Bookmark> {
    Bookmark::parse(&hub.exporters().bookmark()?)
}

impl ControlHost for Host {
    fn rules(&self) -> DetectConfig {
        self.detect.lock().clone()
    }

    fn orders_since(&self, known: &mut u64) -> Option<Orders> {
        self.hub.upgrade()?.archive().orders_since(known)
    }

    fn take_recording(&self, recording: Recording, reading: &str) {
        if let Some(hub) = self.hub.upgrade() {
            hub.archive().hand_in(recording, serde_json::from_str(reading).unwrap_or_default());
        }
    }

    fn open_queue_pair(&self, requester: Requester) -> Result<Descriptor, String> {
        self.hub()?.core.lock().connect(wall_clock(), requester).map_err(|error| error.to_string())
    }

    fn news_for_translator(&self) -> Result<Reply, String> {
        let hub = self.hub()?;
        let (bookmark, mut collector) = (stored_bookmark(&hub), hub.core.lock());
        Ok(match collector.reset_if_in_error(wall_clock()).map_err(|error| error.to_string())? {
            Some(descriptor) => {
                tracing::warn!("the queue pair refused a request and has been replaced");
                Reply::Memory(descriptor.into())
            }
            None => Reply::Noted { stored: Some(collector.stored_by(bookmark.as_ref())), orders: None },
        })
    }
}

pub fn collector(config: &Config, reloader: Reloader, style: Style) -> Result<()> {
    config.check_control_door().map_err(unusable)?;
    let (stop, listener, rules) =
        (StopSignal::install()?, bind_api(config)?, config.detect.rules().map_err(unusable)?);
    let core = Collector::new(&config.collector, rules, None, drop).map_err(unusable)?;
    let alarm = core.alarm().map(|alarm| alarm.try_clone_to_owned()).transpose()?;
    // Only the address of the translator that the control connection admitted is served here.
    let roce_address = SocketAddrV4::new(config.collector.roce_address, ROCE_PORT).into();
    let mut roce = alarm.is_none().then(|| bind_udp(roce_address, "collector.roce_address")).transpose()?;

    let hub = Hub::new(config, Storage::open_lasting(config)?, |_| Ok(core))?;
    let (submit, packets) = (hub.submitter(), hub.archive().packets.clone());
    hub.core.lock().send_packets_to(Box::new(move |batch| packets.add(batch)));
    hub.core.lock().number_events_from(hub.exporters().journal_end());
    let bookmark = stored_bookmark(&hub);
    if bookmark.is_none() && hub.exporters().bookmark().is_some() {
        let what = "the journal has a bookmark that cannot be read, so some events may come twice";
        hub.exporters().report_journal_damage(what.into());
    }
    hub.core.lock().resume(bookmark, move |events, bookmark| submit(events, Some(bookmark.to_text())));
    if let Some(roce) = &roce {
        roce.prepare(hub.core.lock().replies());
        tracing::info!("listening for RoCEv2 on UDP {}", roce.address()?);
    }
    let host = Host { hub: Arc::downgrade(&hub), detect: hub.detect.clone() };
    let control = ControlServer::start(&config.control, host)
        .map_err(|error| cannot_listen(config.control.listen, "--control or control.listen", error))?;
    tracing::info!("listening for control on TCP {}", control.address());
    hub.control.get_or_init(|| control);
    tracing::info!("serving {}", hub.serve(profile("collector", config)?, listener, config)?);
    reloader.start(hub.adopting(|collector, rules| collector.adopt(wall_clock(), rules)))?;

    let mut clock = ClockWatch::default();
    stop.repeat(|| {
        let (mut collector, (now, step)) = (hub.core.lock(), clock.read());
        step.inspect(|step| collector.follow_clock(*step));
        let has_received = roce.as_mut().map_or(Ok(false), |roce| respond(now, roce, &mut collector))?;
        if collector.is_urged() {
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
    hub.core.lock().drain_all(wall_clock());
    hub.core.lock().end_congestion();
    hub.stop(style)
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

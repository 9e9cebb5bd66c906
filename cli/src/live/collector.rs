//! `hopscope collector`: RoCEv2 in, events out.

use std::net::{SocketAddr, SocketAddrV4};
use std::sync::{Arc, Weak};

use anyhow::{Context, Result};
use hopscope_collector::Collector;
use hopscope_events::detect::DetectConfig;
use hopscope_net::{ControlHost, ControlServer, Secret, wait_readable};
use hopscope_wire::control::{Descriptor, Requester};
use hopscope_wire::roce::ROCE_PORT;

use super::hub::{Hub, bind_api, profile};
use super::sockets::{bind_udp, cannot_listen};
use super::{IDLE_WAIT, StopSignal, Storage, wall_clock};
use crate::config::Config;
use crate::failure::unusable;
use crate::output::Style;
use crate::pipeline::OUT_OF_MEMORY;

struct Host {
    hub: Weak<Hub<Collector>>,
    detect: DetectConfig,
}

impl ControlHost for Host {
    fn rules(&self) -> DetectConfig {
        self.detect.clone()
    }

    fn open_queue_pair(&self, requester: Requester) -> Option<Descriptor> {
        Some(self.hub.upgrade()?.core.lock().connect(wall_clock(), requester))
    }
}

pub fn collector(config: &Config, style: Style) -> Result<()> {
    Secret::check(config.control.token.as_ref(), "control", config.control.listen).map_err(unusable)?;
    let (stop, listener) = (StopSignal::install()?, bind_api(config)?);
    // Only the address of the translator that the control connection admitted is served here.
    let mut roce = bind_udp(
        SocketAddrV4::new(config.collector.roce_address, ROCE_PORT).into(),
        "collector.roce_address",
    )?;
    let rules = config.detect.rules().map_err(unusable)?;
    let hub = Hub::new(config, Storage::open_lasting(config)?, |sink| {
        Collector::new(&config.collector, rules, fastrand::u64(..), sink).context(OUT_OF_MEMORY)
    })?;
    roce.prepare(hub.core.lock().replies());

    let host = Host { hub: Arc::downgrade(&hub), detect: config.detect.clone() };
    let control = ControlServer::start(&config.control, host)
        .map_err(|error| cannot_listen(config.control.listen, "--control or control.listen", error))?;
    tracing::info!(
        "listening for RoCEv2 on UDP {} and for control on TCP {}",
        roce.address()?,
        control.address()
    );
    hub.control.get_or_init(|| control);
    tracing::info!("serving {}", hub.serve(profile("collector", config)?, listener, config)?);

    stop.repeat(|| {
        let (mut collector, now) = (hub.core.lock(), wall_clock());
        let has_received = roce.receive(|_, sender, train| {
            if let SocketAddr::V4(sender) = sender {
                collector.receive(now, sender, train);
            }
        })?;
        // A reply that cannot be sent is one that the network lost: the translator asks again.
        if let Some(requester) = collector.requester() {
            roce.send(SocketAddrV4::new(requester.address, ROCE_PORT).into(), collector.replies());
        }
        collector.tick(now);
        drop(collector);
        if !has_received {
            wait_readable([&roce], IDLE_WAIT);
        }
        Ok(has_received)
    })?;
    hub.core.lock().drain_all(wall_clock());
    hub.stop(style)
}

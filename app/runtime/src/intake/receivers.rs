//! The report port's socket and AF_XDP queues, and the threads that read them.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use anyhow::Result;
use hopscope_baseline::XdpPort;
use hopscope_model::Timestamp;
use hopscope_net::{PacketSource, Sources, UdpPort, Workers};
use hopscope_reporter::{ReporterConfig, accept_zero_checksums};
use hopscope_wire::Train;
use parking_lot::Mutex;

use super::bind_sflow_port;
use crate::sockets::bind_udp;
use hopscope_settings::invalid_input;

pub enum Source {
    Socket(UdpPort),
    Queue(Box<XdpPort>),
}

impl AsFd for Source {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Socket(port) => port.as_fd(),
            Self::Queue(port) => port.as_fd(),
        }
    }
}

impl PacketSource for Source {
    #[inline]
    fn receive(&mut self, visit: impl FnMut(Timestamp, SocketAddr, Train<'_>)) -> io::Result<bool> {
        match self {
            Self::Socket(port) => port.receive(visit),
            Self::Queue(port) => port.receive(visit),
        }
    }

    fn room(&self) -> u32 {
        match self {
            Self::Socket(port) => port.room(),
            Self::Queue(port) => port.room(),
        }
    }
}

fn shared(source: Source) -> Arc<Mutex<Source>> {
    Arc::new(Mutex::new(source))
}

/// Threads read a socket side by side, and take turns at a queue.
fn for_another_thread(source: &Arc<Mutex<Source>>) -> io::Result<Arc<Mutex<Source>>> {
    Ok(match &*source.lock() {
        Source::Socket(port) => shared(Source::Socket(port.try_clone()?)),
        Source::Queue(_) => source.clone(),
    })
}

pub struct Receivers {
    pub address: SocketAddr,
    pub sflow_address: Option<SocketAddr>,
    pub workers: Workers<Source>,
    sources: Sources<Source>,
}

impl Receivers {
    pub fn bind(config: &ReporterConfig) -> Result<Self> {
        let socket = bind_udp(config.address(), "--listen or reporter.listen")?;
        let address = socket.address()?;
        let _ = accept_zero_checksums(&socket);
        let sflow = bind_sflow_port(config)?;
        let sflow_address = sflow.as_ref().map(UdpPort::address).transpose()?;
        let bind_queues = |interface| {
            let mut queues = XdpPort::bind(interface, address, XdpPort::DEFAULT_FRAMES)?;
            queues.iter_mut().filter(|_| config.xdp_busy_poll).try_for_each(XdpPort::poll_driver)?;
            anyhow::Ok(queues)
        };
        let queues = config.xdp.as_deref().map(bind_queues).transpose();
        let queues = queues
            .map_err(|error| invalid_input(format!("--xdp or reporter.xdp: {error}")))?
            .unwrap_or_default();
        let mut sources = Vec::from_iter(queues.into_iter().map(|queue| shared(Source::Queue(queue.into()))));
        sources.push(shared(Source::Socket(socket)));
        sources.extend(sflow.map(|socket| shared(Source::Socket(socket))));

        let others =
            (1..config.cores().max(config.workers)).map(|_| sources.iter().map(for_another_thread).collect());
        let others = others.collect::<io::Result<_>>()?;
        for source in &sources {
            if let Source::Socket(port) = &*source.lock() {
                port.omit_destinations();
            }
        }
        Ok(Self { address, sflow_address, workers: Workers::start(sources.clone(), others)?, sources })
    }

    pub fn kernel_drops(&self) -> Option<u64> {
        let drops = self.sources.iter().map(|source| match &*source.lock() {
            Source::Socket(port) => port.kernel_drops(),
            Source::Queue(port) => port.kernel_drops(),
        });
        drops.sum()
    }
}

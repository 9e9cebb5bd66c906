//! The report port's socket and AF_XDP queues, read by the caller or by workers.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hopscope_baseline::XdpPort;
use hopscope_model::Timestamp;
use hopscope_net::{GATHERING_PAUSE, PacketSource, UdpPort, Workers, wait_readable};
use hopscope_reporter::ReporterConfig;
use hopscope_wire::Train;
use parking_lot::Mutex;

use crate::sockets::bind_udp;
use hopscope_settings::invalid_input;

/// While AF_XDP is busy, the socket is read only this often: it then gets little but IP fragments.
const TURNS_PER_SOCKET_READ: u32 = 16;

enum Source {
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
}

pub struct Receivers {
    pub address: SocketAddr,
    workers: Option<Workers>,
    /// Each AF_XDP queue, and last the socket.
    sources: Vec<Arc<Mutex<Source>>>,
    descriptors: Vec<OwnedFd>,
    turn: u32,
    /// Something has come since the last wait.
    is_busy: bool,
}

impl Receivers {
    pub fn bind(config: &ReporterConfig) -> Result<Self> {
        let socket = bind_udp(config.address(), "--listen or reporter.listen")?;
        let address = socket.address()?;
        let bind_queues = |interface| XdpPort::bind(interface, address, XdpPort::DEFAULT_FRAMES);
        let queues = config.xdp.as_deref().map(bind_queues).transpose();
        let queues = queues
            .map_err(|error| invalid_input(format!("--xdp or reporter.xdp: {error}")))?
            .unwrap_or_default();
        let shared = |source| Arc::new(Mutex::new(source));
        let mut sources: Vec<_> =
            queues.into_iter().map(|queue| shared(Source::Queue(queue.into()))).collect();

        // Workers divide the queues between them. Without queues, they all read the one socket.
        let mut groups = vec![Vec::new(); config.workers];
        if sources.is_empty() {
            for group in &mut groups[1..] {
                group.push(shared(Source::Socket(socket.try_clone()?)));
            }
        }
        sources.push(shared(Source::Socket(socket)));
        sources.iter().enumerate().for_each(|(at, source)| groups[at % config.workers].push(source.clone()));
        groups.retain(|group| !group.is_empty());

        let descriptors = sources.iter().map(|source| source.lock().as_fd().try_clone_to_owned());
        let descriptors = descriptors.collect::<io::Result<_>>()?;
        let workers = (config.workers > 1).then(|| Workers::start(groups)).transpose()?;
        Ok(Self { address, workers, sources, descriptors, turn: 0, is_busy: false })
    }

    /// Visits some of what is waiting, and returns whether anything was.
    #[inline]
    pub fn receive(&mut self, mut visit: impl FnMut(Timestamp, SocketAddr, Train<'_>)) -> io::Result<bool> {
        if let Some(workers) = &mut self.workers {
            return workers.receive(visit);
        }
        self.turn = (self.turn + 1) % TURNS_PER_SOCKET_READ;
        let mut has_received = false;
        for mut source in self.sources.iter().map(|source| source.lock()) {
            if !has_received || self.turn == 0 || matches!(*source, Source::Queue(_)) {
                has_received |= source.receive(&mut visit)?;
            }
        }
        self.is_busy |= has_received;
        Ok(has_received)
    }

    /// After a [`Self::receive`] that found nothing: whether the wall clock may now stand for that of the reports.
    pub fn is_caught_up(&self) -> bool {
        self.workers.as_ref().is_none_or(Workers::is_caught_up)
    }

    pub fn wait(&mut self, timeout: Duration) {
        match &self.workers {
            Some(workers) => workers.wait(timeout),
            None if std::mem::take(&mut self.is_busy) => std::thread::sleep(GATHERING_PAUSE),
            None => wait_readable(&self.descriptors, timeout),
        }
    }

    /// From here on the caller reads for itself, after what the workers had read.
    pub fn stop_workers(&mut self, visit: impl FnMut(Timestamp, SocketAddr, Train<'_>)) -> io::Result<()> {
        let Some(mut workers) = self.workers.take() else { return Ok(()) };
        workers.stop();
        workers.receive(visit).map(drop)
    }

    pub fn kernel_drops(&self) -> Option<u64> {
        let drops = self.sources.iter().map(|source| match &*source.lock() {
            Source::Socket(port) => port.kernel_drops(),
            Source::Queue(port) => port.kernel_drops(),
        });
        drops.sum()
    }
}

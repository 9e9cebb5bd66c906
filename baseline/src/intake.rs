//! Reports through AF_XDP: past the kernel's IP stack, its cost and its check of the IP checksum.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use bytemuck::bytes_of;
use hopscope_model::{Timestamp, prefetch};
use hopscope_wire::Train;
use hopscope_wire::frame::{Link, UDP_LEN, UdpDatagram};
use libbpf_rs::{MapCore, MapFlags};
use xdp::nic::NicIndex;
use xdp::slab::{HeapSlab, Slab};
use xdp::socket::{XdpSocket, XdpSocketBuilder};
use xdp::umem::UmemCfgBuilder;
use xdp::{Packet, RingConfigBuilder, RxRing, Umem, WakableFillRing};

use crate::error::{Attempt, XdpError};
use crate::forwarding::spare_forwarded_traffic;
use crate::kernel::{Loaded, interface_index};
use crate::shared::Listen;

const REDIRECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/redirect.o"));
const BATCH: usize = 256;
/// How many frames ahead of the one being read are fetched into the cache.
const READ_AHEAD: usize = 4;

/// One receive queue of an interface.
pub struct XdpPort {
    // In the order in which they must be dropped.
    _redirect: Arc<libbpf_rs::Link>,
    received: RxRing,
    spare: WakableFillRing,
    socket: XdpSocket,
    slab: HeapSlab,
    batch: Vec<Packet>,
    memory: Umem,
    unreadable: u64,
}

#[allow(unsafe_code)]
// SAFETY: the pointers within lead only to mappings that this port owns, and that no thread is tied to.
unsafe impl Send for XdpPort {}

impl XdpPort {
    /// 64 MiB for each queue.
    pub const DEFAULT_FRAMES: u32 = 16_384;

    /// A port for each receive queue, which between them get the UDP datagrams addressed to `listen`. Other
    /// traffic, and IP fragments, go on to the host. The interface is as before once all are dropped.
    ///
    /// Each port locks 4 KiB of memory for each of its `frames`, a power of two.
    pub fn bind(interface: &str, listen: SocketAddr, frames: u32) -> Result<Vec<Self>, XdpError> {
        let index = NicIndex::new(interface_index(interface)?);
        let queues = queue_count(index);
        let kernel = Loaded::new(REDIRECT, bytes_of(&Listen::from(listen)), &[("sockets", queues)])?;
        spare_forwarded_traffic(&kernel, listen, interface)?;
        let redirect = Arc::new(kernel.attach("hopscope_intake", interface)?);
        if kernel.is_behind_driver("hopscope_intake", interface)? {
            return Err(XdpError::NoDriverSupport(interface.to_owned()));
        }
        let open = |queue: u32| {
            let port = Self::open(index, queue, frames, redirect.clone()).to(&format!(
                "open an AF_XDP socket on queue {queue} of {interface}, which needs CAP_NET_RAW and CAP_IPC_LOCK"
            ))?;
            let entry = kernel.map("sockets").update(
                bytes_of(&queue),
                bytes_of(&port.socket.raw_fd()),
                MapFlags::ANY,
            );
            entry.to("direct reports to the AF_XDP socket").map(|()| port)
        };
        (0..queues).map(open).collect()
    }

    fn open(index: NicIndex, queue: u32, frames: u32, redirect: Arc<libbpf_rs::Link>) -> io::Result<Self> {
        let memory = UmemCfgBuilder { frame_count: frames, ..UmemCfgBuilder::default() }.build();
        let memory = Umem::map(memory.map_err(explained)?)?;
        let sizes =
            RingConfigBuilder { rx_count: frames, fill_count: frames, tx_count: 0, completion_count: 1 };
        let mut builder = XdpSocketBuilder::new().map_err(explained)?;
        let (rings, flags) =
            builder.build_wakable_rings(&memory, sizes.build().map_err(explained)?).map_err(explained)?;
        let mut port = Self {
            _redirect: redirect,
            received: rings.rx_ring.ok_or(io::ErrorKind::Unsupported)?,
            spare: rings.fill_ring,
            socket: builder.bind(index, queue, flags).map_err(explained)?,
            slab: HeapSlab::with_capacity(BATCH),
            batch: Vec::with_capacity(BATCH),
            memory,
            unreadable: 0,
        };
        port.give_back_frames()?;
        Ok(port)
    }

    /// Visits a batch of datagrams, with the time at which it was read. Returns whether there was any.
    /// Makes no system call. When there is none, wait until the port is readable, which also wakes its driver.
    pub fn receive(&mut self, mut visit: impl FnMut(Timestamp, SocketAddr, Train<'_>)) -> io::Result<bool> {
        #[allow(unsafe_code)]
        // SAFETY: the packets go back to `memory` below.
        if unsafe { self.received.recv(&self.memory, &mut self.slab) } == 0 {
            return Ok(false);
        }
        self.batch.extend(std::iter::from_fn(|| self.slab.pop_back()));
        let now = Timestamp::now();
        for (at, frame) in self.batch.iter().enumerate() {
            let later = self.batch.get(at + READ_AHEAD).map_or(&[][..], |later| later);
            later.iter().step_by(64).for_each(|line| prefetch(line));
            match sender_and_payload(frame) {
                Some((sender, bytes)) => visit(now, sender, Train::single(bytes)),
                None => self.unreadable += 1,
            }
        }
        self.batch.drain(..).for_each(|frame| self.memory.free_packet(frame));
        self.give_back_frames()?;
        Ok(true)
    }

    fn give_back_frames(&mut self) -> io::Result<()> {
        #[allow(unsafe_code)]
        // SAFETY: `memory` is dropped after the socket.
        unsafe { self.spare.enqueue(&mut self.memory, usize::MAX, false) }.map(drop)
    }

    /// Datagrams that were for this port and did not get through: it was full, or they were too long for a frame.
    /// A driver that writes straight into the frames counts those that found none in its own statistics.
    pub fn kernel_drops(&self) -> Option<u64> {
        let counts = self.socket.statistics().ok()?;
        Some(counts.rx_dropped + counts.rx_ring_full + self.unreadable)
    }
}

impl AsFd for XdpPort {
    fn as_fd(&self) -> BorrowedFd<'_> {
        #[allow(unsafe_code)]
        // SAFETY: the socket is open for as long as `self` is borrowed.
        unsafe {
            BorrowedFd::borrow_raw(self.socket.raw_fd())
        }
    }
}

/// The system's own reason, where the library has one.
fn explained(error: impl std::error::Error) -> io::Error {
    io::Error::other(error.source().unwrap_or(&error).to_string())
}

/// The driver's count leaves out its combined queues, and `/sys` may be that of another network namespace.
fn queue_count(index: NicIndex) -> u32 {
    let counts = [index.queue_counts(), index.queues_from_fs()];
    counts.into_iter().flatten().map(|queues| queues.rx_count()).fold(1, u32::max)
}

#[inline(always)]
fn sender_and_payload(frame: &[u8]) -> Option<(SocketAddr, &[u8])> {
    let UdpDatagram { source, payload, .. } = UdpDatagram::parse(Link::Ethernet, frame)?;
    let header = frame.get(payload.as_ptr().addr() - frame.as_ptr().addr() - UDP_LEN..)?;
    Some((SocketAddr::new(source, u16::from_be_bytes(*header.first_chunk()?)), payload))
}

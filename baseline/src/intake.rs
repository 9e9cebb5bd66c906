//! Reports through AF_XDP: past the kernel's IP stack, its cost and its check of the IP checksum.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use bytemuck::bytes_of;
use hopscope_model::Timestamp;
use hopscope_wire::Train;
use hopscope_wire::frame::{Link, UDP_LEN, UdpDatagram};
use libbpf_rs::{MapCore, MapFlags};
use nix::time::ClockId;
use rustix::net::sockopt::xdp_statistics;
use xdp::nic::NicIndex;

use crate::error::{Attempt, XdpError};
use crate::forwarding::spare_forwarded_traffic;
use crate::kernel::{Loaded, interface_index};
use crate::shared::Listen;
use crate::xsk::Xsk;

const REDIRECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/redirect.o"));
/// In nanoseconds. Only a step of the wall clock moves it farther than this from the kernel's.
const CLOCK_TOLERANCE: u64 = 100_000;

/// One receive queue of an interface.
pub struct XdpPort {
    // In the order in which they must be dropped.
    _redirect: Arc<libbpf_rs::Link>,
    xsk: Xsk,
    /// The wall clock less the kernel's. It is kept, so that the error of reading it cannot reorder packets.
    clock_offset: u64,
    unreadable: u64,
}

impl XdpPort {
    /// 64 MiB for each queue.
    pub const DEFAULT_FRAMES: u32 = 16_384;

    /// A port for each receive queue, which between them get the UDP datagrams addressed to `listen`. Other
    /// traffic, and IP fragments, go on to the host. The interface is as before once all are dropped.
    ///
    /// Each port locks 4 KiB of memory for each of its `frames`, a power of two.
    pub fn bind(interface: &str, listen: SocketAddr, frames: u32) -> Result<Vec<Self>, XdpError> {
        let index = interface_index(interface)?;
        let queues = queue_count(NicIndex::new(index));
        let attach = |flags| {
            let sizes = [("sockets", queues)];
            let kernel = Loaded::with_flags(REDIRECT, bytes_of(&Listen::from(listen)), &sizes, flags)?;
            spare_forwarded_traffic(&kernel, listen, interface)?;
            Ok((Arc::new(kernel.attach("hopscope_intake", interface)?), kernel, flags != 0))
        };
        // A driver refuses the first if its MTU needs several frames. The second costs some drivers their zero-copy mode.
        let (redirect, kernel, takes_jumbo) = attach(0)
            .or_else(|error: XdpError| attach(libbpf_sys::BPF_F_XDP_HAS_FRAGS).map_err(|_| error))?;
        if kernel.is_behind_driver("hopscope_intake", interface)? {
            return Err(XdpError::NoDriverSupport(interface.to_owned()));
        }
        let needs = if takes_jumbo { ", and for jumbo frames Linux 6.6" } else { "" };
        let open = |queue: u32| {
            let xsk = Xsk::bind(index, queue, frames, takes_jumbo).to(&format!(
                "open an AF_XDP socket on queue {queue} of {interface}, which needs CAP_NET_RAW and CAP_IPC_LOCK{needs}"
            ))?;
            let entry = kernel.map("sockets").update(
                bytes_of(&queue),
                bytes_of(&xsk.socket.as_raw_fd()),
                MapFlags::ANY,
            );
            entry.to("direct reports to the AF_XDP socket")?;
            let clock_offset = Timestamp::now().0.wrapping_sub(kernel_time());
            Ok(Self { _redirect: redirect.clone(), xsk, clock_offset, unreadable: 0 })
        };
        (0..queues).map(open).collect()
    }

    /// Has [`Self::receive`] run the driver whenever it finds nothing.
    pub fn poll_driver(&mut self) -> Result<(), XdpError> {
        self.xsk.poll_driver().to("turn on busy polling, which needs Linux 5.11 and CAP_NET_ADMIN")
    }

    /// How many packets can wait to be received. With busy polling they wait in the driver, whose room is unknown.
    pub fn room(&self) -> u32 {
        if self.xsk.polls_driver { 0 } else { self.xsk.frame_count() }
    }

    /// Visits a batch of datagrams, each with its time of arrival. Returns whether there was any.
    pub fn receive(&mut self, mut visit: impl FnMut(Timestamp, SocketAddr, Train<'_>)) -> io::Result<bool> {
        let (before, now, after) = (kernel_time(), Timestamp::now().0, kernel_time());
        let (earliest, width) = (before.wrapping_sub(CLOCK_TOLERANCE), after - before + 2 * CLOCK_TOLERANCE);
        if now.wrapping_sub(self.clock_offset).wrapping_sub(earliest) > width {
            self.clock_offset = now.wrapping_sub(after);
        }
        Ok(self.xsk.receive(|frame| match frame.first_chunk().zip(sender_and_payload(frame)) {
            Some((stamp, (sender, bytes))) => {
                let time = u64::from_ne_bytes(*stamp).wrapping_add(self.clock_offset);
                visit(Timestamp(time), sender, Train::single(bytes))
            }
            None => self.unreadable += 1,
        }))
    }

    /// Datagrams that were for this port and did not get through: it was full, or they were too long for a frame.
    /// A driver that writes straight into the frames counts those that found none in its own statistics.
    pub fn kernel_drops(&self) -> Option<u64> {
        let counts = xdp_statistics(self).ok()?;
        Some(counts.rx_dropped + counts.rx_ring_full.unwrap_or(0) + self.unreadable)
    }
}

impl AsFd for XdpPort {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.xsk.socket.as_fd()
    }
}

/// The clock by which the XDP program stamps frames.
fn kernel_time() -> u64 {
    ClockId::CLOCK_MONOTONIC.now().map_or(0, |time| Duration::from(time).as_nanos() as u64)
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

//! An AF_XDP socket that only receives: its frames, and the two rings that it shares with the kernel.
//!
//! The `xdp` crate's socket shows neither when the driver needs waking nor when a packet takes several frames.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use hopscope_model::prefetch;
use memmap2::{Advice, MmapMut, MmapOptions, MmapRaw};
use nix::libc;
use rustix::net::xdp::{SocketAddrXdp, SocketAddrXdpFlags, XdpRingOffset, XdpUmemReg, XdpUmemRegFlags};
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType, bind, recv, socket_with, sockopt};

const FRAME_LEN: usize = 4096;
const BATCH: u32 = 256;
/// How many frames ahead of the one being read are fetched into the cache.
const READ_AHEAD: u32 = 6;
const BUSY_POLL_MICROSECONDS: i32 = 20;

/// Its entries are made of words, which are all atomic because the kernel writes them too.
struct Ring {
    mapping: MmapRaw,
    offsets: XdpRingOffset,
    words: usize,
    /// Ours of the producer's and the consumer's counts.
    position: u32,
}

impl Ring {
    fn map(socket: &OwnedFd, at: u64, offsets: XdpRingOffset, words: usize) -> io::Result<Self> {
        let len = offsets.desc as usize + 8 * words;
        let mapping = MmapOptions::new().offset(at).len(len).populate().map_raw(socket)?;
        Ok(Self { mapping, offsets, words, position: 0 })
    }

    #[inline(always)]
    fn field(&self, offset: u64) -> &AtomicU32 {
        // SAFETY: the kernel names only aligned fields, which lie before the entries and so within the mapping.
        unsafe { AtomicU32::from_ptr(self.mapping.as_mut_ptr().add(offset as usize).cast()) }
    }

    /// `index` wraps, as the number of words is a power of two.
    #[inline(always)]
    fn word(&self, index: usize) -> &AtomicU64 {
        let offset = self.offsets.desc as usize + 8 * (index & (self.words - 1));
        // SAFETY: the entries are aligned, and the mapping was made long enough for all of them.
        unsafe { AtomicU64::from_ptr(self.mapping.as_mut_ptr().add(offset).cast()) }
    }
}

pub struct Xsk {
    pub socket: OwnedFd,
    /// Two words for each frame: its address, and then its length and options.
    received: Ring,
    spare: Ring,
    frames: MmapRaw,
    /// The beginning of a packet that takes several frames.
    joined: Vec<u8>,
    pub polls_driver: bool,
}

impl Xsk {
    /// `count` frames, a power of two. With `takes_jumbo`, a packet may take several.
    pub fn bind(interface: u32, queue: u32, count: u32, takes_jumbo: bool) -> io::Result<Self> {
        let socket = socket_with(AddressFamily::XDP, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
        let frames = MmapRaw::from(MmapMut::map_anon(count as usize * FRAME_LEN)?);
        // Each frame would otherwise miss the TLB. It works without them too.
        _ = frames.advise(Advice::HugePage);
        let (addr, len) = (frames.as_ptr().expose_provenance() as u64, frames.len() as u64);
        let (chunk_size, flags) = (FRAME_LEN as u32, XdpUmemRegFlags::empty());
        sockopt::set_xdp_umem_reg(
            &socket,
            XdpUmemReg { addr, len, chunk_size, headroom: 0, flags, tx_metadata_len: 0 },
        )?;
        sockopt::set_xdp_umem_fill_ring_size(&socket, count)?;
        sockopt::set_xdp_umem_completion_ring_size(&socket, 1)?;
        sockopt::set_xdp_rx_ring_size(&socket, count)?;
        let offsets = sockopt::xdp_mmap_offsets(&socket)?;
        let received = Ring::map(&socket, libc::XDP_PGOFF_RX_RING as u64, offsets.rx, 2 * count as usize)?;
        let mut spare = Ring::map(&socket, libc::XDP_UMEM_PGOFF_FILL_RING, offsets.fr, count as usize)?;
        (0..count as usize).for_each(|frame| spare.word(frame).store((frame * FRAME_LEN) as u64, Relaxed));
        spare.position = count;
        spare.field(spare.offsets.producer).store(count, Release);
        let mut flags = SocketAddrXdpFlags::XDP_USE_NEED_WAKEUP;
        flags.set(SocketAddrXdpFlags::XDP_USE_SG, takes_jumbo);
        bind(&socket, &SocketAddrXdp::new(flags, interface, queue))?;
        Ok(Self { socket, received, spare, frames, joined: Vec::new(), polls_driver: false })
    }

    pub fn frame_count(&self) -> u32 {
        self.spare.words as u32
    }

    /// Has the driver run in the thread that receives, and not in interrupts.
    pub fn poll_driver(&mut self) -> io::Result<()> {
        for (name, value) in [
            (libc::SO_PREFER_BUSY_POLL, 1),
            (libc::SO_BUSY_POLL, BUSY_POLL_MICROSECONDS),
            (libc::SO_BUSY_POLL_BUDGET, BATCH as i32),
        ] {
            let (socket, len) = (self.socket.as_raw_fd(), size_of_val(&value) as libc::socklen_t);
            // SAFETY: the kernel reads `len` bytes, which `value` has.
            let outcome =
                unsafe { libc::setsockopt(socket, libc::SOL_SOCKET, name, (&raw const value).cast(), len) };
            nix::errno::Errno::result(outcome)?;
        }
        self.polls_driver = true;
        Ok(())
    }

    fn waiting(&self) -> u32 {
        self.received.field(self.received.offsets.producer).load(Acquire).wrapping_sub(self.received.position)
    }

    /// Visits a batch of packets, and returns whether there were any.
    #[inline]
    pub fn receive(&mut self, mut visit: impl FnMut(&[u8])) -> bool {
        // A driver that has run out of frames stops until it is told of more.
        let flags = self.spare.offsets.flags.map_or(0, |flags| self.spare.field(flags).load(Relaxed));
        if flags & libc::XDP_RING_NEED_WAKEUP != 0 || self.polls_driver && self.waiting() == 0 {
            // It fails while the interface is down, and is tried again.
            _ = recv(&self.socket, &mut [0_u8; 0], RecvFlags::DONTWAIT);
        }
        let count = self.waiting().min(BATCH);
        let Self { received, spare, frames, joined, .. } = self;
        for _ in 0..count {
            let word = |ahead: u32, word| {
                received.word(2 * received.position.wrapping_add(ahead) as usize + word).load(Relaxed)
            };
            let later = frames.as_ptr().wrapping_add(word(READ_AHEAD, 0) as usize);
            (0..5).for_each(|line| prefetch(later.wrapping_add(64 * line)));
            let (start, [len, options]) = (word(0, 0) as usize, bytemuck::cast::<_, [u32; 2]>(word(0, 1)));
            let (frame, offset) = (start % frames.len() / FRAME_LEN * FRAME_LEN, start % FRAME_LEN);
            // SAFETY: the bytes lie within one frame, which the kernel leaves alone until it is given back below.
            let bytes = unsafe {
                std::slice::from_raw_parts(
                    frames.as_ptr().add(frame + offset),
                    (len as usize).min(FRAME_LEN - offset),
                )
            };
            if options & libc::XDP_PKT_CONTD != 0 {
                joined.extend_from_slice(bytes);
            } else if joined.is_empty() {
                visit(bytes);
            } else {
                joined.extend_from_slice(bytes);
                visit(joined);
                joined.clear();
            }
            // The ring has room for every frame.
            spare.word(spare.position as usize).store(frame as u64, Relaxed);
            (received.position, spare.position) =
                (received.position.wrapping_add(1), spare.position.wrapping_add(1));
        }
        if count > 0 {
            received.field(received.offsets.consumer).store(received.position, Release);
            spare.field(spare.offsets.producer).store(spare.position, Release);
        }
        count > 0
    }
}

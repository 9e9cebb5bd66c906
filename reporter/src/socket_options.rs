//! The socket calls that `nix` has no safe form of.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use nix::errno::Errno;
use nix::libc;

/// `value` is the option's C structure, byte by byte.
pub fn set(socket: impl AsFd, level: i32, name: i32, value: &[u8]) -> io::Result<()> {
    let (socket, len) = (socket.as_fd().as_raw_fd(), value.len() as libc::socklen_t);
    // SAFETY: the kernel reads at most `len` bytes, which `value` has.
    Errno::result(unsafe { libc::setsockopt(socket, level, name, value.as_ptr().cast(), len) })?;
    Ok(())
}

/// Switches' chips send a UDP checksum of zero over IPv6 too, which Linux otherwise drops.
pub fn accept_zero_checksums(socket: impl AsFd) -> io::Result<()> {
    const UDP_NO_CHECK6_RX: i32 = 102;
    set(socket, libc::IPPROTO_UDP, UDP_NO_CHECK6_RX, &1_i32.to_ne_bytes())
}

/// The frames that a packet socket has dropped since this was last asked.
pub fn take_packet_drops(socket: impl AsFd) -> io::Result<u32> {
    let mut counts = libc::tpacket_stats { tp_packets: 0, tp_drops: 0 };
    let (socket, mut len) = (socket.as_fd().as_raw_fd(), size_of_val(&counts) as libc::socklen_t);
    // SAFETY: the kernel writes at most `len` bytes, which `counts` has, and any bytes are valid for it.
    Errno::result(unsafe {
        libc::getsockopt(
            socket,
            libc::SOL_PACKET,
            libc::PACKET_STATISTICS,
            (&raw mut counts).cast(),
            &raw mut len,
        )
    })?;
    Ok(counts.tp_drops)
}

/// Has a packet socket receive every frame of one interface.
pub fn bind_to_interface(socket: impl AsFd, index: i32) -> io::Result<()> {
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
        sll_ifindex: index,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    let (socket, len) = (socket.as_fd().as_raw_fd(), size_of_val(&address) as libc::socklen_t);
    // SAFETY: the kernel reads `len` bytes, which `address` has.
    Errno::result(unsafe { libc::bind(socket, (&raw const address).cast(), len) })?;
    Ok(())
}

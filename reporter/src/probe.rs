//! A UDP socket whose packets carry an empty IOAM trace, for the routers on their way to fill.

use std::io;
use std::net::{Ipv6Addr, UdpSocket};

use hopscope_wire::int::ioam;
use nix::libc;

use crate::socket_options;

/// Needs `CAP_NET_RAW`. A `src_port` of zero takes any.
pub fn open(src_port: u16, namespace: u16, hops: u8) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, src_port))?;
    socket_options::set(
        &socket,
        libc::IPPROTO_IPV6,
        libc::IPV6_HOPOPTS,
        &ioam::empty_trace(namespace, hops),
    )?;
    // Each fragment would carry a trace of its own, and only the first the ports.
    socket_options::set(&socket, libc::IPPROTO_IPV6, libc::IPV6_DONTFRAG, &1_i32.to_ne_bytes())?;
    Ok(socket)
}

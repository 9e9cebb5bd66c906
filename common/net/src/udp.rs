//! A UDP socket that moves many packets in each system call, with offload where the kernel has it.

use std::io::{self, ErrorKind, IoSliceMut};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use hopscope_model::Timestamp;
use hopscope_wire::{PacketBatch, Train};
use nix::sys::socket::{setsockopt, sockopt};
use quinn_udp::{BATCH_SIZE, RecvMeta, Transmit, UdpSocketState};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::sockopt::{set_ip_tos, set_ipv6_v6only, set_socket_recv_buffer_size_force};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

/// Holds the largest datagram, or the largest train that receive offload makes.
const RECEIVE_LEN: usize = 1 << 16;
/// Asked of the kernel, which grants up to `net.core.rmem_max` to those without CAP_NET_ADMIN.
const SOCKET_BUFFER_LEN: usize = 32 << 20;
/// What most drivers charge a socket for a small packet.
const CHARGE_PER_PACKET: usize = 2304;
const SEND_TIMEOUT: Duration = Duration::from_millis(100);

/// Never connected, and never fragmenting: only then does Linux use the IPv4 identifications that the
/// ICRC was computed for.
pub struct UdpPort {
    socket: UdpSocket,
    state: UdpSocketState,
    buffer: Vec<u8>,
    is_failing: bool,
    has_dscp: bool,
}

impl UdpPort {
    /// `[::]` takes IPv4 too whatever the host's default is, and IPv4 alone on a host without IPv6.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        if address.ip() != Ipv6Addr::UNSPECIFIED {
            return Self::around(UdpSocket::bind(address)?);
        }
        match socket_with(AddressFamily::INET6, SocketType::DGRAM, SocketFlags::CLOEXEC, None) {
            Ok(socket) => {
                set_ipv6_v6only(&socket, false)?;
                rustix::net::bind(&socket, &address)?;
                Self::around(socket.into())
            }
            Err(_) => Self::bind((Ipv4Addr::UNSPECIFIED, address.port()).into()),
        }
    }

    /// The same socket, for another thread to read.
    pub fn try_clone(&self) -> io::Result<Self> {
        Self::around(self.socket.try_clone()?)
    }

    fn around(socket: UdpSocket) -> io::Result<Self> {
        let state = UdpSocketState::new((&socket).into())?;
        if set_socket_recv_buffer_size_force(&socket, SOCKET_BUFFER_LEN).is_err() {
            state.set_recv_buffer_size((&socket).into(), SOCKET_BUFFER_LEN)?;
        }
        state.set_send_buffer_size((&socket).into(), SOCKET_BUFFER_LEN)?;
        Ok(Self {
            socket,
            state,
            buffer: vec![0; BATCH_SIZE * RECEIVE_LEN],
            is_failing: false,
            has_dscp: false,
        })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// Marks what this port sends over IPv4, which then leaves from the address that it is bound to.
    pub fn set_dscp(&mut self, dscp: u8) -> io::Result<()> {
        set_ip_tos(&self.socket, dscp << 2)?;
        self.has_dscp = dscp != 0;
        Ok(())
    }

    /// How many small packets can wait to be received.
    pub fn room(&self) -> u32 {
        self.state
            .recv_buffer_size((&self.socket).into())
            .map_or(0, |bytes| (bytes / CHARGE_PER_PACKET) as u32)
    }

    /// Has the kernel stop telling each packet's destination and traffic class, which costs a tenth of receiving it.
    /// It holds for every clone made so far.
    pub fn omit_destinations(&self) {
        // A socket has only the options of its own family.
        _ = setsockopt(&self.socket, sockopt::Ipv4PacketInfo, &false);
        _ = setsockopt(&self.socket, sockopt::IpRecvTos, &false);
        _ = setsockopt(&self.socket, sockopt::Ipv6RecvPacketInfo, &false);
        _ = setsockopt(&self.socket, sockopt::Ipv6RecvTClass, &false);
    }

    /// Visits what one system call yields, with the kernel's arrival time. Returns whether there was any.
    pub fn receive(&mut self, mut visit: impl FnMut(Timestamp, SocketAddr, Train<'_>)) -> io::Result<bool> {
        self.receive_addressed(|time, from, _, train| visit(time, from, train))
    }

    /// The same with the address of this host that each train was sent to.
    #[inline]
    pub fn receive_addressed(
        &mut self,
        mut visit: impl FnMut(Timestamp, SocketAddr, Option<IpAddr>, Train<'_>),
    ) -> io::Result<bool> {
        let mut chunks = self.buffer.chunks_mut(RECEIVE_LEN);
        let mut buffers: [_; BATCH_SIZE] =
            std::array::from_fn(|_| IoSliceMut::new(chunks.next().unwrap_or_default()));
        let mut metas = [RecvMeta::default(); BATCH_SIZE];
        let count = match self.state.recv((&self.socket).into(), &mut buffers, &mut metas) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            result => result?,
        };
        for (meta, buffer) in metas.iter().zip(&buffers).take(count) {
            let time = meta.timestamp.map_or_else(Timestamp::now, |time| Timestamp(time.as_nanos() as u64));
            let from = SocketAddr::new(meta.addr.ip().to_canonical(), meta.addr.port());
            visit(time, from, meta.dst_ip, Train { bytes: &buffer[..meta.len], packet_len: meta.stride });
        }
        Ok(count > 0)
    }

    /// Sends and clears the batch, and returns how many of its packets could not be sent.
    pub fn send(&mut self, destination: SocketAddr, batch: &mut PacketBatch) -> u64 {
        self.send_from(None, destination, batch)
    }

    /// The same from one of this host's addresses, where the route might choose another.
    pub fn send_from(
        &mut self,
        source: Option<IpAddr>,
        destination: SocketAddr,
        batch: &mut PacketBatch,
    ) -> u64 {
        let mut failed = 0;
        for train in batch.trains() {
            let result = self.send_train(source, destination, train);
            if let Err(error) = &result {
                failed += train.packets().count() as u64;
                if !self.is_failing {
                    tracing::warn!("cannot send to {destination}: {error}");
                }
            }
            self.is_failing = result.is_err();
        }
        batch.clear();
        self.prepare(batch);
        failed
    }

    /// Limits a batch's trains to what this socket can send at once.
    pub fn prepare(&self, batch: &mut PacketBatch) {
        batch.set_max_train(self.state.max_gso_segments());
    }

    fn send_train(
        &self,
        src_ip: Option<IpAddr>,
        destination: SocketAddr,
        train: Train<'_>,
    ) -> io::Result<()> {
        let segment_size = Some(train.packet_len).filter(|len| *len < train.bytes.len());
        let transmit = Transmit { destination, ecn: None, contents: train.bytes, segment_size, src_ip };
        match self.try_send(&transmit) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                wait(&mut [PollFd::new(&self.socket, PollFlags::OUT)], SEND_TIMEOUT);
                self.try_send(&transmit)
            }
            result => result,
        }
    }

    fn try_send(&self, transmit: &Transmit<'_>) -> io::Result<()> {
        // The library gives each packet a traffic class of its own, which overrides the socket's.
        if self.has_dscp {
            setsockopt(&self.socket, sockopt::UdpGsoSegment, &(transmit.segment_size.unwrap_or(0) as i32))?;
            match self.socket.send_to(transmit.contents, transmit.destination) {
                // The device may lack offload, which the library learns only by failing itself.
                Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::IO | Errno::INVAL)) => {}
                result => return result.map(drop),
            }
        }
        self.state.try_send((&self.socket).into(), transmit)
    }

    /// What the kernel has dropped for want of room in this socket. A train counts as one.
    pub fn kernel_drops(&self) -> Option<u64> {
        let inode = rustix::fs::fstat(&self.socket).ok()?.st_ino.to_string();
        let table = if self.address().ok()?.is_ipv4() { "/proc/net/udp" } else { "/proc/net/udp6" };
        std::fs::read_to_string(table).ok()?.lines().find_map(|line| {
            let mut columns = line.split_whitespace();
            (columns.nth(9)? == inode).then(|| columns.last()?.parse().ok())?
        })
    }
}

/// Returns when one of the ports has packets, a signal arrives, or the time is up.
pub fn wait_readable<'a>(ports: impl IntoIterator<Item = &'a (impl AsFd + 'a)>, timeout: Duration) {
    wait(&mut Vec::from_iter(ports.into_iter().map(|port| PollFd::new(port, PollFlags::IN))), timeout);
}

impl AsFd for UdpPort {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn wait(sockets: &mut [PollFd<'_>], timeout: Duration) {
    // An interrupted wait is only a short one: the caller tries its sockets either way.
    let _ = poll(sockets, Timespec::try_from(timeout).ok().as_ref());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_arrives_as_the_same_packets_and_an_overflow_is_counted() {
        let bind = || UdpPort::bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let (mut sender, mut receiver, mut batch) = (bind(), bind(), PacketBatch::default());
        let destination = receiver.address().unwrap();
        sender.prepare(&mut batch);
        let sent: Vec<Vec<u8>> =
            (0..200_u8).map(|number| vec![number; 100 + usize::from(number / 90)]).collect();
        sent.iter().for_each(|packet| batch.push(packet.len()).copy_from_slice(packet));
        assert_eq!(sender.send(destination, &mut batch), 0);

        let mut received = Vec::new();
        for _ in 0..200 {
            if received.len() < sent.len() {
                wait_readable([&receiver], Duration::from_millis(50));
                receiver.receive(|_, _, train| received.extend(train.packets().map(<[u8]>::to_vec))).unwrap();
            }
        }
        assert_eq!(received, sent);

        assert_eq!(receiver.kernel_drops(), Some(0));
        for _ in 0..1500 {
            batch.push(60_000);
            sender.send(destination, &mut batch);
        }
        assert!(receiver.kernel_drops() > Some(0));
    }
}

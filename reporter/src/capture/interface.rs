//! The frames of a network interface, such as a mirror port.

use std::io::{self, IoSliceMut};
use std::os::fd::{AsRawFd, OwnedFd};

use hopscope_model::Timestamp;
use hopscope_wire::frame::{ETHERNET_LEN, Link};
use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{
    AddressFamily, ControlMessageOwned, LinkAddr, MsgFlags, SockFlag, SockType, recvmsg, setsockopt, socket,
    sockopt,
};

use super::Frame;
use crate::socket_options;

/// Holds the most that the kernel joins into one frame.
const SNAP_LEN: usize = 65 << 10;
const SOCKET_BUFFER_LEN: usize = 32 << 20;
const FRAMES_PER_CALL: usize = 64;
/// Room to put back the VLAN tag that the kernel takes out.
const HEADROOM: usize = 4;

pub struct Interface {
    socket: OwnedFd,
    buffer: Vec<u8>,
    control: Vec<u8>,
    frames_read: u64,
    drops: u64,
}

impl Interface {
    /// The interface is promiscuous until this is dropped. The error says what to do about it.
    pub fn open(name: &str) -> Result<Self, String> {
        let index =
            nix::net::if_::if_nametoindex(name).map_err(|_| "there is no such interface".to_owned())?;
        Self::open_index(index as i32).map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => "reading an interface needs root or CAP_NET_RAW".to_owned(),
            _ => error.to_string(),
        })
    }

    fn open_index(index: i32) -> io::Result<Self> {
        let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
        let socket = socket(AddressFamily::Packet, SockType::Raw, flags, None)?;
        setsockopt(&socket, sockopt::ReceiveTimestampns, &true)?;
        // Without CAP_NET_ADMIN, the kernel grants up to `net.core.rmem_max`.
        setsockopt(&socket, sockopt::RcvBufForce, &SOCKET_BUFFER_LEN)
            .or_else(|_| setsockopt(&socket, sockopt::RcvBuf, &SOCKET_BUFFER_LEN))?;
        socket_options::set(&socket, libc::SOL_PACKET, libc::PACKET_AUXDATA, &1_i32.to_ne_bytes())?;
        let membership =
            [&index.to_ne_bytes()[..], &(libc::PACKET_MR_PROMISC as u16).to_ne_bytes(), &[0; 10]].concat();
        socket_options::set(&socket, libc::SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, &membership)?;
        socket_options::bind_to_interface(&socket, index)?;
        Ok(Self {
            socket,
            buffer: vec![0; HEADROOM + SNAP_LEN],
            control: vec![0; 128],
            frames_read: 0,
            drops: 0,
        })
    }

    /// Visits some waiting frames, each with whether it is addressed to this host. Returns whether there were any.
    pub fn receive(&mut self, mut visit: impl FnMut(Frame<'_>, bool)) -> io::Result<bool> {
        for count in 0..FRAMES_PER_CALL {
            let mut packet = [IoSliceMut::new(&mut self.buffer[HEADROOM..])];
            let socket = self.socket.as_raw_fd();
            let message =
                match recvmsg::<LinkAddr>(socket, &mut packet, Some(&mut self.control), MsgFlags::empty()) {
                    // A link that is down may come up again.
                    Err(Errno::EAGAIN | Errno::EINTR | Errno::ENETDOWN) => return Ok(count > 0),
                    message => message?,
                };
            let (mut time, mut vlan) = (None, 0);
            for control in message.cmsgs().into_iter().flatten() {
                match control {
                    ControlMessageOwned::ScmTimestampns(arrival) => {
                        time = Some(Timestamp(std::time::Duration::from(arrival).as_nanos() as u64));
                    }
                    ControlMessageOwned::Unknown(auxiliary) => vlan = vlan_of(&auxiliary.data_bytes),
                    _ => {}
                }
            }
            let (len, Some(link)) = (message.bytes, message.address) else { continue };
            // Loopback shows each frame twice.
            if link.hatype() == libc::ARPHRD_LOOPBACK && link.pkttype() == libc::PACKET_OUTGOING {
                continue;
            }
            let (kind, start) = match link.hatype() {
                libc::ARPHRD_ETHER | libc::ARPHRD_LOOPBACK => {
                    self.buffer.copy_within(HEADROOM..HEADROOM + ETHERNET_LEN - 2, 0);
                    self.buffer[ETHERNET_LEN - 2..][..HEADROOM]
                        .copy_from_slice([[0x81, 0], vlan.to_be_bytes()].as_flattened());
                    (Link::Ethernet, 0)
                }
                // Such as tun and WireGuard.
                _ => (Link::Ip, HEADROOM),
            };
            self.frames_read += 1;
            let (time, bytes) = (time.unwrap_or_else(Timestamp::now), &self.buffer[start..HEADROOM + len]);
            let frame = Frame::plain(self.frames_read, time, kind, bytes);
            visit(frame, link.pkttype() == libc::PACKET_HOST);
        }
        Ok(true)
    }

    /// What the kernel has dropped for want of room in this socket, telemetry or not.
    pub fn kernel_drops(&mut self) -> u64 {
        self.drops += u64::from(socket_options::take_packet_drops(&self.socket).unwrap_or(0));
        self.drops
    }
}

/// The outermost tag, which the kernel takes out of a frame. Zero stands for none.
fn vlan_of(auxiliary: &[u8]) -> u16 {
    let tag = auxiliary.get(std::mem::offset_of!(libc::tpacket_auxdata, tp_vlan_tci)..);
    tag.and_then(<[u8]>::first_chunk).map_or(0, |tag| u16::from_ne_bytes(*tag))
}

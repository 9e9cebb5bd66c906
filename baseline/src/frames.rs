//! Timed Ethernet frames in memory, laid out as the kernel's replay reads them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddrV4};

use bytemuck::{bytes_of, pod_read_unaligned};
use hopscope_model::Timestamp;
use hopscope_wire::frame::{UDP, UDP_LEN, udp_frame_headers, udp_header};

use crate::shared::FrameHeader;

/// The kernel's test buffer is one page, less its own head and tail.
pub const MAX_FRAME_LEN: usize = 3072;
const HEADER_LEN: usize = size_of::<FrameHeader>();

#[derive(Default)]
pub struct Frames {
    bytes: Vec<u8>,
    count: usize,
}

impl Frames {
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.count = 0;
    }

    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The frames, each with a header as long as a capture file's.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Adds a datagram from `sender` to `port`, unless its frame would be over [`MAX_FRAME_LEN`].
    pub fn push(&mut self, time: Timestamp, sender: IpAddr, port: u16, payload: &[u8]) -> bool {
        if payload.len() > MAX_FRAME_LEN {
            return false;
        }
        match sender {
            IpAddr::V4(sender) => {
                let ends = (SocketAddrV4::new(sender, port), SocketAddrV4::new(Ipv4Addr::LOCALHOST, port));
                self.push_parts(time, &[&udp_frame_headers(ends.0, ends.1, 0, payload.len()), payload])
            }
            IpAddr::V6(sender) => {
                let [high, low] = ((UDP_LEN + payload.len()) as u16).to_be_bytes();
                let (from, to) = (sender.octets(), Ipv6Addr::LOCALHOST.octets());
                let (front, udp) =
                    ([0x86, 0xdd, 0x60, 0, 0, 0, high, low, UDP, 64], udp_header(port, port, payload.len()));
                self.push_parts(time, &[&[0; 12], &front, &from, &to, &udp, payload])
            }
        }
    }

    fn push_parts(&mut self, time: Timestamp, parts: &[&[u8]]) -> bool {
        let len: usize = parts.iter().map(|part| part.len()).sum();
        if len > MAX_FRAME_LEN {
            return false;
        }
        self.bytes.extend_from_slice(bytes_of(&FrameHeader { time: time.0, len: len as u64 }));
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
        self.count += 1;
        true
    }

    #[inline]
    pub fn iter(&self) -> FrameIter<'_> {
        FrameIter(&self.bytes)
    }
}

/// The bytes of the frames that are left.
pub struct FrameIter<'a>(pub(crate) &'a [u8]);

impl<'a> Iterator for FrameIter<'a> {
    type Item = (Timestamp, &'a [u8]);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let FrameHeader { time, len } = pod_read_unaligned(self.0.split_off(..HEADER_LEN)?);
        let padded = self.0.split_off(..(len as usize).next_multiple_of(8))?;
        // Each header says where the next lies, so the processor cannot run ahead by itself.
        (0..6).for_each(|line| hopscope_model::prefetch(self.0.as_ptr().wrapping_add(2048 + 64 * line)));
        Some((Timestamp(time), &padded[..len as usize]))
    }
}

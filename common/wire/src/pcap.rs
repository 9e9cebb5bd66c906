//! Writes classic little-endian pcap: Ethernet frames with nanosecond times.

use std::net::SocketAddrV4;

use hopscope_model::Timestamp;

use crate::frame::{UDP_FRAME_HEADERS_LEN, udp_frame_headers};

pub fn append_file_header(file: &mut Vec<u8>) {
    const NANOSECOND_MAGIC: u32 = 0xa1b2_3c4d;
    const VERSION_2_4: u32 = 0x0004_0002;
    const SNAP_LEN: u32 = 0x4_0000;
    const ETHERNET: u32 = 1;
    file.extend(
        [NANOSECOND_MAGIC, VERSION_2_4, 0, 0, SNAP_LEN, ETHERNET].map(u32::to_le_bytes).as_flattened(),
    );
}

pub fn append_udp_frame(
    file: &mut Vec<u8>,
    time: Timestamp,
    (src, dst): (SocketAddrV4, SocketAddrV4),
    ip_id: u16,
    payload: &[u8],
) {
    let len = (UDP_FRAME_HEADERS_LEN + payload.len()) as u32;
    let (seconds, nanos) = ((time.0 / 1_000_000_000) as u32, (time.0 % 1_000_000_000) as u32);
    file.extend([seconds, nanos, len, len].map(u32::to_le_bytes).as_flattened());
    file.extend(udp_frame_headers(src, dst, ip_id, payload.len()));
    file.extend(payload);
}

//! Packets built from the specifications, word by word.

pub const NODE: u16 = 0x8000;
pub const PORTS: u16 = 0x4000;
pub const LATENCY: u16 = 0x2000;
pub const QUEUE: u16 = 0x1000;
pub const TIMES: u16 = 0x0c00;
pub const BIT_6: u16 = 0x0200;
pub const UTILIZATION: u16 = 0x0100;
pub const UNKNOWN: u32 = u32::MAX;
pub const REPORT_PORT: u16 = 54321;

pub fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

/// `hops` are source first.
fn stack(hops: &[&[u32]]) -> Vec<u32> {
    hops.iter().rev().flat_map(|hop| hop.iter().copied()).collect()
}

pub fn int_0_5(bitmap: u16, hops: &[&[u32]], original_port: u32) -> Vec<u8> {
    let (stack, tail) = (stack(hops), 17 << 24 | original_port << 8);
    let headers =
        [1 << 24 | (stack.len() as u32 + 4) << 8, bitmap.count_ones() << 16, u32::from(bitmap) << 16];
    words(&[&headers, &stack[..], &[tail]].concat())
}

pub fn int_1_0(bitmap: u16, hops: &[&[u32]]) -> Vec<u8> {
    int_1_0_stating(hops[0].len() as u32, bitmap, hops)
}

pub fn int_1_0_stating(hop_words: u32, bitmap: u16, hops: &[&[u32]]) -> Vec<u8> {
    let stack = stack(hops);
    let headers =
        [1 << 24 | (stack.len() as u32 + 3) << 8, 1 << 28 | hop_words << 8, u32::from(bitmap) << 16];
    words(&[&headers, &stack[..]].concat())
}

pub fn int_2(bitmap: u16, hops: &[&[u32]]) -> Vec<u8> {
    let (stack, hop_words) = (stack(hops), hops[0].len() as u32);
    let headers =
        [1 << 28 | (stack.len() as u32 + 3) << 16, 2 << 28 | hop_words << 8, u32::from(bitmap) << 16, 0];
    words(&[&headers, &stack[..]].concat())
}

pub fn udp(src_port: u16, dst_port: u16, payload: &[u8]) -> Vec<u8> {
    [&words(&[u32::from(src_port) << 16 | u32::from(dst_port), (8 + payload.len() as u32) << 16]), payload]
        .concat()
}

/// From 10.0.0.1 to 10.0.0.2, with a checksum of zero.
pub fn ipv4(protocol: u32, payload: &[u8]) -> Vec<u8> {
    [
        &words(&[0x4500_0014 + payload.len() as u32, 0, 64 << 24 | protocol << 16, 0x0a00_0001, 0x0a00_0002]),
        payload,
    ]
    .concat()
}

/// From 2001:db8::1 to 2001:db8::2.
pub fn ipv6(next: u32, payload: &[u8]) -> Vec<u8> {
    let header =
        [6 << 28, (payload.len() as u32) << 16 | next << 8 | 64, 0x2001_0db8, 0, 0, 1, 0x2001_0db8, 0, 0, 2];
    [&words(&header), payload].concat()
}

pub fn ethernet(vlans: &[u32], packet: &[u8]) -> Vec<u8> {
    let tags: Vec<_> = vlans.iter().map(|vlan| 0x8100 << 16 | vlan).collect();
    let ether_type: &[u8] = if packet[0] >> 4 == 6 { &[0x86, 0xdd] } else { &[8, 0] };
    [&[0xff; 6], &[2; 6][..], &words(&tags), ether_type, packet].concat()
}

/// A frame of the flow `udp 10.0.0.1:src_port > 10.0.0.2:80`.
pub fn carrying(src_port: u16, telemetry: &[u8]) -> Vec<u8> {
    ethernet(&[], &ipv4(17, &udp(src_port, 80, telemetry)))
}

pub fn report_1_0(packet: &[u8]) -> Vec<u8> {
    [&words(&[0x1400_0040, 9, 0, 0]), packet].concat()
}

/// One of the reports that follow the group header of Report 2.0.
pub fn part_2_0(flags: u32, metadata_bits: u32, metadata: &[u32], frame: &[u8]) -> Vec<u8> {
    let len = 2 + metadata.len() + frame.len().div_ceil(4);
    let first = 0x13 << 24 | (len as u32) << 16 | (metadata.len() as u32) << 8 | flags;
    let mut part = [&words(&[first, metadata_bits << 16, 0]), &words(metadata), frame].concat();
    part.resize(4 + 4 * len, 0);
    part
}

pub fn report_2_0(parts: &[Vec<u8>]) -> Vec<u8> {
    [words(&[2 << 28, 9]), parts.concat()].concat()
}

/// The frame in which a report arrives.
pub fn delivered(report: &[u8]) -> Vec<u8> {
    ethernet(&[], &ipv4(17, &udp(1234, REPORT_PORT, report)))
}

//! Writes Telemetry Report 1.0 around INT 1.0 with all eight fields, for simulated switches.

use std::net::SocketAddrV4;

use crate::frame::{ETHERNET_LEN, IPV4_LEN, TCP, UDP_LEN, ethernet_header, ipv4_header, udp_header};

const INT_DSCP: u8 = 0x17;
const HOP_WORDS: usize = 9;

/// What a switch adds to the stack. Times are nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct StackHop {
    pub node_id: u32,
    pub ingress_port: u16,
    pub egress_port: u16,
    pub latency: u32,
    pub queue_id: u8,
    pub queue_occupancy: u32,
    pub ingress_ts: u32,
    pub tx_utilization: u32,
}

/// Where and why the reporting switch dropped the packet.
#[derive(Clone, Copy, Debug)]
pub struct Dropped {
    pub ingress_port: u16,
    pub egress_port: u16,
    pub queue_id: u8,
    pub reason: u8,
}

#[derive(Clone, Copy, Debug)]
pub struct Report<'a> {
    pub node_id: u32,
    pub sequence: u32,
    pub ingress_ts: u32,
    pub src: SocketAddrV4,
    pub dst: SocketAddrV4,
    /// TCP or UDP.
    pub protocol: u8,
    /// Source first. A sink includes its own hop; a switch that dropped the packet does not.
    pub hops: &'a [StackHop],
    pub dropped: Option<Dropped>,
}

impl Report<'_> {
    /// Appends the UDP payload.
    pub fn append_to(&self, out: &mut Vec<u8>) {
        self.append_cut_from(0, out);
    }

    /// The same, for a frame of `frame_len` bytes that the switch cut off after the INT stack.
    /// The frame's IP and UDP lengths still count what was cut off.
    pub fn append_cut_from(&self, frame_len: usize, out: &mut Vec<u8>) {
        let words =
            |out: &mut Vec<u8>, words: &[u32]| words.iter().for_each(|word| out.extend(word.to_be_bytes()));
        let pair = |high: u16, low: u16| u32::from(high) << 16 | u32::from(low);

        // Version 1, the length, then either F, or D with the ports and the drop reason.
        let first = if self.dropped.is_some() { 0x1611_0100 } else { 0x1400_0040 };
        words(out, &[first, self.node_id, self.sequence, self.ingress_ts]);
        if let Some(drop) = self.dropped {
            let reason = u32::from_be_bytes([drop.queue_id, drop.reason, 0, 0]);
            words(out, &[pair(drop.ingress_port, drop.egress_port), reason]);
        }

        let int_words = 3 + HOP_WORDS * self.hops.len();
        let transport_len = if self.protocol == TCP { 20 } else { UDP_LEN };
        let segment_len =
            frame_len.saturating_sub(ETHERNET_LEN + IPV4_LEN).max(transport_len + 4 * int_words);
        let (src, dst) = (*self.src.ip(), *self.dst.ip());
        out.extend(ethernet_header(src, dst));
        out.extend(ipv4_header(src, dst, self.protocol, INT_DSCP << 2, 0, segment_len));
        if self.protocol == TCP {
            words(out, &[pair(self.src.port(), self.dst.port()), 0, 0, 0x5010_ffff, 0]);
        } else {
            out.extend(udp_header(self.src.port(), self.dst.port(), segment_len - UDP_LEN));
        }

        let remaining_hops = 16_usize.saturating_sub(self.hops.len());
        out.extend([1, 0, int_words as u8, 0, 0x10, 0, HOP_WORDS as u8, remaining_hops as u8, 0xff, 0, 0, 0]);
        for hop in self.hops.iter().rev() {
            let fields: [u32; HOP_WORDS] = [
                hop.node_id,
                pair(hop.ingress_port, hop.egress_port),
                hop.latency,
                u32::from(hop.queue_id) << 24 | hop.queue_occupancy.min(0xff_ffff),
                hop.ingress_ts,
                hop.ingress_ts.wrapping_add(hop.latency),
                hop.ingress_port.into(),
                hop.egress_port.into(),
                hop.tx_utilization,
            ];
            out.extend(fields.map(u32::to_be_bytes).as_flattened());
        }
    }
}

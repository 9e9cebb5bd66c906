//! The twins of the structures in `bpf/`, where they are explained.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use bytemuck::{Pod, Zeroable};
use hopscope_detect::MAX_EPISODE_FLOWS;
use hopscope_model::{self as events, LinkKey, PathHop, QueueKey};

pub const COLLECTOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/collector.o"));

const MAX_HOPS: usize = 16;

/// By `enum refusal`, after `ACCEPTED`.
pub const REFUSALS: [&str; 10] = [
    "truncated",
    "unknown_version",
    "bad_length",
    "unsupported_type",
    "not_ip",
    "no_telemetry",
    "bad_stack_length",
    "unknown_layout",
    "too_many_hops",
    "too_long",
];

macro_rules! twins {
    ($($name:ident = $c_name:literal { $($field:ident: $type:ty),* $(,)? })*) => {
        $(
            #[derive(Clone, Copy, Pod, Zeroable, PartialEq, Eq, PartialOrd, Ord, Hash)]
            #[repr(C)]
            pub struct $name { $(pub $field: $type,)* }
        )*

        #[cfg(test)]
        const LAYOUTS: &[(&str, usize, &[(&str, usize)])] =
            &[$(($c_name, size_of::<$name>(), &[$((stringify!($field), std::mem::offset_of!($name, $field)),)*]),)*];
    };
}

twins! {
    Listen = "listen" { address: [u8; 16], mask: [u8; 16], port: u32 }
    Format = "format" { dialect: u32, ns_per_unit: u32 }
    SenderPrefix = "sender_prefix" { len: u32, address: [u8; 16] }
    Settings = "settings" {
        hop_latency: u64, flow_latency: u64, queue_occupancy: u64, queue_congestion: u64, link_utilization: u64,
        congestion_silence: u64, refresh: u64, expiry: u64, congestion_high: u32, congestion_low: u32,
        format: Format, listen: Listen,
        has_sender_formats: u32, is_interval: u32, filters: u32, passes_reports: u32, is_replay: u32,
    }
    Counters = "counters" {
        outcomes: [u64; 16], frames_passed: u64, reports_without_path: u64, latencies_out_of_range: u64,
        flows_untracked: u64, ports_untracked: u64, updates_contended: u64, events_lost: u64,
        latencies_withheld: u64, reports_unread: u64,
    }
    FlowKey = "flow_key" {
        src: [u8; 16], dst: [u8; 16], src_port: u16, dst_port: u16, vlan: u16, protocol: u8, flags: u8,
    }
    Reading = "reading" { reason: u32, value: u32, previous: u32 }
    Step = "step" { node: u32, port: u32 }
    KnownHop = "known_hop" { node: u32, latency: u32 }
    FlowState = "flow_state" {
        last_seen: u64, refreshed: u64, latency: u64, path_len: u16, hole_at: u16, remembered: u32,
        ports: [u16; MAX_HOPS], hops: [KnownHop; 2 * MAX_HOPS], first_seen: u64,
    }
    HopEntry = "hop_entry" { step: Step, previous_step: Step, latency: Reading }
    FlowRecord = "flow_record" {
        kind: u8, path_reason: u8, latency_reason: u8, hop_count: u8, previous_hop_count: u8, is_admitted: u8,
        hole_at: u8, previous_hole_at: u8, time: u64, latency: u64, previous_latency: u64, flow: FlowKey,
        hops: [HopEntry; MAX_HOPS],
    }
    Place = "place" { node: u32, port: u16, queue: u8, kind: u8 }
    PortRecord = "port_record" { kind: u8, unused: [u8; 7], time: u64, place: Place, readings: [Reading; 2] }
    CongestionRecord = "congestion_record" {
        kind: u8, reason: u8, flow_count: u8, unused: u8, peak: u32, time: u64, started: u64, last_seen: u64,
        place: Place, flows: [FlowKey; MAX_EPISODE_FLOWS],
    }
    DropRecord = "drop_record" { kind: u8, code: u8, codes: u8, unused: [u8; 5], time: u64, place: Place, flow: FlowKey }
    ClockRecord = "clock_record" {
        kind: u8, has_latencies: u8, unused: [u8; 6], time: u64, sender: [u8; 16], node: u32, ticks: u32,
    }
    SenderClock = "sender_clock" { ns_per_unit: u32, has_clock: u32, sampled: u64 }
    Question = "question" { time: u64, place: Place, flow: FlowKey }
    FrameHeader = "frame_header" { time: u64, len: u64 }
    FeedCursor = "feed_cursor" { at: u32, end: u32, collects: u32, unused: u32 }
}

/// Reads a structure that may be cut short, or followed by more.
#[inline]
pub fn read<T: Pod>(bytes: &[u8]) -> T {
    let (mut value, len) = (T::zeroed(), bytes.len().min(size_of::<T>()));
    bytemuck::bytes_of_mut(&mut value)[..len].copy_from_slice(&bytes[..len]);
    value
}

pub fn mapped(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    }
}

impl From<SocketAddr> for Listen {
    /// As for a socket, `0.0.0.0` is any IPv4 address, and `::` any address.
    fn from(listen: SocketAddr) -> Self {
        let mask = match listen.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => u128::MAX << 32,
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => 0,
            _ => u128::MAX,
        };
        Self { address: mapped(listen.ip()), mask: mask.to_be_bytes(), port: listen.port().to_be().into() }
    }
}

impl From<FlowKey> for events::FlowKey {
    #[inline]
    fn from(key: FlowKey) -> Self {
        // `enum flow_flag`.
        const IS_IPV6: u8 = 1;
        const HAS_QP: u8 = 2;
        let FlowKey { src, dst, src_port, dst_port, vlan, protocol, flags } = key;
        let (protocol, dst_port, qp) = match flags & HAS_QP {
            0 => (protocol, dst_port, 0),
            _ => (17, events::ROCE_PORT, u32::from(protocol) << 16 | u32::from(dst_port)),
        };
        let v4 = |[a, b, c, d, ..]: [u8; 16]| Ipv4Addr::new(a, b, c, d);
        match flags & IS_IPV6 {
            0 => Self::v4(v4(src), v4(dst), protocol, src_port, dst_port),
            _ => Self::v6(src.into(), dst.into(), protocol, src_port, dst_port),
        }
        .with_vlan(vlan)
        .with_qp(qp)
    }
}

impl Step {
    pub fn path_hop(self) -> PathHop {
        PathHop::new(self.node, Some(self.port as u16), None)
    }
}

impl Place {
    pub fn link(self) -> LinkKey {
        LinkKey::new(self.node, Some(self.port))
    }

    pub fn queue_key(self) -> QueueKey {
        self.link().queue(self.queue)
    }
}

#[cfg(test)]
mod tests {
    use libbpf_rs::btf::types::{Enum, MemberAttr, Struct};
    use libbpf_rs::{Btf, HasSize};

    use super::*;

    #[test]
    fn the_twins_are_laid_out_as_the_compiled_c_is() {
        let types = Btf::from_path(concat!(env!("OUT_DIR"), "/collector.o")).unwrap();
        for (name, size, fields) in LAYOUTS {
            let original = types.type_by_kind::<Struct>().find(|found| found.name() == Some(name.as_ref()));
            let original = original.unwrap_or_else(|| panic!("the C has no struct {name}"));
            let members: Vec<_> = original
                .iter()
                .map(|member| match member.attr {
                    MemberAttr::Normal { offset } | MemberAttr::BitField { offset, .. } => {
                        (member.name.unwrap().to_str().unwrap(), offset as usize / 8)
                    }
                })
                .collect();
            assert_eq!((original.size(), &members[..]), (*size, *fields), "struct {name}");
        }
        let refusals = types.type_by_name::<Enum>("refusal").unwrap();
        let names: Vec<_> = refusals
            .iter()
            .skip(1)
            .map(|value| value.name.unwrap().to_string_lossy().to_lowercase())
            .collect();
        assert_eq!(names, REFUSALS);
    }
}

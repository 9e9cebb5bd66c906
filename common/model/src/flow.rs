//! The identity of a flow.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::path_column::{PathColumn, Switch};
use crate::path_set::MemberJson;
use crate::{Path, PathHop, Timestamp, hole_at, ordered_part};

/// A 5-tuple, with the VLAN and VNI where present so that tenants do not merge, and RoCEv2's queue pair.
// Held as whole words, which makes building, hashing and comparing one a few instructions.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(into = "FlowJson", try_from = "FlowJson")]
#[schemars(rename = "Flow")]
pub struct FlowKey {
    /// IPv4 uses the first word alone.
    addresses: [u64; 4],
    /// Source port, destination port, VLAN, protocol, family.
    transport: u64,
    /// The queue pair in the top 24 bits, and below it the VNI plus one. Each is zero if there is none.
    overlay: u64,
}

const IPV6: u64 = 1;
const QP_SHIFT: u32 = 40;
const VNI_BITS: u64 = (1 << QP_SHIFT) - 1;

/// RoCEv2's UDP port.
pub const ROCE_PORT: u16 = 4791;
/// The highest number of a queue pair.
pub const MAX_QP: u32 = 0xff_ffff;

#[inline]
fn transport(protocol: u8, src_port: u16, dst_port: u16) -> u64 {
    u64::from(src_port) << 48 | u64::from(dst_port) << 32 | u64::from(protocol) << 8
}

impl FlowKey {
    #[inline]
    pub fn v4(src: Ipv4Addr, dst: Ipv4Addr, protocol: u8, src_port: u16, dst_port: u16) -> Self {
        let pair = u64::from(src.to_bits()) << 32 | u64::from(dst.to_bits());
        Self { addresses: [pair, 0, 0, 0], transport: transport(protocol, src_port, dst_port), overlay: 0 }
    }

    #[inline]
    pub fn v6(src: Ipv6Addr, dst: Ipv6Addr, protocol: u8, src_port: u16, dst_port: u16) -> Self {
        let (src, dst) = (src.to_bits(), dst.to_bits());
        Self {
            addresses: [(src >> 64) as u64, src as u64, (dst >> 64) as u64, dst as u64],
            transport: transport(protocol, src_port, dst_port) | IPV6,
            overlay: 0,
        }
    }

    /// `None` when the addresses are of different families.
    pub fn new(src: IpAddr, dst: IpAddr, protocol: u8, src_port: u16, dst_port: u16) -> Option<Self> {
        match (src, dst) {
            (IpAddr::V4(src), IpAddr::V4(dst)) => Some(Self::v4(src, dst, protocol, src_port, dst_port)),
            (IpAddr::V6(src), IpAddr::V6(dst)) => Some(Self::v6(src, dst, protocol, src_port, dst_port)),
            _ => None,
        }
    }

    /// The same addresses and tenant with another protocol and ports.
    #[inline]
    pub fn with_transport(mut self, protocol: u8, src_port: u16, dst_port: u16) -> Self {
        self.transport = self.transport & 0xffff_00ff | transport(protocol, src_port, dst_port);
        self
    }

    /// VLAN 0 only carries a priority, and so means no VLAN.
    #[inline]
    pub fn with_vlan(mut self, vlan: u16) -> Self {
        self.transport = self.transport & !0xffff_0000 | u64::from(vlan & 0xfff) << 16;
        self
    }

    #[inline]
    pub fn with_vni(mut self, vni: Option<u32>) -> Self {
        self.overlay = self.overlay & !VNI_BITS | vni.map_or(0, |vni| u64::from(vni) + 1);
        self
    }

    /// RoCEv2 has no queue pair 0, so that means none. A flow that is not RoCEv2 gets none.
    #[inline]
    pub fn with_qp(mut self, qp: u32) -> Self {
        self.overlay = self.overlay & VNI_BITS | if self.is_roce() { u64::from(qp) << QP_SHIFT } else { 0 };
        self
    }

    /// The same for all of a queue pair's flows, since a sender may vary its source port to spread its packets.
    #[inline]
    pub fn queue_pair(self) -> Self {
        if self.qp().is_some() { self.with_transport(self.protocol(), 0, self.dst_port()) } else { self }
    }

    #[inline]
    pub fn is_roce(&self) -> bool {
        (self.dst_port(), self.protocol()) == (ROCE_PORT, 17)
    }

    /// The addresses, the transport and the overlay, as an event's ID is made from them.
    #[inline]
    pub(crate) fn words(&self) -> ([u64; 4], u64, u64) {
        (self.addresses, self.transport, self.overlay)
    }

    /// The words that every flow needs, and those that are zero for IPv4 with no VNI or queue pair.
    #[inline(always)]
    pub(crate) fn split(&self) -> ([u64; 2], [u64; 4]) {
        let [first, second, third, fourth] = self.addresses;
        ([first, self.transport], [second, third, fourth, self.overlay])
    }

    #[inline]
    pub(crate) fn join([first, transport]: [u64; 2], [second, third, fourth, overlay]: [u64; 4]) -> Self {
        Self { addresses: [first, second, third, fourth], transport, overlay }
    }

    #[inline]
    pub fn is_ipv6(&self) -> bool {
        self.transport & IPV6 != 0
    }

    #[inline]
    pub fn src_ip(&self) -> IpAddr {
        self.address(0, 32)
    }

    #[inline]
    pub fn dst_ip(&self) -> IpAddr {
        self.address(2, 0)
    }

    #[inline]
    fn address(&self, ipv6_word: usize, ipv4_shift: u32) -> IpAddr {
        if self.is_ipv6() {
            let bits =
                u128::from(self.addresses[ipv6_word]) << 64 | u128::from(self.addresses[ipv6_word + 1]);
            Ipv6Addr::from_bits(bits).into()
        } else {
            Ipv4Addr::from_bits((self.addresses[0] >> ipv4_shift) as u32).into()
        }
    }

    #[inline]
    pub fn protocol(&self) -> u8 {
        (self.transport >> 8) as u8
    }

    #[inline]
    pub fn src_port(&self) -> u16 {
        (self.transport >> 48) as u16
    }

    #[inline]
    pub fn dst_port(&self) -> u16 {
        (self.transport >> 32) as u16
    }

    #[inline]
    pub fn vlan(&self) -> Option<u16> {
        Some((self.transport >> 16) as u16).filter(|vlan| *vlan != 0)
    }

    #[inline]
    pub fn vni(&self) -> Option<u32> {
        (self.overlay & VNI_BITS).checked_sub(1).map(|vni| vni as u32)
    }

    /// The destination's queue pair.
    #[inline]
    pub fn qp(&self) -> Option<u32> {
        Some((self.overlay >> QP_SHIFT) as u32).filter(|qp| *qp != 0)
    }
}

impl Hash for FlowKey {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let pair = |high: u64, low: u64| u128::from(high) << 64 | u128::from(low);
        state.write_u128(pair(self.addresses[0], self.transport));
        if self.is_ipv6() || self.overlay != 0 {
            state.write_u128(pair(self.addresses[1], self.addresses[2]));
            state.write_u128(pair(self.addresses[3], self.overlay));
        }
    }
}

/// The words that incidents store. Like those of an event's ID, they never change their meaning.
impl From<FlowKey> for [u64; 6] {
    fn from(FlowKey { addresses: [a, b, c, d], transport, overlay }: FlowKey) -> Self {
        [a, b, c, d, transport, overlay]
    }
}

impl From<[u64; 6]> for FlowKey {
    fn from([a, b, c, d, transport, overlay]: [u64; 6]) -> Self {
        Self { addresses: [a, b, c, d], transport, overlay }
    }
}

/// `udp 192.0.2.1:4000 > 192.0.2.9:80 vlan 42`. Kafka keys and InfluxDB fields hold this text.
impl fmt::Display for FlowKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.protocol() {
            6 => f.write_str("tcp")?,
            17 => f.write_str("udp")?,
            other => write!(f, "proto{other}")?,
        }
        let src = SocketAddr::new(self.src_ip(), self.src_port());
        write!(f, " {src} > {}", SocketAddr::new(self.dst_ip(), self.dst_port()))?;
        if let Some(vlan) = self.vlan() {
            write!(f, " vlan {vlan}")?;
        }
        if let Some(vni) = self.vni() {
            write!(f, " vni {vni}")?;
        }
        self.qp().map_or(Ok(()), |qp| write!(f, " qp {qp}"))
    }
}

impl fmt::Debug for FlowKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct FlowJson {
    /// The source address.
    src_ip: IpAddr,
    /// The destination address.
    dst_ip: IpAddr,
    /// The IP protocol number.
    protocol: u8,
    /// The source port.
    src_port: u16,
    /// The destination port.
    dst_port: u16,
    /// The outermost VLAN.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 4095))]
    vlan: Option<u16>,
    /// The VNI of its tunnel.
    #[serde(skip_serializing_if = "Option::is_none")]
    vni: Option<u32>,
    /// The destination queue pair of RoCEv2, if the reports reach the header that names it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MAX_QP))]
    qp: Option<u32>,
}

impl From<FlowKey> for FlowJson {
    #[inline]
    fn from(flow: FlowKey) -> Self {
        Self {
            src_ip: flow.src_ip(),
            dst_ip: flow.dst_ip(),
            protocol: flow.protocol(),
            src_port: flow.src_port(),
            dst_port: flow.dst_port(),
            vlan: flow.vlan(),
            vni: flow.vni(),
            qp: flow.qp(),
        }
    }
}

impl TryFrom<FlowJson> for FlowKey {
    type Error = &'static str;
    fn try_from(json: FlowJson) -> Result<Self, Self::Error> {
        let flow = Self::new(json.src_ip, json.dst_ip, json.protocol, json.src_port, json.dst_port);
        let flow = flow.ok_or("a flow's addresses are of two families")?;
        let flow = flow.with_vlan(json.vlan.unwrap_or(0)).with_vni(json.vni).with_qp(json.qp.unwrap_or(0));
        if flow.qp() == json.qp {
            Ok(flow)
        } else {
            Err("a qp is 1 to 16777215, and only UDP to port 4791 has one")
        }
    }
}

/// A flow as the collector last exported it.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(rename = "LiveFlow", with = "FlowSummaryJson")]
pub struct FlowSummary {
    pub flow: FlowKey,
    pub path: Path,
    pub latency: Option<u64>,
    pub first_seen: Timestamp,
    pub updated: Timestamp,
    pub set_id: Option<crate::SetId>,
    /// It comes up to a second after its ID.
    pub set: Option<std::sync::Arc<crate::PathSet>>,
}

#[derive(Serialize, JsonSchema)]
struct FlowSummaryJson<'a> {
    flow: FlowKey,
    /// Node IDs, source first. Empty if there are several `switches`.
    path: PathColumn<'a, u32>,
    /// For a flow that is known only from samples: where it was sampled, in no order.
    #[serde(skip_serializing_if = "Option::is_none")]
    switches: Option<Vec<Switch>>,
    /// The egress port of each node, or null where it was not reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    egress_ports: Option<PathColumn<'a, Option<u16>>>,
    /// Switches are missing from the path after this many of its hops.
    #[serde(skip_serializing_if = "Option::is_none")]
    hole_at: Option<usize>,
    /// The latency at each node, or null where it was not reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    hop_latencies: Option<PathColumn<'a, Option<u32>>>,
    /// The sum of the hop latencies.
    #[serde(skip_serializing_if = "Option::is_none")]
    latency: Option<u64>,
    first_seen: Timestamp,
    updated: Timestamp,
    /// The ID of the set of paths that it is spread over. `path` and the latencies are then those of one report.
    #[serde(skip_serializing_if = "Option::is_none")]
    path_set: Option<crate::SetId>,
    /// The paths of that set.
    #[serde(skip_serializing_if = "Option::is_none")]
    members: Option<Vec<MemberJson<'a>>>,
    /// The reports on further paths, for which the set had no room.
    #[serde(skip_serializing_if = "Option::is_none")]
    unlisted_reports: Option<u64>,
    // For the schema. `Named` writes them.
    #[serde(flatten)]
    names: crate::FlowNames,
}

impl Serialize for FlowSummary {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { flow, ref path, latency, first_seen, updated, set_id, ref set } = *self;
        let (switches, path) = (Switch::all_of(path), ordered_part(path));
        let json = FlowSummaryJson {
            flow,
            switches,
            path: PathColumn::nodes(path),
            egress_ports: PathColumn::if_known(path, PathHop::egress_port),
            hole_at: hole_at(path),
            hop_latencies: PathColumn::if_known(path, PathHop::latency),
            latency,
            first_seen,
            updated,
            path_set: set_id,
            members: set.as_deref().map(MemberJson::all_of),
            unlisted_reports: set.as_ref().map(|set| set.unlisted).filter(|reports| *reports > 0),
            names: Default::default(),
        };
        json.serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_reads_back_and_tells_flows_apart() {
        let plain = FlowKey::v6("2001:db8::1".parse().unwrap(), "2001:db8::2".parse().unwrap(), 6, 1, 65535);
        let tenant = plain.with_vlan(42).with_vni(Some(0));
        assert_eq!(tenant.to_string(), "tcp [2001:db8::1]:1 > [2001:db8::2]:65535 vlan 42 vni 0");
        assert_eq!(
            tenant.with_transport(1, 0, 0).to_string(),
            "proto1 [2001:db8::1]:0 > [2001:db8::2]:0 vlan 42 vni 0"
        );
        assert_ne!(plain, plain.with_vlan(42));
        assert_ne!(plain, plain.with_vni(Some(0)));
        assert_eq!(plain, plain.with_vlan(0));
    }

    #[test]
    fn only_rocev2_has_a_queue_pair_and_it_leaves_the_vni_alone() {
        let to = |port| FlowKey::v4([10, 0, 0, 1].into(), [10, 0, 0, 2].into(), 17, 9, port);
        let flow = to(ROCE_PORT).with_qp(MAX_QP).with_vni(Some(u32::MAX));
        assert_eq!(flow.to_string(), "udp 10.0.0.1:9 > 10.0.0.2:4791 vni 4294967295 qp 16777215");
        assert_eq!(flow.with_qp(0).with_vni(None), to(ROCE_PORT));
        assert_eq!(to(80).with_qp(7), to(80));
        let json = serde_json::to_string(&flow).unwrap();
        assert_eq!(serde_json::from_str::<FlowKey>(&json).unwrap(), flow);
        for (good, bad) in [("4791", "80"), ("16777215", "16777216")] {
            assert!(serde_json::from_str::<FlowKey>(&json.replace(good, bad)).is_err());
        }
    }
}

//! The identity of a flow.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::path_column::PathColumn;
use crate::{Path, PathHop, Timestamp, hole_at};

/// A 5-tuple, with the VLAN and VNI where present so that tenants do not merge.
// Held as whole words, which makes building, hashing and comparing one a few instructions.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(into = "FlowJson", try_from = "FlowJson")]
#[schemars(rename = "Flow")]
pub struct FlowKey {
    /// IPv4 uses the first word alone.
    addresses: [u64; 4],
    /// Source port, destination port, VLAN, protocol, family.
    transport: u64,
    /// The VNI plus one, or zero.
    overlay: u64,
}

const IPV6: u64 = 1;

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
        self.overlay = vni.map_or(0, |vni| u64::from(vni) + 1);
        self
    }

    /// The addresses, the transport and the overlay, as an event's ID is made from them.
    #[inline]
    pub(crate) fn words(&self) -> ([u64; 4], u64, u64) {
        (self.addresses, self.transport, self.overlay)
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
        self.overlay.checked_sub(1).map(|vni| vni as u32)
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
        self.vni().map_or(Ok(()), |vni| write!(f, " vni {vni}"))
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
        }
    }
}

impl TryFrom<FlowJson> for FlowKey {
    type Error = &'static str;
    fn try_from(json: FlowJson) -> Result<Self, Self::Error> {
        let flow = Self::new(json.src_ip, json.dst_ip, json.protocol, json.src_port, json.dst_port);
        let flow = flow.ok_or("a flow's addresses are of two families")?;
        Ok(flow.with_vlan(json.vlan.unwrap_or(0)).with_vni(json.vni))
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
}

#[derive(Serialize, JsonSchema)]
struct FlowSummaryJson<'a> {
    flow: FlowKey,
    /// Node IDs, source first.
    path: PathColumn<'a, u32>,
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
}

impl Serialize for FlowSummary {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { flow, ref path, latency, first_seen, updated } = *self;
        let json = FlowSummaryJson {
            flow,
            path: PathColumn::nodes(path),
            egress_ports: PathColumn::if_known(path, PathHop::egress_port),
            hole_at: hole_at(path),
            hop_latencies: PathColumn::if_known(path, PathHop::latency),
            latency,
            first_seen,
            updated,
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
}

//! Flows that share a source or a destination.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::FlowKey;

/// What the flows of a group have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Grouping {
    /// They come from one host.
    Source = 0,
    /// They go to one host.
    Destination = 1,
    /// They come from one /24, or one /64 in IPv6.
    SourcePrefix = 2,
    /// They go to one /24, or one /64 in IPv6.
    DestinationPrefix = 3,
}

impl Grouping {
    /// In the order of their stored numbers, which puts hosts before the prefixes that hold them.
    pub const ALL: [Self; 4] = [Self::Source, Self::Destination, Self::SourcePrefix, Self::DestinationPrefix];

    pub fn is_source(self) -> bool {
        matches!(self, Self::Source | Self::SourcePrefix)
    }

    pub fn is_host(self) -> bool {
        matches!(self, Self::Source | Self::Destination)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Group {
    /// What the flows have in common.
    pub by: Grouping,
    /// The host or the prefix, such as `10.0.0.7/32` or `10.0.0.0/24`.
    #[schemars(with = "String")]
    pub prefix: IpNet,
}

impl Group {
    pub fn new(by: Grouping, address: IpAddr) -> Self {
        let len = if address.is_ipv4() { 24 } else { 64 };
        Self {
            by,
            prefix: if by.is_host() { address.into() } else { IpNet::new_assert(address, len).trunc() },
        }
    }

    pub fn has(&self, flow: &FlowKey) -> bool {
        self.prefix.contains(&if self.by.is_source() { flow.src_ip() } else { flow.dst_ip() })
    }

    pub fn includes(&self, other: &Self) -> bool {
        self.by.is_source() == other.by.is_source() && self.prefix.contains(&other.prefix)
    }
}

/// `from 10.0.0.7` or `to 10.0.9.0/24`. InfluxDB's fields hold this text.
impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.by.is_source() { "from " } else { "to " })?;
        if self.by.is_host() { self.prefix.addr().fmt(f) } else { self.prefix.fmt(f) }
    }
}

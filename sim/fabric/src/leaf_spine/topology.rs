//! Leaves with ten hosts each, and a cable from every leaf to every spine.

use std::net::Ipv4Addr;

use crate::truth::CableEnd;

pub const HOSTS_PER_LEAF: u16 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Host(pub u16);

/// One end of a cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    Nic(Host),
    ToHost(Host),
    ToSpine { leaf: u16, spine: u16 },
    ToLeaf { leaf: u16, spine: u16 },
}

#[derive(Clone, Copy, Debug)]
pub struct Topology {
    pub leaves: u16,
    /// At most 64.
    pub spines: u16,
}

pub fn spine_id(spine: u16) -> u32 {
    201 + u32::from(spine)
}

fn leaf_id(leaf: u16) -> u32 {
    101 + u32::from(leaf)
}

impl Host {
    pub fn on(leaf: u16, slot: u16) -> Self {
        Self(leaf * HOSTS_PER_LEAF + slot)
    }

    pub fn leaf(self) -> u16 {
        self.0 / HOSTS_PER_LEAF
    }

    /// 10.leaf.host.guest, counting from 1.
    pub fn address(self, guest: u8) -> Ipv4Addr {
        Ipv4Addr::new(10, self.leaf() as u8 + 1, (self.0 % HOSTS_PER_LEAF) as u8 + 1, guest)
    }
}

impl Port {
    pub fn peer(self) -> Self {
        match self {
            Self::Nic(host) => Self::ToHost(host),
            Self::ToHost(host) => Self::Nic(host),
            Self::ToSpine { leaf, spine } => Self::ToLeaf { leaf, spine },
            Self::ToLeaf { leaf, spine } => Self::ToSpine { leaf, spine },
        }
    }

    /// As it is reported. A host is no node, and has node ID 0.
    pub fn place(self) -> CableEnd {
        let (node_id, index) = match self {
            Self::Nic(_) => (0, 0),
            Self::ToHost(host) => (leaf_id(host.leaf()), host.0 % HOSTS_PER_LEAF),
            Self::ToSpine { leaf, spine } => (leaf_id(leaf), HOSTS_PER_LEAF + spine),
            Self::ToLeaf { leaf, spine } => (spine_id(spine), leaf),
        };
        CableEnd { node_id, egress_port: index + 1 }
    }

    /// Of the host or switch that has it.
    pub fn owner_name(self) -> String {
        match self {
            Self::Nic(host) => format!("host-{}", host.0 + 1),
            Self::ToHost(host) => format!("leaf-{}", host.leaf() + 1),
            Self::ToSpine { leaf, .. } => format!("leaf-{}", leaf + 1),
            Self::ToLeaf { spine, .. } => format!("spine-{}", spine + 1),
        }
    }
}

impl Topology {
    pub fn hosts(self) -> impl Iterator<Item = Host> {
        (0..self.leaves * HOSTS_PER_LEAF).map(Host)
    }

    /// In the order of [`Self::index`].
    pub fn ports(self) -> impl Iterator<Item = Port> {
        let uplinks = move |leaf| (0..self.spines).map(move |spine| Port::ToSpine { leaf, spine });
        let cables = self.hosts().map(Port::Nic).chain((0..self.leaves).flat_map(uplinks));
        cables.flat_map(|port| [port, port.peer()])
    }

    pub fn switch_ports(self) -> impl Iterator<Item = Port> {
        self.ports().filter(|port| !matches!(port, Port::Nic(_)))
    }

    pub fn index(self, port: Port) -> usize {
        let uplink = |leaf, spine| self.leaves * HOSTS_PER_LEAF + leaf * self.spines + spine;
        usize::from(match port {
            Port::Nic(host) => 2 * host.0,
            Port::ToHost(host) => 2 * host.0 + 1,
            Port::ToSpine { leaf, spine } => 2 * uplink(leaf, spine),
            Port::ToLeaf { leaf, spine } => 2 * uplink(leaf, spine) + 1,
        })
    }
}

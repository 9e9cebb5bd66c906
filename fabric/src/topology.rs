//! A fat-tree of four-port switches: four pods of two edge and two aggregation switches, under four cores.

use std::net::Ipv4Addr;

pub const HOSTS: u8 = 16;
pub const SWITCHES: usize = 20;
pub const PORTS: usize = 4 * SWITCHES;
/// Equal-cost routes between two pods.
pub const ROUTE_CHOICES: u8 = 4;
pub const MAX_ROUTE_LEN: usize = 5;

const FIRST_AGGREGATION: u8 = 8;
const FIRST_CORE: u8 = 16;
/// Edge and aggregation switches face down on ports 0 and 1. A core's ports lead to pods 0 to 3.
const FIRST_UPLINK: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Host(pub u8);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Switch(u8);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Port(u8);

/// A packet's way through one switch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Step {
    pub ingress: Port,
    pub egress: Port,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    steps: [Step; MAX_ROUTE_LEN],
    len: u8,
}

impl Host {
    pub fn pod(self) -> u8 {
        self.0 / 4
    }

    /// The edge switch's port toward this host.
    pub fn port(self) -> Port {
        Switch(self.0 / 2).port(self.0 % 2)
    }

    /// A host has a /24 for the guests that it runs: 10.pod.host.guest.
    pub fn address(self, guest: u8) -> Ipv4Addr {
        Ipv4Addr::new(10, self.pod() + 1, self.0 % 4 + 1, guest)
    }
}

impl Switch {
    pub fn index(self) -> usize {
        self.0.into()
    }

    /// Edges count from 101, aggregation switches from 201 and cores from 301.
    pub fn node_id(self) -> u32 {
        u32::from(self.0 / 8 + 1) * 100 + u32::from(self.0 % 8 + 1)
    }

    /// Where its reports come from.
    pub fn address(self) -> Ipv4Addr {
        Ipv4Addr::new(10, 255, self.0 / 8 + 1, self.0 % 8 + 1)
    }

    fn port(self, index: u8) -> Port {
        Port(self.0 * 4 + index)
    }

    fn step(self, ingress: u8, egress: u8) -> Step {
        Step { ingress: self.port(ingress), egress: self.port(egress) }
    }
}

impl Port {
    pub fn index(self) -> usize {
        self.0.into()
    }

    pub fn switch(self) -> Switch {
        Switch(self.0 / 4)
    }

    /// As reported, counting from 1.
    pub fn number(self) -> u16 {
        u16::from(self.0 % 4 + 1)
    }
}

impl Route {
    /// Bit 0 of `choice` picks the aggregation switch, and bit 1 the core above it.
    #[inline]
    pub fn new(src: Host, dst: Host, choice: u8) -> Self {
        let (first, last) = (src.port().switch(), dst.port().switch());
        let (side, core) = (choice & 1, choice >> 1 & 1);
        let aggregation = |host: Host| Switch(FIRST_AGGREGATION + 2 * host.pod() + side);
        let up = first.step(src.0 % 2, FIRST_UPLINK + side);
        let down = last.step(FIRST_UPLINK + side, dst.0 % 2);
        let unused = Step::default();
        if first == last {
            Self { steps: [first.step(src.0 % 2, dst.0 % 2), unused, unused, unused, unused], len: 1 }
        } else if src.pod() == dst.pod() {
            Self { steps: [up, aggregation(src).step(first.0 % 2, last.0 % 2), down, unused, unused], len: 3 }
        } else {
            let steps = [
                up,
                aggregation(src).step(first.0 % 2, FIRST_UPLINK + core),
                Switch(FIRST_CORE + 2 * side + core).step(src.pod(), dst.pod()),
                aggregation(dst).step(FIRST_UPLINK + core, last.0 % 2),
                down,
            ];
            Self { steps, len: 5 }
        }
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps[..usize::from(self.len)]
    }
}

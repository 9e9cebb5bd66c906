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
    pub fn all() -> impl Iterator<Item = Self> {
        (0..SWITCHES as u8).map(Self)
    }

    pub fn name(self) -> String {
        format!("{}-{}", ["edge", "agg", "core"][self.index() / 8], self.0 % 8 + 1)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }

    /// A core is in none.
    pub fn pod(self) -> Option<u8> {
        (self.0 < FIRST_CORE).then_some(self.0 % 8 / 2)
    }

    /// Edges count from 101, aggregation switches from 201 and cores from 301.
    pub fn node_id(self) -> u32 {
        u32::from(self.0 / 8 + 1) * 100 + u32::from(self.0 % 8 + 1)
    }

    fn port(self, index: u8) -> Port {
        Port(self.0 * 4 + index)
    }

    fn step(self, ingress: u8, egress: u8) -> Step {
        Step { ingress: self.port(ingress), egress: self.port(egress) }
    }
}

impl Port {
    pub fn all() -> impl Iterator<Item = Self> {
        (0..PORTS as u8).map(Self)
    }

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

    /// The other end of the cable, unless that is a host.
    pub fn peer(self) -> Option<Self> {
        let (Switch(switch), index) = (self.switch(), self.0 % 4);
        let uplink = index.checked_sub(FIRST_UPLINK);
        let (pod, side) = (switch % 8 / 2, switch % 2);
        Some(match (switch, uplink) {
            (..FIRST_AGGREGATION, None) => return None,
            (..FIRST_AGGREGATION, Some(up)) => Switch(FIRST_AGGREGATION + 2 * pod + up).port(side),
            (FIRST_AGGREGATION..FIRST_CORE, None) => Switch(2 * pod + index).port(FIRST_UPLINK + side),
            (FIRST_AGGREGATION..FIRST_CORE, Some(up)) => Switch(FIRST_CORE + 2 * side + up).port(pod),
            (FIRST_CORE.., _) => {
                let core = switch - FIRST_CORE;
                Switch(FIRST_AGGREGATION + 2 * index + core / 2).port(FIRST_UPLINK + core % 2)
            }
        })
    }

    pub fn name(self) -> String {
        match self.peer() {
            Some(peer) => format!("to {}", peer.switch().name()),
            None => format!("to host-{}", 2 * self.switch().0 + self.0 % 4 + 1),
        }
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

    pub fn leaves_by(&self, port: Port) -> bool {
        self.steps().iter().any(|step| step.egress == port)
    }

    /// In either direction.
    pub fn uses_cable_at(&self, port: Port) -> bool {
        self.steps().iter().any(|step| step.egress == port || step.ingress == port)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_route_follows_the_cables_from_host_to_host() {
        for (src, dst) in (0..HOSTS).flat_map(|src| (0..HOSTS).map(move |dst| (Host(src), Host(dst)))) {
            let mut distinct = HashSet::new();
            for choice in 0..ROUTE_CHOICES {
                let route = Route::new(src, dst, choice);
                let steps = route.steps();
                assert_eq!((steps[0].ingress, steps[steps.len() - 1].egress), (src.port(), dst.port()));
                for pair in steps.windows(2) {
                    assert_eq!(pair[0].egress.peer(), Some(pair[1].ingress));
                    assert_eq!(pair[1].ingress.peer(), Some(pair[0].egress));
                }
                distinct.insert(format!("{steps:?}"));
            }
            let expected = if src.0 / 2 == dst.0 / 2 {
                1
            } else if src.0 / 4 == dst.0 / 4 {
                2
            } else {
                4
            };
            assert_eq!(distinct.len(), expected);
        }
    }

    #[test]
    fn ports_are_named_for_what_they_lead_to() {
        let names = |switch| [0, 1, 2, 3].map(|index| Switch(switch).port(index).name());
        assert_eq!(names(2), ["to host-5", "to host-6", "to agg-3", "to agg-4"]);
        assert_eq!(names(11), ["to edge-3", "to edge-4", "to core-3", "to core-4"]);
        assert_eq!(names(19), ["to agg-2", "to agg-4", "to agg-6", "to agg-8"]);
    }
}

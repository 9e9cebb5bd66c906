//! A workload's way through either network.

use std::net::Ipv4Addr;

use crate::fat_tree::topology::{self as fat_tree, MAX_ROUTE_LEN};
use crate::leaf_spine::topology::{HOSTS_PER_LEAF, Host, Port, Topology};

const LEAF_SPINE: Topology = Topology { leaves: 32, spines: 16 };

#[derive(Clone, Copy, Default)]
pub struct Step {
    pub node_id: u32,
    pub ingress_port: u16,
    pub egress_port: u16,
    /// Of the egress port among all of the network's.
    pub port_index: usize,
}

pub struct Route {
    /// Each host's /24.
    pub src: Ipv4Addr,
    pub dst: Ipv4Addr,
    steps: [Step; MAX_ROUTE_LEN],
    len: usize,
}

impl Route {
    pub fn ports(is_leaf_spine: bool) -> usize {
        if is_leaf_spine { LEAF_SPINE.ports().count() } else { fat_tree::PORTS }
    }

    /// Between two pods. `traits` pick the hosts, and `choice` the way between them.
    pub fn in_fat_tree(traits: [u8; 8], choice: u8) -> Self {
        let src = fat_tree::Host(traits[0] % fat_tree::HOSTS);
        let dst = fat_tree::Host((src.pod() + 1 + traits[1] % 3) % 4 * 4 + traits[2] % 4);
        let route = fat_tree::Route::new(src, dst, choice % fat_tree::ROUTE_CHOICES);
        let steps = route.steps().iter().map(|step| Step {
            node_id: step.egress.switch().node_id(),
            ingress_port: step.ingress.number(),
            egress_port: step.egress.number(),
            port_index: step.egress.index(),
        });
        Self::new(src.address(0), dst.address(0), steps)
    }

    /// The same between two leaves.
    pub fn in_leaf_spine(traits: [u8; 8], choice: u8) -> Self {
        let (Topology { leaves, spines }, traits) = (LEAF_SPINE, traits.map(u16::from));
        let src = Host::on(traits[0] % leaves, traits[6] % HOSTS_PER_LEAF);
        let dst = Host::on((src.leaf() + 1 + traits[1] % (leaves - 1)) % leaves, traits[2] % HOSTS_PER_LEAF);
        let spine = u16::from(choice) % spines;
        let (up, down) =
            (Port::ToSpine { leaf: src.leaf(), spine }, Port::ToLeaf { leaf: dst.leaf(), spine });
        let ports = [(Port::ToHost(src), up), (up.peer(), down), (down.peer(), Port::ToHost(dst))];
        let steps = ports.into_iter().map(|(ingress, egress)| Step {
            node_id: egress.place().node_id,
            ingress_port: ingress.place().egress_port,
            egress_port: egress.place().egress_port,
            port_index: LEAF_SPINE.index(egress),
        });
        Self::new(src.address(0), dst.address(0), steps)
    }

    fn new(src: Ipv4Addr, dst: Ipv4Addr, steps: impl ExactSizeIterator<Item = Step>) -> Self {
        let mut route = Self { src, dst, steps: Default::default(), len: steps.len() };
        route.steps.iter_mut().zip(steps).for_each(|(slot, step)| *slot = step);
        route
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps[..self.len]
    }
}

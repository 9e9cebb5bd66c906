//! 24 pods of 32 leaves and 8 aggregation switches, under 8 planes of 5 cores: 1,000 switches.

use std::net::Ipv4Addr;

use fastrand::Rng;
use hopscope_inventory::{Entry, Subject};

use crate::truth::CableEnd;

const PODS: u16 = 24;
const LEAVES: u16 = 32;
const HOSTS: u16 = 4;
const PLANES: u16 = 8;
const CORES: u16 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Host {
    pod: u16,
    leaf: u16,
    slot: u16,
}

/// One of the equal-cost routes between two hosts.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub src: Host,
    pub dst: Host,
    plane: u16,
    core: u16,
}

/// A frame's way through one switch.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub ingress_port: u16,
    pub egress: CableEnd,
}

/// Pod 1 has the leaves 1101 to 1132, and the aggregation switches 1151 to 1158.
fn leaf_id(pod: u16, leaf: u16) -> u32 {
    u32::from(1101 + 100 * pod + leaf)
}

fn aggregation_id(pod: u16, plane: u16) -> u32 {
    leaf_id(pod, 50 + plane)
}

fn core_id(plane: u16, core: u16) -> u32 {
    u32::from(9001 + CORES * plane + core)
}

pub fn node_names() -> Vec<(u32, String)> {
    let of_pod = |pod: u16| {
        let leaves =
            (0..LEAVES).map(move |leaf| (leaf_id(pod, leaf), format!("leaf-{}-{}", pod + 1, leaf + 1)));
        leaves.chain(
            (0..PLANES).map(move |it| (aggregation_id(pod, it), format!("agg-{}-{}", pod + 1, it + 1))),
        )
    };
    let cores = (0..PLANES * CORES).map(|core| (core_id(0, core), format!("core-{}", core + 1)));
    (0..PODS).flat_map(of_pod).chain(cores).collect()
}

pub fn pods() -> Vec<(Subject, Entry)> {
    let of_pod = |pod: u16| {
        let nodes = (0..LEAVES)
            .map(move |it| leaf_id(pod, it))
            .chain((0..PLANES).map(move |it| aggregation_id(pod, it)));
        nodes.map(move |node| (Subject::Node(node), Entry::new("", &[("pod", (pod + 1).to_string())])))
    };
    (0..PODS).flat_map(of_pod).collect()
}

impl Host {
    pub fn random(rng: &mut Rng) -> Self {
        Self { pod: rng.u16(..PODS), leaf: rng.u16(..LEAVES), slot: rng.u16(..HOSTS) }
    }

    /// 10.pod.leaf.host, counting from 1.
    pub fn address(self) -> Ipv4Addr {
        Ipv4Addr::new(10, self.pod as u8 + 1, self.leaf as u8 + 1, self.slot as u8 + 1)
    }
}

impl Route {
    pub fn random(rng: &mut Rng, dst: Host) -> Self {
        let mut src = Host::random(rng);
        while (src.pod, src.leaf) == (dst.pod, dst.leaf) {
            src = Host::random(rng);
        }
        Self { src, dst, plane: rng.u16(..PLANES), core: rng.u16(..CORES) }
    }

    pub fn crosses_a_core(&self) -> bool {
        self.src.pod != self.dst.pod
    }

    pub fn over_another_core(self) -> Self {
        Self { core: (self.core + 1) % CORES, ..self }
    }

    /// Each switch's ports that face down come first.
    pub fn steps(&self) -> impl Iterator<Item = Step> + use<> {
        let Self { src, dst, plane, core } = *self;
        let step = |node_id, ingress: u16, egress: u16| Step {
            ingress_port: ingress + 1,
            egress: CableEnd { node_id, egress_port: egress + 1 },
        };
        let (up, is_far) = (LEAVES + core, self.crosses_a_core());
        let steps = [
            Some(step(leaf_id(src.pod, src.leaf), src.slot, HOSTS + plane)),
            is_far.then(|| step(aggregation_id(src.pod, plane), src.leaf, up)),
            is_far.then(|| step(core_id(plane, core), src.pod, dst.pod)),
            Some(step(aggregation_id(dst.pod, plane), if is_far { up } else { src.leaf }, dst.leaf)),
            Some(step(leaf_id(dst.pod, dst.leaf), HOSTS + plane, dst.slot)),
        ];
        steps.into_iter().flatten()
    }
}

//! The thresholds of latency at each hop, worked out ahead, since every new flow needs those of all its hops.

use hashbrown::HashMap;
use hopscope_model::{LinkKey, PathHop, Span};

use super::Overrides;

/// `hop_latency` and `flow_latency`.
type Widths = [Option<Span>; 2];

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Latencies {
    nodes: HashMap<u32, Widths>,
    /// Those that differ from their node.
    ports: HashMap<LinkKey, Widths>,
}

impl Latencies {
    /// `None` if an entry chooses a port's number on any node, which no table can list.
    pub fn of(overrides: &Overrides) -> Option<Self> {
        let entries = overrides.entries().iter().filter(|entry| entry.has_latency());
        let mut places = Vec::new();
        for numbers in entries.map(|entry| entry.numbers()).filter(|numbers| *numbers != (None, None)) {
            places.push((numbers.0?, numbers.1));
        }
        places.extend(overrides.table.places.iter().map(|(node, port, _)| (*node, *port)));
        places.extend(overrides.table.agents.iter().map(|(agent, _)| (*agent, None)));
        let mut all = Self::default();
        for (node, port) in places.into_iter().filter(|_| overrides.has_latency) {
            let link = LinkKey::new(node, port);
            let of_node =
                *all.nodes.entry(node).or_insert_with(|| overrides.work_out(LinkKey::new(node, None)));
            all.ports.extend(Some((link, overrides.work_out(link))).filter(|(_, own)| *own != of_node));
        }
        Some(all)
    }
}

impl Overrides {
    fn work_out(&self, link: LinkKey) -> Widths {
        let here = self.applying(link, None);
        [here.winner(|it| it.hop_latency), here.winner(|it| it.flow_latency)].map(|it| Some(it?.1))
    }

    #[inline(never)]
    pub(crate) fn latencies_at(&self, hop: &PathHop) -> Widths {
        let link = LinkKey::new(hop.node_id, hop.egress_port());
        let Some(Latencies { nodes, ports }) = &self.latencies else { return self.work_out(link) };
        ports.get(&link).or_else(|| nodes.get(&hop.node_id)).copied().unwrap_or_default()
    }
}

//! What an operator of the simulated network would call its parts.

use std::net::Ipv4Addr;

use hopscope_inventory::{Entry, Inventory, Rows, Subject};
use ipnet::Ipv4Net;

use crate::Fabric;

const TENANTS: [&str; 2] = ["blue", "green"];

/// A host's /24, which holds `address`. Hosts and racks count from 0.
pub(crate) fn host_row(address: Ipv4Addr, host: u16, rack: u16) -> (Subject, Entry) {
    let labels =
        [("rack", format!("rack-{}", rack + 1)), ("tenant", TENANTS[usize::from(host) % 2].to_owned())];
    let prefix = Ipv4Net::new_assert(address, 24).trunc();
    (Subject::Prefix(prefix.into()), Entry::new(format!("host-{}", host + 1), &labels))
}

impl Fabric {
    pub fn inventory(&self) -> Inventory {
        let as_reported = |(subject, entry)| match subject {
            Subject::Node(node) => (Subject::Node(self.format.node_id(node)), entry),
            Subject::Port(node, port) => (Subject::Port(self.format.node_id(node), port), entry),
            other => (other, entry),
        };
        let mut rows = Rows::from_iter(self.network.labels().into_iter().map(as_reported));
        for (node, name) in self.node_names() {
            let role = name.split('-').next().unwrap_or_default().to_owned();
            rows.entry(Subject::Node(node)).or_default().complete(&Entry::new(name, &[("role", role)]));
        }
        for (node, port, name) in self.port_names() {
            rows.entry(Subject::Port(node, port)).or_default().name = name;
        }
        rows.into()
    }
}

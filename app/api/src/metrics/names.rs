//! Names as series of their own, so that a new name does not break the history of the others.

use hopscope_inventory::Inventory;
use hopscope_model::Names;

use super::Families;

pub fn add_names(inventory: &Inventory, families: &mut Families) {
    for (node, name) in inventory.node_ids().filter_map(|node| Some((node, inventory.node(node)?))) {
        families.gauge(
            "node_info",
            "The node's name",
            &[("node_id", node.to_string()), ("name", name.to_owned())],
            1,
        );
    }
    for (node, port, entry) in inventory.ports().filter(|(.., entry)| !entry.name.is_empty()) {
        let labels =
            [("node_id", node.to_string()), ("egress_port", port.to_string()), ("name", entry.name.clone())];
        families.gauge("port_info", "The port's name", &labels, 1);
    }
}

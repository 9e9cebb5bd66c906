//! Names for a line that is JSON already, as those of an appliance are.

use hopscope_model::Names;
use serde::Deserialize;
use serde_json::Value;

/// Names its addresses, node and port. Where `names` has none, the line keeps its own.
pub fn add_names(line: &mut Value, names: &dyn Names) {
    let flow = line.get("flow").unwrap_or(&*line);
    let [src, dst] = ["src_ip", "dst_ip"].map(|key| flow[key].as_str().and_then(|text| text.parse().ok()));
    let (node, port) = (u32::deserialize(&line["node_id"]).ok(), u16::deserialize(&line["egress_port"]).ok());
    let found = [
        ("src_name", src.and_then(|address| names.address(address))),
        ("dst_name", dst.and_then(|address| names.address(address))),
        ("node_name", node.and_then(|node| names.node(node))),
        ("port_name", node.zip(port).and_then(|(node, port)| names.port(node, port))),
    ];
    for (key, name) in found {
        if let Some(name) = name {
            line[key] = name.into();
        }
    }
}

//! What to do about drops.

/// The first with a word in the reason's name applies. Going by words covers vendors' names and users' own.
const STEPS: [(&[&str], &str); 16] = [
    (
        &["pfc"],
        "The port was paused for too long. Find the host or switch beyond it that keeps sending PFC pauses.",
    ),
    (&["upf"], "Check that the mobile core has a session for these flows, and that its rules forward them."),
    (
        &["ttl"],
        "Look for a routing loop in the paths of these flows, with `hopscope path`. A traceroute also causes a few.",
    ),
    (
        &["acl", "deny", "policy", "filter"],
        "Find the rule that matches these flows in that switch's access lists, and check that it is meant to.",
    ),
    (
        &["meter", "policer", "rate", "storm", "trap"],
        "A rate limit dropped them. Compare the policers of that port with what these flows are meant to send.",
    ),
    (
        &["traffic", "buffer", "tail", "wred", "red", "queue", "congestion", "mmu"],
        "A queue had no room. Ask `hopscope why` who filled it, and then slow or move those flows, or give the queue \
         more buffer.",
    ),
    (
        &["mtu", "big", "oversize"],
        "Compare the MTU of that port with the packets' size, and allow for what INT adds.",
    ),
    (
        &["vlan", "stp", "spanning"],
        "Check that the port is a member of the flows' VLAN, and is forwarding in it.",
    ),
    (
        &["bridging", "mac", "smac", "dmac", "l2", "fdb"],
        "Check that the switch has learned the right MAC addresses for these hosts, in their VLAN.",
    ),
    (&["mpls"], "Check that the switch has an entry for the label that its neighbour sends."),
    (
        &["next", "nexthop", "neighbour", "neighbor", "neigh", "arp", "adjacency"],
        "The route has no usable next hop. Check that switch's neighbour table and next-hop groups.",
    ),
    (
        &["blackhole", "null", "drop_route"],
        "A route discards these destinations on purpose. Check that it is meant to cover them.",
    ),
    (
        &["route", "routing", "lpm", "l3", "unreachable", "rpf", "urpf"],
        "Check that switch's routes for these addresses, and whether a link or a routing session went down then.",
    ),
    (&["down", "link"], "Check the state of that port, its cable and its optics."),
    (
        &["crc", "fcs", "checksum", "parser", "parse", "malformed", "header", "corrupted"],
        "The packets were damaged or malformed. Check the error counters and optics of the port by which they came.",
    ),
    (
        &["tunnel", "vxlan", "vni", "decap"],
        "Check that both ends of the tunnel agree on its addresses and its virtual network.",
    ),
];
const OTHERWISE: &str =
    "Look the reason up in the switch's manual, and compare its own drop counters for that port.";

pub fn next_step(reason: &str) -> &'static str {
    let words = format!("_{}_", reason.to_lowercase().replace([' ', '-'], "_"));
    let step = STEPS.iter().find(|(keys, _)| keys.iter().any(|key| words.contains(&format!("_{key}_"))));
    step.map_or(OTHERWISE, |(_, step)| step)
}

#[cfg(test)]
mod tests {
    use hopscope_model::drop_reasons::{DropCodes, name};

    use super::*;

    #[test]
    fn every_reason_with_a_name_has_a_step_of_its_own() {
        for name in
            (0..5).flat_map(|table| (0..=u8::MAX).map(move |code| name(DropCodes::from_byte(table), code)))
        {
            assert_eq!(
                next_step(&name) == OTHERWISE,
                name == "unknown" || name.starts_with("code_"),
                "{name}"
            );
        }
        assert!(
            next_step("mpls_ttl_expired").contains("loop")
                && next_step("ipv6_drop_route").contains("purpose")
        );
    }
}

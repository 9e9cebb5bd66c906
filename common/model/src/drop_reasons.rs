//! Drop codes are each device's own. These are the names that they have in SD-Fabric's pipeline.

pub fn name(code: u8) -> String {
    match code {
        0 | u8::MAX => "unknown",
        26 => "ttl_expired",
        29 => "no_route",
        55 => "port_vlan_miss",
        71 => "traffic_manager",
        80 => "acl_deny",
        89 => "bridging_miss",
        128 => "next_id_miss",
        129 => "mpls_miss",
        130 => "egress_next_miss",
        131 => "mpls_ttl_expired",
        132 => "upf_downlink_session_miss",
        133 => "upf_downlink_session_drop",
        134 => "upf_uplink_session_miss",
        135 => "upf_uplink_session_drop",
        136 => "upf_session_buffer_drop",
        137 => "upf_downlink_termination_miss",
        138 => "upf_downlink_termination_drop",
        139 => "upf_uplink_termination_miss",
        140 => "upf_uplink_termination_drop",
        150 => "upf_uplink_recirculation_deny",
        160 => "ingress_meter",
        170 => "ipv4_drop_route",
        171 => "ipv6_drop_route",
        _ => return format!("code_{code}"),
    }
    .to_owned()
}

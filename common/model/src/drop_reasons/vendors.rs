//! The names of the drop codes of sFlow and of Broadcom's Mirror-on-Drop.

/// From 0, as ICMP numbers its unreachable destinations.
const SFLOW_UNREACHABLE: &str = "\
    net_unreachable host_unreachable protocol_unreachable port_unreachable frag_needed src_route_failed \
    dst_net_unknown dst_host_unknown src_host_isolated dst_net_prohibited dst_host_prohibited \
    dst_net_tos_unreachable dst_host_tos_unreachable comm_admin_prohibited host_precedence_violation \
    precedence_cutoff";
/// From 256.
const SFLOW_OWN: &str = "\
    unknown ttl_exceeded acl no_buffer_space red traffic_shaping pkt_too_big src_mac_is_multicast \
    vlan_tag_mismatch ingress_vlan_filter ingress_spanning_tree_filter port_list_is_empty \
    port_loopback_filter blackhole_route non_ip uc_dip_over_mc_dmac dip_is_loopback_address sip_is_mc \
    sip_is_loopback_address ip_header_corrupted ipv4_sip_is_limited_bc ipv6_mc_dip_reserved_scope \
    ipv6_mc_dip_interface_local_scope unresolved_neigh mc_reverse_path_forwarding non_routable_packet \
    decap_error overlay_smac_is_mc unknown_l2 unknown_l3 unknown_l3_exception unknown_buffer \
    unknown_tunnel unknown_l4 sip_is_unspecified mlag_port_isolation blackhole_arp_neigh src_mac_is_dmac \
    dmac_is_reserved sip_is_class_e mc_dmac_mismatch sip_is_dip dip_is_local_network dip_is_link_local \
    overlay_smac_is_dmac egress_vlan_filter uc_reverse_path_forwarding split_horizon";

pub fn sflow(code: u16) -> Option<&'static str> {
    [SFLOW_UNREACHABLE, SFLOW_OWN].get(usize::from(code >> 8))?.split(' ').nth(usize::from(code & 0xff))
}

/// Broadcom publishes no table. These are the codes that FBOSS's tests provoke.
pub fn broadcom_ingress(code: u8) -> Option<&'static str> {
    match code {
        0x10 => Some("acl_deny"),
        0x1a => Some("blackhole_route"),
        _ => None,
    }
}

pub fn broadcom_mmu(code: u8) -> String {
    if code == 3 { "egress_congestion".to_owned() } else { format!("mmu_code_{code}") }
}

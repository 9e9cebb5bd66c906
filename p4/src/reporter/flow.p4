// Works out a packet's flow key, and the hash of it that also chooses a collector.

#define FLOW_KEY(addresses) \
    flow.key_type, flow.protocol, flow.vlan, addresses.src, addresses.dst, hdr.ports.src, flow.dst_port

control Flow(in headers_t hdr, out flow_t flow) {
    action of_ipv4() {
        flow.key_type = KEY_IPV4;
        flow.protocol = hdr.ipv4.protocol;
        flow.dst_port = hdr.ports.dst;
    }
    action of_ipv6() {
        flow.key_type = KEY_IPV6;
        flow.protocol = hdr.ipv6.next_header;
        flow.dst_port = hdr.ports.dst;
    }
    action of_queue_pair(bit<8> key_type) {
        flow.key_type = key_type;
        flow.protocol = hdr.bth.qp_high;
        flow.dst_port = hdr.bth.qp_low;
    }
    // Queue pair 0 is none, and there is no transport version but 0.
    table read_key {
        key = {
            hdr.ipv4.isValid() : ternary;
            hdr.bth.isValid() : ternary;
            hdr.bth.flags_version : ternary;
            hdr.bth.qp_high : ternary;
            hdr.bth.qp_low : ternary;
        }
        actions = { of_ipv4; of_ipv6; of_queue_pair; }
        const entries = {
            (true, _, _, 0, 0): of_ipv4;
            (false, _, _, 0, 0): of_ipv6;
            (true, true, 0 &&& 0x0f, _, _): of_queue_pair(KEY_IPV4 | KEY_HAS_QP);
            (false, true, 0 &&& 0x0f, _, _): of_queue_pair(KEY_IPV6 | KEY_HAS_QP);
            (true, _, _, _, _): of_ipv4;
        }
        const default_action = of_ipv6;
        size = 5;
    }

    apply {
        read_key.apply();
        if (hdr.outer_vlan.isValid()) {
            flow.vlan = hdr.outer_vlan.tag & 0x0fff;
        } else {
            flow.vlan = 0;
        }
    }
}

control FlowHash(in headers_t hdr, in flow_t flow, out bit<32> flow_hash) {
    PLAIN_CRC(ipv4_crc, bit<32>, SPREAD_POLYNOMIAL, false)
    PLAIN_CRC(ipv6_crc, bit<32>, SPREAD_POLYNOMIAL, false)
    action hash_ipv4_flow() { GET_PLAIN_CRC(ipv4_crc, flow_hash, { FLOW_KEY(hdr.ipv4_addresses) }); }
    action hash_ipv6_flow() { GET_PLAIN_CRC(ipv6_crc, flow_hash, { FLOW_KEY(hdr.ipv6_addresses) }); }

    apply {
        if (hdr.ipv4.isValid()) {
            hash_ipv4_flow();
        } else {
            hash_ipv6_flow();
        }
    }
}

// Parses a packet down to its INT stack, and RoCEv2's queue pair behind that. parser.p4 includes it twice.

parser STACK_PARSER(packet_in packet, inout headers_t hdr) {
    state start {
        transition select(packet.lookahead<marker_h>().high) {
            PROBE_MARKER_HIGH: marker_low;
            default: accept;
        }
    }
    state marker_low {
        transition select(packet.lookahead<marker_h>().low) {
            PROBE_MARKER_LOW: telemetry;
            default: accept;
        }
    }
    state telemetry {
        packet.extract(hdr.marker);
        packet.extract(hdr.telemetry);
        transition select(hdr.telemetry.hop_words, hdr.telemetry.length) {
            (HOP_WORDS, INT_WORDS(1)): hop0;
            (HOP_WORDS, INT_WORDS(2)): hop1;
            (HOP_WORDS, INT_WORDS(3)): hop2;
            (HOP_WORDS, INT_WORDS(4)): hop3;
            (HOP_WORDS, INT_WORDS(5)): hop4;
            (HOP_WORDS, INT_WORDS(6)): hop5;
            (HOP_WORDS, INT_WORDS(7)): hop6;
            default: accept;
        }
    }
    state hop6 { EXTRACT_HOP(6); transition hop5; }
    state hop5 { EXTRACT_HOP(5); transition hop4; }
    state hop4 { EXTRACT_HOP(4); transition hop3; }
    state hop3 { EXTRACT_HOP(3); transition hop2; }
    state hop2 { EXTRACT_HOP(2); transition hop1; }
    state hop1 { EXTRACT_HOP(1); transition hop0; }
    state hop0 { EXTRACT_HOP(0); transition accept; }
}

parser PACKET_PARSER(packet_in packet, inout headers_t hdr) {
    STACK_PARSER() stack_parser;
    STACK_PARSER() roce_stack_parser;
    state start {
        packet.extract(hdr.ethernet);
        transition select(hdr.ethernet.ether_type) {
            ETHERTYPE_VLAN: outer_vlan;
            ETHERTYPE_SERVICE_VLAN: outer_vlan;
            ETHERTYPE_STACKED_VLAN: outer_vlan;
            ETHERTYPE_IPV4: ipv4;
            ETHERTYPE_IPV6: ipv6;
            default: accept;
        }
    }
    state outer_vlan {
        packet.extract(hdr.outer_vlan);
        transition select(hdr.outer_vlan.ether_type) {
            ETHERTYPE_VLAN: inner_vlan;
            ETHERTYPE_IPV4: ipv4;
            ETHERTYPE_IPV6: ipv6;
            default: accept;
        }
    }
    state inner_vlan {
        packet.extract(hdr.inner_vlan);
        transition select(hdr.inner_vlan.ether_type) {
            ETHERTYPE_IPV4: ipv4;
            ETHERTYPE_IPV6: ipv6;
            default: accept;
        }
    }
    state ipv4 {
        packet.extract(hdr.ipv4);
        packet.extract(hdr.ipv4_addresses);
        transition select(hdr.ipv4.version_ihl, hdr.ipv4.fragment, hdr.ipv4.protocol) {
            (IPV4_WITHOUT_OPTIONS, UNFRAGMENTED, PROTOCOL_UDP): udp_length;
            (IPV4_WITHOUT_OPTIONS, UNFRAGMENTED, PROTOCOL_TCP): ipv4_tcp_length;
            default: accept;
        }
    }
    state ipv6 {
        packet.extract(hdr.ipv6);
        packet.extract(hdr.ipv6_addresses);
        transition select(hdr.ipv6.next_header, hdr.ipv6.payload_len) {
            (PROTOCOL_UDP, _): udp_length;
            (PROTOCOL_TCP, 0 &&& 0xffe0): short_tcp;
            (PROTOCOL_TCP, _): tcp;
            default: accept;
        }
    }
    // A short packet cannot hold INT, and looking for the marker could run past its end. One that is too short
    // for TCP could still be short with INT, which the sink would then miss.
    state ipv4_tcp_length {
        transition select(hdr.ipv4.total_len) {
            0 &&& 0xffe0: accept;
            0 &&& 0xffc0: short_tcp;
            default: tcp;
        }
    }
    // A datagram to RoCEv2's port that is too short to be RoCEv2 is left alone.
    state udp_length {
        transition select(packet.lookahead<whole_udp_h>().dst, packet.lookahead<whole_udp_h>().length) {
            (ROCE_PORT, 0 &&& 0xfff0): accept;
            (ROCE_PORT, 16 &&& 0xfff8): accept;
            (ROCE_PORT, _): roce;
            (_, 0 &&& 0xffe0): short_udp;
            default: udp;
        }
    }
    state short_tcp {
        packet.extract(hdr.ports);
        packet.extract(hdr.tcp);
        transition accept;
    }
    state short_udp {
        packet.extract(hdr.ports);
        packet.extract(hdr.udp);
        transition accept;
    }
    state tcp {
        packet.extract(hdr.ports);
        packet.extract(hdr.tcp);
        transition stack;
    }
    state udp {
        packet.extract(hdr.ports);
        packet.extract(hdr.udp);
        transition stack;
    }
    state stack {
        stack_parser.apply(packet, hdr);
        transition accept;
    }
    state roce {
        packet.extract(hdr.ports);
        packet.extract(hdr.udp);
        roce_stack_parser.apply(packet, hdr);
        packet.extract(hdr.bth);
        transition accept;
    }
}

// The stack is newest first. Each hop is parsed into the header of its place on the path, so hop0 is the source.

parser PacketParser(packet_in packet, inout headers_t hdr) {
    state start {
        packet.extract(hdr.ethernet);
        transition select(hdr.ethernet.ether_type) {
            ETHERTYPE_IPV4: ipv4;
            default: accept;
        }
    }
    state ipv4 {
        packet.extract(hdr.ipv4);
        transition select(hdr.ipv4.version_ihl, hdr.ipv4.fragment, hdr.ipv4.protocol) {
            (IPV4_WITHOUT_OPTIONS, UNFRAGMENTED, PROTOCOL_UDP): udp_length;
            (IPV4_WITHOUT_OPTIONS, UNFRAGMENTED, PROTOCOL_TCP): tcp_length;
            default: accept;
        }
    }
    // A packet of under 64 bytes has no room for INT, and looking for the marker could run past its end.
    state udp_length {
        packet.extract(hdr.ports);
        packet.extract(hdr.udp);
        transition select(hdr.ipv4.total_len) {
            0 &&& 0xffc0: accept;
            default: marker_high;
        }
    }
    state tcp_length {
        packet.extract(hdr.ports);
        packet.extract(hdr.tcp);
        transition select(hdr.ipv4.total_len) {
            0 &&& 0xffc0: accept;
            default: marker_high;
        }
    }
    state marker_high {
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
        transition select(hdr.telemetry.length) {
            6: hop0;
            9: hop1;
            12: hop2;
            15: hop3;
            default: accept;
        }
    }
    state hop3 { packet.extract(hdr.hop3); transition hop2; }
    state hop2 { packet.extract(hdr.hop2); transition hop1; }
    state hop1 { packet.extract(hdr.hop1); transition hop0; }
    state hop0 { packet.extract(hdr.hop0); transition accept; }
}

#ifdef __TARGET_TOFINO__
// The sink's copy is the restored packet, cut short after its ports.
parser MirroredParser(packet_in packet, inout headers_t hdr) {
    state start {
        packet.extract(hdr.ethernet);
        packet.extract(hdr.ipv4);
        packet.extract(hdr.ports);
        transition accept;
    }
}
#endif

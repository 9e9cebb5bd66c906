// A report's body is parsed only if the UDP length says that it is exactly one small cell's.

parser PacketParser(packet_in packet, inout headers_t hdr) {
    state start {
        packet.extract(hdr.ethernet);
        transition select(hdr.ethernet.ether_type) {
            ETHERTYPE_IPV4: ipv4;
            ETHERTYPE_ARP: arp;
            default: accept;
        }
    }
    state arp {
        packet.extract(hdr.arp);
        transition accept;
    }
    state ipv4 {
        packet.extract(hdr.ipv4);
        transition select(hdr.ipv4.version_ihl, hdr.ipv4.fragment, hdr.ipv4.protocol) {
            (IPV4_WITHOUT_OPTIONS, UNFRAGMENTED, PROTOCOL_UDP): udp;
            default: accept;
        }
    }
    state udp {
        packet.extract(hdr.ports);
        transition select(hdr.ports.dst) {
            DTA_PORT: dta_length;
            ROCE_PORT: roce;
            default: accept;
        }
    }
    state dta_length {
        packet.extract(hdr.udp);
        transition select(hdr.udp.length) {
            0 &&& 0xfff0: accept;
            16 &&& 0xfffc: accept;
            APPEND_UDP_LEN: append;
            KEY_WRITE_UDP_LEN: key_write;
            default: dta_header_only;
        }
    }
    state dta_header_only {
        packet.extract(hdr.dta);
        transition accept;
    }
    state key_write {
        packet.extract(hdr.dta);
        packet.extract(hdr.key_write);
        transition body;
    }
    state append {
        packet.extract(hdr.dta);
        transition body;
    }
    state body {
        packet.extract(hdr.body);
        transition accept;
    }
    state roce {
        packet.extract(hdr.udp);
        packet.extract(hdr.bth);
        transition select(hdr.bth.opcode) {
            ROCE_ACKNOWLEDGE: aeth;
            default: accept;
        }
    }
    state aeth {
        packet.extract(hdr.aeth);
        transition accept;
    }
}

#ifdef __TARGET_TOFINO__
// A copy for the CPU is passed on unread.
parser MirroredParser(packet_in packet, inout headers_t hdr) {
    state start {
        transition accept;
    }
}
#endif

// Wires the translator into simple_switch.

const bit<32> RECIRCULATED = 4;

parser SwitchParser(packet_in packet, out headers_t hdr, inout metadata_t meta, inout standard_metadata_t standard) {
    PacketParser() packet_parser;
    state start {
        packet_parser.apply(packet, hdr, meta);
        transition select(standard.instance_type) {
            RECIRCULATED: looped;
            default: accept;
        }
    }
    state looped {
        standard.ingress_port = BMV2_LOOP_PORT;
        transition accept;
    }
}

control NoVerification(inout headers_t hdr, inout metadata_t meta) {
    apply {}
}

control UpdateChecksum(inout headers_t hdr, inout metadata_t meta) {
    apply {
        update_checksum(meta.has_new_ipv4, IPV4_CHECKSUM_FIELDS(hdr.ipv4), hdr.ipv4.checksum, HashAlgorithm.csum16);
    }
}

control SwitchDeparser(packet_out packet, in headers_t hdr) {
    apply {
        packet.emit(hdr);
    }
}

V1Switch(SwitchParser(), NoVerification(), SwitchIngress(), SwitchEgress(), UpdateChecksum(), SwitchDeparser()) main;

// Wires the reporter's parsers, controls and header order into simple_switch.

// simple_switch leaves an earlier packet's values in a header that is absent, where a Tofino has zeros.
#define ZERO_HOP(n) hdr.hop##n = { 0, 0, 0, 0, 0, 0 }; hdr.hop##n.setInvalid();

parser SwitchParser(packet_in packet, out headers_t hdr, inout metadata_t meta, inout standard_metadata_t standard) {
    ArrivalParser() arrival_parser;
    ReturnParser() return_parser;
    state start {
        FOR_EACH_HOP(ZERO_HOP)
        hdr.telemetry = { 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 };
        hdr.telemetry.setInvalid();
        transition select(standard.instance_type) {
            RECIRCULATED: returned;
            default: arrived;
        }
    }
    state returned {
        return_parser.apply(packet, hdr);
        transition accept;
    }
    state arrived {
        arrival_parser.apply(packet, hdr);
        transition accept;
    }
}

control NoVerification(inout headers_t hdr, inout metadata_t meta) {
    apply {}
}

control UpdateChecksums(inout headers_t hdr, inout metadata_t meta) {
    apply {
        update_checksum(meta.has_new_ipv4, PACKET_CHECKSUM_FIELDS, hdr.ipv4.checksum, HashAlgorithm.csum16);
        update_checksum(hdr.outer_ipv4.isValid(), IPV4_CHECKSUM_FIELDS(hdr.outer_ipv4), hdr.outer_ipv4.checksum,
                        HashAlgorithm.csum16);
    }
}

control SwitchDeparser(packet_out packet, in headers_t hdr) {
    apply {
        packet.emit(hdr);
    }
}

V1Switch(SwitchParser(), NoVerification(), SwitchIngress(), SwitchEgress(), UpdateChecksums(), SwitchDeparser()) main;

// Wires a program's parser, controls and header order into a Tofino pipeline.

parser IngressParser(packet_in packet, out headers_t hdr, out metadata_t meta,
                     out ingress_intrinsic_metadata_t intrinsic) {
    PacketParser() packet_parser;
    state start {
        packet.extract(intrinsic);
        packet.advance(PORT_METADATA_SIZE);
        packet_parser.apply(packet, hdr);
        transition accept;
    }
}

control IngressDeparser(packet_out packet, inout headers_t hdr, in metadata_t meta,
                        in ingress_intrinsic_metadata_for_deparser_t deparser) {
    apply {
        packet.emit(hdr);
    }
}

// An egress parser reads 160 bytes at most, so the intrinsic metadata that is not used must stay out.
@egress_intrinsic_metadata_opt
parser EgressParser(packet_in packet, out headers_t hdr, out metadata_t meta,
                    out egress_intrinsic_metadata_t intrinsic) {
    PacketParser() packet_parser;
    MirroredParser() mirrored_parser;
    state start {
        packet.extract(intrinsic);
        meta.has_new_ipv4 = false;
        transition select(packet.lookahead<bit<8>>()) {
            FROM_MIRROR: mirrored;
            default: bridged;
        }
    }
    state mirrored {
        packet.extract(hdr.note);
        mirrored_parser.apply(packet, hdr);
        transition accept;
    }
    state bridged {
        packet.extract(hdr.bridged);
        packet_parser.apply(packet, hdr);
        transition accept;
    }
}

control EgressDeparser(packet_out packet, inout headers_t hdr, in metadata_t meta,
                       in egress_intrinsic_metadata_for_deparser_t deparser) {
    Checksum() ipv4_checksum;
    Mirror() mirror;
    apply {
        if (meta.has_new_ipv4) {
            hdr.ipv4.checksum = ipv4_checksum.update(IPV4_CHECKSUM_FIELDS(hdr.ipv4));
        }
        if (deparser.mirror_type == WITH_NOTE) {
            mirror.emit<note_h>(meta.session, meta.note);
        }
        packet.emit(hdr);
    }
}

Pipeline(IngressParser(), SwitchIngress(), IngressDeparser(), EgressParser(), SwitchEgress(), EgressDeparser()) pipe;
Switch(pipe) main;

// Wires the translator into a Tofino pipeline.

#if __TARGET_TOFINO__ == 1
// The compiler mirrors every packet to the session in this field of its own, which must stay 0.
@pa_no_overlay("ingress", "$tmp2")
#endif
parser IngressParser(packet_in packet, out headers_t hdr, out metadata_t meta,
                     out ingress_intrinsic_metadata_t intrinsic) {
    PacketParser() packet_parser;
    state start {
        packet.extract(intrinsic);
        packet.advance(PORT_METADATA_SIZE);
        packet_parser.apply(packet, hdr, meta);
        transition accept;
    }
}

control IngressDeparser(packet_out packet, inout headers_t hdr, in metadata_t meta,
                        in ingress_intrinsic_metadata_for_deparser_t deparser) {
    Checksum() ipv4_checksum;
    apply {
        if (meta.has_new_ipv4) {
            hdr.ipv4.checksum = ipv4_checksum.update(IPV4_CHECKSUM_FIELDS(hdr.ipv4));
        }
        packet.emit(hdr);
    }
}

@egress_intrinsic_metadata_opt
parser EgressParser(packet_in packet, out headers_t hdr, out metadata_t meta,
                    out egress_intrinsic_metadata_t intrinsic) {
    state start {
        packet.extract(intrinsic);
        packet.extract(hdr.bridged);
        transition select(hdr.bridged.is_looping) {
            0: accept;
            default: work;
        }
    }
    state work {
        packet.extract(hdr.slots);
        packet.extract(hdr.ethernet);
        packet.extract(hdr.work);
        packet.extract(hdr.order);
        transition accept;
    }
}

control EgressDeparser(packet_out packet, inout headers_t hdr, in metadata_t meta,
                       in egress_intrinsic_metadata_for_deparser_t deparser) {
    apply {
        packet.emit(hdr.ethernet);
        packet.emit(hdr.work);
        packet.emit(hdr.order);
    }
}

Pipeline(IngressParser(), SwitchIngress(), IngressDeparser(), EgressParser(), SwitchEgress(), EgressDeparser()) pipe;
Switch(pipe) main;

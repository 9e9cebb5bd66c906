// Wires the reporter's parsers, controls and header order into a Tofino pipeline.

#define COMMA ,

// A packet has a stack or is a record, and never both, so they can share containers. flow_key_start must not be among
// them: the compiler merges it with the flow's metadata, which every packet has.
#define APART(gress, one, other) @pa_mutually_exclusive(STRING(gress), STRING(hdr.one), STRING(hdr.other))
#define HOP_OR_RECORD(n)                                                                                   \
    APART(ingress, hop##n, key_write) APART(ingress, hop##n, port_key) APART(ingress, hop##n, port_record) \
    APART(ingress, hop##n, queue_sample) APART(ingress, hop##n, culprit) APART(ingress, hop##n, evidence)  \
    APART(ingress, hop##n, flow_record)                                                                    \
    APART(ingress, hop##n, drop_place) APART(ingress, hop##n, drop_cause) APART(ingress, hop##n, latency)  \
    APART(ingress, hop##n, own_node) APART(ingress, hop##n, own_latency) APART(ingress, hop##n, own_port)  \
    APART(ingress, hop##n, previous_latency)

FOR_EACH_HOP(HOP_OR_RECORD)
APART(egress, dta, report) APART(egress, dta, reported_hop) APART(egress, dta, reported_drop)
APART(egress, own_hop, dta) APART(egress, own_hop, report) APART(egress, own_hop, reported_hop)
APART(egress, own_hop, reported_drop) APART(egress, reported_hop, reported_drop)
APART(egress, own_hop, outer_ethernet) APART(egress, own_hop, outer_ipv4) APART(egress, own_hop, outer_udp)

#if __TARGET_TOFINO__ == 2
// These are widened from narrower fields, and the compiler fails if it has put them where only whole writes work.
@pa_container_type("ingress", "hdr.bridged.ingress_port", "normal")
@pa_container_type("ingress", "hdr.note.egress_port", "normal")
@pa_container_type("ingress", "hdr.note.egress_queue", "normal")
#else
// The compiler mirrors each packet that has no copy to the session in this field of its own, which must stay 0. It would
// put other values in the same container, and so send users' packets to the sessions that those name.
@pa_no_overlay("ingress", "$tmp2")
#endif

// As tag_h, bridged_h and note_h together.
header copy_h {
    bit<8> kind;
    bit<8> wants;
    bit<8> flooded;
    bit<8> detail;
    bit<16> ingress_port;
    bit<16> egress_port;
    bit<8> egress_queue;
    bit<8> hops;
    bit<32> time;
    bit<32> flow_hash;
    bit<32> node;
    bit<8> queue;
    bit<24> occupancy;
    bit<16> port;
}

parser IngressParser(packet_in packet, out headers_t hdr, out metadata_t meta,
                     out ingress_intrinsic_metadata_t intrinsic) {
    ArrivalParser() arrival_parser;
    ReturnParser() return_parser;
    state start {
        packet.extract(intrinsic);
        packet.advance(PORT_METADATA_SIZE);
        meta.has_new_ipv4 = false;
        transition select(intrinsic.ingress_port) {
            RECIRCULATION_PORT: returned;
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

control IngressDeparser(packet_out packet, inout headers_t hdr, in metadata_t meta,
                        in ingress_intrinsic_metadata_for_deparser_t deparser) {
    Checksum() ipv4_checksum;
    Mirror() mirror;
    apply {
        if (meta.has_new_ipv4) {
            hdr.ipv4.checksum = ipv4_checksum.update(PACKET_CHECKSUM_FIELDS);
        }
        if (deparser.mirror_type == WITH_ALL_HEADERS) {
            mirror.emit<copy_h>(meta.session, { COPY_FIELDS(COMMA) });
        }
        packet.emit(hdr);
    }
}

// Ingress has accepted these headers already.
parser TransportParser(packet_in packet, inout headers_t hdr) {
    state start {
        packet.extract(hdr.ethernet);
        transition select(hdr.ethernet.ether_type) {
            ETHERTYPE_IPV4: ipv4;
            ETHERTYPE_IPV6: ipv6;
            default: outer_vlan;
        }
    }
    state outer_vlan {
        packet.extract(hdr.outer_vlan);
        transition select(hdr.outer_vlan.ether_type) {
            ETHERTYPE_IPV4: ipv4;
            ETHERTYPE_IPV6: ipv6;
            default: inner_vlan;
        }
    }
    state inner_vlan {
        packet.extract(hdr.inner_vlan);
        transition select(hdr.inner_vlan.ether_type) {
            ETHERTYPE_IPV4: ipv4;
            default: ipv6;
        }
    }
    state ipv4 {
        packet.extract(hdr.ipv4);
        packet.extract(hdr.ipv4_addresses);
        transition select(hdr.ipv4.protocol) {
            PROTOCOL_TCP: tcp;
            default: udp;
        }
    }
    state ipv6 {
        packet.extract(hdr.ipv6);
        packet.extract(hdr.ipv6_addresses);
        transition select(hdr.ipv6.next_header) {
            PROTOCOL_TCP: tcp;
            default: udp;
        }
    }
    state tcp {
        packet.extract(hdr.ports);
        packet.extract(hdr.tcp);
        transition accept;
    }
    state udp {
        packet.extract(hdr.ports);
        packet.extract(hdr.udp);
        transition accept;
    }
}

// An egress parser reads 160 bytes at most, so the intrinsic metadata that is not used must stay out.
@egress_intrinsic_metadata_opt
parser EgressParser(packet_in packet, out headers_t hdr, out metadata_t meta,
                    out egress_intrinsic_metadata_t intrinsic) {
    TransportParser() growing_parser;
    TransportParser() telemetry_parser;
    state start {
        packet.extract(intrinsic);
        transition tag;
    }
    state tag {
        packet.extract(hdr.tag);
        transition select(hdr.tag.kind) {
            TAG_PLAIN: bridged;
            TAG_RECORD: bridged;
            TAG_GROWING: growing;
            TAG_TELEMETRY: telemetry;
            TAG_AGAIN: earlier_tag;
            TAG_RETURNING: accept;
            TAG_FINISHED: accept;
            default: noted;
        }
    }
    state earlier_tag {
        packet.advance(16);
        transition accept;
    }
    state bridged {
        packet.extract(hdr.bridged);
        transition accept;
    }
    state noted {
        packet.extract(hdr.bridged);
        packet.extract(hdr.note);
        transition accept;
    }
    state growing {
        packet.extract(hdr.bridged);
        packet.extract(hdr.note);
        growing_parser.apply(packet, hdr);
        packet.extract(hdr.marker);
        packet.extract(hdr.telemetry);
        transition accept;
    }
    state telemetry {
        packet.extract(hdr.bridged);
        packet.extract(hdr.note);
        telemetry_parser.apply(packet, hdr);
        transition accept;
    }
}

// It leaves out `bridged` and `note`. A returning copy has them in the part that was not parsed.
control EgressDeparser(packet_out packet, inout headers_t hdr, in metadata_t meta,
                       in egress_intrinsic_metadata_for_deparser_t deparser) {
    Checksum() ipv4_checksum;
    Mirror() mirror;
    apply {
        hdr.outer_ipv4.checksum = ipv4_checksum.update(IPV4_CHECKSUM_FIELDS(hdr.outer_ipv4));
        if (deparser.mirror_type == WITH_ALL_HEADERS) {
            mirror.emit<copy_h>(meta.session, { COPY_FIELDS(COMMA) });
        }
        if (deparser.mirror_type == WITH_TAG) {
            mirror.emit<tag_h>(meta.session, { meta.copy_kind, meta.copy_wants });
        }
        packet.emit(hdr.tag);
        packet.emit(hdr.outer_ethernet);
        packet.emit(hdr.outer_ipv4);
        packet.emit(hdr.outer_udp);
        packet.emit(hdr.dta);
        packet.emit(hdr.report);
        packet.emit(hdr.reported_hop);
        packet.emit(hdr.reported_drop);
        packet.emit(hdr.ethernet);
        packet.emit(hdr.outer_vlan);
        packet.emit(hdr.inner_vlan);
        packet.emit(hdr.ipv4);
        packet.emit(hdr.ipv4_addresses);
        packet.emit(hdr.ipv6);
        packet.emit(hdr.ipv6_addresses);
        packet.emit(hdr.ports);
        packet.emit(hdr.udp);
        packet.emit(hdr.tcp);
        packet.emit(hdr.marker);
        packet.emit(hdr.telemetry);
        packet.emit(hdr.own_hop);
    }
}

Pipeline(IngressParser(), SwitchIngress(), IngressDeparser(), EgressParser(), SwitchEgress(), EgressDeparser()) pipe;
Switch(pipe) main;

// Addresses and numbers a record as a DTA report, or a copy as a Telemetry Report 1.0.

// The length in words, the metadata that follows, and the flags for a tracked flow and for a drop.
const bit<32> FLOW_REPORT = 0x171c0040;
const bit<32> DROP_REPORT = 0x16110140;
// The UDP lengths of those two, without the packet.
const bit<16> FLOW_REPORT_UDP_LEN = 36;
const bit<16> DROP_REPORT_UDP_LEN = 32;
const bit<16> OUTER_IPV4_LEN = 20;
// Adding this saturates for a frame that the mirror session has cut.
const bit<16> HEADROOM = 0xffff - COPIED_LEN;

control Envelope(inout headers_t hdr, inout metadata_t meta, in bit<32> node, EGRESS_INTRINSICS) {
    bit<6> stream;
    action address_to(bit<48> mac, bit<48> next_mac, bit<32> address, bit<32> to, bit<16> udp_port) {
        hdr.outer_ethernet = { next_mac, mac, ETHERTYPE_IPV4 };
        hdr.outer_ipv4.setValid();
        hdr.outer_ipv4.version_ihl = IPV4_WITHOUT_OPTIONS;
        hdr.outer_ipv4.tos = 0;
        hdr.outer_ipv4.identification = 0;
        hdr.outer_ipv4.fragment = DONT_FRAGMENT;
        hdr.outer_ipv4.ttl = 64;
        hdr.outer_ipv4.protocol = PROTOCOL_UDP;
        hdr.outer_ipv4.src = address;
        hdr.outer_ipv4.dst = to;
        hdr.outer_udp.setValid();
        hdr.outer_udp.src = udp_port;
        hdr.outer_udp.dst = udp_port;
        hdr.outer_udp.checksum = 0;
    }

    // Only a mirror session can cut off the rest of the packet, so it is the copy that leaves.
    action send_report(bit<48> mac, bit<48> translator_mac, bit<32> address, bit<32> translator_address,
                       bit<8> opcode, bit<8> flags, bit<8> size_class, bit<16> reporter, bit<16> epoch,
                       bit<16> udp_len, bit<6> numbered_as, session_t session) {
        address_to(mac, translator_mac, address, translator_address, DTA_PORT);
        hdr.outer_udp.length = udp_len;
        hdr.dta.setValid();
        hdr.dta.opcode = opcode;
        hdr.dta.version = DTA_VERSION;
        hdr.dta.flags = flags;
        hdr.dta.size_class = size_class;
        hdr.dta.reporter = reporter;
        hdr.dta.epoch = epoch;
        stream = numbered_as;
        meta.copy_kind = TAG_FINISHED;
        meta.session = session;
        COPY_WITH_TAG();
        DROP();
    }
    action send_nothing() { DROP(); }
    table translators {
        key = {
            hdr.bridged.detail : exact @name("collector");
            hdr.tag.wants : exact @name("carry");
        }
        actions = { send_report; @defaultonly send_nothing; }
        const default_action = send_nothing;
        size = 64;
    }

    action send_telemetry(bit<48> mac, bit<48> next_mac, bit<32> address, bit<32> to, bit<16> udp_port) {
        address_to(mac, next_mac, address, to, udp_port);
        stream = 0;
    }
    table software_reporter {
        key = { hdr.tag.isValid() : exact @name("always"); }
        actions = { send_telemetry; @defaultonly send_nothing; }
        const default_action = send_nothing;
        size = 2;
    }

    bit<16> frame_len;
    action measure_ipv4(bit<16> more) { frame_len = hdr.ipv4.total_len |+| more; }
    action measure_ipv6(bit<16> more) { frame_len = hdr.ipv6.payload_len |+| more; }
    table measure {
        key = {
            hdr.ipv4.isValid() : exact;
            hdr.outer_vlan.isValid() : exact;
            hdr.inner_vlan.isValid() : exact;
        }
        actions = { measure_ipv4; measure_ipv6; }
        const entries = {
            (true, false, false): measure_ipv4(HEADROOM + 14);
            (true, true, false): measure_ipv4(HEADROOM + 18);
            (true, true, true): measure_ipv4(HEADROOM + 22);
            (false, false, false): measure_ipv6(HEADROOM + 14 + IPV6_HEADER_LEN);
            (false, true, false): measure_ipv6(HEADROOM + 18 + IPV6_HEADER_LEN);
            (false, true, true): measure_ipv6(HEADROOM + 22 + IPV6_HEADER_LEN);
        }
        size = 6;
    }

    action begin_telemetry(bit<32> version_flags) {
        hdr.report.setValid();
        hdr.report.version_flags = version_flags;
        hdr.report.node = node;
        hdr.report.ingress_time = EGRESS_NS - hdr.note.time;
        hdr.report.ingress_port = hdr.bridged.ingress_port;
        hdr.report.egress_port = hdr.note.egress_port;
    }
    action tell_of_flow() {
        begin_telemetry(FLOW_REPORT);
        hdr.reported_hop = { hdr.note.time, hdr.note.queue, hdr.note.occupancy };
        hdr.outer_udp.length = frame_len + (FLOW_REPORT_UDP_LEN - HEADROOM);
    }
    action tell_of_drop() {
        begin_telemetry(DROP_REPORT);
        hdr.reported_drop = { hdr.note.egress_queue, hdr.bridged.detail, 0 };
        hdr.outer_udp.length = frame_len + (DROP_REPORT_UDP_LEN - HEADROOM);
    }

    // All of a stream's reports leave by one port, so these see them all.
    bit<32> sequence;
    REGISTER(sequences, bit<6>, 64);
    UPDATE(next_sequence, sequences, bit<6>, { result = value; value = value + 1; })
    action number_report() { RUN(next_sequence, stream, sequence); }
    COUNTER(reports_sent, bit<6>, 64);
    action count_report() { COUNT(reports_sent, stream); }

    apply {
        if (hdr.tag.kind == TAG_RECORD) {
            translators.apply();
        } else {
            software_reporter.apply();
            measure.apply();
            if (hdr.tag.wants == WANT_DROP) {
                tell_of_drop();
            } else {
                tell_of_flow();
            }
        }
        if (hdr.outer_ipv4.isValid()) {
            hdr.outer_ipv4.total_len = hdr.outer_udp.length + OUTER_IPV4_LEN;
            number_report();
            count_report();
            if (hdr.dta.isValid()) {
                hdr.dta.sequence = sequence;
            } else {
                hdr.report.sequence = sequence;
            }
        }
    }
}

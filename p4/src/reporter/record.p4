// Turns a copy that has come back through the recirculation port into one record, and sends it toward its collector.

#define REMOVE_COLUMNS(n) hdr.node##n.setInvalid(); hdr.latency##n.setInvalid(); hdr.port##n.setInvalid();
#define PATH_FLAGS (RECORD_HAS_LATENCIES | RECORD_HAS_PORTS)
#define HOLES INT_HOP_LIMIT_REACHED &&& INT_HOP_LIMIT_REACHED
// With IPv6, more than six hops need the large class.
#define PATHS(want, flags, carry, large_carry)                                                            \
    (want, true, MAX_STACK_HOPS + 1, HOLES): path(flags | RECORD_HAS_HOLES, MAX_STACK_HOPS, large_carry); \
    (want, _, MAX_STACK_HOPS + 1, HOLES): path(flags | RECORD_HAS_HOLES, MAX_STACK_HOPS, carry);          \
    (want, true, MAX_STACK_HOPS + 1, _): path(flags, 0, large_carry);                                     \
    (want, true, MAX_STACK_HOPS, _): path(flags, 0, large_carry);                                         \
    (want, _, _, _): path(flags, 0, carry);

#define FOR_EACH_LEVEL(DO) DO(0) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6) DO(7) DO(8)
#define WEIGH_NAME(level) weigh_##level;
#define WEIGH_ENTRY(level) level: weigh_##level;
#define WEIGH(level)                                                                            \
    action weigh_##level() {                                                                    \
        hdr.culprit.total = hdr.culprit.bytes << 2 * level;                                     \
        hdr.culprit.bytes = hdr.culprit.bytes << 2 * level;                                     \
        hdr.evidence.flags = EVIDENCE_IS_STANDING | (level == 0 ? 8w0 : EVIDENCE_HAS_SAMPLING); \
        hdr.evidence.sampling = level == 0 ? 32w0 : 32w1 << 2 * level;                          \
    }

control Record(inout headers_t hdr, in flow_t flow, inout bit<32> key_hash, INGRESS_INTRINSICS) {
    action begin_flow_record(bit<8> kind, bit<8> flags, bit<8> hops, bit<8> hole_at, bit<8> carry) {
        hdr.flow_record.setValid();
        hdr.flow_record.kind = kind;
        hdr.flow_record.flags = flags;
        hdr.flow_record.hops = hops;
        hdr.flow_record.hole_at = hole_at;
        // The switch has no wall clock, so the collector gives the time.
        hdr.flow_record.time = 0;
        hdr.tag.wants = carry;
    }
    action begin_port_record(bit<8> kind, bit<8> flags, bit<8> carry) {
        hdr.port_key = { KEY_PORT, hdr.note.queue, hdr.note.port, hdr.note.node };
        hdr.port_record.setValid();
        hdr.port_record.kind = kind;
        hdr.port_record.flags = flags;
        hdr.port_record.hops = 0;
        hdr.port_record.hole_at = 0;
        hdr.port_record.time = 0;
        hdr.tag.wants = carry;
    }
    action path(bit<8> flags, bit<8> hole_at, bit<8> carry) {
        begin_flow_record(KIND_PATH, flags, hdr.note.hops, hole_at, carry);
        hdr.own_node.setValid();
        hdr.own_latency = { hdr.note.time };
        hdr.own_port = { hdr.note.egress_port };
    }
    action latency() {
        begin_flow_record(KIND_SET_LATENCY, 0, 0, 0, CARRY_APPEND);
        hdr.latency.setValid();
        hdr.latency.hop = hdr.note.hops - 1;
        hdr.latency.reserved = 0;
        hdr.latency.egress_port = hdr.note.egress_port;
        hdr.latency.value_high = 0;
        hdr.own_latency = { hdr.note.time };
        hdr.previous_latency = { NOT_REPORTED, NOT_REPORTED };
    }
    action dropped() {
        begin_flow_record(KIND_DROP, 0, 0, 0, CARRY_CONGESTION);
        hdr.drop_place.setValid();
        hdr.drop_place.key_type = KEY_PORT;
        hdr.drop_place.queue = hdr.note.egress_queue;
        hdr.drop_place.egress_port = hdr.note.egress_port;
        hdr.drop_cause = { hdr.bridged.detail, DROP_CODES_TOFINO };
        FOR_EACH_HOP(REMOVE_COLUMNS)
    }
    action queue() {
        begin_port_record(KIND_QUEUE, RECORD_HAS_FLOW, CARRY_CONGESTION);
        hdr.queue_sample = { 0, hdr.note.occupancy, NOT_REPORTED, 0 };
    }
    // Each sample is a finished count of one packet, and the collector adds them up.
    action sample() {
        begin_port_record(KIND_CULPRIT_BYTES, 0, CARRY_APPEND);
        hdr.culprit.setValid();
        hdr.culprit.final_reserved = 0;
        hdr.culprit.bytes_high = 0;
        hdr.culprit.total_high = 0;
        hdr.evidence.setValid();
        hdr.evidence.reports_high = 0;
        hdr.evidence.reports = 1;
        hdr.evidence.records = 1;
    }
    table begin_record {
        key = {
            hdr.tag.wants : ternary;
            hdr.ipv6.isValid() : ternary;
            hdr.note.hops : ternary;
            hdr.telemetry.version_flags : ternary;
        }
        actions = { path; latency; dropped; queue; sample; }
        const entries = {
            PATHS(WANT_REFRESH, PATH_FLAGS | RECORD_REFRESH, CARRY_WRITE, CARRY_LARGE_WRITE)
            PATHS(WANT_CHANGE, PATH_FLAGS, CARRY_APPEND, CARRY_LARGE_APPEND)
            (WANT_LATENCY, _, _, _): latency;
            (WANT_DROP, _, _, _): dropped;
            (WANT_QUEUE, _, _, _): queue;
        }
        const default_action = sample;
        size = 13;
    }

    action set_origin(bit<32> node_id, bit<16> reporter, bit<16> epoch, bit<8> copies) {
        hdr.own_node.value = node_id;
        hdr.latency.node = node_id;
        hdr.drop_place.node = node_id;
        hdr.flow_record.reporter = reporter;
        hdr.flow_record.epoch = epoch;
        hdr.key_write.copies = copies;
    }
    action set_port_origin(bit<16> reporter, bit<16> epoch) {
        hdr.port_record.reporter = reporter;
        hdr.port_record.epoch = epoch;
    }
    table origin {
        key = { hdr.port_record.isValid() : exact @name("is_of_port"); }
        actions = { set_origin; set_port_origin; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 2;
    }

    action begin_key_write(bit<8> key_len) {
        hdr.key_write.setValid();
        hdr.key_write.key_len = key_len;
        hdr.key_write.reserved = 0;
        hdr.key_write.after = 0;
    }
    table key_writes {
        key = {
            hdr.tag.wants : exact;
            hdr.ipv6.isValid() : exact;
        }
        actions = { begin_key_write; NoAction; }
        const entries = {
            (WANT_REFRESH, false): begin_key_write(16);
            (WANT_REFRESH, true): begin_key_write(40);
        }
        const default_action = NoAction;
        size = 2;
    }

    // Every copy comes back through one port, so this sees them all.
    bit<32> stamp;
    REGISTER(stamps, bit<1>, 1);
    UPDATE(next_stamp, stamps, bit<1>, {
        if ((int<32>)value == -1) {
            value = 1;
        } else {
            value = value + 1;
        }
        result = value;
    })
    action take_stamp() { RUN(next_stamp, 0, stamp); }

    // The control plane keeps this near the wall clock. The stamp makes it differ from the last sample's.
    action date_sample(bit<32> high, bit<16> middle) {
        hdr.evidence.since_high = high;
        hdr.evidence.since_middle = middle;
        hdr.evidence.since_low = stamp[15:0];
        hdr.culprit.count = stamp[15:0];
    }
    table wall_clock {
        key = { hdr.tag.isValid() : exact @name("always"); }
        actions = { date_sample; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 2;
    }

    MOVE_ACTION(widen_length, hdr.culprit.bytes, 16w0 ++ hdr.evidence.largest_packet)
    FOR_EACH_LEVEL(WEIGH)
    table weigh {
        key = { hdr.bridged.detail : exact; }
        actions = { FOR_EACH_LEVEL(WEIGH_NAME) }
        const entries = { FOR_EACH_LEVEL(WEIGH_ENTRY) }
        size = 9;
    }

    // As in common/wire/src/dta/spread.rs. A port's queues all go to one collector.
    PLAIN_CRC(port_crc, bit<32>, SPREAD_POLYNOMIAL, false)
    action hash_port() { GET_PLAIN_CRC(port_crc, key_hash, { KEY_PORT, 8w0, hdr.note.port, hdr.note.node }); }
    action report_to(bit<8> collector, PortId_t port) {
        hdr.bridged.detail = collector;
        SEND_TO(port);
    }
    action report_nowhere() { DROP(); }
    // Ternary, so that one collector takes one entry.
    table owners {
        key = { key_hash[11:0] : ternary @name("bucket"); }
        actions = { report_to; @defaultonly report_nowhere; }
        const default_action = report_nowhere;
        size = SPREAD_BUCKETS;
    }

    action keep_only_the_key() {
        hdr.tag.kind = TAG_RECORD;
        hdr.note.setInvalid();
        hdr.flow_key_start = { flow.key_type, flow.protocol, flow.vlan };
        hdr.ports.dst = flow.dst_port;
        hdr.ethernet.setInvalid();
        hdr.outer_vlan.setInvalid();
        hdr.inner_vlan.setInvalid();
        hdr.ipv4.setInvalid();
        hdr.ipv6.setInvalid();
        hdr.udp.setInvalid();
        hdr.tcp.setInvalid();
        hdr.marker.setInvalid();
        hdr.telemetry.setInvalid();
        hdr.bth.setInvalid();
        hdr.padding0 = { 0, 0, 0, 0, 0 };
        hdr.padding1 = { 0, 0, 0, 0, 0 };
        hdr.padding2 = { 0, 0, 0, 0, 0 };
    }

    apply {
        take_stamp();
        key_writes.apply();
        begin_record.apply();
        origin.apply();
        if (hdr.port_record.isValid()) {
            hdr.port_record.stamp = stamp;
            hash_port();
        } else {
            hdr.flow_record.stamp = stamp;
        }
        if (hdr.evidence.isValid()) {
            if (hdr.ipv4.isValid()) {
                hdr.evidence.largest_packet = hdr.ipv4.total_len;
            } else {
                hdr.evidence.largest_packet = hdr.ipv6.payload_len + IPV6_HEADER_LEN;
            }
            wall_clock.apply();
            widen_length();
            weigh.apply();
        }
        owners.apply();
        keep_only_the_key();
    }
}

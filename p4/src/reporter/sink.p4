// Takes INT off a packet that leaves the domain, and decides whether its copy is to become a report.
// A packet makes one report at most, and a path goes before congestion.

// The register holds when the next report is due. A time further off than one period is from before the clock's wrap.
#define TAKE_IF_DUE(next) {                 \
        if (value <= now || value > next) { \
            value = next;                   \
            result = 1;                     \
        } else {                            \
            result = 0;                     \
        }                                   \
    }

#define FLOW_KEY KEY_IPV4, hdr.ipv4.protocol, 16w0, hdr.ipv4.src, hdr.ipv4.dst, hdr.ports.src, hdr.ports.dst

control Sink(inout headers_t hdr, inout metadata_t meta, in bit<32> node, in hop_t own, in bit<32> clock,
             inout bit<16> growth, out bit<2> outcome) {
    bit<32> now;
    bit<32> next_refresh;
    bit<32> next_congestion;
    bit<16> generation;
    action set_periods(bit<32> refresh_ticks, bit<32> quota_ticks, bit<16> round) {
        now = clock;
        next_refresh = clock |+| refresh_ticks;
        next_congestion = clock |+| quota_ticks;
        generation = round;
    }
    // Keyed only so that it is written like any other table.
    table periods {
        key = { hdr.ipv4.isValid() : exact @name("is_ipv4"); }
        actions = { set_periods; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 2;
    }

    action set_path(bit<8> hops, bit<32> n0, bit<32> n1, bit<32> n2, bit<32> n3, bit<32> n4) {
        meta.note.hops_or_queue = hops;
        meta.note.node0 = n0;
        meta.note.node1 = n1;
        meta.note.node2 = n2;
        meta.note.node3 = n3;
        meta.note.node4 = n4;
    }
    action path_of_1() {
        set_path(1, node, 0, 0, 0, 0);
    }
    action path_of_2() {
        set_path(2, hdr.hop0.node, node, 0, 0, 0);
        growth = -(INT_FIXED_LEN + HOP_LEN);
    }
    action path_of_3() {
        set_path(3, hdr.hop0.node, hdr.hop1.node, node, 0, 0);
        growth = -(INT_FIXED_LEN + 2 * HOP_LEN);
    }
    action path_of_4() {
        set_path(4, hdr.hop0.node, hdr.hop1.node, hdr.hop2.node, node, 0);
        growth = -(INT_FIXED_LEN + 3 * HOP_LEN);
    }
    action path_of_5() {
        set_path(5, hdr.hop0.node, hdr.hop1.node, hdr.hop2.node, hdr.hop3.node, node);
        growth = -(INT_FIXED_LEN + 4 * HOP_LEN);
    }
    table read_path {
        key = { HOPS_PRESENT }
        actions = { path_of_1; path_of_2; path_of_3; path_of_4; path_of_5; }
        const entries = {
            (false, false, false, false): path_of_1;
            (true, false, false, false): path_of_2;
            (true, true, false, false): path_of_3;
            (true, true, true, false): path_of_4;
            (true, true, true, true): path_of_5;
        }
        size = 5;
    }

    // The digest covers the flow, so flows that share a place cause more reports and never fewer.
    bit<16> flow_place;
    bit<32> path_digest;
    bit<32> has_changed;
    bit<32> is_refresh_due;
    ZLIB_CRC(flow_crc, bit<16>)
    PLAIN_CRC(path_crc, bit<32>, SLOT_POLYNOMIAL_0, false)
    action hash_flow() { GET_ZLIB_CRC(flow_crc, flow_place, { FLOW_KEY }); }
    action hash_path() {
        GET_PLAIN_CRC(path_crc, path_digest, {
            generation, FLOW_KEY, meta.note.flags, meta.note.hops_or_queue,
            meta.note.node0, meta.note.node1, meta.note.node2, meta.note.node3, meta.note.node4
        });
    }
    REGISTER(path_digests, bit<16>, 65536);
    UPDATE(swap_digest, path_digests, bit<16>, {
        if (value != path_digest) {
            result = 1;
        } else {
            result = 0;
        }
        value = path_digest;
    })
    action check_path() { RUN(swap_digest, flow_place, has_changed); }
    REGISTER(refresh_times, bit<16>, 65536);
    UPDATE(take_refresh, refresh_times, bit<16>, TAKE_IF_DUE(next_refresh))
    action check_refresh() { RUN(take_refresh, flow_place, is_refresh_due); }

    // The control plane writes "occupancy is at least the threshold" as ternary entries for each hop. Their order
    // alternates with the clock, so that one congested hop does not hide another.
    bit<32> congested_node;
    hop_t congested;
    bool is_congested = false;
#define TAKE_HOP(hop_node, hop)                  \
    congested_node = hop_node;                   \
    congested.egress_port = hop.egress_port;     \
    congested.queue = hop.queue;                 \
    congested.occupancy = hop.occupancy;         \
    is_congested = true
    action congested_at_0() { TAKE_HOP(hdr.hop0.node, hdr.hop0); }
    action congested_at_1() { TAKE_HOP(hdr.hop1.node, hdr.hop1); }
    action congested_at_2() { TAKE_HOP(hdr.hop2.node, hdr.hop2); }
    action congested_at_3() { TAKE_HOP(hdr.hop3.node, hdr.hop3); }
    action congested_here() { TAKE_HOP(node, own); }
    table congestion {
        key = {
            clock[0:0] : ternary @name("turn");
            hdr.hop0.isValid() : ternary @name("has_hop0");
            hdr.hop1.isValid() : ternary @name("has_hop1");
            hdr.hop2.isValid() : ternary @name("has_hop2");
            hdr.hop3.isValid() : ternary @name("has_hop3");
            hdr.hop0.occupancy : ternary @name("occupancy0");
            hdr.hop1.occupancy : ternary @name("occupancy1");
            hdr.hop2.occupancy : ternary @name("occupancy2");
            hdr.hop3.occupancy : ternary @name("occupancy3");
            own.occupancy : ternary @name("own_occupancy");
        }
        actions = {
            congested_at_0; congested_at_1; congested_at_2; congested_at_3; congested_here; @defaultonly NoAction;
        }
        const default_action = NoAction;
        size = 256;
    }

    bit<16> queue_place;
    bit<32> is_within_quota = 0;
    ZLIB_CRC(queue_crc, bit<16>)
    action hash_queue() {
        GET_ZLIB_CRC(queue_crc, queue_place, { congested.queue, congested.egress_port, congested_node });
    }
    REGISTER(queue_report_times, bit<16>, 65536);
    UPDATE(take_quota, queue_report_times, bit<16>, TAKE_IF_DUE(next_congestion))
    action check_quota() { RUN(take_quota, queue_place, is_within_quota); }

    // As in wire/src/dta/spread.rs. A port's queues all go to one collector.
    bit<16> bucket;
    bit<16> port_bucket;
    PLAIN_CRC(flow_spread_crc, bit<16>, SPREAD_POLYNOMIAL, false)
    PLAIN_CRC(port_spread_crc, bit<16>, SPREAD_POLYNOMIAL, false)
    action spread_flow() { GET_PLAIN_CRC(flow_spread_crc, bucket, { FLOW_KEY }); }
    action spread_port() {
        GET_PLAIN_CRC(port_spread_crc, port_bucket, { KEY_PORT, 8w0, congested.egress_port, congested_node });
    }
    action report_to(bit<8> collector, session_t session) {
        meta.note.collector = collector;
        meta.session = session;
    }
    // Ternary, so that one collector takes one entry.
    table owners {
        key = { bucket[11:0] : ternary @name("bucket"); }
        actions = { report_to; @defaultonly NoAction; }
        const default_action = NoAction;
        size = SPREAD_BUCKETS;
    }

    action report_nothing() { outcome = SUNK_FILTERED; }
    action report_path() {
        outcome = SUNK_KEY_WRITE;
        meta.note.kind = KIND_PATH;
    }
    action report_refresh() {
        report_path();
        meta.note.flags = meta.note.flags | RECORD_REFRESH;
    }
    action report_congestion() {
        outcome = SUNK_APPEND;
        bucket = port_bucket;
        meta.note.kind = KIND_QUEUE;
        meta.note.hops_or_queue = congested.queue;
        meta.note.egress_port = congested.egress_port;
        meta.note.node0 = congested_node;
        REARRANGE(meta.note.node1 = (bit<32>)congested.occupancy)
    }
    table choose_report {
        key = {
            is_refresh_due[0:0] : ternary @name("is_refresh_due");
            has_changed[0:0] : ternary @name("has_changed");
            is_within_quota[0:0] : ternary @name("is_within_quota");
        }
        actions = { report_nothing; report_path; report_refresh; report_congestion; }
        const entries = {
            (1, _, _): report_refresh;
            (_, 1, _): report_path;
            (_, _, 1): report_congestion;
        }
        const default_action = report_nothing;
        size = 3;
    }

    action remove_int() {
        hdr.marker.setInvalid();
        hdr.telemetry.setInvalid();
        hdr.hop0.setInvalid();
        hdr.hop1.setInvalid();
        hdr.hop2.setInvalid();
        hdr.hop3.setInvalid();
    }

    apply {
        meta.note.setValid();
        meta.note.source = FROM_MIRROR;
        if (hdr.telemetry.isValid() && hdr.telemetry.hop_limit_reached == 1) {
            meta.note.flags = RECORD_HAS_HOLES;
        } else {
            meta.note.flags = 0;
        }
        periods.apply();
        read_path.apply();
        congestion.apply();
        remove_int();

        hash_flow();
        spread_flow();
        hash_path();
        check_path();
        check_refresh();
        if (is_congested) {
            hash_queue();
            spread_port();
            check_quota();
        }
        choose_report.apply();
        owners.apply();
    }
}

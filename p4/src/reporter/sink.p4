// Decides whether a packet that leaves the domain is to be reported, and notes a congested hop of its stack.
// Hops that the packet lacks read as zeros.

#define ROUND_LATENCY(n) hdr.hop##n.latency = hdr.hop##n.latency & latency_mask;
#define HOP_IN_DIGEST(n) , hdr.hop##n.node, hdr.hop##n.egress_port, hdr.hop##n.latency
#define OCCUPANCY_KEY(n) hdr.hop##n.occupancy : ternary @name(STRING(occupancy##n));
#define STRING(name) #name
#define CONGESTED_NAME(n) congested_at_##n;
#define CONGESTED_AT(n)                            \
    action congested_at_##n(bit<8> is_its_turn) {  \
        hdr.bridged.detail = is_its_turn;          \
        hdr.note.node = hdr.hop##n.node;           \
        hdr.note.port = hdr.hop##n.egress_port;    \
        hdr.note.queue = hdr.hop##n.queue;         \
        hdr.note.occupancy = hdr.hop##n.occupancy; \
    }

// Reads the stack. `is_filtering` is false if a software reporter does the filtering.
control Sink(inout headers_t hdr, in bit<32> flow_hash, in bit<32> now, in bit<16> luck, inout bool is_filtering,
             inout bit<32> next_refresh, inout bit<32> path_digest) {
    bit<16> generation;
    // The stack is about to be removed, and a copy has it as it arrived, so it can be rounded in place.
    action set_periods(bit<32> refresh_ticks, bit<32> latency_mask, bit<16> round) {
        is_filtering = true;
        next_refresh = now |+| refresh_ticks;
        generation = round;
        FOR_EACH_HOP(ROUND_LATENCY)
    }
    // Keyed only so that it is written like any other table.
    table periods {
        key = { hdr.tag.isValid() : exact @name("always"); }
        actions = { set_periods; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 2;
    }

    // The control plane writes "occupancy is at least the threshold" as ternary entries for each hop. Each hop has
    // one turn in 16 in which it goes first, so that one congested hop does not hide another. The other turns go to the
    // first and the last congested hop.
    FOR_EACH_HOP(CONGESTED_AT)
    table congestion {
        key = {
            luck[3:0] : ternary @name("turn");
            FOR_EACH_HOP(OCCUPANCY_KEY)
        }
        actions = { FOR_EACH_HOP(CONGESTED_NAME) @defaultonly NoAction; }
        const default_action = NoAction;
        size = 512;
    }

    // It covers the flow, so one that takes over another's place is news.
    ZLIB_CRC(path_crc, bit<32>)
    action hash_path() {
        GET_ZLIB_CRC(path_crc, path_digest, {
            generation, flow_hash, hdr.note.egress_port, hdr.telemetry.version_flags FOR_EACH_HOP(HOP_IN_DIGEST)
        });
    }

    apply {
        periods.apply();
        congestion.apply();
        hash_path();
    }
}

// Sends a copy of the packet after it through its queue, if the packet is to be reported.
control Follow(inout headers_t hdr, inout metadata_t meta, in clock_t clock, in bit<16> luck, in bool is_filtering,
               in bit<32> next_refresh, in bit<32> path_digest, INGRESS_INTRINSICS) {
    bit<1> is_news;
    Changes() paths;

    bit<1> is_refresh_due;
    REGISTER(refresh_times, bit<16>, 65536);
    CHECK(take_refresh, refresh_times, bit<16>, TAKE_IF_DUE(next_refresh))
    action check_refresh() { RUN(take_refresh, hdr.note.flow_hash[15:0], is_refresh_due); }

    action follow_for(bit<8> want) {
        hdr.tag.wants = want;
        meta.copy_wants = want;
        COPY_FROM_INGRESS();
    }
    table choose_path_record {
        key = {
            is_refresh_due : ternary;
            is_news : ternary;
        }
        actions = { follow_for; NoAction; }
        const entries = {
            (1, _): follow_for(WANT_REFRESH);
            (_, 1): follow_for(WANT_CHANGE);
        }
        const default_action = NoAction;
        size = 2;
    }

    action report_packet() { follow_for(WANT_CHANGE); }
    table sampling {
        key = { luck : ternary @name("luck"); }
        actions = { report_packet; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 2;
    }

    apply {
        if (is_filtering) {
            check_refresh();
            paths.apply(hdr.note.flow_hash[15:0], path_digest, clock, is_news);
            choose_path_record.apply();
        } else {
            sampling.apply();
        }
    }
}

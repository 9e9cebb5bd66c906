// What a restored packet can tell once it has left its queue: congestion, who causes it, and the sink's latency.
// None of them uses up another's turn.

// A sample of level L stands for 4 to the L packets. The level rises as the packets of a window do, from 64 on.
#define WITHIN(level) 0 &&& (0x1000000 - (64 << 2 * level))
#define ONE_IN(count) 0 &&& (count - 1)
// A hop has its own turn once in 16 packets, however many other queues they found congested. Samples from those turns
// alone give every flow its true share.
#define SAMPLE_AT(level) (WITHIN(level), ONE_IN((1 << 2 * level) / 16), 1): take_sample(level);
#define AMONG_THE_FIRST_32 0 &&& 0xffffe0
#define IS_CONGESTED (hdr.note.occupancy != 0)

control Queues(inout headers_t hdr, inout metadata_t meta, in bit<32> node, in bit<24> depth, inout clock_t clock) {
    bit<32> next_report;
    bit<32> latency_digest;
    action set_pace(bit<32> quota_ticks, bit<32> latency_mask) {
        next_report = clock.now |+| quota_ticks;
        latency_digest = hdr.note.time & latency_mask;
    }
    // It is empty if a software reporter does the filtering.
    table pace {
        key = { hdr.tag.isValid() : exact @name("always"); }
        actions = { set_pace; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 2;
    }

    bit<16> luck;
    bit<16> turn;
    DICE(sample_dice)
    DICE(turn_dice)
    action throw_for_sample() { THROW(sample_dice, luck); }
    action throw_for_turn() { THROW(turn_dice, turn); }

    // It takes the place of an earlier congested hop in its own turn, and in half of those that are not that hop's.
    action congested_here(bit<8> is_its_turn) {
        hdr.bridged.detail = is_its_turn;
        hdr.note.node = node;
        hdr.note.port = hdr.note.egress_port;
        hdr.note.queue = hdr.note.egress_queue;
        hdr.note.occupancy = depth;
    }
    table own_congestion {
        key = {
            turn[3:0] : ternary @name("turn");
            hdr.bridged.detail : ternary @name("is_earlier_hops_turn");
            hdr.note.occupancy : ternary @name("earlier_occupancy");
            depth : ternary @name("occupancy");
        }
        actions = { congested_here; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 128;
    }

    bit<16> queue_place;
    ZLIB_CRC(queue_crc, bit<16>)
    action hash_queue() { GET_ZLIB_CRC(queue_crc, queue_place, { hdr.note.queue, hdr.note.port, hdr.note.node }); }

    bit<1> is_within_quota = 0;
    REGISTER(queue_report_times, bit<16>, 65536);
    CHECK(take_quota, queue_report_times, bit<16>, TAKE_IF_DUE(next_report))
    action check_quota() { RUN(take_quota, queue_place, is_within_quota); }

    // The collector knows who waited in a queue from the flows in its records, of which it keeps the first 32. So each
    // of a window's first 32 flows has a record beside the quota.
    bit<16> member_place;
    bit<32> member;
    ZLIB_CRC(member_crc, bit<16>)
    action hash_member() {
        GET_ZLIB_CRC(member_crc, member_place, { hdr.note.flow_hash, hdr.note.queue, hdr.note.port, hdr.note.node });
    }
    ZLIB_CRC(window_crc, bit<32>)
    action date_member() { GET_ZLIB_CRC(window_crc, member, { hdr.note.flow_hash, clock.now[29:14] }); }
    bit<1> is_newcomer = 0;
    REGISTER(members, bit<16>, 65536);
    CHECK(swap_member, members, bit<16>, SWAP_IF_OTHER(member))
    action check_member() { RUN(swap_member, member_place, is_newcomer); }
    bit<32> newcomers;
    REGISTER(newcomer_counts, bit<16>, 65536);
    UPDATE(add_newcomer, newcomer_counts, bit<16>, COUNT_IN_WINDOW)
    action count_newcomer() { RUN(add_newcomer, queue_place, newcomers); }

    bit<32> packets;
    REGISTER(congested_packets, bit<16>, 65536);
    UPDATE(add_packet, congested_packets, bit<16>, COUNT_IN_WINDOW)
    action count_packet() { RUN(add_packet, queue_place, packets); }

    // By chance and not in turn, since flows that take turns in a queue could hide from that. From level 2 on, a
    // packet that one level passes over has too little luck for the higher ones too.
    action take_sample(bit<8> level) {
        hdr.bridged.detail = level;
        meta.copy_wants = meta.copy_wants | WANT_SAMPLE;
    }
    action pass_over() { hdr.bridged.detail = 0; }
    table samples {
        key = {
            packets[23:0] : ternary @name("packets");
            luck : ternary;
            hdr.bridged.detail : ternary;
        }
        actions = { take_sample; pass_over; }
        const entries = {
            (WITHIN(0), _, _): take_sample(0);
            (WITHIN(1), ONE_IN(4), _): take_sample(1);
            (WITHIN(1), _, _): pass_over;
            SAMPLE_AT(2) SAMPLE_AT(3) SAMPLE_AT(4) SAMPLE_AT(5) SAMPLE_AT(6) SAMPLE_AT(7)
            (_, ONE_IN(4096), 1): take_sample(8);
        }
        const default_action = pass_over;
        size = 10;
    }

    bit<1> is_latency_news;
    Changes() latencies;
    Window() window;

    // A follower's path has the latency already.
    action want(bit<8> records) { meta.copy_wants = meta.copy_wants | records; }
    table choose_records {
        key = {
            is_within_quota : ternary;
            is_newcomer : ternary;
            newcomers[23:0] : ternary @name("newcomers");
            is_latency_news : ternary;
            hdr.tag.wants : ternary;
        }
        actions = { want; NoAction; }
        const entries = {
            (1, _, _, 1, 0): want(WANT_QUEUE | WANT_LATENCY);
            (_, 1, AMONG_THE_FIRST_32, 1, 0): want(WANT_QUEUE | WANT_LATENCY);
            (1, _, _, _, _): want(WANT_QUEUE);
            (_, 1, AMONG_THE_FIRST_32, _, _): want(WANT_QUEUE);
            (_, _, _, 1, 0): want(WANT_LATENCY);
        }
        const default_action = NoAction;
        size = 5;
    }

    // Each branch has one table, so that a Tofino 1 can work on the latency meanwhile.
    apply {
        throw_for_sample();
        throw_for_turn();
        if (pace.apply().hit) {
            own_congestion.apply();
            window.apply(clock);
            latency_digest = latency_digest ^ hdr.note.flow_hash;
            hash_queue();
            hash_member();
            date_member();
            if (IS_CONGESTED) { check_member(); }
            if (IS_CONGESTED) { count_packet(); }
            if (IS_CONGESTED) { check_quota(); }
            latencies.apply(hdr.note.flow_hash[15:0], latency_digest, clock, is_latency_news);
            if (IS_CONGESTED) { samples.apply(); }
            if (is_newcomer == 1) { count_newcomer(); }
            choose_records.apply();
        }
    }
}

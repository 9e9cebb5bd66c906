// What a restored packet can tell once it has left its queue: congestion, who causes it, and the sink's latency.
// None of them uses up another's turn.

// A sample of level L stands for 4 to the L packets. The level rises as the packets of a window do, from 64 on.
#define SAMPLE_AT(level) \
    (0 &&& (0x1000000 - (64 << 2 * level)), 0 &&& ((1 << 2 * level) - 1)): take_sample(level);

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

    // It takes the place of an earlier congested hop in one turn of two.
    action congested_here() {
        hdr.note.node = node;
        hdr.note.port = hdr.note.egress_port;
        hdr.note.queue = hdr.note.egress_queue;
        hdr.note.occupancy = depth;
    }
    table own_congestion {
        key = {
            turn[0:0] : ternary @name("turn");
            hdr.note.occupancy : ternary @name("earlier_occupancy");
            depth : ternary @name("occupancy");
        }
        actions = { congested_here; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 64;
    }

    bit<16> queue_place;
    ZLIB_CRC(queue_crc, bit<16>)
    action hash_queue() { GET_ZLIB_CRC(queue_crc, queue_place, { hdr.note.queue, hdr.note.port, hdr.note.node }); }

    bit<1> is_within_quota;
    REGISTER(queue_report_times, bit<16>, 65536);
    CHECK(take_quota, queue_report_times, bit<16>, TAKE_IF_DUE(next_report))
    action check_quota() { RUN(take_quota, queue_place, is_within_quota); }

    bit<32> packets;
    REGISTER(congested_packets, bit<16>, 65536);
    UPDATE(add_packet, congested_packets, bit<16>, COUNT_IN_WINDOW)
    action count_packet() { RUN(add_packet, queue_place, packets); }

    // By chance and not in turn, since flows that take turns in a queue could hide from that. A packet that one level
    // passes over has too little luck for the higher ones too.
    action take_sample(bit<8> level) {
        hdr.bridged.detail = level;
        meta.copy_wants = meta.copy_wants | WANT_SAMPLE;
    }
    table samples {
        key = {
            packets[23:0] : ternary @name("packets");
            luck : ternary;
        }
        actions = { take_sample; NoAction; }
        const entries = { FOR_EACH_LEVEL(SAMPLE_AT) (_, 0): take_sample(8); }
        const default_action = NoAction;
        size = 10;
    }

    bit<1> is_latency_news;
    Changes() latencies;
    Window() window;

    apply {
        throw_for_sample();
        throw_for_turn();
        if (pace.apply().hit) {
            own_congestion.apply();
            window.apply(clock);
            latency_digest = latency_digest ^ hdr.note.flow_hash;
            hash_queue();
            if (hdr.note.occupancy != 0) {
                check_quota();
                count_packet();
            }
            latencies.apply(hdr.note.flow_hash[15:0], latency_digest, clock, is_latency_news);
            if (hdr.note.occupancy != 0) {
                samples.apply();
                if (is_within_quota == 1) {
                    meta.copy_wants = meta.copy_wants | WANT_QUEUE;
                }
            }
            // A follower's path has this latency already.
            if (is_latency_news == 1 && hdr.tag.wants == 0) {
                meta.copy_wants = meta.copy_wants | WANT_LATENCY;
            }
        }
    }
}

// Checks a report, and sends it to the loop port once for each write, or else to the CPU.

#include "gaps.p4"
#include "slot_hash.p4"

control Reports(inout headers_t hdr, inout metadata_t meta, in body_crcs_t crcs, in PortId_t cpu_port,
                INGRESS_INTRINSICS) {
    bit<4> verdict = VERDICT_ACCEPTED;
    bit<1> is_allowed = 0;
    bit<1> is_numbered = 0;

    action allow() { is_allowed = 1; }
    table allowed_senders {
        key = {
            INGRESS_PORT : ternary @name("ingress_port");
            hdr.ipv4.src : ternary @name("address");
        }
        actions = { allow; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 512;
    }

    action refuse(bit<4> cause) { verdict = cause; }
    action accept_as(bit<8> job, bit<8> target) {
        is_numbered = 1;
        hdr.work.job = job;
        hdr.work.target = target;
    }
    action take_sketch() {
        is_numbered = 1;
        verdict = VERDICT_SKETCH;
    }
#define OWN(opcode, size_class) true, opcode, DTA_VERSION, size_class
#define CLASS_ENTRIES(n)                                                               \
    (OWN(DTA_KEY_WRITE, n), KEY_WRITE_LEN(n), _, _, _): accept_as(JOB_KEY_WRITE, n);   \
    (OWN(DTA_APPEND, n), APPEND_LEN(n), _, _, _): accept_as(JOB_APPEND, n);            \
    (OWN(DTA_KEY_WRITE, n), _, _, _, _): refuse(VERDICT_BAD_LENGTH);                   \
    (OWN(DTA_APPEND, n), _, _, _, _): refuse(VERDICT_BAD_LENGTH);                      \
    (OWN(DTA_AGGREGATION, _), _, true, KIND_KEY_INCREMENT, n): accept_as(JOB_INCREMENT, n);
    table check_header {
        key = {
            hdr.dta.isValid() : ternary;
            hdr.dta.opcode : ternary;
            hdr.dta.version : ternary;
            hdr.dta.size_class : ternary;
            hdr.udp.length : ternary;
            hdr.aggregation.isValid() : ternary;
            hdr.aggregation.kind : ternary;
            hdr.aggregation.store : ternary;
        }
        actions = { accept_as; take_sketch; refuse; }
        const entries = {
            (false, _, _, _, _, _, _, _): refuse(VERDICT_TRUNCATED);
            CLASS_ENTRIES(0)
            CLASS_ENTRIES(1)
            CLASS_ENTRIES(2)
            (OWN(DTA_KEY_WRITE, _), _, _, _, _): refuse(VERDICT_UNKNOWN_TARGET);
            (OWN(DTA_APPEND, _), _, _, _, _): refuse(VERDICT_UNKNOWN_TARGET);
            (OWN(DTA_AGGREGATION, _), _, true, KIND_KEY_INCREMENT, _): refuse(VERDICT_UNKNOWN_TARGET);
            (OWN(DTA_AGGREGATION, _), _, _, _, _): take_sketch;
            (OWN(DTA_PROBE, _), _, _, _, _): refuse(VERDICT_OTHER);
            (true, DTA_KEY_WRITE, _, _, _, _, _, _): refuse(VERDICT_UNKNOWN_VERSION);
            (true, DTA_APPEND, _, _, _, _, _, _): refuse(VERDICT_UNKNOWN_VERSION);
            (true, DTA_AGGREGATION, _, _, _, _, _, _): refuse(VERDICT_UNKNOWN_VERSION);
        }
        const default_action = refuse(VERDICT_UNKNOWN_OPCODE);
        size = 24;
    }

    action pass() {}
#define FEW 0 &&& 0xf8
#define INCREMENT_ENTRY(key_len) (JOB_INCREMENT, _, FEW, key_len, INCREMENT_LEN(key_len), _): pass;
    table check_key {
        key = {
            hdr.work.job : ternary;
            hdr.work.target : ternary;
            hdr.keyed.copies : ternary;
            hdr.keyed.key_len : ternary;
            hdr.udp.length : ternary;
            hdr.front.isValid() : ternary;
        }
        actions = { pass; refuse; }
        const entries = {
            (JOB_APPEND, _, _, _, _, _): pass;
            (JOB_FOR_CPU, _, _, _, _, _): pass;
            (_, _, 0, _, _, _): refuse(VERDICT_BAD_COPIES);
            (_, _, 5, _, _, _): refuse(VERDICT_BAD_COPIES);
            (_, _, 6 &&& 0xfe, _, _, _): refuse(VERDICT_BAD_COPIES);
            // What is left below 8 is 1 to 4 copies. The parser has taken the body only for a sound key.
            (JOB_KEY_WRITE, _, FEW, _, _, true): pass;
            (JOB_INCREMENT, PORT_COUNTERS, FEW, 8, INCREMENT_LEN(8), _): pass;
            (JOB_INCREMENT, PORT_COUNTERS, FEW, _, _, _): refuse(VERDICT_BAD_KEY);
            EACH_KEY_LEN(INCREMENT_ENTRY)
            (_, _, FEW, _, _, _): refuse(VERDICT_BAD_KEY);
        }
        const default_action = refuse(VERDICT_BAD_COPIES);
        size = 20;
    }

    // The essential streams whose senders can send again, the CPU's own among them.
    action in_lane(bit<16> lane) { hdr.work.lane = lane; }
    table streams {
        key = {
            hdr.ipv4.src : exact @name("sender");
            hdr.work.collector : exact @name("collector");
            hdr.dta.reporter : exact @name("reporter");
            hdr.dta.epoch : exact @name("epoch");
            hdr.dta.opcode : exact @name("opcode");
            hdr.dta.size_class : exact @name("target");
        }
        actions = { in_lane; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 2 * LANES;
    }
    table plain_lists {
        key = {
            hdr.work.collector : exact @name("collector");
            hdr.dta.opcode : exact @name("opcode");
            hdr.dta.size_class : exact @name("target");
        }
        actions = { in_lane; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 64;
    }

    // An Append is multicast too, as a group of one, so that it cannot overtake a Key-Write.
    action replicate(bit<16> group) {
        MULTICAST_TO(group);
        hdr.bridged.is_looping = 1;
        hdr.ipv4.setInvalid();
        hdr.ports.setInvalid();
        hdr.udp.setInvalid();
        hdr.dta.setInvalid();
        hdr.aggregation.setInvalid();
        hdr.keyed.setInvalid();
        hdr.reserved.setInvalid();
    }
    action replicate_cell(bit<16> group) {
        replicate(group);
        hdr.order.setValid();
        hdr.work.carry = crcs.front ^ crcs.last;
    }
    action replicate_increment(bit<16> group) {
        replicate(group);
        hdr.key0.setInvalid(); hdr.key1.setInvalid(); hdr.key2.setInvalid();
        hdr.key3.setInvalid(); hdr.key4.setInvalid(); hdr.key5.setInvalid();
        hdr.key6.setInvalid(); hdr.key7.setInvalid(); hdr.key8.setInvalid();
        hdr.key9.setValid();
    }
    table copies {
        key = {
            hdr.work.collector : ternary @name("collector");
            hdr.work.job : ternary @name("job");
            hdr.work.target : ternary @name("target");
            hdr.keyed.copies : ternary @name("copies");
        }
        actions = { replicate_cell; replicate_increment; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 128;
    }

    action loop(bit<4> counted) { verdict = counted; }
    action to_cpu(bit<4> counted) {
        verdict = counted;
        hdr.slots.setInvalid();
        hdr.work.job = JOB_FOR_CPU;
        hdr.work.lane = (bit<16>)INGRESS_PORT;
        hdr.ethernet.dst = 0xffffffffffff;
        SEND_TO(cpu_port);
    }
    action discard() { DROP(); }
    action turn_away() {
        verdict = VERDICT_SENDER_NOT_ALLOWED;
        DROP();
    }
    // An essential report without a lane goes to the CPU even if it is unsound, since it has a turn in its stream.
    table route {
        key = {
            is_allowed : ternary;
            verdict : ternary;
            hdr.dta.flags[6:6] : ternary @name("is_essential");
            hdr.work.lane : ternary;
        }
        actions = { loop; to_cpu; discard; turn_away; }
        const entries = {
            (0, _, _, _): turn_away;
            (_, VERDICT_ACCEPTED, 0, _): loop(VERDICT_ACCEPTED);
            (_, VERDICT_SKETCH, 0, _): to_cpu(VERDICT_SKETCH);
            (_, VERDICT_OTHER, _, _): to_cpu(VERDICT_OTHER);
            (_, VERDICT_TRUNCATED, _, _): discard;
            (_, VERDICT_UNKNOWN_OPCODE, _, _): discard;
            (_, VERDICT_UNKNOWN_VERSION, _, _): discard;
            (_, _, 1, 0): to_cpu(VERDICT_OTHER);
            (_, VERDICT_ACCEPTED, 1, _): loop(VERDICT_OTHER);
            (_, _, 1, _): to_cpu(VERDICT_OTHER);
        }
        const default_action = discard;
        size = 10;
    }

    COUNTER(verdicts, bit<7>, 128);
    action count_verdict() { COUNT(verdicts, hdr.work.collector[2:0] ++ verdict); }

    SequenceGaps() gaps;
    SlotHashes() slot_hashes;

    // Tofino 1 interleaves only the tables of one block, so the long chains are not nested.
    apply {
        hdr.slots.setValid();
        hdr.work.flags = hdr.dta.flags;
        hdr.work.number = hdr.dta.sequence;
        slot_hashes.apply(hdr.keyed.key_len, meta.key, hdr.slots);
        allowed_senders.apply();
        check_header.apply();
        check_key.apply();
        gaps.apply(hdr.dta, hdr.work.collector, is_allowed, is_numbered);
        if (hdr.dta.flags[6:6] == 1) {
            streams.apply();
        } else {
            plain_lists.apply();
        }
        switch (route.apply().action_run) {
            loop: { copies.apply(); }
        }
        count_verdict();
    }
}

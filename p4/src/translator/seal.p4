// Turns what egress has numbered into a RoCEv2 request.

#ifdef BATCH
#include "pairs.p4"
#endif

control Seal(inout headers_t hdr, inout metadata_t meta, in body_crcs_t crcs, INGRESS_INTRINSICS) {
    bit<32> body_crc;
    bit<32> rest;
    bit<32> joint = 0;
    bit<64> offset = 0;

    action send_to(PortId_t port, bit<48> mac, bit<48> collector_mac, bit<32> address, bit<32> collector_address,
                   bit<8> tos, bit<32> queue_pair) {
        SEND_TO(port);
        hdr.ethernet.src = mac;
        hdr.ethernet.dst = collector_mac;
        hdr.ethernet.ether_type = ETHERTYPE_IPV4;
        hdr.ipv4.setValid();
        hdr.ipv4.version_ihl = IPV4_WITHOUT_OPTIONS;
        hdr.ipv4.tos = tos;
        hdr.ipv4.identification = 0;
        hdr.ipv4.fragment = DONT_FRAGMENT;
        hdr.ipv4.ttl = 64;
        hdr.ipv4.protocol = PROTOCOL_UDP;
        hdr.ipv4.src = address;
        hdr.ipv4.dst = collector_address;
        meta.has_new_ipv4 = true;
        hdr.ports.setValid();
        hdr.ports.src = ROCE_PORT;
        hdr.ports.dst = ROCE_PORT;
        hdr.udp.setValid();
        hdr.udp.checksum = 0;
        hdr.bth.setValid();
        hdr.bth.flags = ROCE_MIGRATED;
        hdr.bth.partition = 0xffff;
        hdr.bth.queue_pair = queue_pair;
        hdr.bth.psn = hdr.work.number & 0xffffff;
        hdr.remote.setValid();
        hdr.length.setValid();
        hdr.check.setValid();
        hdr.icrc.setValid();
    }
    table peers {
        key = { hdr.work.collector : exact @name("collector"); }
        actions = { send_to; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 16;
    }

#define REQUEST \
    bit<8> opcode, bit<16> ipv4_len, bit<16> udp_len, bit<64> base, bit<32> rkey, bit<32> mask, bit<32> icrc
#define ADDRESS_REQUEST()                    \
    hdr.bth.opcode = opcode;                 \
    hdr.ipv4.total_len = ipv4_len;           \
    hdr.udp.length = udp_len;                \
    hdr.remote.address = base;               \
    hdr.remote.rkey = rkey;                  \
    hdr.work.cell = hdr.work.cell & mask;    \
    rest = icrc
    action write(REQUEST, bit<32> length) {
        ADDRESS_REQUEST();
        hdr.length.value = length;
    }
    // `check` is that of a cell of zeros.
    action write_cells(REQUEST, bit<32> length, bit<32> check) {
        ADDRESS_REQUEST();
        hdr.length.value = length;
        hdr.check.value = check;
    }
    // The slot is ORed into `wake`, which is all ones for a list.
    action write_and_wake(REQUEST, bit<32> length, bit<32> check, bit<32> wake) {
        ADDRESS_REQUEST();
        hdr.length.value = length;
        hdr.check.value = check;
        hdr.immediate.setValid();
        hdr.immediate.value = wake;
    }
    action fetch_add(REQUEST) {
        ADDRESS_REQUEST();
        hdr.compare.setValid();
        hdr.compare.value = 0;
    }
    action discard() { DROP(); }
    table requests {
        key = {
            hdr.work.collector : exact @name("collector");
            hdr.work.job : exact @name("job");
            hdr.work.target : exact @name("target");
            hdr.work.shape : exact @name("shape");
            hdr.work.flags[7:7] : exact @name("is_immediate");
        }
        actions = { write; write_cells; write_and_wake; fetch_add; @defaultonly discard; }
        const default_action = discard;
        size = 512;
    }

    action in_16_bytes() { offset[31:0] = hdr.work.cell << 4; }
    action in_32_bytes() { offset[31:0] = hdr.work.cell << 5; }
    action in_64_bytes() { offset[31:0] = hdr.work.cell << 6; }
    action in_128_bytes() { offset[31:0] = hdr.work.cell << 7; }
    action in_256_bytes() { offset[31:0] = hdr.work.cell << 8; }
    table find_offset {
        key = {
            hdr.work.job : ternary;
            hdr.work.target : ternary;
        }
        actions = { in_16_bytes; in_32_bytes; in_64_bytes; in_128_bytes; in_256_bytes; }
        const entries = {
            (JOB_INCREMENT, PORT_COUNTERS): in_32_bytes;
            (JOB_INCREMENT, _): in_16_bytes;
            (_, 0): in_64_bytes;
            (_, 1): in_128_bytes;
        }
        const default_action = in_256_bytes;
        size = 4;
    }
    action add_offset() { hdr.remote.address = hdr.remote.address + offset; }
    action name_slot() { hdr.immediate.value = hdr.immediate.value | hdr.work.cell; }

    action leave_as_given() { rest = rest ^ body_crc; }
    action seal_cell() {
        hdr.check.value = hdr.check.value ^ body_crc;
        rest = rest ^ body_crc;
    }
    action add_nothing() {
        hdr.length.value = 0;
        hdr.check.value = 0;
    }
#ifdef BATCH
    bit<32> held_crc;
    bit<32> mismatch = 0;
    Pairs() pairs;
    action seal_pair() {
        hdr.second_check.setValid();
        hdr.second_check.value = hdr.check.value ^ body_crc;
        hdr.check.value = hdr.check.value ^ held_crc;
        rest = rest ^ body_crc;
    }
    action seal_held() {
        hdr.check.value = hdr.check.value ^ held_crc;
        rest = rest ^ held_crc;
    }
    action join_pair() { REARRANGE(joint = SWAPPED(held_crc) ^ hdr.second_check.value) }
#endif
    table seal {
        key = { hdr.work.shape : exact; }
        actions = {
            leave_as_given; seal_cell; add_nothing;
#ifdef BATCH
            seal_pair; seal_held;
#endif
        }
        const entries = {
            SHAPE_CELL: seal_cell;
            SHAPE_ADD_NOTHING: add_nothing;
#ifdef BATCH
            SHAPE_PAIR: seal_pair;
            SHAPE_HELD: seal_held;
#endif
        }
        const default_action = leave_as_given;
        size = 4;
    }

    action join_start() { body_crc = crcs.start ^ crcs.front; }
    action join_last() { body_crc = body_crc ^ crcs.last; }

    Icrc() icrc;

    apply {
        join_start();
        join_last();
        peers.apply();
        // An Append that is only held has no entry.
        requests.apply();
        find_offset.apply();
        add_offset();
        if (hdr.work.flags[7:7] == 1) {
            name_slot();
        }
#ifdef BATCH
        // SHAPE_HOLD, SHAPE_PAIR and SHAPE_HELD.
        if (hdr.work.shape[3:2] == 1) {
            pairs.apply(hdr, body_crc, held_crc, mismatch);
        }
        if (mismatch[31:1] != 0) {
            discard();
        }
#endif
        seal.apply();
#ifdef BATCH
        join_pair();
#endif
        icrc.apply(hdr, rest, joint);
        hdr.work.setInvalid();
    }
}

// Turns each copy of a report into an RDMA WRITE, and takes the collector's replies.
// Sequence numbers are given here, after the queue, so that a full queue leaves no gap in them.

#include "queue_pair.p4"
#include "icrc.p4"

// IPv4 20, UDP 8, BTH 12, RETH 16, the cell 64 and the ICRC 4.
const bit<16> WRITE_IPV4_LEN = 124;
const bit<16> WRITE_UDP_LEN = 104;

control SwitchEgress(inout headers_t hdr, inout metadata_t meta, EGRESS_INTRINSICS) {
    bit<32> now;
    bit<32> grace_end;
    bit<32> in_grace;
    bit<1> is_open;
    bit<32> cell_mask;
    bit<32> cell;
    bit<64> offset = 0;

    // A collector that has no entry is not connected, or is paused by the control plane.
    action write_to(bit<48> mac, bit<48> collector_mac, bit<32> collector_address, bit<24> queue_pair,
                    bit<64> base, bit<32> rkey, bit<32> mask) {
        hdr.ethernet.src = mac;
        hdr.ethernet.dst = collector_mac;
        hdr.ipv4.src = hdr.ipv4.dst;
        hdr.ipv4.dst = collector_address;
        hdr.bth.queue_pair = queue_pair;
        hdr.reth.address = base;
        hdr.reth.rkey = rkey;
        cell_mask = mask;
        is_open = 1;
    }
    action stay_closed() { is_open = 0; }
    table regions {
        key = {
            hdr.bridged.collector : exact @name("collector");
            hdr.bridged.job : exact @name("job");
        }
        actions = { write_to; @defaultonly stay_closed; }
        const default_action = stay_closed;
        size = 32;
    }

    action set_grace(bit<32> ticks) {
        now = NOW;
        grace_end = NOW |+| ticks;
    }
    table grace_periods {
        key = { hdr.bridged.collector : exact @name("collector"); }
        actions = { set_grace; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 16;
    }

    // When the grace period ends. It is forgotten afterwards, as the clock comes round again.
    REGISTER(grace_ends, bit<3>, MAX_COLLECTORS);
    UPDATE(grace_begin, grace_ends, bit<3>, { value = grace_end; result = 0; })
    UPDATE(grace_check, grace_ends, bit<3>, {
        if (value > now && value <= grace_end) {
            result = 1;
        } else {
            result = 0;
            value = 0;
        }
    })
    action begin_grace() { RUN(grace_begin, hdr.bridged.collector[2:0], in_grace); }
    action check_grace() { RUN(grace_check, hdr.bridged.collector[2:0], in_grace); }
    table step_grace {
        key = { hdr.bridged.job : exact; }
        actions = { begin_grace; check_grace; }
        const entries = {
            JOB_KEY_WRITE: check_grace;
            JOB_APPEND: check_grace;
            JOB_NAK: begin_grace;
        }
        size = 3;
    }

    action begin_write() {
        hdr.ipv4.tos = 0;
        hdr.ipv4.identification = 0;
        hdr.ipv4.fragment = DONT_FRAGMENT;
        hdr.ipv4.ttl = 64;
        hdr.ports.src = ROCE_PORT;
        hdr.ports.dst = ROCE_PORT;
        hdr.udp.checksum = 0;
        hdr.bth.setValid();
        hdr.bth.flags = 0;
        hdr.bth.partition = 0xffff;
        hdr.bth.congestion = 0;
        hdr.reth.setValid();
        hdr.reth.length = CELL_LEN;
        hdr.cell.setValid();
        hdr.cell.order = hdr.key_write.after;
        hdr.icrc.setValid();
        meta.has_new_ipv4 = true;
        meta.note.flags = hdr.dta.flags;
    }
    action note_key_write() {
        meta.note.copies = hdr.key_write.copies;
        meta.note.key_len = hdr.key_write.key_len;
    }
    action note_append() {
        meta.note.copies = 0;
        meta.note.key_len = 0;
    }

    // The flags act on a Key-Write's first copy alone.
    action plain_write() {
        hdr.bth.opcode = ROCE_WRITE;
        hdr.ipv4.total_len = WRITE_IPV4_LEN;
        hdr.udp.length = WRITE_UDP_LEN;
    }
    action immediate_write() {
        hdr.bth.opcode = ROCE_WRITE_WITH_IMMEDIATE;
        hdr.ipv4.total_len = WRITE_IPV4_LEN + 4;
        hdr.udp.length = WRITE_UDP_LEN + 4;
        hdr.immediate.setValid();
        hdr.immediate.value = WAKE_LISTS;
    }
    table choose_write {
        key = {
            REPLICA : ternary;
            hdr.dta.flags : ternary;
        }
        actions = { plain_write; immediate_write; }
        const entries = { (0, DTA_IMMEDIATE &&& DTA_IMMEDIATE): immediate_write; }
        const default_action = plain_write;
        size = 1;
    }

    action send(bit<8> outcome) {
        meta.note.outcome = outcome;
        hdr.bth.ack_request = 0;
    }
    // The CPU keeps an essential report until the ACK shows that it landed.
    action send_and_note(bit<8> outcome) {
        meta.note.outcome = outcome;
        hdr.bth.ack_request = 0x80;
        MIRROR();
    }
    action discard(bit<8> outcome) {
        meta.note.outcome = outcome;
        DROP();
    }
    action only_note(bit<8> outcome) {
        meta.note.outcome = outcome;
        MIRROR();
        DROP();
    }
    table decide {
        key = {
            hdr.bridged.job : ternary;
            is_open : ternary;
            in_grace[0:0] : ternary @name("in_grace");
            REPLICA : ternary;
            hdr.dta.flags : ternary;
        }
        actions = { send; send_and_note; discard; only_note; }
        const entries = {
            (JOB_ACK, _, _, _, _): only_note(OUTCOME_REPLY);
            (JOB_NAK, _, _, _, _): only_note(OUTCOME_REPLY);
            (JOB_APPEND, 1, 0, _, DTA_ESSENTIAL &&& DTA_ESSENTIAL): send_and_note(OUTCOME_APPEND);
            (JOB_APPEND, 1, 0, _, _): send(OUTCOME_APPEND);
            (_, 1, 0, 0, DTA_ESSENTIAL &&& DTA_ESSENTIAL): send_and_note(OUTCOME_KEY_WRITE);
            (_, 1, 0, 0, _): send(OUTCOME_KEY_WRITE);
            (_, 1, 0, _, _): send(OUTCOME_FURTHER_COPY);
            (_, _, _, 0, DTA_ESSENTIAL &&& DTA_ESSENTIAL): only_note(OUTCOME_HELD);
            (_, 0, _, 0, _): discard(OUTCOME_NO_COLLECTOR);
            (_, _, _, 0, _): discard(OUTCOME_RESYNCHRONISING);
        }
        const default_action = discard(OUTCOME_FURTHER_COPY_UNSENT);
        size = 10;
    }

    COUNTER(outcomes, bit<6>, 64);
    action count_outcome() { COUNT(outcomes, hdr.bridged.collector[2:0] ++ meta.note.outcome[2:0]); }

    action in_list() { cell = hdr.cell.order & cell_mask; }
    action in_slot_0() { cell = hdr.bridged.slot0 & cell_mask; }
    action in_slot_1() { cell = hdr.bridged.slot1 & cell_mask; }
    action in_slot_2() { cell = hdr.bridged.slot2 & cell_mask; }
    action in_slot_3() { cell = hdr.bridged.slot3 & cell_mask; }
    table choose_cell {
        key = {
            hdr.bridged.job : exact;
            REPLICA : exact;
        }
        actions = { in_list; in_slot_0; in_slot_1; in_slot_2; in_slot_3; }
        const entries = {
            (JOB_APPEND, 0): in_list;
            (JOB_KEY_WRITE, 0): in_slot_0;
            (JOB_KEY_WRITE, 1): in_slot_1;
            (JOB_KEY_WRITE, 2): in_slot_2;
            (JOB_KEY_WRITE, 3): in_slot_3;
        }
        size = 5;
    }

    action find_offset() { offset[31:0] = cell << 6; }
    action name_slot() { hdr.immediate.value = cell; }
    action finish_write() {
        hdr.reth.address = hdr.reth.address + offset;
        hdr.bth.psn = hdr.bridged.psn[23:0];
        hdr.dta.setInvalid();
        hdr.key_write.setInvalid();
    }

    action address_to_cpu() {
        hdr.cpu_ethernet.setValid();
        hdr.cpu_ethernet.dst = 0xffffffffffff;
        hdr.cpu_ethernet.src = 0x020000000000;
        hdr.cpu_ethernet.ether_type = ETHERTYPE_NOTE;
    }

    QueuePair() queue_pair;
    Checks() checks;

    apply {
        TAKE_NOTE()
        if (hdr.note.isValid()) {
            address_to_cpu();
        } else if (hdr.bridged.job == JOB_FORWARD) {
            if (hdr.bridged.flooded == 1 && hdr.bridged.ingress_port[8:0] == EGRESS_PORT) {
                DROP();
            }
        } else {
            meta.session = CPU_SESSION;
            meta.note.setValid();
            meta.note.source = FROM_MIRROR;
            meta.note.collector = hdr.bridged.collector;
            meta.note.ingress_port = hdr.bridged.ingress_port;
            grace_periods.apply();
            step_grace.apply();
            if (hdr.body.isValid()) {
                begin_write();
                regions.apply();
                choose_write.apply();
                if (hdr.key_write.isValid()) {
                    note_key_write();
                } else {
                    note_append();
                }
            }
            decide.apply();
            count_outcome();
            if (!hdr.body.isValid() || is_open == 1 && in_grace[0:0] == 0) {
                queue_pair.apply(hdr.bridged.job, hdr.bridged.collector[2:0], hdr.bridged.psn, meta.note, hdr.cell);
            }
            if (hdr.body.isValid()) {
                choose_cell.apply();
                find_offset();
                if (hdr.key_write.isValid() && hdr.immediate.isValid()) {
                    name_slot();
                }
                finish_write();
                checks.apply(hdr);
            }
        }
        hdr.bridged.setInvalid();
    }
}

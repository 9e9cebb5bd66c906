// Checks reports, hashes their keys and sends them to the collector's port, once for each copy.
// Replies go to that port's egress too, since the queue pair's state is there.

#include "slot_hash.p4"
#include "gaps.p4"

control SwitchIngress(inout headers_t hdr, inout metadata_t meta, INGRESS_INTRINSICS) {
#include "../shared/forwarding.p4"

    bit<4> verdict = VERDICT_ACCEPTED;

    action answer_arp(bit<48> mac, bit<32> address) {
        hdr.ethernet.dst = hdr.arp.sender_mac;
        hdr.ethernet.src = mac;
        hdr.arp.operation = 2;
        hdr.arp.target_mac = hdr.arp.sender_mac;
        hdr.arp.target_address = hdr.arp.sender_address;
        hdr.arp.sender_mac = mac;
        hdr.arp.sender_address = address;
        SEND_TO(INGRESS_PORT);
    }
    table own_addresses {
        key = {
            hdr.arp.isValid() : exact @name("is_arp");
            hdr.arp.operation : exact @name("operation");
            hdr.arp.target_address : exact @name("address");
        }
        actions = { answer_arp; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 32;
    }

    action take_reply(bit<8> collector, PortId_t port) {
        hdr.bridged.collector = collector;
        hdr.bridged.job = JOB_ACK;
        hdr.bridged.psn = (bit<32>)hdr.bth.psn;
        SEND_TO(port);
    }
    table replies {
        key = {
            hdr.aeth.isValid() : exact @name("is_reply");
            INGRESS_PORT : exact @name("ingress_port");
            hdr.ipv4.src : exact @name("collector_address");
            hdr.ipv4.dst : exact @name("address");
            hdr.bth.queue_pair : exact @name("queue_pair");
        }
        actions = { take_reply; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 32;
    }

    // A NAK names the first write that did not land.
    action take_nak() {
        hdr.bridged.job = JOB_NAK;
        hdr.bridged.psn = hdr.bridged.psn - 1;
    }

    action take_report(bit<8> collector) {
        hdr.bridged.collector = collector;
    }
    table report_addresses {
        key = {
            hdr.udp.isValid() : exact @name("is_udp");
            hdr.ipv4.dst : exact @name("address");
            hdr.ports.dst : exact @name("port");
        }
        actions = { take_report; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 32;
    }

    action accept_as(bit<8> job) { hdr.bridged.job = job; }
    action refuse(bit<4> cause) { verdict = cause; }
    table check_header {
        key = {
            hdr.dta.isValid() : ternary;
            hdr.dta.opcode : ternary;
            hdr.dta.version : ternary;
            hdr.dta.size_class : ternary;
            hdr.key_write.isValid() : ternary;
            hdr.body.isValid() : ternary;
        }
        actions = { accept_as; refuse; }
        const entries = {
            (false, _, _, _, _, _): refuse(VERDICT_TRUNCATED);
            (true, DTA_KEY_WRITE, DTA_VERSION, SMALL_CLASS, true, true): accept_as(JOB_KEY_WRITE);
            (true, DTA_APPEND, DTA_VERSION, SMALL_CLASS, false, true): accept_as(JOB_APPEND);
            (true, DTA_KEY_WRITE, DTA_VERSION, SMALL_CLASS, _, _): refuse(VERDICT_BAD_LENGTH);
            (true, DTA_APPEND, DTA_VERSION, SMALL_CLASS, _, _): refuse(VERDICT_BAD_LENGTH);
            (true, DTA_KEY_WRITE, DTA_VERSION, _, _, _): refuse(VERDICT_UNKNOWN_TARGET);
            (true, DTA_APPEND, DTA_VERSION, _, _, _): refuse(VERDICT_UNKNOWN_TARGET);
            (true, DTA_KEY_WRITE, _, _, _, _): refuse(VERDICT_UNKNOWN_VERSION);
            (true, DTA_APPEND, _, _, _, _): refuse(VERDICT_UNKNOWN_VERSION);
        }
        const default_action = refuse(VERDICT_UNKNOWN_OPCODE);
        size = 9;
    }

    action pass() {}
    table check_key_write {
        key = {
            hdr.key_write.copies : ternary;
            hdr.key_write.key_len : ternary;
        }
        actions = { pass; refuse; }
        const entries = {
            (0, _): refuse(VERDICT_BAD_COPIES);
            (5, _): refuse(VERDICT_BAD_COPIES);
            (6 &&& 0xfe, _): refuse(VERDICT_BAD_COPIES);
            // What is left below 8 is 1 to 4 copies. Keys are 4, 8, 12, 16 or 20 bytes.
            (0 &&& 0xf8, 0): refuse(VERDICT_BAD_KEY);
            (0 &&& 0xf8, 0 &&& 0xf3): pass;
            (0 &&& 0xf8, 16 &&& 0xfb): pass;
            (0 &&& 0xf8, _): refuse(VERDICT_BAD_KEY);
        }
        const default_action = refuse(VERDICT_BAD_COPIES);
        size = 7;
    }

    table allowed_senders {
        key = {
            INGRESS_PORT : ternary @name("ingress_port");
            hdr.ipv4.src : ternary @name("address");
        }
        actions = { pass; @defaultonly refuse; }
        const default_action = refuse(VERDICT_SENDER_NOT_ALLOWED);
        size = 512;
    }

    // An Append is multicast too, as a group of one, so that it cannot overtake a Key-Write.
    action replicate(bit<16> group) { MULTICAST_TO(group); }
    table copies {
        key = {
            hdr.bridged.collector : ternary @name("collector");
            hdr.bridged.job : ternary @name("job");
            hdr.key_write.copies : ternary @name("copies");
        }
        actions = { replicate; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 64;
    }

    COUNTER(verdicts, bit<7>, 128);
    action count_verdict() { COUNT(verdicts, hdr.bridged.collector[2:0] ++ verdict); }

    SlotHashes() slot_hashes;
    SequenceGaps() gaps;

    apply {
        hdr.bridged.setValid();
        hdr.bridged.source = FROM_INGRESS;
        hdr.bridged.job = JOB_FORWARD;
        hdr.bridged.flooded = 0;
        hdr.bridged.ingress_port = (bit<16>)INGRESS_PORT;
        if (hdr.key_write.isValid()) {
            slot_hashes.apply(hdr.key_write, hdr.body, hdr.bridged);
        }

        if (own_addresses.apply().hit) {
            // Answered.
        } else if (replies.apply().hit) {
            if (hdr.aeth.syndrome[7:5] != 0) {
                take_nak();
            }
        } else if (report_addresses.apply().hit) {
            if (allowed_senders.apply().hit) {
                check_header.apply();
            }
            if (hdr.bridged.job == JOB_KEY_WRITE) {
                check_key_write.apply();
            }
            count_verdict();
            if (verdict == VERDICT_ACCEPTED) {
                copies.apply();
                gaps.apply(hdr.dta, hdr.bridged.collector[2:0]);
            } else {
                DROP();
            }
        } else {
            hosts.apply();
        }
    }
}

// Source, transit and sink. All act in egress, where the queue's depth is known.
// The TCP or UDP checksum is left alone, and is right again once the sink has taken INT off.

struct hop_t {
    bit<16> egress_port;
    bit<8> queue;
    bit<24> occupancy;
}

#define HOPS_PRESENT             \
    hdr.hop0.isValid() : exact;  \
    hdr.hop1.isValid() : exact;  \
    hdr.hop2.isValid() : exact;  \
    hdr.hop3.isValid() : exact;

#include "stack.p4"
#include "sink.p4"
#include "report.p4"

control SwitchEgress(inout headers_t hdr, inout metadata_t meta, EGRESS_INTRINSICS) {
    bit<32> node;
    hop_t own;
    bit<32> clock;
    bit<16> growth = 0;
    bit<2> outcome;

    action read_intrinsics() {
        own.egress_port = (bit<16>)EGRESS_PORT;
        own.queue = QUEUE_ID;
        own.occupancy = QUEUE_DEPTH;
        clock = NOW;
        meta.has_new_ipv4 = true;
    }
    action to_switch(bit<32> node_id) {
        node = node_id;
        read_intrinsics();
    }
    action to_host(bit<32> node_id) {
        node = node_id;
        read_intrinsics();
    }
    table exit_ports {
        key = { EGRESS_PORT : exact @name("port"); }
        actions = { to_switch; to_host; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 512;
    }

    COUNTER(outcomes, bit<5>, 32);
    action count_outcome() { COUNT(outcomes, meta.note.collector[2:0] ++ outcome); }

    Stack() stack;
    Sink() sink;
    Report() report;

    apply {
        TAKE_NOTE()
        if (hdr.note.isValid()) {
            report.apply(hdr);
            meta.has_new_ipv4 = true;
        } else if (hdr.bridged.flooded == 1 && hdr.bridged.ingress_port[8:0] == EGRESS_PORT) {
            DROP();
        } else if (hdr.bridged.watched == 1 || hdr.hop0.isValid()) {
            switch (exit_ports.apply().action_run) {
                to_switch: {
                    stack.apply(hdr, node, own, growth);
                }
                to_host: {
                    sink.apply(hdr, meta, node, own, clock, growth, outcome);
                    count_outcome();
                    if (outcome != SUNK_FILTERED) {
                        MIRROR();
                    }
                }
            }
            hdr.ipv4.total_len = hdr.ipv4.total_len + growth;
            if (hdr.udp.isValid()) {
                hdr.udp.length = hdr.udp.length + growth;
            }
        }
        hdr.bridged.setInvalid();
    }
}

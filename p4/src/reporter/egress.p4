// Adds what is known only after the queue, and moves each copy one step on its way to becoming a report.

#include "queues.p4"
#include "envelope.p4"

control SwitchEgress(inout headers_t hdr, inout metadata_t meta, EGRESS_INTRINSICS) {
    bit<32> node;
    // Copies return to ingress, or go to a software reporter.
    action set_identity(bit<32> node_id, bit<8> copy_kind, session_t session) {
        node = node_id;
        meta.copy_kind = copy_kind;
        meta.session = session;
    }
    table identity {
        key = { hdr.tag.isValid() : exact @name("always"); }
        actions = { set_identity; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 2;
    }

    bit<24> depth;
    action leave_queue() {
        hdr.note.time = EGRESS_NS - hdr.note.time;
        depth = ARRIVAL_DEPTH;
    }
    action is_plain() {}
    action is_growing() { leave_queue(); }
    action is_sunk() { leave_queue(); }
    action is_follower() {
        leave_queue();
        DROP();
    }
    action is_dropped() {
        hdr.note.time = 0;
        DROP();
    }
    action is_deflected() {
        is_dropped();
        hdr.bridged.detail = DROP_TRAFFIC_MANAGER;
    }
    action is_returning() {}
    action is_report() {}

    action add_hop(bit<32> latency, bit<8> queue, bit<24> occupancy) {
        hdr.own_hop = { node, hdr.bridged.ingress_port, hdr.note.egress_port, latency, queue, occupancy };
    }
    action add_measured_hop() { add_hop(hdr.note.time, hdr.note.egress_queue, depth); }
    action add_unmeasured_hop() { add_hop(NOT_REPORTED, 0xff, 0xffffff); }
    action return_follower() {
        hdr.note.queue = hdr.note.egress_queue;
        hdr.note.occupancy = depth;
        meta.copy_wants = hdr.tag.wants;
        COPY_FROM_EGRESS();
    }

    // A returning copy becomes one record, and a copy of it the others. The queue goes before its samples, since the
    // collector counts those only within an episode.
    action split_off(bit<8> first, bit<8> rest) {
        hdr.tag.wants = first;
        meta.copy_kind = TAG_AGAIN;
        meta.copy_wants = rest;
        meta.session = RETURN_SESSION;
        COPY_WITH_TAG();
    }
    table split {
        key = { hdr.tag.wants : exact; }
        actions = { split_off; NoAction; }
        const entries = {
            WANT_QUEUE | WANT_SAMPLE | WANT_LATENCY: split_off(WANT_QUEUE, WANT_SAMPLE | WANT_LATENCY);
            WANT_QUEUE | WANT_SAMPLE: split_off(WANT_QUEUE, WANT_SAMPLE);
            WANT_QUEUE | WANT_LATENCY: split_off(WANT_QUEUE, WANT_LATENCY);
            WANT_SAMPLE | WANT_LATENCY: split_off(WANT_SAMPLE, WANT_LATENCY);
        }
        const default_action = NoAction;
        size = 4;
    }

    clock_t clock;
    MOVE_ACTION(read_clock, clock.now, NOW)

    bit<32> drops;
    REGISTER(drop_counts, bit<16>, 65536);
    UPDATE(add_drop, drop_counts, bit<16>, COUNT_IN_WINDOW)
    action count_drop() { RUN(add_drop, hdr.note.flow_hash[15:0], drops); }
    action want_drop() { meta.copy_wants = WANT_DROP; }
    table drop_budget {
        key = { drops[23:0] : ternary @name("drops"); }
        actions = { want_drop; NoAction; }
        const entries = { WITHIN_BUDGET: want_drop; }
        const default_action = NoAction;
        size = 1;
    }

    COUNTER(outcomes, bit<2>, 4);
    action keep_quiet() { COUNT(outcomes, FATE_FILTERED); }
    action leave_to_follower() { COUNT(outcomes, FATE_FORWARDED); }
    action withhold_drop() { COUNT(outcomes, FATE_UNREPORTED_DROP); }
    action copy_packet() {
        COUNT(outcomes, FATE_FORWARDED);
        COPY_FROM_EGRESS();
    }
    // Of the packets that want no record, only dropped ones have a detail.
    table conclude {
        key = {
            meta.copy_wants : ternary;
            hdr.bridged.detail : ternary;
            hdr.tag.wants : ternary;
        }
        actions = { keep_quiet; leave_to_follower; withhold_drop; copy_packet; }
        const entries = {
            (0, 0, 0): keep_quiet;
            (0, 0, _): leave_to_follower;
            (0, _, _): withhold_drop;
        }
        const default_action = copy_packet;
        size = 3;
    }

    table classify {
        key = {
            hdr.tag.kind : ternary;
            WAS_DEFLECTED : ternary @name("deflected");
        }
        actions = {
            is_plain; is_growing; is_sunk; is_follower; is_dropped; is_deflected; is_returning; is_report; NoAction;
        }
        const entries = {
            (_, 1): is_deflected;
            (TAG_PLAIN, _): is_plain;
            (TAG_GROWING, _): is_growing;
            (TAG_SUNK, _): is_sunk;
            (TAG_FOLLOWER, _): is_follower;
            (TAG_DROPPED, _): is_dropped;
            (TAG_RETURNING, _): is_returning;
            (TAG_AGAIN, _): is_returning;
            (TAG_RECORD, _): is_report;
            (TAG_TELEMETRY, _): is_report;
        }
        const default_action = NoAction;
        size = 10;
    }

    Window() window;
    Queues() queues;
    Envelope() envelope;

    apply {
        BEGIN_EGRESS()
        bool needs_conclusion = false;
        meta.copy_wants = 0;
        read_clock();
        identity.apply();
        switch (classify.apply().action_run) {
            is_plain: {
                if (hdr.bridged.flooded == 1 && hdr.bridged.ingress_port[8:0] == EGRESS_PORT) {
                    DROP();
                }
            }
            is_growing: { add_measured_hop(); }
            is_sunk: {
                queues.apply(hdr, meta, node, depth, clock);
                needs_conclusion = true;
            }
            is_follower: { return_follower(); }
            is_dropped:
            is_deflected: {
                // Ingress has counted the hop into the packet's lengths.
                if (hdr.tag.kind == TAG_GROWING) {
                    add_unmeasured_hop();
                }
                window.apply(clock);
                count_drop();
                drop_budget.apply();
                needs_conclusion = true;
            }
            is_returning: { split.apply(); }
            is_report: { envelope.apply(hdr, meta, node, EGRESS_ARGUMENTS); }
        }
        if (needs_conclusion) {
            conclude.apply();
        }
        if (hdr.tag.kind != TAG_RETURNING && hdr.tag.kind != TAG_AGAIN) {
            hdr.tag.setInvalid();
        }
        END_EGRESS()
    }
}

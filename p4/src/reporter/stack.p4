// Makes room for this switch's hop, which egress adds, or takes INT off. `growth` is what the packet gains.
// The TCP or UDP checksum and RoCEv2's ICRC are left alone, and are right again once the sink has taken INT off.

control Grow(inout headers_t hdr, inout bit<16> growth) {
    action begin_stack() {
        hdr.marker = { PROBE_MARKER_HIGH, PROBE_MARKER_LOW };
        hdr.telemetry = {
            SHIM_TYPE, INT_WORDS(1), 0, INT_VERSION, 0, HOP_WORDS, MAX_STACK_HOPS - 1, INSTRUCTIONS, 0, 0
        };
        hdr.tag.kind = TAG_GROWING;
        growth = INT_FIXED_LEN + HOP_LEN;
    }
    action count_hop() {
        hdr.telemetry.length = hdr.telemetry.length + HOP_WORDS;
        hdr.telemetry.remaining = hdr.telemetry.remaining - 1;
        hdr.tag.kind = TAG_GROWING;
        growth = HOP_LEN;
    }
    action mark_full() {
        hdr.telemetry.version_flags = hdr.telemetry.version_flags | INT_HOP_LIMIT_REACHED;
        hdr.tag.kind = TAG_FULL;
    }
    table make_room {
        key = {
            hdr.hop0.isValid() : exact;
            hdr.hop6.isValid() : exact;
        }
        actions = { begin_stack; count_hop; mark_full; }
        const entries = {
            (false, false): begin_stack;
            (true, false): count_hop;
            (true, true): mark_full;
        }
        size = 3;
    }

    apply {
        make_room.apply();
    }
}

#define REMOVE_HOP(n) hdr.hop##n.setInvalid();
#define WITH_HOPS(hops) (true, INT_WORDS(hops)): remove_stack(hops + 1, -(INT_FIXED_LEN + hops * HOP_LEN));

control Shrink(inout headers_t hdr, inout bit<16> growth) {
    action remove_stack(bit<8> hops, bit<16> change) {
        hdr.marker.setInvalid();
        hdr.telemetry.setInvalid();
        FOR_EACH_HOP(REMOVE_HOP)
        hdr.note.hops = hops;
        growth = change;
    }
    table restore {
        key = {
            hdr.hop0.isValid() : exact;
            hdr.telemetry.length : exact;
        }
        actions = { remove_stack; }
        const entries = {
            WITH_HOPS(1) WITH_HOPS(2) WITH_HOPS(3) WITH_HOPS(4) WITH_HOPS(5) WITH_HOPS(6) WITH_HOPS(7)
        }
        const default_action = remove_stack(1, 0);
        size = 7;
    }

    apply {
        restore.apply();
    }
}

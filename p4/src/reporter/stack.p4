// Adds this switch's hop to a packet that stays in the INT domain.

#define FILL_HOP(hop)                                        \
    hop.setValid();                                          \
    hop.node = node;                                         \
    hop.ingress_port = hdr.bridged.ingress_port;             \
    hop.egress_port = own.egress_port;                       \
    hop.queue = own.queue;                                   \
    hop.occupancy = own.occupancy

control Stack(inout headers_t hdr, in bit<32> node, in hop_t own, inout bit<16> growth) {
    action begin() {
        hdr.marker.setValid();
        hdr.marker.high = PROBE_MARKER_HIGH;
        hdr.marker.low = PROBE_MARKER_LOW;
        hdr.telemetry.setValid();
        hdr.telemetry.shim_type = SHIM_TYPE;
        hdr.telemetry.length = 3 + HOP_WORDS;
        hdr.telemetry.shim_reserved = 0;
        hdr.telemetry.version = INT_VERSION;
        hdr.telemetry.discard = 0;
        hdr.telemetry.hop_limit_reached = 0;
        hdr.telemetry.reserved = 0;
        hdr.telemetry.hop_words = HOP_WORDS;
        hdr.telemetry.remaining = MAX_STACK_HOPS - 1;
        hdr.telemetry.instructions = INSTRUCTIONS;
        hdr.telemetry.domain = 0;
        hdr.telemetry.domain_fields = 0;
        FILL_HOP(hdr.hop0);
        growth = INT_FIXED_LEN + HOP_LEN;
    }
    action count_hop() {
        hdr.telemetry.length = hdr.telemetry.length + HOP_WORDS;
        hdr.telemetry.remaining = hdr.telemetry.remaining - 1;
        growth = HOP_LEN;
    }
    action add_hop1() { FILL_HOP(hdr.hop1); count_hop(); }
    action add_hop2() { FILL_HOP(hdr.hop2); count_hop(); }
    action add_hop3() { FILL_HOP(hdr.hop3); count_hop(); }
    action mark_full() { hdr.telemetry.hop_limit_reached = 1; }
    table add_hop {
        key = { HOPS_PRESENT }
        actions = { begin; add_hop1; add_hop2; add_hop3; mark_full; }
        const entries = {
            (false, false, false, false): begin;
            (true, false, false, false): add_hop1;
            (true, true, false, false): add_hop2;
            (true, true, true, false): add_hop3;
            (true, true, true, true): mark_full;
        }
        size = 5;
    }

    apply {
        add_hop.apply();
    }
}

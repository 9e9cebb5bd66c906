// Forwards, and does all that needs the INT stack, since a Tofino 1 cannot parse so deep in egress.

#include "flow.p4"
#include "stack.p4"
#include "sink.p4"
#include "record.p4"

// The sink would miss INT behind half a header, or behind a false UDP length that has wrapped round on the way.
#define CAN_HAVE_INT (hdr.tcp.isValid() || (hdr.udp.isValid() && hdr.udp.length[15:15] == 0))

// The length keeps out what would outgrow the MTU on the way.
#define WATCH_LIST(list, addresses, protocol_field, length_field) \
    table list {                                                  \
        key = {                                                   \
            addresses.src : ternary @name("src_ip");              \
            addresses.dst : ternary @name("dst_ip");              \
            protocol_field : ternary @name("protocol");           \
            hdr.ports.src : ternary @name("src_port");            \
            hdr.ports.dst : ternary @name("dst_port");            \
            length_field : range @name("length");                 \
        }                                                         \
        actions = { watch; @defaultonly NoAction; }               \
        const default_action = NoAction;                          \
        size = 512;                                               \
    }

control SwitchIngress(inout headers_t hdr, inout metadata_t meta, INGRESS_INTRINSICS) {
    // Forwarding code can call this to drop a packet. If the packet is watched, the drop is reported with the code.
    action drop_for(bit<8> code) {
        hdr.bridged.detail = code;
        DROP();
    }

#include "../shared/forwarding.p4"

    action from_host() {}
    table entry_ports {
        key = { INGRESS_PORT : exact @name("port"); }
        actions = { from_host; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 512;
    }

    bool is_watched = false;
    action watch() { is_watched = true; }
    WATCH_LIST(watch_list, hdr.ipv4_addresses, hdr.ipv4.protocol, hdr.ipv4.total_len)
    WATCH_LIST(ipv6_watch_list, hdr.ipv6_addresses, hdr.ipv6.next_header, hdr.ipv6.payload_len)

    COUNTER(int_from_hosts, bit<1>, 1);
    action refuse_int() {
        COUNT(int_from_hosts, 0);
        drop_for(DROP_ACL_DENY);
    }

    bit<32> flow_hash;
    action begin_note(bit<16> port, bit<8> queue) {
        hdr.note.setValid();
        hdr.note.egress_port = port;
        hdr.note.egress_queue = queue;
        hdr.note.time = INGRESS_NS;
        hdr.note.flow_hash = flow_hash;
        hdr.note.occupancy = 0;
    }
    action to_switch() {
        begin_note((bit<16>)CHOSEN_PORT, CHOSEN_QUEUE);
        DEFLECT_ON_DROP();
    }
    // The session leads to the same port. Its number is as wide as any chip's, since they share one bfrt.json.
    action to_host(bit<10> session) {
        to_switch();
        hdr.tag.kind = TAG_SUNK;
        meta.copy_kind = TAG_FOLLOWER;
        meta.session = (session_t)session;
    }
    table exit_ports {
        key = { CHOSEN_PORT : exact @name("port"); }
        actions = { to_switch; to_host; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 512;
    }
    action note_drop() {
        begin_note(0xffff, 0xff);
        meta.copy_kind = TAG_DROPPED;
        meta.copy_wants = WANT_DROP;
        meta.session = RETURN_SESSION;
        COPY_FROM_INGRESS();
    }

    clock_t clock;
    bit<16> luck;
    DICE(dice)
    MOVE_ACTION(read_clock, clock.now, INGRESS_TICKS)
    action throw_dice() { THROW(dice, luck); }

    flow_t flow;
    bit<16> growth = 0;
    bool is_filtering = false;
    bit<32> next_refresh;
    bit<32> path_digest;
    Flow() read_flow;
    FlowHash() hash_flow;
    Window() window;
    Grow() grow;
    Shrink() shrink;
    Sink() sink;
    Follow() follow;
    Record() record;

    // The order of the branches decides how many stages a Tofino 1 needs.
    apply {
        read_flow.apply(hdr, flow);
        read_clock();
        throw_dice();
        if (!hdr.note.isValid()) {
            hdr.bridged.ingress_port = (bit<16>)INGRESS_PORT;
            hosts.apply();
            if (entry_ports.apply().hit) {
                if (hdr.marker.isValid()) {
                    refuse_int();
                } else if (CAN_HAVE_INT && hdr.ipv4.isValid()) {
                    watch_list.apply();
                } else if (CAN_HAVE_INT) {
                    ipv6_watch_list.apply();
                }
            }
        }
        window.apply(clock);
        hash_flow.apply(hdr, flow, flow_hash);
        if (hdr.note.isValid()) {
            record.apply(hdr, flow, flow_hash, INGRESS_ARGUMENTS);
        } else if (is_watched || hdr.hop0.isValid()) {
            if (hdr.ipv4.isValid()) {
                meta.has_new_ipv4 = true;
            }
            if (hdr.bridged.detail != 0) {
                note_drop();
            } else if (hdr.bridged.flooded == 0) {
                switch (exit_ports.apply().action_run) {
                    to_switch: { grow.apply(hdr, growth); }
                    to_host: { sink.apply(hdr, flow_hash, clock.now, luck, is_filtering, next_refresh, path_digest); }
                }
            }
            // A flooded packet may reach a host, so it goes without INT too.
            if (hdr.tag.kind == TAG_SUNK || hdr.tag.kind == TAG_PLAIN) {
                shrink.apply(hdr, growth);
            }
            if (hdr.udp.isValid()) {
                hdr.udp.length = hdr.udp.length + growth;
            }
            if (hdr.ipv4.isValid()) {
                hdr.ipv4.total_len = hdr.ipv4.total_len + growth;
            } else {
                hdr.ipv6.payload_len = hdr.ipv6.payload_len + growth;
            }
            if (hdr.tag.kind == TAG_SUNK) {
                follow.apply(hdr, meta, clock, luck, is_filtering, next_refresh, path_digest, INGRESS_ARGUMENTS);
            }
        }
        END_INGRESS()
    }
}

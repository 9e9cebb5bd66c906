// Forwards, and marks the watched packets that enter the INT domain here.

control SwitchIngress(inout headers_t hdr, inout metadata_t meta, INGRESS_INTRINSICS) {
#include "../shared/forwarding.p4"

    action from_host() {}
    table entry_ports {
        key = { INGRESS_PORT : exact @name("port"); }
        actions = { from_host; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 512;
    }

    // The length keeps out what would outgrow the MTU on the way.
    action watch() { hdr.bridged.watched = 1; }
    table watch_list {
        key = {
            hdr.ipv4.src : ternary @name("src_ip");
            hdr.ipv4.dst : ternary @name("dst_ip");
            hdr.ipv4.protocol : ternary @name("protocol");
            hdr.ports.src : ternary @name("src_port");
            hdr.ports.dst : ternary @name("dst_port");
            hdr.ipv4.total_len : range @name("length");
        }
        actions = { watch; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 512;
    }

    COUNTER(int_from_hosts, bit<1>, 1);
    action refuse_int() {
        COUNT(int_from_hosts, 0);
        DROP();
    }

    apply {
        hdr.bridged.setValid();
        hdr.bridged.source = FROM_INGRESS;
        hdr.bridged.flooded = 0;
        hdr.bridged.watched = 0;
        hdr.bridged.ingress_port = (bit<16>)INGRESS_PORT;
        hosts.apply();
        if (entry_ports.apply().hit) {
            if (hdr.marker.isValid()) {
                refuse_int();
            } else if (hdr.udp.isValid() || hdr.tcp.isValid()) {
                watch_list.apply();
            }
        }
    }
}

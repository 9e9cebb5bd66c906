// Sorts what arrives: work from a loop port or the CPU, reports, the collectors' replies, and ordinary traffic.

#include "crc.p4"
#include "reports.p4"
#include "seal.p4"

control SwitchIngress(inout headers_t hdr, inout metadata_t meta, INGRESS_INTRINSICS) {
#include "../shared/forwarding.p4"

    body_crcs_t body_crcs = { 0, 0, 0 };
    PortId_t cpu;

    action seal_it() {}
    action loop(PortId_t port) {
        SEND_TO(port);
        hdr.bridged.is_looping = 1;
        hdr.slots.setValid();
    }
    action hand_over(PortId_t port) { SEND_TO(port); }
    action unwrap() {
        SEND_TO(hdr.work.lane[8:0]);
        hdr.ethernet.ether_type = ETHERTYPE_IPV4;
        hdr.work.setInvalid();
    }
    action discard() { DROP(); }
    table works {
        key = {
            INGRESS_PORT : ternary @name("ingress_port");
            hdr.work.collector : ternary @name("collector");
            hdr.work.job : ternary @name("job");
        }
        actions = { seal_it; loop; hand_over; unwrap; @defaultonly discard; }
        const default_action = discard;
        size = 64;
    }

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

#define BEGIN_WORK(its_job)                      \
    hdr.ethernet.ether_type = ETHERTYPE_WORK;    \
    hdr.work.setValid();                         \
    hdr.work.job = its_job;                      \
    hdr.work.shape = SHAPE_NONE;                 \
    hdr.work.collector = collector;              \
    hdr.work.lane = 0

    action take_ack(bit<8> collector, PortId_t port) {
        BEGIN_WORK(JOB_FOR_CPU);
        hdr.ethernet.dst = 0xffffffffffff;
        SEND_TO(port);
    }
    // A NAK names the first write that did not land. It goes on to the CPU after the loop.
    action take_nak(bit<8> collector, PortId_t port) {
        BEGIN_WORK(JOB_NAK);
        hdr.ethernet.dst = 0xffffffffffff;
        hdr.work.flags = 0;
        hdr.work.number = hdr.bth.psn - 1;
        loop(port);
    }
    table replies {
        key = {
            hdr.aeth.isValid() : ternary @name("is_reply");
            INGRESS_PORT : ternary @name("ingress_port");
            hdr.ipv4.src : ternary @name("collector_address");
            hdr.ipv4.dst : ternary @name("address");
            hdr.bth.queue_pair[23:0] : ternary @name("queue_pair");
            hdr.bth.opcode : ternary @name("opcode");
            hdr.aeth.syndrome : ternary @name("syndrome");
        }
        actions = { take_ack; take_nak; discard; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 32;
    }

    action take_report(bit<8> collector, PortId_t cpu_port) {
        BEGIN_WORK(JOB_FOR_CPU);
        cpu = cpu_port;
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

    BodyCrcs() body;
    Reports() reports;
    Seal() seal;

    apply {
        hdr.bridged.setValid();
        hdr.bridged.is_looping = 0;
        hdr.bridged.flooded = 0;
        hdr.bridged.ingress_port = (bit<16>)INGRESS_PORT;
        body.apply(hdr, body_crcs);

        if (hdr.work.isValid()) {
            switch (works.apply().action_run) {
                seal_it: { seal.apply(hdr, meta, body_crcs, INGRESS_ARGUMENTS); }
            }
        } else if (report_addresses.apply().hit) {
            reports.apply(hdr, meta, body_crcs, cpu, INGRESS_ARGUMENTS);
        } else if (own_addresses.apply().miss) {
            if (replies.apply().miss) {
                hosts.apply();
            }
        }
    }
}

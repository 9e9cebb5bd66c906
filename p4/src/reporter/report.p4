// Turns the sink's copy of a packet into a DTA report. docs/formats.md has the records.

const bit<16> IPV4_LEN = 20;
const bit<32> ETHERNET_IPV4_LEN = 34;

#define FILL_FLOW_KEY(key)               \
    key.setValid();                      \
    key.key_type = KEY_IPV4;             \
    key.protocol = hdr.ipv4.protocol;    \
    key.vlan = 0;                        \
    key.src = hdr.ipv4.src;              \
    key.dst = hdr.ipv4.dst;              \
    key.src_port = hdr.ports.src;        \
    key.dst_port = hdr.ports.dst

control Report(inout headers_t hdr) {
    action write_path() {
        hdr.dta.opcode = DTA_KEY_WRITE;
        hdr.key_write.setValid();
        hdr.key_write.key_len = FLOW_KEY_LEN;
        hdr.key_write.reserved = 0;
        hdr.key_write.after = 0;
        FILL_FLOW_KEY(hdr.flow_key);
        hdr.record.flags = hdr.note.flags;
        hdr.record.hops = hdr.note.hops_or_queue;
        hdr.path.setValid();
        hdr.path.node0 = hdr.note.node0;
        hdr.path.node1 = hdr.note.node1;
        hdr.path.node2 = hdr.note.node2;
        hdr.path.node3 = hdr.note.node3;
        hdr.path.node4 = hdr.note.node4;
        hdr.ipv4.total_len = IPV4_LEN + KEY_WRITE_UDP_LEN;
        hdr.udp.length = KEY_WRITE_UDP_LEN;
        CUT_TO(ETHERNET_IPV4_LEN + (bit<32>)KEY_WRITE_UDP_LEN);
    }
    action write_congestion() {
        hdr.dta.opcode = DTA_APPEND;
        hdr.port_key.setValid();
        hdr.port_key.key_type = KEY_PORT;
        hdr.port_key.queue = hdr.note.hops_or_queue;
        hdr.port_key.egress_port = hdr.note.egress_port;
        hdr.port_key.node = hdr.note.node0;
        hdr.record.flags = RECORD_HAS_FLOW;
        hdr.record.hops = 0;
        hdr.queue_sample.setValid();
        hdr.queue_sample.occupancy = hdr.note.node1;
        hdr.queue_sample.congestion = NOT_REPORTED;
        hdr.queue_sample.peak = 0;
        FILL_FLOW_KEY(hdr.queue_flow);
        hdr.ipv4.total_len = IPV4_LEN + APPEND_UDP_LEN;
        hdr.udp.length = APPEND_UDP_LEN;
        CUT_TO(ETHERNET_IPV4_LEN + (bit<32>)APPEND_UDP_LEN);
    }

    action begin_report() {
        hdr.tcp.setInvalid();
        hdr.udp.setValid();
        hdr.udp.checksum = 0;
        hdr.dta.setValid();
        hdr.dta.version = DTA_VERSION;
        hdr.dta.size_class = SMALL_CLASS;
        hdr.record.setValid();
        hdr.record.kind = hdr.note.kind;
        hdr.record.reserved = 0;
        // The switch has no wall clock, so the collector gives the time.
        hdr.record.time = 0;
    }

    action send_report(bit<48> mac, bit<48> translator_mac, bit<32> address, bit<32> translator_address,
                       bit<16> reporter, bit<16> epoch, bit<8> flags) {
        hdr.ethernet.src = mac;
        hdr.ethernet.dst = translator_mac;
        hdr.ipv4.tos = 0;
        hdr.ipv4.identification = 0;
        hdr.ipv4.fragment = DONT_FRAGMENT;
        hdr.ipv4.ttl = 64;
        hdr.ipv4.protocol = PROTOCOL_UDP;
        hdr.ipv4.src = address;
        hdr.ipv4.dst = translator_address;
        hdr.ports.src = DTA_PORT;
        hdr.ports.dst = DTA_PORT;
        hdr.dta.flags = flags;
        hdr.dta.reporter = reporter;
        hdr.dta.epoch = epoch;
        hdr.record.reporter = reporter;
        hdr.record.epoch = epoch;
    }
    table translators {
        key = {
            hdr.note.collector : exact @name("collector");
            hdr.note.kind : exact @name("kind");
        }
        actions = { send_report; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 32;
    }

    action set_copies(bit<8> copies) { hdr.key_write.copies = copies; }
    table redundancy {
        key = { hdr.note.collector : exact @name("collector"); }
        actions = { set_copies; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 16;
    }

    // By collector and kind. All of a collector's reports leave by one port, so these see them all.
    REGISTER(sequences, bit<4>, 16);
    UPDATE(next_sequence, sequences, bit<4>, { result = value; value = value + 1; })
    action number_report() { RUN(next_sequence, hdr.note.collector[2:0] ++ hdr.note.kind[0:0], hdr.dta.sequence); }
    REGISTER(stamps, bit<3>, MAX_COLLECTORS);
    UPDATE(next_stamp, stamps, bit<3>, {
        if ((int<32>)value == -1) {
            value = 1;
        } else {
            value = value + 1;
        }
        result = value;
    })
    action stamp_record() { RUN(next_stamp, hdr.note.collector[2:0], hdr.record.stamp); }

    apply {
        begin_report();
        if (hdr.note.kind == KIND_PATH) {
            write_path();
            redundancy.apply();
        } else {
            write_congestion();
        }
        translators.apply();
        number_report();
        stamp_record();
        hdr.note.setInvalid();
    }
}

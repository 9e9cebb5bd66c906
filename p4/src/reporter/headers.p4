// The reporter's headers and metadata. INT is version 2.1 in MD mode, after a probe marker, which follows the
// UDP header or the first 20 bytes of the TCP header.

const bit<32> PROBE_MARKER_HIGH = 0x686f7073;
const bit<32> PROBE_MARKER_LOW = 0xc09e1d7a;
// Type 1 (MD), with no original port or protocol to restore.
const bit<8> SHIM_TYPE = 0x10;
const bit<4> INT_VERSION = 2;
// Node ID, ports and queue occupancy: three words for each hop.
const bit<16> INSTRUCTIONS = 0xd000;
const bit<8> HOP_WORDS = 3;
// The sink is one hop more. Five node IDs fill a small cell.
const bit<8> MAX_STACK_HOPS = 4;
// The marker, the shim and the INT header.
const bit<16> INT_FIXED_LEN = 24;
const bit<16> HOP_LEN = 12;

const bit<8> KEY_IPV4 = 0x04;
const bit<8> KEY_PORT = 0x20;
const bit<8> FLOW_KEY_LEN = 16;
const bit<8> KIND_PATH = 1;
const bit<8> KIND_QUEUE = 4;
const bit<8> RECORD_REFRESH = 0x01;
const bit<8> RECORD_HAS_HOLES = 0x10;
const bit<8> RECORD_HAS_FLOW = 0x20;
const bit<32> NOT_REPORTED = 0xffffffff;

// What the sink made of a packet: the index of the counter `outcomes`, after the collector.
const bit<2> SUNK_FILTERED = 0;
const bit<2> SUNK_KEY_WRITE = 1;
const bit<2> SUNK_APPEND = 2;

header tcp_h {
    bit<32> sequence;
    bit<32> acknowledgement;
    bit<32> flags_window;
    bit<32> checksum_urgent;
}

header marker_h {
    bit<32> high;
    bit<32> low;
}

header int_h {
    bit<8> shim_type;
    // In words, of this header without the shim's word, and of the stack.
    bit<8> length;
    bit<16> shim_reserved;
    bit<4> version;
    bit<1> discard;
    bit<1> hop_limit_reached;
    bit<10> reserved;
    bit<8> hop_words;
    bit<8> remaining;
    bit<16> instructions;
    bit<16> domain;
    bit<32> domain_fields;
}

header hop_h {
    bit<32> node;
    bit<16> ingress_port;
    bit<16> egress_port;
    bit<8> queue;
    bit<24> occupancy;
}

header flow_key_h {
    bit<8> key_type;
    bit<8> protocol;
    bit<16> vlan;
    bit<32> src;
    bit<32> dst;
    bit<16> src_port;
    bit<16> dst_port;
}

header port_key_h {
    bit<8> key_type;
    bit<8> queue;
    bit<16> egress_port;
    bit<32> node;
}

header record_h {
    bit<8> kind;
    bit<8> flags;
    bit<8> hops;
    bit<8> reserved;
    bit<16> reporter;
    bit<16> epoch;
    bit<32> stamp;
    bit<64> time;
}

header path_h {
    bit<32> node0;
    bit<32> node1;
    bit<32> node2;
    bit<32> node3;
    bit<32> node4;
}

header queue_sample_h {
    bit<32> occupancy;
    bit<32> congestion;
    bit<32> peak;
}

header bridged_h {
    bit<8> source;
    bit<8> flooded;
    bit<8> watched;
    bit<16> ingress_port;
}

// What the sink hands to its copy of the packet, which becomes the report. The flow is read from the copy itself.
header note_h {
    bit<8> source;
    bit<8> collector;
    bit<8> kind;
    bit<8> flags;
    // Of a path, its length; of congestion, the queue.
    bit<8> hops_or_queue;
    bit<8> spare;
    bit<16> egress_port;
    // Of congestion, the first is the node and the second the occupancy.
    bit<32> node0;
    bit<32> node1;
    bit<32> node2;
    bit<32> node3;
    bit<32> node4;
}

// In wire order.
struct headers_t {
    bridged_h bridged;
    note_h note;
    ethernet_h ethernet;
    ipv4_h ipv4;
    ports_h ports;
    udp_h udp;
    tcp_h tcp;
    marker_h marker;
    int_h telemetry;
    hop_h hop3;
    hop_h hop2;
    hop_h hop1;
    hop_h hop0;
    dta_h dta;
    key_write_h key_write;
    flow_key_h flow_key;
    port_key_h port_key;
    record_h record;
    path_h path;
    queue_sample_h queue_sample;
    flow_key_h queue_flow;
}

struct metadata_t {
    note_h note;
    session_t session;
    bool has_new_ipv4;
}

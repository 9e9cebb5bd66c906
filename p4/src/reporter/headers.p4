// The reporter's headers and metadata. docs/reference/wire-formats.md has the records.

header vlan_h {
    bit<16> tag;
    bit<16> ether_type;
}

// The addresses are headers of their own, so that they stay in place as part of a record's flow key.
header ipv4_start_h {
    bit<8> version_ihl;
    bit<8> tos;
    bit<16> total_len;
    bit<16> identification;
    bit<16> fragment;
    bit<8> ttl;
    bit<8> protocol;
    bit<16> checksum;
}

header ipv4_addresses_h {
    bit<32> src;
    bit<32> dst;
}

#define PACKET_CHECKSUM_FIELDS                                                                            \
    { hdr.ipv4.version_ihl, hdr.ipv4.tos, hdr.ipv4.total_len, hdr.ipv4.identification, hdr.ipv4.fragment, \
      hdr.ipv4.ttl, hdr.ipv4.protocol, hdr.ipv4_addresses.src, hdr.ipv4_addresses.dst }

header ipv6_start_h {
    bit<32> version_class_label;
    bit<16> payload_len;
    bit<8> next_header;
    bit<8> hop_limit;
}

header ipv6_addresses_h {
    bit<128> src;
    bit<128> dst;
}

header tcp_h {
    bit<32> sequence;
    bit<32> acknowledgement;
    bit<32> flags_window;
    bit<32> checksum_urgent;
}

header whole_udp_h {
    bit<16> src;
    bit<16> dst;
    bit<16> length;
    bit<16> checksum;
}

// RoCEv2's base transport header, up to the queue pair.
header bth_start_h {
    bit<8> opcode;
    bit<8> flags_version;
    bit<16> partition;
    bit<8> reserved;
    bit<8> qp_high;
    bit<16> qp_low;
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
    bit<8> version_flags;
    bit<8> reserved;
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
    bit<32> latency;
    bit<8> queue;
    bit<24> occupancy;
}

// The next three go in front of a packet, or of a copy, inside the switch.
header tag_h {
    bit<8> kind;
    // WANT_ flags. Of a sunk packet they are its follower's, and a record has a CARRY_ number here.
    bit<8> wants;
}

header bridged_h {
    bit<8> flooded;
    // A drop's code, whether it is the congested hop's own turn, a sample's level, or a record's collector.
    bit<8> detail;
    bit<16> ingress_port;
}

header note_h {
    bit<16> egress_port;
    bit<8> egress_queue;
    // At a sink, the length of the path.
    bit<8> hops;
    // In ns: when the packet arrived, and from egress on how long it stayed.
    bit<32> time;
    bit<32> flow_hash;
    // A congested hop, unless the occupancy is 0. A follower comes to hold the sink's own occupancy.
    bit<32> node;
    bit<8> queue;
    bit<24> occupancy;
    bit<16> port;
}

header flow_key_start_h {
    bit<8> key_type;
    bit<8> protocol;
    bit<16> vlan;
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
    bit<8> hole_at;
    bit<16> reporter;
    bit<16> epoch;
    bit<32> stamp;
    bit<64> time;
}

header word_h {
    bit<32> value;
}

header half_word_h {
    bit<16> value;
}

header queue_sample_h {
    bit<8> occupancy_high;
    bit<24> occupancy;
    bit<32> congestion;
    bit<32> peak;
}

header culprit_h {
    bit<16> count;
    bit<16> final_reserved;
    bit<32> bytes_high;
    bit<32> bytes;
    bit<32> total_high;
    bit<32> total;
}

header evidence_h {
    bit<56> reports_high;
    bit<8> reports;
    bit<32> since_high;
    bit<16> since_middle;
    bit<16> since_low;
    bit<16> largest_packet;
    bit<8> records;
    bit<8> flags;
    bit<32> sampling;
}

header drop_cause_h {
    bit<8> code;
    bit<8> codes;
}

// A latency record up to the low half of its value.
header latency_h {
    bit<8> hop;
    bit<8> reserved;
    bit<16> egress_port;
    bit<32> node;
    bit<32> value_high;
}

header previous_latency_h {
    bit<32> high;
    bit<32> low;
}

// Three of these fill any record's class. The mirror session cuts off what is too much.
header padding_h {
    bit<64> a;
    bit<64> b;
    bit<64> c;
    bit<64> d;
    bit<64> e;
}

// Telemetry Report 1.0, with the ports that both kinds of report have.
header telemetry_report_h {
    bit<32> version_flags;
    bit<32> node;
    bit<32> sequence;
    bit<32> ingress_time;
    bit<16> ingress_port;
    bit<16> egress_port;
}

header reported_hop_h {
    bit<32> latency;
    bit<8> queue;
    bit<24> occupancy;
}

header reported_drop_h {
    bit<8> queue;
    bit<8> code;
    bit<16> padding;
}

#define FOR_EACH_HOP(DO) DO(0) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6)
#define DECLARE_NODE(n) word_h node##n;
#define DECLARE_LATENCY(n) word_h latency##n;
#define DECLARE_PORT(n) half_word_h port##n;

// In wire order. A record's flow key is flow_key_start, the addresses and the ports.
struct headers_t {
    tag_h tag;
    bridged_h bridged;
    note_h note;

    ethernet_h outer_ethernet;
    ipv4_h outer_ipv4;
    whole_udp_h outer_udp;
    dta_h dta;
    telemetry_report_h report;
    reported_hop_h reported_hop;
    reported_drop_h reported_drop;

    key_write_h key_write;
    port_key_h port_key;
    record_h port_record;
    queue_sample_h queue_sample;
    culprit_h culprit;
    flow_key_start_h flow_key_start;

    ethernet_h ethernet;
    vlan_h outer_vlan;
    vlan_h inner_vlan;
    ipv4_start_h ipv4;
    ipv4_addresses_h ipv4_addresses;
    ipv6_start_h ipv6;
    ipv6_addresses_h ipv6_addresses;
    ports_h ports;
    udp_h udp;
    tcp_h tcp;
    marker_h marker;
    int_h telemetry;
    hop_h own_hop;
    hop_h hop6;
    hop_h hop5;
    hop_h hop4;
    hop_h hop3;
    hop_h hop2;
    hop_h hop1;
    hop_h hop0;
    bth_start_h bth;

    evidence_h evidence;
    record_h flow_record;
    port_key_h drop_place;
    drop_cause_h drop_cause;
    latency_h latency;
    FOR_EACH_HOP(DECLARE_NODE)
    word_h own_node;
    FOR_EACH_HOP(DECLARE_LATENCY)
    word_h own_latency;
    previous_latency_h previous_latency;
    FOR_EACH_HOP(DECLARE_PORT)
    half_word_h own_port;
    padding_h padding0;
    padding_h padding1;
    padding_h padding2;
}

// What a flow key has besides the addresses and the source port.
struct flow_t {
    bit<8> key_type;
    bit<8> protocol;
    bit<16> vlan;
    bit<16> dst_port;
}

struct metadata_t {
    // The tag and the mirror session of the packet's copy.
    bit<8> copy_kind;
    bit<8> copy_wants;
    session_t session;
    bool has_new_ipv4;
    TARGET_METADATA
}

// What goes in front of a copy: its own tag, and the packet's other two headers.
#define COPY_FIELDS(AND)                                                                                 \
    meta.copy_kind AND meta.copy_wants AND hdr.bridged.flooded AND hdr.bridged.detail AND                \
    hdr.bridged.ingress_port AND hdr.note.egress_port AND hdr.note.egress_queue AND hdr.note.hops AND    \
    hdr.note.time AND hdr.note.flow_hash AND hdr.note.node AND hdr.note.queue AND hdr.note.occupancy AND \
    hdr.note.port

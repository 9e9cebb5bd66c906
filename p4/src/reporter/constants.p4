// The reporter's numbers. INT is version 2.1 in MD mode, after a probe marker, which follows the UDP header or the
// first 20 bytes of the TCP header.

const bit<16> ETHERTYPE_IPV6 = 0x86dd;
const bit<16> ETHERTYPE_VLAN = 0x8100;
const bit<16> ETHERTYPE_SERVICE_VLAN = 0x88a8;
const bit<16> ETHERTYPE_STACKED_VLAN = 0x9100;
const bit<16> IPV6_HEADER_LEN = 40;
const bit<16> ROCE_PORT = 4791;

const bit<32> PROBE_MARKER_HIGH = 0x686f7073;
const bit<32> PROBE_MARKER_LOW = 0xc09e1d7a;
// Type 1 (MD), with no original port or protocol to restore.
const bit<8> SHIM_TYPE = 0x10;
const bit<8> INT_VERSION = 0x20;
const bit<8> INT_HOP_LIMIT_REACHED = 0x04;
// Node ID, ports, latency and queue occupancy: four words for each hop.
const bit<16> INSTRUCTIONS = 0xf000;
const bit<8> HOP_WORDS = 4;
// The sink is one hop more.
const bit<8> MAX_STACK_HOPS = 7;
// The marker, the shim and the INT header.
const bit<16> INT_FIXED_LEN = 24;
const bit<16> HOP_LEN = 16;
// The shim's length with this many hops.
#define INT_WORDS(hops) (3 + hops * HOP_WORDS)

// What a packet is to egress. docs/guides/p4-reporter.md has a report's way through the switch.
// A packet that is only forwarded.
const bit<8> TAG_PLAIN = 0;
// Watched packets: one that awaits this switch's hop, one with no room for it, and one that has been restored.
const bit<8> TAG_GROWING = 1;
const bit<8> TAG_FULL = 2;
const bit<8> TAG_SUNK = 3;
// Copies from ingress: of a sunk packet as it arrived, behind it in its queue, and of a packet that was dropped.
const bit<8> TAG_FOLLOWER = 4;
const bit<8> TAG_DROPPED = 5;
// A copy on its way back to ingress to become a record, and a copy of that copy for the next record.
const bit<8> TAG_RETURNING = 6;
const bit<8> TAG_AGAIN = 7;
// A record with the rest of its packet behind it, and then the copy that is cut to length.
const bit<8> TAG_RECORD = 8;
const bit<8> TAG_FINISHED = 9;
// A copy that becomes a Telemetry Report.
const bit<8> TAG_TELEMETRY = 10;

// The records that a copy is to become.
const bit<8> WANT_REFRESH = 0x01;
const bit<8> WANT_CHANGE = 0x02;
const bit<8> WANT_DROP = 0x04;
const bit<8> WANT_QUEUE = 0x08;
const bit<8> WANT_SAMPLE = 0x10;
const bit<8> WANT_LATENCY = 0x20;

// How a record travels. Large ones are of size class 2, and the others of class 1.
const bit<8> CARRY_WRITE = 0;
const bit<8> CARRY_LARGE_WRITE = 1;
const bit<8> CARRY_APPEND = 2;
const bit<8> CARRY_LARGE_APPEND = 3;
const bit<8> CARRY_CONGESTION = 4;

// The indices of the counter `outcomes`.
const bit<2> FATE_FILTERED = 0;
const bit<2> FATE_FORWARDED = 1;
const bit<2> FATE_UNREPORTED_DROP = 2;

// The mirror session that leads to the recirculation port.
const session_t RETURN_SESSION = 1;
// What a copy keeps of its packet: all headers up to a READ's, with two tags, IPv6 and a full stack.
const bit<16> COPIED_LEN = 236;

const bit<8> KEY_IPV4 = 0x04;
const bit<8> KEY_IPV6 = 0x06;
const bit<8> KEY_PORT = 0x20;
const bit<8> KEY_HAS_QP = 0x40;
const bit<8> KIND_PATH = 1;
const bit<8> KIND_DROP = 3;
const bit<8> KIND_QUEUE = 4;
const bit<8> KIND_CULPRIT_BYTES = 8;
const bit<8> KIND_SET_LATENCY = 11;
const bit<8> RECORD_REFRESH = 0x01;
const bit<8> RECORD_HAS_LATENCIES = 0x04;
const bit<8> RECORD_HAS_PORTS = 0x08;
const bit<8> RECORD_HAS_HOLES = 0x10;
const bit<8> RECORD_HAS_FLOW = 0x20;
const bit<8> EVIDENCE_IS_STANDING = 1;
const bit<8> EVIDENCE_HAS_SAMPLING = 2;
const bit<32> NOT_REPORTED = 0xffffffff;

// Drop codes are those of Intel's switch.p4.
const bit<8> DROP_CODES_TOFINO = 2;
const bit<8> DROP_TRAFFIC_MANAGER = 71;
const bit<8> DROP_ACL_DENY = 80;

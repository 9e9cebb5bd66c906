// The translator's headers and metadata.

const bit<16> ROCE_PORT = 4791;
const bit<8> ROCE_WRITE = 0x0a;
const bit<8> ROCE_WRITE_WITH_IMMEDIATE = 0x0b;
const bit<8> ROCE_ACKNOWLEDGE = 0x11;
const bit<32> WAKE_LISTS = 0xffffffff;
// IEEE's first type for local experiments. It never leaves the CPU port.
const bit<16> ETHERTYPE_NOTE = 0x88b5;
const session_t CPU_SESSION = 1;
// The most writes that can be unconfirmed when a NAK comes.
const bit<32> HISTORY_LEN = 8192;

// What egress is to do with a packet.
const bit<8> JOB_FORWARD = 0;
const bit<8> JOB_KEY_WRITE = 1;
const bit<8> JOB_APPEND = 2;
const bit<8> JOB_ACK = 3;
const bit<8> JOB_NAK = 4;

// What ingress made of a report: the index of the counter `verdicts`, after the collector.
const bit<4> VERDICT_ACCEPTED = 0;
const bit<4> VERDICT_TRUNCATED = 1;
const bit<4> VERDICT_UNKNOWN_OPCODE = 2;
const bit<4> VERDICT_UNKNOWN_VERSION = 3;
const bit<4> VERDICT_UNKNOWN_TARGET = 4;
const bit<4> VERDICT_BAD_LENGTH = 5;
const bit<4> VERDICT_BAD_COPIES = 6;
const bit<4> VERDICT_BAD_KEY = 7;
const bit<4> VERDICT_SENDER_NOT_ALLOWED = 8;

// What egress made of it: the index of the counter `outcomes`, after the collector.
const bit<8> OUTCOME_KEY_WRITE = 0;
const bit<8> OUTCOME_FURTHER_COPY = 1;
const bit<8> OUTCOME_APPEND = 2;
const bit<8> OUTCOME_RESYNCHRONISING = 3;
const bit<8> OUTCOME_NO_COLLECTOR = 4;
const bit<8> OUTCOME_HELD = 5;
const bit<8> OUTCOME_FURTHER_COPY_UNSENT = 6;
const bit<8> OUTCOME_REPLY = 7;

header arp_h {
    bit<32> address_types;
    bit<16> address_lengths;
    bit<16> operation;
    bit<48> sender_mac;
    bit<32> sender_address;
    bit<48> target_mac;
    bit<32> target_address;
}

header bth_h {
    bit<8> opcode;
    bit<8> flags;
    bit<16> partition;
    bit<8> congestion;
    bit<24> queue_pair;
    bit<8> ack_request;
    bit<24> psn;
}

header aeth_h {
    bit<8> syndrome;
    bit<24> message_count;
}

header reth_h {
    bit<64> address;
    bit<32> rkey;
    bit<32> length;
}

header word_h {
    bit<32> value;
}

header cell_h {
    bit<32> check;
    bit<32> order;
}

header body_h {
    bit<32> w0;  bit<32> w1;  bit<32> w2;  bit<32> w3;  bit<32> w4;  bit<32> w5;  bit<32> w6;
    bit<32> w7;  bit<32> w8;  bit<32> w9;  bit<32> w10; bit<32> w11; bit<32> w12; bit<32> w13;
}

#define BODY_WORDS(b) b.w0, b.w1, b.w2, b.w3, b.w4, b.w5, b.w6, b.w7, b.w8, b.w9, b.w10, b.w11, b.w12, b.w13

header bridged_h {
    bit<8> source;
    bit<8> job;
    bit<8> collector;
    bit<8> flooded;
    bit<16> ingress_port;
    // Of a reply: the last write that landed. Egress puts a write's own number here.
    bit<32> psn;
    // Of a Key-Write: each copy's hash.
    bit<32> slot0;
    bit<32> slot1;
    bit<32> slot2;
    bit<32> slot3;
}

// Tells the switch CPU of a reply or an essential report. The packet follows, as it left egress.
header note_h {
    bit<8> source;
    bit<8> collector;
    bit<8> outcome;
    // Of a report.
    bit<8> flags;
    bit<8> copies;
    bit<8> key_len;
    bit<16> ingress_port;
    // Of a reply, and from before it took effect: the numbers of the last write and the last list entry sent,
    // and how many entries were sent after the last write that landed.
    bit<32> last_psn;
    bit<32> last_entry;
    bit<32> unconfirmed;
}

// In wire order.
struct headers_t {
    bridged_h bridged;
    ethernet_h cpu_ethernet;
    note_h note;
    ethernet_h ethernet;
    arp_h arp;
    ipv4_h ipv4;
    ports_h ports;
    udp_h udp;
    dta_h dta;
    key_write_h key_write;
    bth_h bth;
    aeth_h aeth;
    reth_h reth;
    word_h immediate;
    cell_h cell;
    body_h body;
    word_h icrc;
}

struct metadata_t {
    note_h note;
    session_t session;
    bool has_new_ipv4;
}

// The translator's headers and metadata.

header arp_h {
    bit<32> address_types;
    bit<16> address_lengths;
    bit<16> operation;
    bit<48> sender_mac;
    bit<32> sender_address;
    bit<48> target_mac;
    bit<32> target_address;
}

header aggregation_h {
    bit<8> kind;
    bit<8> store;
}

// Of a Key-Write or a Key-Increment.
header keyed_h {
    bit<8> copies;
    bit<8> key_len;
}

header reserved_h {
    bit<16> value;
}

header amounts_h {
    bit<64> first;
    bit<64> second;
}

header bth_h {
    bit<8> opcode;
    bit<8> flags;
    bit<16> partition;
    // Each is the low 24 bits.
    bit<32> queue_pair;
    bit<32> psn;
}

header aeth_h {
    bit<8> syndrome;
    bit<24> message_count;
}

// What a RETH and an AtomicETH begin with.
header remote_h {
    bit<64> address;
    bit<32> rkey;
}

header word_h {
    bit<32> value;
}

header compare_h {
    bit<64> value;
}

header words5_h {
    bit<32> w0; bit<32> w1; bit<32> w2; bit<32> w3; bit<32> w4;
}

header words11_h {
    bit<32> w0; bit<32> w1; bit<32> w2; bit<32> w3; bit<32> w4; bit<32> w5; bit<32> w6; bit<32> w7;
    bit<32> w8; bit<32> w9; bit<32> w10;
}

header words15_h {
    bit<32> w0; bit<32> w1; bit<32> w2;  bit<32> w3;  bit<32> w4;  bit<32> w5;  bit<32> w6; bit<32> w7;
    bit<32> w8; bit<32> w9; bit<32> w10; bit<32> w11; bit<32> w12; bit<32> w13; bit<32> w14;
}

header half_h {
    bit<992> bytes;
}

#define WORDS5(h) h.w0, h.w1, h.w2, h.w3, h.w4
#define WORDS11(h) WORDS5(h), h.w5, h.w6, h.w7, h.w8, h.w9, h.w10
#define WORDS15(h) WORDS11(h), h.w11, h.w12, h.w13, h.w14

header bridged_h {
    bit<8> is_looping;
    bit<8> flooded;
    bit<16> ingress_port;
}

// Each copy's hash, on the way to egress.
header slots_h {
    bit<32> s0;
    bit<32> s1;
    bit<32> s2;
    bit<32> s3;
}

// Follows the Ethernet header on the loop ports and the CPU port.
header work_h {
    bit<8> job;
    // A size class, or a store of counters.
    bit<8> target;
    bit<8> shape;
    bit<8> flags;
    bit<8> collector;
    // Where its list keeps the first Append of a pair.
    bit<8> bin;
    // The lane, or 0 for a write that nothing keeps track of. To and from the CPU, a port.
    bit<16> lane;
    // The turn that it needs in its lane, and after egress its PSN. Of a NAK, the last PSN that landed.
    bit<32> number;
    // The CRC of the first half of a large body.
    bit<32> carry;
    // Its low bits are the slot or the entry.
    bit<32> cell;
    // The same for both Appends of a pair, and for no others.
    bit<32> stamp;
}

// In wire order.
struct headers_t {
    bridged_h bridged;
    slots_h slots;
    ethernet_h ethernet;
    work_h work;
    arp_h arp;
    ipv4_h ipv4;
    ports_h ports;
    udp_h udp;

    dta_h dta;
    aggregation_h aggregation;
    keyed_h keyed;
    reserved_h reserved;
    amounts_h amounts;
    // A Key-Increment's key ends with the last of these.
    word_h key0; word_h key1; word_h key2; word_h key3; word_h key4; word_h key5;
    word_h key6; word_h key7; word_h key8; word_h key9; word_h key10;

    bth_h bth;
    aeth_h aeth;
    remote_h remote;
    // A FETCH_ADD has its amount in `length` and `check`, and the write of a port's key has that in the last two.
    word_h length;
    word_h immediate;
    word_h check;
    compare_h compare;

    // These fill a large cell with `check`. The last three are hashed, so a cell ends with them: a small one has just
    // `last`, and a medium one all three.
    word_h order;
    half_h first_half;
    words11_h front;
    words5_h middle;
    words15_h last;

#ifdef BATCH
    // The second cell of a pair.
    word_h second_check;
    words11_h second_front;
    words5_h second_middle;
    words15_h second_last;
#endif

    word_h icrc;
}

// A key, moved to the end and led by zeros, and its first word again.
struct key_t {
    bit<32> first;
    bit<32> w0; bit<32> w1; bit<32> w2; bit<32> w3; bit<32> w4; bit<32> w5; bit<32> w6; bit<32> w7;
    bit<32> w8; bit<32> w9; bit<32> w10;
}

struct metadata_t {
    key_t key;
    bool has_new_ipv4;
}

// Headers that both programs handle.

header ethernet_h {
    bit<48> dst;
    bit<48> src;
    bit<16> ether_type;
}

header ipv4_h {
    bit<8> version_ihl;
    bit<8> tos;
    bit<16> total_len;
    bit<16> identification;
    bit<16> fragment;
    bit<8> ttl;
    bit<8> protocol;
    bit<16> checksum;
    bit<32> src;
    bit<32> dst;
}

#define IPV4_CHECKSUM_FIELDS(ip) \
    { ip.version_ihl, ip.tos, ip.total_len, ip.identification, ip.fragment, ip.ttl, ip.protocol, ip.src, ip.dst }

// Only whole packets without options are looked into; the rest are forwarded as they are.
const bit<8> IPV4_WITHOUT_OPTIONS = 0x45;
const bit<16> DONT_FRAGMENT = 0x4000;
#define UNFRAGMENTED 0 &&& 0x3fff

// The first word of both TCP and UDP.
header ports_h {
    bit<16> src;
    bit<16> dst;
}

header udp_h {
    bit<16> length;
    bit<16> checksum;
}

header dta_h {
    bit<8> opcode;
    bit<8> version;
    bit<8> flags;
    bit<8> size_class;
    bit<16> reporter;
    bit<16> epoch;
    bit<32> sequence;
}

header key_write_h {
    bit<8> copies;
    bit<8> key_len;
    bit<16> reserved;
    bit<32> after;
}

// Numbers that the programs share with the Rust side and the control plane. tests/p4/test_drift.py compares them.

const bit<16> ETHERTYPE_IPV4 = 0x0800;
const bit<16> ETHERTYPE_ARP = 0x0806;
const bit<8> PROTOCOL_TCP = 6;
const bit<8> PROTOCOL_UDP = 17;

const bit<16> DTA_PORT = 40040;
const bit<8> DTA_VERSION = 1;
const bit<8> DTA_KEY_WRITE = 0x81;
const bit<8> DTA_APPEND = 0x82;
const bit<8> DTA_ESSENTIAL = 0x40;
const bit<8> DTA_IMMEDIATE = 0x80;

const bit<32> SLOT_POLYNOMIAL_0 = 0x1edc6f41;
const bit<32> SLOT_POLYNOMIAL_1 = 0x814141ab;
const bit<32> SLOT_POLYNOMIAL_2 = 0xf4acfb13;
const bit<32> SLOT_POLYNOMIAL_3 = 0xa833982b;
const bit<32> SPREAD_POLYNOMIAL = 0x741b8cd7;
const bit<32> SPREAD_BUCKETS = 4096;
const bit<32> ZLIB_POLYNOMIAL = 0x04c11db7;

const bit<32> MAX_COLLECTORS = 8;
const bit<32> MAX_HOSTS = 4096;
const bit<16> FLOOD_GROUP = 1;

// A body is parsed only if the UDP length says that it fills a cell. Nothing is skipped in a packet that may be
// ordinary traffic.

// The UDP lengths of reports.
#define APPEND_LEN(size_class) (16w8 + 12 + (64 << size_class) - 8)
#define KEY_WRITE_LEN(size_class) (APPEND_LEN(size_class) + 8)
#define INCREMENT_LEN(key_len) (16w8 + 12 + 20 + key_len)

#define EACH_KEY_LEN(do) do(4) do(8) do(12) do(16) do(20) do(24) do(28) do(32) do(36) do(40) do(44)

// The parser aligns a key, since ALUs cannot move words among so many containers.
#define KEY(to, from) meta.key.w##to = hdr.front.w##from;
#define KEY_STATE(key_len, copies)            \
    state key_of_##key_len {                  \
        packet.extract(hdr.front);            \
        copies                                \
        transition after_key;                 \
    }
#define TO_KEY_STATE(key_len) key_len: key_of_##key_len;
#define KEY_WORD_STATE(key_len, word, next)        \
    state last_##key_len {                         \
        packet.extract(hdr.key##word);             \
        meta.key.w##word = hdr.key##word.value;    \
        transition next;                           \
    }
#define TO_INCREMENT(key_len) (DTA_AGGREGATION, INCREMENT_LEN(key_len)): increment;
#define TO_KEY_WORD_STATE(key_len) INCREMENT_LEN(key_len): last_##key_len;

parser PacketParser(packet_in packet, inout headers_t hdr, inout metadata_t meta) {
    state start {
        meta.key = { 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 };
        meta.has_new_ipv4 = false;
        packet.extract(hdr.ethernet);
        transition select(hdr.ethernet.ether_type) {
            ETHERTYPE_IPV4: ipv4;
            ETHERTYPE_ARP: arp;
            ETHERTYPE_WORK: work;
            default: accept;
        }
    }
    state arp {
        packet.extract(hdr.arp);
        transition accept;
    }
    state ipv4 {
        packet.extract(hdr.ipv4);
        transition select(hdr.ipv4.version_ihl, hdr.ipv4.fragment, hdr.ipv4.protocol) {
            (IPV4_WITHOUT_OPTIONS, UNFRAGMENTED, PROTOCOL_UDP): udp;
            default: accept;
        }
    }
    state udp {
        packet.extract(hdr.ports);
        transition select(hdr.ports.dst) {
            DTA_PORT: dta_length;
            ROCE_PORT: roce;
            default: accept;
        }
    }

    state roce {
        packet.extract(hdr.udp);
        packet.extract(hdr.bth);
        transition select(hdr.bth.opcode) {
            ROCE_ACKNOWLEDGE: aeth;
            ROCE_ATOMIC_ACKNOWLEDGE: aeth;
            default: accept;
        }
    }
    state aeth {
        packet.extract(hdr.aeth);
        transition accept;
    }

    state dta_length {
        packet.extract(hdr.udp);
        transition select(hdr.udp.length) {
            0 &&& 0xfff0: accept;
            16 &&& 0xfffc: accept;
            default: dta;
        }
    }
    state dta {
        packet.extract(hdr.dta);
        transition select(hdr.dta.opcode, hdr.udp.length) {
            (DTA_APPEND, APPEND_LEN(2)): front;
            (DTA_KEY_WRITE, KEY_WRITE_LEN(0)): key_write;
            (DTA_KEY_WRITE, KEY_WRITE_LEN(1)): key_write;
            (DTA_KEY_WRITE, KEY_WRITE_LEN(2)): key_write;
            EACH_KEY_LEN(TO_INCREMENT)
            default: accept;
        }
    }
    state key_write {
        packet.extract(hdr.keyed);
        packet.extract(hdr.reserved);
        packet.extract(hdr.order);
        meta.key.first = packet.lookahead<bit<32>>();
        transition select(hdr.keyed.key_len) {
            EACH_KEY_LEN(TO_KEY_STATE)
            default: accept;
        }
    }
    KEY_STATE(4, KEY(10, 0))
    KEY_STATE(8, KEY(9, 0) KEY(10, 1))
    KEY_STATE(12, KEY(8, 0) KEY(9, 1) KEY(10, 2))
    KEY_STATE(16, KEY(7, 0) KEY(8, 1) KEY(9, 2) KEY(10, 3))
    KEY_STATE(20, KEY(6, 0) KEY(7, 1) KEY(8, 2) KEY(9, 3) KEY(10, 4))
    KEY_STATE(24, KEY(5, 0) KEY(6, 1) KEY(7, 2) KEY(8, 3) KEY(9, 4) KEY(10, 5))
    KEY_STATE(28, KEY(4, 0) KEY(5, 1) KEY(6, 2) KEY(7, 3) KEY(8, 4) KEY(9, 5) KEY(10, 6))
    KEY_STATE(32, KEY(3, 0) KEY(4, 1) KEY(5, 2) KEY(6, 3) KEY(7, 4) KEY(8, 5) KEY(9, 6) KEY(10, 7))
    KEY_STATE(36, KEY(2, 0) KEY(3, 1) KEY(4, 2) KEY(5, 3) KEY(6, 4) KEY(7, 5) KEY(8, 6) KEY(9, 7)
                  KEY(10, 8))
    KEY_STATE(40, KEY(1, 0) KEY(2, 1) KEY(3, 2) KEY(4, 3) KEY(5, 4) KEY(6, 5) KEY(7, 6) KEY(8, 7)
                  KEY(9, 8) KEY(10, 9))
    KEY_STATE(44, KEY(0, 0) KEY(1, 1) KEY(2, 2) KEY(3, 3) KEY(4, 4) KEY(5, 5) KEY(6, 6) KEY(7, 7)
                  KEY(8, 8) KEY(9, 9) KEY(10, 10))
    state after_key {
        transition select(hdr.udp.length) {
            KEY_WRITE_LEN(2): middle;
            default: accept;
        }
    }
    state increment {
        packet.extract(hdr.aggregation);
        packet.extract(hdr.keyed);
        packet.extract(hdr.amounts);
        meta.key.first = packet.lookahead<bit<32>>();
        transition select(hdr.udp.length) {
            EACH_KEY_LEN(TO_KEY_WORD_STATE)
            default: accept;
        }
    }
    KEY_WORD_STATE(44, 0, last_40)
    KEY_WORD_STATE(40, 1, last_36)
    KEY_WORD_STATE(36, 2, last_32)
    KEY_WORD_STATE(32, 3, last_28)
    KEY_WORD_STATE(28, 4, last_24)
    KEY_WORD_STATE(24, 5, last_20)
    KEY_WORD_STATE(20, 6, last_16)
    KEY_WORD_STATE(16, 7, last_12)
    KEY_WORD_STATE(12, 8, last_8)
    KEY_WORD_STATE(8, 9, last_4)
    KEY_WORD_STATE(4, 10, accept)

    state work {
        packet.extract(hdr.work);
        transition select(hdr.work.shape, hdr.work.target) {
            (SHAPE_NONE, _): order;
            (SHAPE_RAW, _): raw;
            (SHAPE_KEY, _): port_key;
            (SHAPE_ADD_SECOND, _): second_amount;
            (SHAPE_ADD_FIRST &&& SHAPE_ADD_FIRST, _): first_amount;
#ifdef BATCH
            (SHAPE_PAIR, 0): second_last;
            (SHAPE_PAIR, 1): second_front;
#endif
            (_, 0): last;
            (_, 1): front;
            default: large;
        }
    }
    state order {
        packet.extract(hdr.order);
        transition accept;
    }
    // A Key-Increment comes round as its two amounts and the last eight bytes of its key.
    state first_amount {
        packet.extract(hdr.length);
        packet.extract(hdr.check);
        packet.advance(128);
        transition accept;
    }
    state second_amount {
        packet.advance(64);
        packet.extract(hdr.length);
        packet.extract(hdr.check);
        packet.advance(64);
        transition accept;
    }
    state port_key {
        packet.advance(128);
        packet.extract(hdr.immediate);
        packet.extract(hdr.check);
        transition accept;
    }
    state raw {
        packet.extract(hdr.check);
        transition large;
    }
    state large {
        packet.extract(hdr.order);
        packet.extract(hdr.first_half);
        transition front;
    }
    state front {
        packet.extract(hdr.front);
        transition middle;
    }
    state middle {
        packet.extract(hdr.middle);
        transition last;
    }
    state last {
        packet.extract(hdr.last);
        transition accept;
    }
#ifdef BATCH
    // The copy is hashed, and then gives its place to the cell that was held.
#define SECOND(part, next)                   \
    state second_##part {                    \
        packet.extract(hdr.second_##part);   \
        hdr.part = hdr.second_##part;        \
        transition next;                     \
    }
    SECOND(front, second_middle)
    SECOND(middle, second_last)
    SECOND(last, accept)
#endif
}

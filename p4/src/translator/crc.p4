// zlib's CRC-32 of more than one hash unit can read, by linearity.
//
// Every CRC here starts from zero and is not inverted. It is then the XOR of the CRCs of a message's parts, each in
// its place among zeros, and leading zeros can be left out. The CRC of what came before acts like the next word,
// least significant byte first. The control plane supplies what is constant.

#define Z4 32w0
#define Z16 Z4, Z4, Z4, Z4
#define Z48 Z16, Z16, Z16
#define Z56 Z48, Z4, Z4
#define Z60 Z56, Z4
#define Z120 Z60, Z60
#define AS_WORD(crc) crc[7:0], crc[15:8], crc[23:16], crc[31:24]
#define SWAPPED(crc) (crc[7:0] ++ crc[15:8] ++ crc[23:16] ++ crc[31:24])
#define ZLIB_PART(name) PLAIN_CRC(name, bit<32>, ZLIB_POLYNOMIAL, true)

// Their XOR is the CRC of a cell after its check. A large one takes both passes: the first gives the CRC of 124 bytes
// of its body.
struct body_crcs_t {
    bit<32> start;
    bit<32> front;
    bit<32> last;
}

control BodyCrcs(in headers_t hdr, inout body_crcs_t of) {
    ZLIB_PART(start_crc)
    ZLIB_PART(front_crc)
    ZLIB_PART(last_crc)
    action hash_start() {
        GET_PLAIN_CRC(start_crc, of.start, { hdr.order.value, Z120, Z4, AS_WORD(hdr.work.carry), Z120 });
    }
    action hash_front() { GET_PLAIN_CRC(front_crc, of.front, { WORDS11(hdr.front), WORDS5(hdr.middle), Z60 }); }
    action hash_last() { GET_PLAIN_CRC(last_crc, of.last, { WORDS15(hdr.last) }); }

    apply {
        if (hdr.first_half.isValid()) {
            hash_start();
        }
        if (hdr.middle.isValid()) {
            hash_front();
        }
        if (hdr.last.isValid()) {
            hash_last();
        }
    }
}

// `rest` is the XOR of the constant and the CRC of the last cell. `joint` stands for a pair's first cell and the
// second's check.
control Icrc(inout headers_t hdr, in bit<32> rest, in bit<32> joint) {
    bit<32> of_headers;
    // The same, in the place of as many bytes from the end as follow the check. The others are zero.
    bit<32> before_252 = 0;
    bit<32> before_124 = 0;
    bit<32> before_60 = 0;
    bit<32> before_8 = 0;
    bit<32> joint_128 = 0;
    bit<32> joint_64 = 0;
    bit<32> moved;
    bit<32> total = rest;

    ZLIB_PART(headers_crc)
    ZLIB_PART(longer_headers_crc)
#define VARYING hdr.bth.psn, hdr.remote.address, Z4, hdr.length.value
    action hash_headers() { GET_PLAIN_CRC(headers_crc, of_headers, { VARYING, hdr.check.value }); }
    action hash_longer_headers() {
        GET_PLAIN_CRC(longer_headers_crc, of_headers, { VARYING, hdr.immediate.value, hdr.check.value });
    }

    action before_large() { before_252 = of_headers; }
    action before_medium() { before_124 = of_headers; }
    action before_small() { before_60 = of_headers; }
    action before_compare() { before_8 = of_headers; }
    action at_end() { total = total ^ of_headers; }
#ifdef BATCH
    action before_medium_pair() { before_large(); joint_128 = joint; }
    action before_small_pair() { before_medium(); joint_64 = joint; }
#endif
    table place_headers {
        key = {
            hdr.work.shape : ternary;
            hdr.work.target : ternary;
        }
        actions = {
            before_large; before_medium; before_small; before_compare; at_end;
#ifdef BATCH
            before_medium_pair; before_small_pair;
#endif
        }
        const entries = {
#ifdef BATCH
            (SHAPE_PAIR, 0): before_small_pair;
            (SHAPE_PAIR, 1): before_medium_pair;
#endif
            (SHAPE_KEY, _): at_end;
            (SHAPE_ADD_FIRST &&& SHAPE_ADD_FIRST, _): before_compare;
            (_, 0): before_small;
            (_, 1): before_medium;
        }
        const default_action = before_large;
        size = 6;
    }

    ZLIB_PART(moving_crc)
    action hash_to_end() {
        GET_PLAIN_CRC(moving_crc, moved, {
            AS_WORD(before_252), Z120, joint_128, AS_WORD(before_124), Z56, joint_64, AS_WORD(before_60), Z48,
            AS_WORD(before_8), Z4
        });
    }
    action sign() { REARRANGE(hdr.icrc.value = SWAPPED(moved) ^ SWAPPED(total)) }

    apply {
        if (hdr.immediate.isValid()) {
            hash_longer_headers();
        } else {
            hash_headers();
        }
        place_headers.apply();
        hash_to_end();
        sign();
    }
}

// The hash of each copy of a Key-Write or a Key-Increment, as in common/wire/src/slot_hash.rs.
//
// A Tofino fixes a CRC's input length and initial value at compile time. But a CRC that starts from zero ignores
// leading zeros, and an initial value acts like an XOR on the first word. So the key is at the end of eleven words,
// and its first word is XORed with the salt.

control SlotHashes(in bit<8> key_len, inout key_t words, inout slots_h slots) {
    bit<32> key_digest;
    bit<32> shifted;
    bit<32> salt;

    // zlib's CRC differs from one that starts from zero by zlib's CRC of as many zeros.
    action add_length(bit<32> of_zeros) { key_digest = key_digest ^ of_zeros; }
    table finish_digest {
        key = { key_len : exact; }
        actions = { add_length; }
        const entries = {
            4: add_length(0x2144df1c);
            8: add_length(0x6522df69);
            12: add_length(0x7bd5c66f);
            16: add_length(0xecbb4b55);
            20: add_length(0x0fd59b8d);
            24: add_length(0xa3c1ca20);
            28: add_length(0x807077e9);
            32: add_length(0x190a55ad);
            36: add_length(0x6ab6b2d5);
            40: add_length(0xe9ec3db1);
            44: add_length(0x8324661c);
        }
        size = 11;
    }

    // With ALUs, all the words would have to be in one group, which is too small on Tofino 2.
#define SALT(key_len, word) action salt_##key_len() { REARRANGE(words.w##word = words.first ^ salt) }
    SALT(4, 10) SALT(8, 9) SALT(12, 8) SALT(16, 7) SALT(20, 6) SALT(24, 5)
    SALT(28, 4) SALT(32, 3) SALT(36, 2) SALT(40, 1) SALT(44, 0)
#define SALT_ACTION(key_len) salt_##key_len;
#define SALT_ENTRY(key_len) key_len: salt_##key_len;
    table salt_key {
        key = { key_len : exact; }
        actions = { EACH_KEY_LEN(SALT_ACTION) }
        const entries = { EACH_KEY_LEN(SALT_ENTRY) }
        size = 11;
    }

    PLAIN_CRC(key_crc, bit<32>, ZLIB_POLYNOMIAL, true)
    PLAIN_CRC(slot_crc_0, bit<32>, SLOT_POLYNOMIAL_0, false)
    PLAIN_CRC(slot_crc_1, bit<32>, SLOT_POLYNOMIAL_1, false)
    PLAIN_CRC(slot_crc_2, bit<32>, SLOT_POLYNOMIAL_2, false)
    PLAIN_CRC(slot_crc_3, bit<32>, SLOT_POLYNOMIAL_3, false)
    action hash_key()    { GET_PLAIN_CRC(key_crc, key_digest, { WORDS11(words) }); }
    action hash_slot_0() { GET_PLAIN_CRC(slot_crc_0, slots.s0, { WORDS11(words) }); }
    action hash_slot_1() { GET_PLAIN_CRC(slot_crc_1, slots.s1, { WORDS11(words) }); }
    action hash_slot_2() { GET_PLAIN_CRC(slot_crc_2, slots.s2, { WORDS11(words) }); }
    action hash_slot_3() { GET_PLAIN_CRC(slot_crc_3, slots.s3, { WORDS11(words) }); }

    // One action is one stage's work.
    action shift_digest() { shifted = key_digest << 7; }
    action make_salt() { salt = key_digest + shifted; }

    apply {
        hash_key();
        finish_digest.apply();
        shift_digest();
        make_salt();
        salt_key.apply();
        hash_slot_0();
        hash_slot_1();
        hash_slot_2();
        hash_slot_3();
    }
}

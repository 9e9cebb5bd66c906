// The hash of each copy of a Key-Write, as in wire/src/slot_hash.rs.
//
// A Tofino fixes a CRC's input length and initial value at compile time. But a CRC that starts from zero ignores
// leading zeros, and an initial value acts like an XOR on the first word. So the key is moved to the end of five
// words, and its first word is XORed with all ones for zlib's CRC and then with the salt for the four slot CRCs.

control SlotHashes(in key_write_h key_write, in body_h body, inout bridged_h bridged) {
    bit<32> k0;
    bit<32> k1;
    bit<32> k2;
    bit<32> k3;
    bit<32> k4;
    bit<32> key_digest;
    bit<32> shifted;
    bit<32> salt;

    action align_4()  { k0 = 0;        k1 = 0;        k2 = 0;        k3 = 0;        k4 = ~body.w0; }
    action align_8()  { k0 = 0;        k1 = 0;        k2 = 0;        k3 = ~body.w0; k4 = body.w1; }
    action align_12() { k0 = 0;        k1 = 0;        k2 = ~body.w0; k3 = body.w1;  k4 = body.w2; }
    action align_16() { k0 = 0;        k1 = ~body.w0; k2 = body.w1;  k3 = body.w2;  k4 = body.w3; }
    action align_20() { k0 = ~body.w0; k1 = body.w1;  k2 = body.w2;  k3 = body.w3;  k4 = body.w4; }
    table align_key {
        key = { key_write.key_len : exact; }
        actions = { align_4; align_8; align_12; align_16; align_20; }
        const entries = { 4: align_4; 8: align_8; 12: align_12; 16: align_16; 20: align_20; }
        size = 5;
    }

    action salt_4()  { k4 = body.w0 ^ salt; }
    action salt_8()  { k3 = body.w0 ^ salt; }
    action salt_12() { k2 = body.w0 ^ salt; }
    action salt_16() { k1 = body.w0 ^ salt; }
    action salt_20() { k0 = body.w0 ^ salt; }
    table salt_key {
        key = { key_write.key_len : exact; }
        actions = { salt_4; salt_8; salt_12; salt_16; salt_20; }
        const entries = { 4: salt_4; 8: salt_8; 12: salt_12; 16: salt_16; 20: salt_20; }
        size = 5;
    }

    PLAIN_CRC(key_crc, bit<32>, ZLIB_POLYNOMIAL, true)
    PLAIN_CRC(slot_crc_0, bit<32>, SLOT_POLYNOMIAL_0, false)
    PLAIN_CRC(slot_crc_1, bit<32>, SLOT_POLYNOMIAL_1, false)
    PLAIN_CRC(slot_crc_2, bit<32>, SLOT_POLYNOMIAL_2, false)
    PLAIN_CRC(slot_crc_3, bit<32>, SLOT_POLYNOMIAL_3, false)
    action hash_key()    { GET_PLAIN_CRC(key_crc, key_digest, { k0, k1, k2, k3, k4 }); }
    action hash_slot_0() { GET_PLAIN_CRC(slot_crc_0, bridged.slot0, { k0, k1, k2, k3, k4 }); }
    action hash_slot_1() { GET_PLAIN_CRC(slot_crc_1, bridged.slot1, { k0, k1, k2, k3, k4 }); }
    action hash_slot_2() { GET_PLAIN_CRC(slot_crc_2, bridged.slot2, { k0, k1, k2, k3, k4 }); }
    action hash_slot_3() { GET_PLAIN_CRC(slot_crc_3, bridged.slot3, { k0, k1, k2, k3, k4 }); }

    // One action is one stage's work.
    action finish_digest() { key_digest = ~key_digest; }
    action shift_digest() { shifted = key_digest << 7; }
    action make_salt() { salt = key_digest + shifted; }

    apply {
        align_key.apply();
        hash_key();
        finish_digest();
        shift_digest();
        make_salt();
        salt_key.apply();
        hash_slot_0();
        hash_slot_1();
        hash_slot_2();
        hash_slot_3();
    }
}

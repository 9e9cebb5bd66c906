// Keeps the first Append of a pair in registers, and gives it back to the second or to a flush.
//
// A register gives one word to a packet, so a medium cell takes 33 stateful ALUs. That is why a batch is two.

#define HOLD(name, from, to)                                                 \
    REGISTER(name, bit<4>, 2 * MAX_COLLECTORS);                              \
    UPDATE(name##_swap, name, bit<4>, { result = value; value = from; })     \
    action swap_##name() { RUN(name##_swap, hdr.work.bin[3:0], to); }
#define HOLD_WORD(part, n) HOLD(held_##part##_##n, hdr.part.w##n, hdr.part.w##n)
#define SWAP_WORD(part, n) swap_held_##part##_##n();
#define EACH_OF_5(do, part) do(part, 0) do(part, 1) do(part, 2) do(part, 3) do(part, 4)
#define EACH_OF_11(do, part) \
    EACH_OF_5(do, part) do(part, 5) do(part, 6) do(part, 7) do(part, 8) do(part, 9) do(part, 10)
#define EACH_OF_15(do, part) EACH_OF_11(do, part) do(part, 11) do(part, 12) do(part, 13) do(part, 14)
#define EACH_WORD(do) EACH_OF_11(do, front) EACH_OF_5(do, middle) EACH_OF_15(do, last)

control Pairs(inout headers_t hdr, in bit<32> body_crc, out bit<32> held_crc, out bit<32> mismatch) {
    EACH_WORD(HOLD_WORD)
    HOLD(held_crcs, body_crc, held_crc)

    // If the loop has dropped the first of a pair, the registers have an older Append.
    REGISTER(held_stamps, bit<4>, 2 * MAX_COLLECTORS);
    UPDATE(compare_stamp, held_stamps, bit<4>, {
        result = value ^ hdr.work.stamp;
        value = hdr.work.stamp;
    })
    action swap_stamp() { RUN(compare_stamp, hdr.work.bin[3:0], mismatch); }

    apply {
        swap_stamp();
        swap_held_crcs();
        EACH_WORD(SWAP_WORD)
    }
}

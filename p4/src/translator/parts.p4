// Says which write of its report a replica is.
//
// A Key-Write has a replica for each copy. A Key-Increment has two for each, which add its amounts, and for a port
// a third before them, which writes the key.

control Parts(inout work_h work, inout slots_h slots, in bit<16> replica) {
    bit<2> copy;

#define PART(n)                                 \
    action of_copy_##n(bit<8> shape) {          \
        copy = n;                               \
        work.shape = shape;                     \
        work.cell = slots.s##n;                 \
    }
    PART(0) PART(1) PART(2) PART(3)
    action whole(bit<8> shape) { work.shape = shape; }
#define COPY_ENTRIES(n)                                                             \
    (JOB_KEY_WRITE, _, n): of_copy_##n(SHAPE_CELL);                                 \
    (JOB_INCREMENT, PORT_COUNTERS, 3 * n): of_copy_##n(SHAPE_KEY);                  \
    (JOB_INCREMENT, PORT_COUNTERS, 3 * n + 1): of_copy_##n(SHAPE_ADD_FIRST);        \
    (JOB_INCREMENT, PORT_COUNTERS, 3 * n + 2): of_copy_##n(SHAPE_ADD_SECOND);       \
    (JOB_INCREMENT, 0 &&& 0xfe, 2 * n): of_copy_##n(SHAPE_ADD_FIRST);               \
    (JOB_INCREMENT, 0 &&& 0xfe, 2 * n + 1): of_copy_##n(SHAPE_ADD_SECOND);
    table choose_part {
        key = {
            work.job : ternary;
            work.target : ternary;
            replica : ternary;
        }
        actions = { of_copy_0; of_copy_1; of_copy_2; of_copy_3; whole; }
        const entries = {
            COPY_ENTRIES(0) COPY_ENTRIES(1) COPY_ENTRIES(2) COPY_ENTRIES(3)
            (JOB_NAK, _, _): whole(SHAPE_NONE);
            (JOB_BANK, 2, _): whole(SHAPE_RAW);
        }
        const default_action = whole(SHAPE_CELL);
        size = 26;
    }

    // Two copies that fall on one slot must not count twice there.
    action compare_hashes() {
        slots.s0 = slots.s0 ^ work.cell;
        slots.s1 = slots.s1 ^ work.cell;
        slots.s2 = slots.s2 ^ work.cell;
    }
    action compare_slots(bit<32> mask) {
        slots.s0 = slots.s0 & mask;
        slots.s1 = slots.s1 & mask;
        slots.s2 = slots.s2 & mask;
    }
    table counter_stores {
        key = {
            work.collector : exact @name("collector");
            work.target : exact @name("target");
        }
        actions = { compare_slots; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 64;
    }
    action add_nothing() { work.shape = SHAPE_ADD_NOTHING; }
    table find_repeat {
        key = {
            copy : ternary;
            slots.s0 : ternary;
            slots.s1 : ternary;
            slots.s2 : ternary;
        }
        actions = { add_nothing; NoAction; }
        const entries = {
            (0, _, _, _): NoAction;
            (_, 0, _, _): add_nothing;
            (2 &&& 2, _, 0, _): add_nothing;
            (3, _, _, 0): add_nothing;
        }
        const default_action = NoAction;
        size = 4;
    }

    apply {
        choose_part.apply();
        // A FETCH_ADD.
        if (work.shape[3:3] == 1) {
            compare_hashes();
            counter_stores.apply();
            find_repeat.apply();
        }
    }
}

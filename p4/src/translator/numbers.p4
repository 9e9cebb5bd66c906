// Gives an Append its place in its list and a write its PSN, and logs the writes of lanes for the CPU.

control Numbers(inout work_h work, inout word_h order, out bool is_dropped) {
    bit<32> psn;
    bit<32> unused;
    // Of a pair's first Append. 0 and 1 are no lanes.
    bit<32> held_lane = 0;

    REGISTER(heads, bit<5>, 4 * MAX_COLLECTORS);
    UPDATE(head_advance, heads, bit<5>, { result = value; value = value + 1; })
    UPDATE(head_look_back, heads, bit<5>, { result = value - 1; })
#define LIST work.collector[2:0] ++ work.target[1:0]
    action number_entry() { RUN(head_advance, LIST, order.value); }
    action number_held() { RUN(head_look_back, LIST, order.value); }
    table step_head {
        key = { work.job : exact; }
        actions = { number_entry; number_held; }
        const entries = {
            JOB_APPEND: number_entry;
            JOB_FLUSH: number_held;
        }
        size = 2;
    }

#ifdef BATCH
    // A pair begins at an even entry, so that it never wraps. 0: the head is even. 1: it is odd, and nothing is held.
    // Otherwise: the lane whose Append is held.
    REGISTER(held_lanes, bit<5>, 4 * MAX_COLLECTORS);
    UPDATE(pair_wait, held_lanes, bit<5>, {
        result = value;
        if (value == 0) {
            value = (bit<32>)work.lane;
        } else {
            value = 0;
        }
    })
    UPDATE(pair_hurry, held_lanes, bit<5>, {
        result = value;
        if (value == 0) {
            value = 1;
        } else {
            value = 0;
        }
    })
    UPDATE(pair_flush, held_lanes, bit<5>, {
        result = value;
        if (value != 0) {
            value = 1;
        }
    })
    // `round` is new each time that the CPU moves a head.
#define BATCHING(name, update)                 \
    action name(bit<32> round, bit<8> bin) {   \
        RUN(update, LIST, held_lane);          \
        work.stamp = round;                    \
        work.bin = bin;                      \
    }
    BATCHING(wait, pair_wait)
    BATCHING(hurry, pair_hurry)
    BATCHING(flush, pair_flush)
    table batched_lists {
        key = {
            work.collector : exact @name("collector");
            work.job : exact @name("job");
            work.target : exact @name("target");
            work.flags[7:7] : exact @name("is_immediate");
        }
        actions = { wait; hurry; flush; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 128;
    }

    action take_shape(bit<8> shape) {
        work.shape = shape;
        work.stamp = work.stamp ^ order.value;
    }
    table choose_shape {
        key = {
            work.job : ternary;
            work.flags[7:7] : ternary @name("is_immediate");
            held_lane[15:0] : ternary @name("held_lane");
        }
        actions = { take_shape; }
        const entries = {
            (JOB_FLUSH, _, 0 &&& 0xfffe): take_shape(SHAPE_NONE);
            (JOB_FLUSH, _, _): take_shape(SHAPE_HELD);
            (_, 0, 0): take_shape(SHAPE_HOLD);
            (_, _, 0 &&& 0xfffe): take_shape(SHAPE_CELL);
        }
        const default_action = take_shape(SHAPE_PAIR);
        size = 4;
    }
#endif

    REGISTER(last_psns, bit<3>, MAX_COLLECTORS);
    UPDATE(psn_advance, last_psns, bit<3>, { value = value + 1; result = value; })
    UPDATE(psn_rewind, last_psns, bit<3>, { result = value - work.number; value = work.number; })
    action advance_psn() { RUN(psn_advance, work.collector[2:0], psn); }
    action rewind_psn() { RUN(psn_rewind, work.collector[2:0], psn); }
    action keep_back() {}
    action give_up() { is_dropped = true; }
    table step_psn {
        key = {
            work.job : ternary;
            work.shape : ternary;
        }
        actions = { advance_psn; rewind_psn; keep_back; give_up; }
        const entries = {
            (JOB_NAK, _): rewind_psn;
            (JOB_FLUSH, SHAPE_HELD): advance_psn;
            (JOB_FLUSH, _): give_up;
            (_, SHAPE_HOLD): keep_back;
            (_, _): advance_psn;
        }
        size = 5;
    }

    // Only the low 24 bits mean anything.
    REGISTER(writes_lost, bit<3>, MAX_COLLECTORS);
    UPDATE(lost_add, writes_lost, bit<3>, { value = value + psn; result = value; })
    action count_lost() { RUN(lost_add, work.collector[2:0], unused); }

    COUNTER(writes, bit<4>, 2 * MAX_COLLECTORS);
    action count_write() { COUNT(writes, work.collector[2:0] ++ work.shape[3:3]); }
    action take_psn() { work.number = psn; }

    bit<32> place;
    bit<32> lanes;
    REGISTER(log_ends, bit<3>, MAX_COLLECTORS);
    UPDATE(log_advance, log_ends, bit<3>, { result = value; value = value + 1; })
    action begin_log_entry() {
        RUN(log_advance, work.collector[2:0], place);
        lanes = held_lane[15:0] ++ work.lane;
    }
    REGISTER(log_psns, bit<16>, MAX_COLLECTORS * LOG_LEN);
    UPDATE(log_psn, log_psns, bit<16>, { value = psn; result = value; })
    REGISTER(log_lanes, bit<16>, MAX_COLLECTORS * LOG_LEN);
    UPDATE(log_lane, log_lanes, bit<16>, { value = lanes; result = value; })
    action write_log_psn() { RUN(log_psn, work.collector[2:0] ++ place[12:0], unused); }
    action write_log_lanes() { RUN(log_lane, work.collector[2:0] ++ place[12:0], unused); }

    apply {
        is_dropped = false;
        if (step_head.apply().hit) {
            work.cell = order.value;
        }
#ifdef BATCH
        if (batched_lists.apply().hit) {
            choose_shape.apply();
        }
#endif
        switch (step_psn.apply().action_run) {
            rewind_psn: { count_lost(); }
            advance_psn: {
                count_write();
                take_psn();
                if (work.lane != 0) {
                    begin_log_entry();
                    write_log_psn();
                    write_log_lanes();
                }
            }
        }
    }
}

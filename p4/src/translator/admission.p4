// Decides whether a write goes out.
//
// A write that must be accounted for belongs to a lane, which counts the writes that it has let through. An essential
// one passes only in its turn, so repeats and whatever follows a loss are dropped, and its sender goes back. A NAK
// halts all lanes until the CPU has taken the lost writes off them. Other writes go on after a grace period.

control Admission(inout work_h work, in bit<16> replica, in bit<32> clock, out bool is_admitted) {
    bit<32> now;
    bit<32> grace_end;
    bit<32> in_grace = 0;
    bit<32> halt;
    bit<32> turn;
    bit<32> ahead = 0;
    bit<1> is_open;
    bit<4> outcome;

    action set_open(bit<1> open) { is_open = open; }
    // No entry matches while the collector is not connected. Others keep essential Appends out of a full list.
    table doors {
        key = {
            work.collector : ternary @name("collector");
            work.job : ternary @name("job");
            work.target : ternary @name("target");
            work.flags[6:6] : ternary @name("is_essential");
        }
        actions = { set_open; }
        const default_action = set_open(0);
        size = 32;
    }

    action set_grace(bit<32> ticks) {
        now = clock;
        grace_end = clock |+| ticks;
    }
    table grace_periods {
        key = { work.collector : exact @name("collector"); }
        actions = { set_grace; @defaultonly NoAction; }
        const default_action = NoAction;
        size = 16;
    }

    // When the grace period ends. It is forgotten afterwards, as the clock comes round again.
    REGISTER(grace_ends, bit<3>, MAX_COLLECTORS);
    UPDATE(grace_begin, grace_ends, bit<3>, { value = grace_end; result = 0; })
    UPDATE(grace_check, grace_ends, bit<3>, {
        if (value > now && value <= grace_end) {
            result = 1;
        } else {
            result = 0;
            value = 0;
        }
    })
    action begin_grace() { RUN(grace_begin, work.collector[2:0], in_grace); }
    action check_grace() { RUN(grace_check, work.collector[2:0], in_grace); }
    table step_grace {
        key = { work.job : exact; }
        actions = { begin_grace; check_grace; }
        const entries = {
            JOB_KEY_WRITE: check_grace;
            JOB_INCREMENT: check_grace;
            JOB_NAK: begin_grace;
        }
        size = 3;
    }

    // Zero, or HALTED and the last PSN that had landed at the first NAK since the CPU cleared it.
    REGISTER(halts, bit<3>, MAX_COLLECTORS);
    UPDATE(halt_set, halts, bit<3>, {
        if (value == 0) {
            value = work.number | HALTED;
        }
        result = value;
    })
    UPDATE(halt_read, halts, bit<3>, { result = value; })
    action set_halt() { RUN(halt_set, work.collector[2:0], halt); }
    action read_halt() { RUN(halt_read, work.collector[2:0], halt); }
    table step_halt {
        key = { work.job : ternary; }
        actions = { set_halt; read_halt; }
        const entries = {
            JOB_NAK: set_halt;
            _: read_halt;
        }
        size = 2;
    }

    // An ALU cannot add 16 bits to 32.
    action add_to_turn(bit<32> step) { turn = work.number + step; }
#define STEP(n) n: add_to_turn(n);
    table find_turn {
        key = { replica : exact; }
        actions = { add_to_turn; }
        const entries = {
            STEP(0) STEP(1) STEP(2) STEP(3) STEP(4) STEP(5) STEP(6) STEP(7) STEP(8) STEP(9) STEP(10) STEP(11)
        }
        size = 12;
    }
    REGISTER(turns, bit<12>, LANES);
    UPDATE(turn_take, turns, bit<12>, {
        result = turn - value;
        if (value == turn) {
            value = value + 1;
        }
    })
    UPDATE(turn_count, turns, bit<12>, { value = value + 1; result = 0; })
    action take_turn() { RUN(turn_take, work.lane[11:0], ahead); }
    action count_turn() { RUN(turn_count, work.lane[11:0], ahead); }
    table step_lane {
        key = {
            is_open : ternary;
            halt[31:31] : ternary @name("is_halted");
            work.job : ternary;
            work.flags[6:6] : ternary @name("is_essential");
        }
        actions = { take_turn; count_turn; NoAction; }
        const entries = {
            (1, 0, _, 1): take_turn;
            (1, 0, JOB_APPEND, 0): count_turn;
        }
        const default_action = NoAction;
        size = 2;
    }

    action admit(bit<4> counted) { outcome = counted; is_admitted = true; }
    action refuse(bit<4> counted) { outcome = counted; is_admitted = false; }
    // Of a report that is not essential, only the first replica is counted.
    table decide {
        key = {
            work.job : ternary;
            work.flags[6:6] : ternary @name("is_essential");
            is_open : ternary;
            halt[31:31] : ternary @name("is_halted");
            in_grace[0:0] : ternary @name("in_grace");
            ahead : ternary;
            replica : ternary;
        }
        actions = { admit; refuse; }
        const entries = {
            (JOB_NAK, _, _, _, _, _, _): admit(OUTCOME_NAK);
            (JOB_FLUSH, _, 1, 0, _, _, _): admit(OUTCOME_OTHER);
            (JOB_FLUSH, _, _, _, _, _, _): refuse(OUTCOME_OTHER);
            (_, 1, 1, 0, _, 0, _): admit(OUTCOME_OTHER);
            (_, 1, 1, 0, _, 0x80000000 &&& 0x80000000, 0): refuse(OUTCOME_DUPLICATE);
            (_, 1, _, _, _, _, 0): refuse(OUTCOME_DEFERRED);
            (_, 1, _, _, _, _, _): refuse(OUTCOME_OTHER);
            (JOB_APPEND, _, 1, 0, _, _, _): admit(OUTCOME_APPEND);
            (JOB_KEY_WRITE, _, 1, _, 0, _, 0): admit(OUTCOME_KEY_WRITE);
            (JOB_INCREMENT, _, 1, _, 0, _, 0): admit(OUTCOME_INCREMENT);
            (_, _, 1, _, _, _, 0): refuse(OUTCOME_RESYNCHRONISING);
            (_, _, 1, _, 0, _, _): admit(OUTCOME_OTHER);
            (_, _, _, _, _, _, 0): refuse(OUTCOME_NO_COLLECTOR);
        }
        const default_action = refuse(OUTCOME_OTHER);
        size = 13;
    }

    COUNTER(outcomes, bit<7>, 128);
    action count_outcome() { COUNT(outcomes, work.collector[2:0] ++ outcome); }

    apply {
        doors.apply();
        grace_periods.apply();
        step_halt.apply();
        find_turn.apply();
        step_grace.apply();
        step_lane.apply();
        decide.apply();
        count_outcome();
    }
}

// Follows each stream's sequence numbers, and adds up what is missing from those that are not essential.
// A late report takes back the gap that it left, since its own is negative.

control SequenceGaps(in dta_h dta, in bit<8> collector, in bit<1> is_allowed, in bit<1> is_numbered) {
    bit<16> place;
    bit<32> origin;
    bit<32> is_known = 0;
    bit<32> gap = 0;
    bit<32> unused;

    ZLIB_CRC(stream_crc, bit<16>)
    action hash_stream() {
        GET_ZLIB_CRC(stream_crc, place, {
            dta.reporter, dta.epoch, collector[2:0], dta.flags[6:6], dta.opcode[3:0], dta.size_class
        });
    }
    action name_origin() { origin = dta.reporter ++ dta.epoch; }

    // Streams that share a place hide each other's gaps, and never make false ones.
    REGISTER(stream_origins, bit<16>, 65536);
    UPDATE(claim, stream_origins, bit<16>, {
        if (value == origin) {
            result = 1;
        } else {
            result = 0;
        }
        value = origin;
    })
    action claim_place() { RUN(claim, place, is_known); }

    REGISTER(stream_ends, bit<16>, 65536);
    UPDATE(follow, stream_ends, bit<16>, {
        result = dta.sequence - value;
        value = dta.sequence + 1;
    })
    action measure_gap() { RUN(follow, place, gap); }

    REGISTER(reports_lost, bit<3>, MAX_COLLECTORS);
    UPDATE(add_gap, reports_lost, bit<3>, {
        value = value + gap;
        result = value;
    })
    action count_gap() { RUN(add_gap, collector[2:0], unused); }
    // A step of over a million is a restart.
    table judge_gap {
        key = {
            is_known[0:0] : ternary @name("is_known");
            dta.flags[6:6] : ternary @name("is_essential");
            gap[31:20] : ternary @name("millions");
        }
        actions = { count_gap; NoAction; }
        const entries = {
            (1, 0, 0): count_gap;
            (1, 0, 0xfff): count_gap;
        }
        const default_action = NoAction;
        size = 2;
    }

    apply {
        hash_stream();
        name_origin();
        if (is_allowed == 1 && is_numbered == 1) {
            claim_place();
            measure_gap();
        }
        judge_gap.apply();
    }
}

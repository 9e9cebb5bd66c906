// Counts the reports that are missing from their reporter's sequence.

control SequenceGaps(in dta_h dta, in bit<3> collector) {
    bit<32> gap;
    bit<32> unused;

    // By reporter, collector, opcode and essential flag. Zero is a stream not heard yet.
    REGISTER(expected_sequences, bit<16>, 65536);
    UPDATE(follow, expected_sequences, bit<16>, {
        if (value == 0) {
            result = 0;
        } else {
            result = dta.sequence - value;
        }
        value = dta.sequence + 1;
    })
    action measure_gap() {
        RUN(follow, dta.reporter[10:0] ++ collector ++ dta.opcode[0:0] ++ dta.flags[6:6], gap);
    }

    REGISTER(reports_lost, bit<3>, MAX_COLLECTORS);
    UPDATE(add_gap, reports_lost, bit<3>, {
        value = value + gap;
        result = value;
    })
    action count_gap() { RUN(add_gap, collector, unused); }

    apply {
        if (dta.reporter[15:11] == 0) {
            measure_gap();
            // A step back, or a jump of over a million, is a restart.
            if (gap[31:20] == 0) {
                count_gap();
            }
        }
    }
}

// Each collector's sequence numbers and list head, and their recovery after a NAK.
//
// The collector would wait at a hole in its list, so a NAK must move the head back over the lost entries. A packet
// cannot go back to an earlier stage, so the head is the difference of two registers that only grow: Appends sent,
// and Appends lost. Between them lies a history of the first by sequence number, which tells a NAK what was lost.

control QueuePair(in bit<8> job, in bit<3> collector, inout bit<32> psn, inout note_h note, inout cell_h cell) {
    bit<32> sent;

    REGISTER(last_psns, bit<3>, MAX_COLLECTORS);
    UPDATE(psn_advance, last_psns, bit<3>, { value = value + 1; result = value; })
    UPDATE(psn_read, last_psns, bit<3>, { result = value; })
    UPDATE(psn_rewind, last_psns, bit<3>, { result = value; value = psn; })
    action advance_psn() { RUN(psn_advance, collector, psn); }
    action read_psn() { RUN(psn_read, collector, note.last_psn); }
    action rewind_psn() { RUN(psn_rewind, collector, note.last_psn); }
    table step_psn {
        key = { job : exact; }
        actions = { advance_psn; read_psn; rewind_psn; }
        const entries = {
            JOB_KEY_WRITE: advance_psn;
            JOB_APPEND: advance_psn;
            JOB_ACK: read_psn;
            JOB_NAK: rewind_psn;
        }
        size = 4;
    }

    REGISTER(appends_sent, bit<3>, MAX_COLLECTORS);
    UPDATE(sent_advance, appends_sent, bit<3>, { value = value + 1; result = value; })
    UPDATE(sent_read, appends_sent, bit<3>, { result = value; })
    action advance_sent() { RUN(sent_advance, collector, sent); }
    action read_sent() { RUN(sent_read, collector, sent); }
    table step_sent {
        key = { job : exact; }
        actions = { advance_sent; read_sent; }
        const entries = {
            JOB_KEY_WRITE: read_sent;
            JOB_APPEND: advance_sent;
            JOB_ACK: read_sent;
            JOB_NAK: read_sent;
        }
        size = 4;
    }

    // A NAK also overwrites its place, so that a second one finds nothing more lost.
    REGISTER(history, bit<16>, MAX_COLLECTORS * HISTORY_LEN);
    UPDATE(history_write, history, bit<16>, { value = sent; result = 0; })
    UPDATE(history_read, history, bit<16>, { result = sent - value; })
    UPDATE(history_settle, history, bit<16>, { result = sent - value; value = sent; })
    action write_history() { RUN(history_write, collector ++ psn[12:0], note.unconfirmed); }
    action read_history() { RUN(history_read, collector ++ psn[12:0], note.unconfirmed); }
    action settle_history() { RUN(history_settle, collector ++ psn[12:0], note.unconfirmed); }
    table step_history {
        key = { job : exact; }
        actions = { write_history; read_history; settle_history; }
        const entries = {
            JOB_KEY_WRITE: write_history;
            JOB_APPEND: write_history;
            JOB_ACK: read_history;
            JOB_NAK: settle_history;
        }
        size = 4;
    }

    REGISTER(appends_lost, bit<3>, MAX_COLLECTORS);
    UPDATE(lost_read, appends_lost, bit<3>, { result = sent - value; })
    UPDATE(lost_add, appends_lost, bit<3>, { result = sent - value; value = value + note.unconfirmed; })
    action number_entry() { RUN(lost_read, collector, cell.order); }
    action read_lost() { RUN(lost_read, collector, note.last_entry); }
    action add_lost() { RUN(lost_add, collector, note.last_entry); }
    table step_lost {
        key = { job : exact; }
        actions = { number_entry; read_lost; add_lost; }
        const entries = {
            JOB_APPEND: number_entry;
            JOB_ACK: read_lost;
            JOB_NAK: add_lost;
        }
        size = 3;
    }

    apply {
        step_psn.apply();
        step_sent.apply();
        step_history.apply();
        step_lost.apply();
    }
}

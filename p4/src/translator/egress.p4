// The loop port's egress has each collector's state. It acts after the queue, so a full queue leaves no gap in the
// numbers.

#include "parts.p4"
#include "admission.p4"
#include "numbers.p4"

control SwitchEgress(inout headers_t hdr, inout metadata_t meta, EGRESS_INTRINSICS) {
    bool is_admitted;
    bool is_dropped;

    Parts() parts;
    Admission() admission;
    Numbers() numbers;

    apply {
        if (hdr.slots.isValid()) {
            parts.apply(hdr.work, hdr.slots, REPLICA);
            admission.apply(hdr.work, REPLICA, NOW, is_admitted);
            // The flag acts on a Key-Write's first copy alone.
            if (REPLICA != 0 || hdr.work.job == JOB_INCREMENT) {
                hdr.work.flags[7:7] = 0;
            }
            if (is_admitted) {
                numbers.apply(hdr.work, hdr.order, is_dropped);
            }
            if (!is_admitted || is_dropped) {
                DROP();
            } else {
                RECIRCULATE();
            }
        } else if (hdr.bridged.flooded == 1 && hdr.bridged.ingress_port[8:0] == EGRESS_PORT) {
            DROP();
        }
        hdr.bridged.setInvalid();
        hdr.slots.setInvalid();
    }
}

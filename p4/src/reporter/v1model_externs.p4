// What the reporter needs of v1model beyond the shared names.

// Egress does not parse a copy, so the headers that a Tofino puts in front of it come in `copy`.
const bit<8> COPIED = 1;
#define TARGET_METADATA @field_list(COPIED) bit<224> copy; bool is_copied; bit<1> was_deflected;
const bit<32> INGRESS_COPY = 1;
const bit<32> EGRESS_COPY = 2;
const bit<32> RECIRCULATED = 4;

#define BEGIN_EGRESS()                                                                               \
    if (standard.instance_type == INGRESS_COPY || standard.instance_type == EGRESS_COPY) {           \
        hdr.tag = { meta.copy[223:216], meta.copy[215:208] };                                        \
        hdr.bridged = { meta.copy[207:200], meta.copy[199:192], meta.copy[191:176] };                \
        hdr.note = { meta.copy[175:160], meta.copy[159:152], meta.copy[151:144], meta.copy[143:112], \
                     meta.copy[111:80], meta.copy[79:48], meta.copy[47:40], meta.copy[39:16],        \
                     meta.copy[15:0] };                                                              \
    }                                                                                                \
    bit<32> limit;                                                                                   \
    queue_limit.read(limit, 0);                                                                      \
    meta.was_deflected = (bit<1>)(limit != 0 && (bit<32>)standard.enq_qdepth >= limit &&             \
                                  hdr.tag.kind >= TAG_GROWING && hdr.tag.kind <= TAG_SUNK);

// simple_switch has no recirculation port, and its mirror sessions cut nothing off.
#define END_EGRESS()                                          \
    if (hdr.tag.isValid()) {                                  \
        recirculate_preserving_field_list(COPIED);            \
    } else {                                                  \
        hdr.bridged.setInvalid();                             \
        hdr.note.setInvalid();                                \
        if (hdr.outer_ipv4.isValid()) {                       \
            truncate(14 + (bit<32>)hdr.outer_ipv4.total_len); \
        }                                                     \
    }

#define EGRESS_ARGUMENTS standard
#define CHOSEN_PORT standard.egress_spec
#define CHOSEN_QUEUE ((bit<8>)standard.priority)
#define INGRESS_NS ((bit<32>)standard.ingress_global_timestamp * 1000)
#define EGRESS_NS ((bit<32>)standard.egress_global_timestamp * 1000)
#define INGRESS_TICKS standard.ingress_global_timestamp[37:6]
#define ARRIVAL_DEPTH ((bit<24>)standard.enq_qdepth)

// simple_switch drops from a full queue unseen. If this is set, a watched packet that finds so many in its queue is
// dropped as it leaves the queue, and reported.
register<bit<32>, bit<1>>(1) queue_limit;
#define DEFLECT_ON_DROP()
#define WAS_DEFLECTED meta.was_deflected

#define COPY_FROM(type)          \
    meta.copy = COPY_FIELDS(++); \
    clone_preserving_field_list(type, (bit<32>)meta.session, COPIED)
#define COPY_FROM_INGRESS() meta.is_copied = true
#define END_INGRESS()                 \
    if (hdr.note.isValid()) {         \
        if (meta.is_copied) {         \
            COPY_FROM(CloneType.I2E); \
        }                             \
    }
#define COPY_FROM_EGRESS() COPY_FROM(CloneType.E2E)
#define COPY_WITH_TAG() COPY_FROM(CloneType.E2E)

#define MOVE_ACTION(name, target, value) action name() { target = value; }

#define DICE(name)
#define THROW(name, target) random(target, 16w0, 16w0xffff)

// As UPDATE, with a result of one bit.
#define CHECK(name, register, index_t, body)           \
    action name(in index_t index, out bit<1> result) { \
        bit<32> value;                                 \
        register.read(value, index);                   \
        body                                           \
        register.write(index, value);                  \
    }

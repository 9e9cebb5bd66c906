// The externs and standard metadata of v1model, under the names that the shared code uses.

#include <core.p4>
#define V1MODEL_VERSION 20200408
#include <v1model.p4>

typedef bit<10> session_t;

#define INGRESS_INTRINSICS inout standard_metadata_t standard
#define INGRESS_ARGUMENTS standard
#define INGRESS_PORT standard.ingress_port
#define SEND_TO(port) standard.egress_spec = port
#define MULTICAST_TO(group) standard.mcast_grp = group

#define EGRESS_INTRINSICS inout standard_metadata_t standard
#define EGRESS_PORT standard.egress_port
#define REPLICA standard.egress_rid
// Ticks of 64 us.
#define NOW standard.egress_global_timestamp[37:6]

#define DROP() mark_to_drop(standard)
#define RECIRCULATE() recirculate_preserving_field_list(0)

#define COUNTER(name, index_t, size) counter<index_t>(size, CounterType.packets) name
#define COUNT(name, index) name.count(index)

#define REGISTER(name, index_t, size) register<bit<32>, index_t>(size) name
#define UPDATE(name, register, index_t, body)           \
    action name(in index_t index, out bit<32> result) { \
        bit<32> value;                                  \
        register.read(value, index);                    \
        body                                            \
        register.write(index, value);                   \
    }
#define RUN(update, index, target) update(index, target)

// The control plane sets a custom CRC's polynomial, finding it by the action that uses it.
#define ZLIB_CRC(name, result_t)
#define PLAIN_CRC(name, result_t, polynomial, reflected)
#define GET_ZLIB_CRC(name, target, ...) hash(target, HashAlgorithm.crc32, 32w0, __VA_ARGS__, 33w0x100000000)
#define GET_PLAIN_CRC(name, target, ...) \
    hash(target, HashAlgorithm.crc32_custom, 32w0, __VA_ARGS__, 33w0x100000000)
#define REARRANGE(statement) statement;

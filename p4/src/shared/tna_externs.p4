// The externs and intrinsic metadata of TNA and T2NA, under the names that the shared code uses.

#include <core.p4>
#if __TARGET_TOFINO__ == 2
#include <t2na.p4>
#else
#include <tna.p4>
#endif

typedef MirrorId_t session_t;

#define INGRESS_INTRINSICS                                    \
    in ingress_intrinsic_metadata_t intrinsic,                \
    in ingress_intrinsic_metadata_from_parser_t from_parser,  \
    inout ingress_intrinsic_metadata_for_deparser_t deparser, \
    inout ingress_intrinsic_metadata_for_tm_t queueing
#define INGRESS_ARGUMENTS intrinsic, from_parser, deparser, queueing
#define INGRESS_PORT intrinsic.ingress_port
#define SEND_TO(port) queueing.ucast_egress_port = port
#define MULTICAST_TO(group) queueing.mcast_grp_a = group

#define EGRESS_INTRINSICS                                    \
    in egress_intrinsic_metadata_t intrinsic,                \
    in egress_intrinsic_metadata_from_parser_t from_parser,  \
    inout egress_intrinsic_metadata_for_deparser_t deparser, \
    inout egress_intrinsic_metadata_for_output_port_t output
#define EGRESS_PORT intrinsic.egress_port
#define REPLICA intrinsic.egress_rid
// Ticks of 65,536 ns, which wrap only when the clock does.
#define NOW from_parser.global_tstamp[47:16]

// A dropped packet is still mirrored.
#define DROP() deparser.drop_ctl = 1
// The port does it.
#define RECIRCULATE()

#define COUNTER(name, index_t, size) Counter<bit<64>, index_t>(size, CounterType_t.PACKETS) name
#define COUNT(name, index) name.count(index)

// An update's body changes `value` and sets `result`.
#define REGISTER(name, index_t, size) Register<bit<32>, index_t>(size, 0) name
#define UPDATE(name, register, index_t, body)                    \
    RegisterAction<bit<32>, index_t, bit<32>>(register) name = { \
        void apply(inout bit<32> value, out bit<32> result) body \
    };
#define RUN(update, index, target) target = update.execute(index)

#define ZLIB_CRC(name, result_t) Hash<result_t>(HashAlgorithm_t.CRC32) name;
// Starts from zero and is not inverted, so leading zero bytes do not change it.
#define PLAIN_CRC(name, result_t, polynomial, reflected)                                 \
    CRCPolynomial<bit<32>>(polynomial, reflected, false, false, 0, 0) name##_polynomial; \
    Hash<result_t>(HashAlgorithm_t.CUSTOM, name##_polynomial) name;
#define GET_ZLIB_CRC(name, target, ...) target = name.get(__VA_ARGS__)
#define GET_PLAIN_CRC(name, target, ...) target = name.get(__VA_ARGS__)
// Bits that an ALU cannot move in one step go through a hash unit.
#define REARRANGE(statement) @in_hash { statement; }

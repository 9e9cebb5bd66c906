// What the reporter needs of TNA and T2NA beyond the shared names.

#if __TARGET_TOFINO__ == 2
#define RECIRCULATION_PORT 6
// A Tofino 2 would otherwise copy the packet as it entered egress.
#define COPY_AS_IT_LEAVES() deparser.mirror_io_select = 1
#else
#define RECIRCULATION_PORT 68
#define COPY_AS_IT_LEAVES()
#endif

#define EGRESS_ARGUMENTS intrinsic, from_parser, deparser, output
#define TARGET_METADATA
#define END_INGRESS()
#define BEGIN_EGRESS()
#define END_EGRESS()

#define CHOSEN_PORT queueing.ucast_egress_port
#define CHOSEN_QUEUE ((bit<8>)queueing.qid)
#define INGRESS_NS from_parser.global_tstamp[31:0]
#define EGRESS_NS from_parser.global_tstamp[31:0]
#define INGRESS_TICKS from_parser.global_tstamp[47:16]
// What the packet found in its queue. The depth as it leaves is lowest for those that waited longest in a burst.
#define ARRIVAL_DEPTH ((bit<24>)intrinsic.enq_qdepth)

// A packet that its queue has no room for then goes to egress all the same, at the recirculation port.
#define DEFLECT_ON_DROP() queueing.deflect_on_drop = 1
#define WAS_DEFLECTED intrinsic.deflection_flag

// A copy from ingress is the packet as it arrived, and one from egress is the packet as it leaves.
const MirrorType_t WITH_ALL_HEADERS = 1;
const MirrorType_t WITH_TAG = 2;
#define COPY_FROM_INGRESS() deparser.mirror_type = WITH_ALL_HEADERS
#define COPY_FROM_EGRESS() deparser.mirror_type = WITH_ALL_HEADERS; COPY_AS_IT_LEAVES()
#define COPY_WITH_TAG() deparser.mirror_type = WITH_TAG; COPY_AS_IT_LEAVES()

// Bits that an ALU cannot move in one step go through a hash unit.
#define MOVE_ACTION(name, target, value)                 \
    Hash<bit<32>>(HashAlgorithm_t.IDENTITY) name##_unit; \
    action name() { target = name##_unit.get({ value }); }

#define DICE(name) Random<bit<16>>() name;
#define THROW(name, target) target = name.get()

// As UPDATE, with a result of one bit.
#define CHECK(name, register, index_t, body)                    \
    RegisterAction<bit<32>, index_t, bit<1>>(register) name = { \
        void apply(inout bit<32> value, out bit<1> result) body \
    };

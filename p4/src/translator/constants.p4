// The translator's numbers. tests/p4/test_drift.py compares them with the control plane's.

const bit<8> DTA_AGGREGATION = 0x86;
const bit<8> DTA_PROBE = 0x90;
const bit<8> KIND_KEY_INCREMENT = 1;
const bit<8> PORT_COUNTERS = 2;

const bit<16> ROCE_PORT = 4791;
const bit<8> ROCE_ACKNOWLEDGE = 0x11;
const bit<8> ROCE_ATOMIC_ACKNOWLEDGE = 0x12;
// The queue pair has no alternate path, which is the state "migrated".
const bit<8> ROCE_MIGRATED = 0x40;

// IEEE's first type for local experiments. Such frames cross only the loop ports and the CPU port.
const bit<16> ETHERTYPE_WORK = 0x88b5;
// bmv2 has no loop port, so one that it lacks stands for it.
const bit<9> BMV2_LOOP_PORT = 510;

const bit<32> LANES = 4096;
const bit<32> LOG_LEN = 8192;
const bit<32> HALTED = 0x80000000;

// What a frame of work asks for.
const bit<8> JOB_KEY_WRITE = 1;
const bit<8> JOB_APPEND = 2;
const bit<8> JOB_INCREMENT = 3;
// The CPU's part of a merged sketch: a label of class 0, or 256 bytes of columns.
const bit<8> JOB_BANK = 4;
const bit<8> JOB_FLUSH = 5;
const bit<8> JOB_NAK = 6;
const bit<8> JOB_FOR_CPU = 7;
// The CPU's packet, which leaves by the port in `lane`.
const bit<8> JOB_SEND = 8;

// What egress has decided that the packet becomes. Those from 8 on are FETCH_ADDs.
const bit<8> SHAPE_NONE = 0;
const bit<8> SHAPE_CELL = 1;
const bit<8> SHAPE_RAW = 2;
const bit<8> SHAPE_KEY = 3;
const bit<8> SHAPE_HOLD = 4;
const bit<8> SHAPE_PAIR = 5;
const bit<8> SHAPE_HELD = 6;
const bit<8> SHAPE_ADD_FIRST = 8;
const bit<8> SHAPE_ADD_SECOND = 9;
const bit<8> SHAPE_ADD_NOTHING = 10;

// What ingress made of a report: the index of the counter `verdicts`, after the collector.
const bit<4> VERDICT_ACCEPTED = 0;
const bit<4> VERDICT_TRUNCATED = 1;
const bit<4> VERDICT_UNKNOWN_OPCODE = 2;
const bit<4> VERDICT_UNKNOWN_VERSION = 3;
const bit<4> VERDICT_UNKNOWN_TARGET = 4;
const bit<4> VERDICT_BAD_LENGTH = 5;
const bit<4> VERDICT_BAD_COPIES = 6;
const bit<4> VERDICT_BAD_KEY = 7;
const bit<4> VERDICT_SENDER_NOT_ALLOWED = 8;
// Reports that are not essential, and that the CPU must take.
const bit<4> VERDICT_SKETCH = 9;
// Probes and essential reports, which the CPU counts.
const bit<4> VERDICT_OTHER = 10;

// What egress made of it: the index of the counter `outcomes`, after the collector.
const bit<4> OUTCOME_KEY_WRITE = 0;
const bit<4> OUTCOME_APPEND = 1;
const bit<4> OUTCOME_INCREMENT = 2;
const bit<4> OUTCOME_RESYNCHRONISING = 3;
const bit<4> OUTCOME_NO_COLLECTOR = 4;
const bit<4> OUTCOME_DUPLICATE = 5;
const bit<4> OUTCOME_DEFERRED = 6;
const bit<4> OUTCOME_NAK = 7;
const bit<4> OUTCOME_OTHER = 8;

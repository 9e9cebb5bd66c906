"""Numbers shared with p4/src/translator, under the same names. tests/p4/test_drift.py compares them."""

from enum import IntEnum

from .. import constants as shared

DTA_AGGREGATION = 0x86
DTA_PROBE = 0x90
KIND_KEY_INCREMENT = 1
PORT_COUNTERS = 2
ROCE_PORT = 4791
ROCE_ACKNOWLEDGE = 0x11
ROCE_ATOMIC_ACKNOWLEDGE = 0x12
ROCE_MIGRATED = 0x40
ETHERTYPE_WORK = 0x88B5
BMV2_LOOP_PORT = 510
LANES = 4096
LOG_LEN = 8192
HALTED = 0x80000000

CUSTOM_CRCS = {
    **{
        f"hash_{part}": (shared.ZLIB_POLYNOMIAL, True)
        for part in ("key", "start", "front", "last", "headers", "longer_headers", "to_end")
    },
    "hash_slot_0": (shared.SLOT_POLYNOMIAL_0, False),
    "hash_slot_1": (shared.SLOT_POLYNOMIAL_1, False),
    "hash_slot_2": (shared.SLOT_POLYNOMIAL_2, False),
    "hash_slot_3": (shared.SLOT_POLYNOMIAL_3, False),
}


class Job(IntEnum):
    """What a frame of work asks for."""

    KEY_WRITE = 1
    APPEND = 2
    INCREMENT = 3
    BANK = 4
    FLUSH = 5
    NAK = 6
    FOR_CPU = 7
    SEND = 8


class Shape(IntEnum):
    """What egress has decided that a packet becomes."""

    NONE = 0
    CELL = 1
    RAW = 2
    KEY = 3
    HOLD = 4
    PAIR = 5
    HELD = 6
    ADD_FIRST = 8
    ADD_SECOND = 9
    ADD_NOTHING = 10


class Verdict(IntEnum):
    """What ingress made of a report. Refusals keep these names in the ledger."""

    ACCEPTED = 0
    TRUNCATED = 1
    UNKNOWN_OPCODE = 2
    UNKNOWN_VERSION = 3
    UNKNOWN_TARGET = 4
    BAD_LENGTH = 5
    BAD_COPIES = 6
    BAD_KEY = 7
    SENDER_NOT_ALLOWED = 8
    SKETCH = 9
    OTHER = 10


class Outcome(IntEnum):
    """What egress made of a replica or a NAK."""

    KEY_WRITE = 0
    APPEND = 1
    INCREMENT = 2
    RESYNCHRONISING = 3
    NO_COLLECTOR = 4
    DUPLICATE = 5
    DEFERRED = 6
    NAK = 7
    OTHER = 8

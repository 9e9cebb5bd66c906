"""Numbers shared with p4/src/translator, under the same names. tests/p4/test_drift.py compares them."""

from enum import IntEnum

from .. import constants as shared

ROCE_PORT = 4791
ROCE_WRITE = 0x0A
ROCE_WRITE_WITH_IMMEDIATE = 0x0B
ROCE_ACKNOWLEDGE = 0x11
ETHERTYPE_NOTE = 0x88B5
CPU_SESSION = 1
JOB_KEY_WRITE = 1
JOB_APPEND = 2
HISTORY_LEN = 8192

CUSTOM_CRCS = {
    "hash_key": (shared.ZLIB_POLYNOMIAL, True),
    "hash_slot_0": (shared.SLOT_POLYNOMIAL_0, False),
    "hash_slot_1": (shared.SLOT_POLYNOMIAL_1, False),
    "hash_slot_2": (shared.SLOT_POLYNOMIAL_2, False),
    "hash_slot_3": (shared.SLOT_POLYNOMIAL_3, False),
}


class Verdict(IntEnum):
    """What the translator's ingress made of a report. Refusals keep these names in the ledger."""

    ACCEPTED = 0
    TRUNCATED = 1
    UNKNOWN_OPCODE = 2
    UNKNOWN_VERSION = 3
    UNKNOWN_TARGET = 4
    BAD_LENGTH = 5
    BAD_COPIES = 6
    BAD_KEY = 7
    SENDER_NOT_ALLOWED = 8


class Outcome(IntEnum):
    """What the translator's egress made of a copy or a reply."""

    KEY_WRITE = 0
    FURTHER_COPY = 1
    APPEND = 2
    RESYNCHRONISING = 3
    NO_COLLECTOR = 4
    HELD = 5
    FURTHER_COPY_UNSENT = 6
    REPLY = 7

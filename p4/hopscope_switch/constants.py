"""Numbers shared with the P4 programs, under the same names. tests/p4/test_drift.py compares them."""

from enum import IntEnum

DTA_PORT = 40040
DTA_VERSION = 1
DTA_KEY_WRITE = 0x81
DTA_APPEND = 0x82
DTA_ESSENTIAL = 0x40
DTA_IMMEDIATE = 0x80
SMALL_CLASS = 0
CELL_LEN = 64

ZLIB_POLYNOMIAL = 0x04C11DB7
SLOT_POLYNOMIAL_0 = 0x1EDC6F41
SLOT_POLYNOMIAL_1 = 0x814141AB
SLOT_POLYNOMIAL_2 = 0xF4ACFB13
SLOT_POLYNOMIAL_3 = 0xA833982B
SPREAD_POLYNOMIAL = 0x741B8CD7
SPREAD_BUCKETS = 4096

MAX_COLLECTORS = 8
MAX_HOSTS = 4096
FLOOD_GROUP = 1

ROCE_PORT = 4791
ROCE_WRITE = 0x0A
ROCE_WRITE_WITH_IMMEDIATE = 0x0B
ROCE_ACKNOWLEDGE = 0x11
ETHERTYPE_NOTE = 0x88B5
CPU_SESSION = 1
JOB_KEY_WRITE = 1
JOB_APPEND = 2
HISTORY_LEN = 8192

INT_FIXED_LEN = 24
HOP_LEN = 12
MAX_STACK_HOPS = 4
KIND_PATH = 1
KIND_QUEUE = 4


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


class Sunk(IntEnum):
    """What the sink made of a packet."""

    FILTERED = 0
    KEY_WRITE = 1
    APPEND = 2

"""Numbers shared with p4/src/reporter, under the same names. tests/p4/test_drift.py compares them."""

from enum import IntEnum

from .. import constants as shared

INT_FIXED_LEN = 24
HOP_LEN = 16
MAX_STACK_HOPS = 7
IPV6_HEADER_LEN = 40
COPIED_LEN = 236
RETURN_SESSION = 1
TAG_RETURNING = 6
TAG_TELEMETRY = 10

CUSTOM_CRCS = {
    action: (shared.SPREAD_POLYNOMIAL, False) for action in ("hash_ipv4_flow", "hash_ipv6_flow", "hash_port")
}


class Carry(IntEnum):
    """How a record travels."""

    WRITE = 0
    LARGE_WRITE = 1
    APPEND = 2
    LARGE_APPEND = 3
    CONGESTION = 4


class Fate(IntEnum):
    """What the switch made of a watched packet that it restored or dropped."""

    FILTERED = 0
    FORWARDED = 1
    UNREPORTED_DROP = 2

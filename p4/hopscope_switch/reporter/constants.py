"""Numbers shared with p4/src/reporter, under the same names. tests/p4/test_drift.py compares them."""

from enum import IntEnum

from .. import constants as shared

INT_FIXED_LEN = 24
HOP_LEN = 12
MAX_STACK_HOPS = 4
KIND_PATH = 1
KIND_QUEUE = 4

CUSTOM_CRCS = {
    "hash_path": (shared.SLOT_POLYNOMIAL_0, False),
    "spread_flow": (shared.SPREAD_POLYNOMIAL, False),
    "spread_port": (shared.SPREAD_POLYNOMIAL, False),
}


class Sunk(IntEnum):
    """What the sink made of a packet."""

    FILTERED = 0
    KEY_WRITE = 1
    APPEND = 2

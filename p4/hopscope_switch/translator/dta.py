"""The DTA packets that reach the CPU, and its receipts. docs/reference/wire-formats.md has the layouts."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from typing import NamedTuple

from ..constants import DTA_APPEND, DTA_ESSENTIAL, DTA_IMMEDIATE, DTA_KEY_WRITE, DTA_VERSION
from .constants import DTA_AGGREGATION, DTA_PROBE, KIND_KEY_INCREMENT, PORT_COUNTERS

CLASSES = range(3)
MAX_COPIES = 4
MAX_KEY_LEN = 44
MAX_GAPS = 128
RECEIPT = 0x91
HEADER = struct.Struct("!BBBBHHI")
PROBE = struct.Struct("!BB2xHHIBBBBI")
# Where a Key-Increment's key begins.
KEY_AT = HEADER.size + 20


class Refused(Exception):
    """Its argument is the reason in the ledger."""


class Stream(NamedTuple):
    reporter: int
    epoch: int
    opcode: int
    target: int


class Probe(NamedTuple):
    stream: Stream
    is_essential: bool
    next: int
    oldest: int


class Report(NamedTuple):
    stream: Stream
    is_essential: bool
    sequence: int
    payload: bytes

    @property
    def is_increment(self) -> bool:
        return self.stream.opcode == DTA_AGGREGATION and self.payload[12:13] == bytes([KIND_KEY_INCREMENT])

    @property
    def is_port_increment(self) -> bool:
        return self.is_increment and self.payload[13] == PORT_COUNTERS

    def writes(self) -> int:
        """How many the data plane makes of it. This refuses all that the data plane does."""
        payload, (*_, opcode, target) = self.payload, self.stream
        if opcode == DTA_AGGREGATION:
            if len(payload) < KEY_AT:
                raise Refused("truncated")
            target, copies, key_len = payload[13:16]
        if target not in CLASSES:
            raise Refused("unknown_target")
        if opcode != DTA_AGGREGATION:
            if len(payload) != HEADER.size + cell_len(target) - 8 * (opcode == DTA_APPEND):
                raise Refused("bad_length")
            if opcode == DTA_APPEND:
                return 1
            copies, key_len = payload[12:14]
        if not 1 <= copies <= MAX_COPIES:
            raise Refused("bad_copies")
        if key_len not in range(4, MAX_KEY_LEN + 1, 4):
            raise Refused("bad_key")
        if opcode == DTA_KEY_WRITE:
            return copies
        if len(payload) != KEY_AT + key_len or (target == PORT_COUNTERS and key_len != 8):
            raise Refused("bad_key")
        return copies * writes_of_a_counter(target)

    def renumbered(self, reporter: int, epoch: int, sequence: int) -> bytes:
        """As an essential report of another sender."""
        opcode, flags = self.stream.opcode, self.payload[2] & DTA_IMMEDIATE | DTA_ESSENTIAL
        target = 0 if opcode == DTA_AGGREGATION else self.stream.target
        header = HEADER.pack(opcode, DTA_VERSION, flags, target, reporter, epoch, sequence % 2**32)
        return header + self.payload[HEADER.size :]


def cell_len(size_class: int) -> int:
    return 64 << size_class


def writes_of_a_counter(store: int) -> int:
    """A FETCH_ADD for each amount, and the write of a port's key."""
    return 3 if store == PORT_COUNTERS else 2


def parse(payload: bytes) -> Probe | Report | None:
    """`None` if it is cut short. The data plane has checked the opcode and the version."""
    if payload[:1] == bytes([DTA_PROBE]):
        if len(payload) < PROBE.size:
            return None
        _, _, reporter, epoch, next_, opcode, _, flags, target, oldest = PROBE.unpack_from(payload)
        return Probe(Stream(reporter, epoch, opcode, target), bool(flags & DTA_ESSENTIAL), next_, oldest)
    if len(payload) < HEADER.size:
        return None
    opcode, _, flags, target, reporter, epoch, sequence = HEADER.unpack_from(payload)
    return Report(Stream(reporter, epoch, opcode, target), bool(flags & DTA_ESSENTIAL), sequence, payload)


def receipt(stream: Stream, settled: int, gaps: Iterable[range]) -> bytes:
    reporter, epoch, opcode, target = stream
    lane = (opcode, DTA_VERSION, DTA_ESSENTIAL, target)
    head = struct.pack("!BB2xHHI4B", RECEIPT, DTA_VERSION, reporter, epoch, settled % 2**32, *lane)
    return head + b"".join(struct.pack("!II", gap.start % 2**32, len(gap)) for gap in gaps)

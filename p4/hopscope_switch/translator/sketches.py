"""Sketch-Merge, by the software translator's rules. A sketch is far larger than what a packet can take out of
registers, so the CPU merges it and has the data plane write the result."""

from __future__ import annotations

import struct
import zlib
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from .dta import HEADER, Refused, Report
from .relay import BankWrite, Relay
from .requests import LABEL_LEN
from .wiring import Wiring

JOIN, COLUMN, END = 2, 3, 4
COLUMN_LEN = 240
BANKS, BANK_LEN = 2, 4 << 20
MAX_COLUMNS = (BANK_LEN - LABEL_LEN) // COLUMN_LEN
WRITE_LEN = 256
MAX_OPEN_EPOCHS = 4
MAX_MEMBERS = 4096
# A reporter that has fallen silent is expected for this many more epochs.
REMEMBERED_EPOCHS = 12
# How soon after its start a reporter must join to have been there.
FOUNDING = 0.25
# An epoch that nobody has joined for this long gives way to one of another shape.
ABANDONED = 3.0
PART = struct.Struct("!BB2xQI")
TIMES = struct.Struct("!QQ")
SUMS = struct.Struct(f"!{COLUMN_LEN // 8}Q")


class Shape(NamedTuple):
    layout: int
    columns: int
    length_ns: int


@dataclass
class Member:
    is_founder: bool
    has_stayed: bool = False
    # It has nothing more for the columns before this one.
    next: int = 0
    received: int = 0
    has_ended: bool = False
    is_whole: bool = False


class Epoch:
    def __init__(self, now: float, shape: Shape, remaining: float) -> None:
        self.shape, self.ends_at, self.last_joined = shape, now + min(remaining, shape.length_ns / 1e9), now
        self.members: dict[tuple[int, int], Member] = {}
        self.columns = bytearray(shape.columns * COLUMN_LEN)
        self.is_closed = False

    def merge(self, number: int, width: int, cells: bytes) -> None:
        at = slice(number * COLUMN_LEN, (number + 1) * COLUMN_LEN)
        old = bytes(self.columns[at])
        if not any(old):
            self.columns[at] = cells
        elif width == 0:
            self.columns[at] = SUMS.pack(
                *((a + b) % 2**64 for a, b in zip(SUMS.unpack(old), SUMS.unpack(cells)))
            )
        else:
            starts = range(0, COLUMN_LEN, width)
            self.columns[at] = b"".join(max(old[n : n + width], cells[n : n + width]) for n in starts)

    def label(self, start: int, expected: int) -> bytes:
        members, (layout, columns, length_ns) = self.members.values(), self.shape
        whole = sum(member.is_whole for member in members)
        is_interrupted = not all(member.is_founder and member.has_stayed for member in members)
        check = zlib.crc32(self.columns)
        return struct.pack(
            "!QQ4IB?22x", start, length_ns, columns, whole, expected, check, layout, is_interrupted
        )


class Merger:
    def __init__(self, wiring: Wiring, relay: Relay) -> None:
        self._wiring, self._relay = wiring, relay
        self._open: dict[int, Epoch] = {}
        # The start of each recent epoch, and its founders.
        self._past: deque[tuple[int, int]] = deque(maxlen=REMEMBERED_EPOCHS)
        self._bank = 0

    def take(self, now: float, report: Report) -> None:
        """Raises `Refused`."""
        if report.is_increment:
            # One comes here only if the data plane could not parse it, and this says why.
            report.writes()
        if len(report.payload) < HEADER.size + PART.size:
            raise Refused("truncated")
        kind, first, start, number = PART.unpack_from(report.payload, HEADER.size)
        rest, origin = (
            report.payload[HEADER.size + PART.size :],
            (report.stream.reporter, report.stream.epoch),
        )
        if kind not in (JOIN, COLUMN, END):
            raise Refused("unknown_opcode")
        if len(rest) < {JOIN: TIMES.size, COLUMN: COLUMN_LEN, END: 0}[kind]:
            raise Refused("truncated")
        if kind == JOIN:
            length_ns, remaining_ns = TIMES.unpack_from(rest)
            return self._join(now, origin, start, Shape(first, number, length_ns), remaining_ns / 1e9)
        epoch = self._open.get(start)
        if not epoch or epoch.is_closed or origin not in epoch.members:
            raise Refused("epoch_closed")
        member = epoch.members[origin]
        if kind == END:
            member.has_ended, member.is_whole = True, member.received == number
        elif member.has_ended or not member.next <= number < epoch.shape.columns or COLUMN_LEN % (first or 1):
            raise Refused("bad_column")
        else:
            epoch.merge(number, first, rest[:COLUMN_LEN])
            member.next, member.received = number + 1, member.received + 1

    def _join(self, now: float, origin: tuple[int, int], start: int, shape: Shape, remaining: float) -> None:
        if any(start == past for past, _ in self._past):
            raise Refused("epoch_closed")
        if not (1 <= shape.columns <= MAX_COLUMNS and 1e9 <= shape.length_ns <= 3600e9):
            raise Refused("epoch_mismatch")
        others = [epoch for epoch in self._open.values() if epoch.shape != shape]
        for other in others:
            if now - other.last_joined >= ABANDONED:
                other.ends_at, other.is_closed = min(other.ends_at, now), True
        if not all(other.is_closed for other in others):
            raise Refused("epoch_mismatch")
        if start not in self._open:
            if len(self._open) == MAX_OPEN_EPOCHS:
                raise Refused("backlog_full")
            self._open[start] = Epoch(now, shape, remaining)
        epoch = self._open[start]
        if origin not in epoch.members:
            if epoch.is_closed or len(epoch.members) == MAX_MEMBERS:
                raise Refused("epoch_closed" if epoch.is_closed else "too_many_streams")
            epoch.members[origin] = Member(is_founder=remaining + FOUNDING >= shape.length_ns / 1e9)
        epoch.last_joined, epoch.members[origin].has_stayed = now, remaining == 0

    def step(self, now: float, is_connected: bool) -> None:
        """Hands the oldest epoch to the relay once it is finished. Its label follows the ports' counters there."""
        settings = self._wiring.settings
        for epoch in self._open.values():
            # The next epoch's port counters must not come before this one's label.
            epoch.is_closed |= (
                now >= epoch.ends_at + min(settings.sketch_deadline_ns, 0.75 * epoch.shape.length_ns) / 1e9
            )
        start = min(self._open, default=0)
        if not self._open or now < (epoch := self._open[start]).ends_at:
            return
        members = epoch.members.values()
        expected = max(settings.sketch_reporters, len(members), *(founders for _, founders in self._past))
        is_complete = len(members) == expected and all(member.has_ended for member in members)
        can_write = is_connected and not self._relay.bank_writes
        if not (epoch.is_closed or (is_complete and can_write)):
            return
        del self._open[start]
        self._past.append((start, sum(member.is_founder for member in members)))
        self._wiring.counts["epochs_merged" if can_write else "epochs_lost"] += 1
        if not can_write:
            # They would be taken for a later epoch's, and inflate its rates.
            return self._relay.discard_port_increments()
        for number, at in enumerate(
            range(0, len(epoch.columns), WRITE_LEN), self._bank * BANK_LEN // WRITE_LEN
        ):
            self._relay.keep_bank_write(
                BankWrite(number, bytes(epoch.columns[at : at + WRITE_LEN]).ljust(WRITE_LEN, b"\0"))
            )
        self._relay.keep_bank_write(
            BankWrite(self._bank * BANK_LEN // LABEL_LEN, epoch.label(start, expected))
        )
        self._bank = (self._bank + 1) % BANKS

"""The CPU as a reporter that can send again. It keeps what it is given, and feeds it to lanes of its own."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..constants import DTA_APPEND, DTA_KEY_WRITE
from ..entries import Entry
from .connection import Connection
from .constants import DTA_AGGREGATION
from .dta import CLASSES, Report, Stream
from .lanes import Lane, Window
from .wiring import Wiring

CPU_REPORTER = 0xFFFF


class BankWrite(NamedTuple):
    cell: int
    data: bytes


class Kept(NamedTuple):
    item: Report | BankWrite
    writes: int
    on_settled: Callable[[], None] | None


class Line:
    """What is written, and settles, in order."""

    def __init__(self, lane: Lane) -> None:
        self.lane, self.window = lane, Window(lane.passed)
        self.waiting: deque[Kept] = deque()
        # Those that have turns in the lane, each with its first. The lane has passed the former.
        self.passed: deque[tuple[int, Kept]] = deque()
        self.offered: deque[tuple[int, Kept]] = deque()
        self.end = lane.passed

    def __len__(self) -> int:
        return len(self.waiting) + len(self.passed) + len(self.offered)

    def settle(self) -> Iterator[Kept]:
        while self.passed and self.passed[-1][0] + self.passed[-1][1].writes > self.lane.passed:
            self.offered.appendleft(self.passed.pop())
        while self.offered and self.offered[0][0] + self.offered[0][1].writes <= self.lane.passed:
            self.passed.append(self.offered.popleft())
        while self.passed and self.passed[0][0] + self.passed[0][1].writes <= self.lane.settled:
            yield self.passed.popleft()[1]

    def due(self, now: float) -> Iterator[tuple[int, Kept]]:
        window = self.window
        window.has_stalled(now, self.lane)
        while self.waiting and self.end < window.limit(self.lane):
            self.offered.append((self.end, self.waiting.popleft()))
            self.end += self.offered[-1][1].writes
        for turn, kept in self.offered:
            if turn >= window.limit(self.lane):
                return
            if turn + kept.writes > window.sent:
                window.sent = turn + kept.writes
                yield turn, kept


def stream_entry(wiring: Wiring, sender: int, stream: Stream, lane: Lane) -> Entry:
    key = {"sender": sender, "collector": wiring.number, **stream._asdict()}
    return Entry("streams", key, "in_lane", {"lane": lane.number})


class Relay:
    def __init__(self, wiring: Wiring, lists: list[Lane], other: Lane) -> None:
        self._wiring, self._epoch = wiring, random.getrandbits(16)
        self._lists, self._other = [Line(lane) for lane in lists], Line(other)
        self.bank_writes = 0

    def __len__(self) -> int:
        return sum(map(len, self._lists)) + len(self._other)

    @property
    def appends(self) -> int:
        return sum(map(len, self._lists))

    def has_room(self, opcode: int) -> bool:
        """Appends have room of their own, which neither counters nor a sketch can take."""
        kept = self.appends if opcode == DTA_APPEND else len(self._other) - self.bank_writes
        return kept < self._wiring.settings.essential_buffer

    @property
    def busy_lanes(self) -> list[Lane]:
        return [line.lane for line in (*self._lists, self._other) if line.offered]

    def entries(self) -> Iterator[Entry]:
        kinds = [(DTA_APPEND, at, self._lists[at]) for at in CLASSES]
        kinds += [*((DTA_KEY_WRITE, at, self._other) for at in CLASSES), (DTA_AGGREGATION, 0, self._other)]
        for opcode, target, line in kinds:
            stream = Stream(CPU_REPORTER, self._epoch, opcode, target)
            yield stream_entry(self._wiring, self._wiring.sender.address, stream, line.lane)

    def keep(self, report: Report, on_settled: Callable[[], None] | None = None) -> None:
        """Raises `Refused` if it is unsound."""
        kept = Kept(report, report.writes(), on_settled)
        line = self._lists[report.stream.target] if report.stream.opcode == DTA_APPEND else self._other
        line.waiting.append(kept)

    def keep_bank_write(self, write: BankWrite) -> None:
        self._other.waiting.append(Kept(write, 1, None))
        self.bank_writes += 1

    def discard_port_increments(self) -> None:
        line = self._other
        line.waiting = deque(
            it for it in line.waiting if not (isinstance(it.item, Report) and it.item.is_port_increment)
        )

    def start_over(self) -> None:
        """For a new queue pair. Nothing says whether a FETCH_ADD that was never confirmed has counted."""
        self._settle()
        old, again = self._other, []
        for turn, kept in (*old.passed, *old.offered):
            if turn < old.lane.passed and isinstance(kept.item, Report) and kept.item.is_increment:
                self._wiring.counts["essential_abandoned"] += 1
            else:
                again.append(kept)
        old.lane.settle_all()
        self._other = Line(old.lane)
        self._other.waiting = deque((*again, *old.waiting))

    def _settle(self) -> None:
        for line in (*self._lists, self._other):
            for kept in line.settle():
                self._wiring.counts["appends_written"] += line is not self._other
                self.bank_writes -= isinstance(kept.item, BankWrite)
                if kept.on_settled:
                    kept.on_settled()

    def step(self, now: float, connection: Connection) -> None:
        self._settle()
        sender = self._wiring.sender
        for line in (*self._lists, self._other):
            if not connection.is_writing or connection.is_full(line.lane.size_class):
                continue
            for turn, (item, *_) in line.due(now):
                if isinstance(item, BankWrite):
                    self._wiring.send(sender.bank_write(line.lane.number, turn, *item))
                else:
                    self._wiring.send(sender.report(item.renumbered(CPU_REPORTER, self._epoch, turn)))

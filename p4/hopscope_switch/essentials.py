"""Keeps one collector's essential reports until it has them. No I/O.

The switch notes every essential report and every reply in the order in which it handled them, so a NAK
says exactly which reports were lost.
"""

from collections import deque

from .memory import Memory
from .packets import Reply, Report


def _is_before(number: int, other: int, bits: int) -> bool:
    return (number - other) >> (bits - 1) & 1 == 1


class Essentials:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._run: int | None = None
        self._waiting: deque[Report] = deque()
        self._unconfirmed: deque[Report] = deque()
        # Appends that are in the collector's memory, which its restart would lose.
        self._unstored: deque[Report] = deque()

    def __len__(self) -> int:
        return len(self._waiting) + len(self._unconfirmed) + len(self._unstored)

    def keep(self, report: Report, is_new: bool) -> bool:
        """False if there is no room. One that comes back from being sent again has had its room all along."""
        if is_new and len(self) >= self._capacity:
            return False
        (self._unconfirmed if report.was_sent else self._waiting).append(report)
        return True

    def take(self, most: int) -> list[Report]:
        """The oldest reports that are to be sent again."""
        return [self._waiting.popleft() for _ in range(min(most, len(self._waiting)))]

    def _send_again(self, reports: list[Report]) -> int:
        self._waiting.extendleft(reversed(reports))
        return sum(report.is_append for report in reports)

    def hear_reply(self, reply: Reply) -> int:
        """Returns how many Appends the reply shows to be lost."""
        while self._unconfirmed and not _is_before(reply.last_landed, self._unconfirmed[0].psn, 24):
            landed = self._unconfirmed.popleft()
            if landed.is_append and self._run is not None:
                self._unstored.append(landed)
        if not reply.is_nak:
            return 0
        lost, self._unconfirmed = list(self._unconfirmed), deque()
        return self._send_again(lost)

    def hear_stored(self, tail: int) -> None:
        while self._unstored and _is_before(self._unstored[0].order, tail, 32):
            self._unstored.popleft()

    def reconnect(self, memory: Memory) -> tuple[int, int]:
        """Returns how many Appends are to be sent again: of the unconfirmed, and of the confirmed."""
        is_same_run = memory.run is not None and memory.run == self._run
        tail = memory.list_head if is_same_run else None
        if memory.earlier and memory.earlier[0] == self._run and not is_same_run:
            tail = memory.earlier[1]

        def has_arrived(report: Report) -> bool:
            return report.is_append and tail is not None and _is_before(report.order, tail, 32)

        unconfirmed, unstored = self._unconfirmed, self._unstored
        self._run, self._unconfirmed = memory.run, deque()
        self._unstored = deque(filter(has_arrived, (*unstored, *unconfirmed)) if is_same_run else ())
        return (
            self._send_again([report for report in unconfirmed if not has_arrived(report)]),
            self._send_again([report for report in unstored if not has_arrived(report)]),
        )

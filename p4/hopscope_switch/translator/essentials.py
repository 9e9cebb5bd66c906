"""Keeps one collector's essential reports until it has them. No I/O.

The switch notes every essential report and every reply in the order in which it handled them, so a NAK
says exactly which reports were lost. Where a note is missing, a report is rather written twice than lost.
"""

from __future__ import annotations

from collections import deque

from .memory import Memory
from .packets import Reply, Report

# Long, since a note that is merely late leads to a duplicate.
NOTE_OVERDUE_AFTER = 2.0


def _is_before(number: int, other: int, bits: int) -> bool:
    return (number - other) >> (bits - 1) & 1 == 1


class Essentials:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._run: int | None = None
        self._waiting: deque[Report] = deque()
        # Sent again and not yet noted, each with the time at which it left.
        self._unnoted: deque[tuple[float, Report]] = deque()
        self._unconfirmed: deque[Report] = deque()
        # Appends that are in the collector's memory, which its restart would lose.
        self._unstored: deque[Report] = deque()
        # Appends of this queue pair that were sent again for a NAK whose note never came.
        self.appends_doubted = 0

    def __len__(self) -> int:
        return len(self._waiting) + len(self._unnoted) + len(self._unconfirmed) + len(self._unstored)

    def keep(self, report: Report, is_new: bool) -> bool:
        """False if there is no room. One that comes back from being sent again has had its room all along."""
        if report.was_sent:
            self._notice_rewind(report.psn - 1)
        if not is_new:
            self._forget_unnoted(report)
        elif len(self) >= self._capacity:
            return False
        (self._unconfirmed if report.was_sent else self._waiting).append(report)
        return True

    def _forget_unnoted(self, noted: Report) -> None:
        for place, (_, report) in enumerate(self._unnoted):
            if (report.copies, report.key_len, report.body) == (noted.copies, noted.key_len, noted.body):
                del self._unnoted[place]
                return

    def _notice_rewind(self, last_psn: int) -> None:
        """Only a NAK takes the numbers back. Without its note there is no telling how far, so all go again."""
        if self._unconfirmed and _is_before(last_psn, self._unconfirmed[-1].psn, 24):
            self.appends_doubted += self._send_unconfirmed_again()

    def take(self, now: float, most: int) -> list[Report]:
        """The oldest reports that are to be sent again. They stay kept, as a queue may drop them."""
        overdue = []
        while self._unnoted and now - self._unnoted[0][0] >= NOTE_OVERDUE_AFTER:
            overdue.append(self._unnoted.popleft()[1])
        self._send_again(overdue)
        reports = [self._waiting.popleft() for _ in range(min(most, len(self._waiting)))]
        self._unnoted.extend((now, report) for report in reports)
        return reports

    def _send_unconfirmed_again(self) -> int:
        lost, self._unconfirmed = list(self._unconfirmed), deque()
        return self._send_again(lost)

    def _send_again(self, reports: list[Report]) -> int:
        self._waiting.extendleft(reversed(reports))
        return sum(report.is_append for report in reports)

    def hear_reply(self, reply: Reply) -> int:
        """Returns how many Appends the reply shows to be lost."""
        self._notice_rewind(reply.last_psn)
        while self._unconfirmed and not _is_before(reply.last_landed, self._unconfirmed[0].psn, 24):
            landed = self._unconfirmed.popleft()
            if landed.is_append and self._run is not None:
                self._unstored.append(landed)
        return self._send_unconfirmed_again() if reply.is_nak else 0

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
        self._run, self._unconfirmed, self.appends_doubted = memory.run, deque(), 0
        self._unstored = deque(filter(has_arrived, (*unstored, *unconfirmed)) if is_same_run else ())
        return (
            self._send_again([report for report in unconfirmed if not has_arrived(report)]),
            self._send_again([report for report in unstored if not has_arrived(report)]),
        )

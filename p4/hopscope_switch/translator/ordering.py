"""Puts an essential stream that goes through the CPU back in order, drops repeats, and finds what is missing. No I/O."""

from __future__ import annotations

from .dta import MAX_GAPS, Probe, Report
from .wrapping import unwrap

# How long a gap holds up a stream whose reporter has never probed: a switch cannot send again.
UNPROBED_TIMEOUT = 0.25
# The same after a reporter's last probe.
PROBED_TIMEOUT = 30.0
MAX_ASKED = 512


class Ordering:
    def __init__(self, first: int) -> None:
        # Until the start is known, `next` is only the earliest heard of: the stream may be older than this process.
        self.next, self._is_start_known = first, False
        self.has_begun, self._first = False, first
        # After the last report known to have been sent. What is missing before the other will never come.
        self._end = self._abandoned_before = first
        self.held: dict[int, Report] = {}
        self.heard = 0.0
        self.probed: float | None = None
        # Since when something before this position has been missing.
        self._waiting: tuple[float, int] | None = None
        # How many of those taken are not yet safe, and the first of them.
        self.unsettled, self._first_unsettled = 0, 0

    @property
    def settled(self) -> int:
        return self._first_unsettled if self.unsettled else self.next

    @property
    def is_behind(self) -> bool:
        return self.next < self._end

    def hear_of(self, end: int) -> None:
        self._end = max(self._end, unwrap(self.next, end))

    def is_repeat(self, sequence: int) -> bool:
        position = unwrap(self.next, sequence)
        return position in self.held or (self._is_start_known and position < self.next)

    def hold(self, report: Report) -> None:
        position = unwrap(self.next, report.sequence)
        self.held[position], self._end = report, max(self._end, position + 1)
        if not self._is_start_known:
            self.next = self._first = min(self.next, position)

    def hear_probe(self, now: float, probe: Probe) -> int:
        """Returns how many reports the stream began without, because its first probe came too late."""
        oldest = unwrap(self.next, probe.oldest)
        missed = max(self._first - oldest, 0) if self._is_start_known and self.probed is None else 0
        self.probed = now
        if not self._is_start_known:
            self.next, self._is_start_known, self._abandoned_before = min(self.next, oldest), True, oldest
        self._abandoned_before = max(self._abandoned_before, oldest)
        self.hear_of(probe.next)
        return missed

    def review(self, now: float) -> None:
        """Gives up on gaps that nobody will fill."""
        if self._waiting is None or self.next >= self._waiting[1]:
            self._waiting = (now, self._end) if self.is_behind else None
        elif now - max(self._waiting[0], self.probed or 0) >= (
            PROBED_TIMEOUT if self.probed else UNPROBED_TIMEOUT
        ):
            self._is_start_known, self._abandoned_before = (
                True,
                max(self._abandoned_before, self._end if self.probed else self._waiting[1]),
            )

    def skip(self) -> int:
        """Passes over the next reports that will never come, and returns how many they are."""
        if not self._is_start_known or self.next >= self._abandoned_before or self.next in self.held:
            return 0
        start, self.next = self.next, min([self._abandoned_before, *self.held])
        return self.next - start

    def release(self) -> tuple[int, Report] | None:
        if not self._is_start_known or self.next not in self.held:
            return None
        self.next, self.has_begun = self.next + 1, True
        return self.next - 1, self.held.pop(self.next - 1)

    def keep(self, position: int) -> None:
        self._first_unsettled = self._first_unsettled if self.unsettled else position
        self.unsettled += 1

    def settle(self, position: int) -> None:
        self.unsettled, self._first_unsettled = self.unsettled - 1, position + 1

    def gaps(self) -> list[range]:
        gaps: list[range] = []
        start, allowance = self.next, MAX_ASKED
        for held in [*sorted(self.held), self._end]:
            if gap := range(start, held)[:allowance]:
                gaps.append(gap)
            start, allowance = held + 1, allowance - len(gap)
            if allowance == 0 or len(gaps) == MAX_GAPS:
                break
        return gaps

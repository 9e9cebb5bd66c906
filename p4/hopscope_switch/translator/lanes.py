"""What the CPU knows of the data plane's lanes. No I/O.

A lane counts the writes that it has let through. Positions are those counts, without their wrap.
"""

from __future__ import annotations

from collections import deque

from .wrapping import distance

# How long writes that were asked for may stay away before they are asked for again.
PATIENCE = 0.05
MIN_WINDOW, MAX_WINDOW = 16, 8192
# A collector that stores nothing for long only makes the checkpoints coarser.
MAX_CHECKPOINTS = 4096


class Lane:
    def __init__(self, number: int, size_class: int | None, first: int = 0) -> None:
        """`size_class` names its list. The lane without one has all other essential writes."""
        self.number, self.size_class = number, size_class
        self.passed = first
        # Those before this are in the collector's journal, or without a list in its memory.
        self.settled = first
        # The furthest that `passed` has been, and how many writes were taken back in all.
        self.reached = first
        self.taken_back = 0
        # Positions, each with a head of the list before which all its entries lie.
        self._checkpoints: deque[tuple[int, int]] = deque()

    def advance(self, passed: int, head: int) -> None:
        """The head must have been read after the lane."""
        if passed == self.passed:
            return
        self.passed, self.reached = passed, max(self.reached, passed)
        if self.size_class is not None:
            if len(self._checkpoints) == MAX_CHECKPOINTS:
                self._checkpoints.pop()
            self._checkpoints.append((passed, head))

    def settle(self, stored: int) -> None:
        while self._checkpoints and distance(self._checkpoints[0][1], stored) >= 0:
            self.settled = self._checkpoints.popleft()[0]

    def surely_before(self, tail: int) -> int:
        """The position up to which the checkpoints show its entries to lie before `tail`."""
        return max([self.settled, *(at for at, head in self._checkpoints if distance(head, tail) >= 0)])

    def take_back(self, count: int, head: int) -> None:
        """`head` is the list's, once it has been moved back too."""
        self.passed, self.taken_back = self.passed - count, self.taken_back + count
        while self._checkpoints and (
            self._checkpoints[-1][0] > self.passed or distance(head, self._checkpoints[-1][1]) > 0
        ):
            self._checkpoints.pop()
        # One for each position, or settling the second could undo a skip.
        last = self._checkpoints[-1][0] if self._checkpoints else self.settled
        if self.size_class is not None and self.passed > last:
            self._checkpoints.append((self.passed, head))

    def settle_all(self) -> None:
        self.settled = self.passed
        self._checkpoints.clear()

    def skip_to(self, position: int) -> None:
        """Only when all has settled, since taking back counts on there being no holes."""
        self.passed = self.settled = position
        self.reached = max(self.reached, position)


class Window:
    """Paces the sending of a lane's writes: go-back-N, which halves its window when the lane stands still."""

    def __init__(self, first: int) -> None:
        self.sent = self._passed = first
        self._size, self._moved_at, self._taken_back = MIN_WINDOW, 0.0, 0

    def has_stalled(self, now: float, lane: Lane) -> bool:
        """If so, all that has not passed is due again."""
        is_taken_back, self._taken_back = lane.taken_back != self._taken_back, lane.taken_back
        if lane.passed != self._passed or lane.passed >= self.sent:
            self._size = min(self._size + max(lane.passed - self._passed, 0), MAX_WINDOW)
            self._passed, self.sent, self._moved_at = lane.passed, max(self.sent, lane.passed), now
        if not is_taken_back and now - self._moved_at < PATIENCE:
            return False
        self._size = max(min(self._size, self.sent - lane.passed) // 2, MIN_WINDOW)
        self.sent, self._moved_at = lane.passed, now
        return True

    def limit(self, lane: Lane) -> int:
        return lane.passed + self._size

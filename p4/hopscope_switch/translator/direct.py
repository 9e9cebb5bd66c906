"""An essential stream of Appends that stays in the data plane. Its sender keeps the reports, so the CPU only tells it
how far its lane has come."""

from __future__ import annotations

from . import dta
from .dta import Probe
from .lanes import Lane, Window
from .packets import Peer
from .state import State
from .wiring import Wiring
from .wrapping import unwrap

# A reporter answers a receipt with no more reports than this.
MOST_IN_A_RECEIPT = 1024


class DirectStream:
    def __init__(self, wiring: Wiring, state: State, lane: Lane, sender: Peer) -> None:
        self._wiring, self._state, self.lane, self.sender = wiring, state, lane, sender
        self.heard = 0.0
        self._window = Window(lane.passed)
        # While it is, new reports come out of turn, and all must be asked for.
        self._is_behind = True
        self._skipped_to: int | None = None
        self._reached = self._settled = lane.passed

    def count(self) -> int:
        """Brings the ledger up to date, and returns how many Appends are pending."""
        counts, lane = self._wiring.counts, self.lane
        counts["appends"] += lane.reached - self._reached
        counts["appends_written"] += lane.settled - self._settled
        self._reached, self._settled = lane.reached, lane.settled
        return lane.reached - lane.settled

    def _skip_to(self, position: int) -> int:
        """Returns how many of those that it skips had never been counted."""
        pending = self.count()
        skipped = position - self.lane.passed
        self._wiring.counts["appends_lost"] += min(skipped, pending)
        self.lane.skip_to(position)
        self._state.write_turn(self.lane)
        self._reached, self._settled = self.lane.reached, position
        return max(skipped - pending, 0)

    def pass_over(self, sequence: int, reason: str) -> None:
        """The data plane cannot give an unsound report its turn."""
        if unwrap(self.lane.passed, sequence) == self.lane.passed == self.lane.settled:
            self._wiring.rejected[reason] += self._skip_to(self.lane.passed + 1)

    def _abandon(self, oldest: int, end: int) -> None:
        lane = self.lane
        # A sender whose buffer overflows has forgotten more by the time that it is asked. So get ahead of it.
        lead = min(2 * (oldest - lane.passed), (end - oldest) // 2) if self._skipped_to == lane.passed else 0
        self._skipped_to = oldest + lead
        self._wiring.counts["essential_abandoned"] += self._skipped_to - lane.passed
        self._wiring.counts["dta_lost"] += self._skip_to(self._skipped_to)

    def answer(self, now: float, probe: Probe, is_writing: bool) -> None:
        """The lane must have been read since the probe came."""
        lane, window = self.lane, self._window
        end, oldest = (unwrap(lane.passed, number) for number in (probe.next, probe.oldest))
        asked = range(0)
        if is_writing:
            has_stalled = window.has_stalled(now, lane)
            if has_stalled and lane.settled == lane.passed < oldest:
                self._abandon(oldest, end)
            self._is_behind = (self._is_behind or has_stalled) and lane.passed < end
            if self._is_behind:
                # Also for those sent since the probe, or a stream that never pauses would never catch up.
                asked = range(max(window.sent, lane.passed), window.limit(lane))
            window.sent = max(window.sent, min(asked.stop, end) if self._is_behind else end)
        parts = [asked[at : at + MOST_IN_A_RECEIPT] for at in range(0, len(asked), MOST_IN_A_RECEIPT)]
        for gaps in [[part] for part in parts] or [[]]:
            receipt = dta.receipt(probe.stream, lane.settled, gaps)
            self._wiring.send(self._wiring.sender.receipt(self.sender, receipt))

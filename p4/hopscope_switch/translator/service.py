"""All that the CPU does for one collector."""

from __future__ import annotations

from collections import Counter

from ..constants import DTA_APPEND
from ..entries import Entry
from ..link import Message
from .account import Account
from .connection import Connection
from .dta import CLASSES
from .intake import Intake
from .lanes import Lane
from .memory import Memory
from .packets import Datagram, Reply
from .relay import Relay
from .sketches import Merger
from .state import State
from .wiring import Wiring


class Service:
    def __init__(self, wiring: Wiring) -> None:
        """The switch's registers must be zero."""
        self._wiring = wiring
        self._state = state = State(wiring.switch, wiring.number, wiring.loop_port, wiring.settings.batch)
        # Appends that are not essential have lanes too, so that those that a NAK takes back are counted.
        self._plain, other = [self._lane(at) for at in CLASSES], self._lane(None)
        self._relay = Relay(wiring, [self._lane(at) for at in CLASSES], other)
        self._merger = Merger(wiring, self._relay)
        self._intake = Intake(wiring, state, self._relay, self._merger)
        self._account = Account(wiring.switch, wiring.number, state)
        self.connection = Connection(wiring, state, other)
        plain = [
            Entry(
                "plain_lists",
                {"collector": wiring.number, "opcode": DTA_APPEND, "target": at},
                "in_lane",
                {"lane": lane.number},
            )
            for at, lane in enumerate(self._plain)
        ]
        wiring.install("lanes", [*plain, *self._relay.entries()])

    def _lane(self, size_class: int | None) -> Lane:
        lane = self._state.new_lane(size_class)
        assert lane, "a collector's first lanes are free"
        return lane

    def _essential_taken_back(self) -> int:
        return sum(lane.taken_back for lane in self._state.lanes.values() if lane not in self._plain)

    def open(self, memory: Memory) -> None:
        before = self._essential_taken_back()
        self.connection.open(memory)
        self._relay.start_over()
        self._wiring.counts["essential_rewritten"] += self._essential_taken_back() - before

    def take(self, now: float, arrival: Reply | Datagram) -> None:
        if isinstance(arrival, Reply):
            self.connection.hear_reply(now, arrival)
        else:
            self._intake.take(now, arrival)

    def step(self, now: float) -> None:
        self._state.refresh([*self._intake.probed_lanes, *self._relay.busy_lanes])
        self.connection.step(now)
        self._intake.step(now, self.connection)
        self._merger.step(now, self.connection.memory is not None)
        self._relay.step(now, self.connection)

    def poll(self, now: float) -> None:
        self._state.refresh(self._plain)
        self.connection.poll(now)

    def ledger(self, now: float) -> Message:
        self._state.refresh(self._state.lanes.values())
        self._intake.poll(now)
        pending = self._relay.appends + sum(direct.count() for direct in self._intake.direct.values())
        counts, rejected = self._account.read(self._intake.sketch_parts)
        counts.update(self._wiring.counts)
        rejected += self._wiring.rejected
        for lane in self._plain:
            counts.update(
                Counter(
                    appends=lane.passed + lane.taken_back,
                    appends_written=lane.settled,
                    appends_lost=lane.taken_back,
                )
            )
            pending += lane.passed - lane.settled
        accepted = counts["key_writes"] + counts["appends"] + counts["aggregations"]
        return {
            **counts,
            "dta_received": accepted + sum(rejected.values()),
            "appends_pending": pending,
            "essential_kept": len(self._relay) + self._intake.held,
            "rejected": dict(rejected),
        }

"""One collector's registers in the loop port's pipe, and the lanes that they count."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from ..constants import MAX_COLLECTORS
from ..pipes import PORTS_PER_PIPE
from ..switch import Switch
from .constants import HALTED, LANES, LOG_LEN
from .dta import CLASSES
from .lanes import Lane
from .requests import BATCHED_CLASSES
from .wrapping import distance, unwrap

LANES_EACH = LANES // MAX_COLLECTORS
# The data plane takes 0 and 1 for no lane.
FIRST_LANE = 2
LOG_READ_AT_ONCE = 64


class State:
    """All that changes a register needs the lanes to stand still: halted, or with the doors closed."""

    def __init__(self, switch: Switch, collector: int, loop_port: int, is_batching: bool) -> None:
        self._switch, self._collector, self._pipe = switch, collector, loop_port // PORTS_PER_PIPE
        self._batched = BATCHED_CLASSES if is_batching else ()
        self.lanes: dict[int, Lane] = {}
        self._free = list(
            range(LANES_EACH * (collector + 1) - 1, LANES_EACH * collector + FIRST_LANE - 1, -1)
        )
        self.heads = [0 for _ in CLASSES]
        # Positions in the log: its first entry that is still true, its first that may not have landed, and its end.
        self._log_start = self.log_confirmed = self.log_end = 0

    def _read(self, register: str, indices: Sequence[int]) -> list[int]:
        return [pipes[self._pipe % len(pipes)] for pipes in self._switch.read_registers(register, indices)]

    def read(self, register: str) -> int:
        return self._read(register, [self._collector])[0]

    def write(self, register: str, value: int) -> None:
        self._switch.write_register(register, self._collector, value % 2**32)

    def _list(self, size_class: int) -> int:
        return 4 * self._collector + size_class

    def new_lane(self, size_class: int | None, first: int = 0) -> Lane | None:
        if not self._free:
            return None
        lane = Lane(self._free.pop(), size_class, first)
        self.lanes[lane.number] = lane
        self.write_turn(lane)
        return lane

    def free(self, lane: Lane) -> None:
        self._free.insert(0, self.lanes.pop(lane.number).number)

    def write_turn(self, lane: Lane) -> None:
        self._switch.write_register("turns", lane.number, lane.passed % 2**32)

    def refresh(self, lanes: Iterable[Lane]) -> None:
        lanes = list(lanes)
        turns = self._read("turns", [lane.number for lane in lanes])
        moved = [(lane, turn) for lane, turn in zip(lanes, turns) if turn != lane.passed % 2**32]
        if moved:
            self.heads = self._read("heads", [self._list(at) for at in CLASSES])
        for lane, turn in moved:
            lane.advance(unwrap(lane.passed, turn), self.heads[lane.size_class or 0])

    def refresh_log(self) -> None:
        self.log_end = unwrap(self.log_end, self.read("log_ends"))
        self._log_start = max(self._log_start, self.log_end - LOG_LEN)

    def halted_after(self) -> int | None:
        """The last PSN that had landed, if a NAK has halted the lanes."""
        halt = self.read("halts")
        return halt % 2**24 if halt & HALTED else None

    def _log_backwards(self, start: int) -> Iterator[tuple[int, int, list[Lane]]]:
        """Each entry's position, its PSN, and the lanes of what it wrote, the later first."""
        for end in range(self.log_end, start, -LOG_READ_AT_ONCE):
            places = range(end - 1, max(end - LOG_READ_AT_ONCE, start) - 1, -1)
            indices = [LOG_LEN * self._collector + place % LOG_LEN for place in places]
            for place, psn, pair in zip(
                places, self._read("log_psns", indices), self._read("log_lanes", indices)
            ):
                yield place, psn, [self.lanes[at] for at in (pair & 0xFFFF, pair >> 16) if at in self.lanes]

    def _take_stock(self) -> Counter[Lane]:
        """Brings all up to date, and returns the lanes whose Appends are held for a pair."""
        self.refresh(self.lanes.values())
        self.refresh_log()
        held = self._read("held_lanes", [self._list(at) for at in self._batched]) if self._batched else []
        return Counter(self.lanes[number] for number in held if number in self.lanes)

    def take_back_after(self, landed: int) -> bool:
        """Takes the writes after a PSN off their lanes and lists. False if the log does not reach back to it."""
        lost, end = self._take_stock(), self.log_end
        for place, psn, lanes in self._log_backwards(max(self._log_start, self.log_confirmed)):
            if distance(landed, psn, 24) <= 0:
                break
            lost.update(lanes)
            end = place
        else:
            if self._log_start > self.log_confirmed:
                return False
        heads = [(self.heads[at] - _entries(lost, at)) % 2**32 for at in CLASSES]
        self._move_back(lost, heads, end)
        return True

    def start_over(self, tails: list[int] | None, heads: list[int], is_same_memory: bool) -> None:
        """For a new queue pair. The collector has the entries before `tails`, or else only those that have settled."""
        lost, end = self._take_stock(), self.log_end
        missing = [distance(tails[at], self.heads[at]) - _entries(lost, at) if tails else 0 for at in CLASSES]
        for place, _, lanes in self._log_backwards(self._log_start):
            if max(missing) <= 0:
                break
            for lane in lanes:
                if lane.size_class is not None and missing[lane.size_class] > 0:
                    missing[lane.size_class] -= 1
                    lost[lane] += 1
            end = place
        for lane in self.lanes.values():
            if lane.size_class is not None and (tails is None or missing[lane.size_class] > 0):
                lost[lane] = lane.passed - (
                    lane.surely_before(tails[lane.size_class]) if tails else lane.settled
                )
        self._move_back(lost, heads, end)
        if not is_same_memory:
            self._log_start = end
            for lane in self.lanes.values():
                if lane.size_class is not None:
                    lane.settle_all()

    def _move_back(self, lost: Counter[Lane], heads: list[int], log_end: int) -> None:
        self.heads, self.log_end, self.log_confirmed = heads, log_end, log_end
        self.write("log_ends", log_end)
        for at in CLASSES:
            self._switch.write_register("heads", self._list(at), heads[at])
        for at in self._batched:
            self._switch.write_register("held_lanes", self._list(at), heads[at] % 2)
        for lane in self.lanes.values():
            count = min(lost[lane], lane.passed - lane.settled)
            lane.take_back(count, heads[lane.size_class or 0])
            if count:
                self.write_turn(lane)


def _entries(lost: Counter[Lane], size_class: int) -> int:
    return sum(count for lane, count in lost.items() if lane.size_class == size_class)

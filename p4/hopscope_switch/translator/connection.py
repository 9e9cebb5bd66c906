"""The CPU's part in one queue pair.

The data plane numbers writes, follows NAKs and halts the lanes. The CPU takes the lost writes off them. What the data
plane cannot see is silence: a lost last write, or a lost NAK. So the CPU repeats an old write, which a responder always
answers with how far it has come. If that stands still, the CPU closes the doors and does what the NAK would have done.
"""

from __future__ import annotations

import logging
from collections.abc import Iterator
from typing import NamedTuple

from ..entries import ANY, Entry, Match, Ternary
from .constants import ROCE_ACKNOWLEDGE, ROCE_ATOMIC_ACKNOWLEDGE, ROCE_PORT, Job
from .dta import CLASSES
from .lanes import Lane
from .memory import Memory
from .packets import Peer, Reply
from .requests import BATCHED_CLASSES, Requests
from .state import State
from .wiring import Wiring
from .wrapping import distance

# The switch's end of every queue pair. Each collector has its own address on the switch.
QUEUE_PAIR = 17
STALLED_AFTER = 0.3
GIVE_UP_AFTER = 5.0
# Behind all that may be lost, and halfway into the 2**23 numbers that count as duplicates.
PROBE_AGE = 1 << 22
# Of a list's entries may wait for the journal. The rest is for those that come before the CPU looks again.
FULL_SHARE = 0.75

log = logging.getLogger(__name__)


class Mark(NamedTuple):
    """How far the data plane had come when a probe was sent."""

    psn: int
    log_end: int
    passed: int


class Connection:
    def __init__(self, wiring: Wiring, state: State, other: Lane) -> None:
        """`other` is the lane without a list, which ACKs settle."""
        self._wiring, self._state, self._other = wiring, state, other
        self.is_broken = False
        self.memory: Memory | None = None
        self._run: int | None = None
        self._stored = [0 for _ in CLASSES]
        self._is_paused = False
        self._round = 0
        self._landed = 0
        self._mark: Mark | None = None
        # Since when writes have waited with no progress, since when replies have said so, and since when it is halted.
        self._waiting_since: float | None = None
        self._behind_since: float | None = None
        self._halted_since: float | None = None

    @property
    def is_writing(self) -> bool:
        return self.memory is not None and not (self._is_paused or self.is_broken or self._halted_since)

    def is_full(self, size_class: int | None) -> bool:
        """A NIC would overwrite entries that have yet to be drained."""
        if self.memory is None or size_class is None:
            return False
        waiting = distance(self._stored[size_class], self._state.heads[size_class])
        return waiting >= FULL_SHARE * self.memory.lists[size_class].cells

    def open(self, memory: Memory) -> None:
        self.close()
        wiring, state, is_same = self._wiring, self._state, memory.run == self._run
        tails = memory.earlier[1] if memory.earlier and memory.earlier[0] == self._run else None
        state.start_over(memory.list_heads if is_same else tails, memory.list_heads, is_same)
        self.memory, self._run, self._landed = memory, memory.run, (memory.first_psn - 1) % 2**24
        self._stored = self._stored if is_same else memory.list_heads
        self._waiting_since = self._behind_since = self._mark = None
        state.write("last_psns", self._landed)
        requests = Requests(wiring.number, wiring.sender, memory).entries(wiring.settings.batch)
        wiring.install("requests", [*requests, *self._peer_entries(memory)])
        self._resume()

    def close(self) -> None:
        """What was not confirmed by now is counted as lost."""
        if self.memory is None:
            return
        self._pause()
        self._wiring.install("requests", [])
        landed = self._state.halted_after()
        if landed is not None:
            self._state.take_back_after(landed)
        last_psn = self._state.read("last_psns")
        self._wiring.counts["rdma_lost"] += max(
            distance(self._landed if landed is None else landed, last_psn, 24), 0
        )
        self.memory, self.is_broken = None, False

    def _peer_entries(self, memory: Memory) -> Iterator[Entry]:
        wiring, collector = self._wiring, self._wiring.collector
        data = {
            "port": collector.port,
            "mac": wiring.sender.mac,
            "collector_mac": collector.mac,
            "address": wiring.sender.address,
            "collector_address": memory.address,
            "tos": wiring.sender.tos,
            "queue_pair": memory.queue_pair,
        }
        yield Entry("peers", {"collector": wiring.number}, "send_to", data)
        key: dict[str, Match] = {
            "is_reply": Ternary(1, 1),
            "ingress_port": Ternary.exactly(collector.port, 9),
            "collector_address": Ternary.exactly(memory.address, 32),
            "address": Ternary.exactly(wiring.sender.address, 32),
            "queue_pair": Ternary.exactly(QUEUE_PAIR, 24),
            "opcode": Ternary.exactly(ROCE_ACKNOWLEDGE, 8),
            "syndrome": ANY,
        }
        to_cpu, to_loop = (
            {"collector": wiring.number, "port": at} for at in (wiring.settings.cpu_port, wiring.loop_port)
        )
        yield Entry("replies", {**key, "syndrome": Ternary(0, 0xE0)}, "take_ack", to_cpu, 1)
        yield Entry(
            "replies", {**key, "opcode": Ternary.exactly(ROCE_ATOMIC_ACKNOWLEDGE, 8)}, "discard", {}, 1
        )
        # "Receiver not ready" may be followed by a NAK of the same PSN, and going back twice would use PSNs twice.
        yield Entry("replies", {**key, "syndrome": Ternary(0x20, 0xE0)}, "discard", {}, 1)
        yield Entry("replies", key, "take_nak", to_loop, 2)

    def _pause(self) -> None:
        self._is_paused = True
        self._set_doors()

    def _resume(self) -> None:
        """After the heads have been moved."""
        self._round = (self._round + 0x0100_0002) % 2**32
        if self._wiring.settings.batch:
            self._wiring.install("batches", list(self._batch_entries()))
        self._state.write("halts", 0)
        self._is_paused, self._halted_since = False, None
        self._set_doors()

    def _batch_entries(self) -> Iterator[Entry]:
        number = self._wiring.number
        for at in BATCHED_CLASSES:
            for job, is_immediate, action in (
                (Job.APPEND, 0, "wait"),
                (Job.APPEND, 1, "hurry"),
                (Job.FLUSH, 0, "flush"),
            ):
                key: dict[str, Match] = {
                    "collector": number,
                    "job": int(job),
                    "target": at,
                    "is_immediate": is_immediate,
                }
                yield Entry("batched_lists", key, action, {"round": self._round, "bin": 2 * number + at})

    def _set_doors(self) -> None:
        entries = []
        if not self._is_paused:
            collector = Ternary.exactly(self._wiring.number, 8)
            key: dict[str, Match] = {"collector": collector, "job": ANY, "target": ANY, "is_essential": ANY}
            entries.append(Entry("doors", key, "set_open", {"open": 1}, 2))
            essential = {**key, "job": Ternary.exactly(int(Job.APPEND), 8), "is_essential": Ternary(1, 1)}
            for at in filter(self.is_full, CLASSES):
                entries.append(
                    Entry(
                        "doors", {**essential, "target": Ternary.exactly(at, 8)}, "set_open", {"open": 0}, 1
                    )
                )
        self._wiring.install("doors", entries)

    def hear_stored(self, stored: list[int]) -> None:
        if self.memory is None:
            return
        self._stored = stored
        for lane in self._state.lanes.values():
            if lane.size_class is not None:
                lane.settle(stored[lane.size_class])

    def hear_reply(self, now: float, reply: Reply) -> None:
        if self.memory is None or self.is_broken:
            return
        if reply.is_fatal:
            self._give_up(f"it refused a write with syndrome {reply.syndrome:#x}")
        # Looked at after the reply came, since the PSNs mean other writes once a NAK has taken them back.
        elif not self._is_halted(now) and not reply.is_nak and self._mark:
            self._hear_ack(now, reply.psn, self._mark)

    def _is_halted(self, now: float) -> bool:
        if self._halted_since is None and self._state.halted_after() is not None:
            self._halted_since, self._mark = now, None
        return self._halted_since is not None

    def _hear_ack(self, now: float, landed: int, mark: Mark) -> None:
        has_moved, self._landed = landed != self._landed, landed
        if distance(mark.psn, landed, 24) >= 0:
            self._state.log_confirmed, self._other.settled = (
                mark.log_end,
                max(self._other.settled, mark.passed),
            )
            self._waiting_since = self._behind_since = self._mark = None
        elif has_moved or self._behind_since is None:
            self._waiting_since = self._behind_since = now
        elif now - self._behind_since >= STALLED_AFTER:
            self._behind_since = now
            if self._is_paused:
                return self._resynchronise(now, landed)
            log.info("writes to the collector %s have stalled", self._wiring.collector.name)
            return self._pause()
        if self._is_paused and (has_moved or self._mark is None):
            self._is_paused = False
            self._set_doors()

    def _resynchronise(self, now: float, landed: int) -> None:
        self._wiring.counts["rdma_lost"] += distance(landed, self._state.read("last_psns"), 24)
        self._state.write("last_psns", landed)
        self._recover(now, landed)

    def _recover(self, now: float, landed: int) -> None:
        if not self._state.take_back_after(landed):
            return self._give_up("the log does not reach back to the first write that it lost")
        self._wiring.counts["resynchronisations"] += 1
        self._other.settled = self._other.passed
        # A collector that refuses the same write again and again makes no progress.
        self._waiting_since = self._waiting_since or now if landed == self._landed else None
        self._landed, self._behind_since, self._mark = landed, None, None
        self._resume()

    def _give_up(self, cause: str) -> None:
        log.warning("giving up the queue pair of the collector %s: %s", self._wiring.collector.name, cause)
        self.is_broken = True

    def step(self, now: float) -> None:
        """Call it every few milliseconds."""
        if self.memory is None or self.is_broken:
            return
        if (
            self._halted_since is not None
            and now - self._halted_since >= self._wiring.settings.grace_ns / 1e9
        ):
            self._recover(now, self._state.halted_after() or 0)
        self._set_doors()
        if self._wiring.settings.batch:
            for at in BATCHED_CLASSES:
                self._wiring.send(self._wiring.sender.flush(at))

    def poll(self, now: float) -> None:
        """Asks after the writes that are not confirmed."""
        state, memory = self._state, self.memory
        if memory is None or self.is_broken or self._is_halted(now):
            return
        state.refresh_log()
        state.refresh([self._other])
        mark = Mark(state.read("last_psns") % 2**24, state.log_end, self._other.passed)
        if mark.psn == self._landed and self._waiting_since is None and mark.passed == self._other.settled:
            return
        # The PSNs would come round to the one that the collector waits for, and it would go on after a hole.
        if self._waiting_since and (mark.psn - self._landed) % 2**24 >= PROBE_AGE:
            return self._give_up("millions of writes are unconfirmed")
        self._waiting_since = self._waiting_since or now
        if now - self._waiting_since >= GIVE_UP_AFTER:
            return self._give_up(f"it has confirmed nothing for {GIVE_UP_AFTER:g} s")
        wiring, self._mark = self._wiring, mark
        wiring.counts["rdma_probes"] += 1
        peer = Peer(wiring.collector.port, wiring.collector.mac, memory.address, ROCE_PORT)
        wiring.send(wiring.sender.empty_write(peer, memory.queue_pair, mark.psn - PROBE_AGE))

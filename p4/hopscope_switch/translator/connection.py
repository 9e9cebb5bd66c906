"""The CPU's part in one queue pair.

The data plane numbers writes and follows NAKs by itself. What it cannot see is silence: a lost last write, or a
lost NAK. So the CPU repeats an old write, which a responder always answers with how far it has come. If that
stands still, the CPU pauses the writes, gives the data plane the NAK that it missed, and lets them go on.
"""

from __future__ import annotations

import logging
from collections.abc import Callable

from ..config import Collector, Config
from ..entries import Entry
from ..switch import Switch
from .account import Account
from .constants import HISTORY_LEN, JOB_APPEND, JOB_KEY_WRITE
from .essentials import Essentials
from .memory import Memory
from .packets import Reply, Report, Route
from .settings import Translator

# The switch's end of every queue pair. Each collector has its own address on the switch.
QUEUE_PAIR = 17
STALLED_AFTER = 0.3
GIVE_UP_AFTER = 5.0
# Behind all that may be unconfirmed, and well within the 2**23 numbers that count as duplicates.
PROBE_AGE = 1 << 20
SENT_AGAIN_AT_ONCE = 16
PORTS_PER_PIPE = 128

log = logging.getLogger(__name__)


class Connection:
    def __init__(
        self, switch: Switch, config: Config, settings: Translator, number: int, send: Callable[[bytes], None]
    ) -> None:
        self._switch, self._settings, self._number, self._send = switch, settings, number, send
        self._collector: Collector = config.collectors[number]
        self.account = Account(switch, number)
        self.essentials = Essentials(settings.essential_buffer)
        self.is_broken = False
        self._memory: Memory | None = None
        self._is_paused = False
        self._landed_psn = self._landed_entry = self._probed_at_writes = 0
        # Since when writes have waited with no progress, and since when replies have said so.
        self._waiting_since: float | None = None
        self._behind_since: float | None = None
        self._grace_ends = 0.0
        # The register `appends_lost` at the last poll, and what the notes of NAKs add up to.
        self._lost_read = self._lost_heard = 0

    def open(self, memory: Memory) -> None:
        self.close()
        unconfirmed, confirmed = self.essentials.reconnect(memory)
        self.account.appends_lost = max(self.account.appends_lost - unconfirmed, 0)
        self.account.appends_written = max(self.account.appends_written - confirmed, 0)
        self._memory, self._waiting_since, self._behind_since = memory, None, None
        self._lost_read = self._lost_heard = 0
        self._landed_psn, self._landed_entry = (memory.first_psn - 1) % 2**24, (memory.list_head - 1) % 2**32
        for register, index, value in (
            ("last_psns", self._number, self._landed_psn),
            ("appends_sent", self._number, self._landed_entry),
            ("appends_lost", self._number, 0),
            ("history", self._number * HISTORY_LEN + self._landed_psn % HISTORY_LEN, self._landed_entry),
        ):
            self._switch.write_register(register, index, value)
        collector = self._collector
        key = {"is_reply": 1, "collector_address": memory.address, "address": collector.translator_address}
        data = {"collector": self._number, "port": collector.port}
        replies = [
            Entry("replies", {"ingress_port": port, **key, "queue_pair": QUEUE_PAIR}, "take_reply", data)
            for port in (collector.port, self._settings.cpu_port)
        ]
        self._switch.install(f"replies {self._number}", replies)
        self._resume(memory)

    def close(self) -> None:
        """What was not confirmed by now is counted as lost."""
        if self._memory is None:
            return
        self._pause()
        self._switch.install(f"replies {self._number}", [])
        self._memory, self.is_broken = None, False
        last_entry = self._read("appends_sent") - self._read("appends_lost")
        self.account.appends_lost += self.account.appends_lost_unheard
        self.account.appends_lost_unheard = 0
        self.account.appends_lost += _distance(self._landed_entry, last_entry, 32)
        self.account.rdma_lost += _distance(self._landed_psn, self._read("last_psns"), 24)

    def _read(self, register: str) -> int:
        """The state lives in the pipe of the collector's port."""
        values = self._switch.read_register(register, self._number)
        return values[self._collector.port // PORTS_PER_PIPE % len(values)]

    def _pause(self) -> None:
        self._is_paused = True
        self._switch.install(f"regions {self._number}", [])

    def _resume(self, memory: Memory) -> None:
        self._is_paused = False
        entries = []
        for job, region in ((JOB_KEY_WRITE, memory.store), (JOB_APPEND, memory.list)):
            data = {
                "mac": self._settings.mac,
                "collector_mac": self._collector.mac,
                "collector_address": memory.address,
                "queue_pair": memory.queue_pair,
                "base": region.address,
                "rkey": region.rkey,
                "mask": region.cells - 1,
            }
            entries.append(Entry("regions", {"collector": self._number, "job": job}, "write_to", data))
        self._switch.install(f"regions {self._number}", entries)

    def hear_report(self, report: Report) -> None:
        is_new = report.ingress_port != self._settings.cpu_port
        is_kept = self.essentials.keep(report, is_new)
        if report.was_sent:
            self.account.sent_again[report.is_append] += not is_new
        elif not is_kept:
            self.account.buffer_full += 1
        else:
            self.account.held[report.is_append] += is_new

    def hear_reply(self, now: float, reply: Reply) -> None:
        memory, account = self._memory, self.account
        if memory is None or self.is_broken:
            return
        if reply.is_nak:
            self._lost_heard += reply.unconfirmed
            self._count_unheard_losses()
        outstanding = (reply.last_psn - reply.last_landed) % 2**24
        has_moved = reply.last_landed != self._landed_psn
        if has_moved or reply.is_nak or outstanding == 0:
            self._behind_since = None
        if outstanding >= HISTORY_LEN:
            # The switch no longer knows which entries these were.
            if reply.is_nak or not has_moved:
                self._give_up(f"{outstanding} writes are unconfirmed")
            else:
                self._landed_psn, self._waiting_since = reply.last_landed, now
            return
        landed_entry = (reply.last_entry - reply.unconfirmed) % 2**32
        account.appends_written += _distance(self._landed_entry, landed_entry, 32)
        self._landed_psn, self._landed_entry = reply.last_landed, landed_entry
        appends_kept = self.essentials.hear_reply(reply)
        if reply.is_nak:
            account.appends_lost += max(reply.unconfirmed - appends_kept, 0)
            account.rdma_lost += outstanding
            account.resynchronisations += outstanding > 0
            self._grace_ends = now + self._settings.grace_ns / 1e9
            if has_moved:
                self._waiting_since = now
            if reply.is_fatal:
                self._give_up(f"it refused a write with syndrome {reply.syndrome:#x}")
            elif self._is_paused:
                self._probe(memory)
        elif outstanding == 0:
            self._waiting_since = None
            if self._is_paused:
                self._resume(memory)
        elif self._behind_since is None:
            # Not yet a stall: these writes may have left after the probe did.
            self._waiting_since = self._behind_since = now
        elif self._is_paused:
            back = Route(
                self._collector.mac, self._settings.mac, memory.address, self._collector.translator_address
            )
            self._send(back.nak(QUEUE_PAIR, reply.last_landed + 1))
        elif now - self._behind_since >= STALLED_AFTER:
            log.info("writes to the collector %s have stalled", self._collector.name)
            self._pause()

    def _give_up(self, cause: str) -> None:
        log.warning("giving up the queue pair of the collector %s: %s", self._collector.name, cause)
        self.is_broken = True

    def _probe(self, memory: Memory) -> None:
        route = Route(
            self._settings.mac, self._collector.mac, self._collector.translator_address, memory.address
        )
        self.account.probes += 1
        self._send(route.empty_write(memory.queue_pair, self._read("last_psns") - PROBE_AGE))

    def _count_unheard_losses(self) -> None:
        unheard = _distance(self._lost_heard, self._lost_read, 32)
        self.account.appends_lost_unheard = max(unheard - self.essentials.appends_doubted, 0)

    def poll(self, now: float) -> None:
        """Reads the counters, and asks after the writes that are not confirmed."""
        self.account.read_counters()
        if self._memory is None or self.is_broken:
            return
        # Judged by the reading before, since the note of a NAK of just now may still be on its way.
        self._count_unheard_losses()
        self._lost_read = self._read("appends_lost")
        if self._waiting_since is None and self.account.rdma_sent != self._probed_at_writes:
            self._waiting_since = now
        if self._waiting_since is None:
            return
        if now - self._waiting_since >= GIVE_UP_AFTER:
            self._give_up(f"it has confirmed nothing for {GIVE_UP_AFTER:g} s")
        else:
            self._probed_at_writes = self.account.rdma_sent
            self._probe(self._memory)

    def send_essentials(self, now: float) -> None:
        if self._memory is not None and not self._is_paused and now >= self._grace_ends:
            address = self._collector.translator_address
            for report in self.essentials.take(now, SENT_AGAIN_AT_ONCE):
                self._send(Route(self._settings.mac, self._settings.mac, address, address).report(report))


def _distance(start: int, end: int, bits: int) -> int:
    """How far a wrapping number has gone forward. A step back is none."""
    distance = (end - start) % (1 << bits)
    return 0 if distance >> (bits - 1) else distance

"""The translator's ledger for one collector, from the switch's counters and the CPU's notes."""

from __future__ import annotations

from collections import Counter

from ..link import Message
from ..switch import Switch
from .constants import Outcome, Verdict

FIRST_COPIES = (
    Outcome.KEY_WRITE,
    Outcome.APPEND,
    Outcome.RESYNCHRONISING,
    Outcome.NO_COLLECTOR,
    Outcome.HELD,
)


class Account:
    def __init__(self, switch: Switch, collector: int) -> None:
        self._switch, self._collector = switch, collector
        self._outcomes = [0] * len(Outcome)
        self._verdicts = [0] * len(Verdict)
        self._gaps = 0
        self._dta_lost = 0
        self._dropped_in_queue = 0
        # By whether they are Appends. An essential report counts once, however often it passes.
        self.held: Counter[bool] = Counter()
        self.sent_again: Counter[bool] = Counter()
        self.buffer_full = 0
        self.appends_written = 0
        self.appends_lost = 0
        # Lost by NAKs of which no note has come. It falls again if one comes late.
        self.appends_lost_unheard = 0
        self.rdma_lost = 0
        self.probes = 0
        self.resynchronisations = 0

    @property
    def appends_sent(self) -> int:
        return self._outcomes[Outcome.APPEND]

    @property
    def rdma_sent(self) -> int:
        return self._outcomes[Outcome.KEY_WRITE] + self._outcomes[Outcome.FURTHER_COPY] + self.appends_sent

    def read_counters(self) -> None:
        switch, collector = self._switch, self._collector
        self._outcomes = switch.read_counters("outcomes", 8 * collector, len(Outcome))
        # Judged against the reading before, since what was accepted just now may still be in the queue.
        missing = self._verdicts[Verdict.ACCEPTED] - sum(self._outcomes[outcome] for outcome in FIRST_COPIES)
        self._dropped_in_queue = max(missing, 0)
        self._verdicts = switch.read_counters("verdicts", 16 * collector, len(Verdict))
        gaps = sum(switch.read_register("reports_lost", collector))
        self._dta_lost += (gaps - self._gaps) % 2**32
        self._gaps = gaps

    def ledger(self, essential_kept: int) -> Message:
        rejected = {verdict.name.lower(): self._verdicts[verdict] for verdict in Verdict if verdict}
        rejected = {
            **rejected,
            "resynchronising": self._outcomes[Outcome.RESYNCHRONISING],
            "no_collector": self._outcomes[Outcome.NO_COLLECTOR],
            "essential_buffer_full": self.buffer_full,
            "switch_queue_full": self._dropped_in_queue,
        }
        key_writes = max(self._outcomes[Outcome.KEY_WRITE] - self.sent_again[False], 0) + self.held[False]
        # Notes and counters are read at different moments, so under load either may be a little ahead.
        lost = self.appends_lost + self.appends_lost_unheard
        settled = self.appends_written + lost
        appends = max(self.appends_sent - self.sent_again[True] + self.held[True], settled)
        return {
            "dta_lost": self._dta_lost,
            "dta_received": key_writes + appends + sum(rejected.values()),
            "key_writes": key_writes,
            "appends": appends,
            "appends_written": self.appends_written,
            "appends_lost": lost,
            "appends_pending": appends - settled,
            "rdma_sent": self.rdma_sent,
            "rdma_lost": self.rdma_lost,
            "rdma_probes": self.probes,
            "resynchronisations": self.resynchronisations,
            "essential_kept": essential_kept,
            "rejected": {reason: count for reason, count in rejected.items() if count},
        }

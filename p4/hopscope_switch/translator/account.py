"""The part of the translator's ledger that comes from the switch's counters."""

from __future__ import annotations

from collections import Counter

from ..switch import Switch
from .constants import Outcome, Verdict
from .state import State
from .wrapping import distance

NOT_REFUSALS = (Verdict.ACCEPTED, Verdict.SKETCH, Verdict.OTHER)
# Of the first replicas of reports that are not essential.
FIRST_REPLICAS = (
    Outcome.KEY_WRITE,
    Outcome.APPEND,
    Outcome.INCREMENT,
    Outcome.RESYNCHRONISING,
    Outcome.NO_COLLECTOR,
)


class Account:
    def __init__(self, switch: Switch, collector: int, state: State) -> None:
        self._switch, self._collector, self._state = switch, collector, state
        self._verdicts = [0] * len(Verdict)
        self._gaps = self._writes_lost = 0

    def read(self, sketch_parts: int) -> tuple[Counter[str], Counter[str]]:
        """The counts, and the refusals by reason. `sketch_parts` is how many the CPU has received."""
        switch, collector, earlier = self._switch, self._collector, self._verdicts
        outcomes = switch.read_counters("outcomes", 16 * collector, Outcome.NAK)
        self._verdicts = switch.read_counters("verdicts", 16 * collector, Verdict.OTHER)
        writes, fetch_adds = switch.read_counters("writes", 2 * collector, 2)
        self._gaps += distance(self._gaps, sum(switch.read_registers("reports_lost", [collector])[0]))
        self._writes_lost += (self._state.read("writes_lost") - self._writes_lost) % 2**24
        counts = {
            "dta_lost": max(self._gaps, 0),
            "dta_duplicates": outcomes[Outcome.DUPLICATE],
            "essential_deferred": outcomes[Outcome.DEFERRED],
            "key_writes": outcomes[Outcome.KEY_WRITE],
            "aggregations": outcomes[Outcome.INCREMENT],
            "fetch_adds": fetch_adds,
            "rdma_sent": writes + fetch_adds,
            "rdma_lost": self._writes_lost,
        }
        rejected = {
            **{it.name.lower(): self._verdicts[it] for it in Verdict if it not in NOT_REFUSALS},
            "resynchronising": outcomes[Outcome.RESYNCHRONISING],
            "no_collector": outcomes[Outcome.NO_COLLECTOR],
            # Judged against the reading before, since what was accepted just now may still be in a queue.
            "switch_queue_full": earlier[Verdict.ACCEPTED] - sum(outcomes[it] for it in FIRST_REPLICAS),
            "cpu_port_full": earlier[Verdict.SKETCH] - sketch_parts,
        }
        return Counter(counts), +Counter(rejected)

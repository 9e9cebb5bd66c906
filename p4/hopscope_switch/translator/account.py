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
        self._dropped: Counter[str] = Counter()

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
        }
        for reason, verdict, left in (
            ("switch_queue_full", Verdict.ACCEPTED, sum(outcomes[it] for it in FIRST_REPLICAS)),
            ("cpu_port_full", Verdict.SKETCH, sketch_parts),
        ):
            # What came since the reading before may still be in the queue.
            least, most = earlier[verdict] - left, self._verdicts[verdict] - left
            self._dropped[reason] = min(max(self._dropped[reason], least), most)
        return Counter(counts), Counter(rejected) + self._dropped

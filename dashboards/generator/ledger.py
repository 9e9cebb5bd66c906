"""Queries of the ledger, whose counters only rise until a process restarts."""

import json
from collections.abc import Mapping
from pathlib import Path

from .influxql import EACH_INTERVAL, FROM_DTA, during, where

# The `losses` of /api/v1/glossary: for each stage, the title of each counter that means loss.
BY_STAGE: dict[str, dict[str, str]] = json.loads(Path(__file__).with_name("losses.json").read_text())


def _of_stages(*stages: str) -> dict[str, str]:
    return {counter: title for stage in stages for counter, title in BY_STAGE[stage].items()}


LOSSES = _of_stages(*(stage for stage in BY_STAGE if stage != "baseline"))
XDP_LOSSES = _of_stages("baseline", "journal", "sinks")
# A stage that loses nothing may still have a counter of the same name.
CAN_LOSE = [f"stage != '{stage}'" for stage, losses in BY_STAGE.items() if not losses]

# A report that comes out of order can be counted in the first, and then in the second when it arrives.
MISSING, LATE = "reports_lost_upstream", "reports_late"


def rates(
    counters: Mapping[str, str],
    *conditions: str,
    measurement: str = "ledger",
    by: str = "",
    source: str = FROM_DTA,
) -> str:
    """Each counter's rise a second, under its title.

    The rise is taken between points and then averaged. Taken between intervals, the unfinished last one
    would always dip.
    """
    rises = ", ".join(f"non_negative_derivative({counter}, 1s) AS {counter}" for counter in counters)
    means = ", ".join(f'mean({counter}) AS "{title}"' for counter, title in counters.items())
    points = f"SELECT {rises} FROM {measurement} {where(*conditions, source=source)} GROUP BY *"
    groups = ", ".join(filter(None, [EACH_INTERVAL, by]))
    return f"SELECT {means} FROM ({points}) {during()} GROUP BY {groups} fill(null)"


def _losses_of(source: str) -> Mapping[str, str]:
    return LOSSES if source == FROM_DTA else XDP_LOSSES


def _losses_between_points(*conditions: str, source: str = FROM_DTA) -> str:
    counters = [*_losses_of(source), *([LATE] if MISSING in _losses_of(source) else [])]
    # Without the cast, a counter that was never written has no type, and makes any sum with it null.
    rises = ", ".join(f"non_negative_difference({counter}::integer) AS {counter}" for counter in counters)
    return f"(SELECT {rises} FROM ledger {where(*conditions, *CAN_LOSE, source=source)} GROUP BY *)"


def _sum(counter: str) -> str:
    return f"(sum({MISSING}) - sum({LATE}))" if counter == MISSING else f"sum({counter})"


def lost(by: str) -> str:
    """All losses in one column. Each stage has only some of the counters, and the others count as zero.

    A report dropped at the socket is usually missing from its switch's sequence too, so only the greater of
    those two counts. That also keeps a late report whose gap lies before the period from hiding another loss.
    InfluxQL has no maximum of two columns.
    """
    sums = {counter: _sum(counter) for counter in LOSSES}
    missing, dropped = sums.pop(MISSING), sums.pop("datagrams_dropped")
    total = " + ".join([f"({missing} + {dropped} + abs({missing} - {dropped})) / 2", *sums.values()])
    return f"SELECT {total} AS lost FROM {_losses_between_points()} {during()} GROUP BY {by} fill(0)"


def losses_by_cause(*conditions: str, source: str = FROM_DTA) -> str:
    sums = ", ".join(f'{_sum(counter)} AS "{title}"' for counter, title in _losses_of(source).items())
    points = _losses_between_points(*conditions, source=source)
    return f"SELECT {sums} FROM {points} {during()} GROUP BY {EACH_INTERVAL} fill(null)"

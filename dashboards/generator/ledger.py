"""Queries of the ledger, whose counters only rise until a process restarts."""

from collections.abc import Mapping

from .influxql import EACH_INTERVAL, FROM_DTA, during, where

# Every way that telemetry is lost, by its counter.
LOSSES = {
    "reports_lost_upstream": "missing from a switch's sequence",
    "datagrams_dropped": "dropped at the report socket",
    "rejected": "rejected",
    "ports_untracked": "queue and link values skipped",
    "dta_send_failed": "DTA not sent",
    "dta_lost": "DTA lost",
    "rdma_lost": "RDMA writes lost",
    "entries_overwritten": "entries overwritten",
    "events_failed": "events not journalled",
    "events_refused": "events refused",
    "events_missed": "events missed",
}

# A report that comes out of order can be counted in the first, and then in the second when it arrives.
MISSING, LATE = "reports_lost_upstream", "reports_late"

XDP_LOSSES = {
    "rejected": "rejected",
    "flows_untracked": "flows skipped",
    "ports_untracked": "queue and link values skipped",
    "updates_contended": "values skipped in contention",
    "events_lost": "events lost in the ring",
    **{counter: title for counter, title in LOSSES.items() if counter.startswith("events_")},
}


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
    rises = ", ".join(f"non_negative_difference({counter}) AS {counter}" for counter in counters)
    return f"(SELECT {rises} FROM ledger {where(*conditions, source=source)} GROUP BY collector, stage)"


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

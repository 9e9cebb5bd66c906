"""Alert rules, in Grafana's format for provisioning from a file, which is not that of the SDK's HTTP API.

Grafana has not always been consistent about expanding `$name` as an environment variable in these files,
other than in a query, where it does not. The summaries therefore say `.Labels`, which `$labels` stands for.
"""

from dataclasses import dataclass
from typing import Literal

from . import ledger
from .influxql import DATA_SOURCE_UID, LOOKBACK_DAYS, QUEUE_TAGS, during, series, where
from .navigation import Board

MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
EXPRESSIONS = "__expr__"
# Not every switch reports the port.
QUEUE = (
    "Queue {{ .Labels.queue_id }}{{ if .Labels.egress_port }} of port {{ .Labels.egress_port }}{{ end }} "
    "on switch {{ .Labels.node_id }}"
)


def _expression(ref_id: str, **settings: object) -> dict[str, object]:
    return {"refId": ref_id, "datasource": {"type": EXPRESSIONS, "uid": EXPRESSIONS}, **settings}


@dataclass(frozen=True)
class Rule:
    """Fires for each series whose last value passes the limit."""

    uid: str
    title: str
    summary: str
    # What it means if the query finds nothing.
    no_data: str
    severity: Literal["warning", "critical"]
    board: Board
    query: str
    seconds: int
    fires: tuple[Literal["gt", "lt"], float]
    pending: str = "0s"
    without_data: Literal["OK", "NoData"] = "OK"
    # A tag that every series of the query has.
    tag: str = "node_id"

    def _summary(self) -> str:
        """Grafana uses it for an error and for no data too, which have no tags."""
        otherwise = f"{self.no_data}, or Grafana cannot query InfluxDB."
        return "{{ if .Labels." + self.tag + " }}" + self.summary + "{{ else }}" + otherwise + "{{ end }}"

    def to_json(self) -> dict[str, object]:
        comparison, limit = self.fires
        evaluator = {"type": comparison, "params": [limit]}
        last = _expression("B", type="reduce", expression="A", reducer="last")
        test = _expression("C", type="threshold", expression="B", conditions=[{"evaluator": evaluator}])
        stages = [
            ("A", DATA_SOURCE_UID, series(self.query)),
            ("B", EXPRESSIONS, last),
            ("C", EXPRESSIONS, test),
        ]
        window = {"from": self.seconds, "to": 0}
        return {
            "uid": f"hopscope-{self.uid}",
            "title": self.title,
            "data": [
                {"refId": ref_id, "datasourceUid": source, "relativeTimeRange": window, "model": model}
                for ref_id, source, model in stages
            ],
            "condition": "C",
            "for": self.pending,
            "noDataState": self.without_data,
            "execErrState": "Error",
            "labels": {"severity": self.severity},
            "annotations": {"summary": self._summary(), "description": f"See the dashboard {self.board}."},
        }


def _lasting_congestion() -> str:
    """1 for a queue whose last event is a start, less its events of the last minute.

    A condition on the time outside would apply to the subquery too, which would then miss a recent end.
    Both sources give the same column, because InfluxDB loses one that the first source lacks.
    """
    by_queue, started = f"GROUP BY {QUEUE_TAGS}", "reason = 'start'"
    latest = f"SELECT last(peak) AS peak, reason FROM congestion {where()} {by_queue}"
    is_open = f"SELECT count(peak) AS score FROM ({latest}) {during(started)} {by_queue}"
    recent = f"SELECT -1 * count(peak) AS score FROM congestion {where('time > now() - 1m')} {by_queue}"
    return f"SELECT sum(score) FROM ({is_open}), ({recent}) {during()} {by_queue}"


RULES = [
    Rule(
        uid="congestion",
        title="Congestion",
        summary=f"{QUEUE} was congested in the last five minutes.",
        no_data="No queue was congested",
        severity="warning",
        board=Board.QUEUES,
        query=f"SELECT count(peak) FROM congestion {where()} GROUP BY {QUEUE_TAGS}",
        seconds=5 * MINUTE,
        fires=("gt", 0),
    ),
    # An episode has no events between its start and its end, so the rule above would forget a long one.
    Rule(
        uid="lasting-congestion",
        title="Lasting congestion",
        summary=f"{QUEUE} has been congested for over a minute.",
        no_data="No queue is congested",
        severity="critical",
        board=Board.QUEUES,
        query=_lasting_congestion(),
        seconds=LOOKBACK_DAYS * DAY,
        fires=("gt", 0),
        # The end may still be on its way from the journal.
        pending="30s",
    ),
    Rule(
        uid="lost-telemetry",
        title="Lost telemetry",
        summary="Telemetry was lost at the {{ .Labels.stage }} stage of collector {{ .Labels.collector }}.",
        no_data="No collector has written its ledger for two minutes",
        severity="warning",
        board=Board.PIPELINE,
        query=ledger.lost("collector, stage"),
        seconds=2 * MINUTE,
        fires=("gt", 0),
        # One evaluation can fall between a report's being missed and its arrival.
        pending="30s",
        without_data="NoData",
        tag="stage",
    ),
    # By paths, because a switch in the middle sends no reports of its own. The long window is the list of
    # switches to expect, and three intervals keep the unfinished last one from passing for silence.
    Rule(
        uid="silent-switch",
        title="Switch gone silent",
        summary="Switch {{ .Labels.node_id }} has been on no flow's path for about a minute.",
        no_data="No switch has been on a path for six hours",
        severity="critical",
        board=Board.PATHS,
        query=(
            f"SELECT moving_average(sum(paths), 3) FROM path_node {where()} "
            "GROUP BY time(20s), node_id fill(0)"
        ),
        seconds=6 * HOUR,
        fires=("lt", 0.1),
        pending="30s",
    ),
]


def build() -> dict[str, object]:
    group = {"orgId": 1, "name": "hopscope", "folder": "hopscope", "interval": "30s", "rules": RULES}
    return {"apiVersion": 1, "groups": [group]}

"""Alert rules, in Grafana's format for provisioning from a file, which is not that of the SDK's HTTP API.

Grafana has not always been consistent about expanding `$name` as an environment variable in these files,
other than in a query, where it does not. The summaries therefore say `.Labels`, which `$labels` stands for.
"""

from dataclasses import dataclass
from typing import Literal

from . import ledger
from .influxql import DATA_SOURCE_UID, QUEUE_TAGS, during, series, where
from .navigation import Board

MINUTE = 60
HOUR = 60 * MINUTE
EXPRESSIONS = "__expr__"
QUEUE = "Queue {{ .Labels.queue_id }} of port {{ .Labels.egress_port }} on switch {{ .Labels.node_id }}"


def _expression(ref_id: str, **settings: object) -> dict[str, object]:
    return {"refId": ref_id, "datasource": {"type": EXPRESSIONS, "uid": EXPRESSIONS}, **settings}


@dataclass(frozen=True)
class Rule:
    """Fires for each series whose last value passes the limit."""

    uid: str
    title: str
    summary: str
    severity: Literal["warning", "critical"]
    board: Board
    query: str
    seconds: int
    fires: tuple[Literal["gt", "lt"], float]
    pending: str = "0s"
    without_data: Literal["OK", "NoData"] = "OK"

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
            "annotations": {"summary": self.summary, "description": f"See the dashboard {self.board}."},
        }


RULES = [
    Rule(
        uid="congestion",
        title="Congestion",
        summary=f"{QUEUE} was congested in the last five minutes.",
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
        severity="critical",
        board=Board.QUEUES,
        query=(
            f"SELECT count(peak) FROM (SELECT last(peak) AS peak, reason FROM congestion {where()} "
            f"GROUP BY {QUEUE_TAGS}) {during()} AND reason = 'start' GROUP BY {QUEUE_TAGS}"
        ),
        seconds=24 * HOUR,
        fires=("gt", 0),
        pending="1m",
    ),
    Rule(
        uid="lost-telemetry",
        title="Lost telemetry",
        summary="Telemetry was lost at the {{ .Labels.stage }} stage of collector {{ .Labels.collector }}.",
        severity="warning",
        board=Board.PIPELINE,
        query=ledger.lost("collector, stage"),
        seconds=2 * MINUTE,
        fires=("gt", 0),
        # No ledger at all means that no collector is writing, and Grafana then raises DatasourceNoData.
        without_data="NoData",
    ),
    # By paths, because a switch in the middle sends no reports of its own. The long window is the list of
    # switches to expect, and three intervals keep the unfinished last one from passing for silence.
    Rule(
        uid="silent-switch",
        title="Switch gone silent",
        summary="Switch {{ .Labels.node_id }} has been on no flow's path for about a minute.",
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

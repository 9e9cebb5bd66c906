from grafana_foundation_sdk.builders import timeseries
from grafana_foundation_sdk.models.dashboard import Dashboard

from .. import markers, panels, variables
from ..columns import FLOW, NODE, PORT, QUEUE, TIME, Column
from ..influxql import EACH_INTERVAL, MOST_ROWS, NEWEST, QUEUE_TAGS, Query, rows, series, where
from ..navigation import Board, from_series
from ..page import page
from ..variables import AT_NODE, FOR_REASON, OF_FLOW, THROUGH_NODE

CHOSEN = (AT_NODE, FOR_REASON, OF_FLOW)
REASON = Column("drop_reason", "Reason")


def _by(tag: str, *conditions: str) -> Query:
    return series(
        f'SELECT count(drop_code) FROM "drop" {where(*conditions)} GROUP BY {EACH_INTERVAL}, {tag} fill(0)',
        f"$tag_{tag}",
    )


def by_reason(*conditions: str) -> timeseries.Panel:
    return panels.counts("Drops by reason", "Drop events in each interval.", _by("drop_reason", *conditions))


def build() -> Dashboard:
    by_switch = panels.counts("Drops by switch", "Drop events in each interval.", _by("node_id", *CHOSEN))
    by_switch.data_links([from_series(board, node="node_id") for board in (Board.QUEUES, Board.PATHS)])
    count = Column("drops", "Drops", has_bar=True)
    places = panels.listing(
        "Where",
        "Drop events in this period. The port and queue are empty where the switch did not name them.",
        rows(
            f'SELECT count(drop_code) AS drops FROM "drop" {where(*CHOSEN)} '
            f"GROUP BY {QUEUE_TAGS}, drop_reason"
        ),
        [NODE, PORT, QUEUE, REASON, count],
        largest_first=count,
    )
    latest = panels.listing(
        "Latest drops",
        f"The newest {MOST_ROWS}.",
        rows(
            f'SELECT flow, node_id, egress_port, drop_reason, drop_code FROM "drop" {where(*CHOSEN)} {NEWEST}'
        ),
        [TIME, FLOW, NODE, PORT, REASON, Column("drop_code", "Code", width=70)],
        largest_first=TIME,
    )
    return page(
        Board.DROPS,
        "Whose packets were dropped, where and why.",
        variables=[variables.node(), variables.drop_reason(), variables.flow()],
        annotations=[markers.congestion(AT_NODE), markers.path_changes(OF_FLOW, THROUGH_NODE).enable(False)],
        layout=[[by_reason(*CHOSEN), by_switch], [places], [latest]],
    )

from grafana_foundation_sdk.builders import table
from grafana_foundation_sdk.models.dashboard import Dashboard

from .. import markers, panels, variables
from ..columns import EVENT, NODE, PORT, QUEUE, TIME, Column
from ..influxql import EACH_INTERVAL, MOST_ROWS, NEWEST, QUEUE_TAGS, Query, rows, series, where
from ..navigation import Board, from_series
from ..page import page
from ..variables import AT_NODE, AT_PORT, AT_QUEUE

CHOSEN = (AT_NODE, AT_PORT, AT_QUEUE)
NAME = "$tag_node_id port $tag_egress_port queue $tag_queue_id"
PEAK = Column("peak", "Peak depth", has_bar=True)
EPISODE = [
    Column("peak", "Peak depth", width=110),
    Column("duration_ns", "Lasted", unit="ns", width=100),
    Column("culprits", "Who filled it", wraps=True),
    Column("culprit_groups", "Hosts and prefixes", wraps=True),
    Column("reports", "Reports counted", width=140),
]
EPISODE_FIELDS = ", ".join(column.name for column in EPISODE)


def episodes(*conditions: str) -> table.Panel:
    return panels.listing(
        "Congestion",
        f"The newest {MOST_ROWS} starts and ends. An end has the episode's peak, its length and the flows "
        "seen in the queue. A start with no end is still going on. Only culprits that the reports support are named.",
        rows(
            f"SELECT reason, {QUEUE_TAGS}, {EPISODE_FIELDS}, flows "
            f"FROM congestion {where(*conditions)} {NEWEST}"
        ),
        [
            *(TIME, EVENT, NODE, PORT, QUEUE),
            *EPISODE,
            Column("flows", "Flows in the queue", wraps=True),
        ],
        largest_first=TIME,
    )


def _standing() -> table.Panel:
    return panels.listing(
        "Standing queues",
        "Episodes as far as they had got, at each refresh of a congested queue.",
        rows(
            f"SELECT {QUEUE_TAGS}, {EPISODE_FIELDS} FROM queue_occupancy {where('peak > 0', *CHOSEN)} {NEWEST}"
        ),
        [TIME, NODE, PORT, QUEUE, *EPISODE],
        largest_first=TIME,
    )


def _depth(selector: str) -> Query:
    return series(
        f"SELECT {selector}(value) FROM queue_occupancy {where(*CHOSEN)} "
        f"GROUP BY {EACH_INTERVAL}, {QUEUE_TAGS} fill(null)",
        NAME,
    )


def build() -> Dashboard:
    place = {"node": "node_id", "port": "egress_port"}
    peaks = panels.extremes(
        "Peak depth", f"The highest reading in each interval. {panels.DEVICE_UNITS}.", _depth("max"), "short"
    ).data_links([from_series(Board.QUEUES, **place, queue="queue_id"), from_series(Board.LINKS, **place)])
    readings = panels.steps(
        "Depth",
        "The last reading of each interval, held until the next. Zoom in on a congestion marker to see a "
        f"burst build and drain. {panels.DEVICE_UNITS}.",
        _depth("last"),
        "short",
    )
    deepest = panels.listing(
        "Deepest queues",
        "Each queue's highest reading in this period.",
        rows(f"SELECT max(value) AS peak FROM queue_occupancy {where(*CHOSEN)} GROUP BY {QUEUE_TAGS}"),
        [TIME, NODE, PORT, QUEUE, PEAK],
        largest_first=PEAK,
    )
    total = Column("total", "Time congested", unit="ns", has_bar=True)
    ended = "reason = 'end'"
    most_congested = panels.listing(
        "Most congested queues",
        "The episodes that ended in this period.",
        rows(
            "SELECT count(peak) AS episodes, sum(duration_ns) AS total FROM congestion "
            f"{where(ended, *CHOSEN)} GROUP BY {QUEUE_TAGS}"
        ),
        [NODE, PORT, QUEUE, Column("episodes", "Episodes", width=100), total],
        largest_first=total,
    )
    return page(
        Board.QUEUES,
        "Which queues filled, for how long, and with whose traffic.",
        variables=[variables.node(), variables.port("queue_occupancy"), variables.queue()],
        annotations=[markers.congestion(*CHOSEN), markers.drops(*CHOSEN).enable(False)],
        layout=[[peaks, readings], [episodes(*CHOSEN)], [_standing()], [deepest, most_congested]],
    )

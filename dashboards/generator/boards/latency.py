from grafana_foundation_sdk.builders import timeseries
from grafana_foundation_sdk.models.dashboard import Dashboard

from .. import markers, panels, variables
from ..columns import FLOW, NODE, TIME, Column
from ..influxql import EACH_INTERVAL, rows, series, where
from ..navigation import Board, from_series
from ..page import page
from ..variables import AT_NODE, OF_FLOW, THROUGH_NODE

LATENCY = Column("latency", "Latency", unit="ns", has_bar=True)
SLOWEST = 50


def by_switch(*conditions: str) -> timeseries.Panel:
    return panels.extremes(
        "Longest wait at each switch",
        "The highest hop latency in each interval.",
        series(
            f"SELECT max(value) FROM hop_latency {where(*conditions)} "
            f"GROUP BY {EACH_INTERVAL}, node_id fill(null)",
            "$tag_node_id",
        ),
        "ns",
    )


def build() -> Dashboard:
    end_to_end = panels.extremes(
        "Latency of the whole path",
        "The highest and lowest reading of the chosen flows in each interval, through any switch.",
        series(
            f"SELECT max(value) AS highest, min(value) AS lowest FROM flow_latency {where(OF_FLOW)} "
            f"GROUP BY {EACH_INTERVAL} fill(null)"
        ),
        "ns",
    )
    hops = by_switch(AT_NODE, OF_FLOW).data_links(
        [from_series(Board.QUEUES, node="node_id"), from_series(Board.PATHS, "flow", node="node_id")]
    )
    worst_hops = panels.listing(
        "Where they waited",
        "The longest wait at each switch in this period, and the flow that had it. A long wait with no deep "
        "queue at that switch points to the switch itself.",
        rows(
            f"SELECT max(value) AS latency, flow, hop FROM hop_latency {where(AT_NODE, OF_FLOW)} "
            "GROUP BY node_id"
        ),
        [TIME, NODE, FLOW, Column("hop", "Hop", width=70), LATENCY],
        largest_first=LATENCY,
    )
    slowest = panels.listing(
        "Slowest flows",
        f"The {SLOWEST} highest readings for a whole path, through any switch. A flow can have several.",
        rows(f"SELECT top(value, {SLOWEST}) AS latency, flow FROM flow_latency {where(OF_FLOW)}"),
        [TIME, FLOW, LATENCY],
        largest_first=LATENCY,
    )
    return page(
        Board.LATENCY,
        "How long flows took, and at which hop they waited.",
        variables=[variables.node(), variables.flow()],
        annotations=[markers.congestion(AT_NODE), markers.path_changes(OF_FLOW, THROUGH_NODE).enable(False)],
        layout=[[end_to_end, hops], [worst_hops], [slowest]],
    )

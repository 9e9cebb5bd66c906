from grafana_foundation_sdk.models.dashboard import Dashboard

from .. import markers, panels, variables
from ..columns import NODE, PORT, TIME, Column
from ..influxql import EACH_INTERVAL, Query, rows, series, where
from ..navigation import Board, from_row, from_series
from ..page import page
from ..variables import AT_NODE, AT_PORT, FROM_NODE

CHOSEN = where(AT_NODE, AT_PORT)
UNITS = f"{panels.DEVICE_UNITS}; the simulated fabric's is percent."


def _utilisation(selector: str) -> Query:
    return series(
        f"SELECT {selector}(value) FROM link_utilization {CHOSEN} "
        f"GROUP BY {EACH_INTERVAL}, node_id, egress_port fill(null)",
        "$tag_node_id port $tag_egress_port",
    )


def build() -> Dashboard:
    onward = [from_series(board, node="node_id", port="egress_port") for board in (Board.LINKS, Board.QUEUES)]
    peaks = panels.extremes(
        "Peak utilisation", f"The highest reading in each interval. {UNITS}", _utilisation("max"), "short"
    ).data_links([*onward])
    readings = panels.steps(
        "Utilisation",
        f"The last reading of each interval, held until the next. {UNITS}",
        _utilisation("last"),
        "short",
    ).data_links([*onward])
    peak = Column("peak", "Peak", has_bar=True)
    busiest = panels.listing(
        "Busiest links",
        f"Each link's highest reading in this period. {UNITS}",
        rows(f"SELECT max(value) AS peak FROM link_utilization {CHOSEN} GROUP BY node_id, egress_port"),
        [TIME, NODE, PORT, peak],
        largest_first=peak,
    )
    paths = Column("paths", "Paths", has_bar=True)
    neighbours = panels.listing(
        "Where each port leads",
        "The next switch, and how many new, changed and refreshed paths went that way.",
        rows(
            f"SELECT sum(paths) AS paths FROM path_edge {where(FROM_NODE, AT_PORT)} "
            "GROUP BY source, egress_port, target"
        ),
        [
            Column("source", "Switch", links=(from_row(Board.LINKS, node="source"),)),
            Column("egress_port", "Port", links=(from_row(Board.LINKS, node="source", port="egress_port"),)),
            Column("target", "Next switch", links=(from_row(Board.LINKS, node="target"),)),
            paths,
        ],
        largest_first=paths,
    )
    return page(
        Board.LINKS,
        "How busy each egress port is, and where it leads.",
        variables=[variables.node(), variables.port("link_utilization")],
        annotations=[markers.congestion(AT_NODE, AT_PORT), markers.drops(AT_NODE, AT_PORT).enable(False)],
        layout=[[peaks, readings], [busiest, neighbours]],
    )

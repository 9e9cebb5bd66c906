from grafana_foundation_sdk.builders import timeseries
from grafana_foundation_sdk.models.dashboard import Dashboard

from .. import markers, panels, variables
from ..columns import EVENT, FLOW, NODE, PORT, TIME, Column
from ..influxql import EACH_INTERVAL, MOST_ROWS, NEWEST, rows, series, where
from ..navigation import Board, from_row
from ..page import page
from ..variables import AT_NODE, OF_FLOW, OF_SET, THROUGH_NODE, TOUCHES_NODE

PATH = Column("path", "Path")
PORTS = Column("egress_ports", "Egress ports")
SET = Column("path_set", "Path set", width=170, links=(from_row(Board.PATHS, set="path_set"),))
# A flow that left a switch is as much of interest there as one that came.
TO_OR_FROM_NODE = f"({THROUGH_NODE} OR previous_{THROUGH_NODE})"


def activity(*conditions: str) -> timeseries.Panel:
    not_refreshed = "reason != 'refresh'"
    return panels.counts(
        "Flows that began, moved or expired",
        "Path events in each interval.",
        series(
            f"SELECT count(hops) FROM flow_path {where(not_refreshed, *conditions)} "
            f"GROUP BY {EACH_INTERVAL}, reason fill(0)",
            "$tag_reason",
        ),
    )


def build() -> Dashboard:
    topology = panels.graph(
        "Topology",
        "Switches and the hops between them that any flow took, whatever the Flow box says. The number is "
        "how many new, changed and refreshed paths led there, so it follows flows and not bytes.",
        rows(
            f"SELECT sum(paths) AS mainstat FROM path_edge {where(TOUCHES_NODE)} GROUP BY id, source, target"
        ),
        from_row(Board.LINKS, node="source"),
    )
    changed = "reason = 'change'"
    changes = panels.listing(
        "Path changes",
        f"The newest {MOST_ROWS}. Paths are node IDs, source first. A flow with a set was found to be spread.",
        rows(
            "SELECT flow, previous_path, path, egress_ports, path_set FROM flow_path "
            f"{where(changed, OF_FLOW, TO_OR_FROM_NODE)} {NEWEST}"
        ),
        [TIME, FLOW, Column("previous_path", "Previous path"), PATH, PORTS, SET],
        largest_first=TIME,
    )
    latest = panels.listing(
        "Latest paths",
        f"The newest {MOST_ROWS} path events. A live flow has one at each refresh.",
        rows(
            f"SELECT flow, reason, path, egress_ports, path_set FROM flow_path {where(OF_FLOW, THROUGH_NODE)} {NEWEST}"
        ),
        [TIME, FLOW, EVENT, PATH, PORTS, SET],
        largest_first=TIME,
    )
    members = panels.listing(
        "Path sets",
        f"The newest {MOST_ROWS} paths over which single flows are spread, each with its share of its set's "
        "reports. Click the set of a flow to see only that.",
        rows(
            "SELECT path_set, path, egress_ports, share, latency FROM path_member "
            f"{where(OF_SET, THROUGH_NODE)} {NEWEST}"
        ),
        [TIME, SET, PATH, PORTS, Column("share", "Share", "percentunit"), Column("latency", "Latency", "ns")],
        largest_first=TIME,
    )
    dead_links = panels.listing(
        "Dead links",
        "Links that sets of paths stopped using (start), and used again (end).",
        rows(
            "SELECT reason, node_id, egress_port, next_node_id, last_seen_ns / 1000000 AS last_seen, flow_count "
            f"FROM dead_link {where(AT_NODE)} {NEWEST}"
        ),
        [
            TIME,
            EVENT,
            NODE,
            PORT,
            Column("next_node_id", "Leads to"),
            Column("last_seen", "Last seen", TIME.unit),
            Column("flow_count", "Flows"),
        ],
        largest_first=TIME,
    )
    last_seen = Column("Time", "Last on a path", unit="dateTimeFromNow")
    switches = panels.listing(
        "Switches",
        "When each switch was last on any flow's path in this period.",
        rows(f"SELECT last(paths) FROM path_node {where(AT_NODE)} GROUP BY node_id"),
        [NODE, last_seen],
        largest_first=last_seen,
        hidden=["last"],
    )
    return page(
        Board.PATHS,
        "Where flows go, and when that changed.",
        variables=[variables.node(), variables.flow(), variables.path_set()],
        annotations=[markers.drops(AT_NODE, OF_FLOW)],
        layout=[
            [topology],
            [activity(OF_FLOW, THROUGH_NODE), switches],
            [changes],
            [latest],
            [members],
            [dead_links],
        ],
    )

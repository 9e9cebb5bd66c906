from grafana_foundation_sdk.builders import timeseries
from grafana_foundation_sdk.models.dashboard import Dashboard

from .. import markers, panels, variables
from ..columns import FLOW, NODE, PORT, QUEUE, TIME, Column
from ..influxql import EACH_INTERVAL, MOST_ROWS, NEWEST, QUEUE_TAGS, rows, series, where
from ..navigation import Board
from ..page import page
from ..variables import AT_NODE, OF_FLOW

OF_FLOWS = [
    Column("packets", "Packets"),
    Column("ecn_marked", "Marked"),
    Column("cnps", "CNPs"),
    Column("naks", "NAKs"),
    Column("retransmissions", "Sent again"),
]


def _by_switch(title: str, description: str, field: str, measurement: str) -> timeseries.Panel:
    query = (
        f"SELECT sum({field}) FROM {measurement} {where(AT_NODE)} GROUP BY {EACH_INTERVAL}, node_id fill(0)"
    )
    return panels.counts(title, description, series(query, "$tag_node_id"))


def build() -> Dashboard:
    sums = (
        "sum(cnps) + sum(unmatched_cnps) AS CNPs, sum(naks) + sum(unmatched_naks) AS NAKs, "
        "sum(retransmissions) AS retransmissions"
    )
    reactions = panels.counts(
        "Notifications, NAKs and retransmissions",
        "Reported packets, at the end of the period in which they were counted.",
        series(f"SELECT {sums} FROM roce {where(OF_FLOW)} GROUP BY {EACH_INTERVAL} fill(0)"),
    )
    marks = _by_switch("ECN marks by switch", "Marks that the reports can place.", "ecn_marked", "ecn_marks")
    pauses = _by_switch("PFC pauses by switch", "Pause frames, sent or received.", "pauses", "pfc_pause")
    marked = Column("marked", "Marked", has_bar=True)
    queues = panels.listing(
        "Queues that marked",
        "Reported packets in this period.",
        rows(f"SELECT sum(ecn_marked) AS marked FROM ecn_marks {where(AT_NODE)} GROUP BY {QUEUE_TAGS}"),
        [NODE, PORT, QUEUE, marked],
        largest_first=marked,
    )
    of_pauses = [Column(name, name.capitalize()) for name in ("direction", "priority", "pauses")]
    ports = panels.listing(
        "Latest pauses",
        f"The newest {MOST_ROWS}. A port that received them had to stop. With no report around them, "
        "only their sender's address is known.",
        rows(
            "SELECT node_id, egress_port, mac, direction, priority, pauses "
            f"FROM pfc_pause {where(AT_NODE)} {NEWEST}"
        ),
        [TIME, NODE, PORT, Column("mac", "Sender"), *of_pauses],
        largest_first=TIME,
    )
    fields = ", ".join(column.name for column in OF_FLOWS)
    flows = panels.listing(
        "Latest flows with trouble",
        f"The newest {MOST_ROWS}, each with the counts of one period. A healthy flow has no row.",
        rows(f"SELECT flow, {fields}, marking_node_id FROM roce {where(OF_FLOW)} {NEWEST}"),
        [TIME, FLOW, *OF_FLOWS, Column("marking_node_id", "Most marks by")],
        largest_first=TIME,
    )
    advice = (
        "A healthy RoCEv2 fabric has none. To simulate one with trouble, set HOPSCOPE_FABRIC_SCENARIO=ai."
    )
    panels.when_empty(advice, reactions, marks, pauses, queues, ports, flows)
    return page(
        Board.ROCE,
        "Which queues marked, which ports were paused, and whose senders were slowed.",
        variables=[variables.node(), variables.flow()],
        annotations=[markers.congestion(AT_NODE)],
        layout=[[marks, pauses, reactions], [queues, ports], [flows]],
    )

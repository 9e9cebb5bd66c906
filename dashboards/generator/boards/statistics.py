from grafana_foundation_sdk.builders import timeseries
from grafana_foundation_sdk.models.dashboard import Dashboard

from .. import markers, panels, variables
from ..columns import NODE, PORT, QUEUE, TIME, Column
from ..influxql import EACH_INTERVAL, QUEUE_TAGS, during, rows, series, where
from ..navigation import Board, from_series
from ..page import page
from ..variables import AT_NODE, AT_PORT, AT_QUEUE

CHOSEN = (AT_NODE, AT_PORT, AT_QUEUE)
# The upper ends of the classes in `node_latency_statistics`, in ns.
BOUNDS = [step * 10**power for power in range(2, 10) for step in (1, 2, 5)][:22]
WORST = "Percentiles cannot be averaged, so each point is the highest of any 10 s in its interval."
SLOWEST = 50


def _p99_by(title: str, measurement: str, tags: str, name: str, *conditions: str) -> timeseries.Panel:
    query = (
        f"SELECT max(hop_latency_p99) FROM {measurement} {where(*conditions)} "
        f"GROUP BY {EACH_INTERVAL}, {tags} fill(null)"
    )
    return panels.extremes(title, WORST, series(query, name), "ns")


def _percentiles(title: str, scope: str, field: str, source: str, unit: str) -> timeseries.Panel:
    ranks = ", ".join(f'max({field}_{rank}) AS "{rank}"' for rank in ("p50", "p99", "p999", "max"))
    query = f"SELECT {ranks} FROM {source} GROUP BY {EACH_INTERVAL} fill(null)"
    return panels.extremes(title, f"{scope} {WORST}", series(query), unit)


def build() -> Dashboard:
    classes = [f'sum(up_to_{bound}) AS "{bound}"' for bound in BOUNDS] + ['sum(longer) AS "+Inf"']
    spread = panels.heat_map(
        "Hop latency of all packets",
        "How many reported packets spent how long in the chosen switches.",
        series(
            f"SELECT {', '.join(classes)} FROM node_latency_statistics {where(AT_NODE)} "
            f"GROUP BY {EACH_INTERVAL} fill(null)"
        ),
        "ns",
    )
    switches = _p99_by("99th percentile by switch", "node_statistics", "node_id", "$tag_node_id", AT_NODE)
    switches.data_links([from_series(Board.STATISTICS, node="node_id")])
    ports = _p99_by(
        "99th percentile by port",
        "port_statistics",
        "node_id, egress_port",
        "$tag_node_id port $tag_egress_port",
        AT_NODE,
        AT_PORT,
    ).data_links([from_series(Board.QUEUES, node="node_id", port="egress_port")])
    queues, worst_queue = f"queue_statistics {where(*CHOSEN)}", "Of the worst of the chosen queues."
    latency = _percentiles("Hop latency", worst_queue, "hop_latency", queues, "ns")
    depth = _percentiles("Queue depth", f"{worst_queue} {panels.DEVICE_UNITS}.", "depth", queues, "short")
    p99 = Column("p99", "Worst 99th percentile", unit="ns")
    totals = panels.listing(
        "Queues",
        "The reported packets of this period, and the highest 99th percentile of hop latency in any 10 s.",
        rows(
            "SELECT sum(packets) AS packets, sum(bytes) AS bytes, sum(drops) AS drops, "
            f"max(hop_latency_p99) AS p99 FROM {queues} GROUP BY {QUEUE_TAGS}"
        ),
        [
            *(NODE, PORT, QUEUE),
            Column("packets", "Packets", unit="short"),
            Column("bytes", "Bytes", unit="bytes"),
            Column("drops", "Drops", unit="short"),
            p99,
        ],
        largest_first=p99,
    )
    ends = "src_node_id, dst_node_id"
    pairs = panels.listing(
        "Slowest pairs of end nodes",
        f"The {SLOWEST} pairs in the whole network with the highest 99th percentile of path latency in any "
        "10 s. Postcards give none.",
        rows(
            f"SELECT top(p99, {ends}, {SLOWEST}) AS p99 FROM "
            f"(SELECT max(path_latency_p99) AS p99 FROM pair_statistics {where()} GROUP BY {ends}) {during()}"
        ),
        [TIME, Column("src_node_id", "From", width=90), Column("dst_node_id", "To", width=90), p99],
        largest_first=p99,
    )
    panels.when_empty("A software reporter keeps statistics.", switches, ports, latency, depth, totals, pairs)
    return page(
        Board.STATISTICS,
        "Percentiles over all reports, counted before the filter.",
        variables=[variables.node(), variables.port("port_statistics"), variables.queue("queue_statistics")],
        annotations=[markers.congestion(*CHOSEN).enable(False)],
        layout=[[spread], [switches, ports], [latency, depth], [totals], [pairs]],
    )

from grafana_foundation_sdk.builders import table, timeseries
from grafana_foundation_sdk.models.dashboard import Dashboard

from .. import markers, panels, variables
from ..columns import FLOW, TIME, Column
from ..influxql import EACH_INTERVAL, MOST_ROWS, NEWEST, rows, series, where
from ..navigation import Board
from ..page import page
from ..variables import AT_NODE, AT_PORT

BOUND = "The truth is within ± of an estimate with 99% confidence."
BASIS = Column("basis", "Counts", width=90)
PARTIAL = Column("partial", "Partial", width=80)


def _network(title: str, description: str, unit: str, **fields: str) -> timeseries.Panel:
    selected = ", ".join(f"{selector} AS {name}" for name, selector in fields.items())
    query = series(f"SELECT {selected} FROM traffic {where()} GROUP BY {EACH_INTERVAL} fill(null)")
    return panels.extremes(title, description, query, unit)


def _ports(title: str, field: str, unit: str) -> timeseries.Panel:
    query = series(
        f"SELECT max({field}) FROM port_rate {where(AT_NODE, AT_PORT)} "
        f"GROUP BY {EACH_INTERVAL}, node_id, egress_port fill(null)",
        "$tag_node_id port $tag_egress_port",
    )
    return panels.extremes(title, "The busiest epoch of each interval.", query, unit)


def _latest(title: str, what: str, measurement: str, condition: str, *columns: Column) -> table.Panel:
    shown = [*columns, BASIS, PARTIAL]
    selected = ", ".join(f'"{column.name}"' for column in shown)
    query = rows(f"SELECT {selected} FROM {measurement} {where(condition)} {NEWEST}")
    description = f"{what} of each epoch; the newest {MOST_ROWS}. {BOUND}"
    return panels.listing(title, description, query, [TIME, *shown], largest_first=TIME)


def _estimate(name: str, title: str) -> tuple[Column, Column]:
    return Column(name, title), Column(f"{name}_error", f"± {title.lower()}")


def build() -> Dashboard:
    reported = "Of reports, which are fewer than packets if the switches sample or filter them."
    network = [
        _network("Traffic", reported, "bps", peak="max(bits_per_second)"),
        _network("Packets", reported, "pps", peak="max(packets_per_second)"),
        _network(
            "Reporters",
            "An epoch is partial if fewer were heard than expected.",
            "short",
            heard="min(reporters)",
            expected="max(reporters_expected)",
        ),
    ]
    flows = _network(
        "Distinct flows", f"In an epoch. {BOUND}", "short", flows="max(flows)", error="max(flows_error)"
    )
    entropy = _network(
        "Entropy",
        f"Of the packets' spread over flows, in bits. A flood lowers it and a scan raises it. {BOUND}",
        "short",
        lowest="min(entropy)",
        highest="max(entropy)",
        error="max(entropy_error)",
    )
    sizes = panels.extremes(
        "Flow sizes",
        "How many flows of an epoch had from this many packets to twice as many.",
        series(
            f"SELECT max(flows) FROM flow_size {where()} GROUP BY {EACH_INTERVAL}, min_packets fill(null)",
            "from $tag_min_packets",
        ),
        "short",
    )
    first_five = "rank =~ /^[1-5]$/"
    packets, size = _estimate("packets", "Packets"), _estimate("bytes", "Bytes")
    hitters = _latest(
        "Heavy hitters",
        "The five flows with the most packets",
        "heavy_hitter",
        f"ranked_by = 'packets' AND {first_five}",
        FLOW,
        *packets,
        *size,
    )
    changes = _latest(
        "Heavy changes",
        "The five largest changes, in packets,",
        "heavy_change",
        first_five,
        FLOW,
        *_estimate("change", "Change"),
    )
    spreaders = _latest(
        "Superspreaders",
        "The five sources with the most destinations",
        "superspreader",
        first_five,
        Column("src_ip", "Source"),
        *_estimate("destinations", "Destinations"),
    )
    ports = [
        _ports("Ports, in bits", "bits_per_second", "bps"),
        _ports("Ports, in packets", "packets_per_second", "pps"),
    ]
    panels.when_empty(
        "Reporters count traffic with traffic.enabled.", *network, flows, entropy, sizes, *ports
    )
    return page(
        Board.TRAFFIC,
        "Who sends how much, over the whole network. It needs traffic.enabled at the reporters.",
        variables=[variables.node(), variables.port("port_rate")],
        annotations=[markers.congestion(AT_NODE, AT_PORT).enable(False)],
        layout=[network, [flows, entropy, sizes], [hitters], [changes], [spreaders], ports],
    )

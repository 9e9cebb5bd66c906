from grafana_foundation_sdk.builders import timeseries
from grafana_foundation_sdk.models.dashboard import Dashboard

from .. import markers, panels, variables
from ..columns import FLOW, TIME, Column
from ..influxql import EACH_INTERVAL, rows, series, where
from ..navigation import Board
from ..page import page
from ..variables import OF_FLOW

DELAY = Column("delay", "Delay", unit="ns", has_bar=True)
SLOWEST = 50


def _extremes(title: str, description: str, field: str) -> timeseries.Panel:
    query = series(
        f"SELECT max({field}) AS highest, mean({field}) AS mean, min({field}) AS lowest "
        f"FROM packet {where(OF_FLOW)} GROUP BY {EACH_INTERVAL} fill(null)"
    )
    return panels.extremes(title, description, query, "ns").interval("1ms").span_nulls(False)


def build() -> Dashboard:
    delay = _extremes("Delay", "From source to sink, for switches that share a clock.", "delay")
    relative = _extremes(
        "Relative delay",
        "Against each flow's first packet, for switches whose clocks are not known to be synchronised.",
        "relative_delay",
    )
    gaps = _extremes(
        "Inter-arrival time", "Between a flow's packets as they leave the sink.", "inter_arrival"
    )
    variation = _extremes(
        "Delay variation", "A packet's delay less that of the one before.", "delay_variation"
    )
    counts = panels.counts(
        "Packets",
        "Loss and reordering are known only for packets that their source numbers.",
        series(
            "SELECT count(length) AS packets, sum(lost) AS lost, sum(reordered) AS reordered "
            f"FROM packet {where(OF_FLOW)} GROUP BY {EACH_INTERVAL} fill(0)"
        ),
    )
    slowest = panels.listing(
        "Slowest packets",
        f"The {SLOWEST} that spent longest inside switches.",
        rows(f"SELECT top(residence, {SLOWEST}) AS delay, flow FROM packet {where(OF_FLOW)}"),
        [TIME, FLOW, DELAY],
        largest_first=DELAY,
    )
    watch = "To watch a flow: hopscope watch add. The collector needs watch.influx."
    panels.when_empty(watch, gaps, variation, counts)
    panels.when_empty("This needs a watched flow, and reporter.shared_clock or a path of one switch.", delay)
    panels.when_empty("This needs a watched flow, and is not used with reporter.shared_clock.", relative)
    return page(
        Board.PACKETS,
        "Every packet of the watched flows. It needs watch.influx; the console goes down to nanoseconds.",
        variables=[variables.flow()],
        annotations=[markers.congestion()],
        layout=[[delay, relative], [gaps, variation], [counts, slowest]],
    )

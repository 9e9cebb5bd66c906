from grafana_foundation_sdk.models.dashboard import Dashboard

from .. import ledger, markers, panels
from ..influxql import EACH_INTERVAL, during, series, where
from ..navigation import Board, from_series
from ..page import page
from . import drops, latency, paths, queues

OWN_PIPELINE = from_series(Board.PIPELINE, collector="collector")


def build() -> Dashboard:
    in_reporter, in_collector = "stage = 'reporter'", "stage = 'collector'"
    reports = panels.figure(
        "Reports a second",
        "Telemetry reports that arrived at each collector's reporters. Collectors that share a reporter each "
        "show all of its reports.",
        series(
            "SELECT mean(rate) FROM (SELECT non_negative_derivative(reports_received, 1s) AS rate "
            f"FROM ledger {where(in_reporter)} GROUP BY collector) {during()} GROUP BY collector",
            "$tag_collector",
        ),
        OWN_PIPELINE,
    )
    flows = panels.figure(
        "Live flows",
        "Flows that have not expired, for each collector.",
        series(f"SELECT last(flows) FROM ledger {where(in_collector)} GROUP BY collector", "$tag_collector"),
        OWN_PIPELINE,
    )
    # A short period of their own, so that a collector that has stopped does not look alive.
    for present in (reports, flows):
        present.time_from("30s").hide_time_override(True).no_value("No data")

    started, changed = "reason = 'start'", "reason = 'change'"
    congestion = panels.figure(
        "Congestion episodes",
        "Times that a queue passed detect.congestion_high in this period.",
        series(f"SELECT count(peak) FROM congestion {where(started)}"),
        from_series(Board.QUEUES),
        alarm="orange",
    )
    dropped = panels.figure(
        "Drops",
        "Drop events in this period.",
        series(f'SELECT count(drop_code) FROM "drop" {where()}'),
        from_series(Board.DROPS),
        alarm="red",
    )
    path_changes = panels.figure(
        "Path changes",
        "Times that a flow took another path in this period.",
        series(f"SELECT count(hops) FROM flow_path {where(changed)}"),
        from_series(Board.PATHS),
        alarm="blue",
    )
    lost = panels.figure(
        "Telemetry lost",
        "Reports, records and events lost or rejected in this period, for each collector. Two stages may "
        "count the same loss, and so may collectors that share a reporter.",
        series(ledger.lost("collector"), "$tag_collector"),
        OWN_PIPELINE,
        alarm="red",
    ).no_value("No data")
    deepest_queues = panels.extremes(
        "Deepest queue at each switch",
        f"The highest reading in each interval. {panels.DEVICE_UNITS}.",
        series(
            f"SELECT max(value) FROM queue_occupancy {where()} GROUP BY {EACH_INTERVAL}, node_id fill(null)",
            "$tag_node_id",
        ),
        "short",
    ).data_links([from_series(Board.QUEUES, node="node_id")])

    return page(
        Board.OVERVIEW,
        "What is happening in the network, and where to look next.",
        variables=[],
        annotations=[
            markers.congestion(),
            markers.path_changes().enable(False),
            markers.drops().enable(False),
        ],
        layout=[
            [reports, flows, congestion, dropped, path_changes, lost],
            [
                latency.by_switch().data_links([from_series(Board.LATENCY, node="node_id")]),
                deepest_queues,
            ],
            [queues.episodes()],
            [
                drops.by_reason().data_links([from_series(Board.DROPS, reason="drop_reason")]),
                paths.activity(),
            ],
        ],
    )

from grafana_foundation_sdk.builders import timeseries
from grafana_foundation_sdk.models.dashboard import Dashboard

from .. import ledger, panels
from ..influxql import EACH_INTERVAL, FROM_DTA, FROM_XDP, series, where
from ..navigation import Board
from ..page import page


def _column(name: str, source: str, first_stage: str, last_stage: str) -> list[timeseries.Panel]:
    def events(measurement: str, *conditions: str) -> str:
        return f'FROM "{measurement}" {where(*conditions, source=source)} GROUP BY {EACH_INTERVAL}'

    received = ledger.rates(
        {"reports_received": "reports"}, f"stage = '{first_stage}'", by="collector", source=source
    )
    in_last_stage = f"stage = '{last_stage}'"
    return [
        panels.ledger_chart(
            f"{name}: reports",
            "Reports that arrived. Collectors that share a reporter each show all of its reports.",
            series(received, "$tag_collector"),
            "suffix:/s",
        ),
        panels.ledger_chart(
            f"{name}: live flows",
            "Flows that have not expired. Several collectors each hold a share.",
            series(
                f"SELECT max(flows) {events('ledger', in_last_stage)}, collector fill(null)", "$tag_collector"
            ),
            "short",
        ),
        panels.counts(
            f"{name}: path events",
            "Flows that began, moved, were refreshed or expired.",
            series(f"SELECT count(hops) {events('flow_path')}, reason fill(0)", "$tag_reason"),
        ),
        panels.extremes(
            f"{name}: longest wait at each switch",
            "The highest hop latency in each interval.",
            series(f"SELECT max(value) {events('hop_latency')}, node_id fill(null)", "$tag_node_id"),
            "ns",
        ),
        panels.extremes(
            f"{name}: deepest queue at each switch",
            f"The highest reading in each interval. {panels.DEVICE_UNITS}.",
            series(f"SELECT max(value) {events('queue_occupancy')}, node_id fill(null)", "$tag_node_id"),
            "short",
        ),
        panels.counts(
            f"{name}: drops",
            "Drop events, by reason.",
            series(f"SELECT count(drop_code) {events('drop')}, drop_reason fill(0)", "$tag_drop_reason"),
        ),
        panels.losses(
            f"{name}: losses",
            "Collectors that share a reporter each count its losses.",
            series(ledger.losses_by_cause(source=source)),
        ),
    ]


def build() -> Dashboard:
    dta, xdp = (
        _column("DTA", FROM_DTA, "reporter", "collector"),
        _column("XDP", FROM_XDP, "baseline", "baseline"),
    )
    panels.when_empty("To start the XDP baseline: docker compose --profile baseline up -d", *xdp)
    return page(
        Board.BASELINE,
        "The DTA pipeline on the left and the XDP baseline on the right, on the same reports. "
        "For what each costs, run hopscope compare.",
        variables=[],
        annotations=[],
        layout=list(zip(dta, xdp, strict=True)),
    )

from grafana_foundation_sdk.builders import timeseries
from grafana_foundation_sdk.models.dashboard import Dashboard

from .. import ledger, markers, panels, variables
from ..columns import Column
from ..influxql import EACH_INTERVAL, rows, series, where
from ..navigation import Board
from ..page import page
from ..variables import OF_COLLECTOR

A_SECOND = "suffix:/s"
STAGE = Column("stage", "Stage", width=110)


def _stage(stage: str, title: str, description: str, counters: dict[str, str]) -> timeseries.Panel:
    query = series(ledger.rates(counters, OF_COLLECTOR, f"stage = '{stage}'"))
    return panels.ledger_chart(title, description, query, A_SECOND)


def _gauge(title: str, description: str, field: str, unit: str) -> timeseries.Panel:
    query = (
        f"SELECT max({field}) FROM ledger {where(OF_COLLECTOR)} GROUP BY {EACH_INTERVAL}, stage fill(null)"
    )
    return panels.ledger_chart(title, description, series(query, "$tag_stage"), unit)


def build() -> Dashboard:
    reporter = _stage(
        "reporter",
        "Reporter",
        "Reports that arrived. Those that change nothing are filtered, and the rest go on as DTA. "
        "With several collectors these are the reports for all of them, and the later stages have only this "
        "one's share.",
        {"reports_received": "received", "reports_filtered": "filtered", "reports_forwarded": "forwarded"},
    )
    translator = _stage(
        "translator",
        "Translator",
        "DTA in, and RDMA writes out. A Key-Write makes one write for each copy, and Appends share one.",
        {"key_writes": "Key-Writes", "appends": "Appends", "rdma_sent": "RDMA writes"},
    )
    collector = _stage(
        "collector",
        "Collector",
        "What was drained from memory, and the events found in it.",
        {"slots_drained": "key slots", "entries_drained": "list entries", "events": "events"},
    )
    losses = panels.losses(
        "Losses",
        "Reports missing from a switch's sequence were lost on the way here or at the reporter's socket.",
        series(ledger.losses_by_cause(OF_COLLECTOR)),
    )
    events = panels.ledger_chart(
        "Events by type",
        "Events that the collector detected. A type's first second since the start is not shown.",
        series(
            ledger.rates(
                {"value": "rate"}, OF_COLLECTOR, "tally = 'events'", measurement="ledger_tally", by="label"
            ),
            "$tag_label",
        ),
        A_SECOND,
    )
    backlog = _gauge("Events waiting", "In the journal, for each sink to confirm.", "events_pending", "short")
    flows = _gauge("Flows held", "Flows that each stage keeps state for.", "flows", "short")
    journal = _gauge("Journal", "The size of the collector's own history.", "bytes", "bytes")

    received = Column("received", "Reports", unit="short")
    senders = panels.listing(
        "Senders",
        "The addresses that reports come from, with their totals since the reporter started.",
        rows(
            "SELECT last(reports_received) AS received, reports_lost_upstream, rejected, silent_ns "
            f"FROM ledger_sender {where(OF_COLLECTOR)} GROUP BY sender"
        ),
        [
            Column("sender", "Sender"),
            received,
            Column("reports_lost_upstream", "Missing or late", unit="short"),
            Column("rejected", "Rejected", unit="short"),
            Column("silent_ns", "Silent for", unit="ns"),
        ],
        largest_first=received,
    )
    tally = Column("tally", "Counting")
    tallies = panels.listing(
        "Rejections and events",
        "Totals since each stage started: what it rejected, by cause, and the events, by type.",
        rows(
            f"SELECT last(value) AS total FROM ledger_tally {where(OF_COLLECTOR)} "
            "GROUP BY stage, tally, label"
        ),
        [STAGE, tally, Column("label", "Cause or type"), Column("total", "Total", unit="short")],
        largest_first=tally,
    )
    retries = Column("retries", "Retries", unit="short", width=100)
    sinks = panels.listing(
        "Sinks",
        "Totals since the collector started, and why a sink is failing. An outage of InfluxDB itself shows "
        "here only afterwards, as retries.",
        rows(
            "SELECT last(events_delivered) AS delivered, retries, error "
            f"FROM ledger {where(OF_COLLECTOR)} GROUP BY stage"
        ),
        [STAGE, Column("delivered", "Delivered", unit="short", width=120), retries, Column("error", "Error")],
        largest_first=retries,
    ).height(5)
    return page(
        Board.PIPELINE,
        "Whether every report is accounted for, from the switches to the sinks.",
        variables=[variables.collector()],
        annotations=[markers.congestion(OF_COLLECTOR).enable(False)],
        layout=[
            [reporter, translator, collector],
            [losses, events],
            [backlog, flows, journal],
            [senders, tallies],
            [sinks],
        ],
    )

"""How a table shows each column. Those that name a flow or a place lead to its dashboards."""

from dataclasses import dataclass

from grafana_foundation_sdk.builders.dashboard import DashboardLink
from grafana_foundation_sdk.models.dashboard import DynamicConfigValue

from .navigation import Board, from_row


@dataclass(frozen=True)
class Column:
    name: str
    title: str
    unit: str | None = None
    width: int | None = None
    links: tuple[DashboardLink, ...] = ()
    # Bars are scaled to the largest number in the whole table, so they suit only its largest column.
    has_bar: bool = False
    wraps: bool = False

    def properties(self) -> list[DynamicConfigValue]:
        settings = {
            "displayName": self.title,
            "unit": self.unit,
            "links": [link.build() for link in self.links],
            "custom.width": self.width,
            "custom.cellOptions": self.has_bar and {"type": "gauge", "mode": "basic"},
            "custom.wrapText": self.wraps,
        }
        return [DynamicConfigValue(key, value) for key, value in settings.items() if value]


TIME = Column("Time", "Time", unit="time:YYYY-MM-DD HH:mm:ss.SSS", width=200)
EVENT = Column("reason", "Event", width=90)
FLOW = Column(
    "flow",
    "Flow",
    width=320,
    links=tuple(from_row(board, flow="flow") for board in (Board.LATENCY, Board.PATHS, Board.DROPS)),
)
NODE = Column(
    "node_id",
    "Switch",
    width=90,
    links=tuple(
        from_row(board, node="node_id")
        for board in (Board.QUEUES, Board.LATENCY, Board.LINKS, Board.PATHS, Board.DROPS)
    ),
)
PORT = Column(
    "egress_port",
    "Port",
    width=70,
    links=tuple(from_row(board, node="node_id", port="egress_port") for board in (Board.QUEUES, Board.LINKS)),
)
QUEUE = Column(
    "queue_id",
    "Queue",
    width=80,
    links=(from_row(Board.QUEUES, node="node_id", port="egress_port", queue="queue_id"),),
)

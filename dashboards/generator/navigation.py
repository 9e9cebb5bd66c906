"""Links between dashboards. All of them keep the time range."""

from enum import StrEnum

from grafana_foundation_sdk.builders.dashboard import DashboardLink
from grafana_foundation_sdk.models.dashboard import DashboardLinkType

TAG = "hopscope"


class Board(StrEnum):
    """The values are titles."""

    OVERVIEW = "Overview"
    PATHS = "Flow paths"
    LATENCY = "Latency"
    STATISTICS = "Percentiles"
    QUEUES = "Queues and congestion"
    LINKS = "Links"
    DROPS = "Drops"
    ROCE = "RoCEv2"
    TRAFFIC = "Traffic"
    PACKETS = "Watched flows"
    PIPELINE = "Pipeline health"
    BASELINE = "DTA and XDP"

    @property
    def uid(self) -> str:
        return f"hopscope-{self.name.lower()}"


def menu() -> DashboardLink:
    link = DashboardLink("Dashboards").type(DashboardLinkType.DASHBOARDS)
    return link.tags([TAG]).keep_time(True).include_vars(True)


def _link(board: Board, parameters: list[str]) -> DashboardLink:
    url = f"/d/{board.uid}?" + "&".join(["${__url_time_range}", *parameters])
    return DashboardLink(board.value).type(DashboardLinkType.LINK).url(url)


def from_row(board: Board, **columns: str) -> DashboardLink:
    """Sets each named variable from a column of the clicked row."""
    return _link(
        board, [f"var-{name}=${{__data.fields.{column}:percentencode}}" for name, column in columns.items()]
    )


def from_series(board: Board, *kept_variables: str, **tags: str) -> DashboardLink:
    """Sets each named variable from a tag of the clicked series."""
    parameters = [f"var-{name}=${{__field.labels.{tag}:percentencode}}" for name, tag in tags.items()]
    return _link(board, parameters + [f"${{{name}:queryparam}}" for name in kept_variables])

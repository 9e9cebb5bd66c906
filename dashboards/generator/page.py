"""What all dashboards share."""

from collections.abc import Sequence

from grafana_foundation_sdk.builders.dashboard import AnnotationQuery, Dashboard
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.models import dashboard

from . import markers
from .influxql import FROM_DTA, FROM_XDP
from .navigation import TAG, Board, menu

GRID_WIDTH = 24


def page(
    board: Board,
    description: str,
    variables: Sequence[Builder[dashboard.VariableModel]],
    annotations: Sequence[AnnotationQuery],
    layout: Sequence[Sequence[Builder[dashboard.Panel]]],
) -> dashboard.Dashboard:
    """The panels of each line of `layout` share its width equally."""
    builder = (
        Dashboard(board.value)
        .uid(board.uid)
        .description(description)
        .tags([TAG])
        .time("now-5m", "now")
        .refresh("10s")
        .tooltip(dashboard.DashboardCursorSync.CROSSHAIR)
        .link(menu())
        .variables(list(variables))
        .annotations([*annotations, markers.gaps(FROM_XDP if board is Board.BASELINE else FROM_DTA)])
    )
    placed = [(panel, GRID_WIDTH // len(line)) for line in layout for panel in line]
    for number, (panel, width) in enumerate(placed, start=1):
        model = panel.build()
        assert model.grid_pos is not None, f"{model.title} has no height"
        model.id_val, model.grid_pos.w = number, width
        builder.with_panel(panel)
    return builder.build()

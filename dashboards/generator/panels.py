"""The kinds of panel, each with the aggregation that is truthful for it.

A value is exported when it changes and at each refresh, so the points are no fair sample and a mean of them
would mislead. A longer gap than the expiry means that nothing is known, which is not zero.
"""

from collections.abc import Sequence
from typing import Protocol, Self, TypeVar

from grafana_foundation_sdk.builders import common as options
from grafana_foundation_sdk.builders import heatmap, nodegraph, stat, table, timeseries
from grafana_foundation_sdk.builders.dashboard import DashboardLink, FieldColor, ThresholdsConfig
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.variants import Dataquery
from grafana_foundation_sdk.models import common, dashboard

from .columns import Column
from .influxql import DATA_SOURCE, Query

# The defaults of detect.refresh and detect.expiry.
REFRESH = "10s"
EXPIRY_MS = 30_000
# The ledger is recorded every second, so a shorter interval could hold no point.
LEDGER_INTERVAL = "2s"
DEVICE_UNITS = "The unit is the switches' own"


class _Panel(Protocol):
    def title(self, title: str) -> Self: ...
    def description(self, description: str) -> Self: ...
    def datasource(self, datasource: common.DataSourceRef) -> Self: ...
    def with_target(self, target: Builder[Dataquery]) -> Self: ...


_P = TypeVar("_P", bound=_Panel)


def _begin(panel: _P, title: str, description: str, query: Query) -> _P:
    return panel.title(title).description(description).datasource(DATA_SOURCE).with_target(query)


def _one_colour(colour: str) -> FieldColor:
    return FieldColor().mode(dashboard.FieldColorModeId.FIXED).fixed_color(colour)


def _chart(title: str, description: str, query: Query, unit: str) -> timeseries.Panel:
    legend = options.VizLegendOptions().show_legend(True).display_mode(common.LegendDisplayMode.LIST)
    return (
        _begin(timeseries.Panel(), title, description, query)
        .unit(unit)
        .min(0)
        .height(9)
        # By position. By name, Grafana hashes onto the palette, and even two series can share a colour.
        .color_scheme(FieldColor().mode(dashboard.FieldColorModeId.PALETTE_CLASSIC))
        .legend(legend.placement(common.LegendPlacement.BOTTOM))
        .tooltip(options.VizTooltipOptions().mode(common.TooltipDisplayMode.SINGLE))
    )


def extremes(title: str, description: str, query: Query, unit: str) -> timeseries.Panel:
    """For max() and min() with fill(null). An interval as long as the refresh holds at least one reading."""
    return _chart(title, description, query, unit).interval(REFRESH).span_nulls(EXPIRY_MS)


def steps(title: str, description: str, query: Query, unit: str) -> timeseries.Panel:
    """For last() with fill(null): a value stands until the next, and zooming in shows single readings."""
    chart = _chart(title, description, query, unit).interval("1ms").max_data_points(500)
    return chart.line_interpolation(common.LineInterpolation.STEP_AFTER).span_nulls(EXPIRY_MS)


def counts(title: str, description: str, query: Query) -> timeseries.Panel:
    """For count() with fill(0)."""
    return (
        _chart(title, description, query, "short")
        .interval("1s")
        .max_data_points(150)
        .decimals(0)
        .no_value("None in this period")
        .draw_style(common.GraphDrawStyle.BARS)
        .bar_alignment(common.BarAlignment.AFTER)
        .fill_opacity(80)
        .show_points(common.VisibilityMode.NEVER)
        .stacking(options.StackingConfig().mode(common.StackingMode.NORMAL).group("A"))
    )


def heat_map(title: str, description: str, query: Query, unit: str) -> heatmap.Panel:
    """For sum() of counts by class. Each column is named for the upper end of its class."""
    return (
        _begin(heatmap.Panel(), title, description, query)
        .height(9)
        .interval(REFRESH)
        .max_data_points(150)
        .calculate(False)
        .rows_frame(heatmap.RowsHeatmapOptions().layout(common.HeatmapCellLayout.LE))
        .y_axis(heatmap.YAxisConfig().unit(unit))
        .filter_values(heatmap.FilterValueRange().le(0))
    )


def ledger_chart(title: str, description: str, query: Query, unit: str) -> timeseries.Panel:
    return _chart(title, description, query, unit).interval(LEDGER_INTERVAL).fill_opacity(10)


def losses(title: str, description: str, query: Query) -> timeseries.Panel:
    """For `ledger.losses_by_cause`, which can go below zero."""
    meaning = (
        "What was lost in each interval. All should be zero. A report that was counted as missing and then "
        "arrives counts as -1, so the sum is the loss."
    )
    chart = ledger_chart(title, f"{meaning} {description}", query, "short").axis_soft_min(0).axis_soft_max(1)
    settings = chart.build().field_config
    assert settings is not None
    settings.defaults.min_val = None
    return chart


def figure(title: str, description: str, query: Query, link: DashboardLink, alarm: str = "") -> stat.Panel:
    """One number for the whole period. With `alarm`, anything but zero takes that colour."""
    colours = [dashboard.Threshold(None, "text"), *([dashboard.Threshold(1, alarm)] if alarm else [])]
    return (
        _begin(stat.Panel(), title, description, query)
        .unit("short")
        .height(4)
        .no_value("None")
        .data_links([link])
        .graph_mode(common.BigValueGraphMode.NONE)
        .reduce_options(options.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(ThresholdsConfig().mode(dashboard.ThresholdsMode.ABSOLUTE).steps(colours))
    )


def listing(
    title: str,
    description: str,
    query: Query,
    columns: Sequence[Column],
    largest_first: Column,
    hidden: Sequence[str] = (),
) -> table.Panel:
    names = [column.name for column in columns]
    # Grafana adds a time even to a total over the period, and gives the tags in any order.
    arrangement = {
        "excludeByName": {name: True for name in ["Time", *hidden] if name not in names},
        "indexByName": {name: place for place, name in enumerate(names)},
        "renameByName": {},
    }
    panel = (
        _begin(table.Panel(), title, description, query)
        .height(9)
        .min(0)
        .color_scheme(_one_colour("blue"))
        .with_transformation(dashboard.DataTransformerConfig(id_val="organize", options=arrangement))
        .sort_by([options.TableSortByFieldState().display_name(largest_first.title).desc(True)])
    )
    for column in columns:
        panel.override_by_name(column.name, column.properties())
    return panel


def when_empty(advice: str, *panels: timeseries.Panel | table.Panel) -> None:
    """For panels whose data is off by default. Grafana shows the text in place of "No data"."""
    for panel in panels:
        panel.no_value(f"Nothing in this period. {advice}")


def graph(title: str, description: str, edges: Query, link: DashboardLink) -> nodegraph.Panel:
    """The query must give `id`, `source`, `target` and `mainstat`. Grafana makes the nodes from those."""
    panel = _begin(nodegraph.Panel(), title, description, edges.named("edges")).height(16)
    panel.override_by_name("source", [dashboard.DynamicConfigValue("links", [link.build()])])
    # The SDK lacks this option. The default layout is for graphs that flow one way, and a network's does not.
    panel.build().options = {"layoutAlgorithm": "force"}
    return panel

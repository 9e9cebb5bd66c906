"""Annotations: events drawn over the charts.

Grafana names these columns `measurement.column`, finds the text and tags by part of that name, and leaves out
a row in which any is null.
"""

from grafana_foundation_sdk.builders.dashboard import AnnotationQuery

from .influxql import DATA_SOURCE, FROM_DTA, LOOKBACK_DAYS, NEWEST, Query, where


def _annotation(name: str, colour: str, measurement: str, selection: str, **columns: str) -> AnnotationQuery:
    """`columns` gives the column for each of Grafana's roles, such as `title`."""
    query = Query(
        f'SELECT {", ".join(columns.values())} FROM "{measurement}" {selection} {NEWEST}',
        name=name,
        fromAnnotations=True,
        **{f"{role}Column": f"{measurement}.{column}" for role, column in columns.items()},
    )
    return AnnotationQuery().name(name).datasource(DATA_SOURCE).enable(True).icon_color(colour).target(query)


def _markers(
    name: str, colour: str, measurement: str, columns: tuple[str, str, str], *conditions: str
) -> AnnotationQuery:
    title, text, tag = columns
    return _annotation(name, colour, measurement, where(*conditions), title=title, text=text, tags=tag)


def gaps(source: str = FROM_DTA) -> AnnotationQuery:
    """Regions. A gap's point is at its start, so `$timeFilter` would miss one that began before the period."""
    began = f"time >= ${{__from}}ms - {LOOKBACK_DAYS}d AND time <= ${{__to}}ms"
    overlaps = f"WHERE {began} AND end_ms >= ${{__from}} AND {source}"
    columns = {"title": "stage", "text": "summary", "tags": "collector", "timeEnd": "end_ms"}
    return _annotation("Incomplete telemetry", "purple", "gap", overlaps, **columns)


def congestion(*conditions: str) -> AnnotationQuery:
    return _markers("Congestion", "orange", "congestion", ("node_id", "flows", "reason"), *conditions)


def path_changes(*conditions: str) -> AnnotationQuery:
    columns = ("flow", "path", "reason")
    return _markers("Path changes", "blue", "flow_path", columns, "reason = 'change'", *conditions)


def drops(*conditions: str) -> AnnotationQuery:
    return _markers("Drops", "red", "drop", ("node_id", "flow", "drop_reason"), *conditions)

"""Annotations: events drawn over the charts.

Grafana names these columns `measurement.column`, finds the text and tags by part of that name, and leaves out
a row in which any is null.
"""

from grafana_foundation_sdk.builders.dashboard import AnnotationQuery

from .influxql import DATA_SOURCE, NEWEST, Query, where


def _markers(
    name: str, colour: str, measurement: str, columns: tuple[str, str, str], *conditions: str
) -> AnnotationQuery:
    title, text, tag = columns
    query = Query(
        f'SELECT {title}, {text}, {tag} FROM "{measurement}" {where(*conditions)} {NEWEST}',
        name=name,
        fromAnnotations=True,
        titleColumn=f"{measurement}.{title}",
        textColumn=f"{measurement}.{text}",
        tagsColumn=f"{measurement}.{tag}",
    )
    return AnnotationQuery().name(name).datasource(DATA_SOURCE).enable(True).icon_color(colour).target(query)


def congestion(*conditions: str) -> AnnotationQuery:
    return _markers("Congestion", "orange", "congestion", ("node_id", "flows", "reason"), *conditions)


def path_changes(*conditions: str) -> AnnotationQuery:
    columns = ("flow", "path", "reason")
    return _markers("Path changes", "blue", "flow_path", columns, "reason = 'change'", *conditions)


def drops(*conditions: str) -> AnnotationQuery:
    return _markers("Drops", "red", "drop", ("node_id", "flow", "drop_reason"), *conditions)

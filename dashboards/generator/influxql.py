"""Queries for Grafana's InfluxDB data source, for which the SDK has no builder."""

from typing import Self

from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.variants import Dataquery
from grafana_foundation_sdk.models.common import DataSourceRef

# Fixed, because an alert rule cannot take its data source from a variable.
DATA_SOURCE_UID = "hopscope-influxdb"
DATA_SOURCE = DataSourceRef(type_val="influxdb", uid=DATA_SOURCE_UID)

# The XDP baseline sees the same reports as the pipeline, so counting both would double every event.
FROM_XDP = "collector = 'baseline'"
FROM_DTA = "collector != 'baseline'"

EACH_INTERVAL = "time($__interval)"
QUEUE_TAGS = "node_id, egress_port, queue_id"
# How far back to look for the start of something that is still going on.
LOOKBACK_DAYS = 30
MOST_ROWS = 200
NEWEST = f"ORDER BY time DESC LIMIT {MOST_ROWS}"


class Query(Dataquery, Builder[Dataquery]):
    def __init__(self, text: str, **options: object) -> None:
        self.ref_id = "A"
        self._model = {"datasource": DATA_SOURCE, "rawQuery": True, "query": text, **options}

    def named(self, ref_id: str) -> Self:
        self.ref_id = ref_id
        return self

    def build(self) -> Self:
        return self

    def to_json(self) -> dict[str, object]:
        return {"refId": self.ref_id, **self._model}


def series(text: str, alias: str = "$col") -> Query:
    """One frame for each column of each group, with the group's tags as labels."""
    return Query(text, resultFormat="time_series", alias=alias)


def rows(text: str) -> Query:
    """One frame: `Time`, the tags of the GROUP BY in no fixed order, then the selected columns."""
    return Query(text, resultFormat="table")


def during(*conditions: str) -> str:
    return "WHERE " + " AND ".join(["$timeFilter", *conditions])


def where(*conditions: str, source: str = FROM_DTA) -> str:
    """For a measurement. A query of a query has lost the tags, and takes `during`."""
    return during(source, *conditions)

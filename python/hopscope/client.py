"""The HTTP API."""

import io
import json
import os
import time
import urllib.parse
import warnings
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, cast

from . import types
from .http import Connection, HopscopeError

if TYPE_CHECKING:
    import pandas
    import pyarrow  # type: ignore[import-untyped]

MAX_PAGE = 1000
LONGEST_WAIT = 10.0


class EventsSkipped(HopscopeError):
    """A subscriber fell so far behind that the appliance passed over events."""


class Client:
    """Asks one appliance. The defaults are HOPSCOPE_URL and HOPSCOPE_HTTP_TOKEN, as for the commands."""

    def __init__(self, url: str | None = None, token: str | None = None, timeout: float = 60) -> None:
        url = url or os.environ.get("HOPSCOPE_URL") or "127.0.0.1:7470"
        self._http = Connection(url, token or os.environ.get("HOPSCOPE_HTTP_TOKEN"), timeout)
        self._longest_wait = min(LONGEST_WAIT, timeout / 2)

    def _list(self, route: str, limit: int | None, **filters: object) -> Iterator[Any]:
        cursor, left = None, float("inf") if limit is None else limit
        while left > 0:
            page = self._http.get(route, limit=min(left, MAX_PAGE), cursor=cursor, **filters)
            yield from page["items"]
            left -= len(page["items"])
            if (cursor := page["next"]) is None:
                return

    def _findings(self, route: str, **parameters: object) -> list[Any]:
        outcome = self._http.get(route, **parameters)
        if outcome["is_partial"]:
            warnings.warn("something may be missing; narrow the filters or the period", stacklevel=3)
        return list(outcome["items"])

    def ledger(self) -> dict[str, Any]:
        return dict(self._http.get("ledger"))

    def events(
        self, limit: int | None = None, **filters: Unpack[types.EventFilters]
    ) -> Iterator[types.Event]:
        """Newest first."""
        return self._list("events", limit, **filters)

    def flows(
        self, limit: int | None = None, at: types.When | None = None, **filters: Unpack[types.FlowFilters]
    ) -> Iterator[types.LiveFlow]:
        """Those that are live, or were at a time, newest first."""
        return self._list("flows", limit, at=at, **filters)

    def subscribe(
        self, seconds: float | None = None, **filters: Unpack[types.EventFilters]
    ) -> Iterator[types.Event]:
        """Each event from this call on, oldest first, for ever or for that many seconds."""
        deadline = time.monotonic() + (float("inf") if seconds is None else seconds)

        def follow(cursor: str) -> Iterator[types.Event]:
            while (left := deadline - time.monotonic()) > 0:
                wait = f"{1000 * min(left, self._longest_wait):.0f}ms"
                news = self._http.get("events/live", cursor=cursor, limit=MAX_PAGE, wait=wait, **filters)
                if news["skipped"]:
                    raise EventsSkipped(f"{news['skipped']} events were passed over")
                yield from reversed(news["items"])
                cursor = news["next"]

        return follow(self._http.get("events/live", **filters)["next"])

    def why(
        self, event: str | None = None, limit: int = 1, **filters: Unpack[types.QueueFilters]
    ) -> list[types.Answer]:
        """For the flows, or for the id of a congestion event. The worst first."""
        return self._findings("why", event=event, limit=limit, **filters)

    def incidents(self, limit: int = 100, **filters: Unpack[types.PeriodFilters]) -> list[types.Incident]:
        """One for each cause, newest first. Each keeps its `id`, and has a `duration` once it is over."""
        return self._findings("incidents", limit=limit, **filters)

    def paths_at(
        self, at: types.When, limit: int = 100, **filters: Unpack[types.PathFilters]
    ) -> list[types.Event]:
        """For each flow that was live then, the `flow_path` event that stood."""
        return self._findings("paths", at=at, limit=limit, **filters)

    def stats(
        self,
        by: str = "port",
        slo: str | timedelta | None = None,
        against: str | timedelta | None = None,
        limit: int = 1000,
        **filters: Unpack[types.StatsFilters],
    ) -> types.Stats:
        """Percentiles by port, queue, node, pair or uplinks, worst first, and the period that they cover.

        `is_partial` says that a gap overlaps it, and the period's `notes` say when.
        """
        return cast(
            types.Stats, self._http.get("stats", by=by, slo=slo, against=against, limit=limit, **filters)
        )

    def incident_files(self) -> list[types.IncidentFile]:
        return list(self._http.get("incident-files")["items"])

    def download(self, name: str, destination: str | os.PathLike[str]) -> None:
        """Saves an incident file."""
        route = f"incident-files/{urllib.parse.quote(name, safe='')}"
        Path(destination).write_bytes(self._http.call("GET", route, {})[0])

    def watches(self) -> list[types.Watch]:
        return list(self._http.get("watches")["items"])

    def watch(self, name: str = "", **conditions: Unpack[types.Conditions]) -> types.Watch:
        """Has every packet of these flows stored, across restarts, until `unwatch`."""
        return cast(
            types.Watch, json.loads(self._http.call("POST", "watches", {}, {"name": name, **conditions})[0])
        )

    def unwatch(self, name: str) -> None:
        self._http.call("DELETE", "watches", {"name": name})

    def packets(
        self, limit: int | None = None, **filters: Unpack[types.PacketFilters]
    ) -> Iterator[types.Packet]:
        """Oldest first. For more than a few thousand, the next two are much faster."""
        return self._list("packets", limit, **filters)

    def packets_arrow(self, **filters: Unpack[types.PacketFilters]) -> "pyarrow.Table":
        """Oldest first, with the columns of the Parquet files."""
        import pyarrow
        import pyarrow.parquet  # type: ignore[import-untyped]

        pages, cursor = [], None
        while True:
            file, headers = self._http.call(
                "GET", "packets", {"format": "parquet", "cursor": cursor, **filters}
            )
            pages.append(pyarrow.parquet.ParquetFile(io.BytesIO(file)).read().replace_schema_metadata())
            if (cursor := headers["hopscope-next"]) is None:
                return pyarrow.concat_tables(pages).sort_by("time")

    def packets_frame(self, **filters: Unpack[types.PacketFilters]) -> "pandas.DataFrame":
        """The same in nullable types, since a float would round the nanoseconds."""
        import pandas
        import pyarrow

        nullable = {pyarrow.int64(): pandas.Int64Dtype(), pyarrow.bool_(): pandas.BooleanDtype()}
        return cast(pandas.DataFrame, self.packets_arrow(**filters).to_pandas(types_mapper=nullable.get))

    def lookup(self, store: str, key: bytes, agree: int = 1) -> bytes | None:
        """A key's value in a declared store."""
        route = f"stores/{urllib.parse.quote(store, safe='')}"
        value = self._http.get(route, key=f"0x{key.hex()}", agree=agree)["value"]
        return None if value is None else bytes.fromhex(value.removeprefix("0x"))

    def entries(self, name: str) -> Iterator[bytes]:
        """What a declared list holds, oldest first."""
        route, cursor = f"lists/{urllib.parse.quote(name, safe='')}", None
        while (page := self._http.get(route, limit=MAX_PAGE, cursor=cursor))["items"]:
            yield from (bytes.fromhex(entry["value"].removeprefix("0x")) for entry in page["items"])
            cursor = page["next"]

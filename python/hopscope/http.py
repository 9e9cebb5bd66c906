"""Requests to one appliance."""

import json
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from email.message import Message
from http.client import HTTPException
from typing import Any


class HopscopeError(Exception):
    """`status` is the HTTP status, or None if no answer came."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def _text(value: object) -> str:
    match value:
        case datetime():
            return value.astimezone(UTC).isoformat()
        case timedelta():
            return f"{value // timedelta(microseconds=1)}us"
        case list() | tuple():
            return ",".join(map(str, value))
        case _:
            return str(value)


class Connection:
    def __init__(self, url: str, token: str | None, timeout: float) -> None:
        self._url = (url if "://" in url else f"http://{url}").rstrip("/")
        self._token, self._timeout = token, timeout
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def call(
        self, method: str, route: str, parameters: Mapping[str, object], body: object = None
    ) -> tuple[bytes, Message]:
        query = urllib.parse.urlencode({name: _text(it) for name, it in parameters.items() if it is not None})
        content = None if body is None else json.dumps(body).encode()
        url = f"{self._url}/api/v1/{route}?{query}"
        request = urllib.request.Request(url, content, {"Content-Type": "application/json"}, method=method)
        if self._token:
            request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        try:
            with self._opener.open(request, timeout=self._timeout) as response:
                return response.read(), response.headers
        except urllib.error.HTTPError as error:
            try:
                message = json.load(error)["error"]
            except (ValueError, KeyError, TypeError):
                message = f"{self._url} answered {error.code} {error.reason}"
            raise HopscopeError(message, error.code) from None
        except (OSError, HTTPException) as error:
            raise HopscopeError(f"no appliance answers at {self._url}: {error}") from error

    def get(self, route: str, **parameters: object) -> Any:
        try:
            return json.loads(self.call("GET", route, parameters)[0])
        except ValueError:
            raise HopscopeError(f"{self._url} is not hopscope: it answered without JSON") from None

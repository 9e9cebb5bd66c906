"""Reads the values of one TOML table, naming the key in every complaint."""

from __future__ import annotations

import difflib
import ipaddress
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TypeVar

from .errors import ConfigError

T = TypeVar("T")

# bmv2 drops what is sent to 511.
MAX_PORT = 510
NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}
NANOSECONDS["d"] = 24 * NANOSECONDS["h"]


def duration(text: str) -> int:
    """In nanoseconds."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]+)", text.lower().replace("µ", "u"))
    if not match or match[2] not in NANOSECONDS:
        raise ValueError("a duration with a unit, such as 1ms")
    return round(float(match[1]) * NANOSECONDS[match[2]])


def mac(text: str) -> int:
    if not re.fullmatch(r"[0-9a-fA-F]{2}([:-][0-9a-fA-F]{2}){5}", text):
        raise ValueError("a MAC address, such as 02:00:00:00:00:01")
    return int(re.sub("[:-]", "", text), 16)


def address(text: str) -> int:
    try:
        return int(ipaddress.IPv4Address(text))
    except ValueError:
        raise ValueError("an IPv4 address") from None


def prefix(text: str) -> ipaddress.IPv4Network:
    try:
        return ipaddress.IPv4Network(text)
    except ValueError:
        raise ValueError("an IPv4 address or a prefix with no host bits set, such as 192.0.2.0/24") from None


def endpoint(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"\[?([^\s\[\]/]+?)\]?:(\d{1,5})", text)
    if not match or not 0 < int(match[2]) < 65536:
        raise ValueError("HOST:PORT")
    return match[1], int(match[2])


class Fields:
    """A default of `None` makes a key required."""

    def __init__(self, values: dict[str, Any], path: str = "") -> None:
        self._path = path
        self._values: dict[str, Any] = {}
        for spelling, value in values.items():
            key = spelling.lower().replace("-", "_")
            if key in self._values:
                raise self.complaint(key, "is set twice")
            self._values[key] = value
        self._known: set[str] = set()
        self._children: list[Fields] = []

    def complaint(self, key: str, problem: str) -> ConfigError:
        return ConfigError(f"{self._path}{key} {problem}")

    def has(self, key: str) -> bool:
        self._known.add(key)
        return key in self._values

    def _take(self, key: str, kind: type[T], description: str, default: T | None) -> T:
        value = self._values[key] if self.has(key) else default
        if value is None:
            alike = difflib.get_close_matches(key, self._values.keys() - self._known, n=1, cutoff=0.8)
            raise self.complaint(key, "is missing" + (f"; is {alike[0]} meant for it?" if alike else ""))
        if type(value) is not kind:
            raise self.complaint(key, f"must be {description}, not {value!r}")
        return value

    def flag(self, key: str, default: bool) -> bool:
        return self._take(key, bool, "true or false", default)

    def number(self, key: str, least: int, most: int, default: int | None = None) -> int:
        value = self._take(key, int, "a whole number", default)
        if not least <= value <= most:
            raise self.complaint(key, f"must be from {least} to {most}, not {value}")
        return value

    def numbers(self, key: str, most: int) -> list[int]:
        values: list[Any] = self._take(key, list, "a list", [])
        if not all(type(value) is int and 0 <= value <= most for value in values):
            raise self.complaint(key, f"must list whole numbers from 0 to {most}")
        return values

    def text(self, key: str, default: str | None = None) -> str:
        return self._take(key, str, "text in quotes", default)

    def secret(self, key: str) -> str | None:
        """It may be in the file that `KEY_file` names. No complaint repeats it."""
        in_file = f"{key}_file"
        if self.has(key) & self.has(in_file):
            raise self.complaint(key, f"and {in_file} exclude each other")
        if self.has(in_file):
            try:
                return Path(self.text(in_file)).read_text(encoding="utf-8-sig").rstrip("\n")
            except (OSError, ValueError):
                raise self.complaint(in_file, "must name a text file that can be read") from None
        value = self._values.get(key)
        if value is not None and not isinstance(value, str):
            raise self.complaint(key, "must be text in quotes")
        return value

    def choice(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        value = self.text(key, default)
        for choice in choices:
            if choice.lower() == value.lower():
                return choice
        raise self.complaint(key, f"must be one of {', '.join(choices)}, not {value!r}")

    def _parse(self, key: str, parse: Callable[[str], T], text: object) -> T:
        if not isinstance(text, str):
            raise self.complaint(key, f"must be text in quotes, not {text!r}")
        try:
            return parse(text)
        except ValueError as expected:
            raise self.complaint(key, f"must be {expected}, not {text!r}") from None

    def parsed(self, key: str, parse: Callable[[str], T], default: str | None = None) -> T:
        return self._parse(key, parse, self.text(key, default))

    def each(self, key: str, parse: Callable[[str], T]) -> list[T]:
        return [self._parse(key, parse, text) for text in self._take(key, list, "a list", [])]

    def _child(self, name: str, values: object) -> Fields:
        if not isinstance(values, dict):
            raise self.complaint(name, "must be a table")
        self._children.append(Fields(values, f"{self._path}{name}."))
        return self._children[-1]

    def table(self, key: str) -> Fields:
        return self._child(key, self._take(key, dict, f"a [{key}] section", None))

    def tables(self, key: str, most: int) -> list[Fields]:
        tables: list[object] = self._take(key, list, f"[[{key}]] sections", [])
        if len(tables) > most:
            raise self.complaint(key, f"has {len(tables)} sections, and the switch has room for {most}")
        return [self._child(f"{key}[{place}]", values) for place, values in enumerate(tables, 1)]

    def refuse_unknown_keys(self) -> None:
        for key in sorted(self._values.keys() - self._known):
            raise self.complaint(key, f"is not a setting here; these are: {', '.join(sorted(self._known))}")
        for child in self._children:
            child.refuse_unknown_keys()

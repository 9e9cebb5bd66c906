"""The compiler's bfrt.json, against which everything is checked before it is written."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from .entries import Entry, Match, Range, Ternary
from .errors import SwitchError

COMPILED = Path(__file__).resolve().parent.parent / "compiled"
PRIORITY = "$MATCH_PRIORITY"


def last_part(name: str) -> str:
    return name.rpartition(".")[2]


def _find(what: str, name: str, candidates: list[dict[str, Any]]) -> dict[str, Any]:
    found = [candidate for candidate in candidates if last_part(candidate["name"]) == name]
    if len(found) != 1:
        raise SwitchError(f"bfrt.json has {len(found)} of {what} {name}, not one")
    return found[0]


def _check_names(where: str, given: set[str], fields: list[dict[str, Any]]) -> None:
    expected = {field["name"] for field in fields}
    if given != expected:
        raise SwitchError(f"{where} has the fields {sorted(expected)} in bfrt.json, not {sorted(given)}")


def _check_width(where: str, field: dict[str, Any], *values: int) -> None:
    width = field["type"]["width"]
    for value in values:
        if not 0 <= value < 2**width:
            raise SwitchError(f"{value} does not fit the {width} bits of {where}.{field['name']}")


def _check_match(table: str, field: dict[str, Any], match: Match) -> None:
    if isinstance(match, Ternary):
        kind, values = "Ternary", [match.value, match.mask]
    elif isinstance(match, Range):
        kind, values = "Range", [match.low, match.high]
    else:
        kind, values = "Exact", [match]
    if field["match_type"] != kind:
        raise SwitchError(f"{table}.{field['name']} is matched as {field['match_type']}, not {kind}")
    _check_width(table, field, *values)


class Schema:
    def __init__(self, description: dict[str, Any]) -> None:
        self.tables: list[dict[str, Any]] = description["tables"]

    @staticmethod
    def of(program: str) -> Schema:
        return Schema(json.loads((COMPILED / f"{program}.bfrt.json").read_text()))

    def of_type(self, table_type: str) -> list[dict[str, Any]]:
        return [table for table in self.tables if table["table_type"] == table_type]

    def writable(self) -> list[dict[str, Any]]:
        """The match tables that the control plane fills."""
        tables = self.of_type("MatchAction_Direct")
        return [table for table in tables if table["key"] and "ConstTable" not in table["attributes"]]

    def table(self, name: str) -> dict[str, Any]:
        return _find("the table", name, self.writable())

    def action(self, entry: Entry) -> dict[str, Any]:
        actions = self.table(entry.table)["action_specs"]
        usable = [action for action in actions if action["action_scope"] != "DefaultOnly"]
        return _find(f"{entry.table}'s action", entry.action, usable)

    def check(self, entry: Entry) -> None:
        keys = [field for field in self.table(entry.table)["key"] if field["name"] != PRIORITY]
        _check_names(f"the key of {entry.table}", set(entry.key), keys)
        for field in keys:
            _check_match(entry.table, field, entry.key[field["name"]])
        parameters = self.action(entry)["data"]
        _check_names(f"the action {entry.action}", set(entry.data), parameters)
        for field in parameters:
            _check_width(entry.action, field, entry.data[field["name"]])

    def _array(self, table_type: str, name: str, index: int) -> dict[str, Any]:
        array = _find(f"the {table_type.lower()}", name, self.of_type(table_type))
        if not 0 <= index < array["size"]:
            raise SwitchError(f"{name} has {array['size']} cells, and none at {index}")
        return array

    def counter(self, name: str, index: int) -> dict[str, Any]:
        return self._array("Counter", name, index)

    def register(self, name: str, index: int, value: int = 0) -> dict[str, Any]:
        register = self._array("Register", name, index)
        _check_width(name, register["data"][0]["singleton"], value)
        return register

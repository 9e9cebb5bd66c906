"""A switch as the roles see it: everything is checked against the schema, and only differences are written."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Protocol

from .config import Port
from .entries import Entry, Group, Mirror
from .errors import SwitchError
from .schema import Schema


class Driver(Protocol):
    def take_over(self) -> list[Entry]:
        """Returns the entries that an earlier run left."""

    def clear(self, table_type: str) -> None:
        """Zeroes every `Counter`, or every `Register`."""

    def set_ports(self, ports: list[Port]) -> None: ...
    def set_group(self, group: Group) -> None: ...

    def set_mirror(self, mirror: Mirror) -> bool:
        """Returns whether the session led to that port already."""

    def set_recirculation(self, ports: list[int]) -> int:
        """Has packets deflected that these ports' queues drop. Returns the port that leads back to ingress."""

    def add(self, entry: Entry) -> None: ...
    def modify(self, entry: Entry) -> None: ...
    def delete(self, entry: Entry) -> None: ...
    def write_register(self, name: str, index: int, value: int) -> None: ...

    def read_registers(self, name: str, indices: Sequence[int]) -> list[list[int]]:
        """For each index, a value for each pipe."""

    def read_counters(self, name: str, indices: range) -> list[int]: ...
    def close(self) -> None: ...


class Switch:
    def __init__(self, schema: Schema, driver: Driver) -> None:
        self.schema, self.driver = schema, driver
        self._installed: dict[str, dict[tuple[object, ...], Entry]] = {}
        # What an earlier run left, and no label has claimed yet.
        self._left: dict[tuple[object, ...], Entry] = {}

    def take_over(self) -> None:
        self._left = {entry.identity: entry for entry in self.driver.take_over()}

    def left_in(self, *tables: str) -> list[Entry]:
        return [entry for entry in self._left.values() if entry.table in tables]

    def remove_left(self, *tables: str) -> None:
        for entry in self.left_in(*tables):
            self.driver.delete(self._left.pop(entry.identity))

    def remove_unclaimed(self) -> None:
        self.remove_left(*{entry.table for entry in self._left.values()})

    def install(self, label: str, entries: list[Entry]) -> None:
        """Puts these entries in place of those last installed under the label, or left in their tables."""
        before, after = self._installed.get(label, {}), {entry.identity: entry for entry in entries}
        if after == before:
            return
        for entry in entries:
            self.schema.check(entry)
        self._installed[label] = after
        if not after:
            del self._installed[label]
        sizes = Counter(entry.table for installed in self._installed.values() for entry in installed.values())
        for table, size in sizes.items():
            if size > (room := self.schema.table(table)["size"]):
                raise SwitchError(f"the table {table} has room for {room} entries, not {size}")
        for entry in self.left_in(*{entry.table for entry in entries}):
            before[entry.identity] = self._left.pop(entry.identity)
        for identity in before.keys() - after.keys():
            self.driver.delete(before[identity])
        for identity, entry in after.items():
            if identity not in before:
                self.driver.add(entry)
            elif entry != before[identity]:
                self.driver.modify(entry)

    def write_register(self, name: str, index: int, value: int) -> None:
        self.schema.register(name, index, value)
        self.driver.write_register(name, index, value)

    def read_registers(self, name: str, indices: Sequence[int]) -> list[list[int]]:
        self.schema.register(name, max(indices, default=0))
        return self.driver.read_registers(name, indices) if indices else []

    def read_counters(self, name: str, first: int, count: int) -> list[int]:
        self.schema.counter(name, first + count - 1)
        return self.driver.read_counters(name, range(first, first + count))

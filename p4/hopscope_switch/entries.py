"""What is written to a switch, in terms that suit both targets."""

from __future__ import annotations

from dataclasses import dataclass, field
from ipaddress import IPv4Network, IPv6Network
from typing import Union


@dataclass(frozen=True)
class Ternary:
    value: int
    mask: int

    @staticmethod
    def of_prefix(prefix: IPv4Network | IPv6Network) -> Ternary:
        return Ternary(int(prefix.network_address), int(prefix.netmask))

    @staticmethod
    def exactly(value: int | None, bits: int) -> Ternary:
        """`None` matches anything."""
        return ANY if value is None else Ternary(value, 2**bits - 1)

    def __str__(self) -> str:
        return f"{self.value:#x}&&&{self.mask:#x}"


ANY = Ternary(0, 0)


@dataclass(frozen=True)
class Range:
    low: int
    high: int

    def __str__(self) -> str:
        return f"{self.low}->{self.high}"


Match = Union[int, Ternary, Range]


@dataclass(frozen=True)
class Entry:
    """Tables and actions go by the last part of their names. The lowest priority number wins."""

    table: str
    key: dict[str, Match]
    action: str
    data: dict[str, int] = field(default_factory=dict)
    priority: int = 0

    @property
    def identity(self) -> tuple[object, ...]:
        return (self.table, self.priority, frozenset(self.key.items()))


@dataclass(frozen=True)
class Group:
    """A multicast group. Each list of ports gets copies numbered by its place."""

    id: int
    replicas: list[list[int]]


@dataclass(frozen=True)
class Mirror:
    """A mirror session. On bmv2 the program cuts its copies itself."""

    session: int
    port: int
    max_len: int

"""A driver that prints what would be written to an empty switch, one line each."""

from __future__ import annotations

from collections.abc import Sequence

from .config import Port
from .entries import Entry, Group, Mirror
from .pipes import RECIRCULATION_PORTS
from .schema import Schema


class DryRun:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema

    def take_over(self) -> list[Entry]:
        return []

    def clear(self, table_type: str) -> None:
        print(f"clear every {table_type.lower()}")

    def set_ports(self, ports: list[Port]) -> None:
        for port in ports:
            print(
                f"port {port.number} speed={port.speed} fec={port.fec}",
                f"lanes={port.lanes or 'default'} auto_negotiation={port.auto_negotiation}",
            )

    def set_group(self, group: Group) -> None:
        replicas = " ".join(f"rid{rid}={ports}" for rid, ports in enumerate(group.replicas))
        print(f"group {group.id} {replicas}")

    def set_mirror(self, mirror: Mirror) -> bool:
        print(f"mirror {mirror.session} port={mirror.port} max_len={mirror.max_len}")
        return False

    def set_recirculation(self, ports: list[int]) -> int:
        print("deflect drops to each pipe's recirculation port, shown as a Tofino 1 numbers it")
        return RECIRCULATION_PORTS["tf1"]

    def _print(self, verb: str, entry: Entry) -> None:
        def words(fields: dict[str, object]) -> list[str]:
            return [f"{k}={hex(v) if isinstance(v, int) and v > 65_535 else v}" for k, v in fields.items()]

        table = self._schema.table(entry.table)["name"]
        priority = [f"priority={entry.priority}"] if entry.priority else []
        print(verb, table, *words({**entry.key}), *priority, "->", entry.action, *words({**entry.data}))

    def add(self, entry: Entry) -> None:
        self._print("add", entry)

    def modify(self, entry: Entry) -> None:
        self._print("modify", entry)

    def delete(self, entry: Entry) -> None:
        self._print("delete", entry)

    def write_register(self, name: str, index: int, value: int) -> None:
        print(f"write {self._schema.register(name, index)['name']}[{index}] = {value}")

    def read_registers(self, name: str, indices: Sequence[int]) -> list[list[int]]:
        return [[0] for _ in indices]

    def read_counters(self, name: str, indices: range) -> list[int]:
        return [0 for _ in indices]

    def close(self) -> None:
        pass

"""Drives a Tofino through BF Runtime, with the `bfrt_grpc` client of bf-sde or open-p4studio."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .config import Port
from .constants import FLOOD_GROUP
from .entries import Entry, Group, Mirror, Range, Ternary
from .errors import SwitchError
from .schema import PRIORITY, Schema

ALL_PIPES = 0xFFFF
# A group's nodes are numbered from this many times its own number.
NODES_PER_GROUP = 4


class BfRuntime:
    def __init__(self, schema: Schema, runtime: tuple[str, int], program: str) -> None:
        self._schema = schema
        self._where = f"BF Runtime at {runtime[0]}:{runtime[1]}"
        try:
            self._client: Any = importlib.import_module("bfrt_grpc.client")
        except ImportError as error:
            raise SwitchError(
                f"cannot load BF Runtime's client ({error}): add the SDE's site-packages/tofino to PYTHONPATH"
            ) from None
        with self._explaining(f"binding to the program {program}"):
            self._interface = self._client.ClientInterface(f"{runtime[0]}:{runtime[1]}", 0, 0)
            self._interface.bind_pipeline_config(program)
            self._info = self._interface.bfrt_info_get(program)
        self._target = self._client.Target(device_id=0, pipe_id=ALL_PIPES)

    @contextmanager
    def _explaining(self, doing: str) -> Iterator[None]:
        # The client raises its own errors, gRPC's and several built-in ones.
        try:
            yield
        except Exception as error:
            raise SwitchError(f"{self._where}, {doing}: {error}") from error

    def reset(self) -> None:
        # An earlier run's group would flood everything once `hosts` is empty.
        self.set_group(Group(FLOOD_GROUP, []))
        schema = self._schema
        for table in (*schema.writable(), *schema.of_type("Counter"), *schema.of_type("Register")):
            with self._explaining(f"clearing {table['name']}"):
                self._info.table_get(table["name"]).entry_del(self._target)

    def _set_fixed(
        self, name: str, key: tuple[str, int], fields: dict[str, dict[str, Any]], action: str | None = None
    ) -> None:
        """Adds to one of the SDE's own tables, or changes what an earlier run left there."""
        with self._explaining(f"writing {name} {key[1]}"):
            table = self._info.table_get(name)
            keys = [table.make_key([self._client.KeyTuple(*key)])]
            tuples = [self._client.DataTuple(field, **value) for field, value in fields.items()]
            data = [table.make_data(tuples, action)]
            try:
                table.entry_add(self._target, keys, data)
            except self._client.BfruntimeRpcException:
                table.entry_mod(self._target, keys, data)

    def set_port(self, port: Port) -> None:
        fields: dict[str, dict[str, Any]] = {
            "$SPEED": {"str_val": f"BF_SPEED_{port.speed}"},
            "$FEC": {"str_val": f"BF_FEC_TYP_{port.fec.upper()}"},
            "$PORT_ENABLE": {"bool_val": True},
        }
        self._set_fixed("$PORT", ("$DEV_PORT", port.number), fields)

    def set_group(self, group: Group) -> None:
        nodes = [NODES_PER_GROUP * group.id + rid for rid in range(len(group.replicas))]
        for rid, ports in enumerate(group.replicas):
            node: dict[str, dict[str, Any]] = {
                "$MULTICAST_RID": {"val": rid},
                "$MULTICAST_LAG_ID": {"int_arr_val": []},
                "$DEV_PORT": {"int_arr_val": ports},
            }
            self._set_fixed("$pre.node", ("$MULTICAST_NODE_ID", nodes[rid]), node)
        members: dict[str, dict[str, Any]] = {
            "$MULTICAST_NODE_ID": {"int_arr_val": nodes},
            "$MULTICAST_NODE_L1_XID_VALID": {"bool_arr_val": [False] * len(nodes)},
            "$MULTICAST_NODE_L1_XID": {"int_arr_val": [0] * len(nodes)},
        }
        self._set_fixed("$pre.mgid", ("$MGID", group.id), members)

    def set_mirror(self, mirror: Mirror) -> None:
        fields: dict[str, dict[str, Any]] = {
            "$direction": {"str_val": "EGRESS"},
            "$session_enable": {"bool_val": True},
            "$ucast_egress_port": {"val": mirror.port},
            "$ucast_egress_port_valid": {"bool_val": True},
            "$max_pkt_len": {"val": mirror.max_len},
        }
        self._set_fixed("$mirror.cfg", ("$sid", mirror.session), fields, "$normal")

    def _keyed(self, entry: Entry) -> tuple[Any, list[Any]]:
        described, key_tuple = self._schema.table(entry.table), self._client.KeyTuple
        fields = []
        for name, match in entry.key.items():
            if isinstance(match, Ternary):
                fields.append(key_tuple(name, match.value, mask=match.mask))
            elif isinstance(match, Range):
                fields.append(key_tuple(name, low=match.low, high=match.high))
            else:
                fields.append(key_tuple(name, match))
        if any(field["name"] == PRIORITY for field in described["key"]):
            fields.append(key_tuple(PRIORITY, entry.priority))
        table = self._info.table_get(described["name"])
        return table, [table.make_key(fields)]

    def _data(self, table: Any, entry: Entry) -> list[Any]:
        fields = [self._client.DataTuple(name, value) for name, value in entry.data.items()]
        return [table.make_data(fields, self._schema.action(entry)["name"])]

    def add(self, entry: Entry) -> None:
        with self._explaining(f"adding to {entry.table}"):
            table, keys = self._keyed(entry)
            table.entry_add(self._target, keys, self._data(table, entry))

    def modify(self, entry: Entry) -> None:
        with self._explaining(f"changing {entry.table}"):
            table, keys = self._keyed(entry)
            table.entry_mod(self._target, keys, self._data(table, entry))

    def delete(self, entry: Entry) -> None:
        with self._explaining(f"deleting from {entry.table}"):
            table, keys = self._keyed(entry)
            table.entry_del(self._target, keys)

    def _cells(self, described: dict[str, Any], indices: range) -> tuple[Any, list[Any]]:
        table, index_field = self._info.table_get(described["name"]), described["key"][0]["name"]
        return table, [table.make_key([self._client.KeyTuple(index_field, index)]) for index in indices]

    def _read(self, described: dict[str, Any], indices: range, field: str) -> list[Any]:
        with self._explaining(f"reading {described['name']}"):
            table, keys = self._cells(described, indices)
            return [
                data.to_dict()[field] for data, _ in table.entry_get(self._target, keys, {"from_hw": True})
            ]

    def write_register(self, name: str, index: int, value: int) -> None:
        register = self._schema.register(name, index)
        with self._explaining(f"writing {name}"):
            table, keys = self._cells(register, range(index, index + 1))
            field = self._client.DataTuple(register["data"][0]["singleton"]["name"], value)
            table.entry_mod(self._target, keys, [table.make_data([field])])

    def read_register(self, name: str, index: int) -> list[int]:
        register = self._schema.register(name, index)
        return list(
            self._read(register, range(index, index + 1), register["data"][0]["singleton"]["name"])[0]
        )

    def read_counters(self, name: str, indices: range) -> list[int]:
        return self._read(self._schema.counter(name, indices.start), indices, "$COUNTER_SPEC_PKTS")

    def close(self) -> None:
        self._interface.tear_down_stream()

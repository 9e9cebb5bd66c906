"""Drives a Tofino through BF Runtime, with the `bfrt_grpc` client of bf-sde or open-p4studio."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Dict

from .config import Port
from .entries import Entry, Group, Match, Mirror, Range, Ternary
from .errors import SwitchError
from .pipes import PORTS_PER_PIPE, RECIRCULATION_PORTS
from .schema import PRIORITY, Schema, last_part

ALL_PIPES = 0xFFFF
# A group's nodes are numbered from this many times its own number.
NODES_PER_GROUP = 12
FROM_DRIVER = {"from_hw": False}
FIXED_KEYS = {
    "$PORT": "$DEV_PORT",
    "$pre.node": "$MULTICAST_NODE_ID",
    "$pre.mgid": "$MGID",
    "$mirror.cfg": "$sid",
}
AUTO_NEGOTIATIONS = {"default": "PM_AN_DEFAULT", "on": "PM_AN_FORCE_ENABLE", "off": "PM_AN_FORCE_DISABLE"}
# The SDE may answer with either name.
SYNONYMS = {"BF_FEC_TYP_FIRECODE": "BF_FEC_TYP_FC", "BF_FEC_TYP_REED_SOLOMON": "BF_FEC_TYP_RS"}
# What the SDE chooses, where that is more than one.
USUAL_LANES = {"40G": 4, "50G": 2, "100G": 4, "200G": 4, "400G": 8}
# A queue of their own, so that deflected packets do not crowd out those that recirculate.
DEFLECTION_QUEUE = 1

Row = Dict[str, Any]


def _link(port: Port) -> Row:
    return {
        "$SPEED": f"BF_SPEED_{port.speed}",
        "$FEC": f"BF_FEC_TYP_{port.fec.upper()}",
        "$AUTO_NEGOTIATION": AUTO_NEGOTIATIONS[port.auto_negotiation],
        **({"$N_LANES": port.lanes} if port.lanes else {}),
    }


def _kind(field: str, value: object) -> str:
    """The argument of the client's `DataTuple` that takes the value."""
    if isinstance(value, list):
        return "bool_arr_val" if field.endswith("_VALID") else "int_arr_val"
    return {bool: "bool_val", str: "str_val", int: "val"}[type(value)]


def _differs(found: Row, wanted: Row) -> bool:
    def plain(value: Any) -> Any:
        # Lists come back in the SDE's own order, and empty ones perhaps not at all.
        return (sorted(value) or None) if isinstance(value, list) else SYNONYMS.get(value, value)

    return not found or any(plain(found.get(field)) != plain(value) for field, value in wanted.items())


def _match(parts: dict[str, int]) -> Match:
    if "low" in parts:
        return Range(parts["low"], parts["high"])
    return Ternary(parts["value"], parts["mask"]) if "mask" in parts else parts["value"]


def _entry(table: str, key: Row, data: Row) -> Entry:
    return Entry(
        last_part(table),
        {name: _match(parts) for name, parts in key.items() if name != PRIORITY},
        last_part(data["action_name"]),
        {name: value for name, value in data.items() if name not in ("action_name", "is_default_entry")},
        key[PRIORITY]["value"] if PRIORITY in key else 0,
    )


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

    def take_over(self) -> list[Entry]:
        entries = []
        for described in self._schema.writable():
            with self._explaining(f"reading {described['name']}"):
                rows = self._info.table_get(described["name"]).entry_get(self._target, None, FROM_DRIVER)
                # The default entry comes without data.
                entries += [
                    _entry(described["name"], key.to_dict(), data.to_dict()) for data, key, *_ in rows if data
                ]
        return entries

    def clear(self, table_type: str) -> None:
        for array in self._schema.of_type(table_type):
            with self._explaining(f"clearing {array['name']}"):
                self._info.table_get(array["name"]).entry_del(self._target)

    def _fixed(self, name: str, number: int) -> tuple[Any, list[Any]]:
        table = self._info.table_get(name)
        return table, [table.make_key([self._client.KeyTuple(FIXED_KEYS[name], number)])]

    def _read_fixed(self, name: str, number: int) -> Row:
        """A row of one of the SDE's own tables. It is empty if there is none."""
        with self._explaining(f"reading {name} {number}"):
            table, keys = self._fixed(name, number)
            try:
                rows = [data.to_dict() for data, *_ in table.entry_get(self._target, keys, FROM_DRIVER)]
            except self._client.BfruntimeRpcException:
                # The tables have no common code for "absent". After any other failure, adding the row fails too.
                return {}
            return dict(rows[0]) if rows else {}

    def _write_fixed(self, name: str, number: int, row: Row, exists: bool, action: str | None = None) -> None:
        with self._explaining(f"writing {name} {number}"):
            table, keys = self._fixed(name, number)
            tuples = [
                self._client.DataTuple(field, **{_kind(field, value): value}) for field, value in row.items()
            ]
            write = table.entry_mod if exists else table.entry_add
            write(self._target, keys, [table.make_data(tuples, action)])

    def _set_fixed(self, name: str, number: int, row: Row, action: str | None = None) -> Row:
        """Returns what was there. Even an idle change interrupts: the SDE destroys a group to modify it."""
        found = self._read_fixed(name, number)
        if _differs(found, row):
            self._write_fixed(name, number, row, bool(found), action)
        return found

    def _read_port(self, number: int) -> Row:
        found = self._read_fixed("$PORT", number)
        return {} if found.get("$SPEED") == "BF_SPEED_NONE" else found

    def set_ports(self, ports: list[Port]) -> None:
        """A link that changes is made anew: the SDE would check a new speed against the old FEC."""
        found = {port.number: self._read_port(port.number) for port in ports}
        changed = [port for port in ports if found[port.number] and _differs(found[port.number], _link(port))]
        # All go first, since one may hold lanes that another needs.
        for port in changed:
            lanes = range(port.number + 1, port.number + (port.lanes or USUAL_LANES.get(port.speed, 1)))
            for number in (
                port.number,
                *(lane for lane in lanes if lane not in found and self._read_port(lane)),
            ):
                with self._explaining(f"deleting $PORT {number}"):
                    table, keys = self._fixed("$PORT", number)
                    table.entry_del(self._target, keys)
            found[port.number] = {}
        for port in ports:
            if not found[port.number]:
                self._write_fixed("$PORT", port.number, {**_link(port), "$PORT_ENABLE": True}, exists=False)
            elif not found[port.number]["$PORT_ENABLE"]:
                self._write_fixed("$PORT", port.number, {"$PORT_ENABLE": True}, exists=True)

    def set_group(self, group: Group) -> None:
        nodes = [NODES_PER_GROUP * group.id + rid for rid in range(len(group.replicas))]
        for rid, ports in enumerate(group.replicas):
            node = {"$MULTICAST_RID": rid, "$MULTICAST_LAG_ID": [], "$DEV_PORT": ports}
            self._set_fixed("$pre.node", nodes[rid], node)
        members = {
            # The SDE puts each node in front of those before it, and a lane takes replicas only in their order.
            "$MULTICAST_NODE_ID": nodes[::-1],
            "$MULTICAST_NODE_L1_XID_VALID": [False] * len(nodes),
            "$MULTICAST_NODE_L1_XID": [0] * len(nodes),
        }
        self._set_fixed("$pre.mgid", group.id, members)

    def set_mirror(self, mirror: Mirror) -> bool:
        session = {
            "$direction": "BOTH",
            "$session_enable": True,
            "$ucast_egress_port": mirror.port,
            "$ucast_egress_port_valid": True,
            "$max_pkt_len": mirror.max_len,
        }
        found = self._set_fixed("$mirror.cfg", mirror.session, session, "$normal")
        return found.get("$ucast_egress_port") == mirror.port

    def set_recirculation(self, ports: list[int]) -> int:
        with self._explaining("setting where dropped packets are deflected to"):
            chip = "tf1" if "tf1.tm.pipe.cfg" in self._info.table_dict else "tf2"
            table = self._info.table_get(f"{chip}.tm.pipe.cfg")
            for pipe in sorted({port // PORTS_PER_PIPE for port in ports}):
                row: Row = {
                    "mirror_drop_dev_port": pipe * PORTS_PER_PIPE + RECIRCULATION_PORTS[chip],
                    "mirror_drop_queue_nr": DEFLECTION_QUEUE,
                    **({"mirror_drop_enable": True} if chip == "tf2" else {}),
                }
                tuples = [self._client.DataTuple(name, **{_kind(name, row[name]): row[name]}) for name in row]
                table.default_entry_set(
                    self._client.Target(device_id=0, pipe_id=pipe), table.make_data(tuples)
                )
        return RECIRCULATION_PORTS[chip]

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

    def _cells(self, described: dict[str, Any], indices: Sequence[int]) -> tuple[Any, list[Any]]:
        table, index_field = self._info.table_get(described["name"]), described["key"][0]["name"]
        return table, [table.make_key([self._client.KeyTuple(index_field, index)]) for index in indices]

    def _read(self, described: dict[str, Any], indices: Sequence[int], field: str) -> list[Any]:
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

    def read_registers(self, name: str, indices: Sequence[int]) -> list[list[int]]:
        register = self._schema.register(name, 0)
        return self._read(register, indices, register["data"][0]["singleton"]["name"])

    def read_counters(self, name: str, indices: range) -> list[int]:
        return self._read(self._schema.counter(name, indices.start), indices, "$COUNTER_SPEC_PKTS")

    def close(self) -> None:
        self._interface.tear_down_stream()

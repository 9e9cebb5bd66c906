"""A BF Runtime client that stores rows and reads them back as the SDE does."""

from collections import defaultdict
from types import SimpleNamespace

from hopscope_switch.bf_runtime import BfRuntime
from hopscope_switch.schema import Schema
from hopscope_switch.switch import Switch


class RpcError(Exception):
    pass


def as_read(row):
    return SimpleNamespace(to_dict=lambda: row)


def key_as_read(key):
    """In an order of its own."""
    fields = {}
    for name, *parts in sorted(key, reverse=True):
        names = ("low", "high") if name == "length" else ("value", "mask")
        fields[name] = {names[at]: part for at, part in enumerate(parts)}
    return as_read(fields)


class Table:
    def __init__(self, name, client):
        self.name, self.rows, self.client = name, client.rows[name], client

    def make_key(self, fields):
        return frozenset(fields)

    def make_data(self, fields, action=None):
        return {"action_name": action, **dict(fields)}

    def _wrote(self, verb, key):
        self.client.writes.append((verb, self.name.rpartition(".")[2], key))

    def entry_add(self, target, keys, data):
        if keys[0] in self.rows:
            raise RpcError("already exists")
        self.rows[keys[0]] = self._new_port(keys[0], data[0]) if self.name == "$PORT" else data[0]
        self._wrote("add", keys[0])

    def _new_port(self, key, row):
        def lanes(key, row):
            ((_, first),) = key
            return set(range(first, first + row["$N_LANES"]))

        row = {"$N_LANES": {"BF_SPEED_100G": 4}.get(row["$SPEED"], 1), **row}
        if any(lanes(key, row) & lanes(*other) for other in self.rows.items()):
            raise RpcError("lanes in use")
        return row

    def entry_mod(self, target, keys, data):
        # A register's cells are always there.
        if keys[0] not in self.rows and "$REGISTER_INDEX" not in str(keys):
            raise RpcError("not found")
        self.rows[keys[0]] = {**self.rows[keys[0]], **data[0]} if self.name == "$PORT" else data[0]
        self._wrote("modify", keys[0])

    def default_entry_set(self, target, data):
        self.rows[target["pipe_id"]] = data

    def entry_del(self, target, keys=None):
        for key in list(self.rows) if keys is None else keys:
            del self.rows[key]
        self._wrote("clear" if keys is None else "delete", keys and keys[0])

    def entry_get(self, target, keys, flags):
        """A generator, so that it fails only when it is read."""
        assert flags["from_hw"] or not any("_INDEX" in str(key) for key in keys or [])
        for key in self.rows if keys is None else keys:
            if key not in self.rows:
                raise RpcError("not found")
            row = {**self.rows[key], "is_default_entry": False}
            if row.get("$FEC") == "BF_FEC_TYP_RS":
                row["$FEC"] = "BF_FEC_TYP_REED_SOLOMON"
            if "$DEV_PORT" in row:
                row["$DEV_PORT"] = row["$DEV_PORT"][::-1]
            yield as_read(row), key_as_read(key)


class Client:
    """The module, its interface and the program's description in one."""

    BfruntimeRpcException = RpcError
    Target = dict

    def __init__(self):
        self.rows, self.writes = defaultdict(dict), []
        self.table_dict = {"tf1.tm.pipe.cfg": None}

    def ClientInterface(self, address, client_id, device_id):
        return self

    def bind_pipeline_config(self, program):
        pass

    def bfrt_info_get(self, program):
        return self

    def table_get(self, name):
        return Table(name, self)

    def KeyTuple(self, name, value=None, mask=None, low=None, high=None):
        return (name, *(part for part in (value, mask, low, high) if part is not None))

    def DataTuple(self, name, val=None, **typed):
        return name, next(iter(typed.values()), val)


def connect(program):
    schema = Schema.of(program)
    return Switch(schema, BfRuntime(schema, ("127.0.0.1", 50052), program))


def changes(client):
    return [(verb, table) for verb, table, _ in client.writes if verb != "clear"]


def cleared(client):
    return {table for verb, table, _ in client.writes if verb == "clear"}


def rows_of(client, table):
    (rows,) = (rows for name, rows in client.rows.items() if name.endswith(f".{table}"))
    return list(rows.values())


def key(*fields):
    return frozenset(fields)

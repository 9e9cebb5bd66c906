"""The BF Runtime driver against a fake client, which stores rows and reads them back as the SDE does."""

import sys
from collections import defaultdict
from itertools import groupby
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from harness import ROOT
from hopscope_switch import config
from hopscope_switch.bf_runtime import BfRuntime
from hopscope_switch.constants import FLOOD_GROUP
from hopscope_switch.entries import Entry
from hopscope_switch.errors import SwitchError
from hopscope_switch.reporter import ReporterRole
from hopscope_switch.schema import Schema
from hopscope_switch.switch import Switch
from hopscope_switch.translator import TranslatorRole

HOSTS = "pipe.SwitchIngress.hosts"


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


@pytest.fixture
def client(monkeypatch):
    monkeypatch.setitem(sys.modules, "bfrt_grpc.client", client := Client())
    return client


def connect(program):
    schema = Schema.of(program)
    return Switch(schema, BfRuntime(schema, ("127.0.0.1", 50052), program))


@pytest.fixture
def set_up(client, tmp_path):
    """Starts an example, with pairs of old and new text. The client's `writes` are then those of this start."""

    def set_up(program, *changes):
        text = (ROOT / f"p4/examples/{program}.toml").read_text()
        for old, new in changes:
            assert old in text
            text = text.replace(old, new, 1)
        (path := tmp_path / "switch.toml").write_text(text)
        settings = config.load(path)
        client.writes.clear()
        role = {"reporter": ReporterRole, "translator": TranslatorRole}[program]
        role = role(connect(program), settings, settings.role)
        role.set_up()
        return role

    return set_up


def changes(client):
    return [(verb, table) for verb, table, _ in client.writes if verb != "clear"]


def cleared(client):
    return {table for verb, table, _ in client.writes if verb == "clear"}


def rows_of(client, table):
    (rows,) = (rows for name, rows in client.rows.items() if name.endswith(f".{table}"))
    return list(rows.values())


def key(*fields):
    return frozenset(fields)


def test_ports_mirrors_and_each_kind_of_match_reach_the_client(client, set_up):
    set_up("reporter", ('"25G"', '"50G"\nlanes = 1'))
    port = client.rows["$PORT"][key(("$DEV_PORT", 128))]
    assert (port["$N_LANES"], port["$AUTO_NEGOTIATION"]) == (1, "PM_AN_FORCE_DISABLE")
    (node,) = client.rows["$pre.mgid"][key(("$MGID", FLOOD_GROUP))]["$MULTICAST_NODE_ID"]
    assert client.rows["$pre.node"][key(("$MULTICAST_NODE_ID", node))]["$DEV_PORT"] == [128, 136]
    port = client.rows["$PORT"][key(("$DEV_PORT", 136))]
    assert (port["$SPEED"], port["$FEC"], port["$PORT_ENABLE"]) == ("BF_SPEED_100G", "BF_FEC_TYP_RS", True)
    mirror = client.rows["$mirror.cfg"][key(("$sid", 1))]
    assert (mirror["action_name"], mirror["$ucast_egress_port"]) == ("$normal", 144)
    host = client.rows[HOSTS][key(("mac", 0x0200_000A_0001))]
    assert host == {"action_name": "SwitchIngress.forward", "port": 128}
    rule = key(("dst_ip", 0x0A00_0000, 0xFF00_0000), ("length", 0, 8928), ("$MATCH_PRIORITY", 0))
    assert any(rule <= watched for watched in client.rows["pipe.SwitchIngress.watch_list"])


def test_a_reporters_restart_changes_nothing_but_counters_and_keeps_the_collectors_rules(client, set_up):
    set_up("reporter").follow({"refresh": "1s", "congestion_high": 77})
    (before,) = rows_of(client, "periods")
    role = set_up("reporter")
    assert (changes(client), cleared(client)) == ([], {"int_from_hosts", "outcomes"})
    role.follow({"refresh": "1s", "congestion_high": 77})
    assert changes(client) == [("modify", "periods")]
    assert rows_of(client, "periods") == [{**before, "round": before["round"] + 1}]


def test_a_translators_restart_ends_the_old_writes_first_and_leaves_forwarding_alone(client, set_up):
    set_up("translator").preview()
    assert rows_of(client, "regions")
    set_up("translator")
    assert {table for _, table in changes(client)} == {"regions", "replies", "allowed_senders"}
    verbs = [verb for verb, _ in groupby(verb for verb, *_ in client.writes)]
    assert verbs == ["delete", "clear", "add"]
    assert {"last_psns", "reports_lost", "verdicts", "outcomes"} <= cleared(client)
    assert not rows_of(client, "regions") and not rows_of(client, "replies")


WATCHES = '[[watch]]\ndst_ip = "10.0.0.0/8"\n\n[[watch]]\nprotocol = "udp"\ndst_port = 4791\n'
REMADE = [("delete", "$PORT"), ("add", "$PORT")]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ('"25G"', '"10G"', REMADE),
        ('"off"', '"on"', REMADE),
        ('fec = "rs"', 'fec = "none"', REMADE),
        ('fec = "rs"', 'fec = "rs"\nlanes = 2', REMADE),
        ('fec = "rs"', 'fec = "rs"\nlanes = 4', []),
        ("0a:00:02", "0a:00:03", [("delete", "hosts"), ("add", "hosts")]),
        ("flood = false", "flood = true", [("modify", "node")]),
        (WATCHES, "", 2 * [("delete", "watch_list")]),
    ],
)
def test_a_restart_writes_what_differs_and_ends_as_a_first_start_would(client, set_up, old, new, expected):
    with patch("random.getrandbits", return_value=7):
        set_up("reporter", (old, new))
        fresh = dict(client.rows)
        client.rows.clear()
        set_up("reporter")
    set_up("reporter", (old, new))
    assert changes(client) == expected
    assert client.rows == fresh


@pytest.mark.parametrize("change", [[("192.0.2.21", "192.0.2.22")], 2 * [("port = 144", "port = 136")]])
def test_reports_that_go_elsewhere_are_numbered_afresh_in_a_new_epoch(client, set_up, change):
    for epoch, changed in ((7, []), (8, change)):
        with patch("random.getrandbits", return_value=epoch):
            set_up("reporter", *changed)
    assert {row["epoch"] for row in rows_of(client, "translators")} == {8}
    order = [table for _, table, _ in client.writes]
    assert max(order.index("stamps"), order.index("sequences")) < order.index("translators")


def test_a_disabled_port_is_only_enabled(client, set_up):
    set_up("reporter")
    port = key(("$DEV_PORT", 136))
    client.rows["$PORT"][port]["$PORT_ENABLE"] = False
    set_up("reporter")
    assert changes(client) == [("modify", "$PORT")] and client.rows["$PORT"][port]["$PORT_ENABLE"]


def test_a_port_is_split_and_joined_again_and_others_are_left_alone(client, set_up):
    def speeds():
        return {dict(port)["$DEV_PORT"]: row["$SPEED"] for port, row in client.rows["$PORT"].items()}

    whole = ('"25G"', '"100G"')
    set_up("reporter", whole, ("# A host.", '[[ports]]\nnumber = 132\nspeed = "10G"'))
    before = speeds()
    set_up("reporter", ("# A host.", '[[ports]]\nnumber = 129\nspeed = "25G"'))
    assert speeds() == {**before, 128: "BF_SPEED_25G", 129: "BF_SPEED_25G"}
    set_up("reporter", whole)
    assert speeds() == before


def test_entries_are_changed_and_deleted_and_a_refusal_names_the_table(client):
    switch = connect("translator")
    for port in (1, 2):
        switch.install("hosts", [entry := Entry("hosts", {"mac": 5}, "forward", {"port": port})])
        assert [row["port"] for row in client.rows[HOSTS].values()] == [port]
    with pytest.raises(SwitchError, match="50052, adding to hosts: already exists"):
        switch.driver.add(entry)
    switch.install("hosts", [])
    assert not client.rows[HOSTS]


def test_registers_and_counters_go_by_their_index(client):
    switch = connect("translator")
    register = switch.schema.register("last_psns", 2)
    field, cells = register["data"][0]["singleton"]["name"], client.rows[register["name"]]
    cell = key(("$REGISTER_INDEX", 2))
    cells[cell] = {field: [7, 8]}
    assert switch.read_register("last_psns", 2) == [7, 8]
    switch.write_register("last_psns", 2, 9)
    assert cells[cell][field] == 9
    for index in range(4):
        counted = {"$COUNTER_SPEC_PKTS": 10 * index}
        client.rows[switch.schema.counter("verdicts", 0)["name"]][key(("$COUNTER_INDEX", index))] = counted
    assert switch.read_counters("verdicts", 1, 2) == [10, 20]

"""The BF Runtime driver against a fake client, which stores what it is given and knows nothing of a Tofino."""

import sys
from collections import defaultdict
from types import SimpleNamespace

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

HOSTS = "pipe.SwitchIngress.hosts"


class RpcError(Exception):
    pass


class Table:
    def __init__(self, name, client):
        self.name, self.rows, self.writes = name, client.rows[name], client.writes

    def make_key(self, fields):
        return frozenset(fields)

    def make_data(self, fields, action=None):
        return {"action": action, **dict(fields)}

    def entry_add(self, target, keys, data):
        if keys[0] in self.rows:
            raise RpcError("already exists")
        self.rows[keys[0]] = data[0]
        self.writes.append((self.name, data[0]))

    def entry_mod(self, target, keys, data):
        if keys[0] not in self.rows:
            raise RpcError("not found")
        self.rows[keys[0]] = data[0]
        self.writes.append((self.name, data[0]))

    def entry_del(self, target, keys=None):
        for key in list(self.rows) if keys is None else keys:
            del self.rows[key]
        self.writes.append((self.name, None))

    def entry_get(self, target, keys, flags):
        assert flags == {"from_hw": True}
        return [(SimpleNamespace(to_dict=self.rows[key].copy), key) for key in keys]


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


def set_up_reporter():
    settings = config.load(ROOT / "p4/examples/reporter.toml")
    ReporterRole(connect("reporter"), settings, settings.role).set_up()


def key(*fields):
    return frozenset(fields)


def test_ports_mirrors_and_each_kind_of_match_reach_the_client(client):
    set_up_reporter()
    port = client.rows["$PORT"][key(("$DEV_PORT", 136))]
    assert (port["$SPEED"], port["$FEC"], port["$PORT_ENABLE"]) == ("BF_SPEED_100G", "BF_FEC_TYP_RS", True)
    mirror = client.rows["$mirror.cfg"][key(("$sid", 1))]
    assert (mirror["action"], mirror["$ucast_egress_port"]) == ("$normal", 144)
    host = client.rows[HOSTS][key(("mac", 0x0200_000A_0001))]
    assert host == {"action": "SwitchIngress.forward", "port": 128}
    rule = key(("dst_ip", 0x0A00_0000, 0xFF00_0000), ("length", 0, 8928), ("$MATCH_PRIORITY", 0))
    assert any(rule <= watched for watched in client.rows["pipe.SwitchIngress.watch_list"])


def test_a_restart_stops_flooding_and_forwarding_first_and_floods_again_last(client):
    set_up_reporter()
    client.writes.clear()
    set_up_reporter()
    (table, emptied), cleared = client.writes[:2]
    assert (table, emptied["$MULTICAST_NODE_ID"], cleared) == ("$pre.mgid", [], (HOSTS, None))
    assert [table for table, _ in client.writes[-3:]] == [HOSTS, "$pre.node", "$pre.mgid"]
    (node,) = client.rows["$pre.mgid"][key(("$MGID", FLOOD_GROUP))]["$MULTICAST_NODE_ID"]
    assert client.rows["$pre.node"][key(("$MULTICAST_NODE_ID", node))]["$DEV_PORT"] == [128, 136]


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

"""The BF Runtime driver against a fake client."""

from unittest.mock import patch

import pytest
from fake_bf_runtime import changes, cleared, connect, key, rows_of
from harness import ROOT
from hopscope_switch.constants import FLOOD_GROUP
from hopscope_switch.entries import Entry
from hopscope_switch.errors import SwitchError

HOSTS = "pipe.SwitchIngress.hosts"
RULES = {"refresh": "1s", "congestion_high": 77, "hop_latency": "1ms"}


def test_ports_mirrors_and_each_kind_of_match_reach_the_client(client, set_up):
    set_up("reporter", ('"25G"', '"50G"\nlanes = 1'))
    port = client.rows["$PORT"][key(("$DEV_PORT", 128))]
    assert (port["$N_LANES"], port["$AUTO_NEGOTIATION"]) == (1, "PM_AN_FORCE_DISABLE")
    (node,) = client.rows["$pre.mgid"][key(("$MGID", FLOOD_GROUP))]["$MULTICAST_NODE_ID"]
    assert client.rows["$pre.node"][key(("$MULTICAST_NODE_ID", node))]["$DEV_PORT"] == [128, 136]
    port = client.rows["$PORT"][key(("$DEV_PORT", 136))]
    assert (port["$SPEED"], port["$FEC"], port["$PORT_ENABLE"]) == ("BF_SPEED_100G", "BF_FEC_TYP_RS", True)
    mirror = client.rows["$mirror.cfg"][key(("$sid", 3))]
    assert (mirror["action_name"], mirror["$ucast_egress_port"]) == ("$normal", 144)
    host = client.rows[HOSTS][key(("mac", 0x0200_000A_0001))]
    assert host == {"action_name": "SwitchIngress.forward", "port": 128}
    rule = key(("dst_ip", 0x0A00_0000, 0xFF00_0000), ("length", 0, 8864), ("$MATCH_PRIORITY", 0))
    assert any(rule <= watched for watched in client.rows["pipe.SwitchIngress.watch_list"])


def test_a_groups_first_replica_is_added_last_so_that_it_leaves_first(client, set_up):
    set_up("translator")
    nodes = client.rows["$pre.mgid"][key(("$MGID", FLOOD_GROUP + 4))]["$MULTICAST_NODE_ID"]
    replicas = [client.rows["$pre.node"][key(("$MULTICAST_NODE_ID", it))]["$MULTICAST_RID"] for it in nodes]
    assert replicas == [3, 2, 1, 0]


def test_a_reporters_restart_changes_nothing_but_counters_and_keeps_the_collectors_rules(client, set_up):
    set_up("reporter").follow(RULES)
    (before,) = rows_of(client, "periods")
    role = set_up("reporter")
    assert (changes(client), cleared(client)) == ([], {"int_from_hosts", "outcomes", "reports_sent"})
    role.follow(RULES)
    assert changes(client) == [("modify", "periods")]
    assert rows_of(client, "periods") == [{**before, "round": before["round"] + 1}]


WATCHES = '[[watch]]\ndst_ip = "10.0.0.0/8"\n\n[[watch]]\nprotocol = "udp"\ndst_port = 4791\n'
REMADE = [("delete", "$PORT"), ("add", "$PORT")]


def in_order(writes):
    """Deletions that are left to the end come in any order."""
    return sorted(writes) if all(verb == "delete" for verb, _ in writes) else writes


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
        (WATCHES, "", [("delete", "ipv6_watch_list"), *2 * [("delete", "watch_list")]]),
    ],
)
def test_a_restart_writes_what_differs_and_ends_as_a_first_start_would(client, set_up, old, new, expected):
    with patch("random.getrandbits", return_value=7), patch("time.time_ns", return_value=2**60):
        set_up("reporter", (old, new))
        fresh = dict(client.rows)
        client.rows.clear()
        set_up("reporter")
    set_up("reporter", (old, new))
    assert in_order(changes(client)) == expected
    assert client.rows == fresh


@pytest.mark.parametrize("change", [[("192.0.2.21", "192.0.2.22")], 2 * [("port = 144", "port = 136")]])
def test_reports_that_go_elsewhere_are_numbered_afresh_in_a_new_epoch(client, set_up, change):
    for epoch, changed in ((7, []), (8, change)):
        with patch("random.getrandbits", return_value=epoch):
            set_up("reporter", *changed)
    assert {row["epoch"] for row in rows_of(client, "translators")} == {8}
    order = [table for _, table, _ in client.writes]
    assert max(order.index("stamps"), order.index("sequences")) < order.index("translators")


@pytest.mark.parametrize(("chip", "port"), [("tf1", 68), ("tf2", 6)])
def test_copies_return_through_the_chips_own_port_and_drops_are_deflected_in_each_pipe(
    client, set_up, chip, port
):
    client.table_dict = {f"{chip}.tm.pipe.cfg": None}
    set_up("reporter", ("number = 136", "number = 264"))
    assert client.rows["$mirror.cfg"][key(("$sid", 1))]["$ucast_egress_port"] == port
    pipes = client.rows[f"{chip}.tm.pipe.cfg"]
    assert {pipe: row["mirror_drop_dev_port"] for pipe, row in pipes.items()} == {
        1: 128 + port,
        2: 256 + port,
    }
    assert all(row.get("mirror_drop_enable", False) == (chip == "tf2") for row in pipes.values())


def test_sessions_cut_each_report_to_its_frame_and_lead_each_follower_to_its_port(client, set_up):
    set_up("reporter")

    def session(number):
        row = client.rows["$mirror.cfg"][key(("$sid", number))]
        assert row["$max_pkt_len"] % 4 == 0 and row["$direction"] == "BOTH"
        return row["$ucast_egress_port"], row["$max_pkt_len"]

    for row in rows_of(client, "translators"):
        dta_len = {0x81: 20, 0x82: 12}[row["opcode"]] + (64 << row["size_class"]) - 8
        # The tag, and Ethernet, IPv4 and UDP.
        assert (session(row["session"]), row["udp_len"]) == ((144, 2 + 42 + dta_len), 8 + dta_len)
    exits = client.rows["pipe.SwitchIngress.exit_ports"]
    followed = {
        dict(port)["port"]: session(row["session"]) for port, row in exits.items() if "session" in row
    }
    assert followed == {128: (128, 264), 144: (144, 264)}


def test_a_switch_that_turns_to_a_software_reporter_stops_filtering(client, set_up):
    set_up("reporter").follow(RULES)
    text = (ROOT / "p4/examples/reporter.toml").read_text()
    software = '[software_reporter]\naddress = "192.0.2.30"\nport = 144\nmac = "02:00:00:00:01:00"\n'
    change = (text[text.index("[[collectors]]") :], software)
    set_up("reporter", change)
    assert not any(rows_of(client, table) for table in ("periods", "pace", "congestion", "translators"))
    assert len(rows_of(client, "software_reporter")) == len(rows_of(client, "sampling")) == 1
    set_up("reporter", change)
    assert changes(client) == [] and "sequences" not in cleared(client)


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

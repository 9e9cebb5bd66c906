"""Names from an inventory file: in events, filters, answers and sinks, and across a change of the file."""

import csv
import io
import json
import signal
from urllib.parse import urlencode

import pytest
from harness import LOCAL, eventually, fetch, replay, run, run_json, settings
from packets import Flow, Hop, capture_of, drop_report, report, send

ODD = 'spine "7", \\ =1'
INVENTORY = """name,node_id,port,prefix,role,rack,tenant
leaf-1,1,,,leaf,,
"spine ""7"", \\ =1",7,,,spine,,
uplink,7,3,,,,
,,,10.0.0.0/8,,,blue
db,,,10.0.1.0/26,,a,
web,,,10.0.2.0/24,,a,
guest,,,10.0.3.0/24,,c,green
rack-b,,,10.0.9.0/24,,,
rack-b,,,2001:db8:9::/48,,,
"""
FLOWS = [Flow("10.0.1.1"), Flow("10.0.3.1", "10.0.8.8"), Flow("2001:db8::1", "2001:db8:9::1")]
NAME_FIELDS = {"node_name", "port_name", "path_names", "src_name", "dst_name", "culprit_labels"}


def hops(depth=5):
    return [Hop(1), Hop(7, 3, occupancy=depth), Hop(9)]


def traffic():
    """Two racks' hosts fill a queue: three parts from rack a, over two subnets, and one from rack c."""
    senders = [Flow(host) for host in ("10.0.1.1", "10.0.2.1", "10.0.2.2", "10.0.3.1")]
    filling = [report(senders[at % 4], hops(300 + 5 * at)) for at in range(400)]
    return [
        *(report(flow, hops()) for flow in FLOWS),
        *filling,
        report(FLOWS[0], hops()),
        drop_report(FLOWS[0], 7, 3, 0, 71),
    ]


@pytest.fixture
def file(tmp_path):
    (tmp_path / "inventory.csv").write_text(INVENTORY)
    return tmp_path / "inventory.csv"


@pytest.fixture
def named(file):
    return settings({"inventory.file": file})


@pytest.fixture
def capture(tmp_path):
    return capture_of(tmp_path / "in.pcap", traffic())


def first(events, kind, **fields):
    return next(event for event in events if event["type"] == kind and fields.items() <= event.items())


def test_events_gain_names_and_nothing_else_changes(capture, named):
    events, plain = replay(capture, *named)[0], replay(capture)[0]
    assert [{key: event[key] for key in event.keys() - NAME_FIELDS} for event in events] == plain
    path, drop = first(events, "flow_path"), first(events, "drop")
    assert (path["path_names"], path["src_name"], path["dst_name"]) == (["leaf-1", ODD, None], "db", "rack-b")
    assert (drop["node_name"], drop["port_name"]) == (ODD, "uplink")
    assert not NAME_FIELDS & first(events, "queue_occupancy", node_id=9).keys()
    table = run("flows", "--from", capture, *named).stdout
    assert f"leaf-1:1 > {ODD}:3 > 9:1  (from db to rack-b)" in table


def test_names_in_the_settings_take_precedence(capture, named):
    events, _ = replay(capture, *named, *settings({"names.nodes.1": "mine", "names.nodes.9": "more"}))
    assert first(events, "flow_path")["path_names"] == ["mine", ODD, "more"]


def test_culprits_are_grouped_by_rack_and_tenant(capture, named):
    labels = first(replay(capture, *named)[0], "congestion", reason="end")["culprit_labels"]
    shares = {(it["label"], it["value"]): it["share"] for it in labels if it["end"] == "source"}
    expected = {("rack", "a"): 0.75, ("tenant", "blue"): 0.75, ("name", "web"): 0.5}
    assert shares == pytest.approx(expected, abs=0.02)
    (answer,) = run_json("why", "--from", capture, *named)
    (incident,) = run_json("incidents", "--from", capture, *named)
    for told in (answer, incident):
        assert (told["node_name"], told["port_name"], told["culprit_labels"]) == (ODD, "uplink", labels)
    assert any(line.endswith("% from rack a") for line in answer["sentences"])
    assert "% of it from web" in incident["summary"]


@pytest.mark.parametrize("is_live", [False, True])
def test_every_filter_takes_a_name(start, capture, named, is_live):
    source = ("--from", capture, *named)
    if is_live:
        appliance = start("run", *LOCAL, "--time-unit", "ns", *named)
        send(appliance.address_of("reports"), *(report(flow, hops()) for flow in FLOWS))
        eventually(lambda: len(appliance.get("/api/v1/events", type="flow_path")["items"]) == 3, "the flows")
        assert [it["src_name"] for it in appliance.get("/api/v1/flows", src_ip="db")["items"]] == ["db"]
        status, body = fetch(f"{appliance.url}/api/v1/events?node=spine-8")
        assert status == 400 and "spine-8" in body
        # This command has no inventory of its own.
        source = ("--url", appliance.url)

    def sources(command, *filters):
        return {it["flow"]["src_ip"] for it in run_json(command, *source, *filters)} & {
            it.src_ip for it in FLOWS
        }

    for command in ("flows", "path"):
        assert sources(command, "--dst-ip", "Rack-B") >= {"10.0.1.1", "2001:db8::1"}
        assert sources(command, "--src-ip", "tenant=blue", "--node", "leaf-1") == {"10.0.1.1"}
    assert sources("flows", "--src-ip", "green") == {"10.0.3.1"}
    events = run_json("events", *source, "--node", ODD, "--egress-port", "uplink")
    assert {(it["node_id"], it["egress_port"], it["port_name"]) for it in events} == {(7, 3, "uplink")}
    assert "`rack-z`" in run("flows", *source, "--dst-ip", "rack-z", status=2).stderr
    assert "needs the node" in run("events", *source, "--egress-port", "uplink", status=2).stderr


@pytest.mark.parametrize("is_live", [False, True])
def test_top_gives_and_takes_names(start, capture, file, named, is_live):
    source = ("--from", capture, *named)
    if is_live:
        file.write_text(INVENTORY + "db-1,,,10.0.1.1,,,\n")
        counting = settings({"traffic.enabled": "true", "traffic.epoch": "2s"})
        appliance = start("run", *LOCAL, "--time-unit", "ns", *counting, *named)
        send(appliance.address_of("reports"), report(FLOWS[0], hops()))
        (epoch,) = eventually(
            lambda: [it for it in appliance.get("/api/v1/traffic/epochs")["items"] if it["packets"]],
            "an epoch",
        )
        source = ("--url", appliance.url, "--at", epoch["start"])
        key = FLOWS[0].fields() | {"src_ip": "db-1"}
        totals = appliance.get("/api/v1/traffic/flow", **key)
        assert (totals["flow"], totals["src_name"], totals["dst_name"]) == (
            FLOWS[0].fields(),
            "db-1",
            "rack-b",
        )
        status, body = fetch(f"{appliance.url}/api/v1/traffic/flow?{urlencode(key | {'src_ip': 'db'})}")
        assert status == 400 and "one address" in body
    name = "db-1" if is_live else "db"

    (hitter,) = run_json("top", *source, "--src-ip", name)
    assert (hitter["src_name"], hitter["dst_name"]) == (name, "rack-b")
    ports = run_json("top", "ports", *source, "--node", ODD, *settings({"names.ports.7:3": "mine"}))
    assert {(it["node_name"], it["port_name"]) for it in ports} == {(ODD, "mine")}
    table = run("top", *source).stdout
    assert f"(from {name} to rack-b)" in table and f"node 7 ({ODD}) port 3 (uplink)" in table


def test_a_name_for_thousands_of_prefixes_can_be_asked_of_an_appliance(start, file, named):
    file.write_text(
        "name,prefix\n" + "".join(f"many,10.{at // 128}.{at % 128 * 2 + 1}.0/24\n" for at in range(20_000))
    )
    appliance = start("run", *LOCAL, *named)
    send(appliance.address_of("reports"), report(Flow("10.0.2.1"), hops()), report(FLOWS[0], hops()))
    for command in ("flows", "path"):
        question = (command, "--url", appliance.url, "--src-ip", "many")
        (found,) = eventually(lambda question=question: run_json(*question), "the flow")
        assert found["flow"] == FLOWS[0].fields()


def test_a_changed_file_is_taken_up_and_a_broken_one_is_not(start, file, named):
    appliance = start("run", *LOCAL, *named)
    send(appliance.address_of("reports"), drop_report(FLOWS[0], 1, 3, 0, 71))

    def drops():
        return [(it["id"], it["node_name"]) for it in appliance.get("/api/v1/events", type="drop")["items"]]

    ((event, name),) = eventually(drops, "the drop")
    assert name == "leaf-1"
    file.write_text(INVENTORY.replace("leaf-1", "leaf-one"))
    eventually(lambda: drops() == [(event, "leaf-one")], "the new name")
    assert appliance.get("/api/v1/status")["names_version"] == 1
    assert 'name="leaf-one"' in fetch(f"{appliance.url}/metrics")[1]

    file.write_text(INVENTORY + "twice,1\n")
    (problem,) = eventually(lambda: appliance.get("/healthz")["problems"], "the refusal")
    assert "line 11: node 1 has the name `twice` here, but `leaf-1` on line 2" in problem
    assert drops() == [(event, "leaf-one")]
    assert "line 11" in run("config", "check", *named, status=2).stderr
    file.write_text(INVENTORY)
    appliance.popen.send_signal(signal.SIGHUP)
    eventually(
        lambda: drops() == [(event, "leaf-1")] and not appliance.get("/healthz")["problems"], "the repair"
    )


def test_the_names_can_be_listed_and_searched(start, named):
    appliance = start("run", *LOCAL, *named)
    nodes = appliance.get("/api/v1/names", include="nodes", limit=1)
    assert nodes == {
        "nodes": [{"node_id": 1, "name": "leaf-1", "labels": {"role": "leaf"}}],
        "ports": [],
        "prefixes": [],
    }
    found = appliance.get("/api/v1/names", search="10.0.1.7", unnamed="true")["prefixes"]
    assert [it["prefix"] for it in found] == ["10.0.0.0/8", "10.0.1.0/26"]
    assert [it["name"] for it in appliance.get("/api/v1/names", search="UPL")["ports"]] == ["uplink"]


def test_a_new_name_reaches_influxdb_and_kafka_and_starts_no_series(capture, file, named, influx, kafka):
    def export():
        events, _ = replay(capture, *named, *influx.flags, *kafka.flags)
        series = {
            row["key"] for row in influx.rows("SHOW SERIES") if not row["key"].startswith(("ledger", "gap"))
        }
        (point,) = influx.rows('SELECT * FROM "drop"')
        assert kafka.events("drops")[-1] == first(events, "drop")
        return series, point

    series, point = export()
    assert [point[key] for key in ("node_name", "port_name", "src_name", "dst_name")] == [
        ODD,
        "uplink",
        "db",
        "rack-b",
    ]
    assert influx.rows("SELECT path_names FROM flow_path LIMIT 1")[0]["path_names"] == f"leaf-1 > {ODD} > -"
    assert "% from rack a" in influx.rows("SELECT last(culprit_labels) FROM congestion")[0]["last"]
    assert {row["port_name"] for row in influx.rows("SELECT port_name FROM queue_statistics")} == {"uplink"}
    labels = influx.rows("SELECT last(node_label) FROM path_node, node_statistics GROUP BY node_id")
    assert {row["last"] for row in labels} == {"leaf-1 (1)", f"{ODD} (7)", "node 9"}

    file.write_text(INVENTORY.replace("uplink", "north").replace("leaf-1", "leaf-one"))
    assert export() == (series, point | {"port_name": "north"})
    assert [(it["id"], it["port_name"]) for it in kafka.events("drops")] == [
        (point["id"], it) for it in ("uplink", "north")
    ]


def rows_of(text):
    return {(row["node_id"], row["port"], row["prefix"]): row for row in csv.DictReader(io.StringIO(text))}


def test_a_starting_file_has_a_row_for_all_that_was_seen_and_keeps_what_is_known(capture, file, named):
    blank = rows_of(run("inventory", "--from", capture).stdout)
    places = {("1", ""), ("1", "1"), ("7", ""), ("7", "3"), ("9", ""), ("9", "1")}
    assert {key[:2] for key in blank if key[0]} == places
    assert {"10.0.1.0/24", "10.0.8.0/24", "2001:db8:9::/64"} < {key[2] for key in blank}

    file.write_text(INVENTORY.replace("leaf-1", "=1+1"))
    text = run("inventory", "--from", capture, *named).stdout
    rows = rows_of(text)
    assert (rows["1", "", ""]["name"], rows["7", "", ""]["role"], rows["9", "", ""]["name"]) == (
        "'=1+1",
        "spine",
        "",
    )
    assert rows.keys() - rows_of(INVENTORY).keys() == {
        ("1", "1", ""),
        ("9", "", ""),
        ("9", "1", ""),
        ("", "", "2001:db8::/64"),
    }
    before = replay(capture, *named)[0]
    file.write_text(text)
    assert replay(capture, *named)[0] == before


def test_netboxs_exports_join_into_one_file(tmp_path):
    exports = {
        "interfaces": "Name,Device,Enabled,Speed (Kbps),Port\nEthernet1/3,leaf-1,True,100000000,3\n",
        "devices": "Name,Status,Tenant,Site,Rack,Role,IP Address,Node ID\n"
        "leaf-1,Active,,AMS 1,R12,Leaf,192.0.2.1/24,101\nsflow-1,Active,,AMS 1,R13,Leaf,192.0.2.7/24,\n",
        "prefixes": 'Prefix,Status,Tenant,Description\n10.1.0.0/24,Active,"Blue, Inc.",rack-b\n',
    }
    for name, text in exports.items():
        (tmp_path / name).write_text(text, newline="\r\n")
    joined = run("inventory", "--join", *exports, cwd=tmp_path).stdout
    rows = rows_of(joined)
    assert {key: row["name"] for key, row in rows.items()} == {
        ("101", "", ""): "leaf-1",
        (str(0xC0000207), "", ""): "sflow-1",
        ("101", "3", ""): "Ethernet1/3",
        ("", "", "10.1.0.0/24"): "rack-b",
    }
    assert rows["", "", "10.1.0.0/24"]["tenant"] == "Blue, Inc."
    (tmp_path / "all").write_text(joined)
    flags = settings(
        {"inventory.file": tmp_path / "all", "detect.congestion_high": "8us", "reporter.cell_size": 1}
    )
    lines = run_json("config", "show", *flags, "--node", "leaf-1", "--egress-port", "Ethernet1/3")
    assert first(lines, "threshold", key="congestion_high")["value"] == 100_000


def test_doctor_lists_the_nodes_without_a_name(capture, named):
    def notes(*flags):
        return [
            it["text"] for it in run_json("doctor", capture, *flags) if it.get("code") == "nodes_without_name"
        ]

    assert [text.split(".")[0] for text in notes(*named)] == ["These nodes have no name: 9"]
    assert notes() == notes(*named, "--set", "names.nodes.9=last") == []


def test_the_demo_has_names_and_labels(start):
    demo = start("demo", "--http", "127.0.0.1:0")
    (flow, *_) = eventually(
        lambda: demo.get("/api/v1/flows", node="core-1", dst_ip="rack-3")["items"], "a flow"
    )
    assert flow["path_names"][2] == "core-1" and flow["dst_name"] in ("host-5", "host-6"), json.dumps(flow)
    assert demo.get("/api/v1/names", search="edge-3")["nodes"][0]["labels"] == {"pod": "2", "role": "edge"}


def test_packets_and_open_congestion_have_names(start, capture, named):
    assert "(from db to rack-b)" in run("packets", "--from", capture, *named, "--src-ip", "db").stdout
    patient = settings({"detect.congestion_silence": "1h"})
    appliance = start("run", *LOCAL, "--time-unit", "ns", *named, *patient)
    run("watch", "add", "--src-ip", "db", "--url", appliance.url)

    def stored():
        send(appliance.address_of("reports"), report(FLOWS[0], hops(5000)))
        return appliance.get("/api/v1/packets/flows")["items"]

    for item in (eventually(stored, "a packet")[0], run_json("packets", "--url", appliance.url)[0]):
        assert (item["src_name"], item["dst_name"]) == ("db", "rack-b")
    (episode,) = eventually(lambda: appliance.get("/api/v1/congestion")["items"], "the congestion")
    assert (episode["node_name"], episode["port_name"]) == (ODD, "uplink")


def test_traffic_is_exported_with_names(start, named, influx, kafka):
    counting = settings({"traffic.enabled": "true", "traffic.epoch": "2s"})
    appliance = start("run", *LOCAL, *counting, *named, *influx.flags, *kafka.flags)
    send(appliance.address_of("reports"), report(FLOWS[0], hops()))
    hitter = eventually(lambda: influx.rows("SELECT * FROM heavy_hitter"), "the flow")[0]
    (port,) = eventually(lambda: influx.rows("SELECT * FROM port_rate WHERE node_id = '7'"), "the port")
    assert (hitter["src_name"], hitter["dst_name"], port["port_name"]) == ("db", "rack-b", "uplink")
    appliance.stop()
    assert first(kafka.events("traffic"), "heavy_hitter")["src_name"] == "db"

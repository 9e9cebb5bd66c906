"""The HTTP API and the query commands, of `hopscope run` and of a capture."""

import json
import re

import pytest
from harness import LOCAL, eventually, fetch, run, run_json
from packets import Flow, Hop, capture_of, report, send

FLOWS = [Flow(f"10.{at % 3}.0.1", "10.9.9.9", 6 if at % 2 else 17, 1000 + at) for at in range(30)]
FLOWS.append(Flow("2001:db8::1", "2001:db8::2", 17, 2000, 53))
REPORTS = [report(flow, [Hop(1), Hop(10 + at % 5)]) for at, flow in enumerate(FLOWS)]
REPORTS.append(report(FLOWS[0], [Hop(1), Hop(99)]))


@pytest.fixture
def appliance(start, tmp_path):
    process = start("run", *LOCAL, "--data-dir", tmp_path / "data")
    send(process.address_of("reports"), *REPORTS)
    eventually(
        lambda: process.get("/api/v1/events", type="flow_path", reason="change")["items"], "the last report"
    )
    return process


@pytest.fixture(params=["--url", "--from"])
def source(request, tmp_path):
    if request.param == "--url":
        return "--url", request.getfixturevalue("appliance").url
    return "--from", capture_of(tmp_path / "flows.pcap", REPORTS)


def test_the_commands_answer_alike_from_an_appliance_and_from_a_capture(source):
    def ports(command, *filters):
        return [item["flow"]["src_port"] for item in run_json(command, *source, *filters)]

    assert ports("flows") == [flow.src_port for flow in reversed(FLOWS)]
    assert ports("flows", "--limit", 2) == [2000, 1029]
    assert ports("flows", "--src-ip", "10.1.0.0/16", "--protocol", "udp") == [1028, 1022, 1016, 1010, 1004]
    assert ports("flows", "--dst-ip", "2001:db8::2", "--dst-port", 53) == [2000]
    assert (
        ports("flows", "--node", 99) == ports("events", "--type", "flow_path", "--reason", "change") == [1000]
    )
    assert ports("events", "--src-port", 1007, "--since", "1h") == [1007] * 4
    assert (
        ports("events", "--since", "2200-01-01T00:00:00Z")
        == ports("flows", "--since", "2200-01-01T00:00:00Z")
        == []
    )
    assert run_json("status", *source)[0]["reports_decoded"] == len(REPORTS)

    assert re.search(r"udp 10.0.0.1:1000 > 10.9.9.9:80 +2.00 us .* 1:1 > 99:1", run("flows", *source).stdout)
    assert "1:1 > 99:1 (was 1:1 > 10:1)" in run("events", *source).stdout
    assert "The books balance." in run("status", *source).stdout


def test_the_commands_take_the_filters_of_their_routes(source):
    every = run_json("events", *source, "--since", "1h", "--reason", "new,change")

    def events(*filters):
        return run_json("events", *source, "--reason", "new", "--reason", "change", *filters)

    middle = every[len(every) // 2]["time"]
    earlier = [event for event in every if event["time"] <= middle]
    assert events("--until", middle) == earlier and events("--until", middle, "--limit", 2) == earlier[:2]
    assert events("--until", "0s") == every and events("--until", "1h") == []
    assert {event["type"] for event in events("--egress-port", 1)} >= {"queue_occupancy"}
    assert events("--egress-port", 2) == events("--queue-id", 77) == []
    assert len(run_json("flows", *source, "--type", "flow_path")) == len(FLOWS)
    assert run_json("flows", *source, "--type", "drop") == []
    assert "--until: `then` is neither" in run("events", *source, "--until", "then", status=2).stderr


def test_packets_are_told_apart_by_their_vlan(tmp_path):
    capture = capture_of(
        tmp_path / "vlans.pcap", [report(Flow(vlan=vlan), [Hop(1)]) for vlan in (None, 7, 8)]
    )

    def vlans(*filters):
        packets = run_json("packets", "--from", capture, "--dst-port", 80, *filters)
        return [packet["flow"].get("vlan") for packet in packets]

    assert (vlans(), vlans("--vlan", 7), vlans("--vlan", 0), vlans("--vni", 1)) == (
        [None, 7, 8],
        [7],
        [None],
        [],
    )


@pytest.mark.parametrize("route", ["/api/v1/events", "/api/v1/flows"])
def test_pages_join_up_to_the_whole_list(appliance, route):
    whole, items, cursor = appliance.get(route, limit=1000), [], ""
    while cursor is not None:
        page = appliance.get(route, limit=7, cursor=cursor)
        assert len(page["items"]) <= 7
        items, cursor = items + page["items"], page["next"]
    assert (items, whole["next"]) == (whole["items"], None)
    assert len(items) >= len(FLOWS)


def test_a_bad_request_is_refused_naming_the_parameter(appliance):
    for route in ("events", "flows"):
        for query in [
            "limit=1001",
            "limit=0",
            "src_ip=10.0.0",
            "dst_port=70000",
            "cursor=x",
            "since=then",
            "srcip=1",
            "type=paths",
        ]:
            status, body = fetch(f"{appliance.url}/api/v1/{route}?{query}")
            assert (status, json.loads(body)["error"].split(":")[0]) == (400, query.split("=")[0])
    assert fetch(f"{appliance.url}/api/v1/nothing")[0] == 404


def test_metrics_agree_with_the_ledger(appliance):
    text = fetch(f"{appliance.url}/metrics")[1]
    samples = dict(line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    assert samples["hopscope_reporter_reports_decoded_total"] == str(
        appliance.get("/api/v1/ledger")["reports_decoded"]
    )
    assert samples['hopscope_sender_reports_received_total{sender="127.0.0.1"}'] == str(len(REPORTS))
    assert samples['hopscope_collector_events_total{type="flow_path"}'] == str(len(REPORTS))
    assert all(f"# TYPE {name.split('{')[0]} " in text for name in samples)
    assert appliance.get("/healthz") == {"status": "ok", "problems": []}


def test_events_outlive_a_restart_and_reach_a_sink_that_was_added_late(appliance, start, tmp_path, influx):
    events = appliance.get("/api/v1/events", limit=1000)["items"]
    assert "in use" in run("run", *LOCAL, "--data-dir", tmp_path / "data", status=2).stderr
    appliance.kill()
    again = start("run", *LOCAL, "--data-dir", tmp_path / "data", *influx.flags)
    assert again.get("/api/v1/events", limit=1000)["items"] == events
    eventually(
        lambda: len(influx.rows("SELECT path FROM flow_path")) == len(REPORTS), "the paths in InfluxDB"
    )


def test_a_dead_sink_shows_in_health_and_status(start):
    process = start("run", *LOCAL, "--influx", "http://127.0.0.1:1")
    send(process.address_of("reports"), REPORTS[0])
    eventually(lambda: process.get("/healthz")["status"] == "degraded", "the warning")
    assert "influx is failing" in run("status", "--url", process.url).stderr
    assert process.stop()["sinks"]["influx"]["events_pending"] > 0


def test_a_token_guards_all_but_the_bare_health(start):
    token = {"HOPSCOPE_HTTP_TOKEN": "12345"}
    url = start("run", *LOCAL, env=token).url
    for route in ("/metrics", "/api/v1/ledger", "/api/v1/events", "/api/v1/flows"):
        assert [fetch(url + route, offered)[0] for offered in (None, "1234", "12345")] == [401, 401, 200]
    assert fetch(f"{url}/healthz")[0] == 200
    assert "http.token" in run("flows", "--url", url, status=2).stderr
    assert run_json("status", "--url", url, env=token)[0]["type"] == "ledger"


def test_asking_nobody_fails_and_says_what_to_do():
    assert "hopscope run" in run("flows", "--url", "127.0.0.1:1", status=1).stderr

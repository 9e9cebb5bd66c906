"""What the real Kafka and InfluxDB refuse, and `hopscope resend`."""

import json
import shutil
import socket
import time
import urllib.parse
import urllib.request
from collections import defaultdict

import pytest
from harness import LOCAL, PATIENCE, ROOT, eventually, replay, run, run_json, settings
from kafka_admin import create_topic
from packets import START, Flow, Hop, capture_of, report, send
from traffic import feed

LONG_TIMEOUT = ("--sink-timeout", f"{PATIENCE}s")
# All in one nanosecond, so that each point's time is its own only through the journal.
TIED = [report(Flow(src_port=port), [Hop(1), Hop(2)]) for port in range(40)]


def post(influx, route, body="", **query):
    request = urllib.request.Request(f"{influx.url}/{route}?{urllib.parse.urlencode(query)}", body.encode())
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        request, timeout=PATIENCE
    ) as reply:
        assert b"error" not in reply.read()


def spoil(influx, measurement, at=START):
    """Gives a field another type than hopscope's."""
    post(influx, "query", q=f"CREATE DATABASE {influx.database}")
    post(influx, "write", f'{measurement} value="text" {at}', db=influx.database)


def mend(influx, measurement):
    post(influx, "query", db=influx.database, q=f"DROP MEASUREMENT {measurement}")


def stored_ids(influx):
    return sorted(
        row["id"]
        for row in influx.rows("SELECT id, time_ns FROM /^(flow|hop|queue|link)_|^congestion|^drop/")
    )


def ids(events):
    return sorted(event["id"] for event in events)


def batches(data):
    return [json.loads(file.read_text()) for file in sorted((data / "refused").glob("*.json"))]


def dead_letters(data):
    return [event for batch in batches(data) for event in batch["events"]]


def by_flow(events):
    histories = defaultdict(list)
    for event in events:
        histories[str(event["flow"])].append(event["id"])
    return histories


def test_a_topic_with_a_small_limit_gets_every_event_once_and_in_order(tmp_path, kafka):
    create_topic(kafka, "flows", {"max.message.bytes": 3000})
    changing = (report(Flow(src_port=n % 30), [Hop(1, latency=10**6 * (n // 30))]) for n in range(3000))
    events, ledger = replay(capture_of(tmp_path / "a.pcap", changing), *kafka.flags, *LONG_TIMEOUT)
    assert ledger["sinks"]["kafka"]["events_delivered"] == len(events) > 3000
    assert by_flow(kafka.events("flows")) == by_flow(event for event in events if "flow" in event)


def test_kafka_refuses_only_events_that_are_too_large_alone_and_resend_delivers_them(tmp_path, kafka):
    create_topic(kafka, "flows", {"max.message.bytes": 560})
    long = [Hop(4_000_000_000 + node, 60_000 + node) for node in range(16)]
    reports = [report(Flow(src_port=n), long if n % 10 == 5 else [Hop(1)]) for n in range(40)]
    capture, data = capture_of(tmp_path / "a.pcap", reports), tmp_path / "data"
    flags = [*kafka.flags, "--data-dir", data, "--set", "kafka.properties.compression.type=none"]
    events = [
        event for event in run_json("replay", capture, *flags, *LONG_TIMEOUT, status=1) if "flow" in event
    ]
    large = [event for event in events if len(event.get("path", [])) == 16]
    assert dead_letters(data) == large != []
    assert by_flow(kafka.events("flows")) == by_flow(event for event in events if event not in large)

    assert "too large" in run("resend", *flags, status=1).stdout
    assert dead_letters(data) == large
    kafka.prefix += "-roomy"
    run("resend", *flags, "--set", f"kafka.topic_prefix={kafka.prefix}")
    assert ids(kafka.events("flows")) == ids(large) and batches(data) == []


def test_influxdb_refuses_only_the_events_at_fault_and_resend_removes_only_what_it_accepts(tmp_path, influx):
    capture, data = capture_of(tmp_path / "a.pcap", TIED, step=0), tmp_path / "data"
    flags = [*influx.flags, "--data-dir", data]
    spoil(influx, "hop_latency")
    spoil(influx, "flow_latency")
    *events, ledger = run_json("replay", capture, *flags, status=1)
    at_fault = [event for event in events if event["type"].endswith("_latency")]
    assert ids(dead_letters(data)) == ids(at_fault)
    assert ledger["sinks"]["influx"]["events_refused"] == len(at_fault)
    assert {file.stat().st_mode & 0o777 for file in (data / "refused").iterdir()} == {0o600}

    assert "influx.url is not set" in run("resend", "--data-dir", data, status=1).stdout
    mend(influx, "hop_latency")
    lines = run_json("resend", *flags, status=1)
    assert all("type conflict" in line["reason"] for line in lines if line["remaining"])
    assert [sum(line[count] for line in lines) for count in ("accepted", "remaining")] == [80, 40]
    assert {event["type"] for event in dead_letters(data)} == {"flow_latency"}
    assert {file.stat().st_mode & 0o777 for file in (data / "refused").iterdir()} == {0o600}

    mend(influx, "flow_latency")
    run("resend", *flags)
    assert stored_ids(influx) == ids(events) and batches(data) == []
    assert "Nothing is set aside" in run("resend", *flags).stdout


def test_resend_works_beside_a_running_appliance(start, tmp_path, influx):
    data = tmp_path / "data"
    appliance = start("run", *LOCAL, *influx.flags, "--data-dir", data)
    spoil(influx, "hop_latency", at="")
    feed(appliance, TIED)
    eventually(lambda: len(dead_letters(data)) == 80, "the refusal")
    mend(influx, "hop_latency")
    run("resend", *influx.flags, "--data-dir", data)
    assert influx.rows("SELECT count(value) FROM hop_latency")[0]["count"] == 80
    assert appliance.stop()["sinks"]["influx"]["events_refused"] == 80


def test_batches_of_version_1_are_resent_with_no_point_doubled_or_overwritten(tmp_path, influx, kafka):
    capture, data = capture_of(tmp_path / "a.pcap", TIED, step=0), tmp_path / "data"
    spoil(influx, "hop_latency")
    *events, _ = run_json("replay", capture, *influx.flags, status=1)
    (data / "refused").mkdir(parents=True)
    for sink in ("influx", "kafka"):
        batch = {"version": 1, "time": events[0]["time"], "sink": sink, "reason": "?", "refused": 80}
        (data / f"refused/{sink}.json").write_text(json.dumps(batch | {"events": events}))
    flags = [*influx.flags, *kafka.flags, "--data-dir", data]

    run("resend", *flags, status=1)
    assert ids(dead_letters(data)) == ids(event for event in events if event["type"] == "hop_latency")
    assert ids(kafka.events("flows")) == ids(event for event in events if "flow" in event)
    mend(influx, "hop_latency")
    run("resend", *flags)
    assert stored_ids(influx) == ids(events) and batches(data) == []


def test_files_that_the_first_release_wrote_are_resent_whole(tmp_path, influx, kafka):
    data = shutil.copytree(ROOT / "tests/compatibility/fixtures/refused-1", tmp_path / "data")
    events = {batch["sink"]: batch["events"] for batch in batches(data)}
    run("resend", *influx.flags, *kafka.flags, "--data-dir", data)
    assert stored_ids(influx) == ids(events["influx"]) != [] and batches(data) == []
    topics = ("flows", "queues", "links", "congestion", "drops")
    sent = [event for topic in topics for event in kafka.events(topic)]
    assert sorted(sent, key=events["kafka"].index) == events["kafka"] != []


@pytest.mark.parametrize(
    ("text", "words"), [('{"version": 1, "eve', "EOF"), ('{"version": 99, "events": 7}', "version 99")]
)
def test_a_file_that_cannot_be_read_is_named_and_kept(tmp_path, text, words):
    (tmp_path / "refused").mkdir()
    (tmp_path / "refused/a.json").write_text(text)
    (line,) = run_json("resend", "--data-dir", tmp_path, status=1)
    assert words in line["reason"] and (tmp_path / "refused/a.json").read_text() == text
    assert "nowhere" in run("resend", "--data-dir", tmp_path / "nowhere", status=2).stderr


def test_old_files_that_are_removed_for_room_are_counted(tmp_path, influx):
    (tmp_path / "refused").mkdir()
    with (tmp_path / "refused/1970-influx.json").open("w") as old:
        old.truncate(64 << 20)
    spoil(influx, "hop_latency")
    capture = capture_of(tmp_path / "a.pcap", TIED)
    ledger = run_json("replay", capture, *influx.flags, "--data-dir", tmp_path, status=1)[-1]
    assert ledger["sinks"]["influx"]["batches_discarded"] == 1 and len(dead_letters(tmp_path)) == 80


def test_health_names_the_files_that_were_removed_for_room(start, tmp_path, influx):
    (tmp_path / "data/refused").mkdir(parents=True)
    with (tmp_path / "data/refused/1970-influx.json").open("w") as old:
        old.truncate(64 << 20)
    spoil(influx, "hop_latency", time.time_ns())
    appliance = start("run", *LOCAL, *settings({"data_dir": tmp_path / "data"}), *influx.flags)
    assert "batches_discarded" not in str(appliance.get("/healthz"))
    send(appliance.address_of("reports"), *TIED)
    eventually(lambda: "influx batches_discarded is at 1" in str(appliance.get("/healthz")), "the warning")


def test_a_stop_delivers_the_traffic_of_the_epoch_under_way(start, influx, kafka):
    counting = settings({"traffic.enabled": "true", "traffic.epoch": "1h"})
    for reports in (TIED[:10], TIED[10:]):
        appliance = start("run", *LOCAL, *counting, *influx.flags, *kafka.flags)
        feed(appliance, reports)
        assert appliance.stop()["collector"]["epochs_unexported"] == 0
    for measurement, packets in [("traffic", 40), ("port_rate", 80)]:
        assert sum(row["packets"] for row in influx.rows(f"SELECT packets FROM {measurement}")) == packets
    assert sum(line["packets"] for line in kafka.events("traffic") if line["type"] == "traffic") == 40


def test_a_stop_sets_aside_the_traffic_that_dead_sinks_did_not_take(start, tmp_path, influx, kafka):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address, data = f"127.0.0.1:{closed.getsockname()[1]}", tmp_path / "data"
        counting = settings({"traffic.enabled": "true", "traffic.epoch": "1s", "data_dir": data})
        appliance = start("run", *LOCAL, *counting, "--influx", f"http://{address}", "--kafka", address)
        send(appliance.address_of("reports"), *TIED)

        def epochs():
            return appliance.get("/api/v1/traffic/epochs")["items"]

        eventually(lambda: sum(epoch["packets"] for epoch in epochs()) == 40, "the packets")
        counts = appliance.stop()["collector"]
    assert counts["epochs_unexported"] == 2 * counts["epochs_read"] > 0
    run("resend", *influx.flags, *kafka.flags, "--data-dir", data)
    rows = influx.rows("SELECT packets FROM traffic WHERE time < now() + 1m")
    assert sum(row["packets"] for row in rows) == 40 and len(rows) == counts["epochs_read"]
    assert sum(line["packets"] for line in kafka.events("traffic") if line["type"] == "traffic") == 40

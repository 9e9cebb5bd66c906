"""InfluxDB 2 and 3, as stand-ins."""

import json

import pytest
from harness import LOCAL, eventually, replay, run, run_json
from influx_stand_in import Influx2, Influx3
from packets import Flow, Hop, capture_of, report, send

REPORTS = [report(Flow(src_port=port), [Hop(1), Hop(2)], sequence=port) for port in range(5)]
TWO_HOURS = ("--set", "influx.retention=2h")


@pytest.fixture
def capture(tmp_path):
    return capture_of(tmp_path / "five.pcap", REPORTS)


def sink(appliance):
    return appliance.get("/api/v1/ledger")["sinks"]["influx"]


def assert_events_wait(start, server, words, mend):
    appliance = start("run", *LOCAL, *server.flags)
    send(appliance.address_of("reports"), *REPORTS)
    eventually(lambda: sink(appliance)["events_pending"] and sink(appliance)["retries"], "waiting events", 20)
    eventually(lambda: words in "".join(appliance.get("/healthz")["problems"]), f"`{words}`", 20)
    appliance.wait_for(f"WARN.*{words}")
    mend()
    eventually(lambda: sink(appliance)["events_pending"] == 0, "the delivery")
    ledger = appliance.stop()
    assert ledger["sinks"]["influx"]["events_refused"] == 0
    assert len(server.ids()) == ledger["journal"]["events_written"] > 0


@pytest.mark.parametrize(
    "limit",
    [
        "tables limit: attempted to create table but already have 2000 table(s) (limit: 2000)",
        "columns per table limit of 500 columns",
    ],
)
def test_events_wait_while_version_3_is_at_a_limit(start, limit):
    with Influx3() as server:
        faults = {"flow_path": f"Update to schema would exceed number of {limit}"}
        server.fault_of = lambda line: faults.get(line.split(",")[0])
        assert_events_wait(start, server, "would exceed number of", faults.clear)


def test_events_wait_while_version_2_deletes_a_shard(start):
    with Influx2() as server:
        server.databases["hopscope"], server.is_deleting_shard = None, True
        assert_events_wait(
            start, server, "pending deletion", lambda: setattr(server, "is_deleting_shard", False)
        )


def test_a_missing_bucket_is_named_in_health_the_log_and_doctor(start, capture):
    words = "the bucket `hopscope` "
    with Influx2() as server:
        assert_events_wait(start, server, words, lambda: server.databases.update(hopscope=None))
        assert words not in run("doctor", capture, *server.flags).stdout
        server.databases.clear()
        assert words in run("doctor", capture, *server.flags).stdout


@pytest.mark.parametrize("version", [Influx3.version, "hidden by a proxy"])
def test_one_bad_line_is_all_that_version_3_loses(capture, tmp_path, version):
    events, _ = replay(capture)
    bad = events[3]["id"]
    with Influx3() as server:
        server.version = version
        server.fault_of = lambda line: bad in line and "invalid column type for column 'value'"
        result = run("replay", capture, *server.flags, "--data-dir", tmp_path / "data", status=1)
        assert server.ids() == {event["id"] for event in events} - {bad}
    assert "refused 1 events: HTTP 400 invalid column type" in result.stderr
    (file,) = (tmp_path / "data/refused").iterdir()
    assert json.loads(file.read_text())["events"] == [events[3]]


def test_one_flush_of_version_3_takes_many_batches(tmp_path):
    hops = [Hop(node) for node in range(1, 9)]
    capture = capture_of(tmp_path / "many.pcap", (report(Flow(src_port=n), hops) for n in range(4000)))
    with Influx3() as server:
        # Four connections cannot bring this many.
        server.flush_at = 30_000
        (ledger,) = run_json("replay", capture, "--quiet", *server.flags, "--sink-timeout", "30s")
        assert len(server.ids()) == ledger["sinks"]["influx"]["events_delivered"] > 40_000


@pytest.mark.parametrize("kind", [Influx2, Influx3])
def test_the_retention_is_set_at_creation_and_a_different_one_is_named(capture, kind):
    with kind() as server:
        server.may_create = True
        assert "retention" not in run("replay", capture, *server.flags, *TWO_HOURS).stderr
        assert server.databases == {"hopscope": 7200}

        server.databases["hopscope"] = None
        words = "but `hopscope` keeps its points for ever"
        assert words in run("replay", capture, *server.flags, *TWO_HOURS).stderr
        assert words in run("doctor", capture, *server.flags, *TWO_HOURS).stdout
        assert server.databases == {"hopscope": None}


def test_a_different_retention_is_named_on_version_1_too(capture, influx):
    def log(retention):
        return run(
            "replay", capture, "--shift-to-now", *influx.flags, "--set", f"influx.retention={retention}"
        ).stderr

    assert "retention" not in log("90m")
    assert "keeps its points for" in log("3h")

"""The index: what outlasts the journal, a restart and damage, and what a backup and `--from DIR` give."""

import json
import shutil
import subprocess
import time

import pytest
from harness import LOCAL, ROOT, eventually, fetch, missing, run, run_json, settings
from packets import START, Flow, Hop, drop_report, frame, pcap, report
from past import answers, fingerprint, routes
from traffic import TIMELESS, feed, journal_of

SECOND = 10**9
FILES = settings({"watch.flows": "[{src_port = 7}]", "recorder.after": "10ms", "recorder.drop_burst": 1})
SMALL_JOURNAL = settings({"journal.max_mib": 1})
FLOWS = 300


def story():
    """A flow waits in a queue, loses a packet and takes another path."""
    flow, queued = Flow(src_port=7), Hop(2, latency=900_000, occupancy=2000)
    paths = [[Hop(1), Hop(2), Hop(3)], [Hop(1), queued, Hop(3)], [Hop(1), Hop(2), Hop(3)]]
    moved = report(flow, [Hop(1, port=2), Hop(4), Hop(3)])
    return [*(report(flow, hops) for hops in paths), drop_report(flow, 9, 1, 0, 80), moved]


def text_of(nanoseconds):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(nanoseconds // SECOND))


@pytest.fixture(scope="module")
def long_capture(tmp_path_factory):
    """The story, and then ten minutes of quiet flows, whose refreshes fill a small journal."""
    frames = [(START + at * 10**7, frame(payload)) for at, payload in enumerate(story())]
    quiet = [
        frame(report(Flow(src_port=1000 + it), [Hop(5), Hop(6 + it % 2), Hop(8)])) for it in range(FLOWS)
    ]
    frames += [(START + turn * 11 * SECOND + at, it) for turn in range(1, 55) for at, it in enumerate(quiet)]
    path = tmp_path_factory.mktemp("history") / "long.pcap"
    path.write_bytes(pcap(frames))
    run("replay", path, "--quiet", "--data-dir", path.with_name("data"), *SMALL_JOURNAL)
    return path


@pytest.fixture
def evicted(long_capture, tmp_path):
    """A data directory of that capture, whose journal has lost the story once a collector has opened it."""
    return shutil.copytree(long_capture.with_name("data"), tmp_path / "data")


def start_on(start, folder):
    appliance = start("run", *LOCAL, *SMALL_JOURNAL, "--data-dir", folder)
    eventually(lambda: not journal_of(appliance, type="drop"), "the story to leave the journal")
    return appliance


def test_history_outlasts_the_journal_and_is_the_same_however_it_is_asked(long_capture, evicted, start):
    at, appliance = text_of(START + 15 * SECOND), start_on(start, evicted)
    expected = answers("--from", long_capture, at=at)
    assert sorted(it["kind"] for it in expected["incidents"]) == ["congestion", "drops", "reroute"]
    assert len(expected["path"]) == FLOWS + 1 and routes(expected["flows"]) == routes(expected["path"])
    assert {it["latency"] for it in expected["flows"]} == {3000}
    assert answers("--url", appliance.url, at=at) == expected == answers("--from", evicted, at=at)

    links = appliance.get("/api/v1/topology", at=at)["links"]
    used = {(it["node_id"], it.get("next_node_id")): it["flows"] for it in links}
    assert used.items() >= {(1, 4): 1, (5, 6): FLOWS // 2, (8, None): FLOWS}.items() and (1, 2) not in used
    pages, cursor = [], ""
    while cursor is not None:
        page = appliance.get("/api/v1/flows", at=at, limit=120, cursor=cursor)
        pages, cursor = [*pages, *page["items"]], page["next"]
    assert pages == expected["flows"]

    (status,) = run_json("status", "--url", appliance.url)
    oldest = {it["kind"]: it.get("oldest") for it in status["storage"]["kinds"]}
    assert oldest["paths"] <= oldest["incidents"] <= oldest["drops"] < at < oldest["events"]
    # After that, the directory has a gap until the appliance began.
    stats = ("stats", "--until", text_of(START + 580 * SECOND), "--from")
    assert run_json(*stats, evicted) == run_json(*stats, long_capture) != []
    assert "The disk has" in run("status", "--from", evicted).stdout


def test_a_removed_index_is_rebuilt_as_far_as_the_journal_allows_and_says_what_it_lacks(evicted, start):
    appliance, late = start_on(start, evicted), text_of(START + 590 * SECOND)
    before = routes(appliance.get("/api/v1/paths", at=late, limit=1000)["items"])
    (evicted / "index.sqlite").unlink()
    appliance.wait_for("rebuilt from the journal")

    paths = eventually(
        lambda: not (it := appliance.get("/api/v1/paths", at=late, limit=1000))["is_partial"] and it, "it"
    )
    assert routes(paths["items"]) == before and len(before) == FLOWS
    found = appliance.get("/api/v1/incidents")
    assert (found["items"], found["is_partial"]) == ([], True)
    (gap,) = [it for it in appliance.get("/api/v1/gaps")["items"] if it["stage"] == "index"]
    assert (gap["cause"], gap["end"]) == ("damaged", journal_of(appliance)[0]["time"])
    assert appliance.get("/healthz")["status"] == "degraded" and appliance.stop()["index"]["rebuilds"] == 1


def test_an_answer_has_the_latest_events_and_a_restart_keeps_the_flows_and_the_map(start, tmp_path):
    command = ("run", *LOCAL, *TIMELESS, "--data-dir", tmp_path / "data")
    appliance = start(*command)
    for node in range(20, 30):
        feed(appliance, [drop_report(Flow(), node, 1, 0, 80)])
        eventually(
            lambda node=node: appliance.get("/api/v1/ledger")["events"] == node - 19, "the event", pause=0
        )
        assert appliance.get("/api/v1/incidents")["items"][0]["node_id"] == node
    feed(appliance, [report(Flow(), [Hop(1), Hop(2)])])
    flows = eventually(lambda: appliance.get("/api/v1/flows")["items"], "the flow")
    links = appliance.get("/api/v1/topology")["links"]
    appliance.stop()

    again = start(*command)
    assert again.get("/api/v1/flows")["items"] == flows
    assert [it | {"utilization": 20} for it in again.get("/api/v1/topology")["links"]] == links
    feed(again, [report(Flow(), [Hop(1), Hop(2)])])
    eventually(lambda: again.get("/api/v1/ledger")["collector"]["flows"], "the flow")
    assert again.get("/api/v1/topology")["links"][0]["flows"] == len(again.get("/api/v1/flows")["items"]) == 1
    again.stop()
    # Once they would have expired, the flows are gone and their links are idle.
    later = start(*command, "--set", "detect.refresh=100ms", "--set", "detect.expiry=1ms")
    assert later.get("/api/v1/flows")["items"] == []
    assert [it["flows"] for it in later.get("/api/v1/topology")["links"]] == [0, 0]


@pytest.fixture
def running(start, tmp_path):
    appliance = start("run", *LOCAL, *FILES, *TIMELESS, "--data-dir", tmp_path / "data")
    feed(appliance, story())
    eventually(lambda: len(appliance.get("/api/v1/incident-files")["items"]) == 3, "a file for each cause")
    eventually(lambda: list(tmp_path.glob("data/*/*.parquet")), "the packets to be saved")
    eventually(lambda: len(run_json("packets", "--from", tmp_path / "data")) >= 4, "all of them")
    return appliance


def everything(*source):
    listings = {name: run_json(name, *source, *TIMELESS) for name in ("events", "packets", "why")}
    names = {"incidents": "id", "incident-files": "name", "flows": "path", "path": "id"}
    return listings | {
        name: [it[key] for it in run_json(name, *source, *TIMELESS)] for name, key in names.items()
    }


def test_a_backup_of_a_running_appliance_answers_as_it_did_and_opens_as_a_data_directory(
    running, start, tmp_path
):
    data, backup = tmp_path / "data", tmp_path / "backup"
    expected = everything("--url", running.url)
    assert all(expected.values())
    run("backup", backup, "--data-dir", data)
    feed(running, [drop_report(Flow(), 11, 1, 0, 80)])
    assert everything("--from", backup) == expected
    assert [it for it in (backup, *backup.rglob("*")) if it.stat().st_mode & 0o077] == []
    assert "not empty" in run("backup", backup, "--data-dir", data, status=2).stderr
    assert "journal.sqlite" in run("backup", tmp_path / "other", "--data-dir", tmp_path, status=2).stderr

    restored = start("run", *LOCAL, *TIMELESS, "--data-dir", backup)
    assert everything("--url", restored.url) == expected
    assert restored.get("/healthz") == {"status": "ok", "problems": []}


def test_a_damaged_index_is_rebuilt_in_a_private_backup_and_an_unfinished_one_is_refused(running, tmp_path):
    data, backup = tmp_path / "data", tmp_path / "backup"
    expected = run_json("incidents", "--url", running.url)
    running.stop()
    with (data / "index.sqlite").open("r+b") as index:
        index.write(bytes(100))
    backup.mkdir(mode=0o755)
    run("backup", backup, "--data-dir", data, umask=0o022)
    assert [it["id"] for it in run_json("incidents", "--from", backup)] == [it["id"] for it in expected] != []
    assert [it for it in (backup, *backup.rglob("*")) if it.stat().st_mode & 0o077] == []

    (backup / "backup.unfinished").touch()
    assert "not finished" in run("run", *LOCAL, "--data-dir", backup, status=2).stderr


@pytest.mark.parametrize("state", ["stopped", "killed", "killed, and without the logs' indexes"])
def test_a_directory_is_asked_without_changing_a_byte(running, tmp_path, state):
    data, expected = tmp_path / "data", everything("--url", running.url)
    running.stop() if state == "stopped" else running.kill()
    for path in data.glob("*-shm") if "without" in state else ():
        path.unlink()
    before = fingerprint(data)
    assert everything("--from", data) == expected and run_json("status", "--from", data)[0]["kinds"]
    assert "not stored" in run("top", "--from", data, status=2).stderr
    assert fingerprint(data) == before


def test_a_directory_is_asked_on_a_read_only_medium(running, tmp_path):
    medium, expected = tmp_path / "medium", everything("--url", running.url)
    running.kill()
    medium.mkdir()
    if subprocess.run(
        ["mount", "--bind", "-r", tmp_path / "data", medium], capture_output=True, check=False
    ).returncode:
        missing("cannot mount, which needs root")
    try:
        assert everything("--from", medium) == expected
    finally:
        subprocess.run(["umount", medium], check=True)


def test_a_released_directory_is_indexed_in_place_or_asked_as_it_is(start, tmp_path):
    released = ROOT / "tests/compatibility/fixtures/data-0.1.0"
    data = shutil.copytree(released, tmp_path / "data")
    before, at = fingerprint(data), run_json("events", "--from", data, "--limit", 1)[0]["time"]
    expected = answers("--from", data, at=at)
    assert fingerprint(data) == before
    # As that release answered.
    (incident,), (why,) = expected["incidents"], expected["why"]
    assert (incident["kind"], incident["node_id"], incident["drops"], incident["peak"]) == (
        "congestion",
        2,
        1,
        2000,
    )
    assert (why["event"], why["victims"], len(expected["path"])) == (incident["event"], [], 2)

    # Its events are past their age, and are indexed before they are retired.
    appliance = start("run", *LOCAL, "--data-dir", data, "--set", "journal.max_age=1s")
    eventually(lambda: not journal_of(appliance), "the events to be retired")
    assert answers("--url", appliance.url, at=at) == expected
    assert appliance.get("/healthz")["status"] == "ok"


def test_a_slow_query_is_stopped_at_its_limit_with_a_clear_error(evicted, start):
    appliance = start("run", *LOCAL, "--data-dir", evicted, "--set", "http.query_timeout=1ms")
    url = f"{appliance.url}/api/v1/events?src_port=9"
    status, body = eventually(lambda: (it := fetch(url))[0] != 200 and it, "a query that takes too long")
    assert status == 503 and "stopped after 1ms, which is http.query_timeout" in json.loads(body)["error"]
    assert appliance.get("/healthz")["status"] == "ok"


def test_the_benchmark_finds_every_incident_and_path_of_days_that_the_journal_has_lost():
    _, ten_days = run_json("bench", "history", "--reports", 3000, "--rounds", 1)
    assert ten_days["incidents"] >= 10 and ten_days["events_retired"] > ten_days["events"] / 3

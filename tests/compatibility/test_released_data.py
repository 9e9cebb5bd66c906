"""A data directory that an earlier release wrote: its journal, bookmark, Parquet file and incident file."""

import json
import shutil
import sqlite3
import struct
from contextlib import closing

import pytest
from control import TRANSLATOR_HELLO, Peer
from harness import eventually, replay, run_json
from packets import send
from snapshot import FIXTURES, check, values

KEEP = ("--set", "journal.max_age=36500d")


@pytest.fixture(params=sorted(path.name for path in FIXTURES.glob("data-*")))
def data(request, roles):
    """The fixture's name. Its files are copied without their dates, by which they would be retired."""
    shutil.copytree(FIXTURES / request.param, roles.folder, copy_function=shutil.copyfile)
    return request.param


def test_all_that_was_stored_is_served(roles, data):
    collector = roles.collector(*KEEP)
    for route in ("events", "packets", "incident-files"):
        items = collector.get(f"/api/v1/{route}", **({} if route == "incident-files" else {"limit": 1000}))[
            "items"
        ]
        check(f"{data}-{route}", values("", items[::-1] if route == "events" else items))


def test_stored_gaps_and_the_last_heartbeat_are_read(roles):
    shutil.copytree(FIXTURES / "gaps-1", roles.folder)
    gaps = {gap["cause"]: gap for gap in roles.collector().get("/api/v1/gaps")["items"]}
    assert gaps["down"]["start"] == json.loads((FIXTURES / "gaps-1/heartbeat.json").read_text())["alive"]
    # The journal that the heartbeat speaks of is not among the files.
    assert (gaps["reports_lost_upstream"]["count"], gaps["damaged"]["count"]) == (7, 5)


def test_its_incident_file_replays_with_the_settings_that_it_carries(roles, data):
    (file,) = roles.folder.glob("incidents/*")
    events, ledger = replay(file)
    # The id's second half numbers the events, of which there may be more in time.
    facts = {f"{event['time']} {event['type']} {event['reason']} {event['id'][:16]}" for event in events}
    (answer,) = run_json("why", "--from", file)
    # Its one congested report names no culprit, but is counted for the flow that the release blamed.
    evidence = answer["evidence"]
    counted = [{"flow": it["flow"], "share": it["bytes"] / evidence["bytes"]} for it in evidence["flows"]]
    check(f"{data}-replay", {*facts, *values("why", counted), f"{ledger['reports_decoded']} reports"})


def test_its_bookmark_tells_the_translator_where_to_go_on_and_keeps_out_repeats(roles, data):
    with closing(sqlite3.connect(roles.folder / "journal.sqlite")) as journal:
        bookmark = json.loads(journal.execute("SELECT text FROM bookmark").fetchone()[0])
    collector = roles.collector(*KEEP)
    with Peer(collector.address_of("control")) as peer:
        assert peer.ask(TRANSLATOR_HELLO).get("earlier") == bookmark["lists"]

    def link_record(stream, ahead):
        origin = struct.pack("!HH", stream["origin"]["reporter"], stream["origin"]["epoch"])
        header = struct.pack("!BBxx4sIQ", 6, 0x42, origin, stream["stamp"] + ahead, stream["time"])
        key = struct.pack("!BxHI", 0x20, stream["list"], 900 + ahead)
        return struct.pack("!BBxB4sI", 0x82, 1, stream["list"], origin, ahead) + key + header + bytes(4)

    def links():
        events = collector.get("/api/v1/events", type="link_utilization")["items"]
        return [event["node_id"] for event in events if event["node_id"] >= 900]

    streams = bookmark["streams"]
    send(
        roles.translator().address_of("DTA"), *(link_record(it, ahead) for ahead in (0, 1) for it in streams)
    )
    eventually(lambda: links().count(901) == len(streams) == 2, "the records that are new")
    assert 900 not in links()

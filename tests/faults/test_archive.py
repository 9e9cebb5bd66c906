"""Watches and watched packets through restarts, kills and a full disk."""

import json
import os
import re
import stat
import subprocess

import pandas
import pytest
from harness import BINARY, LOCAL, environment, eventually, require_program, run, run_json, settings
from packets import Flow, Hop, capture_of, drop_report, report, send
from test_disk import disk, gaps, health  # noqa: F401
from traffic import feed

WATCH = settings({"watch.flows": "[{name = 'set', dst_port = 80}]"})
PACKET = report(Flow(), [Hop(1)])


def watch(appliance, *words, **options):
    return run("watch", *words, "--url", appliance.url, **options)


def watches(appliance):
    return {it["name"]: it["dst_port"] for it in run_json("watch", "--url", appliance.url)}


def packets(appliance):
    return appliance.get("/api/v1/packets", limit=1000)["items"]


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_added_watches_last_until_they_are_removed(start, tmp_path, end):
    command = ("run", *LOCAL, "--data-dir", tmp_path / "data")
    appliance = start(*command, *WATCH)
    for name, port in [("web", 1), ("gone", 2), ("web", 443)]:
        watch(appliance, "add", "--name", name, "--dst-port", port)
    watch(appliance, "remove", "gone")
    getattr(appliance, end)()
    appliance = start(*command)
    assert watches(appliance) == {"web": 443}
    send(appliance.address_of("reports"), report(Flow(dst_port=443), [Hop(1)]))
    eventually(lambda: packets(appliance), "a packet")


def test_a_new_reporter_follows_the_watches_of_a_collector_that_was_killed(roles):
    collector = roles.collector()
    watch(collector, "add", "--dst-port", 80)
    collector.kill()
    collector, _, reporter = roles.collector(), roles.translator(), roles.reporter()
    assert watches(collector) == {"dst_port=80": 80}
    eventually(lambda: send(reporter.address_of("reports"), PACKET) or packets(collector), "a packet")


@pytest.mark.parametrize(
    ("text", "cause"), [('{"version": 2, "watches": {}}', "version 2"), ('{"version": 1, "wat', "EOF")]
)
def test_a_file_of_watches_that_cannot_be_read_is_named_and_left_alone(start, tmp_path, text, cause):
    (tmp_path / "watches.json").write_text(text)
    appliance = start("run", *LOCAL, *WATCH, "--data-dir", tmp_path)
    assert watches(appliance) == {"set": 80} and "watches.json" in health(appliance)["problems"][0]
    assert cause in watch(appliance, "add", "--dst-port", 1, status=1).stderr
    assert (tmp_path / "watches.json").read_text() == text


def test_version_1_of_the_watches_is_read(start, tmp_path):
    stored = [{"name": "web", "dst_ip": "10.3.0.0/16", "dst_port": 443, "protocol": 6}]
    (tmp_path / "watches.json").write_text(json.dumps({"version": 1, "watches": stored}))
    assert start("run", *LOCAL, "--data-dir", tmp_path).get("/api/v1/watches")["items"] == stored


def test_a_watch_that_cannot_be_stored_is_refused_and_one_can_always_be_ended(disk, start):  # noqa: F811
    appliance = start("run", *LOCAL, "--data-dir", disk.data)
    watch(appliance, "add", "--name", "web", "--dst-port", 443)
    disk.fill()
    assert "No space left" in watch(appliance, "add", "--dst-port", 1, status=1).stderr
    assert "has ended" in watch(appliance, "remove", "web", status=1).stderr
    assert watches(appliance) == {}
    disk.free()
    watch(appliance, "remove", "web")
    appliance.kill()
    assert watches(start("run", *LOCAL, "--data-dir", disk.data)) == {}


def test_a_kill_keeps_the_packets_that_were_saved_and_leaves_a_gap_for_the_rest(start, tmp_path):
    command, spool = ("run", *LOCAL, *WATCH, "--data-dir", tmp_path), tmp_path / "spool"
    appliance = start(*command)
    feed(appliance, [PACKET] * 30)
    eventually(
        lambda: (
            len(packets(appliance)) == 30
            and not (spool / "unsaved.json").exists()
            and list(tmp_path.glob("*/*.parquet"))
        ),
        "the save",
    )
    before = packets(appliance)
    appliance.kill()
    appliance = start(*command)
    assert packets(appliance) == before and ("archive", "packets_unsaved") not in gaps(appliance)

    # The kill must come between two saves.
    def is_killed_with_packets_in_memory():
        process = start(*command) if appliance.popen.poll() is not None else appliance
        eventually(
            lambda: send(process.address_of("reports"), PACKET) or (spool / "unsaved.json").exists(),
            "the mark",
        )
        process.kill()
        return (spool / "unsaved.json").exists()

    eventually(is_killed_with_packets_in_memory, "such a kill")
    assert ("archive", "packets_unsaved") in gaps(start(*command))


def test_a_start_on_a_full_disk_finds_the_watches_and_the_saved_packets(disk, start):  # noqa: F811
    command = ("run", *LOCAL, "--data-dir", disk.data)
    appliance = start(*command)
    watch(appliance, "add", "--name", "web", "--dst-port", 80)
    address = appliance.address_of("reports")
    eventually(lambda: send(address, PACKET) or list(disk.data.glob("*/*.parquet")), "a save")
    appliance.kill()
    disk.fill()
    appliance = start(*command)
    assert watches(appliance) == {"web": 80} and packets(appliance)


def test_a_kill_just_after_a_file_was_written_repeats_no_packet(start, tmp_path):
    command = ("run", *LOCAL, *WATCH, "--data-dir", tmp_path)
    appliance = start(*command)
    feed(appliance, [PACKET] * 30)
    eventually(lambda: len(packets(appliance)) == 30, "the packets")
    appliance.stop()
    assert not list((tmp_path / "spool").iterdir())
    for file in (tmp_path / "packets").iterdir():
        (tmp_path / f"spool/{file.stem}-1.parquet").write_bytes(file.read_bytes())
    assert len(packets(start(*command))) == len(pandas.read_parquet(tmp_path / "packets")) == 30


def test_files_are_private_and_reach_the_disk_before_their_name(tmp_path):
    capture = capture_of(tmp_path / "in", [PACKET, drop_report(Flow(), 1, 1, 0, 71)])
    flags = [*WATCH, *settings({"recorder.enabled": "true", "recorder.drop_burst": 1})]
    trace = [require_program("strace"), "-ffyo", tmp_path / "calls", "-e", "trace=fsync,/^rename"]
    command = [*trace, BINARY, "replay", capture, "-q", *flags, "--data-dir", tmp_path / "data"]
    subprocess.run(command, check=True, capture_output=True, env=environment(), umask=0)
    calls = "".join(path.read_text() for path in tmp_path.glob("calls.*"))
    for folder in (tmp_path / "data/packets", tmp_path / "data/incidents"):
        (file,) = folder.iterdir()
        assert [stat.S_IMODE(os.stat(it).st_mode) for it in (folder, file)] == [0o700, 0o600]
        unfinished, file, folder = (
            re.escape(str(it)) for it in (file.with_suffix(".unfinished"), file, folder)
        )
        assert re.search(rf'fsync\(\d+<{unfinished}>.*\nrename.*"{file}".*\nfsync\(\d+<{folder}>', calls)

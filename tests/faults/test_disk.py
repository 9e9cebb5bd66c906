"""A disk that fills, and files that are damaged."""

import contextlib
import json
import os
import sqlite3
import subprocess

import pytest
from harness import LOCAL, eventually, fetch, missing, settings
from packets import Flow, Hop, drop_report, report, send
from receivers import Webhook
from roles import Roles
from traffic import feed, journal_of, wait_until_settled

# Each burst of drops leaves an incident file at once, and each report of the watched flow a packet.
FILES = settings(
    {"watch.flows": "[{src_port = 7}]", "recorder.after": "10ms", "recorder.interval": "1s"}
    | {"recorder.drop_burst": 1}
)


class Disk:
    def __init__(self, folder):
        self.data, self._ballast = folder / "data", folder / "ballast"

    def fill(self, leaving=0):
        with pytest.raises(OSError, match="No space left"):
            self._ballast.write_bytes(bytes(32 << 20))
        os.truncate(self._ballast, self._ballast.stat().st_size - leaving)

    def free(self):
        self._ballast.unlink()


@pytest.fixture
def disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", folder]
    if subprocess.run(mount, capture_output=True, check=False).returncode != 0:
        missing("cannot mount a tmpfs, which needs root")
    yield Disk(folder)
    subprocess.run(["umount", "--lazy", folder], check=True)


def drops(ports):
    return [drop_report(Flow(dst_port=port), 1, 1, 0, 71) for port in ports]


def dropped_ports(appliance):
    return [event["flow"]["dst_port"] for event in journal_of(appliance, type="drop")]


def health(appliance):
    return json.loads(fetch(f"{appliance.url}/healthz")[1])


def lasting_problems(appliance):
    return [problem for problem in health(appliance)["problems"] if "lost in the last" not in problem]


def gaps(appliance):
    return {(gap["stage"], gap["cause"]): gap.get("count") for gap in appliance.get("/api/v1/gaps")["items"]}


def test_a_full_disk_is_reported_and_counted_and_all_resumes_when_there_is_room(disk, start):
    appliance, sent = start("run", *LOCAL, *FILES, "--data-dir", disk.data), []

    def send_until(what, *counts):
        def probe():
            sent.append(len(sent))
            feed(appliance, [*drops(sent[-1:]), report(Flow(src_port=7), [Hop(1)])])
            archive = appliance.get("/api/v1/ledger").get("archive", {})
            return all(archive.get(count) for count in counts)

        eventually(probe, what, pause=0.1)

    appliance.wait_for("serving")
    disk.fill()
    send_until("files to fail", "packets_failed", "recordings_failed")
    found = health(appliance)
    assert found["status"] == "failing" and "disk is full" in found["problems"][0]
    assert sum("No space left" in problem for problem in found["problems"]) == 2
    eventually(
        lambda: {("archive", "packets_failed"), ("archive", "recordings_failed")} <= gaps(appliance).keys(),
        "gaps",
    )

    disk.free()
    send_until("files to be written", "packets_written", "recordings_written")
    eventually(lambda: not lasting_problems(appliance) and dropped_ports(appliance) == sent, "every drop")
    ledger = appliance.stop()
    assert ledger["balanced"] and ledger["journal"]["events_failed"] == 0
    assert not list(disk.data.rglob("*.unfinished"))


@pytest.mark.parametrize("last_run", ["none", "stopped", "killed"])
def test_a_start_on_a_full_disk_serves_what_is_there_and_stores_the_rest_once_it_can(disk, start, last_run):
    command, stored = ("run", *LOCAL, "--data-dir", disk.data), []
    if last_run != "none":
        appliance, stored = start(*command), [1, 2]
        feed(appliance, drops(stored))
        eventually(lambda: dropped_ports(appliance) == stored, "the commit")
        appliance.stop() if last_run == "stopped" else appliance.kill()
        (disk.data / "journal.sqlite-shm").unlink(missing_ok=True)
    disk.fill()

    appliance = start(*command)
    feed(appliance, drops([3]))
    found = health(appliance)
    assert found["status"] == "failing" and "disk is full" in found["problems"][0]
    assert dropped_ports(appliance) == stored
    disk.free()
    eventually(lambda: dropped_ports(appliance) == [*stored, 3], "the event that waited")
    assert health(appliance)["status"] == "ok"
    appliance.stop()
    assert dropped_ports(start(*command)) == [*stored, 3]


@pytest.mark.parametrize("is_full_at_start", [False, True])
def test_statistics_wait_for_room_and_outlive_a_kill(disk, start, is_full_at_start):
    def packets():
        return sum(row["packets"] for row in appliance.get("/api/v1/stats")["items"])

    command = ("run", *LOCAL, "--data-dir", disk.data)
    if is_full_at_start:
        disk.fill()
    appliance = start(*command)
    appliance.wait_for("serving")
    if not is_full_at_start:
        disk.fill()
    feed(appliance, [report(Flow(), [Hop(1)])] * 70)
    eventually(lambda: "statistics are not being stored" in str(health(appliance)), "the warning")
    assert packets() == 0
    disk.free()
    eventually(lambda: packets() == 70 and not lasting_problems(appliance), "the statistics that waited")
    appliance.kill()
    appliance = start(*command)
    assert packets() == 70


def test_essential_reports_outlive_a_collector_that_is_killed_on_a_full_disk(disk, start):
    roles = Roles(start, disk.data)
    collector, _, reporter = roles.collector(), roles.translator(), roles.reporter()
    feed(reporter, drops(range(100)))
    wait_until_settled(reporter, collector)
    disk.fill()
    feed(reporter, drops(range(100, 3000)))
    eventually(lambda: collector.get("/api/v1/ledger")["journal"]["retries"] > 2, "retries")
    collector.kill()
    disk.free()
    collector = roles.collector()
    eventually(lambda: not reporter.get("/api/v1/ledger")["delivery"]["essential_kept"], "the last receipt")
    assert dropped_ports(collector) == list(range(3000))


def test_essential_reports_outlast_a_full_disk_though_their_events_pass_the_usual_queue(disk, start):
    roles, flows = Roles(start, disk.data), 8000
    collector, _, reporter = roles.collector(), roles.translator(), roles.reporter()
    collector.wait_for("serving")
    disk.fill()
    hops = [Hop(node, latency=1000) for node in range(1, 17)]
    feed(reporter, [report(Flow(src_port=port), hops) for port in range(flows)])

    def journal():
        return collector.get("/api/v1/ledger")["journal"]

    events = flows * (len(hops) + 2)
    assert events > 131_072
    eventually(lambda: journal()["events_queued"] + journal()["events_failed"] >= events, "the events")
    disk.free()
    eventually(lambda: not reporter.get("/api/v1/ledger")["delivery"]["essential_kept"], "the last receipt")
    assert journal()["events_failed"] == 0 and journal()["events_written"] >= events


def overwrite(path, at, length=64):
    with path.open("r+b") as file:
        file.seek(at)
        file.write(b"\xa5" * length)


def test_a_damaged_log_costs_its_end_and_says_how_much(start, tmp_path):
    command = ("run", *LOCAL, "--data-dir", tmp_path / "data")
    appliance = start(*command)
    for first in range(0, 100, 10):
        feed(appliance, drops(range(first, first + 10)))
        eventually(lambda first=first: len(dropped_ports(appliance)) == first + 10, "the commit")
    heartbeat, log = (tmp_path / "data" / name for name in ("heartbeat.json", "journal.sqlite-wal"))
    eventually(lambda: json.loads(heartbeat.read_text())["journal_end"] == 100, "the heartbeat")
    appliance.kill()
    overwrite(log, log.stat().st_size * 2 // 3)

    again = start(*command)
    kept = dropped_ports(again)
    assert 0 < len(kept) < 100 and kept == list(range(len(kept)))
    assert gaps(again) == {("collector", "down"): None, ("journal", "damaged"): 100 - len(kept)}
    assert f"lacks the last {100 - len(kept)} events" in health(again)["problems"][0]


def test_a_damaged_journal_does_not_stop_a_start_that_has_no_room_for_a_copy(disk, start):
    command = ("run", *LOCAL, "--data-dir", disk.data, "--set", "recorder.enabled=false")
    appliance = start(*command)
    feed(appliance, drops(range(20_000)))
    appliance.stop()
    overwrite(disk.data / "journal.sqlite", 0)
    disk.fill(leaving=256 << 10)
    appliance = start(*command)
    feed(appliance, drops([7]))
    eventually(lambda: dropped_ports(appliance) == [7], "the new event")
    assert "cannot copy" in appliance.output and (disk.data / "journal.sqlite.damaged").exists()


@pytest.mark.parametrize("rows", [slice(0, 2), slice(4, 7), slice(9, 10)], ids=["first", "middle", "last"])
def test_events_lost_in_a_repair_leave_one_gap_over_their_time(start, tmp_path, rows):
    command, path = ("run", *LOCAL, "--data-dir", tmp_path / "data"), tmp_path / "data/journal.sqlite"
    appliance = start(*command)
    for port in range(10):
        feed(appliance, drops([port]))
        eventually(lambda port=port: len(dropped_ports(appliance)) == port + 1, "the commit")
    lost = journal_of(appliance)[rows]
    appliance.stop()
    with contextlib.closing(sqlite3.connect(path)) as journal, journal:
        damage = "UPDATE batches SET checksum = 0 WHERE end_position BETWEEN ? AND ?"
        assert journal.execute(damage, (rows.start + 1, rows.stop)).rowcount == len(lost)

    for _ in range(2):
        overwrite(path, 0)
        appliance = start(*command)
        (gap,) = [gap for gap in appliance.get("/api/v1/gaps")["items"] if gap["stage"] == "journal"]
        assert (gap["cause"], gap["count"]) == ("damaged", len(lost))
        assert gap["start"] <= lost[0]["time"] and lost[-1]["time"] <= gap["end"]
        assert appliance.stop()["journal"]["repairs"] == 1


def test_a_damaged_bookmark_is_reported_and_replaced(roles):
    collector, _, reporter = roles.collector(), roles.translator(), roles.reporter()
    feed(reporter, drops(range(10)))
    wait_until_settled(reporter, collector)
    collector.stop()
    with contextlib.closing(sqlite3.connect(roles.folder / "journal.sqlite")) as journal, journal:
        assert journal.execute("UPDATE bookmark SET text = substr(text, 1, 20)").rowcount == 1
    collector = roles.collector()
    assert "bookmark that cannot be read" in " ".join(health(collector)["problems"])
    feed(reporter, drops(range(10, 20)))
    eventually(lambda: set(dropped_ports(collector)) == set(range(20)), "every drop")


def test_a_restart_reports_each_damaged_file_and_serves_the_rest(start, tmp_path):
    data = tmp_path / "data"
    command = ("run", *LOCAL, *FILES, "--data-dir", data)
    for round_ in range(3):
        appliance = start(*command)
        feed(appliance, [*drops([round_]), report(Flow(src_port=7), [Hop(1)])])
        appliance.wait_for("recorded")
        appliance.stop()
    packets, incidents = (sorted((data / name).iterdir()) for name in ("packets", "incidents"))
    packets[0].write_bytes(packets[0].read_bytes()[:-20])
    overwrite(packets[1], 10)
    for path in (incidents[0], data / "journal.sqlite", data / "gaps.json", data / "heartbeat.json"):
        overwrite(path, 0)

    appliance = start(*command)
    assert dropped_ports(appliance) == [0, 1, 2]
    assert len(appliance.get("/api/v1/packets")["items"]) == 1
    assert len(appliance.get("/api/v1/incident-files")["items"]) == len(incidents) - 1
    journal, files = health(appliance)["problems"]
    assert "journal was damaged" in journal and f"{packets[0]}, and 2 more" in files
    ledger = appliance.stop()
    assert (ledger["journal"]["repairs"], ledger["archive"]["files_unreadable"]) == (1, 3)


def test_a_full_disk_does_not_stop_the_alert_that_says_so(start, disk):
    hook = Webhook()
    alerts = settings({"alerts.webhook": hook.url, "alerts.patience": "2s", "alerts.resolve_after": "1s"})
    appliance = start("run", *LOCAL, "--data-dir", disk.data, *alerts)
    appliance.wait_for("serving")
    disk.fill()
    send(appliance.address_of("reports"), *drops(range(50)))
    assert "disk is full" in hook.wait_for(1)[0]["incident"]["summary"]
    assert any("alerts.sqlite cannot be written" in problem for problem in health(appliance)["problems"])
    disk.free()
    assert [(it["status"], it["incident"]["kind"]) for it in hook.wait_for(2)] == [
        (status, "failing_storage") for status in ("firing", "resolved")
    ]
    hook.stop()

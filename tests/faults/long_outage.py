"""Five minutes without InfluxDB and Kafka, which first hang and then are dead. It starts its own."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import LOCAL, ROOT, Influx, Kafka, eventually, settings
from verdicts import Truth, check_found, check_nothing_is_invented, check_sinks, settled_journal

SECONDS = int(os.environ.get("OUTAGE_SECONDS", "300"))


class Servers:
    def __init__(self, script):
        url, broker = script.stdout.readline().split()
        self.influx, self.kafka = Influx(url, "outage"), Kafka(broker, "outage")
        children = Path(f"/proc/{script.pid}/task/{script.pid}/children").read_text().split()
        commands = {int(pid): Path(f"/proc/{pid}/cmdline").read_text().split("\0")[:-1] for pid in children}
        self.commands = {pid: it for pid, it in commands.items() if Path(it[0]).name in ("influxd", "java")}
        assert len(self.commands) >= 2, commands
        self.restarted = []

    def signal(self, number):
        for pid in self.commands:
            os.kill(pid, number)

    def restart(self):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.restarted = [subprocess.Popen(command, **quiet) for command in self.commands.values()]


@pytest.fixture
def servers():
    tell_and_wait = 'echo "$HOPSCOPE_TEST_INFLUX $HOPSCOPE_TEST_KAFKA"; cat'
    command = [ROOT / "scripts/services.sh", "run", "sh", "-c", tell_and_wait]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as script:
        servers = Servers(script)
        yield servers
        for server in servers.restarted:
            server.kill()
            server.wait()


def test_both_sinks_catch_up(servers, start, tmp_path):
    load = settings({"detect.refresh": "2s", "detect.expiry": "1h"})
    appliance = start("run", *LOCAL, *load, *servers.influx.flags, *servers.kafka.flags)
    host, port = appliance.address_of("reports")
    truth = Truth(tmp_path / "truth.jsonl")
    fabric = start("fabric", "--send", f"{host}:{port}", "--truth", truth.path)

    def of_sinks(count):
        return [sink.get(count) for sink in appliance.get("/api/v1/ledger")["sinks"].values()]

    eventually(lambda: min(of_sinks("events_delivered")) > 10_000, "deliveries")
    for number in (signal.SIGSTOP, signal.SIGKILL):
        servers.signal(number)
        time.sleep(SECONDS / 2)
        eventually(lambda: all(of_sinks("error")), "both errors")
        assert appliance.get("/healthz")["status"] == "degraded"
    backlog, began = of_sinks("events_pending"), time.monotonic()
    owed = [sum(pair) for pair in zip(of_sinks("events_delivered"), backlog, strict=True)]
    servers.restart()
    eventually(lambda: min(of_sinks("events_delivered")) >= max(owed), "both to catch up", patience=300)
    took, finished = time.monotonic() - began, truth.incidents()
    fabric.popen.terminate()
    fabric.popen.wait()
    time.sleep(3)

    journal = settled_journal(appliance)
    repeats = check_sinks(journal, servers.influx, servers.kafka)
    check_nothing_is_invented(journal, truth.incidents())
    check_found(journal, finished)
    assert appliance.get("/healthz")["status"] == "ok"
    print(
        f"\n{SECONDS} s without sinks left {backlog} events waiting, delivered {took:.0f} s after the servers were "
        f"started; {len(journal)} events, {repeats} repeated in Kafka; {len(finished)} incidents found"
    )

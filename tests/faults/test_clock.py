"""Steps of the wall clock, which libfaketime makes for the processes under test alone."""

import functools
import time
from pathlib import Path

import pytest
from harness import LOCAL, eventually, missing, settings
from packets import Flow, Hop, drop_report, report
from roles import Roles
from traffic import feed, journal_of
from verdicts import check_influx, settled_journal

DAY = 86_400
# A step is far longer than any of these, and the test far shorter.
TIMING = settings({"detect.refresh": "10m", "recorder.after": "10ms", "recorder.drop_burst": 1})


class Clock:
    def __init__(self, file):
        library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
        self._file = file
        self.env = {
            "LD_PRELOAD": str(library or missing("libfaketime is not installed")),
            "FAKETIME_TIMESTAMP_FILE": str(file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "NO_FAKE_STAT": "1",
        }
        self.set(0)

    def set(self, offset):
        self._file.with_suffix(".new").write_text(f"{offset:+d}\n")
        self._file.with_suffix(".new").replace(self._file)


@pytest.mark.parametrize("arrangement", ["run", "roles"])
def test_a_step_expires_nothing_wipes_nothing_and_overwrites_no_point(arrangement, start, influx, tmp_path):
    clock = Clock(tmp_path / "clock")
    start = functools.partial(start, env=clock.env)
    if arrangement == "run":
        appliance = intake = start("run", *LOCAL, *TIMING, *influx.flags)
    else:
        roles = Roles(start, tmp_path / "data")
        appliance, _, intake = (
            roles.collector(*TIMING, *influx.flags),
            roles.translator(),
            roles.reporter(*TIMING),
        )

    def send_round(number):
        """Each flow's latency moves, and the first ten flows alone are heard again."""
        hop = Hop(1, latency=1000 + 10**6 * number)
        flows = [Flow(src_port=port) for port in range(10 if number else 50)]
        feed(intake, [drop_report(Flow(), 1, 1, 0, 71), *(report(flow, [hop]) for flow in flows)])
        eventually(
            lambda: (
                len(journal_of(appliance, type="hop_latency", reason="change")) == 10 * number
                and appliance.get("/api/v1/ledger").get("archive", {}).get("recordings_written", 0) > number
            ),
            f"the events and the incident file of round {number}",
        )

    send_round(0)
    for number, offset in enumerate((30 * DAY, -30 * DAY), start=1):
        clock.set(offset)
        eventually(lambda n=number: appliance.output.count("the clock was stepped") == n, "the warning")
        send_round(number)
        # Long enough for expiry and retention to do their harm.
        time.sleep(2.5)

    ledger = appliance.get("/api/v1/ledger")
    assert (ledger["collector"]["flows"], journal_of(appliance, reason="expired")) == (50, [])
    assert (ledger["journal"]["events_retired"], ledger["archive"]["files_retired"]) == (0, 0)
    assert [gap["cause"] for gap in appliance.get("/api/v1/gaps")["items"]].count("clock_step") == 2
    journal = settled_journal(appliance)
    assert len({event["time"][:7] for event in journal}) >= 2, "events do not follow the clock"
    check_influx(journal, influx)


@pytest.mark.parametrize("when", ["running", "stopped"])
def test_a_restart_after_a_step_forward_wipes_nothing(when, start, tmp_path):
    clock, data = Clock(tmp_path / "clock"), tmp_path / "data"
    start = functools.partial(start, "run", *LOCAL, *TIMING, "--data-dir", data, env=clock.env)
    appliance = start()
    feed(appliance, [drop_report(Flow(), 1, 1, 0, 71)])
    appliance.wait_for("recorded")
    if when == "running":
        clock.set(1000 * DAY)
        appliance.wait_for("the clock was stepped")
    appliance.stop()
    clock.set(1000 * DAY)

    for _ in range(2):
        appliance = start()
        appliance.wait_for("serving")
        # Long enough for retention to do its harm.
        time.sleep(1.5)
        assert len(journal_of(appliance, type="drop")) == 1
        assert len(appliance.get("/api/v1/incident-files")["items"]) == 1
        appliance.stop()

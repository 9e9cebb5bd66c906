"""The periods of incomplete telemetry."""

import signal
import socket
import time

import pytest
from harness import LOCAL, eventually, nanoseconds, run_json, settings
from packets import Flow, Hop, drop_report, report, send
from traffic import feed, journal_of, wait_until_settled


def gaps(appliance, **parameters):
    return appliance.get("/api/v1/gaps", **parameters)["items"]


def counts(appliance, stage):
    return [(gap["cause"], gap.get("count")) for gap in gaps(appliance) if gap["stage"] == stage]


def numbered(*sequence):
    return [report(Flow(), [Hop(1)], sequence=number) for number in sequence]


def test_a_loss_is_dated_counted_and_remembered_with_the_time_that_the_process_was_down(start, tmp_path):
    command = ("run", *LOCAL, "--data-dir", tmp_path / "data")
    appliance = start(*command)
    feed(appliance, numbered(1, 2))
    before = appliance.get("/api/v1/status")["time"]
    assert gaps(appliance) == []
    feed(appliance, numbered(10))
    (loss,) = eventually(lambda: gaps(appliance), "the gap")
    assert (loss["stage"], loss["cause"], loss["count"]) == ("reporter", "reports_lost_upstream", 7)
    assert loss["start"] < loss["end"] and before < loss["end"]
    appliance.kill()

    again = start(*command)
    down, remembered = gaps(again)
    assert [again.get("/api/v1/gaps", limit=it)["is_partial"] for it in (1, 2)] == [True, False]
    assert (remembered, down["stage"], down["cause"]) == (loss, "collector", "down")
    assert loss["end"] <= down["start"] < down["end"] <= again.get("/api/v1/status")["time"]
    assert (gaps(again, since=down["end"]), gaps(again, until=loss["start"])) == ([down], [loss])


def test_absent_roles_are_gaps_and_their_old_losses_are_not_new_to_a_restarted_collector(roles):
    collector, translator, reporter = roles.collector(), roles.translator(), roles.reporter()
    feed(reporter, numbered(1))
    wait_until_settled(reporter, collector)
    feed(reporter, numbered(5))
    eventually(lambda: counts(collector, "reporter") == [("reports_lost_upstream", 3)], "the loss")
    collector.kill()

    collector = roles.collector()
    wait_until_settled(reporter, collector)
    killed = collector.get("/api/v1/status")["time"]
    translator.kill()
    reporter.kill()
    eventually(
        lambda: (
            {("reporter", "disconnected"), ("translator", "disconnected")}
            <= {(gap["stage"], gap["cause"]) for gap in gaps(collector, since=killed)}
        ),
        "both absences",
    )
    assert counts(collector, "reporter") == [("disconnected", None), ("reports_lost_upstream", 3)]


def test_the_gap_of_one_reporter_among_several_lasts_until_it_is_replaced(roles):
    collector, _, _ = roles.collector(), roles.translator(), roles.reporter()
    second = roles.reporter("--listen", "127.0.0.1:0")
    # The collector expects a reporter that has stayed for eight seconds.
    time.sleep(10)
    second.kill()
    later = time.time_ns() + 4 * 10**9

    def absences(**period):
        return [gap for gap in gaps(collector, **period) if gap["stage"] == "reporter"]

    eventually(lambda: any(nanoseconds(gap["end"]) > later for gap in absences()), "the gap to go on")
    roles.reporter("--listen", "127.0.0.1:0")
    eventually(lambda: not absences(since="3s"), "its end")


@pytest.mark.parametrize("command", ["run", "reporter"])
def test_a_process_that_was_held_up_is_degraded_and_its_gaps_cover_the_blind_period(start, roles, command):
    if command == "run":
        collector = held = start("run", *LOCAL)
    else:
        collector, _, held = roles.collector(), roles.translator(), roles.reporter()
    feed(held, numbered(0))
    eventually(lambda: collector.get("/api/v1/ledger")["reports_received"], "the first counts")
    address, stopped = held.address_of("reports"), time.time_ns()
    held.popen.send_signal(signal.SIGSTOP)
    # More than any socket buffer holds.
    for _ in range(40):
        send(address, *[numbered(1)[0] + bytes(60_000)] * 100)
    time.sleep(4)
    held.popen.send_signal(signal.SIGCONT)
    resumed = time.time_ns()

    def blind_periods():
        send(address, *numbered(5000))
        found = {gap["cause"]: gap for gap in gaps(collector)[::-1]}
        return [found.get(cause) for cause in ("datagrams_dropped", "reports_lost_upstream")]

    eventually(lambda: all(blind_periods()), "both gaps")
    for gap in blind_periods():
        assert nanoseconds(gap["start"]) < stopped + 10**8 and resumed < nanoseconds(gap["end"])
    for process in (collector, held):
        eventually(lambda process=process: process.get("/healthz")["status"] == "degraded", "the warning", 20)
        assert "reporter datagrams_dropped" in process.get("/healthz")["problems"][-1]


def test_the_glossary_names_the_losses_that_make_gaps(start):
    appliance = start("run", *LOCAL)
    losses = appliance.get("/api/v1/glossary")["losses"]
    feed(appliance, [b"junk"])
    (gap,) = eventually(lambda: gaps(appliance), "the gap")
    assert gap["cause"] in losses[gap["stage"]] and "reports_reordered" not in losses["reporter"]


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_flow_that_a_restart_kept_from_expiring_has_no_path_afterwards(start, tmp_path, ending):
    expiry = settings({"detect.refresh": "1s", "detect.expiry": "3s"})
    command = ("run", *LOCAL, *expiry, "--data-dir", tmp_path / "data")
    appliance = start(*command)
    feed(appliance, numbered(1))
    (new,) = eventually(lambda: journal_of(appliance, type="flow_path"), "the path")
    getattr(appliance, ending)()
    again = start(*command)

    def paths_after(seconds):
        at = time.strftime("%FT%TZ", time.gmtime(nanoseconds(new["time"]) // 10**9 + seconds))
        by_route = again.get("/api/v1/paths", at=at)["items"]
        assert run_json("path", "--at", at, "--url", again.url) == by_route
        return by_route

    assert (paths_after(1), paths_after(60)) == ([new], [])


def test_an_episode_that_a_kill_left_open_is_ended_however_many_came_after_it(start, tmp_path):
    command = ("run", *LOCAL, "--data-dir", tmp_path / "data", "--set", "detect.congestion_silence=1h")
    appliance = start(*command, "--set", "recorder.enabled=false")
    feed(appliance, [report(Flow(), [Hop(9, occupancy=5000)])])
    feed(appliance, [report(Flow(), [Hop(1, occupancy=depth)]) for depth in (5000, 0)] * 5100)
    eventually(lambda: len(journal_of(appliance, type="congestion")) > 10_200, "the episodes", pause=0.5)
    appliance.kill()
    again = start(*command)
    eventually(
        lambda: (
            [event["reason"] for event in journal_of(again, type="congestion", node=9)] == ["start", "end"]
        ),
        "its end",
        20,
    )


def test_a_sinks_gap_covers_the_events_that_it_missed_and_not_the_time_of_their_retirement(start):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        sink = ("--influx", f"http://127.0.0.1:{silent.getsockname()[1]}")
        appliance = start(
            "run", *LOCAL, *sink, "--set", "journal.max_age=5s", "--set", "influx.connections=1"
        )
        feed(appliance, [drop_report(Flow(), 1, 1, 0, 71)])
        time.sleep(1)
        feed(appliance, [drop_report(Flow(), 2, 1, 0, 71)])
        (missed,) = eventually(lambda: journal_of(appliance, node=2), "the event")
        (gap,) = eventually(lambda: [it for it in gaps(appliance) if it["stage"] == "influx"], "the gap")
        assert gap["start"] <= missed["time"] and gap["cause"] == "events_missed"

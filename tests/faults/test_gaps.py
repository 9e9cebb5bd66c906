"""The periods of incomplete telemetry."""

from harness import LOCAL, eventually
from packets import Flow, Hop, report
from traffic import feed, wait_until_settled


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

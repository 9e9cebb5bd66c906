"""kill -9 at seeded random moments, under the fabric's load. `make test-faults` raises FAULT_KILLS."""

import json
import os
import random
import time
from http.client import HTTPException

import pytest
from harness import eventually, fetch, settings
from packets import Flow, Hop, report
from past import answers, journal_alone, routes
from traffic import feed, journal_of
from verdicts import Truth, check_found, check_nothing_is_invented, check_sinks, settled_journal

KILLS = int(os.environ.get("FAULT_KILLS", "6"))
SEED = int(os.environ.get("FAULT_SEED", "1"))
# Frequent refreshes keep the journal and the sinks busy, and with no expiry the events end with the reports.
LOAD = settings({"detect.refresh": "2s", "detect.expiry": "1h"})


def newest_ids(url):
    """Empty while nobody answers."""
    try:
        status, body = fetch(f"{url}/api/v1/events?limit=100")
    except (OSError, HTTPException):
        return set()
    assert status == 200, body
    return {event["id"] for event in json.loads(body)["items"]}


def check_index(appliance, journal, journal_alone, chance):
    """The index that lived through the kills says what one says that is built from the journal in one go."""
    for moment in range(3):
        at, questions = chance.choice(journal)["time"], ("path",) if moment else ("path", "incidents")
        kept, built = (
            answers(*source, *LOAD, at=at, questions=questions)
            for source in (("--url", appliance.url), ("--from", journal_alone))
        )
        assert routes(kept["path"]) == routes(built["path"]) != {}
        if not moment:
            incidents = kept["incidents"]
            # Statistics are not in the journal, and one that has just ended may yet grow.
            kept, built = (
                [it | {"duration": None} for it in found if it["kind"] not in ("imbalance", "straggler")]
                for found in (incidents, built["incidents"])
            )
            assert kept == built and len({it["id"] for it in incidents}) == len(incidents)
            assert sum(it["drops"] for it in incidents) == sum(event["type"] == "drop" for event in journal)
    index = appliance.get("/api/v1/ledger")["index"]
    assert (index["events_missed"], index["rebuilds"]) == (0, 0)
    assert "index" not in {gap["stage"] for gap in appliance.get("/api/v1/gaps")["items"]}


@pytest.mark.parametrize("victims", ["reporter translator collector", "translator collector", "run"])
def test_kills_lose_nothing_journalled_and_invent_nothing(victims, roles, start, influx, kafka, tmp_path):
    with_journal = "run" if victims == "run" else "collector"
    http, chance = f"{roles.collector_host}:7470", random.Random(f"{SEED} {victims}")
    storage = ("--http", http, "--data-dir", roles.folder, *influx.flags, *kafka.flags)

    def launch(role):
        return start(role, *roles.flags, *LOAD, *(storage if role == with_journal else ()))

    intake = "run" if victims == "run" else "reporter"
    processes = {role: launch(role) for role in dict.fromkeys([intake, *victims.split()])}

    def await_readiness():
        for role, process in processes.items():
            process.wait_for("serving" if role == with_journal else "INFO connected")

    await_readiness()
    host, port = processes[intake].address_of("reports")
    truth = Truth(tmp_path / "truth.jsonl")
    fabric = start(
        "fabric", "--send", f"{host}:{port}", "--truth", truth.path, "--set", f"fabric.seed={SEED}"
    )
    seen = eventually(lambda: newest_ids(f"http://{http}"), "the first events")

    # Nothing waits for a role to be ready, so some kills land while it starts.
    order = [victims.split()[kill % len(victims.split())] for kill in range(KILLS)]
    for role in chance.sample(order, KILLS):
        time.sleep(chance.expovariate(1 / 0.8))
        seen |= newest_ids(f"http://{http}")
        time.sleep(chance.uniform(0, 0.03))
        assert processes[role].popen.poll() is None, processes[role].output
        processes[role].kill()
        time.sleep(chance.uniform(0, 0.3))
        processes[role] = launch(role)

    await_readiness()
    # The incident under way may have lost reports. The one after it must be whole.
    first_calm = len(truth.incidents()) + 1
    eventually(lambda: len(truth.incidents()) > first_calm, "an incident after the kills")
    finished = truth.incidents()
    fabric.popen.terminate()
    fabric.popen.wait()
    if with_journal == "collector":
        eventually(
            lambda: processes["reporter"].get("/api/v1/ledger")["delivery"]["essential_kept"] == 0, "receipts"
        )
    ledgers = [process.stop() for process in processes.values()]
    # With no reports, a new process adds no event while the sinks are compared.
    last = launch(with_journal)
    journal = settled_journal(last)
    check_index(last, journal, journal_alone(roles.folder, tmp_path / "journal-alone"), chance)

    assert all(ledger["balanced"] for ledger in ledgers)
    assert len(seen - {event["id"] for event in journal}) == 0, "events have left the journal"
    repeats = check_sinks(journal, influx, kafka)
    check_nothing_is_invented(journal, truth.incidents())
    # A reporter that lives keeps every essential report for the others.
    whole = finished[first_calm:] if intake in victims else finished
    check_found(journal, whole)
    print(
        f"\n{KILLS} kills of {victims}: {len(journal)} events, {len(seen)} of them seen before a kill, "
        f"{repeats} repeated in Kafka; {len(whole)} of {len(finished)} incidents had to be found whole"
    )


def test_each_collector_that_relearns_a_quiet_flow_gives_its_event_another_id(roles):
    timing = settings({"detect.refresh": "1s", "detect.expiry": "1h"})
    collector, _, reporter = roles.collector(*timing), roles.translator(), roles.reporter()
    feed(reporter, [report(Flow(), [Hop(1)])])
    for runs in (1, 2, 3):
        eventually(
            lambda it=collector, runs=runs: len(journal_of(it, type="flow_path", reason="new")) >= runs,
            "the path",
        )
        collector.kill()
        collector = roles.collector(*timing)
    ids = [event["id"] for event in journal_of(collector)]
    assert len(set(ids)) == len(ids)

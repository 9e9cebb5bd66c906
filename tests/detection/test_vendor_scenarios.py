"""The simulator's incidents, from switches that send IFA, Mirror-on-Drop or sFlow."""

import json
import re

import pytest
from harness import replay, run, run_json
from vendors import node_of


def simulate(folder, name, *flags):
    capture, truth = folder / f"{name}.pcap", folder / f"{name}.jsonl"
    run("fabric", "--format", name, "--write", capture, "--truth", truth, *flags)
    return capture, [json.loads(line) for line in truth.read_text().splitlines()]


def test_ifa_finds_the_incidents_that_int_finds(tmp_path):
    def incidents(name):
        capture, _ = simulate(tmp_path, name, "--duration", "11s")
        keys = ("kind", "node_id", "egress_port", "far_end", "peak", "drops", "flow_count", "path_changes")
        found = run_json("incidents", "--from", capture)
        return [
            [it.get(key) for key in keys] + [[who["flow"] for who in it.get("culprits", [])]] for it in found
        ]

    by_int = incidents("int")
    assert {"congestion", "reroute"} <= {incident[0] for incident in by_int}
    assert incidents("ifa") == by_int


@pytest.mark.parametrize(("scenario", "duration"), [("fat-tree", "1s"), ("ai", "50ms")])
def test_the_fast_path_of_ifa_gives_what_the_full_parser_gives(tmp_path, scenario, duration):
    capture, _ = simulate(tmp_path, "ifa", "--scenario", scenario, "--duration", duration)
    # The setting means nothing to IFA, but its short cut does not allow it.
    fast, full = (replay(capture, *flags)[0] for flags in ([], ["--set", "reporter.clock_bits=64"]))
    assert (
        sorted(json.dumps(it | {"id": 0}) for it in fast)
        == sorted(json.dumps(it | {"id": 0}) for it in full)
        != []
    )


def test_mirror_on_drop_alone_tells_of_every_drop(tmp_path):
    capture, truth = simulate(tmp_path, "mirror-on-drop", "--duration", "6s")
    assert len(run_json("decode", capture)) == sum(incident["drops"] for incident in truth) > 0


def test_sflow_at_one_in_a_thousand_finds_the_queue_and_its_top_flow(tmp_path):
    capture, (truth,) = simulate(
        tmp_path, "sflow", "--scenario", "heavy-hitter", "--sampling", 1000, "--duration", "9s"
    )
    (incident,), (answer,) = (run_json(command, "--from", capture) for command in ("incidents", "why"))
    place = (
        node_of("10.255.{}.{}".format(*divmod(truth["node_id"], 100))),
        truth["egress_port"],
        truth["queue_id"],
    )
    for found in (incident, answer):
        assert (found["node_id"], found["egress_port"], found["queue_id"]) == place
        assert [culprit["flow"] for culprit in found["culprits"]] == [truth["culprits"][0]["flow"]]
    assert (incident["kind"], incident["drop_reason"]) == ("congestion", "no_buffer_space")

    def is_from_full_queue(line):
        hop = line["hops"][0]
        return (hop["node_id"], hop.get("egress_port"), hop.get("queue_id")) == place and hop.get(
            "queue_occupancy", 0
        ) >= 80_000

    samples = sum(map(is_from_full_queue, run_json("decode", capture)))
    said = re.search(r"rests on (\d+) samples at one packet in 1000", run("why", "--from", capture).stdout)
    assert 50 < samples <= int(said[1]) == answer["evidence"]["reports"] <= samples + 3

"""The simulator's scenarios, and hopscope's incidents scored against what they staged."""

import json
import subprocess
from collections import Counter

import pytest
from harness import require_program, run, run_json
from packets import pcap
from scapy.utils import RawPcapReader

HEALTHY = ["spray", "spray-64", "flowlets", "short-flows", "all-reduce", "all-to-all"]
STAGED = ["dead-link", "incast", "standing-queue", "wandering-queue", "imbalance", "slow-host", "slow-link"]
FAULTS = ["misdated", "repeats", "unmatched"]


def scores(*arguments):
    """With every report and with one in 100, and what the command says of each fault."""
    row, *remarks = run_json("bench", "detection", *arguments, "--seeds", 2001, "--explain")
    return row["full"], row["sampled"], [remark["remark"] for remark in remarks]


@pytest.mark.parametrize("scenario", HEALTHY)
def test_a_healthy_scenario_has_no_incident(scenario):
    full, sampled, remarks = scores(scenario, "--healthy", "5s")
    assert remarks == []
    assert 80 < full["reports"] / sampled["reports"] < 125


@pytest.mark.parametrize("scenario", STAGED)
def test_each_staged_cause_is_one_incident(scenario):
    full, sampled, remarks = scores(scenario)
    assert full["found"] == full["staged"] > 0, remarks
    assert [full[fault] for fault in FAULTS] == [0, 0, 0] and sampled["unmatched"] == 0, remarks


def test_each_of_the_fat_trees_causes_is_one_incident_round_after_round():
    (row,) = run_json("bench", "detection", "fat-tree", "--duration", "30s", "--unsampled", "--explain")
    assert row["full"]["found"] == row["full"]["staged"] >= 8 and row["sampled"] is None


def test_a_slow_switch_that_recovers_in_its_first_slow_statistics_is_dated_from_before_them():
    flags = ("--seeds", 36, "--duration", "103s", "--unsampled", "--explain")
    (row,) = run_json("bench", "detection", "fat-tree", *flags)
    assert row["full"]["found"] == row["full"]["staged"] > 20


def test_the_score_counts_what_wrong_thresholds_miss_and_invent():
    blind, _, remarks = scores("incast", "--set", "detect.congestion_high=100000")
    assert (blind["staged"], blind["found"]) == (1, 0) and remarks[0].startswith("missed Incast at node")
    jumpy, _, _ = scores("spray", "--healthy", "1s", "--set", "detect.congestion_high=10")
    assert jumpy["unmatched"] > 0


def test_wireshark_finds_in_the_reported_frames_what_the_truth_says(tmp_path):
    capture, truth, traffic = (tmp_path / name for name in ("incast.pcap", "truth.jsonl", "traffic.jsonl"))
    files = ["--write", capture, "--truth", truth, "--traffic-truth", traffic]
    run("fabric", "--scenario", "incast", "--postcards", "--duration", "5s", *files)
    (incast,) = map(json.loads, truth.read_text().splitlines())
    flows = [json.loads(line) for line in traffic.read_text().splitlines()]
    with RawPcapReader(str(capture)) as reader:
        reports = [frame[42:] for frame, _ in reader]
    # Postcards from a port toward a host, and pauses, of the frames that are not data.
    frames = [report[4 * (report[0] & 15) :] for report in reports if report[7] < 200 and report[19] <= 10]
    frames = [frame for frame in frames if frame[42] > 0x08]
    frames += [report[20:] for report in reports if report[32:34] == b"\x88\x08"]
    (tmp_path / "frames.pcap").write_bytes(pcap((0, frame) for frame in frames))

    fields = ["infiniband.bth.opcode", "infiniband.aeth.syndrome", "macc.cbfc.pause_time.c3"]
    command = [require_program("tshark"), "-r", tmp_path / "frames.pcap", "-Tfields"]
    rows = subprocess.check_output([*command, *(f"-e{field}" for field in fields)], text=True)
    seen = Counter(tuple(row.split("\t")) for row in rows.splitlines())
    assert seen["129", "", ""] == sum(flow["cnps"] for flow in flows) > 0
    assert seen["17", "96", ""] == sum(flow["naks"] for flow in flows) > 0
    assert seen["", "", "65535"] == sum(port["pauses"] for port in incast["paused"]) > 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["fabric", "--write", "x.pcap", "--scenario", "mesh"], "dead-link"),
        (["fabric", "--write", "x.pcap", "--sampling", "0"], "from 1 to"),
        (["fabric", "--write", "x.pcap", "--traffic-truth", "x.jsonl"], "other than fat-tree"),
        (["bench", "detection", "mesh"], "dead-link"),
        (["bench", "detection", "--seeds", "5-1"], "such as 1-50"),
    ],
)
def test_a_wrong_argument_is_refused_with_what_would_do(tmp_path, arguments, words):
    assert words in run(*arguments, status=2, cwd=tmp_path).stderr
    assert list(tmp_path.iterdir()) == []

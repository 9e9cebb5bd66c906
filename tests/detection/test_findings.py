"""Imbalance and stragglers in a capture of 20 s."""

import random

from harness import nanoseconds, run_json
from packets import START, Flow, Hop, capture_of, report

SECOND, REPORTS = 10**9, 8000


def incidents(tmp_path, spine_of, latency_of=lambda second, leaf, host: 1000):
    """Leaf 1 sends 400 flows over four spines, to three hosts on each of two leaves. One leaf is a hop farther."""
    chance, payloads = random.Random(1), []
    for at in range(REPORTS):
        number = chance.randrange(400)
        leaf, host, spine = 2 + number % 2, 1 + number % 3, 10 + spine_of(number)
        last = Hop(leaf, port=host, latency=latency_of(20 * at / REPORTS, leaf, host))
        hops = [Hop(1, port=spine), Hop(spine, port=leaf), *[Hop(20, port=leaf)] * (leaf == 3), last]
        payloads.append(report(Flow(dst_ip=f"10.{leaf}.0.{host}", src_port=number), hops))
    return run_json("incidents", "--from", capture_of(tmp_path / "in.pcap", payloads, 20 * SECOND // REPORTS))


def evenly(number):
    return random.Random(number).randrange(4)


def test_ecmp_over_paths_of_unequal_length_is_no_incident(tmp_path):
    assert incidents(tmp_path, evenly) == []


def test_a_skewed_hash_is_one_imbalance(tmp_path):
    (found,) = incidents(tmp_path, lambda number: 2 if number % 5 < 2 else evenly(number))
    assert (found["kind"], found["node_id"], found["egress_port"]) == ("imbalance", 1, 12)


def test_a_slow_host_is_one_straggler_with_its_address_and_time(tmp_path):
    def latency(second, leaf, host):
        return 200_000 if second >= 4 and (leaf, host) == (2, 3) else 1000

    (found,) = incidents(tmp_path, evenly, latency)
    assert (found["kind"], found["node_id"], found["egress_port"]) == ("straggler", 2, 3)
    assert abs(nanoseconds(found["time"]) - START - 4 * SECOND) <= SECOND
    assert "The flows to 10.2.0.3" in found["summary"]
    assert {flow["dst_ip"] for flow in found["flows"]} == {"10.2.0.3"}

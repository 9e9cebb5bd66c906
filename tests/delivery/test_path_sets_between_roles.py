"""Sets of paths with several reporters and collectors, across a restart, and from a switch that speaks DTA."""

import random
import struct
from itertools import count

from harness import eventually, replay, run_json
from packets import Flow, Hop, report, send
from spray import FIRST_SPINE, FIRST_UPLINK, Fabric, capture, stacks
from test_collectors import Cluster
from traffic import feed

SPINES = [FIRST_SPINE + spine for spine in range(4)]


def sprayed(seed, spines=range(4)):
    """A few reports of each of ten flows from node 1 to node 2."""
    chance = random.Random(seed)
    for port in list(range(10)) * 10:
        spine = chance.choice(spines)
        yield report(Flow(src_port=port), [Hop(1, FIRST_UPLINK + spine), Hop(FIRST_SPINE + spine, 2), Hop(2)])


def spines_by_flow(*collectors):
    flows = [flow for collector in collectors for flow in collector.get("/api/v1/flows")["items"]]
    return [[member["path"][1] for member in flow.get("members", [])] for flow in flows]


def feed_until(reporters, spines, probe, what):
    seeds = count()
    return eventually(lambda: [feed(it, sprayed(next(seeds), spines)) for it in reporters] and probe(), what)


def test_each_collector_knows_the_set_of_its_flows_and_learns_it_again_after_a_restart(start, tmp_path):
    cluster = Cluster(start, tmp_path, ["a", "b"], "--set", "detect.refresh=4s", "--set", "detect.expiry=1h")
    reporter = cluster.reporter(["a", "b"])

    def is_known():
        return spines_by_flow(*cluster.collectors.values()) == [SPINES] * 10

    feed_until([reporter], range(4), is_known, "the sets")
    cluster.collectors["a"].kill()
    cluster.start_collector("a")
    eventually(is_known, "the sets of quiet flows")
    assert 0 < len(cluster.ports("a")) < 10

    def topology_if_counted():
        topology = cluster.collectors["a"].get("/api/v1/topology")
        return all(link["flows"] for link in topology["links"]) and topology

    topology, flows = eventually(topology_if_counted, "the flows on the set's links"), len(cluster.ports("a"))
    assert {node["node_id"]: node["flows"] for node in topology["nodes"]} == dict.fromkeys(
        [1, 2, *SPINES], flows
    )
    assert [link["flows"] for link in topology["links"]] == [flows] * 9


def test_two_reporters_make_one_set_and_one_dead_link(roles):
    collector, _ = roles.collector(), roles.translator()
    reporters = [roles.reporter("--listen", "127.0.0.1:0", "--time-unit", "ns") for _ in range(2)]

    def verdicts():
        return [event["reason"] for event in collector.get("/api/v1/events", type="dead_link")["items"]]

    def changes():
        return len(collector.get("/api/v1/events", type="path_set")["items"])

    feed_until(reporters, range(4), lambda: spines_by_flow(collector) == [SPINES] * 10, "the set")
    feed_until(reporters, range(3), lambda: spines_by_flow(collector) == [SPINES[:3]] * 10, "both to drop it")
    eventually(verdicts, "the dead link")
    before = changes()
    feed_until(reporters, range(4), lambda: changes() > before and len(verdicts()) > 1, "the repair")
    assert verdicts() == ["end", "start"]
    assert [path["path_set"] for path in run_json("path", "--url", collector.url)] == [
        collector.get("/api/v1/flows")["items"][0]["path_set"]
    ] * 10


def test_the_collector_learns_the_set_of_a_switch_that_sends_each_change_of_path(roles):
    collector, translator = roles.collector(), roles.translator()
    for sequence in range(40):
        key = struct.pack("!BBH4B4BHH", 4, 17, 0, 10, 0, 0, 1, 10, 0, 9, 9, 4000, 80)
        record = struct.pack("!BBBBHHIQIII", 1, 0, 3, 0, 9, 1, sequence + 1, 0, 1, SPINES[sequence % 4], 2)
        send(
            translator.address_of("DTA"),
            struct.pack("!BBBBHHI", 0x82, 1, 0, 0, 9, 1, sequence) + key + record,
        )
    eventually(lambda: spines_by_flow(collector) == [SPINES], "the set")
    assert len(collector.get("/api/v1/events", type="flow_path")["items"]) < 12


def test_kafka_has_sets_beside_their_flows_and_dead_links_beside_links(kafka, tmp_path):
    packets = Fabric(leaves=3, spines=4, flows=12, reports=4000, seconds=8, outages=[(1, 0, 4, 99)]).packets()
    events, _ = replay(capture(tmp_path / "spray.pcap", stacks(packets)), *kafka.flags)
    for topic, kind in [("flows", "path_set"), ("links", "dead_link")]:
        expected = {event["id"]: event for event in events if event["type"] == kind}
        assert (
            {event["id"]: event for event in kafka.events(topic) if event["type"] == kind} == expected != {}
        )

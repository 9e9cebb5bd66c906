"""Flows that are spread over paths: quiet while all is well, and a link that dies is named and dated."""

import json
import random
from collections import Counter
from dataclasses import replace

import jsonschema
import pytest
from harness import ROOT, nanoseconds, replay, run, run_json, settings
from model import Model
from packets import START, Flow, Hop
from spray import FIRST_SPINE, FIRST_UPLINK, SECOND, Fabric, capture, postcards, stacks
from test_detection import by_key

FORMS = {
    "stacks": stacks,
    "postcards": postcards,
    "lossy postcards": lambda packets: postcards(packets, kept=0.9),
    "sampled postcards": lambda packets: postcards(packets, kept=0.3),
    "unnumbered postcards": lambda packets: postcards(packets, are_numbered=False),
}
SMALL = Fabric(leaves=3, flows=12, reports=6000, seconds=12)


@pytest.fixture
def write(tmp_path):
    return lambda packets, form="stacks": capture(tmp_path / "in.pcap", FORMS[form](packets))


def of_type(events, kind):
    return [event for event in events if event["type"] == kind]


def spines_of(flow):
    return {member["path"][1] - FIRST_SPINE: member["share"] for member in flow["members"]}


def reroutes(events):
    return [
        event
        for event in of_type(events, "flow_path")
        if event["reason"] == "change" and "path_set" not in event
    ]


def verdicts(events):
    names = ("reason", "node_id", "egress_port", "next_node_id")
    return [tuple(event.get(name) for name in names) for event in of_type(events, "dead_link")]


def second_of(time):
    return (nanoseconds(time) - START) / SECOND


@pytest.mark.parametrize(
    ("form", "fabric"),
    [
        ("stacks", Fabric(leaves=4, spines=64, flows=200, reports=100_000)),
        ("stacks", Fabric(spines=2, latency_step=300_000)),
        ("stacks", Fabric(flowlet=20)),
        ("stacks", Fabric(spines=2, flowlet=10)),
        ("stacks", Fabric(leaves=2, spines=4, flows=16, flowlet=150, reports=30_000, seconds=40)),
        ("stacks", Fabric(spines=4, weights=[40, 4, 2, 1])),
        ("postcards", Fabric(spines=64, leaves=2, flows=20, reports=10_000, latency_step=10_000)),
        ("postcards", replace(SMALL, flowlet=8)),
        ("sampled postcards", replace(SMALL, reports=15_000)),
        ("unnumbered postcards", SMALL),
    ],
)
def test_healthy_spreading_is_quiet(write, form, fabric):
    path = write(fabric.packets(), form)
    events, ledger = replay(path)
    assert run_json("incidents", "--from", path) == []
    assert len(events) < 0.05 * ledger["reports_received"], Counter(event["type"] for event in events)
    assert verdicts(events) == []
    assert (
        len({str(event["flow"]) for event in events if "path_set" in event and "flow" in event})
        == fabric.flows
    )


@pytest.mark.parametrize("form", FORMS)
def test_flows_show_each_member_with_its_share(write, form):
    path = write(replace(SMALL, spines=3, weights=[2, 1, 1], flows=4).packets(), form)
    flows = run_json("flows", "--from", path, "--node", FIRST_SPINE + 2)
    assert len(flows) == 4
    for flow in flows:
        assert spines_of(flow) == pytest.approx({0: 0.5, 1: 0.25, 2: 0.25}, abs=0.08)
    assert "3 paths" in run("flows", "--from", path).stdout


@pytest.mark.parametrize(
    ("form", "fabric"),
    [
        ("stacks", Fabric(spines=64, reports=40_000)),
        ("stacks", Fabric(spines=2)),
        ("stacks", Fabric(flowlet=10, spines=6)),
        ("stacks", Fabric(lifetime=5)),
        ("postcards", Fabric(reports=8000)),
        ("unnumbered postcards", Fabric(reports=8000)),
        ("sampled postcards", Fabric(reports=25_000)),
    ],
)
def test_a_dead_cable_is_named_and_dated_in_each_direction_and_so_is_its_repair(write, form, fabric):
    path = write(replace(fabric, outages=[(2, 1, 8.3, 16.6)]).packets(), form)
    (incident,) = run_json("incidents", "--from", path)
    assert (incident["kind"], incident["node_id"], incident["egress_port"]) == (
        "reroute",
        2,
        FIRST_UPLINK + 1,
    )
    assert [second_of(incident[key]) for key in ("time", "end")] == pytest.approx([8.3, 16.6], abs=1)
    events, _ = replay(path)
    directions = [(2, FIRST_UPLINK + 1, FIRST_SPINE + 1), (FIRST_SPINE + 1, 2, 2)]
    assert sorted(verdicts(events)) == [(reason, *link) for reason in ("end", "start") for link in directions]
    for event in of_type(events, "dead_link"):
        assert 7.3 < second_of(event["last_seen"]) <= 8.3
        assert event["reason"] == "start" or 16.6 <= second_of(event["time"]) < 17.6
        assert event["flow_count"] >= len(event["flows"]) > 0


def test_a_link_that_cannot_be_told_from_the_next_has_a_suspect(write):
    packets = replace(SMALL, leaves=2, outages=[(2, 1, 6, 99)]).packets()
    (event,) = of_type(replay(write(packet for packet in packets if packet[2][0].node == 1))[0], "dead_link")
    assert (event["node_id"], event["suspects"]) == (
        1,
        [{"node_id": 101, "egress_port": 2, "next_node_id": 2}],
    )


def three_tiers():
    """128 paths between any two of four edge switches."""
    chance = random.Random(1)
    flows = [(Flow(src_port=port), *chance.sample(range(4), 2)) for port in range(12)]
    for tick in range(8000):
        (flow, first, last), (plane, core, cable) = chance.choice(flows), map(chance.randrange, (8, 8, 2))
        steps = [(1 + first, plane), (100 + 10 * first + plane, 20 + core), (200 + 8 * plane + core, last)]
        steps += [(100 + 10 * last + plane, 40 + cable), (1 + last, 9)]
        yield START + tick * 10**6, flow, [Hop(*step) for step in steps]


@pytest.mark.parametrize("form", ["stacks", "postcards", "sampled postcards"])
def test_three_tiers_are_learned_and_are_no_incident(write, form):
    path = write(three_tiers(), form)
    assert run_json("incidents", "--from", path) == []
    for flow in run_json("flows", "--from", path):
        assert len(flow["members"]) > 100
        assert all(len(member["path"]) == 5 for member in flow["members"]) == (form != "sampled postcards")


def test_links_that_adaptive_routing_avoids_for_a_while_are_not_dead(write):
    outages = []
    for leaf in (1, 2, 3):
        for start in range(4, 24):
            outages.append(
                (leaf, (start + 3 * leaf) % 8, start / 2, start / 2 + (0.8 if start < 10 else 1.45))
            )
    assert verdicts(replay(write(replace(SMALL, reports=15_000, outages=outages).packets()))[0]) == []


def test_flows_that_pause_or_end_kill_no_link(write):
    def is_on(time, hops):
        second = (time - START) / SECOND
        return second < 5 if hops[0].node == 1 else second % 4 < 1.5

    events, _ = replay(write(packet for packet in Fabric().packets() if is_on(packet[0], packet[2])))
    assert verdicts(events) == [] and of_type(events, "path_set")


def test_flows_between_the_same_nodes_on_different_paths_have_different_sets(write):
    def keeps(time, flow, hops):
        is_odd = int(flow.src_ip.split(".")[3]) % 2
        return hops[1].node - FIRST_SPINE in ({0, 1, 2, 3} if is_odd else {4, 5}) and (
            is_odd or time < START + 12 * SECOND
        )

    path = write(packet for packet in Fabric(leaves=2, flows=8, reports=30_000).packets() if keeps(*packet))
    assert verdicts(replay(path)[0]) == []
    for flow in run_json("flows", "--from", path):
        assert set(spines_of(flow)) == (
            {0, 1, 2, 3} if int(flow["flow"]["src_ip"].split(".")[3]) % 2 else {4, 5}
        )


@pytest.mark.parametrize("form", ["stacks", "postcards"])
def test_short_flows_inherit_what_their_node_is_known_to_do(write, form):
    path = write(Fabric(lifetime=4, flows=100, reports=8000).packets(), form)
    events, _ = replay(path)
    assert run_json("incidents", "--from", path) == []
    assert 0 < len(reroutes(events)) < 200
    assert max(second_of(event["time"]) for event in reroutes(events)) < 2


def flapping(flows, rate, period, spines):
    """ECMP hashes the flows anew each time that the first spine goes or comes."""
    chance = random.Random(5)
    for second in sorted(chance.uniform(0, 20) for _ in range(20 * rate * flows)):
        number, is_down = chance.randrange(flows), second > 2 and second / period % 2 < 1
        spine = 1 + number % (spines - 1) if is_down else number % spines
        hops = [Hop(1, FIRST_UPLINK + spine), Hop(FIRST_SPINE + spine), Hop(2)]
        yield START + int(second * SECOND), Flow(src_port=number), hops


@pytest.mark.parametrize("form", ["stacks", "postcards"])
@pytest.mark.parametrize(
    ("flows", "rate", "period", "spines"), [(1, 200, 0.5, 2), (40, 2, 1, 2), (60, 3, 1, 8)]
)
def test_a_link_that_flaps_is_not_taken_for_spreading(write, form, flows, rate, period, spines):
    events, _ = replay(write(flapping(flows, rate, period, spines), form))
    assert not any("path_set" in event for event in events) and len(reroutes(events)) > 17


@pytest.mark.parametrize(("flows", "rate"), [(1, 200), (20, 20)])
@pytest.mark.parametrize(("period", "kinds"), [(0.35, ["flapping"]), (0.25, [])])
def test_the_line_between_flapping_and_spreading_lies_at_300_ms(write, flows, rate, period, kinds):
    path = write(flapping(flows, rate, period, 2))
    assert [incident["kind"] for incident in run_json("incidents", "--from", path)] == kinds
    assert bool(of_type(replay(path)[0], "path_set")) == (kinds == [])


def test_a_pinned_flow_among_spread_ones_is_still_rerouted_and_a_spread_one_can_settle(write):
    def through(spine):
        return [Hop(1, FIRST_UPLINK + spine), Hop(FIRST_SPINE + spine, 2), Hop(2)]

    pinned = [(START + tick * 10**7, Flow(src_port=1), through(tick // 400 % 2)) for tick in range(1200)]
    settling = [
        (START + tick * 10**7, Flow(src_port=2), through(tick % 4 * (tick < 100))) for tick in range(1200)
    ]
    events, _ = replay(write(sorted([*SMALL.packets(), *pinned, *settling], key=lambda packet: packet[0])))
    one, two = (
        [it for it in of_type(events, "flow_path") if it["flow"]["src_port"] == port] for port in (1, 2)
    )
    assert [(event["reason"], event["path"][1], "path_set" in event) for event in one] == [
        ("new", 100, False),
        ("change", 101, False),
        ("change", 100, False),
        ("refresh", 100, False),
    ]
    assert [event["path"] for event in two if "previous_path_set" in event] == [[1, 100, 2]]


def test_paths_past_the_limit_are_counted(write):
    fabric = Fabric(leaves=2, spines=700, flows=1, reports=5000, seconds=3)
    path = write(fabric.packets())
    ledger, (last,) = replay(path)[1], run_json("flows", "--from", path)
    assert (
        len(last["members"]) == 512 and last["unlisted_reports"] == ledger["reporter"]["paths_unlisted"] > 500
    )
    assert sum(member["share"] for member in last["members"]) < 0.9


def test_a_set_expires_after_its_flows(write):
    later = [(START + second * SECOND, Flow(), [Hop(9)]) for second in range(3, 40)]
    events, _ = replay(write([*replace(SMALL, seconds=2, reports=500).packets(), *later]))
    ends = [event for event in events if event["reason"] == "expired"]
    assert len(of_type(ends, "flow_path")) == 12 and ends[-1]["type"] == "path_set"
    assert {it["path_set"] for it in of_type(ends, "flow_path")} == {
        it["path_set"] for it in of_type(ends, "path_set")
    }


RULES = {"hop_latency": 50_000, "flow_latency": 80_000, "refresh": 3 * SECOND, "expiry": 9 * SECOND}
LEVELS = {"queue_occupancy": 225, "link_utilization": 10, "congestion_high": 1000, "congestion_low": 500}


@pytest.mark.parametrize(
    ("seed", "extra"),
    [(1, {}), (2, {"detect.mode": "interval"}), (3, {"reporter.filter": "false"}), (4, {}), (5, {}), (6, {})],
)
def test_sets_and_dead_links_equal_the_naive_models(tmp_path, seed, extra):
    chance, extra = random.Random(seed), extra | {"reporter.cores": 1 if seed in (4, 5) else 2}
    spines, lifetime = [8, 2, 3, 24, 5, 6][seed - 1], [None, None, 60, None, 20, None][seed - 1]
    outages = [(chance.randint(1, 3), spine, start, start + 4) for spine, start in [(0, 3), (1, 8.5)]]
    fabric = Fabric(
        seed, 3, spines, 20, 9000, 14, [1, 1, 3, 1, 1, 4][seed - 1], lifetime, None, 40_000, outages
    )
    packets = list(fabric.packets())
    for hop in (hop for *_, hops in packets for hop in hops if chance.random() < 0.004):
        hop.latency += chance.choice([45_000, 60_000, 200_000])
    model = Model(RULES | LEVELS | {"mode": extra.get("detect.mode")})
    for time, flow, hops in packets:
        model.observe(time, flow, hops, has_congestion=False)
    model.pass_time(time, is_last=True)

    flags = settings({f"detect.{key}": f"{value}ns" for key, value in RULES.items()} | extra)
    events, _ = replay(capture(tmp_path / "in.pcap", stacks(packets, ["1.0", "2.0"][seed % 2])), *flags)
    samples = {(event["type"], event["reason"]): json.dumps(event) for event in events}
    ends = {
        it["path_set"]: (it["members"][0]["path"][0], it["members"][0]["path"][-1])
        for it in of_type(events, "path_set")
    }
    for event in events:
        event |= {name: nanoseconds(event[name]) for name in ("time", "last_seen") if name in event}
        event |= {"path_set": ends[event["path_set"]]} if "path_set" in event else {}
        for member in event.get("members", []):
            del member["share"]
        if event["type"] == "dead_link":
            del event["flows"], event["flow_count"]

    exported, expected = (
        by_key(
            sorted(
                it,
                key=lambda event: (
                    event["type"] == "path_set" and event["path_set"][0] * 9 + event["path_set"][1]
                ),
            )
        )
        for it in (events, model.events)
    )
    assert exported.keys() == expected.keys()
    for key, history in expected.items():
        assert exported[key] == history, key
    assert {"start", "end"} == {event["reason"] for event in of_type(events, "dead_link")}
    schema = jsonschema.Draft202012Validator(json.loads((ROOT / "docs/event.schema.json").read_text()))
    for sample in samples.values():
        schema.validate(json.loads(sample))


def test_a_link_that_is_repaired_while_hopscope_is_down_does_not_stay_dead(tmp_path):
    data = tmp_path / "data"
    for hour, outages in enumerate([[(2, 1, 5, 99)], [], [(2, 1, 5, 99)]]):
        packets = replace(SMALL, reports=12_000, seed=hour, outages=outages).packets()
        later = ((time + hour * 3600 * SECOND, flow, hops) for time, flow, hops in packets)
        replay(capture(tmp_path / "in.pcap", stacks(later)), "--data-dir", data)
    second, first = run_json("incidents", "--from", data)
    for hour, incident in [(0, first), (2, second)]:
        assert abs(nanoseconds(incident["time"]) - START - (hour * 3600 + 5) * SECOND) < SECOND
    assert nanoseconds(first["end"]) < START + 3605 * SECOND


def test_many_flows_that_are_each_rerouted_now_and_then_stay_on_single_paths(write):
    chance, spines, packets = random.Random(1), [0] * 600, []
    # Twelve moves a second, so each flow has one in 50 s.
    for move in range(300):
        flow = chance.randrange(len(spines))
        for step in range(8):
            spines[flow] ^= step == 7
            hops = [Hop(1, FIRST_UPLINK + spines[flow]), Hop(FIRST_SPINE + spines[flow]), Hop(2)]
            packets.append((START + move * SECOND // 12 + step * 10**6, Flow(src_port=flow), hops))
    events = replay(write(packets))[0]
    assert len(reroutes(events)) == 300 and of_type(events, "path_set") == []

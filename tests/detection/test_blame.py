"""Shares against exact counts of the same traffic, and what is said when the reports are few."""

import ipaddress
import json
import random

import jsonschema
import pytest
from harness import LOCAL, ROOT, eventually, replay, run_json, settings
from packets import Flow, Hop, capture_of, report, send

MS = 10**6
ELEPHANT = Flow("172.16.0.1", "172.17.0.1", src_port=1)
LASTING = {"detect.congestion_silence": "1h"}


def scattered(count):
    """No two have a host or a prefix in common."""
    return [Flow(f"10.{at >> 8}.{at & 255}.1", f"11.{at >> 8}.{at & 255}.1") for at in range(count)]


def crossing(flow, depth):
    """A packet's length grows with its path, so flows differ in length."""
    beyond = [Hop(3, occupancy=None)] * (int(flow.src_ip.split(".")[2]) % 2)
    return report(flow, [Hop(2, port=5, queue=3, occupancy=depth), *beyond])


def mixed(crowd, special, part, count=4000, seed=1):
    chance = random.Random(seed)
    return [chance.choice(special if chance.random() < part else crowd) for _ in range(count)]


def exact_share(flows, is_counted):
    """Of the IP lengths, which leave out the report's header and the Ethernet header."""
    lengths = {flow: len(crossing(flow, 0)) - 30 for flow in set(flows)}
    return sum(lengths[flow] for flow in flows if is_counted(flow)) / sum(map(lengths.get, flows))


def assert_is_exact(answer, flows, tolerance=0.003):
    for culprit in answer.get("culprits", []):
        exact = exact_share(flows, lambda flow, named=culprit["flow"]: flow.fields() == named)
        assert culprit["share"] == pytest.approx(exact, abs=tolerance)
    for group in answer.get("culprit_groups", []):
        end, prefix = "src_ip" if "source" in group["by"] else "dst_ip", ipaddress.ip_network(group["prefix"])
        exact = exact_share(flows, lambda flow, e=end, p=prefix: ipaddress.ip_address(getattr(flow, e)) in p)
        assert group["share"] == pytest.approx(exact, abs=tolerance)


def named(answer):
    groups = [(group["by"], group["prefix"]) for group in answer.get("culprit_groups", [])]
    return [culprit["flow"]["src_ip"] for culprit in answer.get("culprits", [])] + groups


def standing(flows, jitter=0):
    chance = random.Random(2)
    return [crossing(flow, 2000 + chance.randint(-jitter, jitter)) for flow in flows]


def why(tmp_path, payloads, step=MS):
    (answer,) = run_json("why", "--from", capture_of(tmp_path / "case.pcap", payloads, step))
    return answer


@pytest.mark.parametrize("step", [1000, MS])
@pytest.mark.parametrize("jitter", [0, 30, 400])
@pytest.mark.parametrize("rise", [0, 170])
def test_an_elephant_in_a_standing_queue_has_its_true_share(tmp_path, rise, jitter, step):
    """Whether the queue was full from the first report, or another flow filled it."""
    flows = mixed(scattered(1000), [ELEPHANT], 0.2)
    filling = [crossing(Flow("172.18.0.1"), 300 + 10 * at) for at in range(rise)]
    answer = why(tmp_path, filling + standing(flows, jitter), step)
    assert (named(answer), answer["evidence"]["basis"]) == ([ELEPHANT.src_ip], "standing")
    assert answer["evidence"]["reports"] == pytest.approx(len(flows), abs=40 if jitter else 1)
    assert_is_exact(answer, flows)


def test_a_thousand_equal_flows_have_no_single_culprit(tmp_path):
    answer = why(tmp_path, standing(scattered(1000) * 3))
    assert named(answer) == []
    assert answer["sentences"][1:3] == [
        "No single flow is to blame.",
        "This rests on 3000 reports from while the queue stood.",
    ]
    (incident,) = run_json("incidents", "--from", tmp_path / "case.pcap")
    assert "with no single culprit (3000 reports)" in incident["summary"]


INCAST = [Flow(f"10.9.{at}.1", "172.17.0.1") for at in range(64)]
ONE_HOST = [Flow("172.16.0.1", f"12.0.{at}.1") for at in range(200)]
ONE_RACK = [Flow(f"172.16.0.{at}", f"12.0.{at}.1") for at in range(200)]
GROUPS = {
    "a small elephant": ([ELEPHANT], 0.05, ELEPHANT.src_ip),
    "an incast": (INCAST, 0.9, ("destination", "172.17.0.1/32")),
    "one host": (ONE_HOST, 0.3, ("source", "172.16.0.1/32")),
    "one rack": (ONE_RACK, 0.4, ("source_prefix", "172.16.0.0/24")),
}


@pytest.mark.parametrize("name", GROUPS)
def test_the_narrowest_group_that_explains_a_queue_is_named(tmp_path, name):
    special, part, expected = GROUPS[name]
    flows = mixed(scattered(1000), special, part)
    answer = why(tmp_path, standing(flows))
    assert named(answer) == [expected]
    assert_is_exact(answer, flows)


def test_an_incast_that_fills_and_drains_is_blamed_on_its_destination(tmp_path, influx, kafka):
    rising = [crossing(flow, 260 + 4 * at) for at, flow in enumerate(INCAST * 10)]
    falling = [crossing(ELEPHANT, depth) for depth in range(2800, 0, -10)]
    capture = capture_of(tmp_path / "incast.pcap", rising + falling)
    replay(capture, "--shift-to-now", *influx.flags, *kafka.flags)
    end = kafka.events("congestion")[-1]
    jsonschema.validate(end, json.loads((ROOT / "docs/event.schema.json").read_text()))
    assert end["culprit_groups"] == [{"by": "destination", "prefix": "172.17.0.1/32", "share": 1}]
    assert ("culprits" in end, end["evidence"]["basis"], end["evidence"]["reports"]) == (
        False,
        "filling",
        640,
    )
    (point,) = influx.rows("SELECT * FROM congestion WHERE reason = 'end'")
    assert (point["culprit_groups"], point["basis"], point["reports"]) == (
        "100.0% to 172.17.0.1",
        "filling",
        640,
    )


@pytest.mark.parametrize("count, expected", [(1, []), (6, []), (80, [ELEPHANT.src_ip])])
def test_a_culprit_is_named_only_from_enough_reports(tmp_path, count, expected):
    flows = [flow for other in scattered(40) for flow in (ELEPHANT, other)][:count]
    answer = why(tmp_path, standing(flows), step=100 * MS)
    assert (named(answer), answer["evidence"]["reports"]) == (expected, count)
    assert ("There are too few reports to blame a flow." in answer["sentences"]) == (not expected)


def deliver(process, payloads):
    """In parts that the socket's buffer holds."""
    for at in range(0, len(payloads), 100):
        part, before = payloads[at : at + 100], process.get("/api/v1/ledger")["reports_received"]
        send(process.address_of("reports"), *part)
        goal = before + len(part)
        eventually(
            lambda goal=goal: process.get("/api/v1/ledger")["reports_received"] == goal, "all", pause=0.01
        )


def counted(collector, reports):
    def whole():
        ongoing = collector.get("/api/v1/congestion")["items"]
        return [it for it in ongoing if it.get("evidence", {}).get("reports") == reports]

    return eventually(whole, f"a count of {reports} reports")[0]


def test_the_counts_of_several_reporters_add_up(roles):
    collector, _ = roles.collector(*settings(LASTING)), roles.translator()
    reporters = [roles.reporter("--listen", "127.0.0.1:0") for _ in range(3)]
    flows = mixed(scattered(600), ONE_HOST + [Flow("172.19.0.1", "172.20.0.1")] * 100, 0.6, count=1800)
    for at, reporter in enumerate(reporters):
        deliver(reporter, standing(flow for flow in flows if int(flow.dst_ip.split(".")[2]) % 3 == at))
    answer = counted(collector, len(flows))
    assert named(answer) == ["172.19.0.1", ("source", "172.16.0.1/32")]
    assert_is_exact(answer, flows)


def test_a_killed_collector_leaves_the_blame_of_its_last_refresh(start, tmp_path):
    flags = settings(LASTING | {"detect.refresh": "200ms", "data_dir": tmp_path / "data"})
    first, opener = start("run", *LOCAL, *flags), Flow("172.18.0.1")
    deliver(first, [crossing(opener, depth) for depth in range(300, 1100, 20)] + standing([ELEPHANT] * 1500))

    def is_stored():
        deliver(first, standing([ELEPHANT]))
        depths = first.get("/api/v1/events", type="queue_occupancy")["items"]
        return any(named(depth.get("congestion", {})) == [ELEPHANT.src_ip] for depth in depths)

    eventually(is_stored, "a refresh")
    first.kill()
    second = start("run", *LOCAL, *flags)
    (end,) = eventually(lambda: second.get("/api/v1/events", reason="end")["items"], "the end")
    assert (named(end), end["flows"]) == ([ELEPHANT.src_ip], [opener.fields(), ELEPHANT.fields()])
    assert named(eventually(lambda: second.get("/api/v1/why")["items"], "an answer")[0]) == [ELEPHANT.src_ip]


def test_a_reporter_gives_its_counts_to_the_next_collector(roles):
    collector, _, reporter = roles.collector(*settings(LASTING)), roles.translator(), roles.reporter()
    flows = mixed(scattered(20), [ELEPHANT], 0.5, count=1000)
    deliver(reporter, standing(flows))
    counted(collector, len(flows))
    collector.kill()
    collector = roles.collector(*settings(LASTING))

    def is_open_again():
        flows.append(ELEPHANT)
        deliver(reporter, standing([ELEPHANT]))
        return collector.get("/api/v1/congestion")["items"]

    eventually(is_open_again, "the episode")
    answer = counted(collector, len(flows))
    assert named(answer)[0] == ELEPHANT.src_ip and answer["flows"] == [ELEPHANT.fields()]
    assert_is_exact(answer, flows)

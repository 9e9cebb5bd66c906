"""Thresholds by place: what they detect, how they reach reporters, and how they are shown and suggested."""

import random
import signal

import pytest
from harness import LOCAL, eventually, replay, run, run_json
from packets import Flow, Hop, capture_of, drop_report, report, send

INVENTORY = "name,node_id,port,role,speed\nleaf,1,,leaf,25G\nspine,2,,spine,100G\nslow,2,2,,10G\n"
OVERRIDES = """
[[detect.overrides]]
node = "spine"
egress_port = "slow"
queue_id = 1
congestion_high = 40
[[detect.overrides]]
label = "role=spine"
congestion_high = "16us"
hop_latency = "2us"
[[detect.overrides]]
node = 1
congestion_high = "40KB"
link_utilization = 50
[[detect.overrides]]
queue_id = 1
congestion_high = 3000
"""
# By node, port and queue, in cells of 80 bytes.
HIGH = {(2, 2, 1): 40, (2, 2, 0): 250, (2, 1, 1): 2500, (1, 1, 0): 500, (3, 1, 1): 3000, (3, 1, 0): 1000}


@pytest.fixture
def config(tmp_path):
    def write(text, inventory=INVENTORY):
        (tmp_path / "inventory.csv").write_text(inventory)
        (tmp_path / "hopscope.toml").write_text(f"inventory.file = '{tmp_path}/inventory.csv'\n{text}")
        return "--config", tmp_path / "hopscope.toml"

    return write


def at_depth(place, depth, version="1.0"):
    node, port, queue = place
    return report(Flow(src_port=100 * node + port), [Hop(node, port, queue=queue, occupancy=depth)], version)


def episodes(events):
    return [
        (it["reason"], (it["node_id"], it["egress_port"], it["queue_id"]), it["peak"])
        for it in events
        if it["type"] == "congestion"
    ]


@pytest.mark.parametrize("cell_size", [None, 80])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_each_queue_is_congested_from_its_own_depth(tmp_path, config, version, cell_size):
    scale, payloads, expected = cell_size or 1, [], []
    text = OVERRIDES.replace("= 40\n", f"= {40 * scale}\n").replace("= 3000", f"= {3000 * scale}")
    for place, high in HIGH.items():
        # The repeats are quiet, and so show that the fast path knows the queue's own thresholds.
        depths = [0, *[high - 1] * 3, high, high // 2 + 1, high, high // 2, high - 1, 0]
        payloads += [at_depth(place, depth, version) for depth in depths]
        expected += [(reason, place, high * scale) for reason in ("start", "end")]
    flags = config(f"reporter.cell_size = {cell_size}\n" * bool(cell_size) + text)
    assert episodes(replay(capture_of(tmp_path / "in.pcap", payloads), *flags)[0]) == expected


def test_the_reporters_filter_hides_no_change_from_a_places_own_thresholds(tmp_path, config):
    rng, latencies, loads = random.Random(1), [1000] * 3, [20] * 3
    payloads, exported, expected = [], {}, []
    for _ in range(1500):
        at = rng.randrange(3)
        latencies[at] = max(1, latencies[at] + rng.choice([1, 30]) * rng.randint(-1500, 1500))
        loads[at] = max(0, loads[at] + rng.randint(-12, 12))
        hops = [Hop(at + 1, latency=latencies[at], utilization=loads[at]) for at in range(3)]
        payloads.append(report(Flow(), hops))
        for hop in hops:
            for kind, value, threshold in (
                ("hop_latency", hop.latency, 2000 if hop.node == 2 else 50_000),
                ("link_utilization", hop.utilization, 50 if hop.node == 1 else 10),
            ):
                if abs(value - exported.get((kind, hop.node), 10**9)) > threshold:
                    exported[kind, hop.node] = value
                    expected.append((kind, hop.node, value))
    events, ledger = replay(capture_of(tmp_path / "in.pcap", payloads), *config(OVERRIDES))
    found = [
        (it["type"], it["node_id"], it["value"])
        for it in events
        if (it["type"], it.get("node_id")) in exported
    ]
    assert sorted(found) == sorted(expected) and ledger["reporter"]["reports_filtered"] > 750


@pytest.mark.parametrize("is_one_process", [True, False])
def test_overrides_and_labels_reach_the_reporter_at_a_reload(start, roles, config, is_one_process):
    slow = "[detect]\nrefresh = '1h'\nqueue_occupancy = 100000\ncongestion_silence = '1h'\n"
    flags, place = config(slow), (2, 2, 0)
    if is_one_process:
        collector = reporter = start("run", *LOCAL, *flags)
    else:
        collector, _ = roles.collector(*flags), roles.translator()
        # It shares the settings, but has no inventory.
        reporter = roles.reporter(*flags, "--set", "inventory.file=absent.csv")

    def events(kind):
        return collector.get("/api/v1/events", type=kind)["items"][::-1]

    def await_new_rules(change):
        """Within the hour, only new rules bring a refresh."""
        before = len(events("queue_occupancy"))
        change()
        probe = at_depth(place, 0)
        eventually(
            lambda: send(reporter.address_of("reports"), probe) or len(events("queue_occupancy")) > before,
            "a refresh",
        )

    def stage(high):
        send(reporter.address_of("reports"), *(at_depth(place, it) for it in (high - 1, high - 1, high, 0)))
        eventually(
            lambda: episodes(events("congestion"))[-1:] == [("end", place, high)], f"congestion at {high}"
        )
        assert (
            collector.get("/api/v1/thresholds", node="spine", egress_port=2, queue_id=0)["congestion_high"]
            == high
        )

    stage(1000)
    await_new_rules(lambda: (config(slow + OVERRIDES), collector.popen.send_signal(signal.SIGHUP)))
    stage(250)
    await_new_rules(lambda: config(slow + OVERRIDES, INVENTORY.replace(",,10G", ",,1G")))
    stage(25)
    assert [peak for reason, _, peak in episodes(events("congestion")) if reason == "start"] == [
        1000,
        250,
        25,
    ]

    config(slow + OVERRIDES, INVENTORY.replace("slow", "renamed"))
    (problem,) = eventually(
        lambda: [it for it in collector.get("/healthz")["problems"] if "inventory" in it], "a refusal"
    )
    assert "detect.overrides[0].egress_port: `slow`" in problem
    assert collector.get("/api/v1/names")["ports"][0]["name"] == "slow"


def test_an_incident_file_reads_the_same_without_the_inventory(start, tmp_path, config):
    others = "".join(f"other,,,,,9.0.{at // 256}.{at % 256}\n" for at in range(1500))
    inventory = INVENTORY.replace("speed", "speed,prefix") + others + "db,,,,,10.0.0.0/24\n"
    appliance = start("run", *LOCAL, *config("recorder.after = '100ms'\n" + OVERRIDES, inventory))
    send(appliance.address_of("reports"), *(at_depth((2, 2, 0), depth) for depth in (5, 249, 250, 5)))
    (listed,) = eventually(lambda: appliance.get("/api/v1/incident-files")["items"], "the file")
    events, _ = replay(*tmp_path.rglob(listed["name"]))
    assert episodes(events) == [(reason, (2, 2, 0), 250) for reason in ("start", "end")]
    assert {(it["node_name"], it["port_name"]) for it in events if it["type"] == "congestion"} == {
        ("spine", "slow")
    }
    assert {it["src_name"] for it in events if "flow" in it} == {"db"}


def test_config_show_says_which_override_applies(config):
    flags = config(OVERRIDES)
    for (node, port, queue), high in HIGH.items():
        lines = run_json("config", "show", *flags, "--node", node, "--egress-port", port, "--queue-id", queue)
        assert {it["key"]: it["value"] for it in lines}["congestion_high"] == high
    shown = run("config", "show", *flags, "--node", "spine", "--egress-port", "slow")
    lines = [" ".join(line.split()) for line in shown.stdout.splitlines()]
    assert 'congestion_high = 250 # 16us in detect.overrides[1]: label = "role=spine"' in lines
    assert 'flow_latency = "100us" # detect' in lines and "takes a cell for 80 bytes" in shown.stderr
    again = run("config", "show", *flags).stdout
    flags[1].write_text(again)
    assert run("config", "show", *flags).stdout == again


def test_an_override_that_would_do_nothing_is_refused_or_warned_of(config):
    def check(entry, *flags, status=2):
        return run("config", "check", *config(f"[[detect.overrides]]\n{entry}"), *flags, status=status).stderr

    assert "detect.overrides[0].node: `spien`" in check("node = 'spien'\ncongestion_high = 5")
    assert "did you mean congestion_high" in check("node = 1\ncongestion_hihg = 5")
    assert "`1 parsec` is not a depth" in check("node = 1\ncongestion_high = '1 parsec'")
    assert "has `role=core`" in check("label = 'role=core'\ncongestion_high = 5", status=0)
    assert "gives no speed" in check("node = 3\ncongestion_high = '5us'", status=0)
    assert "XDP collector has one set of thresholds" in check(
        "node = 1\ncongestion_high = 5", "--for", "baseline"
    )


def test_suggested_overrides_quieten_a_deep_queue_and_wake_a_shallow_one(tmp_path, config):
    rng, deep, shallow, calm, overrun = random.Random(1), (2, 1, 0), (2, 2, 0), (1, 1, 0), (3, 1, 0)
    payloads = []
    for at in range(1200):
        payloads += [at_depth(deep, rng.randint(400, 1500)), at_depth(calm, rng.randint(0, 50))]
        payloads += [
            at_depth(shallow, 300 if at == 600 else 5),
            at_depth(overrun, 5000 if at % 100 < 9 else 5),
        ]
    payloads += [drop_report(Flow(), *place, 71) for place in (shallow, overrun)]
    capture, flags = capture_of(tmp_path / "in.pcap", payloads), config("")

    def congested(*flags):
        return {place for _, place, _ in episodes(replay(capture, *flags)[0])}

    assert congested(*flags) == {deep, overrun}
    suggested = run("thresholds", "suggest", "--from", capture, *flags).stdout
    assert (
        suggested.count("[[detect.overrides]]") == 2 and "# spine, slow\n# It dropped 1 packet" in suggested
    )
    flags = config(suggested)
    assert congested(*flags) == {shallow, overrun}
    again = run("thresholds", "suggest", "--from", capture, *flags)
    assert not again.stdout and "fit all 4 queues" in again.stderr


def test_an_appliance_is_asked_for_the_thresholds_that_suggestions_start_from(start, config):
    appliance = start("run", *LOCAL, *config("[[detect.overrides]]\nnode = 1\ncongestion_high = 9000"))
    for sent in range(200, 2201, 200):
        send(appliance.address_of("reports"), *[at_depth((node, 1, 0), 2000) for node in (1, 2)] * 100)
        eventually(
            lambda sent=sent: appliance.get("/api/v1/ledger")["reports_received"] == sent, "the reports"
        )
    (found,) = eventually(
        lambda: run_json("thresholds", "suggest", "--url", appliance.url), "the statistics", pause=0.5
    )
    assert (found["name"], found["override"]) == (
        "spine",
        {"node": 2, "egress_port": 1, "queue_id": 0, "congestion_high": 4000},
    )


def test_a_switchs_overrides_apply_to_its_sflow_agent_too(config):
    entries = (
        '[[detect.overrides]]\nnode = "leaf"\ncongestion_high = 40\nhop_latency = "2us"\n'
        '[[detect.overrides]]\nnode = "leaf"\negress_port = 1\ncongestion_high = 60\n'
    )
    flags = config(entries, "name,node_id,management_address\nleaf,1,192.0.2.7\n")
    lines = run_json("config", "show", *flags, "--node", 0xC0000207, "--egress-port", 1)
    sources = {it["key"]: it["source"] for it in lines}
    assert sources["congestion_high"] == sources["hop_latency"] == "detect.overrides[0]"

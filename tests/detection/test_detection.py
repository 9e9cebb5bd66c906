"""The whole pipeline against a naive model that sees every report."""

import json
import random
from collections import defaultdict
from dataclasses import replace

import jsonschema
import pytest
from harness import ROOT, nanoseconds, replay, settings
from model import Model
from packets import START, Flow, Hop, capture_of, drop_report, frame, pcap, report

MILLISECOND = 10**6
DURATIONS = {
    "hop_latency": 40,
    "flow_latency": 100,
    "refresh": 400 * MILLISECOND,
    "expiry": 900 * MILLISECOND,
    "congestion_silence": 30 * MILLISECOND,
}
LEVELS = {
    "queue_occupancy": 30,
    "queue_congestion": 3,
    "link_utilization": 8,
    "congestion_high": 400,
    "congestion_low": 150,
}


def detect_flags(mode):
    values = {key: f"{value}ns" for key, value in DURATIONS.items()} | LEVELS | {"mode": mode}
    return settings({f"detect.{key}": value for key, value in values.items()})


def traffic(seed):
    """Five seconds of slow drift, one-packet spikes, quick flaps, missing values, late reports, silences and one long pause."""
    chance = random.Random(seed)
    flows = {}
    for number in range(24):
        addresses = (
            (f"2001:db8::{number + 1:x}", "2001:db8:1::9")
            if number % 4 == 0
            else (f"10.0.0.{number % 8}", "10.0.9.9")
        )
        flow = Flow(*addresses, chance.choice([6, 17]), 4000 + number, 80, chance.choice([None, 42]))
        if number % 4 == 2 or number == 8:
            flow = replace(flow, protocol=17, src_port=4000, dst_port=4791, qp=1 + 0x10101 * number)
        length = [1, 3, 5, 9, 16][number % 5]
        paths = [chance.sample(range(1, 21), length), chance.sample(range(1, 21), chance.choice([length, 4]))]
        flows[flow] = (chance.choice(["0.5", "1.0", "2.0"]), paths)

    levels = defaultdict(lambda: 100.0)

    def drifting(key, pace, spike):
        levels[key] = max(0, levels[key] + chance.uniform(-pace, 1.1 * pace))
        roll = chance.random()
        return None if roll < 0.003 else int(levels[key]) + (spike if roll > 0.996 else 0)

    time = START
    for step in range(12_000):
        time += 2000 * MILLISECOND if step == 9_000 else chance.choice([0, 1, 250_000, 750_000])
        number, (flow, (version, paths)) = chance.choice(list(enumerate(flows.items())))
        if number % 6 == 1 and 2_000 < step < 6_500:
            continue
        if chance.random() < 0.01:
            paths.reverse()
        path = paths[chance.random() < 0.01]
        hops, delay = [], chance.choice([0, 0, 0, 0, 20 * MILLISECOND])
        for node in path:
            port, queue = (node + len(path)) % 2, number % 2
            is_bursting = node % 5 == 0 and step // 300 % 7 == node // 5
            occupancy = drifting(("occupancy", node, port, queue), 2, 500)
            hops.append(
                Hop(
                    node,
                    port + (chance.random() < 0.001),
                    drifting(("latency", flow, node), 6, 900),
                    queue,
                    occupancy + chance.randrange(380, 400) if occupancy and is_bursting else occupancy,
                    drifting(("utilization", node, port), 0.7, 30),
                    drifting(("congestion", node, port, queue), 0.3, 9),
                    (time - delay + 77 * node) % 2**32 if number % 3 else None,
                )
            )
        # Some senders tell in the header how late a report is, by its clock or by its number.
        clock = (time - delay) % 2**32 if version != "2.0" and number % 4 == 0 else 0
        sequence = (time - delay - START + 10**9) // 10**5 if number % 2 == 0 and version == "2.0" else 0
        yield time, flow, hops, version, sequence, clock


# test_why.py and test_blame.py check the blame.
UNMODELLED = ("id", "schema", "culprits", "culprit_groups", "evidence", "congestion")


def by_key(events):
    """Each key's events, in order."""
    histories = defaultdict(list)
    for event in events:
        key = json.dumps([event.get(name) for name in ("type", "flow", "node_id", "egress_port", "queue_id")])
        histories[key].append({name: value for name, value in event.items() if name not in UNMODELLED})
    return histories


@pytest.mark.parametrize(
    ("seed", "mode", "extra"),
    [
        (1, "threshold", {}),
        (2, "interval", {}),
        (3, "threshold", {"reporter.filter": "false", "reporter.copies": 4}),
        (4, "interval", {"collector.full_scan": "true", "collector.store_mib": 1, "reporter.copies": 1}),
        (
            5,
            "threshold",
            {"collector.drain_lists_every": "1h", "collector.list_entries": 4096, "collector.mtu": 4096},
        ),
    ],
)
def test_events_equal_the_naive_models(tmp_path, seed, mode, extra):
    extra = extra | {"reporter.cores": 1 + seed % 2}
    model, frames = Model(DURATIONS | LEVELS | {"mode": mode}), []
    for time, flow, hops, version, sequence, clock in traffic(seed):
        sent = (None if version == "0.5" else hops[-1].node, clock, sequence)
        model.observe(time, flow, hops, has_congestion=version == "0.5", sent=sent)
        frames.append((time, frame(report(flow, hops, version, sequence, clock))))
    model.pass_time(frames[-1][0])
    (tmp_path / "traffic.pcap").write_bytes(pcap(frames))

    events, ledger = replay(tmp_path / "traffic.pcap", *detect_flags(mode), *settings(extra))

    exported, expected = (
        by_key(event | {"time": nanoseconds(event["time"])} for event in events),
        by_key(model.events),
    )
    assert exported.keys() == expected.keys()
    for key, history in expected.items():
        assert exported[key] == history, key

    metrics = [
        "flow_path",
        "flow_latency",
        "hop_latency",
        "queue_occupancy",
        "queue_congestion",
        "link_utilization",
    ]
    every_kind = {(metric, reason) for metric in metrics for reason in ("new", "change", "refresh")}
    every_kind |= {("flow_path", "expired"), ("congestion", "start"), ("congestion", "end")}
    assert {(event["type"], event["reason"]) for event in events} == every_kind
    assert (
        len({event["id"] for event in events})
        == len(events)
        == ledger["events"]
        == ledger["journal"]["events_written"]
    )
    assert ledger["reports_decoded"] == len(frames)
    assert (ledger["reporter"]["reports_filtered"] > 1000) == ("reporter.filter" not in extra)
    assert ledger["reporter"]["appends"] == ledger["collector"]["entries_drained"]
    assert ledger["reporter"]["key_writes"] == ledger["translator"]["key_writes"]
    assert ledger["translator"]["rdma_sent"] == ledger["responder"]["writes"]

    schema = jsonschema.Draft202012Validator(json.loads((ROOT / "docs/event.schema.json").read_text()))
    for event in {(event["type"], event["reason"]): event for event in events}.values():
        schema.validate(event)


def test_a_replay_is_repeatable_to_the_last_id_and_packet(tmp_path):
    capture = tmp_path / "traffic.pcap"
    capture.write_bytes(pcap((time, frame(report(*parts))) for time, *parts in traffic(6)))
    first, second = (
        replay(capture, *detect_flags("threshold"), "--wire-dump", tmp_path / name)[0] for name in "ab"
    )
    assert first == second
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


@pytest.mark.parametrize("full_scan", ["false", "true"])
def test_paths_and_their_changes_reach_influx_from_drained_keys_alone(tmp_path, influx, full_scan):
    flows = [Flow(src_port=port) for port in range(100)]
    paths = [[1, 2, 3], [1, 4, 3], list(range(1, 17)), [1, 2, 3]]
    reports = [
        report(flow, [Hop(node) for node in path]) for path in paths for _ in range(3) for flow in flows
    ]
    capture = capture_of(tmp_path / "paths.pcap", reports, step=MILLISECOND)
    flags = settings({"reporter.append_flow_changes": "false", "collector.full_scan": full_scan})

    events, ledger = replay(capture, "--shift-to-now", *influx.flags, *flags)

    # Every Append was of a queue or a link, or held statistics.
    appends = ledger["reporter"]["appends"] - ledger["reporter"]["statistics_appends"]
    assert appends == sum("flow" not in event for event in events)
    histories = defaultdict(list)
    for row in influx.rows("SELECT src_port, path, reason FROM flow_path"):
        histories[row["src_port"]].append((row["reason"], [int(node) for node in row["path"].split(",")]))
    assert histories == {
        port: list(zip(["new", "change", "change", "change"], paths, strict=True)) for port in range(100)
    }


def test_behind_a_nic_the_drain_reads_the_slots_that_the_translator_names(tmp_path):
    # A change every 20 ms for 4 s, which is 40 drains of the stores.
    reports = [report(Flow(src_port=at % 100), [Hop(1), Hop(2 + at // 100)]) for at in range(200)]
    capture = capture_of(tmp_path / "paths.pcap", reports, step=20 * MILLISECOND)
    only_keys = {"reporter.append_flow_changes": "false", "collector.store_mib": 1}

    expected, _ = replay(capture, *settings(only_keys))
    events, ledger = replay(capture, *settings(only_keys | {"collector.full_scan": "true"}))

    assert events == expected and sum(event["type"] == "flow_path" for event in events) == 200
    slots = sum(2**20 // size for size in (64, 128, 256))
    assert slots <= ledger["collector"]["slots_scanned"] < 4 * slots


def test_each_sender_has_its_own_time_unit(tmp_path):
    senders = ["192.0.2.10", "192.0.2.200", "2001:db8::5", "198.51.100.1"]
    frames = [
        (START, frame(report(Flow(src_port=at), [Hop(1, latency=5000)]), sender))
        for at, sender in enumerate(senders)
    ]
    (tmp_path / "units.pcap").write_bytes(pcap(frames))
    (tmp_path / "units.toml").write_text(
        """
        [[reporter.senders]]
        address = "192.0.2.0/24"
        time_unit = "us"
        [[reporter.senders]]
        address = "192.0.2.200"
        time_unit = "ns"
        [[reporter.senders]]
        address = "2001:db8::/32"
        time_unit = "ms"
        """
    )
    events, ledger = replay(tmp_path / "units.pcap", "--config", tmp_path / "units.toml")
    latencies = {
        event["flow"]["src_port"]: event["value"] for event in events if event["type"] == "hop_latency"
    }
    # Five seconds is more than a latency can be, so it is left out and counted.
    assert (latencies, ledger["reporter"]["latencies_out_of_range"]) == ({0: 5_000_000, 1: 5000, 3: 5000}, 1)


def test_a_drop_says_where_and_why_and_leaves_the_path_alone(tmp_path):
    reports = [
        report(Flow(), [Hop(1), Hop(2)]),
        drop_report(Flow(), 2, 6, 3, 71),
        drop_report(Flow(), 2, 6, 3, 200),
    ]
    events, _ = replay(capture_of(tmp_path / "drops.pcap", reports))
    drops = [event for event in events if event["type"] == "drop"]
    assert [(drop["drop_code"], drop["drop_reason"]) for drop in drops] == [
        (71, "traffic_manager"),
        (200, "code_200"),
    ]
    assert {"flow": Flow().fields(), "node_id": 2, "egress_port": 6, "queue_id": 3}.items() <= drops[
        0
    ].items()
    assert [event["path"] for event in events if event["type"] == "flow_path"] == [[1, 2]]


def test_a_report_that_may_lack_hops_does_not_shorten_a_known_path(tmp_path):
    def through(*nodes, flag_at=None, flag=0):
        payload = bytearray(report(Flow(), [Hop(node) for node in nodes]))
        if flag_at:
            payload[flag_at] |= flag
        return bytes(payload)

    queue_report, over_mtu = {"flag_at": 3, "flag": 0x80}, {"flag_at": 63, "flag": 0x80}
    reports = [through(1, 2, 3), through(1, 2, **queue_report), through(1, 3, **over_mtu), through(1, 2, 3)]
    reports += [through(1, 4, 3, **queue_report), through(1, 4)]
    events, _ = replay(capture_of(tmp_path / "partial.pcap", reports))
    assert [event["path"] for event in events if "path" in event] == [[1, 2, 3], [1, 4, 3], [1, 4]]


def test_silence_still_ends_things_after_the_clock_steps_back(tmp_path):
    frames = [(START + 3600 * 10**9, frame(report(Flow(src_port=1), [Hop(2, port=9, occupancy=5000)])))]
    # The sequence goes on, which tells a step of the clock from a file that was joined out of order.
    frames += [
        (START + at * 10**9, frame(report(Flow(src_port=2), [Hop(2)], sequence=at + 1))) for at in range(40)
    ]
    (tmp_path / "step.pcap").write_bytes(pcap(frames))
    events, _ = replay(tmp_path / "step.pcap")
    endings = [
        (event["type"], event.get("flow")) for event in events if event["reason"] in ("end", "expired")
    ]
    assert endings == [("congestion", None), ("flow_path", Flow(src_port=1).fields())]

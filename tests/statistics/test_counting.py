"""What the reporter counts, and its way to the collector and InfluxDB, against counts and percentiles worked out here."""

import random
import socket
from collections import defaultdict

import pytest
from harness import LOCAL, eventually, replay, run_json
from namespace import Namespace
from packets import START, Flow, Hop, capture_of, drop_report, frame, pcap, report
from telemetry import (
    hop,
    int_1_0,
    int_2,
    ioam_trace,
    part_2_0,
    report_1_0,
    report_2_0,
    sent,
    shim_1_0,
    shim_2,
    udp_frame,
    write,
)
from test_collectors import Cluster
from test_formats import node, traced
from test_postcards import NORTH, at, postcards
from test_stats_command import NANOSECONDS, assert_near
from traffic import feed

SECOND = 10**9


def paths(seed, count):
    """Values from 0 to seconds, some of them not reported. Most reports are filtered, and some queues fill."""
    chance = random.Random(seed)

    def one(number):
        is_wild = chance.random() < 0.1
        latency = chance.randrange(2 ** chance.randrange(30)) if is_wild else chance.randrange(900, 1100)
        depth = chance.randrange(3000 if is_wild else 12)
        return Hop(
            number, chance.randrange(2), None if chance.random() < 0.01 else latency, number % 3, depth
        )

    return [[one(chance.choice([1, 2])), one(11), one(chance.choice([3, 4]))] for _ in range(count)]


def payloads_of(all_hops):
    """Through the fast path, its copy for IPv6, and the general parser."""
    flows = [Flow(), Flow("2001:db8::1", "2001:db8::2")]
    return [
        report(flows[number % 7 == 0], hops, ("1.0", "1.0", "2.0", "0.5")[number % 4])
        for number, hops in enumerate(all_hops)
    ]


def assert_agree(queues, pairs, all_hops):
    by_queue, by_pair = defaultdict(list), defaultdict(list)
    for hops in all_hops:
        by_pair[hops[0].node, hops[-1].node].append([it.latency for it in hops])
        for it in hops:
            by_queue[it.node, it.port, it.queue].append(it)
    assert (len(queues), len(pairs)) == (len(by_queue), len(by_pair))
    for row in queues:
        hops = by_queue[int(row["node_id"]), int(row["egress_port"]), int(row["queue_id"])]
        assert row["packets"] == len(hops)
        assert_near(row["hop_latency"], [it.latency for it in hops if it.latency is not None])
        assert_near(row["depth"], [it.occupancy for it in hops])
    for row in pairs:
        latencies = by_pair[int(row["src_node_id"]), int(row["dst_node_id"])]
        assert row["packets"] == len(latencies)
        assert_near(row["path_latency"], [sum(it) for it in latencies if None not in it])


def rows_of(*source):
    return [run_json("stats", "--by", by, *source) for by in ("queue", "pair")]


def wait_for_all(all_hops, *source):
    def packets():
        return [sum(row["packets"] for row in rows) for rows in rows_of(*source)]

    eventually(lambda: packets() == [3 * len(all_hops), len(all_hops)], "every packet", pause=0.3)
    assert_agree(*rows_of(*source), all_hops)


def points(influx, measurement, condition="time > 0"):
    """In the shape of the rows of `hopscope stats`."""
    rows = influx.rows(f"SELECT * FROM {measurement}_statistics WHERE {condition}")
    names, ranks = ("hop_latency", "depth", "path_latency"), ("p50", "p99", "p999", "max")
    return [
        row | {name: {rank: row.get(f"{name}_{rank}") for rank in ranks} for name in names} for row in rows
    ]


def test_each_interval_reaches_influxdb_whole_though_reports_cross_its_end_out_of_order(tmp_path, influx):
    all_hops, chance = paths(1, 6000), random.Random(2)
    times = [START + number * 5 * 10**6 + chance.randrange(40 * 10**6) for number in range(len(all_hops))]
    capture = tmp_path / "in.pcap"
    capture.write_bytes(pcap(zip(times, map(frame, payloads_of(all_hops)), strict=True)))
    _, ledger = replay(capture, *NANOSECONDS, *influx.flags)

    assert ledger["reporter"]["reports_filtered"] > 300
    for start in range(START, START + 30 * SECOND, 10 * SECOND):
        own = [
            hops for hops, time in zip(all_hops, times, strict=True) if start <= time < start + 10 * SECOND
        ]
        assert_agree(*(points(influx, kind, f"time = {start}") for kind in ("queue", "pair")), own)
    latencies = [hops[1].latency for hops in all_hops if hops[1].latency is not None]
    (spine,) = influx.rows("SELECT sum(*) FROM node_latency_statistics WHERE node_id = '11'")
    assert sum(spine.values()) - spine["time"] == len(latencies)
    assert spine["sum_up_to_20000"] == pytest.approx(sum(10_000 < it <= 20_000 for it in latencies), abs=3)


def test_the_appends_follow_the_queues_and_not_the_packets_and_none_are_sent_when_it_is_off(tmp_path):
    def appends(repeats, *flags):
        capture = capture_of(tmp_path / "in.pcap", payloads_of(paths(3, 200)) * repeats)
        return replay(capture, "--quiet", *NANOSECONDS, *flags)[1]["reporter"]["statistics_appends"]

    assert 0 == appends(1, "--set", "statistics.enabled=false") < appends(30) < 1.5 * appends(1)


def stacked(hops, full=0, sport=4000, **options):
    return sent(report_1_0(udp_frame(shim_1_0(int_1_0(hops, exceeded=full)), sport=sport), **options))


PATH = [hop(1), hop(2), hop(3)]
WHOLE, EACH_ONCE = stacked(PATH), {1: (1, 0), 2: (1, 0), 3: (1, 0)}
PORTLESS = [hop(number, ingress_port=None, egress_port=None) for number in (1, 2, 3)]
DROPPED = hop(2, drop_reason=71)
QUEUE_REPORT = sent(report_1_0(udp_frame(), hop(2), flags="Q"))


@pytest.mark.parametrize(
    ("frames", "nodes", "pairs"),
    [
        ([stacked(PATH[:1], local=hop(2), flags="Q"), WHOLE], EACH_ONCE, {(1, 3): (1, 0)}),
        (
            [WHOLE, stacked(PATH[:2], flags="QF"), stacked(PATH[:1], local=hop(2), flags="QF")],
            EACH_ONCE,
            {(1, 3): (1, 0)},
        ),
        ([stacked(PATH, flags="QF")], EACH_ONCE, {(1, 3): (1, 0)}),
        (
            [stacked(PATH[:2]), *(sent(report_1_0(udp_frame(), it)) for it in PATH[1:])],
            EACH_ONCE,
            {(1, 2): (1, 0)},
        ),
        (
            [WHOLE, stacked(PATH[:1], local=DROPPED, flags="DF")],
            EACH_ONCE | {1: (2, 0), 2: (1, 1)},
            {(1, 3): (1, 1)},
        ),
        ([QUEUE_REPORT], {2: (0, 0)}, {}),
        ([QUEUE_REPORT, WHOLE], EACH_ONCE, {(1, 3): (1, 0)}),
        ([QUEUE_REPORT, sent(report_1_0(udp_frame(), hop(2)))], {2: (1, 0)}, {}),
        ([sent(report_1_0(udp_frame(), hop(2), flags="QF"))], {2: (1, 0)}, {}),
        (
            [stacked(PATH, sport=1), stacked(PATH[:2], flags="QF"), stacked(PATH, flags="QF")],
            dict.fromkeys(EACH_ONCE, (2, 0)),
            {(1, 3): (2, 0)},
        ),
        ([stacked(PATH[:1], flags="QF"), stacked(PATH[:2], flags="QF"), WHOLE], EACH_ONCE, {(1, 3): (1, 0)}),
        ([stacked(PATH[:2], flags="QF"), stacked(PATH, flags="QF")], EACH_ONCE, {(1, 3): (1, 0)}),
        (
            [stacked(PORTLESS[:2], flags="QF"), stacked(PORTLESS, flags="QF")],
            EACH_ONCE,
            {(1, 3): (1, 0)},
        ),
        (
            [sent(report_2_0(part_2_0(udp_frame(shim_2(int_2(PATH[:2]))), flags="FI")))],
            {1: (1, 0), 2: (1, 0)},
            {},
        ),
        ([stacked(PATH, full=1)], EACH_ONCE, {}),
        ([stacked([hop(1), hop(2, node_id=None), hop(3)])], {1: (1, 0), 3: (1, 0)}, {(1, 3): (1, 0)}),
        (postcards(1, NORTH), EACH_ONCE, {}),
        (
            [traced(ioam_trace([node(1, 63), node(2, 62)], 0xFA0000, 6))] * 2,
            {1: (2, 0), 2: (2, 0)},
            {(1, 2): (2, 0)},
        ),
    ],
    ids=[
        "a queue report on the way",
        "reports on the way that look like the sink's",
        "the sink's own queue report",
        "postcards beside a stack",
        "a drop",
        "a queue report alone",
        "a queue report before the flow's first stack",
        "a queue report beside a postcard",
        "a postcard from a deep queue",
        "a new flow's report on the way that looks like the sink's",
        "such reports before any whole one",
        "such a report before the sink's own queue report",
        "the same without ports",
        "an intermediate report",
        "a full stack",
        "an unnamed hop",
        "postcards",
        "IOAM",
    ],
)
def test_a_packet_counts_once_at_each_hop(tmp_path, frames, nodes, pairs):
    source = ("--from", write(tmp_path / "in", frames), *NANOSECONDS)
    by_node, by_pair = (run_json("stats", "--by", by, *source) for by in ("node", "pair"))
    assert {row["node_id"]: (row["packets"], row["drops"]) for row in by_node} == nodes
    assert {
        (row["src_node_id"], row["dst_node_id"]): (row["packets"], row["drops"]) for row in by_pair
    } == pairs


@pytest.mark.parametrize("last", ["F", "QF"])
def test_traffic_counts_a_packet_once_though_switches_on_the_way_report_it_like_the_sink(tmp_path, last):
    frames = [stacked(PATH[:1], flags="QF"), stacked(PATH, flags=last), stacked(PATH[:2], flags="QF")] * 4
    rows = run_json("top", "summary", "ports", "--from", write(tmp_path / "in", frames))
    assert [row["packets"] for row in rows if row["type"] == "traffic"] == [4]
    assert {row["packets"] for row in rows if row["type"] == "port_rate"} == {4}


def test_a_reporter_counts_the_sinks_queue_reports_and_tells_of_those_that_it_cannot_place(roles):
    def payload(hops, flags, sport):
        return report_1_0(udp_frame(shim_1_0(int_1_0(hops)), sport=sport), flags=flags)

    collector, _ = roles.collector(), roles.translator()
    reporter = roles.reporter("--listen", "127.0.0.1:0", *NANOSECONDS)
    # The sink of the last flow reports elsewhere.
    feed(reporter, [payload(PATH, "F", 1), payload(PATH, "QF", 2)] * 3 + [payload([hop(7)], "QF", 3)] * 5)

    def counts():
        rows = run_json("stats", "--by", "node", "--url", collector.url)
        ledger = collector.get("/api/v1/ledger")
        return {row["node_id"]: row["packets"] for row in rows}, ledger["reporter"].get("reports_undecided")

    eventually(lambda: counts() == (dict.fromkeys(EACH_ONCE, 6), 5), "the counts", pause=0.3)


def test_a_report_on_the_way_before_the_sinks_is_no_reroute(tmp_path):
    capture = write(tmp_path / "in", [stacked(PATH[:2], flags="QF"), WHOLE])
    assert run_json("incidents", "--kind", "reroute", "--from", capture, *NANOSECONDS) == []


def test_a_report_from_a_queue_that_leads_on_is_no_path_and_the_sinks_own_is(tmp_path):
    on_the_way = [stacked(PATH[:2], flags="QF"), WHOLE]
    frames = [stacked(PATH, sport=1), *on_the_way, stacked(PATH, flags="QF", sport=2)]
    events, _ = replay(write(tmp_path / "in", frames), *NANOSECONDS)
    paths = [(it["flow"]["src_port"], it["reason"], it["path"]) for it in events if it["type"] == "flow_path"]
    assert paths == [(port, "new", [1, 2, 3]) for port in (1, 4000, 2)]


def test_queue_reports_give_depths_and_no_latencies(tmp_path):
    (row,) = run_json("stats", "--from", write(tmp_path / "in", [QUEUE_REPORT]), *NANOSECONDS)
    assert row["depth"]["max"] == hop(2)["queue_occupancy"] and "hop_latency" not in row


def test_postcards_have_uplinks_by_their_joined_paths(tmp_path):
    frames = [timed for number in range(30) for timed in at(20 * number, postcards(number, NORTH))]
    (leaf,) = run_json(
        "stats", "--by", "uplinks", "--node", 1, "--from", write(tmp_path / "in", frames), *NANOSECONDS
    )
    assert [(it["egress_port"], it["next_node_id"], it["packets"]) for it in leaf["uplinks"]] == [(12, 2, 30)]


def test_two_reporters_agree_with_the_capture_through_loss_a_kill_and_a_stop(roles):
    all_hops = paths(4, 3000)
    payloads = payloads_of(all_hops)
    with Namespace() as namespace, namespace.entered():
        namespace.nft("""table ip loss { counter lost {}; chain in { type filter hook input priority 0
            udp dport { 40040, 4791 } numgen random mod 20 == 0 counter name lost drop; }; }""")
        collector, _ = roles.collector(), roles.translator()
        one, other = (roles.reporter("--listen", "127.0.0.1:0", *NANOSECONDS) for _ in range(2))
        feed(one, payloads[:1000])
        feed(other, payloads[1000:2000])
        eventually(lambda: rows_of("--url", collector.url)[0], "the first statistics")
        collector.kill()
        feed(one, payloads[2000:2900])
        collector = roles.collector()
        wait_for_all(all_hops[:2900], "--url", collector.url)
        assert "packets 0 " not in namespace.nft("list counter ip loss lost")
        namespace.nft("delete table ip loss")
        feed(other, payloads[2900:])
        other.stop()
        wait_for_all(all_hops, "--url", collector.url)


def test_with_several_collectors_one_has_the_whole_network_and_the_drops_of_pairs_add_up(start, tmp_path):
    names, all_hops = ["a", "b"], paths(5, 600)
    cluster = Cluster(start, tmp_path, names)
    reporter = cluster.roles["a"].reporter(*cluster.config(names), *NANOSECONDS)
    eventually(lambda: reporter.output.count("INFO connected") == 2, "both connections")
    feed(reporter, (report(Flow(src_port=port), hops) for port, hops in enumerate(all_hops)))
    wait_for_all(all_hops, *cluster.config(names))
    assert sorted(len(rows_of("--url", it.url)[0]) for it in cluster.collectors.values()) == [0, 10]
    feed(reporter, (drop_report(Flow(src_port=port), 11, 0, 2, 71) for port in range(50)))

    def drops():
        return [sum(row["drops"] for row in rows) for rows in rows_of(*cluster.config(names))]

    eventually(lambda: drops() == [50, 50], "every drop", pause=0.3)


def test_what_influxdb_missed_in_an_outage_is_written_after_a_restart(start, influx, tmp_path):
    flags = (*LOCAL, *NANOSECONDS, "--data-dir", tmp_path / "data")

    def packets():
        return sum(row["packets"] for row in points(influx, "pair"))

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        outage = ["--influx", f"http://127.0.0.1:{deaf.getsockname()[1]}"]
        for sink, expected in ((influx.flags, 50), (outage, 50), (influx.flags, 150)):
            appliance = start("run", *flags, *sink)
            feed(appliance, payloads_of(paths(6, 50)))
            # At once, so that the stop has to bring out what was counted.
            appliance.stop()
            assert packets() == expected

"""The P4 reporter on simple_switch, against the tables of docs/guides/p4-reporter.md and the wire formats."""

import random
import socket
import struct
import time
from collections import Counter

import pytest
from bmv2_lab import frames, tap, toml
from chain import HOSTS, LEFT, MACS, RIGHT
from harness import eventually, nanoseconds, run, run_json, settings
from packets import Flow as ReportedFlow
from packets import Hop
from packets import report as int_report
from reporter_bench import (
    APPEND,
    DROP,
    HOSTS6,
    KEY_WRITE,
    LATENCY,
    MARKER,
    PATH,
    QUEUE,
    RULES,
    SAMPLE,
    TRANSLATOR,
    Bench,
    Flow,
    tagged_frames,
)
from scapy.layers.inet import IP, TCP, UDP, IPOption_NOP
from scapy.layers.inet6 import IPv6, IPv6ExtHdrHopByHop
from scapy.layers.l2 import Dot1Q, Ether

REFRESH, COLUMNS, HAS_HOLES, HAS_FLOW = 0x01, 0x0C, 0x10, 0x20
# Each flow has this many reports of a kind in a window of the switch's clock.
BUDGET, WINDOW = 16, 1.048576
KINDS_OF_PACKET = [
    Flow(4100 + at, ipv6, vlans=vlans, **transport)
    for at, (ipv6, vlans, transport) in enumerate(
        (ipv6, vlans, transport)
        for ipv6 in (False, True)
        for vlans in ((), (7,), (300, 7))
        for transport in ({}, {"tcp": True}, {"qp": 0xABCDEF})
    )
]


def pass_on(sender, receiver, *payloads):
    for payload in payloads:
        sender.send(payload)
        assert receiver.recv(10_000) == payload


def calm(*nodes):
    return [(node, RIGHT, 1000, 0) for node in nodes]


def most_within(seconds, count=BUDGET):
    return count * (int(seconds / WINDOW) + 2)


@pytest.mark.parametrize("length", [1, 2, 8, 9])
def test_packets_are_restored_exactly_and_their_path_is_written_once(lab, start, length):
    bench, rng = Bench(lab, start, length, copies=3), random.Random(length)
    # Around the longest that INT is added to, and one that is sent in fragments.
    sizes = (0, 1, 18, 36, 1336, 1337, 1472, 4000)
    pass_on(*bench.udp_pair(4000, 5000), *(rng.randbytes(size) for size in sizes))
    pass_on(*bench.udp_pair(4001, 5001), b"not watched")

    (record,) = bench.records()
    sink, epoch, has_holes = bench.nodes[-1], record.dta[6:8], length > 8
    nodes = bench.nodes[:7] + [sink] if has_holes else bench.nodes
    expected = struct.pack("!BBBBH2sI", KEY_WRITE, 1, 0, 1, sink, epoch, 0) + struct.pack("!BB2xI", 3, 16, 0)
    flags = REFRESH | COLUMNS | HAS_HOLES * has_holes
    header = struct.pack("!BBBBH2sIQ", PATH, flags, len(nodes), 7 * has_holes, sink, epoch, 1, 0)
    assert record.dta[:56] == expected + Flow().key + header
    found, latencies, ports = record.columns
    assert (found, ports) == (nodes, [RIGHT] * len(nodes))
    assert all(0 < latency < 10**9 for latency in latencies)

    data = rng.randbytes(30_000)
    assert bench.echo_over_tcp(4002, 5000, data) == data
    paths = [(record.key, record.columns[0]) for record in bench.records()]
    # A lone switch is the sink of the answers too.
    assert (paths[0], len(paths)) == ((Flow(4002, tcp=True).key, nodes), 1 + (length == 1))
    assert bench.assert_unharmed() > 40

    sent = [flow.frame() for flow in KINDS_OF_PACKET]
    assert bench.cross(*sent) == sent
    paths = {record.key: record.columns[0] for record in bench.records()}
    assert paths == {flow.key: nodes for flow in KINDS_OF_PACKET}


def test_the_collector_gets_every_hop_of_every_kind_of_packet(lab, start):
    bench, expected = Bench(lab, start, 1, has_source=False), {}
    for at, flow in enumerate(KINDS_OF_PACKET):
        hops = [(4_000_000_000 + hop, 300 + hop, 70_000 * at + hop, 0) for hop in range(1 + at % 7)]
        assert bench.cross(flow.frame(hops)) == [flow.frame()]
        expected[flow.src_port] = flow, hops
    for record in bench.records():
        flow, hops = expected[int.from_bytes(record.key[-4:-2])]
        assert (record.key, record.size_class) == (flow.key, 1 + (flow.ipv6 and len(hops) >= 6))
        nodes, latencies, ports = (column[:-1] for column in record.columns)
        assert list(zip(nodes, ports, latencies, strict=True)) == [hop[:3] for hop in hops]
    for event in bench.events("flow_path", len(expected)):
        flow, hops = expected[event["flow"]["src_port"]]
        assert (event["flow"].get("vlan"), event["flow"].get("qp", 0)) == ((*flow.vlans, None)[0], flow.qp)
        path = list(zip(event["path"], event["egress_ports"], strict=True))
        assert path == [hop[:2] for hop in hops] + [(101, RIGHT)]
    assert bench.events("flow_latency", len(expected))
    assert bench.ledger(len(expected))["key_writes"] == len(expected)


def test_packets_that_cannot_have_int_pass_unchanged_and_flooded_ones_lose_it(lab, start):
    bench = Bench(lab, start, 2)
    inside, start_of = tap(f"s1-{LEFT}"), Ether(Flow().frame()[:14])
    link, udp, ip = Ether(src=start_of.src, dst=start_of.dst), UDP(dport=5000), IP(dst=HOSTS[1])
    unfit = [
        link / IP(dst=HOSTS[1], options=[IPOption_NOP()]) / udp,
        link / IP(dst=HOSTS[1], flags="MF") / udp,
        link / IPv6(dst="2001:db8::2") / IPv6ExtHdrHopByHop() / udp,
        link / Dot1Q() / Dot1Q() / Dot1Q() / ip / udp,
        link / ip / UDP(dport=4791) / bytes(15),
        Flow().frame(payload=bytes(1337)),
        Flow(ipv6=True).frame(payload=bytes(1317)),
        Flow().frame(dst="02:00:00:00:00:99"),
    ]
    sent = [bytes(packet) for packet in unfit]
    assert bench.cross(*sent) == sent and set(sent) <= set(tagged_frames(inside))
    assert bench.records() == []
    longest = [Flow().frame(payload=bytes(1336)), Flow(ipv6=True).frame(payload=bytes(1316))]
    assert bench.cross(*longest) == longest and len(bench.records()) == 2

    upstream = tap(f"s0-{RIGHT}")
    upstream.send(Flow().frame(calm(1, 2), dst="02:00:00:00:00:99"))
    eventually(lambda: sent[-1] in frames(bench.taps[1]), "the flooded packet without INT")
    header = MARKER + bytes.fromhex("10060000 20000303 d0000000 00000000")
    upstream.send(foreign := Flow().frame(payload=header + bytes(12)))
    eventually(lambda: foreign in frames(bench.taps[1]), "the packet with INT of another layout")


def test_packets_whose_lengths_would_hide_their_int_from_the_sink_get_none(lab, start):
    bench, link = Bench(lab, start, 2), Ether(src=MACS[0], dst=MACS[1])
    sent = [
        bytes(link / IP(dst=HOSTS[1], len=20) / TCP(flags="R") / bytes(6)),
        bytes(link / IP(dst=HOSTS[1]) / UDP(dport=5000, len=65_510) / bytes(18)),
        bytes(link / IPv6(dst=HOSTS6[1]) / TCP(flags="R"))[:60],
    ]
    assert bench.cross(*sent) == sent


def test_the_id_the_mtu_and_a_rules_source_are_as_set(lab, start):
    watch = [{"src_ip": HOSTS[0], "src_port": port} for port in (4000, 4001)] + [{"src_ip": "10.0.9.0/24"}]
    bench = Bench(lab, start, 2, watch=watch, id=7, mtu=1000)
    sent = [Flow(port).frame(payload=bytes(size)) for port, size in ((4000, 836), (4001, 837), (4002, 9))]
    assert bench.cross(*sent) == sent
    (record,) = bench.records()
    assert (record.key, record.dta[4:6], record.dta[40:42]) == (Flow().key, b"\0\7", b"\0\7")


def test_int_on_the_wire_is_version_2_1(lab, start):
    bench = Bench(lab, start, 3)
    inside = tap(f"s2-{LEFT}")
    pass_on(*bench.udp_pair(4000, 5000), b"payload")
    (packet,) = (Ether(frame) for frame in frames(inside) if frame.endswith(b"payload"))
    payload = bytes(packet[UDP].payload)
    assert payload[:24] == MARKER + bytes.fromhex("100b0000 20000405 f0000000 00000000")
    (record,) = bench.records()
    hops = [(node, LEFT, RIGHT, record.columns[1][node - 101], 0) for node in (102, 101)]
    assert list(struct.iter_unpack("!IHHII", payload[24:-7])) == hops
    assert (packet[IP].len, packet[UDP].len) == (len(packet) - 14, len(packet) - 34)


def test_int_from_a_host_is_dropped_counted_and_reported_within_the_budget(lab, start):
    bench, flow, began = Bench(lab, start, 1), Flow(ipv6=True, vlans=(7,), qp=5), time.monotonic()
    for _ in range(100):
        bench.taps[0].send(flow.frame(calm(1, 2)))
    assert bench.cross(Flow().frame()) == [Flow().frame()]
    seconds, records = time.monotonic() - began, bench.records(DROP)
    assert BUDGET <= len(records) <= most_within(seconds) < 100
    payload = struct.pack("!BBHIBB", 0x20, 0xFF, 0xFFFF, 101, 80, 2).ljust(60, b"\0")
    assert {(record.key, record.payload) for record in records} == {(flow.key, payload)}
    event = bench.events("drop", len(records))[0]
    assert (event["drop_reason"], event["node_id"], "egress_port" in event) == ("acl_deny", 101, False)
    counts = bench.ledger(201)
    assert (counts["rejected"], counts["discards_unreported"]) == ({"int_from_host": 100}, 100 - len(records))


def overflow(bench, place, sent=None):
    """Returns how many packets one switch's queue has dropped."""
    bench.cross(Flow().frame())
    bench.switches[place].command(f"register_write queue_limit 0 5\nset_queue_rate 50 {RIGHT}")
    for _ in range(15):
        bench.taps[0].send(sent or Flow().frame())
    time.sleep(1.2)
    lost = 15 - sum(frame.endswith(b"payload") for frame in frames(bench.taps[1]))
    assert 0 < lost < 15
    return lost


def test_a_queues_drops_are_reported_with_their_place(lab, start):
    bench = Bench(lab, start, 2)
    lost = overflow(bench, 1)
    places = [
        (it["drop_reason"], it["node_id"], it["egress_port"], it["queue_id"])
        for it in bench.events("drop", lost)
    ]
    assert places == lost * [("traffic_manager", 102, RIGHT, 0)]

    bench.switches[1].command(f"register_write queue_limit 0 0\nset_queue_rate 100000 {RIGHT}")
    bench.wire = tap("unheard")
    lost = overflow(bench, 0)
    payload = struct.pack("!BBHIBB", 0x20, 0, RIGHT, 101, 71, 2).ljust(84, b"\0")
    assert [(record.key, record.payload) for record in bench.records()] == lost * [(Flow().key, payload)]


@pytest.mark.parametrize("hops", [6, 7])
def test_a_transit_switch_reports_the_drop_of_a_packet_with_a_full_stack(lab, start, hops):
    bench, flow = Bench(lab, start, 2, has_source=False), Flow(ipv6=True, vlans=(300, 7), qp=9)
    bench.wire = tap("unheard")
    lost = overflow(bench, 0, flow.frame(calm(*range(1, 1 + hops))))
    payload = struct.pack("!BBHIBB", 0x20, 0, RIGHT, 101, 71, 2).ljust(60, b"\0")
    assert [(record.key, record.payload) for record in bench.records()] == lost * [(flow.key, payload)]


def test_a_path_is_sent_again_when_it_changes_and_when_the_collector_restarts(lab, start):
    bench = Bench(lab, start, 1, has_source=False)
    paths = [calm(1, 2), calm(1, 3), [(1, 9, 1000, 0), *calm(3)], calm(1, 3, 4)]
    bench.cross(*(Flow().frame(hops) for hops in paths for _ in range(2)))
    records = bench.records()
    assert [record.columns[0][:-1] for record in records] == [[hop[0] for hop in hops] for hops in paths]
    assert [(record.opcode, record.sequence, record.stamp) for record in records] == [
        (KEY_WRITE, 0, 1),
        *((APPEND, at, at + 2) for at in range(3)),
    ]

    bench.collector.stop()
    start("collector", *settings(RULES))
    bench.switches[0].wait_for("following the collector's rules", times=2)
    bench.cross(*2 * [Flow().frame(paths[-1])])
    assert [(record.columns[0], record.stamp) for record in bench.records()] == [([1, 3, 4, 101], 5)]


def test_a_steady_flow_is_refreshed_once_in_each_period(lab, start):
    bench = Bench(lab, start, 2, {"detect.refresh": "1s"})
    pair, began = bench.udp_pair(4000, 5000), time.monotonic()
    while time.monotonic() - began < 3.6:
        pass_on(*pair, b"steady")
        time.sleep(0.01)
    found = [(record.opcode, record.flags, record.columns[0]) for record in bench.records()]
    assert found == 4 * [(KEY_WRITE, REFRESH | COLUMNS, bench.nodes)]


def test_a_latency_is_reported_when_it_changes_at_an_earlier_hop_or_at_the_sink(lab, start):
    bench = Bench(lab, start, 1, {"detect.hop_latency": "300ms"}, has_source=False)

    def waited(milliseconds):
        return Flow().frame([*calm(1), (2, RIGHT, milliseconds * 10**6, 0)])

    bench.cross(waited(1))
    # The first path is a Key-Write, which the collector would pass over after the Appends.
    bench.events("hop_latency", 3)
    bench.cross(waited(100), waited(700), waited(710), waited(2))
    assert [record.columns[1][1] // 10**6 for record in bench.records()] == [1, 700, 2]

    # All are in the queue before the first has waited, so no later packet could tell of it.
    bench.switches[0].command(f"set_queue_rate 20 {RIGHT}")
    bench.cross(*16 * [waited(2)])
    records = bench.records()
    assert records and {(record.kind, record.key) for record in records} == {(LATENCY, Flow().key)}
    hop, port, node, value, previous = struct.unpack_from("!BxHIQQ", records[-1].payload)
    assert (hop, port, node, previous) == (2, RIGHT, 101, 2**64 - 1) and value > 500 * 10**6
    events = bench.events("hop_latency", 6)
    assert any(
        (it["node_id"], it["reason"]) == (101, "change") and it["value"] > 300 * 10**6 for it in events
    )


def test_a_sprayed_flow_keeps_to_its_budget_and_becomes_a_set_and_its_last_path_is_not_lost(lab, start):
    bench, rng = Bench(lab, start, 1, has_source=False), random.Random(1)
    ways = [Flow().frame([(1, spine, 1000, 0), *calm(spine)]) for spine in (11, 12, 13, 14)]
    began = time.monotonic()
    bench.cross(*rng.choices(ways, k=1000), pause=0.002)
    seconds = time.monotonic() - began
    assert BUDGET < len(bench.records()) <= most_within(seconds) < 200
    members = bench.events("path_set")[-1]["members"]
    assert {member["path"][1] for member in members} == {11, 12, 13, 14}
    assert len(bench.events("flow_path")) < BUDGET

    last = Flow().frame(calm(1, 99))
    bench.cross(*10 * ways, last)
    time.sleep(WINDOW)
    bench.cross(last, last)
    nodes = [record.columns[0] for record in bench.records()]
    assert nodes[-1] == [1, 99, 101] and nodes.count(nodes[-1]) == 1


def why(bench, *flags):
    def ended():
        return [event for event in bench.events("congestion") if event["reason"] == "end"]

    eventually(ended, "the congestion to end")
    return eventually(lambda: run_json("why", "--url", bench.collector.url, *flags), "an answer")[0]


@pytest.mark.parametrize("place", [0, 1, 2])
def test_congestion_is_appended_within_its_quota_and_why_names_the_culprit(lab, start, place):
    bench = Bench(lab, start, 3, congestion_quota=5, essential=True, immediate=True)
    began = time.time_ns()
    seconds = bench.congest(place, bench.udp_pair(4000, 5000), bench.udp_pair(4001, 4791))
    records = bench.records(QUEUE, SAMPLE)
    assert {record.place for record in records} == {(bench.nodes[place], RIGHT, 0)}
    queues = [record for record in records if record.kind == QUEUE]
    assert 3 <= len(queues) <= 5 * seconds + 1 + most_within(seconds, 2)
    for sequence, record in enumerate(queues):
        assert (record.opcode, record.dta_flags, record.sequence) == (APPEND, 0xC0, sequence)
        occupancy, congestion, peak = struct.unpack_from("!III", record.payload)
        assert (50 <= occupancy < 210, congestion, peak, record.flags) == (True, 2**32 - 1, 0, HAS_FLOW)
    assert {int.from_bytes(record.payload[24:26]) for record in queues} == {4000, 4001}
    assert {record.dta_flags for record in records if record.kind == SAMPLE} == {0}

    answer = why(bench)
    assert (answer["node_id"], answer["egress_port"], answer["queue_id"]) == (bench.nodes[place], RIGHT, 0)
    assert [culprit["flow"]["src_port"] for culprit in answer["culprits"]] == [4000]
    assert began - 2 * 10**9 < nanoseconds(answer["evidence"]["since"]) < time.time_ns()
    assert f"{HOSTS[0]}:4000 > {HOSTS[1]}:5000" in run("why", "--url", bench.collector.url).stdout


def test_a_queues_first_flows_are_named_beside_its_quota(lab, start):
    bench, began = Bench(lab, start, 1, has_source=False, congestion_quota=2), time.monotonic()
    sent = [Flow(port).frame([(1, 7, 1000, 60)]) for port in range(4000, 4200) for _ in range(2)]
    bench.cross(*sent, pause=0.001)
    seconds = time.monotonic() - began
    named = [int.from_bytes(record.payload[24:26]) for record in bench.records(QUEUE)]
    assert set(range(4000, 4032)) <= set(named) and len(named) <= most_within(seconds, 32 + 3) < 200


def test_samples_grow_rare_and_their_weights_add_up_to_each_flows_bytes(lab, start):
    bench, full = Bench(lab, start, 1, has_source=False), [(1, 7, 1000, 60)]
    flows = [Flow(4000, ipv6=True), Flow(4001, qp=9)]
    # In turn, which would hide one of them from a sample of every fourth packet.
    sent = 1000 * [flow.frame(full, bytes(400)) for flow in flows]
    for at in range(0, len(sent), 100):
        bench.cross(*sent[at : at + 100])
    weights, rates = Counter(), Counter()
    for record in bench.records(SAMPLE):
        key = record.payload[20 : 60 if record.payload[20] == 6 else 36]
        count, total = struct.unpack_from("!QQ", record.payload, 4)
        reports, length, lines, flags, rate = struct.unpack_from("!Q8xHBBI", record.payload, 20 + len(key))
        assert (reports, lines, flags, total, count) == (1, 1, 3 if rate else 1, count, length * max(rate, 1))
        assert length == {flows[0].key: 448, flows[1].key: 440}[key]
        weights[key] += max(rate, 1)
        rates[rate] += 1
    assert {0, 4} <= rates.keys() <= {0, 4, 16, 64} and rates.total() < 1000
    assert all(300 < weights[flow.key] < 2200 for flow in flows)
    assert {culprit["flow"]["src_port"] for culprit in why(bench)["culprits"]} == {4000, 4001}


def test_congestion_is_found_among_new_flows_and_no_hop_hides_another(lab, start):
    bench = Bench(lab, start, 1, has_source=False)
    hops = [(node, 7, 1000, 49 if node == 4 else 50 + node) for node in range(1, 8)]
    flows = [Flow(port) for port in range(4000, 4200)]
    bench.cross(*(flow.frame(hops) for flow in flows), pause=0.003)
    records = bench.records()
    assert {record.key for record in records if record.kind == PATH} == {flow.key for flow in flows}
    depths = {
        (record.place, int.from_bytes(record.payload[:4])) for record in records if record.kind == QUEUE
    }
    assert depths == {((node, 7, 0), 50 + node) for node in (1, 2, 3, 5, 6, 7)}
    assert {event["node_id"] for event in bench.events("congestion", 6)} == {1, 2, 3, 5, 6, 7}
    assert bench.ledger(len(flows))["reports_forwarded"] == len(flows)


def test_a_large_flow_that_crosses_two_congested_queues_leads_the_samples_of_both(lab, start):
    bench, both = Bench(lab, start, 1, has_source=False), [(1, 7, 1000, 60), (2, 7, 1000, 60)]
    large, small = Flow(4000).frame(both, bytes(400)), Flow(4001).frame([*calm(3), both[1]], bytes(400))
    # Too few for the samples to grow rare.
    bench.cross(*12 * [*8 * [large], small], pause=0.002)
    samples = Counter((it.place[0], int.from_bytes(it.payload[32:34])) for it in bench.records(SAMPLE))
    assert samples[1, 4000] > 21 and samples[2, 4000] > 21 > samples[2, 4001] > 0


def test_rare_samples_are_as_likely_between_other_congested_queues_as_alone(lab, start):
    bench, full = Bench(lab, start, 1, has_source=False), [(node, 7, 1000, 60) for node in (1, 2, 3)]
    between, alone = Flow(4000).frame(full), Flow(4001).frame([*calm(1), full[1]])
    rare, sent = Counter(), 0
    while rare.total() < 100 and sent < 40_000:
        sent += sum(len(bench.cross(*50 * [between, alone])) for _ in range(20))
        for record in bench.records(SAMPLE):
            if record.place[0] == 2 and int.from_bytes(record.payload[56:60]) >= 16:
                rare[int.from_bytes(record.payload[32:34])] += 1
    assert 0.3 < rare[4000] / rare.total() < 0.7
    assert bench.ledger(sent)["discards_unreported"] == 0


def test_a_software_reporter_reads_the_telemetry_reports(lab, start):
    bench = Bench(lab, start, 3, software={"address": TRANSLATOR})
    sent = [flow.frame(payload=bytes(size)) for size in (4, 600) for flow in KINDS_OF_PACKET]
    assert bench.cross(*sent, pause=0.005) == sent
    events = bench.events("flow_path", len(KINDS_OF_PACKET))
    found = {(it["flow"]["src_port"], it["flow"].get("vlan"), it["flow"].get("qp", 0)) for it in events}
    assert found == {(flow.src_port, (*flow.vlans, None)[0], flow.qp) for flow in KINDS_OF_PACKET}
    assert {tuple(event["path"]) for event in events} == {tuple(bench.nodes)}
    assert {event["node_id"] for event in bench.events("hop_latency", 3)} == set(bench.nodes)
    reports = [frame for frame in frames(bench.wire) if frame[36:38] == (54321).to_bytes(2)]
    for sequence, (report, frame) in enumerate(zip(reports, sent, strict=True)):
        assert len(report) == 14 + Ether(report)[IP].len == 70 + min(len(frame) + 56, 236)
        assert struct.unpack_from("!III4xHH", report, 42) == (0x171C0040, 103, sequence, LEFT, RIGHT)

    bench.congest(2, bench.udp_pair(4000, 5000), bench.udp_pair(4001, 4791))
    answer = why(bench)
    assert (answer["node_id"], [it["flow"]["src_port"] for it in answer["culprits"]]) == (103, [4000])
    lost = overflow(bench, 2)
    places = [(it["drop_reason"], it["node_id"], it["egress_port"]) for it in bench.events("drop", lost)]
    assert places == lost * [("traffic_manager", 103, RIGHT)]
    ledger = bench.collector.get("/api/v1/ledger")["reporter"]
    assert (ledger["rejected"], ledger["reports_lost_upstream"], ledger["time_units_assumed"]) == ({}, 0, 0)


def test_telemetry_reports_are_sampled_and_tell_of_drops_at_ingress(lab, start):
    bench = Bench(lab, start, 1, software={"address": TRANSLATOR, "udp_port": 54321, "sampling": 8})
    bench.taps[0].send(Flow().frame(calm(1)))
    (event,) = bench.events("drop")
    assert (event["drop_reason"], event["node_id"], "egress_port" in event) == ("acl_deny", 101, False)
    frames(bench.wire)
    bench.cross(*400 * [Flow().frame()], pause=0.001)
    assert 15 < len(frames(bench.wire)) < 100


def test_flows_and_ports_go_to_the_collectors_that_the_software_reporter_picks(lab, start):
    names, ports = ["east", "west", "north"], range(4000, 4060)
    controls = [f"127.0.0.{place + 1}:7471" for place in range(len(names))]
    addresses = [f"127.0.1.{place}" for place in range(1, len(names) + 1)]
    for place, control in enumerate(controls[1:], 3):
        own = {
            "control.listen": control,
            "collector.roce_address": f"127.0.0.{place}",
            "http.listen": "127.0.0.1:0",
        }
        start("collector", *settings(own | RULES))
    sections = [{"name": name, "control": control} for name, control in zip(names, controls, strict=True)]
    pairs = list(zip(sections, addresses, strict=True))
    collectors = [section | {"translator_address": address} for section, address in pairs]
    bench = Bench(lab, start, 1, collectors=collectors, has_source=False)
    bench.cross(*(Flow(port, ipv6=port % 2).frame([(port, RIGHT, 1000, 100)]) for port in ports), pause=0.002)
    picked = {record.key: record.to for record in bench.records(PATH, QUEUE)}
    assert len(picked) == 2 * len(ports) and set(picked.values()) == set(addresses)

    software = [section | {"translator": f"{address}:40040"} for section, address in pairs]
    (config := lab.folder / "software.toml").write_text(toml({"collectors": software}))
    translators, expected = [socket.socket(socket.AF_INET, socket.SOCK_DGRAM) for _ in addresses], {}
    for translator, address in zip(translators, addresses, strict=True):
        translator.setsockopt(socket.SOL_SOCKET, 33, 8 << 20)  # SO_RCVBUFFORCE
        translator.bind((address, 40040))
    reporter = start("reporter", "--config", config, "--set", "reporter.listen=127.0.0.1:54321")
    eventually(lambda: reporter.output.count("INFO connected") == len(names), "its connections")
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        for port in ports:
            flow = ReportedFlow(*(HOSTS6 if port % 2 else HOSTS), protocol=17, src_port=port, dst_port=5000)
            sender.sendto(int_report(flow, [Hop(port, port=RIGHT, occupancy=100)]), ("127.0.0.1", 54321))

    def key_of(report):
        body = report[20 if report[0] == KEY_WRITE else 12 :]
        return body[: {4: 16, 6: 40}.get(body[0], 8)]

    def has_sent_all():
        for translator, address in zip(translators, addresses, strict=True):
            expected.update({key_of(report): address for report in frames(translator)})
        return picked.keys() <= expected.keys()

    eventually(has_sent_all, "the software reporter's DTA")
    assert picked == {key: expected[key] for key in picked}

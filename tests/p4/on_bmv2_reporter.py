"""The P4 reporter on simple_switch. Its reports must match docs/reference/wire-formats.md, byte for byte."""

import random
import socket
import struct
import time

import pytest
from bmv2_lab import frames, tap, toml
from chain import HOSTS, LEFT, REPORTS, RIGHT, TRANSLATOR_MAC, Chain
from harness import eventually, settings
from packets import Flow, Hop
from packets import report as int_report
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

MARKER = bytes.fromhex("686f7073c09e1d7a")
REFRESH, HAS_HOLES, HAS_FLOW = 0x01, 0x10, 0x20
COLLECTOR = {"control": "127.0.0.1:7471", "translator_address": "192.0.2.20"}


class Bench(Chain):
    """The real collector gives the rules. The right end's reports stop at a tap."""

    def __init__(self, lab, start, length, rules=(), collectors=(COLLECTOR,), **reporter):
        super().__init__(lab, length)
        self.collector = start("collector", *settings({"detect.refresh": "1h"} | dict(rules)))
        self.collector.wait_for("serving")
        for end in self.ends:
            lab.cable(f"s{end}-{REPORTS}", f"reports-{end}")
        self.wire = tap(f"reports-{length - 1}")
        self.start(collectors, [{"dst_ip": "10.0.0.0/24", "dst_port": 5000}, {"protocol": "tcp"}], **reporter)

    def reports(self):
        """The DTA that has come since the last call, in frames that Scapy would build the same."""
        time.sleep(0.5)
        found = []
        for frame in frames(self.wire):
            packet = Ether(frame)
            packet[IP].chksum = packet[IP].len = packet[UDP].len = None
            assert (bytes(packet), packet.dst, packet.dport) == (frame, TRANSLATOR_MAC, 40040)
            assert len(frame) == 14 + Ether(frame)[IP].len
            found.append(frame[42:])
        return found


def flow_key(src_port, dst_port=5000, protocol=17):
    addresses = b"".join(map(socket.inet_aton, HOSTS))
    return struct.pack("!BBH8sHH", 4, protocol, 0, addresses, src_port, dst_port)


def path_of(report):
    """The flags and the nodes."""
    return report[37], list(struct.unpack_from(f"!{report[38]}I", report, 56))


def pass_on(sender, receiver, *payloads):
    for payload in payloads:
        sender.send(payload)
        assert receiver.recv(10_000) == payload


@pytest.mark.parametrize("length", [1, 2, 4, 5, 6])
def test_packets_are_restored_exactly_and_their_path_is_written_once(lab, start, length):
    bench, rng = Bench(lab, start, length, copies=3), random.Random(length)
    # Around the longest that INT is added to, and one that is sent in fragments.
    pass_on(
        *bench.udp_pair(4000, 5000), *(rng.randbytes(size) for size in (0, 1, 18, 36, 1400, 1401, 1472, 4000))
    )
    pass_on(*bench.udp_pair(4001, 5001), b"not watched")

    (report,) = bench.reports()
    sink, epoch = bench.nodes[-1], report[6:8]
    nodes = bench.nodes[:4] + [sink] if length > 5 else bench.nodes
    expected = struct.pack("!BBBBH2sI", 0x81, 1, 0, 0, sink, epoch, 0) + struct.pack("!BB2xI", 3, 16, 0)
    expected += flow_key(4000) + struct.pack(
        "!BBBxH2sIQ", 1, REFRESH | HAS_HOLES * (length > 5), len(nodes), sink, epoch, 1, 0
    )
    assert report == expected + struct.pack(f"!{len(nodes)}I", *nodes).ljust(20, b"\0")

    data = rng.randbytes(30_000)
    assert bench.echo_over_tcp(4002, 80, data) == data
    paths = [(report[20:36], path_of(report)[1]) for report in bench.reports()]
    # A lone switch is the sink of the answers too.
    assert (paths[0], len(paths)) == ((flow_key(4002, 80, 6), nodes), 1 + (length == 1))
    assert bench.assert_unharmed() > 50


def test_int_on_the_wire_is_version_2_1_and_hosts_cannot_send_it(lab, start):
    bench = Bench(lab, start, 3)
    inside, (sender, receiver) = tap(f"s2-{LEFT}"), bench.udp_pair(4000, 5000)
    pass_on(sender, receiver, b"payload")
    (packet,) = (Ether(frame) for frame in frames(inside) if frame.endswith(b"payload"))
    shim_and_header = bytes.fromhex("10090000 20000302 d0000000 00000000")
    hops = b"".join(struct.pack("!IHHI", node, LEFT, RIGHT, 0) for node in (102, 101))
    assert bytes(packet[UDP].payload) == MARKER + shim_and_header + hops + b"payload"
    assert (packet[IP].len, packet[UDP].len) == (len(packet) - 14, len(packet) - 34)

    sender.send(bytes(packet[UDP].payload))
    pass_on(sender, receiver, b"the next to arrive")

    def ledger():
        counts = bench.collector.get("/api/v1/ledger")
        return counts["reports_received"] == 3 and counts

    counts = eventually(ledger, "the switches' counters")
    assert counts["balanced"] and counts["reporter"]["rejected"] == {"int_from_host": 1}
    assert (counts["reporter"]["reports_filtered"], counts["reporter"]["key_writes"]) == (1, 1)


def test_a_path_is_written_again_when_it_changes_and_when_the_collector_restarts(lab, start):
    bench = Bench(lab, start, 3)
    pair = bench.udp_pair(4000, 5000)
    pass_on(*pair, b"a", b"b")
    bench.switches[1].stop_control_plane()
    bench.nodes[1] = 4_000_000_000
    bench.configure(1)
    pass_on(*pair, b"c", b"d")
    assert [path_of(report)[1] for report in bench.reports()] == [[101, 102, 103], bench.nodes]

    bench.collector.stop()
    start("collector", "--set", "detect.refresh=1h")
    bench.switches[2].wait_for("following the collector's rules", times=2)
    pass_on(*pair, b"e", b"f")
    (again,) = bench.reports()
    assert (path_of(again)[1], again[8:12], again[44:48]) == (bench.nodes, (2).to_bytes(4), (3).to_bytes(4))


def test_a_steady_flow_is_refreshed_once_in_each_period(lab, start):
    bench = Bench(lab, start, 2, {"detect.refresh": "1s"})
    pair, began = bench.udp_pair(4000, 5000), time.monotonic()
    while time.monotonic() - began < 3.6:
        pass_on(*pair, b"steady")
        time.sleep(0.01)
    assert [path_of(report) for report in bench.reports()] == 4 * [(REFRESH, bench.nodes)]


@pytest.mark.parametrize("place", [0, 1, 2])
def test_congestion_is_appended_for_the_right_queue_within_its_quota(lab, start, place):
    bench = Bench(lab, start, 3, {"detect.congestion_high": 50}, congestion_quota=5, essential=True)
    pair = bench.udp_pair(4000, 5000)
    pass_on(*pair, b"first")
    assert len(bench.reports()) == 1
    seconds = bench.congest(place, *pair)
    reports = bench.reports()
    assert 3 <= len(reports) <= 5 * seconds + 1
    for sequence, report in enumerate(reports):
        assert report[:4] + report[8:12] == struct.pack("!BBBBI", 0x82, 1, 0x40, 0, sequence)
        assert struct.unpack_from("!BBHIBB", report, 12) == (0x20, 0, RIGHT, bench.nodes[place], 4, HAS_FLOW)
        occupancy, congestion, peak = struct.unpack_from("!III", report, 40)
        assert (50 <= occupancy < 200, congestion, peak, report[52:]) == (True, 2**32 - 1, 0, flow_key(4000))


def test_flows_and_ports_go_to_the_collectors_that_the_software_reporter_picks(lab, start):
    names, ports = ["east", "west", "north"], range(4000, 4060)
    controls = [f"127.0.0.{place + 1}:7471" for place in range(len(names))]
    addresses = [f"127.0.1.{place}" for place in range(1, len(names) + 1)]
    for place, control in enumerate(controls[1:], 2):
        own = {
            "control.listen": control,
            "collector.roce_address": f"127.0.0.{place}",
            "http.listen": "127.0.0.1:0",
        }
        start("collector", *settings(own | {"detect.refresh": "1h", "detect.congestion_high": 50}))
    sections = [{"name": name, "control": control} for name, control in zip(names, controls, strict=True)]
    pairs = list(zip(sections, addresses, strict=True))
    collectors = [section | {"translator_address": address} for section, address in pairs]
    bench = Bench(lab, start, 3, {"detect.congestion_high": 50}, collectors)

    def key_of(report):
        """The flow's, or the port's."""
        return report[20:36] if report[0] == 0x81 else report[12:20]

    for port in ports:
        pair = bench.udp_pair(port, 5000)
        pass_on(*pair, b"")
        if port in ports[:3]:
            bench.congest(ports.index(port), *pair, packets=120)
        pair[1].close()
    time.sleep(0.5)
    picked = {key_of(frame[42:]): socket.inet_ntoa(frame[30:34]) for frame in frames(bench.wire)}
    assert len(picked) == len(ports) + 3 and set(picked.values()) == set(addresses)

    software = [section | {"translator": f"{address}:40040"} for section, address in pairs]
    (config := lab.folder / "software.toml").write_text(toml({"collectors": software}))
    translators, expected = [socket.socket(socket.AF_INET, socket.SOCK_DGRAM) for _ in addresses], {}
    for translator, address in zip(translators, addresses, strict=True):
        translator.bind((address, 40040))
    reporter = start("reporter", "--config", config, "--set", "reporter.listen=127.0.0.1:54321")
    eventually(lambda: reporter.output.count("INFO connected") == len(names), "its connections")
    hops = [Hop(node, port=RIGHT, occupancy=100) for node in bench.nodes]
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        for port in ports:
            flow = Flow(*HOSTS, protocol=17, src_port=port, dst_port=5000)
            sender.sendto(int_report(flow, hops), ("127.0.0.1", 54321))

    def has_sent_all():
        for translator, address in zip(translators, addresses, strict=True):
            expected.update({key_of(report): address for report in frames(translator)})
        return picked.keys() <= expected.keys()

    eventually(has_sent_all, "the software reporter's DTA")
    assert picked == {key: expected[key] for key in picked}

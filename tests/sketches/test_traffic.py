"""`hopscope top`, and traffic counted by live roles, against exact counts."""

import contextlib
import math
import random
import signal
import socket
import struct
import subprocess
import time
from collections import Counter

import pytest
from browser import Tab, launch
from harness import LOCAL, eventually, fetch, run, run_json, settings
from namespace import Namespace
from packets import START, Flow, Hop, capture_of, drop_report, ip_packet, pcap, report, send
from playwright.sync_api import expect
from test_collectors import Cluster
from traffic import feed

COUNTING = settings({"traffic.enabled": "true", "traffic.epoch": "2s"})


def plain(flow, size):
    """A frame that is cut after its ports, as by a short snapshot length."""
    ports = struct.pack("!HH", flow.src_port, flow.dst_port)
    header = 40 if ":" in flow.src_ip else 20
    ether_type, packet = ip_packet(flow.src_ip, flow.dst_ip, flow.protocol, ports.ljust(size - header, b"\0"))
    return bytes(12) + ether_type.to_bytes(2) + packet[: header + 8]


def of_type(lines, kind):
    return [line for line in lines if line["type"] == kind]


def volumes(lines):
    return {Flow(**line["flow"]): (line["packets"], line["bytes"]) for line in lines}


@pytest.fixture
def ordinary(tmp_path):
    """A capture with no INT, in whose second half one host scans and one flow floods; and its packets."""
    chance = random.Random(1)
    flows = [Flow(f"10.0.0.{n}", src_port=n) for n in range(1, 60)] + [Flow("2001:db8::1", "2001:db8::2", 6)]
    steady = [
        (flow, chance.randrange(60, 1500)) for rank, flow in enumerate(flows, 1) for _ in range(600 // rank)
    ]
    scan = [(Flow("10.6.6.6", f"10.1.{n // 200}.{n % 200}", 6), 60) for n in range(300)]
    halves = [steady, steady + scan + [(Flow("10.7.7.7"), 64)] * 5000]
    frames = [
        (START + 10**9 * half + number, plain(*packet))
        for half, packets in enumerate(halves)
        for number, packet in enumerate(packets)
    ]
    path = tmp_path / "plain.pcap"
    path.write_bytes(pcap([*frames, (frames[-1][0], bytes(12) + b"\x08\x06" + bytes(28))]))
    return path, halves[0] + halves[1]


def test_top_counts_the_whole_of_a_capture_without_int(ordinary):
    path, packets = ordinary
    counts, sizes = Counter(flow for flow, _ in packets), Counter()
    for flow, size in packets:
        sizes[flow] += size
    lines = run_json("top", "--from", path, "--limit", 1000)
    assert volumes(lines) == {flow: (counts[flow], sizes[flow]) for flow in volumes(lines)}
    # One of the smallest flows may lose its slots to larger ones.
    assert [line["packets"] for line in lines[:355]] == sorted(counts.values(), reverse=True)[:355]
    assert {(line["type"], line["basis"], line["partial"]) for line in lines} == {
        ("heavy_hitter", "packets", False)
    }

    lines = run_json("top", "all", "--from", path)
    (summary,), (spreader,), (change,) = (
        of_type(lines, kind) for kind in ("traffic", "superspreader", "heavy_change")
    )
    entropy = -sum(count / len(packets) * math.log2(count / len(packets)) for count in counts.values())
    assert (summary["packets"], summary["bytes"]) == (len(packets), sizes.total())
    assert abs(summary["flows"] - len(counts)) <= summary["flows_error"] < 10
    assert abs(summary["entropy"] - entropy) <= summary["entropy_error"] < 0.1
    assert (
        spreader["src_ip"] == "10.6.6.6"
        and abs(spreader["destinations"] - 300) <= spreader["destinations_error"]
    )
    assert (change["flow"]["src_ip"], change["change"], change["previous_packets"]) == ("10.7.7.7", 5000, 0)
    for line in of_type(lines, "flow_size"):
        truth = sum(line["min_packets"] <= count <= line["max_packets"] for count in counts.values())
        assert abs(line["flows"] - truth) <= line["flows_error"]

    assert list(volumes(run_json("top", "--from", path, "--by", "bytes", "--limit", 1))) == [
        sizes.most_common(1)[0][0]
    ]
    assert [
        flow.src_port for flow in volumes(run_json("top", "--from", path, "--src-ip", "10.0.0.4/31"))
    ] == [4, 5]
    with path.open("rb") as file:
        assert run_json("top", "summary", "--from", "-", stdin=file)[0]["packets"] == len(packets)
    assert "udp 10.7.7.7:4000 > 10.0.9.9:80" in run("top", "--from", path).stdout


def test_counts_of_reports_say_so_and_give_the_rates_of_ports(tmp_path):
    payloads = [report(Flow(), [Hop(1, 3, queue=n % 2, utilization=None), Hop(2, 4)]) for n in range(10)]
    size = len(payloads[0]) - 16 - 14
    path = capture_of(tmp_path / "reports.pcap", [*payloads, drop_report(Flow(), 1, 3, 0, 71)])
    lines = run_json("top", "all", "--from", path)
    assert volumes(of_type(lines, "heavy_hitter")) == {Flow(): (10, 10 * size)}
    rates = {(line["node_id"], line.get("queue_id")): line for line in of_type(lines, "port_rate")}
    assert {place: line["packets"] for place, line in rates.items()} == {
        (1, None): 10, (1, 0): 5, (1, 1): 5, (2, None): 10, (2, 0): 10,
    }  # fmt: skip
    assert rates[1, None]["bits_per_second"] == pytest.approx(
        8 * size * rates[1, None]["packets_per_second"], rel=0.01
    )
    assert {line["basis"] for line in lines} == {"reports"} and "sample or filter" in run(
        "top", "--from", path
    ).stderr
    assert (
        run_json("top", "--from", path, "--set", "traffic.every_packet_reported=true")[0]["basis"]
        == "packets"
    )


def test_a_packet_with_a_postcard_from_each_switch_counts_once(tmp_path):
    ether_type, packet = ip_packet("10.0.0.1", "10.0.9.9", 17, struct.pack("!HHHH", 4000, 80, 8, 0))
    inner = bytes(12) + ether_type.to_bytes(2) + packet
    cards = [
        struct.pack("!IIIIHH", 0x15100040, node, n, 0, 1, 2) + inner for node in (1, 2, 3) for n in range(50)
    ]
    lines = run_json("top", "flows", "ports", "--from", capture_of(tmp_path / "cards.pcap", cards))
    assert volumes(of_type(lines, "heavy_hitter")) == {Flow(): (50, 50 * 28)}
    assert {line["node_id"]: line["packets"] for line in of_type(lines, "port_rate")} == {1: 50, 2: 50, 3: 50}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--since", "5m"), "--since"),
        (("--node", "1"), "top ports"),
        (("--by", "flows"), "neither packets nor bytes"),
        (("--set", "traffic.epoch=10ms"), "traffic.epoch"),
        (("--from", "/nonexistent.pcap"), "nonexistent.pcap"),
    ],
)
def test_what_cannot_be_used_is_named(flags, cause):
    assert cause in run("top", *flags, status=2).stderr


def epochs(collector):
    return collector.get("/api/v1/traffic/epochs")["items"]


def counted(collector, packets):
    eventually(lambda: sum(epoch["packets"] for epoch in epochs(collector)) == packets, f"{packets} packets")


def test_nothing_is_counted_unless_it_is_asked_for(start):
    appliance = start("run", *LOCAL)
    feed(appliance, [report(Flow(), [Hop(1)])])
    assert "traffic.enabled" in run("top", "--url", appliance.url, status=1).stderr
    for query, cause in [
        ("traffic?by=x", "by"),
        ("traffic/flow?src_ip=::1", "protocol"),
        ("counters?key=1&copies=9", "copies"),
    ]:
        status, body = fetch(f"{appliance.url}/api/v1/{query}")
        assert status == 400 and cause in body
    assert appliance.stop()["reporter"]["aggregations"] == 0


def test_run_counts_plain_packets_on_an_interface(start):
    with Namespace() as near, Namespace() as far:
        device, _ = near.join("10.9.0.1", far, "10.9.0.2")
        with near.entered():
            appliance = near.reach(start("run", *LOCAL, "--interface", device, *COUNTING))
            appliance.wait_for("serving")
        with far.entered(), socket.socket(type=socket.SOCK_DGRAM) as sender:
            sender.bind(("10.9.0.2", 4000))
            for _ in range(40):
                sender.sendto(bytes(72), ("10.9.0.1", 80))
        flow = Flow("10.9.0.2", "10.9.0.1")

        def total():
            return appliance.get("/api/v1/traffic/flow", **flow.fields())

        def by_epoch():
            answers = [
                appliance.get("/api/v1/traffic", at=epoch["start"])["answer"] for epoch in epochs(appliance)
            ]
            return sum(volumes(answer["heavy_hitters"]).get(flow, [0])[0] for answer in answers)

        eventually(lambda: total()["packets"] == by_epoch() == 40, "the packets")
        assert (total()["bytes"], total()["basis"]) == (4000, "packets")


def test_separate_roles_merge_and_export_and_a_stopped_reporter_makes_an_epoch_partial(roles, influx, kafka):
    collector = roles.collector(*influx.flags, *kafka.flags)
    roles.translator()
    reporters = [roles.reporter(*COUNTING, "--set", "reporter.listen=127.0.0.1:0") for _ in range(2)]
    eventually(lambda: any(epoch["reporters"] == 2 for epoch in epochs(collector)), "both reporters")
    for reporter, count in zip(reporters, (30, 12), strict=True):
        feed(reporter, [report(Flow(), [Hop(1, 3)])] * count)
    counted(collector, 42)
    eventually(
        lambda: collector.get("/api/v1/traffic/flow", **Flow().fields())["packets"] == 42, "the counters"
    )

    def stored(measurement, condition=""):
        return sum(row["packets"] for row in influx.rows(f"SELECT packets FROM {measurement} {condition}"))

    eventually(lambda: stored("traffic") == stored("port_rate") == stored("queue_rate") == 42, "InfluxDB")
    assert (
        stored("heavy_hitter", "WHERE ranked_by = 'bytes' AND flow = 'udp 10.0.0.1:4000 > 10.0.9.9:80'") == 42
    )

    def published():
        # The topic is made with its first message.
        with contextlib.suppress(subprocess.CalledProcessError):
            return sum(line["packets"] for line in of_type(kafka.events("traffic"), "heavy_hitter"))

    eventually(lambda: published() == 42, "Kafka")

    reporters[1].popen.send_signal(signal.SIGSTOP)
    eventually(
        lambda: epochs(collector)[0]["partial"] and epochs(collector)[0]["reporters"] == 1, "a partial epoch"
    )
    result = run("top", "--url", collector.url)
    assert "PARTIAL: only 1 of 2 reporters" in result.stderr
    assert collector.get("/api/v1/ledger")["balanced"]


def test_of_several_collectors_one_has_all_the_traffic_and_top_finds_it(start, tmp_path):
    names = ["east", "west"]
    cluster = Cluster(start, tmp_path, names)
    reporter = cluster.roles["east"].reporter(*cluster.config(names), *COUNTING)
    eventually(lambda: reporter.output.count("INFO connected") == 2, "both connections")
    feed(reporter, [report(Flow(src_port=port), [Hop(1)]) for port in range(40)])
    (home,) = eventually(lambda: [one for one in cluster.collectors.values() if epochs(one)], "an epoch")
    counted(home, 40)
    assert run_json("top", "summary", *cluster.config(names))[0]["reporters_expected"] == 1
    assert all(cluster.ports(name) for name in names)
    busiest = max(epochs(home), key=lambda epoch: epoch["packets"])
    (then,) = run_json("top", "summary", "--at", busiest["start"], *cluster.config(names))
    assert (then["start"], then["packets"]) == (busiest["start"], busiest["packets"])
    assert "covers that time" in run("top", "--at", "1h", *cluster.config(names), status=2).stderr


def test_the_prototypes_increments_add_up(roles):
    collector, translator = roles.collector(), roles.translator()
    send(translator.address_of("DTA"), *(struct.pack("!BBBBIQ", 3, n, 0, 4, 5, 2**33 + n) for n in range(20)))
    eventually(
        lambda: collector.get("/api/v1/counters", key=5, copies=4)["value"] == 20 * 2**33 + 190, "the sum"
    )
    assert collector.get("/api/v1/counters", key=6)["value"] == 0


def test_the_demo_shows_its_scan_and_its_flood(start):
    demo = start("demo", "--http", "127.0.0.1:0", "--set", "traffic.epoch=2s")

    def flood():
        changes = filter(lambda epoch: epoch["largest_change"], epochs(demo))
        return [epoch for epoch in changes if epoch["largest_change"]["flow"]["dst_port"] == 123]

    (epoch, *_) = eventually(flood, "the flood", patience=120, pause=0.5)
    (scanner,) = {epoch["largest_spreader"]["src_ip"] for epoch in epochs(demo) if epoch["largest_spreader"]}
    assert scanner.endswith(".66")
    with launch() as browser:
        tab = Tab(browser, demo.url)
        tab.page.goto(f"{demo.url}/traffic?at={epoch['start']}")
        expect(tab.page.get_by_role("region", name="Heavy changes")).to_contain_text(":123")
        expect(tab.page.get_by_role("region", name="Superspreaders")).to_contain_text(f"{scanner} host-")
        expect(tab.page.get_by_role("region", name="Heavy hitters")).to_contain_text(" to host-")
        expect(tab.page.get_by_role("region", name="Busiest ports")).to_contain_text("Mb/s")
        tab.page.get_by_role("link", name="Order by bytes").click()
        expect(tab.page.get_by_role("region", name="Heavy hitters")).to_contain_text("Share of bytes")
        tab.close()


def test_looking_at_a_file_exports_nothing(start, influx, kafka, tmp_path):
    capture = capture_of(tmp_path / "reports.pcap", [report(Flow(), [Hop(1)])] * 100, step=10**8)
    sinks = settings({"influx.url": influx.url, "influx.database": influx.database})
    sinks += settings({"kafka.brokers": kafka.broker, "kafka.topic_prefix": kafka.prefix})
    opened = start("open", capture, *LOCAL[:2], *COUNTING, *sinks)
    eventually(lambda: opened.get("/api/v1/traffic/epochs")["items"], "an answer")
    # Nothing can be waited for.
    time.sleep(2)
    opened.stop()
    assert influx.rows("SHOW MEASUREMENTS") == []
    topics = subprocess.run(["kcat", "-b", kafka.broker, "-L"], capture_output=True, text=True, check=True)
    assert kafka.prefix not in topics.stdout

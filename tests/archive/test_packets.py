"""Watched flows, read back with pandas, DuckDB and Chromium."""

import os
import re
import struct

import duckdb
import pandas
import pytest
from browser import Tab, launch
from harness import LOCAL, eventually, replay, run, run_json, settings
from packets import START, Flow, Hop, capture_of, frame, ip_packet, pcap, report, send
from playwright.sync_api import expect
from scapy.layers.inet import TCP
from telemetry import ETHER, HOPS, int_1_0, ip, report_1_0, shim_1_0, udp_frame
from test_formats import GEANT

WATCH = settings({"watch.flows": "[{dst_port = 4791}]"})
SPIKE = 12_345


def rocev2(number, entered, left):
    """A report of a RoCEv2 write through two switches whose 32-bit clocks are far apart."""
    times = [(left - 700, left), (entered + 2**30, entered + 2**30 + 900)]
    stack = b"".join(
        struct.pack("!III", 2 - at, *(it % 2**32 for it in pair)) for at, pair in enumerate(times)
    )
    telemetry = struct.pack("!BxBxBxBBHxx", 1, 9, 0x10, 3, 8, 0x8C00) + stack
    write = struct.pack("!B7xI", 0x0A, number % 2**24)
    transport = struct.pack("!HHHH", 4000, 4791, 56, 0) + telemetry + write
    packet = ip_packet("10.0.0.1", "10.0.9.9", 17, transport)[1]
    return struct.pack("!IIII", 0x14000040, 2, 0, 0) + bytes(12) + b"\x08\x00" + packet


@pytest.fixture(scope="module")
def truth():
    """20,000 packets over 18 minutes. Their numbers wrap; three are lost, and two change places."""
    numbers = [2**24 - 50 + at for at in range(20_003) if at not in (100, 101, 7000)]
    numbers[500], numbers[501] = numbers[501], numbers[500]
    left = [START + 673 * at + at // 2000 * 120 * 10**9 for at in range(len(numbers))]
    delays = [900_001 if at == SPIKE else 5000 + at * 7 % 300 for at in range(len(numbers))]
    return pandas.DataFrame({"number": numbers, "left": left, "delay": delays})


@pytest.fixture(scope="module")
def capture(truth, tmp_path_factory):
    path = tmp_path_factory.mktemp("packets") / "flow.pcap"
    frames = [(it.left, frame(rocev2(it.number, it.left - it.delay, it.left))) for it in truth.itertuples()]
    path.write_bytes(pcap([(START, frame(report(Flow(), [Hop(1)]))), *frames]))
    return path


def geant_packet(number):
    telemetry = bytearray(shim_1_0(int_1_0(HOPS, changes=GEANT)))
    telemetry[10:12] = ((2**16 - 2 + number) % 2**16).to_bytes(2)
    return report_1_0(udp_frame(bytes(telemetry)))


def tcp_segment(number):
    header = TCP(sport=4000, dport=80, seq=(2**32 - 150 + 100 * number) % 2**32)
    return report_1_0(ETHER / ip() / header / (shim_1_0(int_1_0(HOPS)) + bytes(100)))


@pytest.mark.parametrize("numbered", [geant_packet, tcp_segment])
def test_loss_and_reordering_are_told_across_the_wrap_of_a_sources_numbers(tmp_path, numbered):
    capture = capture_of(tmp_path / "flow.pcap", [numbered(number) for number in (0, 1, 2, 6, 4, 7)])
    packets = sorted(
        run_json("packets", "--from", capture, "--dst-port", 80), key=lambda packet: packet["received"]
    )
    assert [packet["lost"] for packet in packets] == [0, 0, 0, 3, -1, 0]
    assert [packet["reordered"] for packet in packets] == [False, False, False, False, True, False]


def test_pandas_and_duckdb_read_the_true_values(capture, truth, tmp_path):
    ledger = replay(capture, *WATCH, "--data-dir", tmp_path)[1]
    assert ledger["archive"]["packets_written"] == ledger["reporter"]["packets_watched"] == len(truth)
    stored = pandas.read_parquet(tmp_path / "packets").sort_values("time")
    assert list(stored["time"].astype("int64")) == list(truth["left"])
    assert list(stored["delay"]) == list(truth["delay"] - truth["delay"][0])
    assert list(stored["inter_arrival"][1:]) == list(truth["left"].diff()[1:])
    assert list(stored["sequence"]) == list(truth["number"] % 2**24)
    assert stored["delay_is_relative"].all() and set(stored["residence"]) == {1600}

    query = f"""SELECT src_ip, dst_port, vlan, count(*), sum(lost), sum(reordered::int), arg_max(epoch_ns(time), delay)
        FROM '{tmp_path}/packets/*.parquet' GROUP BY ALL"""
    assert duckdb.sql(query).fetchall() == [("10.0.0.1", 4791, None, len(truth), 3, 1, truth["left"][SPIKE])]


def test_files_go_by_age_and_others_are_left_alone(capture, tmp_path):
    replay(capture, *WATCH, "--data-dir", tmp_path)
    own = list((tmp_path / "packets").iterdir())
    pandas.DataFrame({"a": [1]}).to_parquet(tmp_path / "packets/mine.parquet")
    for path in [*own, tmp_path / "packets/mine.parquet"]:
        os.utime(path, (0, 0))
    assert "mine.parquet is left out" in run("replay", capture, "-q", "--data-dir", tmp_path).stderr
    assert [path.name for path in (tmp_path / "packets").iterdir()] == ["mine.parquet"] and own


def test_a_capture_needs_no_watch(capture):
    first, second = run_json("packets", "--from", capture, "--dst-port", 4791, "--limit", 2)
    assert "inter_arrival" not in first and (second["inter_arrival"], second["delay"]) == (673, 7)
    assert "at least one of" in run("packets", "--from", capture, status=2).stderr


def test_a_watch_set_while_running_reaches_a_separate_reporter(roles):
    collector, _, reporter = roles.collector(), roles.translator(), roles.reporter()
    run("watch", "add", "--url", collector.url, "--dst-port", 80, "--name", "a & b")
    assert run_json("watch", "--url", collector.url) == [{"name": "a & b", "dst_port": 80}]

    def stored():
        send(
            reporter.address_of("reports"),
            *(report(Flow(dst_port=port), [Hop(1), Hop(2)]) for port in (80, 81)),
        )
        return collector.get("/api/v1/packets")["items"]

    eventually(stored, "a packet")
    for packet in run_json("packets", "--url", collector.url):
        assert (packet["flow"], packet["residence"]) == (Flow().fields(), 2000) and "delay" not in packet
    run("watch", "remove", "a & b", "--url", collector.url)
    assert "no watch named" in run("watch", "remove", "a & b", "--url", collector.url, status=2).stderr


def test_packets_reach_influxdb_and_kafka_when_asked(capture, truth, influx, kafka):
    asked = settings({"watch.influx": "true", "watch.kafka": "true"})
    ledger = replay(capture, "--shift-to-now", *WATCH, *asked, *influx.flags, *kafka.flags)[1]
    assert ledger["archive"]["packets_exported"] == {"influx": len(truth), "kafka": len(truth)}
    (row,) = influx.rows("SELECT count(length), max(relative_delay), sum(lost) FROM packet")
    assert (row["count"], row["max"], row["sum"]) == (len(truth), 895_001, 3)
    assert [packet["delay"] for packet in kafka.events("packets")] == list(truth["delay"] - 5000)


def test_the_browser_zooms_from_an_hour_to_single_packets_and_keeps_the_spike(start, capture, truth):
    appliance = start("open", capture, *WATCH, *LOCAL[:2])
    with launch() as browser:
        tab = Tab(browser, appliance.url)
        page = tab.page
        page.goto(f"{appliance.url}/packets")
        page.get_by_role("link", name="udp 10.0.0.1:4000").click()
        page.get_by_role("link", name="1h", exact=True).click()
        expect(page.get_by_text("in 60 min")).to_be_visible()
        chart = page.get_by_role("img", name="Relative delay against time")
        for _ in range(12):
            expect(page.locator(".figure", has_text="Highest relative delay")).to_contain_text("895 µs")
            expect(chart).to_be_visible()
            if page.get_by_role("region", name="Single packets").count():
                break
            # The column that reaches highest, as the eye would find it.
            columns = re.findall(r"M([\d.]+) [\d.]+V([\d.]+)", chart.locator("path").get_attribute("d"))
            shown = page.locator(".figure .note").first.inner_text()
            chart.click(position={"x": float(min(columns, key=lambda it: float(it[1]))[0]), "y": 100})
            expect(page.locator(".figure .note").first).not_to_have_text(shown)
        page.locator("#zoom-in").click()
        time = pandas.Timestamp(truth["left"][SPIKE]).isoformat() + "Z"
        expect(page.locator("tr", has=page.locator(f'time[datetime="{time}"]'))).to_contain_text("895,001 ns")
        expect(page.get_by_role("img", name="Histogram of inter-arrival time")).to_be_visible()
        tab.close()


def test_rocev2_behind_a_udp_header_that_int_added_is_numbered_by_its_own_header(tmp_path):
    def behind_new_header(number):
        telemetry = struct.pack("!BBxBBxBBH6xI", 0x18, 4, 17, 0x20, 1, 8, 0x8000, 1)
        original = struct.pack("!HHHHB7xI", 1000, 4791, 20, 0, 0x0A, number)
        transport = struct.pack("!HHHH", 9, 5000, 48, 0) + telemetry + original
        packet = ip_packet("10.0.0.1", "10.0.9.9", 17, transport)[1]
        return struct.pack("!IIII", 0x14000040, 1, 0, 0) + bytes(12) + b"\x08\x00" + packet

    capture = capture_of(tmp_path / "reports.pcap", [behind_new_header(number) for number in (1, 2, 6)])
    packets = run_json("packets", "--from", capture, "--dst-port", 4791)
    assert [packet.get("lost", 0) for packet in packets] == [0, 0, 3]

"""The destination queue pair is part of a RoCEv2 flow."""

import subprocess
from urllib.parse import urlencode

import pandas
import pytest
from harness import LOCAL, eventually, fetch, replay, require_program, run, run_json, settings
from packets import bth, capture_of
from rocev2 import QUIET, SEND_MIDDLE, packet, postcard, stacked
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import GRE
from scapy.utils import rdpcap
from telemetry import HOPS, int_0_5, int_1_0, int_2, report_1_0, shim_0_5, shim_1_0, shim_2, udp_frame
from test_formats import INT, MARKER, UNDERLAY, gpe
from traffic import feed

QP = 0xABCDEF
BTH = bth(QP, 7)
V6 = ("2001:db8::1", "2001:db8::2")
TUPLE = ["--src-ip", "10.0.0.1", "--dst-ip", "10.0.9.9", "--src-port", 50_000, "--dst-port", 4791]

WITH_A_QUEUE_PAIR = {
    "INT 1.0": stacked(BTH),
    "INT 1.0 over IPv6": stacked(BTH, ends=V6),
    "INT 0.5, by port": report_1_0(udp_frame(shim_0_5(int_0_5(HOPS), port=4791) + BTH, dport=9555)),
    "INT 2, by port": report_1_0(udp_frame(shim_2(int_2(HOPS), next_type=1, last=4791) + BTH, dport=9555)),
    "INT 2, with its own UDP header": report_1_0(
        udp_frame(shim_2(int_2(HOPS), next_type=2, last=17) + packet(BTH)[34:], dport=9555)
    ),
    "a drop": report_1_0(packet(BTH), QUIET[0] | {"drop_reason": 71}, "D"),
    "a drop of a SEND that begins as a shim does": report_1_0(
        packet(bth(QP, 1 << 20, SEND_MIDDLE)), QUIET[0] | {"drop_reason": 71}, "D"
    ),
}
WITHOUT_ONE = {
    "the report ends with the stack": stacked(b""),
    "the report ends within the header": stacked(BTH[:11]),
    "padding": stacked(bytes(16)),
    "a drop that is cut within the stack": report_1_0(packet(INT[:40]), QUIET[0] | {"drop_reason": 71}, "D"),
    "another port": report_1_0(udp_frame(INT + BTH, dport=4792)),
}
# The XDP baseline reads none of these.
ELSEWHERE = {
    "a probe marker": report_1_0(packet(MARKER + INT + BTH)),
    "VXLAN-GPE": report_1_0(gpe(0x08) / (shim_1_0(int_1_0(HOPS), last=3) + packet(BTH, ends=V6))),
    "GRE": report_1_0(UNDERLAY / GRE(proto=0x1717) / (shim_2(int_2(HOPS), last=0x800) + packet(BTH)[14:])),
    "a postcard": postcard(BTH, QUIET[0]),
}


def queue_pairs(lines):
    return [line.get("flow", line).get("qp") for line in lines]


@pytest.mark.parametrize("name", [*WITH_A_QUEUE_PAIR, *WITHOUT_ONE, *ELSEWHERE])
def test_it_is_read_wherever_the_report_holds_the_whole_header(tmp_path, name):
    capture = capture_of(tmp_path / "one.pcap", [(WITH_A_QUEUE_PAIR | WITHOUT_ONE | ELSEWHERE)[name]])
    expected = None if name in WITHOUT_ONE else QP
    assert queue_pairs(run_json("decode", capture)) == [expected]
    events = replay(capture, "--time-unit", "ns")[0]
    assert set(queue_pairs(event for event in events if "flow" in event)) == {expected}


def test_a_postcard_of_a_send_is_not_taken_for_a_cut_stack(tmp_path):
    capture = capture_of(tmp_path / "one.pcap", [postcard(bth(45, 1 << 20, SEND_MIDDLE), QUIET[0])])
    assert queue_pairs(run_json("decode", capture)) == [45]


@pytest.mark.parametrize("name", ["rxe-reference.pcap", "rocev2-cnp-connectx4.pcap"])
def test_real_packets_have_the_queue_pairs_that_wireshark_finds(captures, tmp_path, name):
    command = [require_program("tshark"), "-r", captures / name, "-Tfields", "-einfiniband.bth.destqp"]
    expected = [int(text, 16) for text in subprocess.check_output(command, text=True).split()]
    frames = rdpcap(str(captures / name))
    postcards = [report_1_0(frame, QUIET[0]) for frame in frames]
    stacks = [stacked(bytes(frame[UDP].payload), ends=(frame[IP].src, frame[IP].dst)) for frame in frames]
    assert (
        queue_pairs(run_json("decode", capture_of(tmp_path / "real.pcap", postcards + stacks)))
        == 2 * expected
    )
    counted = [line for line in run_json("top", "flows", "--from", captures / name) if "flow" in line]
    assert set(queue_pairs(counted)) == set(expected)


@pytest.fixture
def two_pairs(tmp_path):
    reports = [stacked(bth(qp, psn)) for psn in range(10) for qp in (45, 46, 46)]
    return capture_of(tmp_path / "two.pcap", [*reports, stacked(b"")])


@pytest.mark.parametrize("command", ["flows", "events", "packets", "path"])
def test_a_filter_picks_one_and_a_five_tuple_finds_them_all(two_pairs, command):
    def found(*filters):
        return set(queue_pairs(run_json(command, "--from", two_pairs, *filters)))

    assert found(*TUPLE) == {45, 46, None}
    assert (found("--qp", 45), found("--qp", "0x2E"), found("--qp", 0)) == ({45}, {46}, {None})
    assert "is not a queue pair" in run(command, "--from", two_pairs, "--qp", 2**24, status=2).stderr


def test_a_watch_stores_one_pair_and_names_it_in_parquet(two_pairs, tmp_path):
    replay(two_pairs, "--set", "watch.flows=[{qp = 46}]", "--data-dir", tmp_path / "data")
    assert list(pandas.read_parquet(tmp_path / "data/packets")["qp"]) == [46] * 20
    assert "udp 10.0.0.1:50000 > 10.0.9.9:4791 qp 45 " in run("flows", "--from", two_pairs).stdout


def test_the_totals_of_a_five_tuple_are_those_of_all_its_pairs(start, two_pairs):
    appliance = start("run", *LOCAL, *settings({"traffic.enabled": "true", "traffic.count_flows": "true"}))
    feed(appliance, [bytes(frame[UDP].payload) for frame in rdpcap(str(two_pairs))])
    flow = {
        "src_ip": "10.0.0.1",
        "dst_ip": "10.0.9.9",
        "protocol": "udp",
        "src_port": 50_000,
        "dst_port": 4791,
    }

    def totals():
        return [appliance.get("/api/v1/traffic/flow", **flow, **qp)["packets"] for qp in ({}, {"qp": 45})]

    eventually(lambda: totals() == [31, 10], "the counters")
    assert (
        fetch(f"{appliance.url}/api/v1/traffic/flow?{urlencode(flow | {'dst_port': 80, 'qp': 1})}")[0] == 400
    )

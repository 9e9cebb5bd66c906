"""Incident files hold headers and telemetry, and none of what users sent."""

import subprocess

import pytest
from harness import LOCAL, eventually, replay, require_program, run_json, settings
from packets import Flow, drop_report, send
from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.inet6 import HBHOptUnknown, IPv6, IPv6ExtHdrFragment, IPv6ExtHdrHopByHop
from scapy.layers.l2 import GRE
from scapy.layers.vxlan import VXLAN
from scapy.utils import RawPcapNgReader, RawPcapReader
from telemetry import (
    ETHER,
    HOPS,
    INT_MX,
    bits,
    hop,
    int_1_0,
    ioam_trace,
    ip,
    part_2_0,
    report_1_0,
    report_2_0,
    sent,
    shim_1_0,
    shim_2,
    tlv,
    udp_frame,
    write,
)
from test_formats import CARRIERS, INT, PORTS, UNDERLAY, V6, gpe, with_local

# No header here holds this byte twice in a row, so any two bytes of payload show.
TRACE = b"\xa7\xa7"
PAYLOAD = TRACE * 50
RECORD = settings({"recorder.enabled": "true", "recorder.drop_burst": 1, "recorder.interval": "1h"})
CAUSE = drop_report(Flow(), 1, 1, 0, 71)
IOAM = IPv6ExtHdrHopByHop(
    options=[HBHOptUnknown(otype=0x31, optdata=ioam_trace([bits((63, 8), (1, 24))], 0x800000, 1))]
)

# Each ends where the user's data begins.
WITH_TELEMETRY = [bytes(packet).removesuffix(b"payload") for packet, _ in CARRIERS.values()] + [
    udp_frame(shim_2(INT_MX, kind=3)),
    ETHER / V6 / IOAM / PORTS,
    ETHER / V6 / IOAM / IPv6(src="2001:db8::7", dst="2001:db8::8") / TCP(sport=1, dport=2),
    ETHER / V6 / IOAM / IPv6ExtHdrFragment(offset=100, nh=17),
]
WITHOUT_TELEMETRY = [
    udp_frame(),
    ETHER / ip() / TCP(options=[("Timestamp", (1, 2))]),
    ETHER / ip() / ICMP(),
    ETHER / ip(proto=17, frag=100),
    UNDERLAY / UDP(sport=9, dport=4789) / VXLAN(flags=8) / udp_frame(),
    UNDERLAY / GRE() / ip() / PORTS,
    UNDERLAY / IP(src="10.0.0.1", dst="10.0.0.2") / PORTS,
    bytes(ETHER)[:12] + b"\x88\xb5",
]
# Their shims claim the payload as well.
UNREADABLE = [
    udp_frame(shim_1_0(int_1_0(HOPS, hop_words=7) + bytes(40))[:-40], tos=0x17 << 2),
    udp_frame(shim_1_0(int_1_0(HOPS) + bytes(40))[:-40], tos=0x17 << 2),
    udp_frame(shim_1_0(int_1_0(HOPS) + bytes(400))[:-400], tos=0x17 << 2),
    gpe(0x08) / shim_1_0(int_1_0(HOPS) + bytes(40), last=3)[:-40],
]


def incident_file(folder, capture, *flags):
    replay(capture, *RECORD, *flags, "--data-dir", folder)
    (file,) = (folder / "incidents").glob("*-drops.pcapng")
    return file


def frames_of(file):
    with RawPcapNgReader(str(file)) as reader:
        return [frame for frame, _ in reader]


def in_every_report(packet):
    yield report_1_0(packet)
    for local, flags in [(hop(9), "F"), (hop(9, drop_reason=80), "D"), (hop(9, queue_occupancy=5000), "Q")]:
        yield from with_local(packet, local, flags)
    yield report_2_0(part_2_0(packet), part_2_0(packet, inner_type=9), part_2_0(packet, length=0xFF))
    yield report_2_0(part_2_0(tlv(0, b"ours") + tlv(1, packet) + tlv(1, packet), inner_type=1))
    yield report_2_0(part_2_0(packet, hop(9, queue_occupancy=5000), "Q", inner_type=0))
    yield report_1_0(packet, inner=7)


def test_no_payload_is_stored_and_the_file_reads_as_the_reports_did(tmp_path):
    packets = [bytes(it) + PAYLOAD for it in WITH_TELEMETRY + WITHOUT_TELEMETRY + UNREADABLE]
    datagrams = [report for packet in packets for report in in_every_report(packet)]
    datagrams += [b"\x70" + PAYLOAD, bytes(12) + PAYLOAD, report_2_0(b"\x13\xfe\x00\x20" + PAYLOAD), b""]
    capture = write(tmp_path / "in", [*map(sent, [CAUSE, *datagrams]), *packets])
    whole = incident_file(tmp_path / "whole", capture, "--set", "recorder.keep_payload=true")
    file = incident_file(tmp_path / "data", capture)

    assert sum(PAYLOAD in frame for frame in frames_of(whole)) > len(datagrams) + len(WITH_TELEMETRY) - 5
    assert [at for at, frame in enumerate(frames_of(file)) if TRACE in frame] == []
    decoded = [[line for line in run_json("decode", it) if "hops" in line] for it in (whole, file)]
    assert decoded[0] == decoded[1] and len(decoded[0]) > 500
    assert replay(file)[0] == replay(capture)[0]
    command = [require_program("tshark"), "-r", file, "-T", "fields", "-e", "frame.number"]
    assert len(subprocess.check_output(command).split()) == len(frames_of(whole))


def test_the_shared_captures_read_the_same_without_payload(captures, tmp_path):
    compared = 0
    for number, path in enumerate(sorted(captures.glob("*.pcap"))):
        with RawPcapReader(str(path)) as reader:
            frames = [frame for frame, _ in reader] if reader.linktype == 1 else []
        capture = write(tmp_path / "in", [sent(CAUSE), *frames[:2000]])
        events = replay(capture)[0]
        assert replay(incident_file(tmp_path / str(number), capture))[0] == events, path
        compared += len(events) > 1
    assert compared >= 5


@pytest.mark.parametrize(
    ("opcode", "extended"),
    [(0x04, b""), (0x0A, b"address:rkeylen!"), (0x10, b"aeth"), (0x13, b"address:rkey"), (0x64, b"deth0000")],
)
def test_the_rocev2_headers_stay(tmp_path, opcode, extended):
    headers = bits((opcode, 8), (0x40FFFF, 24), (17, 32), (0x123456, 32)) + extended
    plain = udp_frame(headers + PAYLOAD, dport=4791)
    packets = [
        udp_frame(INT + headers + PAYLOAD, dport=4791),
        gpe(0x08) / (shim_1_0(int_1_0(HOPS), last=3) + bytes(plain)),
    ]
    reports = [CAUSE, *map(report_1_0, packets), report_1_0(plain, hop(9))]
    file = incident_file(tmp_path, write(tmp_path / "in", map(sent, reports)))
    assert [frame.endswith(headers + bytes(len(PAYLOAD))) for frame in frames_of(file)[1:]] == [True] * 3


@pytest.mark.parametrize("apart", [False, True], ids=["run", "separate roles"])
def test_live_reports_are_stored_without_payload_by_default(start, roles, apart):
    quickly = settings({"recorder.after": "100ms", "recorder.before": "1h", "recorder.drop_burst": 1})
    if apart:
        collector, _, reporter = roles.collector(*quickly), roles.translator(), roles.reporter()
    else:
        collector = reporter = start("run", *LOCAL, *quickly, "--data-dir", roles.folder)
    send(reporter.address_of("reports"), report_1_0(udp_frame(INT + PAYLOAD)), CAUSE + PAYLOAD)
    eventually(lambda: collector.get("/api/v1/incident-files")["items"], "an incident file")
    (file,) = (roles.folder / "incidents").iterdir()
    assert [TRACE in frame for frame in frames_of(file)] == [False, False]
    assert run_json("flows", "--from", file)[0]["path"] == [1, 2, 3]

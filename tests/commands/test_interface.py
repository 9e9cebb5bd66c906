"""Reading an interface, `hopscope probe`, and the lab, in which the kernel's routers write the telemetry."""

import json
import re
import signal
import socket
import subprocess
from urllib.parse import urlencode

import pytest
from harness import BINARY, PATIENCE, ROOT, environment, eventually, fetch, require_program, run, run_json
from namespace import Namespace
from packets import START, pcap
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Dot1AD, Dot1Q, Ether
from telemetry import ETHER, FLOW, HOPS, int_1_0, ip, report_1_0, shim_1_0, udp_frame

INT = shim_1_0(int_1_0(HOPS))
HOST = "02:00:00:00:00:09"


@pytest.fixture
def wire():
    """Enters a namespace, and gives a way to put frames on the cable that ends in its interface `mirror`."""
    with Namespace() as namespace, namespace.entered():
        namespace.ip(
            f"link add mirror address {HOST} type veth peer name switch",
            "address add 192.0.2.1/24 dev mirror",
            "link set mirror up",
            "link set switch up",
        )
        with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as cable:
            cable.bind(("switch", 0))
            yield lambda *frames: [cable.send(bytes(frame)) for frame in frames]


def report_to_host(dport, **fields):
    outer = Ether(src=ETHER.src, dst=HOST) / IP(src="192.0.2.10", dst="192.0.2.1", **fields)
    return outer / UDP(sport=9, dport=54321) / report_1_0(udp_frame(INT, dport))


def test_an_interface_gives_data_packets_and_the_reports_that_no_socket_would_and_none_twice(wire, start):
    appliance = start("run", "--interface", "mirror", "--http", "127.0.0.1:0")
    assert appliance.url
    tagged = ETHER / Dot1AD(vlan=42) / Dot1Q(vlan=7) / ip() / UDP(sport=4000, dport=80) / INT
    wire(report_to_host(81), report_to_host(82, chksum=0), udp_frame(b"no telemetry"), tagged)
    eventually(lambda: len(appliance.get("/api/v1/flows")["items"]) == 3, "three flows")
    flows = sorted(
        (item["flow"] for item in appliance.get("/api/v1/flows")["items"]), key=lambda flow: flow["dst_port"]
    )
    assert flows == [FLOW | {"vlan": 42}, FLOW | {"dst_port": 81}, FLOW | {"dst_port": 82}]
    ledger = appliance.stop()
    assert ledger["reports_received"] == 3 and ledger["reporter"]["frames_skipped"] >= 1


def watched(doctor):
    doctor.stop()
    return [json.loads(line) for line in doctor.output.splitlines() if line.startswith("{")]


def test_doctor_on_an_interface_sees_what_the_kernel_keeps_from_doctor_on_the_port(wire, start):
    on_port, on_interface = (
        start("doctor", "--duration", f"{PATIENCE}s", *flags) for flags in ([], ["-i", "mirror"])
    )
    on_port.address_of("reports")
    on_interface.wait_for("reading packets")
    wire(report_to_host(82, chksum=0))
    assert {line.get("code") for line in watched(on_port)} == {"no_telemetry", "bad_checksum", None}
    sender, *rest = watched(on_interface)
    assert (sender["decoded"], sender["bad_ip_checksums"]) == (1, 1)
    assert [line["toml"] for line in rest if "toml" in line] == ['[reporter]\ninterface = "mirror"\n']


@pytest.mark.parametrize("hops", [1, 8, 10, 15])
def test_a_probe_carries_an_empty_trace_that_wireshark_reads(wire, tmp_path, hops):
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(0x86DD)) as tap:
        tap.bind(("lo", 0x86DD))
        tap.settimeout(PATIENCE)
        flags = ["--count", 1, "--hops", hops, "--namespace", 77, "--src-port", 4000]
        assert run_json("probe", "[::1]:80", *flags) == [{"type": "probes", "sent": 1, "failed": 0}]
        (tmp_path / "probe").write_bytes(pcap([(START, tap.recv(2000))], link_type=101))
    fields = [f"-eipv6.opt.ioam.trace.{field}" for field in ("ns", "nodelen", "remlen")]
    command = [
        require_program("tshark"),
        "-r",
        tmp_path / "probe",
        "-Tfields",
        *fields,
        "-eudp.srcport",
        "-e_ws.malformed",
    ]
    namespace, node_words, room, port = map(int, subprocess.check_output(command, text=True).split())
    assert (namespace, room / node_words, port) == (77, hops, 4000)
    assert "No router filled the trace" in run("doctor", tmp_path / "probe").stdout


def test_what_cannot_be_done_is_explained(wire):
    assert "no IPv6 address" in run("probe", "127.0.0.1", status=2).stderr
    assert "unreachable" in run("probe", "2001:db8::1", status=1).stderr
    assert "no such interface" in run("doctor", "--interface", "nowhere0", status=2).stderr
    for command in (["probe", "::1"], ["doctor", "--interface", "mirror"]):
        unprivileged = [require_program("setpriv"), "--bounding-set=-net_raw", BINARY, *command]
        result = subprocess.run(unprivileged, capture_output=True, text=True, timeout=PATIENCE, check=False)
        assert result.returncode == 2 and "CAP_NET_RAW" in result.stderr


def test_the_lab_reports_its_congested_router_and_its_reroutes_and_leaves_nothing_behind(wire, tmp_path):
    command = [
        ROOT / "sim/lab/lab.sh",
        "--hopscope",
        BINARY,
        "--http",
        "127.0.0.1:0",
        "--pause",
        "1",
        "--rounds",
        "20",
    ]
    with (tmp_path / "output").open("w") as output:
        lab = subprocess.Popen(command, stdout=output, stderr=output, env=environment())

    def announced():
        text = (tmp_path / "output").read_text()
        assert lab.poll() is None, text
        return re.search(r"http://\S+\n", text)

    def events(**query):
        return json.loads(fetch(f"{url}/api/v1/events?{urlencode(query | {'limit': 1000})}")[1])["items"][
            ::-1
        ]

    def reroutes():
        return events(type="flow_path", reason="change", src_port=40000)

    try:
        url = eventually(announced, "the lab")[0].strip()
        eventually(lambda: len(reroutes()) >= 2, "two reroutes")
        there, back = reroutes()[:2]
        episodes = eventually(lambda: events(type="congestion", reason="end"), "the end of congestion")
        slowest = max(events(type="hop_latency"), key=lambda event: event["value"])
    finally:
        lab.send_signal(signal.SIGTERM)
        lab.wait(PATIENCE)

    assert (there["previous_path"], there["path"], there["egress_ports"]) == ([1, 2, 4], [1, 3, 4], [3, 2, 3])
    assert (back["path"], back["egress_ports"]) == ([1, 2, 4], [2, 2, 3])
    assert {(episode["node_id"], episode["egress_port"]) for episode in episodes} == {(2, 2)}
    # The queue holds 100,000 bytes at most, and at 2 Mbit/s the 20,000 of congestion take 80 ms.
    assert 20_000 <= episodes[0]["peak"] <= 100_000 and 50000 in {
        flow["src_port"] for flow in episodes[0]["flows"]
    }
    assert slowest["node_id"] == 2 and slowest["value"] > 60_000_000
    assert f"hopscope-{lab.pid}-" not in subprocess.check_output(["ip", "netns"], text=True)

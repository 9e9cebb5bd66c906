"""Debian's Open vSwitch, with its userspace datapath in a network namespace, sends sFlow to `hopscope run`."""

import contextlib
import ctypes
import fcntl
import os
import socket
import struct
import subprocess
import tempfile
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest
from harness import ROOT, eventually, missing, require_program, run_json, settings
from namespace import Namespace
from packets import Flow
from vendors import ethernet, node_of, sflow_capture, transport_header, wireshark

PACKAGE = ROOT / ".tools/openvswitch/usr"
AGENT, RATE, MEGABITS = "192.0.2.7", 4, 10
# Each with the port by which it leaves.
FLOWS = {Flow(): "p2", Flow(protocol=6, dst_port=443): "p2", Flow("2001:db8::1", "2001:db8::2"): "p3"}
DENIED = Flow(dst_port=9)


@pytest.fixture
def vsctl():
    """Runs ovs-vsctl for a switch of the test's own. The test is in the switch's namespace."""
    if not PACKAGE.exists():
        missing("Open vSwitch is not unpacked; run scripts/prerequisites.sh test")
    # A socket's path must be short.
    with (
        tempfile.TemporaryDirectory() as folder,
        Namespace() as host,
        host.entered(),
        contextlib.ExitStack() as stack,
    ):
        places = {f"OVS_{name}": folder for name in ("RUNDIR", "LOGDIR", "DBDIR", "SYSCONFDIR")}

        def call(*command):
            return subprocess.run(
                command, env=os.environ | places, check=True, stdout=subprocess.PIPE, text=True
            ).stdout

        def serve(*command):
            server = stack.enter_context(
                subprocess.Popen([*command, "-vconsole:warn"], env=os.environ | places)
            )
            stack.callback(server.terminate)

        def vsctl(*arguments):
            return call(PACKAGE / "bin/ovs-vsctl", "--timeout=60", *arguments)

        Path("/proc/sys/net/ipv6/conf/default/disable_ipv6").write_text("1")
        call(
            require_program("ovsdb-tool"),
            "create",
            f"{folder}/conf.db",
            PACKAGE / "share/openvswitch/vswitch.ovsschema",
        )
        serve(require_program("ovsdb-server"), f"{folder}/conf.db", f"--remote=punix:{folder}/db.sock")
        vsctl("--retry", "--no-wait", "init")
        serve(PACKAGE / "lib/openvswitch-switch/ovs-vswitchd", "--disable-system")
        vsctl.call = call
        yield vsctl


def slow_down(name):
    """Has a tap claim a speed that a test can fill, as `ethtool -s` would."""
    siocethtool, get, put = 0x8946, 1, 2
    command = ctypes.create_string_buffer(struct.pack("I", get), 44)
    request = struct.pack("16sP16x", name.encode(), ctypes.addressof(command))
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, siocethtool, request)
        struct.pack_into("I", command, 0, put)
        struct.pack_into("H", command, 12, MEGABITS)
        fcntl.ioctl(any_socket, siocethtool, request)


def one_by_one(datagram):
    """A datagram for each sample. Wireshark loses its place after Open vSwitch's own counters."""
    rest = datagram[28:]
    while rest:
        end = 8 + int.from_bytes(rest[4:8])
        yield datagram[:24] + struct.pack("!I", 1) + rest[:end]
        rest = rest[end:]


def test_flows_ports_and_counters_come_out_right(vsctl, start, tmp_path):
    appliance = start(
        "run",
        "--http",
        "127.0.0.1:0",
        "--data-dir",
        tmp_path / "data",
        *settings({"detect.link_utilization": 0}),
    )
    assert appliance.url
    vsctl("add-br", "br0", "--", "set", "bridge", "br0", "datapath_type=netdev", "fail_mode=secure")
    for port in ("p1", "p2", "p3"):
        vsctl("add-port", "br0", port, "--", "set", "interface", port, "type=tap")
        slow_down(port)
        vsctl.call("ip", "link", "set", port, "up")
    for rule in (
        "priority=9,udp,tp_dst=9,actions=drop",
        "priority=1,ip,actions=p2",
        "priority=1,ipv6,actions=p3",
    ):
        vsctl.call(require_program("ovs-ofctl"), "--names", "add-flow", "br0", rule)

    copies, frames_sent = [], Counter()
    with (
        socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as witness,
        socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire,
    ):
        witness.bind(("127.0.0.1", 0))
        witness.setblocking(False)

        def has_polled(times):
            with contextlib.suppress(BlockingIOError):
                while True:
                    copies.append(witness.recv(65536))
            return b"".join(copies).count(b"\0\0\0\2p2") >= times

        targets = f'targets="127.0.0.1:6343","127.0.0.1:{witness.getsockname()[1]}"'
        agent = ["create", "sflow", f"agent={AGENT}", targets, f"sampling={RATE}", "polling=1"]
        vsctl("--", "--id=@agent", *agent, "--", "set", "bridge", "br0", "sflow=@agent")
        eventually(lambda: has_polled(1), "the first poll")
        wire.bind(("p1", 0))
        for _ in range(150):
            for flow in [*FLOWS, DENIED]:
                wire.send(ethernet(flow, flow.protocol, transport_header(flow) + bytes(1200)))
                frames_sent[flow] += 1
            has_polled(0)
            time.sleep(0.005)
        polls = b"".join(copies).count(b"\0\0\0\2p2")
        eventually(lambda: has_polled(polls + 2), "two more polls")
        vsctl("clear", "bridge", "br0", "sflow")
        has_polled(0)

    # What hopscope says must follow from the copies, as Wireshark reads them.
    samples = wireshark(
        sflow_capture(tmp_path / "copies.pcap", [it for copy in copies for it in one_by_one(copy)])
    )
    node, if_index = node_of(AGENT), socket.if_nametoindex
    eventually(
        lambda: appliance.get("/api/v1/ledger")["reporter"]["reports_received"] == len(samples),
        "every sample",
    )
    assert sorted(
        ((it["flow"], it["switches"]) for it in appliance.get("/api/v1/flows")["items"]), key=str
    ) == sorted(
        (
            (Flow(**flow.fields()).fields(), [{"node_id": node, "egress_port": if_index(port)}])
            for flow, port in FLOWS.items()
        ),
        key=str,
    )
    ledger = appliance.stop()["reporter"]
    assert (ledger["formats"], ledger["rejected"], ledger["reports_lost_upstream"]) == (
        {"sflow": len(samples)},
        {},
        0,
    )

    def stored(command, *flags):
        return run_json(command, "--from", tmp_path / "data", *flags)

    drops = stored("events", "--type", "drop")
    assert (
        [drop["flow"] for drop in drops]
        == [DENIED.fields()] * sum(it.get("udp.dstport") == "9" for it in samples)
        != []
    )
    packets = {row.get("egress_port"): row["packets"] for row in stored("stats")}
    for port in ("p2", "p3"):
        number = str(if_index(port))
        sampled = sum(it.get("sflow.flow_sample.output_interface_value") == number for it in samples)
        sent = sum(frames_sent[flow] for flow, out in FLOWS.items() if out == port)
        assert packets[if_index(port)] == RATE * sampled == pytest.approx(sent, rel=0.7)

        # Wireshark does not get as far as the interface's record, so the uptime and ifOutOctets are read here.
        record = struct.pack("!III", 1, 88, if_index(port))
        polled = [
            (int.from_bytes(it[20:24]), int.from_bytes(it.partition(record)[2][52:60]))
            for it in copies
            if record in it
        ]
        assert polled[-1][1] > 1200 * sent
        shares = {
            round(800 * (b[1] - a[1]) / (1000 * MEGABITS * (b[0] - a[0])))
            for a, b in pairwise(polled)
            if b[0] > a[0]
        }
        events = stored("events", "--type", "link_utilization", "--egress-port", number)
        assert {event["value"] for event in events} >= shares != {0}

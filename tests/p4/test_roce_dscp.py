"""The software translator and the built-in responder mark their RoCEv2 for a lossless class."""

import select
import socket

import pytest
from harness import eventually, run
from namespace import Namespace
from packets import Flow, Hop, report, send
from scapy.layers.inet import IP, UDP

ETH_P_IP = 0x0800


@pytest.mark.parametrize(("writes", "replies"), [(0, 0), (26, 48)])
def test_every_packet_has_its_senders_dscp_and_passes_the_icrc_check(roles, writes, replies):
    with Namespace() as namespace, namespace.entered():
        tap = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM)
        tap.bind(("lo", ETH_P_IP))
        collector = roles.collector("--set", f"collector.dscp={replies}")
        roles.translator("--set", f"translator.dscp={writes}")
        reporter = roles.reporter()
        marks = set()

        def has_all_arrived():
            # Enough at once for the writes to leave in trains.
            send(reporter.address_of("reports"), *(report(Flow(src_port=n), [Hop(1)]) for n in range(1, 21)))
            for _ in range(10_000):
                if not select.select([tap], [], [], 0)[0]:
                    break
                packet = IP(tap.recv(1 << 16))
                if UDP in packet and packet[UDP].dport == 4791:
                    marks.add((packet.src, packet.tos))
            return len(dict(marks)) == 2 and len(collector.get("/api/v1/flows")["items"]) == 20

        with tap:
            eventually(has_all_arrived, "the flows, and RoCEv2 in both directions")
        assert marks == {(roles.translator_host, writes << 2), (roles.collector_host, replies << 2)}
        assert not collector.stop()["responder"]["rejected"].get("bad_icrc")


@pytest.mark.parametrize("role", ["translator", "collector"])
def test_a_dscp_beyond_six_bits_is_refused(role):
    error = run("config", "check", "--set", f"{role}.dscp=64", status=2).stderr
    assert f"{role}.dscp" in error and "63" in error

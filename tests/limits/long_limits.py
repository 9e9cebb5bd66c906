"""The limits that take minutes or gigabytes to reach. `make test-limits` runs them."""

import socket
from select import select
from urllib.parse import urlsplit

from caps import capped
from control import HELLO, Peer
from crowds import FLOWS, NODES, SENDERS, crowd, ledger_of, senders_past_the_limit
from harness import LOCAL

MILLION = 1_000_000


def test_a_million_senders(tmp_path):
    ledger = ledger_of(tmp_path / "file", crowd(SENDERS, MILLION))
    assert ledger["reports_decoded"] == MILLION and senders_past_the_limit(ledger) == (4096, MILLION - 4096)


def test_a_million_nodes(tmp_path):
    ledger = ledger_of(tmp_path / "file", crowd(NODES, MILLION), mib=1024, cpu_seconds=600)
    assert ledger["reports_decoded"] == MILLION
    events = ledger["collector"]["events"]
    assert events["queue_occupancy"] + events["link_utilization"] == 524_288
    assert ledger["reporter"]["ports_untracked"] == MILLION - 524_288 // 2


def test_more_than_two_million_flows(tmp_path):
    ledger = ledger_of(tmp_path / "file", crowd(FLOWS, 2_100_000), mib=2560, cpu_seconds=600)
    reporter, collector = ledger["reporter"], ledger["collector"]
    assert (reporter["flows"], reporter["flows_untracked"], collector["flows"]) == (
        2 * MILLION,
        100_000,
        2 * MILLION,
    )
    assert collector["rejected"]["flow_table_full"] > 0


def test_a_recording_has_256_mib(roles):
    collector, part = capped(roles.collector(), mib=768, cpu_seconds=600), {"type": "recording", "freeze": 1}
    with Peer(collector.address_of("control")) as peer:
        peer.ask(HELLO)
        replies = [peer.ask(part | {"reports": "00" * (1 << 20)}) for _ in range(257)]
    assert all(replies[:256]) and replies[256] is None
    collector.wait_for("larger than 256 MiB")
    assert collector.get("/api/v1/ledger")["collector"]["control_refused"] == 1


def test_a_request_that_trickles_in_and_an_idle_connection_are_closed(start):
    address = ("127.0.0.1", urlsplit(capped(start("run", *LOCAL)).url).port)
    with socket.create_connection(address, 90) as idle, socket.create_connection(address) as slow:
        slow.sendall(b"GET /healthz HTTP/1.1\r\nSlow: ")
        seconds = 0
        while not select([slow], [], [], 1)[0]:
            slow.sendall(b"x")
            seconds += 1
            assert seconds < 90
        assert idle.recv(1) == b""

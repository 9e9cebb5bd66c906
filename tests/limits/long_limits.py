"""The limits that take minutes or gigabytes to reach. `make test-limits` runs them."""

import http.client
import socket
import struct
import time
from select import select
from urllib.parse import urlsplit

from caps import capped
from control import HELLO, Peer
from crowds import FLOWS, NODES, SENDERS, crowd, ledger_of, senders_past_the_limit
from harness import LOCAL, PATIENCE, eventually, nanoseconds
from packets import Flow, drop_report
from traffic import TIMELESS, feed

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


def test_an_incident_file_has_512_mib_and_one_more_recording(roles):
    collector = capped(roles.collector("--set", "recorder.drop_burst=1"), mib=2048, cpu_seconds=600)
    roles.translator()
    feed(roles.reporter("--set", "recorder.enabled=false"), [drop_report(Flow(), 1, 1, 0, 71)])

    def recordings():
        archive = collector.get("/api/v1/ledger")["archive"]
        return archive["recordings_written"], archive["recordings_failed"]

    with Peer(collector.address_of("control")) as peer:
        peer.ask(HELLO)
        ask_for_orders = {"type": "counts", "ledger": {}}
        (freeze,) = eventually(lambda: peer.ask(ask_for_orders).get("orders", {}).get("freezes"), "a freeze")
        recorded = struct.pack("!IQ16x", 32_740, nanoseconds(freeze["time"])) + bytes(32_740)
        part = {"type": "recording", "freeze": freeze["id"], "reports": recorded.hex() * 32}
        for expected in [(1, 0), (2, 0), (3, 0), (3, 1)]:
            assert all(peer.ask(part) for _ in range(199)) and peer.ask(part | {"reading": "{}"})
            eventually(lambda expected=expected: recordings() == expected, f"{expected} written and failed")
    (file,) = collector.get("/api/v1/incident-files")["items"]
    assert file["reports"] == 3 * 200 * 32
    (roles.folder / "incidents" / file["name"]).unlink()


def test_the_buffers_of_essential_reports_fill_while_the_collector_is_away(roles):
    collector, translator = roles.collector(*TIMELESS), capped(roles.translator(), cpu_seconds=600)
    reporter, sent, kept = (
        capped(roles.reporter("--set", "statistics.enabled=false"), cpu_seconds=600),
        600_000,
        262_144,
    )
    collector.kill()
    feed(
        reporter,
        (drop_report(Flow(src_port=at >> 16, dst_port=at & 0xFFFF), 1, 1, 0, 71) for at in range(sent)),
    )
    assert reporter.get("/api/v1/ledger")["delivery"]["essential_kept"] == kept
    assert translator.get("/api/v1/ledger")["translator"]["essential_kept"] == 2 * 131_072

    collector = capped(roles.collector(*TIMELESS), cpu_seconds=600)
    eventually(lambda: not reporter.get("/api/v1/ledger")["delivery"]["essential_kept"], "the last receipt")
    arrived, lost = (
        collector.stop()["collector"]["events"]["drop"],
        translator.stop()["translator"]["dta_lost"],
    )
    assert arrived + lost == sent and arrived > kept + 131_072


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


def test_a_connection_in_use_is_closed_after_15_minutes(start):
    connection = http.client.HTTPConnection(
        urlsplit(capped(start("run", *LOCAL)).url).netloc, timeout=PATIENCE
    )
    began = time.monotonic()
    connection.connect()
    while not select([connection.sock], [], [], 7)[0]:
        assert time.monotonic() - began < 900 + PATIENCE
        connection.request("GET", "/healthz")
        assert connection.getresponse().read()
    assert connection.sock.recv(1) == b"" and time.monotonic() - began >= 900

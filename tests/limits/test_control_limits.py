"""Control messages that are too large, too slow or too many."""

import contextlib
import json
from select import select

import pytest
from caps import capped
from control import HELLO, Peer
from harness import eventually

COUNTS = {"type": "counts", "ledger": {}}


@pytest.fixture
def collector(roles):
    # Each connection has a thread, and the cap counts the whole of its stack.
    process = capped(roles.collector(), mib=1536)
    process.control = process.address_of("control")
    yield process
    assert process.stop()["balanced"]


def await_refusals(collector, count):
    eventually(lambda: collector.get("/api/v1/ledger")["collector"]["control_refused"] == count, "the count")


def test_a_hello_has_4_kib_and_any_other_message_4_mib(collector):
    with Peer(collector.control) as peer:
        assert peer.ask(HELLO, 4096)["type"] == "rules"
        assert peer.ask(COUNTS, 4 << 20)["type"] == "noted"
        assert peer.ask(COUNTS, (4 << 20) + 1) is None
    with Peer(collector.control) as peer:
        assert (peer.ask(HELLO, 4097) or {}).get("type") != "rules"
    await_refusals(collector, 2)


def test_a_hello_that_trickles_in_is_cut_off(collector):
    with Peer(collector.control) as peer:
        for _ in range(240):
            if select([peer.socket], [], [], 0.25)[0]:
                break
            peer.socket.sendall(b" ")
        assert json.loads(peer.socket.recv(1000))["type"] == "refused"
    await_refusals(collector, 1)


def test_the_names_in_counts_are_summed_under_256(collector):
    names = {"x" * 65: 1} | {f"reason {at}": 1 for at in range(50_000)}
    with Peer(collector.control) as peer:
        peer.ask(HELLO)
        assert (
            peer.ask({"type": "counts", "ledger": {"reporter": {"stacks_unread": names}}})["type"] == "noted"
        )
    summed = collector.get("/api/v1/ledger")["reporter"]["stacks_unread"]
    assert len(summed) == 256 and sum(summed.values()) == len(names) and "x" * 65 not in summed


def test_512_connections(collector):
    with contextlib.ExitStack() as stack:
        peers = []
        for process in range(512):
            peers.append(stack.enter_context(Peer(collector.control)))
            assert peers[-1].ask(HELLO | {"process": process})["type"] == "rules"
            # They must not fall silent meanwhile.
            if process % 32 == 31:
                for peer in peers:
                    peer.socket.sendall(json.dumps(COUNTS).encode() + b"\n")
        assert stack.enter_context(Peer(collector.control)).ask(HELLO) is None
    await_refusals(collector, 1)

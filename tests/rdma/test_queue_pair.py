"""One table of requests, built with Scapy, and the replies that both responders must give."""

import contextlib
import json
import socket
import struct
import time
from dataclasses import dataclass

import pytest
from guest import TOKEN
from harness import PATIENCE, eventually, settings
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP, UDP

ROCE_PORT, OUR_QUEUE_PAIR = 4791, 17
IP_MTU_DISCOVER, IP_PMTUDISC_DO = 10, 2
ACK, NOT_READY, GAP, INVALID, DENIED = 0x1F, 0x2C, 0x60, 0x61, 0x62
STORE_BYTES = 4096 * 16


@dataclass
class Request:
    """`psn` counts from the queue pair's first, and `at` from the start of a declared store."""

    psn: int
    value: int = 0
    at: int = 0
    is_atomic: bool = False
    ack: bool = True
    immediate: int | None = None
    words: int = 1
    fault: str | None = None


def add(psn, amount, **more):
    return Request(psn, amount, is_atomic=True, **more)


def read(psn, **more):
    return add(psn, 0, **more)


def fatal(request, syndrome):
    return [
        (Request(0, 5), (ACK, 0)),
        (request, (syndrome, 1)),
        (Request(1, 6), None),
        "reset",
        (read(0), (ACK, 0, 5)),
    ]


# Each step is a request and its reply: the syndrome, the sequence number and an atomic's original value.
# Replies come in order, so one that should have been silence is found in place of the next.
CASES = {
    "a write lands, and is acknowledged only when asked": [
        (Request(0, 7, ack=False), None),
        (Request(1, 8, at=8), (ACK, 1)),
        (read(2), (ACK, 2, 7)),
        (read(3, at=8), (ACK, 3, 8)),
    ],
    "an atomic is always answered, and adds in the responder's byte order": [
        (Request(0, 0xFF), (ACK, 0)),
        (add(1, 1, ack=False), (ACK, 1, 0xFF)),
        (read(2), (ACK, 2, 0x100)),
    ],
    "a write with immediate data lands and completes a receive": [
        (Request(0, 7, immediate=1), (ACK, 0)),
        (Request(1, words=0, immediate=2), (ACK, 1)),
        (read(2), (ACK, 2, 7)),
        "two wakeups",
    ],
    "with no receive posted it is not written, and later packets stall": [
        (Request(0, 7, immediate=1), (NOT_READY, 0)),
        (Request(1, 8), (GAP, 0)),
        (Request(2, 9), None),
        (read(0), (ACK, 0, 0)),
    ],
    "a wrong ICRC or source address meets silence": [
        (Request(0, 7, fault="icrc"), None),
        (Request(0, 8, fault="source"), None),
        (read(0), (ACK, 0, 0)),
    ],
    "a gap gets one NAK, then silence until the missing number comes": [
        (Request(0, 1), (ACK, 0)),
        (Request(2, 3), (GAP, 1)),
        (Request(3, 4), None),
        (read(1), (ACK, 1, 1)),
        (Request(3, 4), (GAP, 2)),
    ],
    "a duplicate write is not written, and is acknowledged even during a gap": [
        (Request(0, 1), (ACK, 0)),
        (Request(1, 2), (ACK, 1)),
        (Request(0, 9, ack=False), (ACK, 1)),
        (Request(5, 9), (GAP, 2)),
        (Request(1, words=0), (ACK, 1)),
        (read(2), (ACK, 2, 2)),
    ],
    "a duplicate atomic gets its first reply until sixteen more have passed": [
        *((add(psn, 1), (ACK, psn, psn)) for psn in range(17)),
        (add(1, 1), (ACK, 1, 1)),
        (add(0, 1), None),
        (read(17), (ACK, 17, 17)),
    ],
    "a bad key is fatal until a reset": fatal(Request(1, 9, fault="key"), DENIED),
    "a bad address is fatal until a reset": fatal(Request(1, 9, at=STORE_BYTES), DENIED),
    "a misaligned atomic is fatal until a reset": fatal(add(1, 1, at=4), INVALID),
    "an oversize write is fatal until a reset": fatal(Request(1, 9, words=129), INVALID),
}


class Requester:
    """Plays the translator, on the control connection and on the wire."""

    def __init__(self, site, stack):
        self.own, self.other = site.translator_address, site.translator_address + "00"
        self.sockets = {}
        for address in (self.own, self.other):
            self.sockets[address] = stack.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
            # Only so does Linux send the identification 0 that the ICRC is computed for.
            self.sockets[address].setsockopt(socket.IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO)
            self.sockets[address].bind((address, ROCE_PORT))
        self.sockets[self.own].settimeout(PATIENCE)
        connection = stack.enter_context(socket.create_connection((site.address, 7471), PATIENCE))
        self.control = stack.enter_context(connection.makefile("rw"))
        hello = {"type": "hello", "version": 1, "token": TOKEN, "process": 1, "role": "translator"}
        self.memory = self.ask(hello | {"address": self.own, "queue_pair": OUR_QUEUE_PAIR})

    def ask(self, message):
        print(json.dumps(message), file=self.control, flush=True)
        return json.loads(self.control.readline())

    def hand_in_counts(self):
        return self.ask({"type": "counts", "ledger": {}})

    def send(self, request):
        (store,) = self.memory["declared_stores"]
        target = struct.pack(
            "!QI", store["address"] + request.at, store["rkey"] ^ (0x40 if request.fault == "key" else 0)
        )
        data = struct.pack("<Q", request.value) * request.words
        if request.is_atomic:
            opcode, rest = 0x14, struct.pack("!QQ", request.value, 0)
        elif request.immediate is None:
            opcode, rest = 0x0A, struct.pack("!I", len(data)) + data
        else:
            opcode, rest = 0x0B, struct.pack("!II", len(data), request.immediate) + data
        source = self.other if request.fault == "source" else self.own
        psn = (self.memory["first_psn"] + request.psn) % 2**24
        packet = IP(src=source, dst=self.memory["address"], id=0, flags="DF") / UDP(
            sport=ROCE_PORT, dport=ROCE_PORT
        )
        packet /= BTH(opcode=opcode, dqpn=self.memory["queue_pair"], ackreq=request.ack, psn=psn) / (
            target + rest
        )
        payload = bytearray(bytes(packet)[28:])
        payload[-1] ^= request.fault == "icrc"
        self.sockets[source].sendto(payload, (self.memory["address"], ROCE_PORT))

    def reply(self):
        payload = self.sockets[self.own].recv(2048)
        opcode, queue_pair, psn, syndrome = struct.unpack_from("!B3xIIB", payload)
        assert queue_pair == OUR_QUEUE_PAIR
        original = {0x11: "", 0x12: "Q"}[opcode]
        return (
            syndrome,
            (psn - self.memory["first_psn"]) % 2**24,
            *struct.unpack_from(f"!{original}", payload, 16),
        )


@pytest.mark.parametrize("responder", ["builtin", "verbs"])
@pytest.mark.parametrize("case", CASES)
def test_both_responders_give_these_replies(site, responder, case):
    site = site(responder)
    site.guest.namespace.ip(f"address replace {site.guest.host_address}00/24 dev tap0")
    receives = 0 if "no receive" in case else 16
    collector = site.collector(
        *settings({"collector.stores": '[{name="scratch", slots=4096}]', "collector.receives": receives})
    )
    with contextlib.ExitStack() as stack:
        requester = Requester(site, stack)
        for step in CASES[case]:
            if step == "reset":
                # Time for a wrong reply to leave the old queue pair. Too little could only hide one.
                time.sleep(0.2)
                requester.memory = requester.hand_in_counts()
                assert requester.memory["type"] == "memory"
                assert collector.get("/api/v1/ledger")["collector"]["queue_pair_resets"] == 1
            elif step == "two wakeups":
                eventually(lambda: collector.get("/api/v1/ledger")["collector"]["wakeups"] == 2, step)
            else:
                request, reply = step
                if reply and reply[0] == ACK:
                    # Also keeps the control connection alive.
                    assert requester.hand_in_counts()["type"] == "noted"
                requester.send(request)
                assert reply is None or requester.reply() == reply, step

"""DTA, records, sketches and control messages: today's are the released bytes, and those are still understood."""

import gzip
import hashlib
import json
import socket

import story
from control import HELLO, TRANSLATOR_HELLO, Peer
from harness import PATIENCE, replay, settings
from packets import START, frame, send
from scapy.layers.inet import UDP
from scapy.utils import rdpcap
from snapshot import FIXTURES, check, check_eventually, shape, values
from telemetry import hop, report_1_0, udp_frame

KEY_WRITE, APPEND, POSTCARD, AGGREGATION = 0x81, 0x82, 0x85, 0x86
COLUMN = 3
QUEUE, CULPRIT, HAS_CLOCK = 4, 8, 0x80
COUNTING = settings({"traffic.enabled": "true", "traffic.epoch": "1h"})


def dta_of_the_story(folder):
    """It is told just before an epoch ends, and a postcard follows just after."""
    postcard = report_1_0(udp_frame(dport=53), hop(9))
    capture = story.capture(folder / "story.pcap", START - 400_000_000, [(START + 10**7, frame(postcard))])
    replay(capture, *story.WATCH, *COUNTING, "--wire-dump", folder / "wire.pcap")
    return [bytes(it[UDP].payload) for it in rdpcap(str(folder / "wire.pcap")) if it[UDP].dport == 40040]


def released_dta():
    return [
        bytes.fromhex(line)
        for line in gzip.decompress((FIXTURES / "dta-1.hex.gz").read_bytes()).decode().split()
    ]


def fact(packet):
    """Without the numbers that depend on what else was sent: the sequence, `after` and the stamp.

    A queue record may add its clock in what was padding, and a culprit record its evidence. Those are left out too.
    """
    packet = bytearray(packet)
    packet[8:12] = bytes(4)
    if packet[0] in (KEY_WRITE, APPEND):
        body = 12 if packet[0] == APPEND else 20
        stamp = body + {0x04: 16, 0x06: 40, 0x20: 8}.get(packet[body], 0) + 8
        packet[stamp : stamp + 4] = bytes(4)
        packet[16:body] = bytes(max(0, body - 16))
        if packet[stamp - 8] == QUEUE and packet[stamp - 7] & HAS_CLOCK:
            # After an IPv4 flow.
            packet[stamp + 40 : stamp + 44] = bytes(4)
            packet[stamp - 7] ^= HAS_CLOCK
        if packet[stamp - 8] == CULPRIT:
            packet[stamp + 48 : stamp + 68] = bytes(20)
    if packet[0] == AGGREGATION and packet[12] == COLUMN:
        return f"column {int.from_bytes(packet[24:28]):05} {hashlib.sha256(packet).hexdigest()[:16]}"
    return f"{packet.rstrip(bytes(1)).hex()} padded to {len(packet)}"


def test_the_reporter_sends_the_released_bytes(tmp_path):
    sent, expected = ({*map(fact, packets)} for packets in (dta_of_the_story(tmp_path), released_dta()))
    assert {packet[0] for packet in released_dta()} == {KEY_WRITE, APPEND, POSTCARD, AGGREGATION}
    assert not expected - sent, f"DTA that is no longer sent: {sorted(expected - sent)[:10]}"


def test_the_released_bytes_give_the_released_events_and_sketch(roles):
    collector = roles.collector(*settings({"detect.refresh": "1h"}))
    send(roles.translator(*settings({"translator.sketch_deadline": "1m"})).address_of("DTA"), *released_dta())

    def answers():
        for event in collector.get("/api/v1/events", limit=1000)["items"]:
            yield f"event at {event['time']}: {describe(event)}"
        yield from values("traffic", collector.get("/api/v1/traffic")["answer"])

    check_eventually("dta-1", answers)


def describe(event):
    names = [
        "type",
        "reason",
        "node_id",
        "egress_port",
        "queue_id",
        "path",
        "value",
        "previous",
        "peak",
        "drop_code",
    ]
    return " ".join(f"{name}={event[name]}" for name in names if name in event)


def test_what_a_collector_answers_on_its_control_port(roles):
    declared = settings({"collector.stores": '[{name = "one"}]', "collector.lists": '[{name = "one"}]'})
    address, facts = roles.collector(*story.WATCH, *declared).address_of("control"), set()
    for hello in (HELLO, TRANSLATOR_HELLO, HELLO | {"version": 0}):
        with Peer(address) as peer:
            for reply in filter(None, map(peer.ask, [hello, {"type": "counts", "ledger": {}}])):
                facts.update(shape(f"{reply['type']} to a {hello['role']} ", reply))
    check("control-replies", facts)


def test_what_the_other_roles_say_to_a_released_collector(start):
    facts = set()
    for role, replies in json.loads((FIXTURES / "control-1.json").read_text()).items():
        with socket.create_server(("127.0.0.1", 0)) as server:
            server.settimeout(PATIENCE)
            own = {"reporter.listen": "127.0.0.1:0", "translator.listen": "127.0.0.1:0"}
            own |= {"translator.roce_address": "127.99.0.2", "reporter.translator": "127.99.0.2:9"}
            process = start(
                role, *settings(own | {"control.collector": f"127.0.0.1:{server.getsockname()[1]}"})
            )
            with server.accept()[0] as connection, connection.makefile("rw") as lines:
                for reply in [*replies, replies[-1]]:
                    request = json.loads(lines.readline() or "null")
                    assert request, f"the {role} hung up: {process.output}"
                    facts.update(shape(f"{request['type']} of a {role} ", request))
                    print(json.dumps(reply), file=lines, flush=True)
            process.kill()
    check("control-requests", facts)

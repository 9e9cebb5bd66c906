"""Event IDs against the algorithm in docs/reference/wire-formats.md, and against its published vectors."""

import json
from ipaddress import ip_address

from compatibility import story
from harness import ROOT, nanoseconds, replay

MASK = 2**64 - 1
BLOCK_KEY, TEXT_KEY = 0xC0AC29B7C97C50DD, 0x3F84D5B5B5470917
SET_TYPES = ["path_set", "dead_link"]
REASONS = ["new", "change", "refresh", "expired", "start", "end", "dropped"]
TYPES = ["flow_path", "flow_latency", "hop_latency", "queue_occupancy", "queue_congestion"]
TYPES += ["link_utilization", "congestion", "drop"]


def fold(a, b):
    return (a * b >> 64) ^ (a * b & MASK)


class Digest:
    def __init__(self):
        self.state, self.pending = 0x082EFA98EC4E6C89, b""

    def block(self, low, high):
        self.state = fold(self.state ^ low, high ^ BLOCK_KEY)

    def flush(self):
        self.block(*(int.from_bytes(self.pending[at : at + 8], "little") for at in (0, 8)))
        self.pending = b""

    def number(self, value, bits=64):
        if len(self.pending) + bits // 8 > 16:
            self.flush()
        self.pending += (2**bits - 1 if value is None else value).to_bytes(bits // 8, "little")

    def flow(self, flow):
        source, destination = ip_address(flow["src_ip"]), ip_address(flow["dst_ip"])
        is_ipv6, overlay = source.version == 6, flow.get("qp", 0) << 40 | flow.get("vni", -1) + 1
        words = [int(source) << 32 | int(destination), 0, 0, 0]
        if is_ipv6:
            words = [*divmod(int(source), 2**64), *divmod(int(destination), 2**64)]
        ports = flow["src_port"] << 48 | flow["dst_port"] << 32
        self.block(ports | flow.get("vlan", 0) << 16 | flow["protocol"] << 8 | is_ipv6, words[0])
        if is_ipv6 or overlay:
            self.block(words[2], words[1])
            self.block(overlay, words[3])

    def path(self, event, prefix=""):
        nodes = event[f"{prefix}path"]
        self.number(len(nodes))
        ports = event.get(f"{prefix}egress_ports") or [None] * len(nodes)
        for count, (node, port) in enumerate(zip(nodes, ports, strict=True), 1):
            is_before_hole = count == event.get(f"{prefix}hole_at")
            for word in (node, (0xFFFF if port is None else port) | is_before_hole << 16, None):
                self.number(word, 32)

    def text(self, text):
        def read(at, width=8):
            return int.from_bytes(text[at : at + width], "little")

        size = len(text)
        state = (self.state >> size | self.state << 64 - size) & MASK
        if size <= 16:
            width = 4 if size < 8 else 8
            self.state = fold(state ^ read(0, width), TEXT_KEY ^ read(size - width, width))
        else:
            first = fold(state ^ read(0), BLOCK_KEY ^ read(size - 16))
            self.state = first ^ fold((state + TEXT_KEY & MASK) ^ read(8), BLOCK_KEY ^ read(size - 8))
        self.number(0xFF, 8)


def digest_of(event):
    digest, kind = Digest(), event["type"]
    for number in (
        nanoseconds(event["time"]),
        REASONS.index(event["reason"]),
        (TYPES + SET_TYPES).index(kind),
    ):
        digest.number(number)
    if "flow" in event:
        digest.flow(event["flow"])
    if kind == "path_set":
        digest.number(int(event["path_set"], 16))
        digest.number(sum(it["reports"] for it in event["members"]) + event.get("unlisted_reports", 0))
    elif kind == "flow_path":
        digest.path(event)
        digest.number("previous_path" in event)
        if "previous_path" in event:
            digest.path(event, "previous_")
    elif kind == "hop_latency":
        digest.number(event["node_id"], 32)
        digest.number(event["hop"], 8)
    elif kind != "flow_latency":
        queue = 0 if kind == "drop" else event.get("queue_id", 0)
        digest.number(event["node_id"] << 32 | event.get("egress_port", 0xFFFF) << 16 | queue)
    if "value" in event:
        digest.number(event["value"])
        digest.number("previous" in event)
        if "previous" in event:
            digest.number(event["previous"])
    if kind == "congestion":
        digest.number(event["peak"], 32)
        digest.number(event["duration"])
        digest.number(len(event["flows"]))
        for flow in event["flows"]:
            digest.flow(flow)
    if kind == "dead_link":
        digest.number(nanoseconds(event["last_seen"]))
    if kind == "drop":
        digest.number(event.get("queue_id"), 8)
        digest.number(event.get("drop_code"), 8)
        digest.text(event["drop_reason"].encode())
    digest.flush()
    return f"{fold(digest.state, 0x243F6A8885A308D3):016x}"


def test_the_documented_algorithm_gives_the_vectors_and_what_a_replay_gives(tmp_path):
    vectors = [json.loads(line) for line in (ROOT / "docs/event-ids.jsonl").read_text().splitlines()]
    for events in (vectors, replay(story.capture(tmp_path / "story.pcap"))[0]):
        assert {event["type"] for event in events} == set(TYPES + SET_TYPES * (events is vectors))
        assert [digest_of(event) for event in events] == [event["id"][:16] for event in events]

"""A line of P4 reporters before a real collector, and packets and records built by hand."""

import socket
import struct
import time
from dataclasses import dataclass

from bmv2_lab import frames, tap
from chain import HOSTS, MACS, REPORTS, TRANSLATOR_MAC, Chain
from harness import eventually, settings
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Dot1AD, Dot1Q, Ether

MARKER = bytes.fromhex("686f7073c09e1d7a")
KEY_WRITE, APPEND = 0x81, 0x82
PATH, DROP, QUEUE, SAMPLE, LATENCY = 1, 3, 4, 8, 11
TRANSLATOR = "192.0.2.20"
COLLECTOR = {"control": "127.0.0.1:7471", "translator_address": TRANSLATOR}
HOSTS6 = ["2001:db8::1", "2001:db8::2"]
WATCH = [
    {"dst_ip": "10.0.0.0/24", "dst_port": 5000},
    {"dst_ip": "2001:db8::/64", "dst_port": 5000},
    {"protocol": "tcp"},
    {"protocol": "udp", "dst_port": 4791},
]
# A simple_switch's latencies vary by far more than the default threshold.
RULES = {
    "detect.refresh": "1h",
    "detect.hop_latency": "5s",
    "detect.flow_latency": "5s",
    "detect.congestion_high": 50,
}


@dataclass(frozen=True)
class Flow:
    src_port: int = 4000
    ipv6: bool = False
    tcp: bool = False
    vlans: tuple = ()
    qp: int = 0

    def frame(self, hops=(), payload=b"payload", dst=MACS[1]):
        """As a host sends it, or with `hops` as a switch does. A hop is a node, a port, a latency and an occupancy."""
        packet = Ether(src=MACS[0], dst=dst)
        for at, vlan in enumerate(self.vlans, 1):
            packet /= (Dot1Q if at == len(self.vlans) else Dot1AD)(vlan=vlan, prio=3)
        packet /= IPv6(src=HOSTS6[0], dst=HOSTS6[1]) if self.ipv6 else IP(src=HOSTS[0], dst=HOSTS[1])
        transport = TCP(flags="R", chksum=7) if self.tcp else UDP(chksum=7)
        transport.sport, transport.dport = self.src_port, 4791 if self.qp else 5000
        bth = struct.pack("!BBHII", 0x04, 0x40, 0xFFFF, self.qp, 9) if self.qp else b""
        return bytes(packet / transport / (stack(hops) + bth + payload))

    @property
    def key(self):
        family, hosts = (socket.AF_INET6, HOSTS6) if self.ipv6 else (socket.AF_INET, HOSTS)
        protocol, dst_port = divmod(self.qp, 65_536) if self.qp else (6 if self.tcp else 17, 5000)
        key_type = (6 if self.ipv6 else 4) | (0x40 if self.qp else 0)
        addresses = b"".join(socket.inet_pton(family, host) for host in hosts)
        start = struct.pack("!BBH", key_type, protocol, self.vlans[0] if self.vlans else 0)
        return start + addresses + struct.pack("!HH", self.src_port, dst_port)


def stack(hops):
    if not hops:
        return b""
    header = struct.pack("!BB2xBxBBH6x", 0x10, 3 + 4 * len(hops), 0x20, 4, 7 - len(hops), 0xF000)
    blocks = (struct.pack("!IHHII", node, 1, *rest) for node, *rest in reversed(hops))
    return MARKER + header + b"".join(blocks)


def tagged_frames(tapped):
    """As `frames`, with the VLAN tag that Linux takes off each before a socket sees it."""
    tapped.setsockopt(263, 8, 1)  # SOL_PACKET, PACKET_AUXDATA
    found = []
    try:
        while True:
            frame, ((_, _, details),), *_ = tapped.recvmsg(65_536, 64, socket.MSG_DONTWAIT)
            status, tag, ether_type = struct.unpack("I12xHH", details)
            has_tag = status & 0x10  # TP_STATUS_VLAN_VALID
            found.append(frame[:12] + (struct.pack("!HH", ether_type, tag) if has_tag else b"") + frame[12:])
    except BlockingIOError:
        return found


class Record:
    """A DTA report, from a frame that Scapy would build the same."""

    def __init__(self, frame):
        packet = Ether(frame)
        assert len(frame) == 14 + packet[IP].len
        packet[IP].chksum = packet[IP].len = packet[UDP].len = None
        assert (bytes(packet), packet.dst, packet.dport) == (frame, TRANSLATOR_MAC, 40040)
        self.to, self.dta = packet[IP].dst, frame[42:]
        self.opcode, _, self.dta_flags, self.size_class, self.sequence = struct.unpack_from(
            "!4B4xI", self.dta
        )
        body = self.dta[20 if self.opcode == KEY_WRITE else 12 :]
        assert len(body) == (64 << self.size_class) - 8
        key_len = {0x20: 8, 0x04: 16, 0x06: 40}[body[0] & ~0x40]
        self.key, self.payload = body[:key_len], body[key_len + 20 :]
        self.kind, self.flags, self.hops, self.hole_at, self.stamp = struct.unpack_from(
            "!4B4xI", body, key_len
        )

    @property
    def columns(self):
        """A path's nodes, latencies and ports."""
        count = self.hops
        values = struct.unpack_from(f"!{2 * count}I{count}H", self.payload)
        assert not any(self.payload[10 * count :])
        return [list(values[at : at + count]) for at in range(0, 3 * count, count)]

    @property
    def place(self):
        """The node, the port and the queue of a port key."""
        return struct.unpack("!xBHI", self.key)[::-1]


class Bench(Chain):
    """The right end's reports pass a tap on their way to the software translator, or to the software reporter."""

    def __init__(self, lab, start, length, rules=(), collectors=(COLLECTOR,), has_source=True, **options):
        super().__init__(lab, length, has_source)
        self.wire = tap(lab.attach(f"s{length - 1}-{REPORTS}", TRANSLATOR_MAC, f"{TRANSLATOR}/24"))
        if length > 1:
            lab.cable(f"s0-{REPORTS}", "unheard")
        flags = settings(RULES | dict(rules))
        if "software" in options:
            self.collector, collectors = start("run", *flags), ()
            self.collector.wait_for("serving")
        else:
            self.collector = start("collector", *flags)
            self.collector.wait_for("serving")
            own = {
                "translator.listen": f"{TRANSLATOR}:40040",
                "translator.allowed_senders": '["192.0.2.0/24"]',
            }
            start("translator", *settings(own)).wait_for("INFO connected")
        self.start(collectors, **{"watch": WATCH} | options)

    def cross(self, *sent, pause=0):
        """Sends frames from the left, and returns as many of those that reach the right."""
        arrived = []
        frames(self.taps[1])
        for frame in sent:
            self.taps[0].send(frame)
            time.sleep(pause)

        def have_arrived():
            arrived.extend(frame for frame in tagged_frames(self.taps[1]) if frame[6:12].hex(":") == MACS[0])
            return len(arrived) >= len(sent)

        eventually(have_arrived, "the frames to cross", pause=0.002)
        return arrived

    def records(self, *kinds):
        """Those that have come since the last call."""
        time.sleep(0.4)
        found = [Record(frame) for frame in frames(self.wire) if frame[36:38] == (40040).to_bytes(2)]
        return [record for record in found if not kinds or record.kind in kinds]

    def events(self, event_type, count=1):
        def found():
            events = self.collector.get("/api/v1/events", type=event_type, limit=1000)["items"]
            return len(events) >= count and sorted(events, key=lambda event: event["id"][16:])

        return eventually(found, f"{count} of {event_type}")

    def ledger(self, received):
        def found():
            ledger = self.collector.get("/api/v1/ledger")
            return ledger["reports_received"] == received and ledger["dta_unaccounted"] == 0 and ledger

        ledger = eventually(found, f"the switches to count {received} packets")
        assert ledger["balanced"] and not ledger["collector"]["rejected"]
        assert (ledger["translator"]["rejected"], ledger["translator"]["dta_lost"]) == ({}, 0)
        return ledger["reporter"]

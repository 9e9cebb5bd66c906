"""Every layer of every format, written out field by field. It shares no code with hopscope.

Scapy builds the Ethernet, MPLS, IP, TCP, UDP, VXLAN, Geneve and GRE headers around them.
"""

from packets import START, pcap
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

ETHER = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
FLOW = {"src_ip": "10.0.0.1", "dst_ip": "10.0.9.9", "protocol": 17, "src_port": 4000, "dst_port": 80}
FIVE_TUPLE = tuple(FLOW)

# A hop's fields and their widths for each of the instruction bits 0 to 7, as INT 1.0 has them.
ITEMS_1_0 = [
    {"node_id": 32},
    {"ingress_port": 16, "egress_port": 16},
    {"hop_latency": 32},
    {"queue_id": 8, "queue_occupancy": 24},
    {"ingress_ts": 32},
    {"egress_ts": 32},
    {"level_2_ports": 64},
    {"tx_utilization": 32},
]
WIDE_TIMES = {4: {"ingress_ts": 64}, 5: {"egress_ts": 64}}
NARROW_BIT_6 = {6: {"level_2_ports": 32}}


def bits(*fields):
    """Pairs of a value and a width. `None` is all ones."""
    number = length = 0
    for value, width in fields:
        number, length = number << width | (-1 if value is None else value) % (1 << width), length + width
    return number.to_bytes(length // 8, "big")


def hop(node, **changes):
    """No two of its values are alike, so that a field read from the wrong place shows."""
    latency, ingress = changes.get("hop_latency") or 400 + node, changes.get("ingress_ts", 7_000_000 * node)
    values = {"node_id": node, "ingress_port": 10 + node, "egress_port": 30 + node, "hop_latency": latency}
    values |= {"queue_id": 5, "queue_occupancy": 60 + node, "tx_utilization": 80 + node}
    return values | {"ingress_ts": ingress, "egress_ts": ingress + latency} | changes


HOPS = [hop(1), hop(2), hop(3)]


def only(hops, *fields):
    return [{field: one[field] for field in fields} for one in hops]


def stack(hops, bitmap=0xFF00, changes=None, extra=b""):
    """Newest first. `changes` replaces the items of some bits, and `extra` ends each hop."""
    items = [(changes or {}).get(bit, item) for bit, item in enumerate(ITEMS_1_0) if bitmap & 0x8000 >> bit]
    fields = [field for item in items for field in item.items()]
    return b"".join(
        bits(*((one.get(name, 1), width) for name, width in fields)) + extra for one in hops[::-1]
    )


def int_0_5(hops, bitmap=0xFD00, changes=None, exceeded=0, stated_bitmap=None):
    fields = [(0, 7), (exceeded, 1), (0, 3), (bitmap.bit_count(), 5), (8, 8), (len(hops), 8)]
    return bits(*fields, (stated_bitmap or bitmap, 16), (0, 16)) + stack(hops, bitmap, changes)


def int_1_0(hops, bitmap=0xFF00, changes=None, version=1, hop_words=None, exceeded=0, mtu=0):
    hop_words = hop_words or len(stack([hop(1)], bitmap, changes)) // 4
    fields = [(version, 4), (0, 3), (exceeded, 1), (mtu, 1), (0, 10), (hop_words, 5), (8, 8)]
    return bits(*fields, (bitmap, 16), (0, 16)) + stack(hops, bitmap, changes)


def int_2(hops, bitmap=0xFF00, exceeded=0, mtu=0, domain_bits=0, per_hop=b"", source_only=b""):
    hop_words = len(stack([hop(1)], bitmap, WIDE_TIMES, per_hop)) // 4
    fields = [(2, 4), (0, 1), (exceeded, 1), (mtu, 1), (0, 12), (hop_words, 5), (8, 8), (bitmap, 16)]
    header = bits(*fields, (0x5453 if domain_bits else 0, 16), (domain_bits, 16), (0, 16))
    return header + stack(hops, bitmap, WIDE_TIMES, per_hop) + source_only


INT_MX = bits((2, 4), (0, 28), (0xFF00, 16), (0, 48))


def shim_0_5(body, protocol=17, port=80):
    return (
        bits((1, 8), (0, 8), (len(body) // 4 + 2, 8), (0, 8)) + body + bits((protocol, 8), (port, 16), (0, 8))
    )


def shim_1_0(body, kind=1, last=0):
    """`last` is the original DSCP, or in VXLAN-GPE the next protocol."""
    return bits((kind, 8), (0, 8), (len(body) // 4 + 1, 8), (last, 8)) + body


def shim_2(body, kind=1, next_type=0, last=0):
    """`last` is what `next_type` says, or in VXLAN-GPE and GRE the next protocol."""
    return bits((kind, 4), (next_type, 2), (0, 2), (len(body) // 4, 8), (last, 16)) + body


def ip(**fields):
    return IP(**{"src": FLOW["src_ip"], "dst": FLOW["dst_ip"]} | fields)


def udp_frame(payload=b"", dport=80, sport=4000, **fields):
    return ETHER / ip(**fields) / UDP(sport=sport, dport=dport) / payload


def report_0_5(packet, local=None, flags="F", sequence=0, pipe=0, version=0):
    """`local` is the reporting switch's hop, and makes a drop header if it has a `drop_reason`."""
    kind = 0 if local is None else 1 if "drop_reason" in local else 2
    fields = [(version, 4), (kind, 4), *((flag in flags, 1) for flag in "DQF"), (0, 15), (pipe, 6)]
    fields += [(sequence, 32), (local["ingress_ts"] if local else 0, 32)]
    if local:
        widths = {"node_id": 32, "ingress_port": 16, "egress_port": 16, "queue_id": 8}
        widths |= {"drop_reason": 8, "pad": 16} if kind == 1 else {"queue_occupancy": 24, "egress_ts": 32}
        fields += [(local.get(name, 0), width) for name, width in widths.items()]
    return bits(*fields) + bytes(packet)


def report_1_0(packet, local=None, flags="F", sequence=0, inner=0, early_flags=False, length=None):
    metadata, metadata_bits = b"", 0
    if local:
        metadata, metadata_bits = stack([local], 0x7400), 0b111101
        if "drop_reason" in local:
            metadata_bits |= 0b10
            metadata += bits((local["queue_id"], 8), (local["drop_reason"], 8), (0, 16))
        metadata += stack([local], 0x0100)
    flag_bits = [(flag in flags, 1) for flag in "DQF"]
    middle = [*flag_bits, (0, 6)] if early_flags else [(0, 6), *flag_bits]
    first = [(1, 4), (length or 4 + len(metadata) // 4, 4), (inner, 3), (metadata_bits, 6), *middle, (0, 6)]
    rest = [(local["node_id"] if local else 3, 32), (sequence, 32), (local["ingress_ts"] if local else 0, 32)]
    return bits(*first, *rest) + metadata + bytes(packet)


def padded(data):
    return bytes(data) + bytes(-len(bytes(data)) % 4)


def tlv(kind, data):
    return bits((kind, 4), (0, 4), (len(padded(data)) // 4, 8), (0, 16)) + padded(data)


def part_2_0(inner, local=None, flags="F", inner_type=3, domain_data=b"", length=None):
    """One of the reports in a datagram."""
    metadata, metadata_bits = (stack([local], 0x7F00, WIDE_TIMES), 0x7F00) if local else (b"", 0)
    if local and "drop_reason" in local:
        metadata_bits |= 1
        metadata += bits((local["queue_id"], 8), (local["drop_reason"], 8), (0, 16))
    domain = [(0x5453 if domain_data else 0, 16), (0x8000 if domain_data else 0, 16), (0, 16)]
    contents = bits((metadata_bits, 16), *domain) + metadata + domain_data + padded(inner)
    lengths = [(len(contents) // 4 if length is None else length, 8), (len(metadata + domain_data) // 4, 8)]
    return (
        bits((1, 4), (inner_type, 4), *lengths, *((flag in flags, 1) for flag in "DQFI"), (0, 4)) + contents
    )


def report_2_0(*parts, node=3, sequence=0, version=2):
    return bits((version, 4), (0, 6), (sequence, 22), (node, 32)) + b"".join(parts)


def ioam_trace(nodes, trace_type, node_words, room=0, overflow=0, incremental=False):
    """The data of the option. `nodes` are bytes, source first, and `room` is the words left for more."""
    fields = [(0, 8), (incremental, 8), (123, 16), (node_words, 5), (overflow, 1), (0, 3), (room, 7)]
    return (
        bits(*fields, (trace_type, 24), (0, 8))
        + bytes(0 if incremental else 4 * room)
        + b"".join(nodes[::-1])
    )


def sent(payload, sender="192.0.2.10", port=54321, **fields):
    """A report on its way to the collector."""
    return ETHER / IP(src=sender, dst="192.0.2.1", **fields) / UDP(sport=1234, dport=port) / payload


def write(path, frames, step=1000):
    """`frames` are `step` nanoseconds apart, or are pairs of nanoseconds from the start and a frame."""
    timed = [frame if isinstance(frame, tuple) else (at * step, frame) for at, frame in enumerate(frames)]
    path.write_bytes(pcap((START + time, bytes(frame)) for time, frame in timed))
    return path


def values(events, kind, *fields):
    """The named fields of the events of one type."""
    return [tuple(event.get(field) for field in fields) for event in events if event["type"] == kind]

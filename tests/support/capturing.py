"""What networks, kernels and capture tools do to packets on their way into a file. It shares no code with hopscope."""

import struct

from harness import replay, run_json
from packets import START, Flow, Hop, _ethernet, _udp, drop_report, frame, ip_packet, pcap, report
from scapy.utils import checksum
from telemetry import bits, ioam_trace

MS = 10**6
VERSIONS = ["0.5", "1.0", "2.0"]
SLL, SLL2, NFLOG = 113, 276, 239


def story(version, count=30, first=7000):
    """Reports of three flows, which all move to another spine halfway, and in Report 1.0 some drops."""
    for at in range(count):
        flow = Flow(src_port=5000 + at % 3)
        hops = [Hop(11, port=1 + 2 * at // count), Hop(21 + 2 * at // count), Hop(31)]
        if version == "1.0" and at % 7 == 6:
            drop = drop_report(flow, 31, 1, 0, 80)
            yield drop[:8] + struct.pack("!I", first + at) + drop[12:]
        else:
            yield report(flow, hops, version, first + at)


def timed(frames, step=10 * MS):
    return [(START + at * step, data) for at, data in enumerate(frames)]


def save(path, frames, **options):
    path.write_bytes(pcap(frames, **options))
    return path


def outcome(*arguments):
    """All that must not depend on how packets were captured: the reports, the events, and the loss."""
    reports = [line | {"frame": None} for line in run_json("decode", *arguments)]
    events, ledger = replay(*arguments)
    assert reports and events
    return reports, events, ledger["reporter"]["reports_lost_upstream"], ledger["reports_rejected"]


def findings(*arguments):
    """Doctor's texts by their codes, and under `toml` its settings."""
    lines = run_json("doctor", *arguments)
    return {
        line.get("code", "toml"): line.get("text") or line["toml"]
        for line in lines
        if {"code", "toml"} & set(line)
    }


def cooked(data, link_type, interface=2, outgoing=False):
    """An Ethernet frame as `tcpdump -i any` writes it."""
    if link_type == SLL:
        return struct.pack("!HHH8x", 4 * outgoing, 1, 6) + data[12:]
    return data[12:14] + struct.pack("!xxIHBB8x", interface, 1, 4 * outgoing, 6) + data[14:]


def nflog(data, order="<"):
    prefix = struct.pack(f"{order}HH", 7, 10) + b"int\0"
    return b"\2\0\0\5" + prefix + struct.pack(f"{order}HH", len(data) - 10, 9) + data[14:]


def _tunnel(protocol, payload, ends=("198.51.100.7", "198.51.100.8")):
    return _ethernet(*ip_packet(*ends, protocol, payload))


def _gre(protocol, payload, flags=0, **ends):
    return _tunnel(47, struct.pack("!BxH", flags, protocol) + bytes(4 * flags.bit_count()) + payload, **ends)


def _over_udp(port, payload):
    return _tunnel(17, _udp(49_152, port, payload))


def _tagged(ether_type, tag):
    return lambda data: data[:12] + struct.pack("!H", ether_type) + tag + data[12:]


def _erspan_3(data, subheader=b"", is_ip=False):
    header = bits((2, 4), (0, 76), (0, 1), (2 * is_ip, 5), (0, 9), (bool(subheader), 1))
    return _gre(0x22EB, header + subheader + (data[14:] if is_ip else data), 0x10)


VN_TAG = _tagged(0x8926, bytes(4))
WRAPPINGS = {
    "ERSPAN I": lambda data: _gre(0x88BE, data),
    "ERSPAN II": lambda data: _gre(0x88BE, bits((1, 4), (7, 28), (0, 32)) + data, 0x10),
    "ERSPAN III": _erspan_3,
    "ERSPAN III, with a subheader": lambda data: _erspan_3(data, bits((3, 6), (0, 58))),
    "ERSPAN III, around a VN-Tag": lambda data: _erspan_3(VN_TAG(data)),
    "GRE, over IPv6 and with a key": lambda data: _gre(0x6558, data, 0x20, ends=("2001:db8::7", "2001:db8::8")),
    "GRE, of IP": lambda data: _gre(0x0800, data[14:]),
    "VXLAN": lambda data: _over_udp(4789, bits((8, 8), (0, 24), (77, 24), (0, 8)) + data),
    "VXLAN, around IP in IP": lambda data: _over_udp(4789, bits((8, 8), (0, 56)) + _tunnel(4, data[14:])),
    "Geneve": lambda data: _over_udp(6081, bits((2, 8), (0, 8), (0x6558, 16), (0, 32), (0x0104, 16), (0x8001, 16), (0, 32)) + data),
    "TZSP": lambda data: _over_udp(37008, b"\1\0\0\1\0\x28\4\0\0\0\1\1" + data),
    "Jmirror": lambda data: _over_udp(30030, bits((5, 32), (6, 32)) + data[14:]),
    "Arista's timestamp header, of 64 bits": _tagged(0xD28B, b"\0\1\0\x10" + bytes(8)),
    "Arista's timestamp header, of 48 bits": _tagged(0xD28B, b"\0\1\0\x20" + bytes(6)),
    "FabricPath": lambda data: _ethernet(0x8903, b"\0\x60" + data + b"FCS!"),
    "802.1ah": lambda data: _ethernet(0x88E7, b"\0\0\0\7" + data, vlan=9),
    "PPPoE": lambda data: _ethernet(0x8864, struct.pack("!HHHH", 0x1100, 1, len(data) - 12, 0x21) + data[14:]),
}  # fmt: skip


def fragments(data, size, number):
    """Of an Ethernet frame without options."""
    is_ipv6 = data[12] == 0x86
    header, body = data[: 54 if is_ipv6 else 34], data[54 if is_ipv6 else 34 :]
    for at in range(0, len(body), size):
        piece, has_more = body[at : at + size], at + size < len(body)
        if is_ipv6:
            extension = struct.pack("!BxHI", header[20], at | has_more, number)
            yield header[:18] + struct.pack("!HB", 8 + len(piece), 44) + header[21:] + extension + piece
        else:
            yield (
                header[:16]
                + struct.pack("!HHH", 20 + len(piece), number, has_more << 13 | at // 8)
                + header[22:]
                + piece
            )


def snapped(frames, length):
    records = (
        struct.pack("<IIII", *divmod(time, 10**9), min(len(data), length), len(data)) + data[:length]
        for time, data in frames
    )
    return pcap([]) + b"".join(records)


def probe(nodes, trace_type=0xC00000, hop_limit=64, payload=b""):
    """An IPv6 packet with an IOAM trace that has room for four nodes."""
    words = len(nodes[0]) // 4
    trace = ioam_trace(nodes, trace_type, words, room=(4 - len(nodes)) * words)
    options = b"\1\0\x31" + bytes([len(trace)]) + trace
    options += bytes(-(len(options) + 2) % 8)
    header = bytes([17, (len(options) + 2) // 8 - 1]) + options
    data = _ethernet(*ip_packet("2001:db8:1::1", "2001:db8:2::1", 0, header + _udp(4000, 80, payload)))
    return data[:21] + bytes([hop_limit]) + data[22:]


def routers(*nodes):
    return [bits((63 - at, 8), (node, 24), (1, 16), (2, 16)) for at, node in enumerate(nodes)]


def to_collector(payloads, sender="198.51.100.20", port=54321):
    frames = [frame(payload, sender, port) for payload in payloads]
    return (
        frames
        if ":" in sender
        else [data[:24] + struct.pack("!H", checksum(data[14:34])) + data[26:] for data in frames]
    )

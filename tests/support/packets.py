"""Telemetry reports and capture files, built from the specifications and sharing no code with hopscope."""

import ipaddress
import socket
import struct
from dataclasses import dataclass

START = 1_767_607_200 * 10**9
ALL_ONES = 0xFFFFFFFF


@dataclass(frozen=True)
class Flow:
    src_ip: str = "10.0.0.1"
    dst_ip: str = "10.0.9.9"
    protocol: int = 17
    src_port: int = 4000
    dst_port: int = 80
    vlan: int | None = None
    qp: int | None = None

    def fields(self):
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass
class Hop:
    node: int
    port: int = 1
    latency: int | None = 1000
    queue: int = 0
    occupancy: int | None = 5
    utilization: int | None = 20
    # Only INT 0.5 has this.
    congestion: int | None = 0
    # The ingress timestamp: of all of a report's hops, or of none.
    clock: int | None = None


def _known(value, prefix=0):
    return ALL_ONES if value is None else prefix << 24 | value


def _hop(hop, version):
    words = [hop.node, 7 << 16 | hop.port, _known(hop.latency), _known(hop.occupancy, hop.queue)]
    if hop.clock is not None:
        words += [0, hop.clock] if version == "2.0" else [hop.clock]
    if version == "0.5":
        words.append(_known(hop.congestion, hop.queue))
    return struct.pack(f"!{len(words) + 1}I", *words, _known(hop.utilization))


def _int(flow, hops, version):
    stack = b"".join(_hop(hop, version) for hop in reversed(hops))
    words, has_clock = len(stack) // 4, any(hop.clock is not None for hop in hops)
    bitmap = 0xF100 | has_clock << 11
    if version == "0.5":
        tail = struct.pack("!BHB", flow.protocol, flow.dst_port, 0)
        header = struct.pack("!BxBxBBBBHxx", 1, words + 4, 0, 6 + has_clock, 32, len(hops), bitmap | 0x0200)
        return header + stack + tail
    if version == "1.0":
        return struct.pack("!BxBxBxBBHxx", 1, words + 3, 0x10, 5 + has_clock, 8, bitmap) + stack
    return struct.pack("!BBxxBxBBH6x", 0x10, words + 3, 0x20, 5 + 2 * has_clock, 8, bitmap) + stack


def ip_packet(src, dst, protocol, payload):
    """The EtherType and the packet."""
    src, dst = ipaddress.ip_address(src), ipaddress.ip_address(dst)
    if src.version == 6:
        return 0x86DD, struct.pack(
            "!IHBB", 6 << 28, len(payload), protocol, 64
        ) + src.packed + dst.packed + payload
    header = struct.pack("!BBHIBBH", 0x45, 0x5C, 20 + len(payload), 0, 64, protocol, 0)
    return 0x0800, header + src.packed + dst.packed + payload


def _ethernet(ether_type, packet, vlan=None):
    tag = struct.pack("!HH", 0x8100, vlan) if vlan else b""
    return bytes(12) + tag + struct.pack("!H", ether_type) + packet


def _udp(src_port, dst_port, payload):
    return struct.pack("!HHHH", src_port, dst_port, 8 + len(payload), 0) + payload


def bth(qp, psn=0, opcode=0x0A):
    """RoCEv2's base transport header, of a WRITE unless another opcode is given."""
    return struct.pack("!BxHII", opcode, 0xFFFF, qp, psn % 2**24)


def _payload(flow):
    """A datagram, whose sequence number means nothing."""
    return bth(flow.qp, opcode=0x64) if flow.qp else b""


def report(flow, hops, version="1.0", sequence=0, clock=0):
    """A UDP payload: Report 0.5 around INT 0.5, 1.0 around 1.0, or 2.0 around 2.1."""
    telemetry = _int(flow, hops, version) + _payload(flow)
    if flow.protocol == 6:
        transport = struct.pack("!HH8xB7x", flow.src_port, flow.dst_port, 0x50) + telemetry
    else:
        transport = _udp(flow.src_port, flow.dst_port, telemetry)
    inner = _ethernet(*ip_packet(flow.src_ip, flow.dst_ip, flow.protocol, transport), flow.vlan)
    if version == "0.5":
        return struct.pack("!III", 0x00200000, sequence, clock) + inner
    if version == "1.0":
        return struct.pack("!IIII", 0x14000040, hops[-1].node, sequence, clock) + inner
    inner += bytes(-len(inner) % 4)
    header = struct.pack("!IIBBBB8x", 2 << 28 | sequence, hops[-1].node, 0x13, 2 + len(inner) // 4, 0, 0x20)
    return header + inner


def drop_report(flow, node, port, queue, code):
    packet = ip_packet(flow.src_ip, flow.dst_ip, 17, _udp(flow.src_port, flow.dst_port, _payload(flow)))
    return struct.pack("!IIIIHHBBxx", 0x16110100, node, 0, 0, 7, port, queue, code) + _ethernet(*packet)


def frame(payload, sender="192.0.2.10", port=54321):
    collector = "2001:db8::1" if ":" in sender else "192.0.2.1"
    return _ethernet(*ip_packet(sender, collector, 17, _udp(1234, port, payload)))


def pcap(frames, order="<", link_type=1):
    """`frames` are pairs of nanoseconds and bytes."""
    header = struct.pack(f"{order}IHHIIII", 0xA1B23C4D, 2, 4, 0, 0, 65535, link_type)
    return header + b"".join(
        struct.pack(f"{order}IIII", *divmod(time, 10**9), len(data), len(data)) + data
        for time, data in frames
    )


def big_endian_pcapng(frames):
    """With times in nanoseconds, after an offset of 100 s."""

    def block(kind, body):
        body += bytes(-len(body) % 4)
        return struct.pack("!II", kind, len(body) + 12) + body + struct.pack("!I", len(body) + 12)

    section = block(0x0A0D0D0A, struct.pack("!IHHq", 0x1A2B3C4D, 1, 0, -1))
    interface = block(1, struct.pack("!HxxIHHB3xHHq4x", 1, 0, 9, 1, 9, 14, 8, 100))
    packets = (
        block(6, struct.pack("!IQII", 0, time - 10**11, len(data), len(data)) + data) for time, data in frames
    )
    return section + interface + b"".join(packets)


def capture_of(path, payloads, step=1000):
    """Writes reports `step` nanoseconds apart."""
    path.write_bytes(pcap((START + at * step, frame(payload)) for at, payload in enumerate(payloads)))
    return path


def send(address, *payloads, source="0.0.0.0"):
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.bind((source, 0))
        for payload in payloads:
            sender.sendto(payload, address)

"""Reports of RoCEv2 packets. They share no code with hopscope."""

import struct

from packets import bth, ip_packet
from telemetry import ETHER, hop, int_1_0, report_1_0, shim_1_0

SENDER, RECEIVER = "10.0.0.1", "10.0.9.9"
SEND_MIDDLE, WRITE, READ, READ_RESPONSE, ACK, FETCH_ADD, DATAGRAM, CNP = (
    1,
    0xA,
    0xC,
    0xE,
    0x11,
    0x14,
    0x64,
    0x81,
)
SEQUENCE_ERROR, NOT_READY = 0x60, 0x2C
QUIET = [hop(node, queue_id=3) for node in (1, 2, 3)]


def read(qp, psn, length):
    return bth(qp, psn, READ) + struct.pack("!12xI", length)


def answer(qp, psn, syndrome=0x1F):
    return bth(qp, psn, ACK) + struct.pack("!B3x", syndrome)


def packet(payload, back=False, port=50_000, marked=False, ttl=64, ends=(SENDER, RECEIVER)):
    """An Ethernet frame to port 4791. `back` is from the receiver to the sender."""
    transport = struct.pack("!4H", port, 4791, 8 + len(payload), 0) + payload
    ether_type, data = ip_packet(*ends[:: -1 if back else 1], 17, transport)
    data, ecn = bytearray(data), 3 if marked else 2
    if ether_type == 0x0800:
        data[1], data[8] = 26 << 2 | ecn, ttl
    else:
        data[1], data[7] = ecn << 4, ttl
    return bytes(ETHER)[:12] + ether_type.to_bytes(2) + data


_stacks = {}


def stacked(headers, hops=QUIET, flags="F", sequence=0, **fields):
    """The sink's report. `headers` is what follows the INT stack."""
    stack = _stacks.get(str(hops)) or _stacks.setdefault(str(hops), shim_1_0(int_1_0(hops)))
    return report_1_0(packet(stack + headers, **fields), flags=flags, sequence=sequence)


def postcard(headers, local, **fields):
    return report_1_0(packet(headers, **fields), local)

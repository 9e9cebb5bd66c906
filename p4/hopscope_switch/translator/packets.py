"""The frames that pass between the translator's data plane and its CPU."""

from __future__ import annotations

import struct
import zlib
from typing import NamedTuple

from ..constants import DTA_ESSENTIAL, DTA_PORT
from .constants import ETHERTYPE_WORK, ROCE_MIGRATED, ROCE_PORT, Job
from .dta import cell_len

ROCE_WRITE = 0x0A
ROCE_WRITE_WITH_IMMEDIATE = 0x0B
ROCE_FETCH_ADD = 0x14
SEQUENCE_ERROR = 0x60
ETHERNET_LEN, IPV4_UDP_LEN, BTH_LEN, RETH_LEN, ICRC_LEN = 14, 28, 12, 16, 4
# work_h of p4/src/translator/headers.p4.
WORK = struct.Struct("!BBBBBxHIIII")
IPV4_AT = ETHERNET_LEN + WORK.size
PAYLOAD_AT = IPV4_AT + IPV4_UDP_LEN
# How much of a large body the first pass hashes.
FIRST_HALF = 124


class Reply(NamedTuple):
    """An ACK or a NAK."""

    syndrome: int
    psn: int

    @property
    def is_nak(self) -> bool:
        return self.syndrome >> 5 != 0

    @property
    def is_fatal(self) -> bool:
        return self.syndrome > SEQUENCE_ERROR


class Peer(NamedTuple):
    """Where packets go, or came from."""

    switch_port: int
    mac: int
    address: int
    udp_port: int


class Datagram(NamedTuple):
    sender: Peer
    payload: bytes


def parse(frame: bytes) -> tuple[int, Reply | Datagram] | None:
    """The collector's number and what came for it, or `None` if the frame is too short."""
    if len(frame) < PAYLOAD_AT:
        return None
    _, _, _, _, collector, port, *_ = WORK.unpack_from(frame, ETHERNET_LEN)
    address, src_port, dst_port, udp_len = struct.unpack_from("!I4xHHH", frame, IPV4_AT + 12)
    payload = frame[PAYLOAD_AT:][: max(udp_len - 8, 0)]
    if dst_port == DTA_PORT:
        return collector, Datagram(Peer(port, int.from_bytes(frame[6:12], "big"), address, src_port), payload)
    if len(payload) <= BTH_LEN:
        return None
    return collector, Reply(payload[BTH_LEN], int.from_bytes(payload[9:BTH_LEN], "big"))


class Sender:
    """Builds the frames that the translator's address for one collector sends."""

    def __init__(self, collector: int, mac: int, address: int, tos: int) -> None:
        self._collector, self.mac, self.address, self.tos = collector, mac, address, tos

    def _ipv4_udp(
        self, dst: int, ports: tuple[int, int], payload_len: int, tos: int, variant: int = 0
    ) -> bytes:
        """With `variant` all ones, the headers as the ICRC sees them."""
        length, ones = IPV4_UDP_LEN + payload_len, variant & 0xFF
        fields = (0x45, tos | ones, length, 0, 0x4000, 64 | ones, 17, 0, self.address, dst)
        ipv4 = bytearray(struct.pack("!BBHHHBBHII", *fields))
        # 2**16 is 1 modulo 65,535, so the remainder is the one's complement sum of the words.
        ipv4[10:12] = (variant or -int.from_bytes(ipv4, "big") % 0xFFFF).to_bytes(2, "big")
        return bytes(ipv4) + struct.pack("!HHHH", *ports, 8 + payload_len, variant)

    def _ethernet(self, dst: int, ether_type: int) -> bytes:
        return dst.to_bytes(6, "big") + self.mac.to_bytes(6, "big") + ether_type.to_bytes(2, "big")

    def _work(self, job: Job, lane: int, target: int = 0, mac: int = 0, **fields: int) -> bytes:
        flags, turn, carry, cell = (fields.get(name, 0) for name in ("flags", "turn", "carry", "cell"))
        work = WORK.pack(job, target, 0, flags, self._collector, lane, turn % 2**32, carry, cell, 0)
        return self._ethernet(mac or self.mac, ETHERTYPE_WORK) + work

    def _to(self, peer: Peer, own_port: int, payload: bytes, tos: int = 0) -> bytes:
        headers = self._ipv4_udp(peer.address, (own_port, peer.udp_port), len(payload), tos)
        return self._work(Job.SEND, peer.switch_port, mac=peer.mac) + headers + payload

    def icrc(self, dst: int, request: bytes) -> int:
        headers = self._ipv4_udp(dst, (ROCE_PORT, ROCE_PORT), len(request) + ICRC_LEN, 0, 0xFFFF)
        return zlib.crc32(8 * b"\xff" + headers + request[:4] + b"\xff" + request[5:])

    def empty_write(self, collector: Peer, queue_pair: int, psn: int) -> bytes:
        request = bth(ROCE_WRITE, queue_pair, 1 << 31 | psn % 2**24) + bytes(RETH_LEN)
        signed = request + self.icrc(collector.address, request).to_bytes(ICRC_LEN, "little")
        return self._to(collector, ROCE_PORT, signed, self.tos)

    def receipt(self, reporter: Peer, payload: bytes) -> bytes:
        return self._to(reporter, DTA_PORT, payload)

    def report(self, payload: bytes) -> bytes:
        headers = self._ipv4_udp(self.address, (DTA_PORT, DTA_PORT), len(payload), 0)
        return self._ethernet(self.mac, 0x0800) + headers + payload

    def flush(self, size_class: int) -> bytes:
        """It goes round as an empty cell. Lane 1 is nobody's, and only gets its write logged."""
        return self._work(Job.FLUSH, 1, size_class) + bytes(cell_len(size_class) - 4)

    def bank_write(self, lane: int, turn: int, cell: int, data: bytes) -> bytes:
        """Of 256 bytes of columns, or of the 56 of a label, which the data plane seals."""
        common = {"flags": DTA_ESSENTIAL, "turn": turn, "cell": cell}
        if len(data) < cell_len(2):
            return self._work(Job.BANK, lane, 0, **common) + bytes(4) + data
        carry = zlib.crc32(data[8:][:FIRST_HALF]) ^ zlib.crc32(bytes(FIRST_HALF))
        return self._work(Job.BANK, lane, 2, carry=carry, **common) + data


def bth(opcode: int, queue_pair: int, psn_word: int) -> bytes:
    return struct.pack("!BBHII", opcode, ROCE_MIGRATED, 0xFFFF, queue_pair, psn_word)

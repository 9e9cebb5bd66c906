"""The frames that pass between the translator's data plane and its CPU."""

from __future__ import annotations

import struct
import zlib
from dataclasses import dataclass

from ..constants import CELL_LEN, DTA_APPEND, DTA_KEY_WRITE, DTA_PORT, DTA_VERSION, SMALL_CLASS
from .constants import ROCE_ACKNOWLEDGE, ROCE_PORT, ROCE_WRITE, ROCE_WRITE_WITH_IMMEDIATE, Outcome

ETHERNET_LEN = 14
# note_h of p4/src/translator/headers.p4.
NOTE = struct.Struct("!xBBBBBHIII")
BTH_AT = ETHERNET_LEN + NOTE.size + ETHERNET_LEN + 20 + 8
BTH_LEN, RETH_LEN = 12, 16
SEQUENCE_ERROR = 0x60
# Too high for the switch to follow its sequence numbers.
CPU_REPORTER = 0xFFFF


@dataclass(frozen=True)
class Reply:
    """An ACK or a NAK, and the switch's state from just before it."""

    syndrome: int
    psn: int
    last_psn: int
    last_entry: int
    unconfirmed: int

    @property
    def is_nak(self) -> bool:
        return self.syndrome >> 5 != 0

    @property
    def is_fatal(self) -> bool:
        return self.syndrome > SEQUENCE_ERROR

    @property
    def last_landed(self) -> int:
        return (self.psn - self.is_nak) % 2**24


@dataclass(frozen=True)
class Report:
    """An essential report. `psn` and an Append's `order` mean something only if it was sent."""

    was_sent: bool
    ingress_port: int
    flags: int
    copies: int
    key_len: int
    psn: int
    order: int
    body: bytes

    @property
    def is_append(self) -> bool:
        return self.copies == 0

    def as_dta(self) -> bytes:
        opcode = DTA_APPEND if self.is_append else DTA_KEY_WRITE
        header = struct.pack("!BBBBH6x", opcode, DTA_VERSION, self.flags, SMALL_CLASS, CPU_REPORTER)
        if not self.is_append:
            header += struct.pack("!BB2xI", self.copies, self.key_len, self.order)
        return header + self.body


def parse_note(frame: bytes) -> tuple[int, Reply | Report] | None:
    """The collector's number and what the note says, or `None` if the frame is too short for one."""
    if len(frame) <= BTH_AT + BTH_LEN:
        return None
    collector, outcome, flags, copies, key_len, port, *state = NOTE.unpack_from(frame, ETHERNET_LEN)
    psn = int.from_bytes(frame[BTH_AT + 9 : BTH_AT + BTH_LEN], "big")
    if outcome == Outcome.REPLY:
        return collector, Reply(frame[BTH_AT + BTH_LEN], psn, *state)
    cell = frame[BTH_AT + BTH_LEN + RETH_LEN + 4 * (frame[BTH_AT] == ROCE_WRITE_WITH_IMMEDIATE) :][:CELL_LEN]
    if len(cell) < CELL_LEN:
        return None
    order = int.from_bytes(cell[4:8], "big")
    return collector, Report(outcome != Outcome.HELD, port, flags, copies, key_len, psn, order, cell[8:])


@dataclass(frozen=True)
class Route:
    """Builds frames from one address to another."""

    src_mac: int
    dst_mac: int
    src: int
    dst: int

    def _ipv4_udp(self, port: int, payload_len: int, variant: int = 0) -> bytes:
        """With `variant` all ones, the headers as the ICRC sees them."""
        ipv4 = bytearray(
            struct.pack(
                "!BBHHHBBH", 0x45, variant & 0xFF, 28 + payload_len, 0, 0x4000, 64 | variant & 0xFF, 17, 0
            )
        )
        ipv4 += struct.pack("!II", self.src, self.dst)
        # 2**16 is 1 modulo 65,535, so the remainder is the one's complement sum of the words.
        ipv4[10:12] = (variant or -int.from_bytes(ipv4, "big") % 0xFFFF).to_bytes(2, "big")
        return bytes(ipv4) + struct.pack("!HHHH", port, port, 8 + payload_len, variant)

    def _frame(self, port: int, payload: bytes) -> bytes:
        ethernet = self.dst_mac.to_bytes(6, "big") + self.src_mac.to_bytes(6, "big") + b"\x08\x00"
        return ethernet + self._ipv4_udp(port, len(payload)) + payload

    def _roce(self, opcode: int, queue_pair: int, psn_word: int, rest: bytes) -> bytes:
        payload = struct.pack("!BBHII", opcode, 0, 0xFFFF, queue_pair, psn_word) + rest
        masked = self._ipv4_udp(ROCE_PORT, len(payload) + 4, 0xFFFF) + payload[:4] + b"\xff" + payload[5:]
        return self._frame(ROCE_PORT, payload + zlib.crc32(8 * b"\xff" + masked).to_bytes(4, "little"))

    def report(self, report: Report) -> bytes:
        return self._frame(DTA_PORT, report.as_dta())

    def empty_write(self, queue_pair: int, psn: int) -> bytes:
        return self._roce(ROCE_WRITE, queue_pair, 1 << 31 | psn % 2**24, bytes(RETH_LEN))

    def nak(self, queue_pair: int, expected_psn: int) -> bytes:
        return self._roce(
            ROCE_ACKNOWLEDGE, queue_pair, expected_psn % 2**24, bytes([SEQUENCE_ERROR, 0, 0, 0])
        )

"""DTA reports for the stores and lists that a collector declares."""

import random
import socket
import struct
from collections import Counter
from typing import Self

KEY_WRITE, APPEND = 0x83, 0x84
VERSION = 1
IMMEDIATE = 0x80
MAX_BODY = 248


class DtaSender:
    """Sends to a translator over UDP. The reports are numbered, so its ledger counts any that are lost."""

    def __init__(self, host: str = "127.0.0.1", port: int = 40040, reporter: int = 0) -> None:
        family, kind, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
        self._address = address
        self._origin = struct.pack("!HH", reporter, random.getrandbits(16))
        self._sequences = Counter[tuple[int, int]]()
        self._socket = socket.socket(family, kind)

    def key_write(self, store: int, key: bytes, value: bytes, copies: int = 2) -> None:
        """`store` is its declared id."""
        if not key or len(key) % 4 or len(key) + len(value) > MAX_BODY:
            raise ValueError(f"a key is whole 4-byte words, and with its value {MAX_BODY} bytes at most")
        if not 1 <= copies <= 4:
            raise ValueError(f"copies must be from 1 to 4, not {copies}")
        self._send(KEY_WRITE, store, 0, struct.pack("!BB6x", copies, len(key)) + key + value)

    def append(self, target: int, entry: bytes, immediate: bool = False) -> None:
        """`target` is the list's declared id. With `immediate`, the entry waits for no batch."""
        if not 0 < len(entry) <= MAX_BODY:
            raise ValueError(f"an entry is 1 to {MAX_BODY} bytes")
        self._send(APPEND, target, IMMEDIATE if immediate else 0, entry)

    def _send(self, opcode: int, target: int, flags: int, body: bytes) -> None:
        if not 0 <= target <= 255:
            raise ValueError(f"an id is from 0 to 255, not {target}")
        sequence = struct.pack("!I", self._sequences[opcode, target] % 2**32)
        self._sequences[opcode, target] += 1
        self._socket.sendto(
            bytes([opcode, VERSION, flags, target]) + self._origin + sequence + body, self._address
        )

    def close(self) -> None:
        self._socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

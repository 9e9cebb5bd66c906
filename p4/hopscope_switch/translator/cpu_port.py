"""The network interface behind the switch's CPU port."""

from __future__ import annotations

import errno
import select
import socket

from ..errors import SwitchError
from .constants import ETHERTYPE_WORK

# Linux's SO_RCVBUFFORCE, which net.core.rmem_max does not limit.
FORCE_RECEIVE_BUFFER = 33
RECEIVE_BUFFER = 32 << 20
MOST_AT_ONCE = 4096


class CpuPort:
    def __init__(self, interface: str) -> None:
        self._interface = interface
        try:
            self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
            self._socket.setsockopt(socket.SOL_SOCKET, FORCE_RECEIVE_BUFFER, RECEIVE_BUFFER)
            self._socket.bind((interface, ETHERTYPE_WORK))
        except PermissionError:
            raise self._failure("it takes root, or CAP_NET_RAW and CAP_NET_ADMIN") from None
        except OSError as error:
            raise self._failure(error.strerror) from None

    def _failure(self, cause: str | None) -> SwitchError:
        return SwitchError(f"cannot use translator.cpu_interface {self._interface}: {cause}")

    def send(self, frame: bytes) -> None:
        """A frame that the interface has no room for is lost, as it may be anywhere on its way."""
        try:
            self._socket.send(frame)
        except OSError as error:
            if error.errno != errno.ENOBUFS:
                raise self._failure(error.strerror) from None

    def receive(self, timeout: float) -> list[bytes]:
        frames: list[bytes] = []
        try:
            while len(frames) < MOST_AT_ONCE and select.select([self._socket], [], [], timeout)[0]:
                frames.append(self._socket.recv(2048))
                timeout = 0
        except OSError as error:
            raise self._failure(error.strerror) from None
        return frames

"""Speaks to a collector's control port as a reporter or a translator does."""

import json
import socket

from harness import PATIENCE

HELLO = {"type": "hello", "version": 1, "process": 1, "role": "reporter"}
TRANSLATOR_HELLO = HELLO | {"role": "translator", "address": "127.0.0.2", "queue_pair": 17}


class Peer:
    def __init__(self, address):
        self.socket = socket.create_connection(address, PATIENCE)
        self._lines = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._lines.close()
        self.socket.close()

    def ask(self, message, length=0):
        """Pads the line to `length` bytes. The answer is None if the collector hung up."""
        try:
            self.socket.sendall(json.dumps(message).encode().ljust(length - 1) + b"\n")
            return json.loads(self._lines.readline() or "null")
        except ConnectionError:
            return None

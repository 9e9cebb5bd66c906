"""The control connection to one collector, kept up by a thread of its own.

docs/reference/wire-formats.md has the messages.
"""

from __future__ import annotations

import json
import logging
import queue
import random
import socket
import threading
from typing import Any, Dict

from .config import Collector

CONTROL_VERSION = 1
TIMEOUT = 5
REPORT_EVERY = 0.25
RETRY_EVERY = 0.5
MAX_REPLY_LEN = 1 << 20
DISCONNECTED = "disconnected"

Message = Dict[str, Any]
log = logging.getLogger(__name__)


class Link:
    """Sends `ledger`, and passes on the collector's replies and a `DISCONNECTED` after the last."""

    def __init__(self, collector: Collector, role: Message) -> None:
        self.ledger: Message = {}
        self._collector = collector
        self._hello = {
            **role,
            "type": "hello",
            "version": CONTROL_VERSION,
            "token": collector.token,
            "process": random.getrandbits(63),
        }
        self._replies: queue.Queue[Message] = queue.Queue(64)
        self._hang_up = threading.Event()
        self._is_stopping = False
        self._problem: str | None = "not connected yet"
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def replies(self) -> list[Message]:
        return [self._replies.get() for _ in range(self._replies.qsize())]

    def reconnect(self) -> None:
        self._hang_up.set()

    def stop(self) -> None:
        """Sends the ledger once more."""
        self._is_stopping = True
        self._hang_up.set()
        if self._problem is None:
            self._thread.join(TIMEOUT)

    def _run(self) -> None:
        while not self._is_stopping:
            try:
                self._converse()
                problem = "starting again with a new queue pair"
            except (OSError, ValueError) as error:
                problem = str(error)
            if self._is_stopping:
                return
            if self._problem is None:
                self._replies.put({"type": DISCONNECTED})
            if problem != self._problem:
                log.warning("not connected to the collector %s: %s", self._collector.name, problem)
            self._problem = problem
            self._hang_up.clear()
            self._hang_up.wait(RETRY_EVERY)

    def _converse(self) -> None:
        stream = socket.create_connection(self._collector.control, TIMEOUT)
        with stream, stream.makefile("rb") as lines:

            def ask(request: Message) -> None:
                stream.sendall(json.dumps(request).encode() + b"\n")
                if not (line := lines.readline(MAX_REPLY_LEN)):
                    raise ConnectionError("it closed the connection")
                reply = json.loads(line)
                if not isinstance(reply, dict) or "type" not in reply:
                    raise ValueError("it does not speak hopscope's control protocol")
                if reply["type"] == "refused":
                    raise ConnectionError(reply.get("error"))
                self._replies.put(reply)

            ask(self._hello)
            self._problem = None
            log.info("connected to the collector %s", self._collector.name)
            is_last = False
            while not is_last:
                is_last = self._hang_up.wait(REPORT_EVERY)
                ask({"type": "counts", "ledger": self.ledger})

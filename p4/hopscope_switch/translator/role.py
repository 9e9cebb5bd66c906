"""Runs the translator: its fixed entries, and a connection to each collector."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from ipaddress import IPv4Address

from .. import bridge
from ..config import Config
from ..constants import DTA_PORT, FLOOD_GROUP, SMALL_CLASS
from ..entries import ANY, Entry, Group, Match, Mirror, Ternary
from ..link import DISCONNECTED, Link, Message
from ..switch import Switch
from .connection import QUEUE_PAIR, Connection
from .constants import CPU_SESSION, JOB_APPEND, JOB_KEY_WRITE
from .cpu_port import CpuPort
from .memory import Memory, Region
from .packets import Reply, parse_note
from .settings import Translator

ARP_REQUEST = 1
MAX_COPIES = 4
# Room for the note and the longest write.
MIRRORED_LEN = 256
POLL_EVERY = 0.1
NOTE_TIMEOUT = 0.01

log = logging.getLogger(__name__)


def _group(collector: int, copies: int) -> int:
    return FLOOD_GROUP + MAX_COPIES * collector + copies


class TranslatorRole:
    def __init__(self, switch: Switch, config: Config, settings: Translator) -> None:
        self._switch, self._config, self._settings = switch, config, settings
        self.links, self._connections = [], []
        for number, collector in enumerate(config.collectors):
            address = str(IPv4Address(collector.translator_address))
            self.links.append(
                Link(collector, {"role": "translator", "address": address, "queue_pair": QUEUE_PAIR})
            )
            self._connections.append(Connection(switch, config, settings, number, self._send))
        self._polled_at = 0.0

    def _send(self, frame: bytes) -> None:
        self._cpu.send(frame)

    def set_up(self) -> None:
        bridge.prepare(self._switch, self._config)
        # An earlier run's queue pairs are gone. No report is accepted while the counters are zeroed one by one, or
        # they would not add up.
        self._switch.remove_left("regions", "replies", "allowed_senders")
        self._switch.driver.clear("Register")
        self._switch.driver.clear("Counter")
        self._switch.driver.set_mirror(Mirror(CPU_SESSION, self._settings.cpu_port, MIRRORED_LEN))
        for number, collector in enumerate(self._config.collectors):
            for copies in range(1, MAX_COPIES + 1):
                self._switch.driver.set_group(Group(_group(number, copies), copies * [[collector.port]]))
        self._switch.install("fixed", [*self._collector_entries(), *self._sender_entries()])
        bridge.forward(self._switch, self._config)

    def preview(self) -> None:
        print(
            "# each collector gives its address, queue pair and regions when it connects; shown here as zeros"
        )
        for connection in self._connections:
            connection.open(Memory(0, 0, 0, Region(0, 0, 1), Region(0, 0, 1), 0))

    def _sender_entries(self) -> Iterator[Entry]:
        cpu = Ternary.exactly(self._settings.cpu_port, 9)
        yield Entry("allowed_senders", {"ingress_port": cpu, "address": ANY}, "pass")
        for prefix in self._settings.allowed_senders:
            yield Entry(
                "allowed_senders", {"ingress_port": ANY, "address": Ternary.of_prefix(prefix)}, "pass"
            )

    def _collector_entries(self) -> Iterator[Entry]:
        # A tick more, as a NAK comes at some time within one.
        grace = self._config.ticks(self._settings.grace_ns) + (self._settings.grace_ns > 0)
        for number, collector in enumerate(self._config.collectors):
            yield Entry("grace_periods", {"collector": number}, "set_grace", {"ticks": grace})
            for job, copies in ((JOB_APPEND, None), *((JOB_KEY_WRITE, n + 1) for n in range(MAX_COPIES))):
                fields = {"collector": number, "job": job, "copies": copies}
                key: dict[str, Match] = {name: Ternary.exactly(value, 8) for name, value in fields.items()}
                yield Entry("copies", key, "replicate", {"group": _group(number, copies or 1)})
            address = collector.translator_address
            own = {"mac": self._settings.mac, "address": address}
            yield Entry(
                "own_addresses",
                {"is_arp": 1, "operation": ARP_REQUEST, "address": address},
                "answer_arp",
                own,
            )
            yield Entry(
                "report_addresses",
                {"is_udp": 1, "address": address, "port": DTA_PORT},
                "take_report",
                {"collector": number},
            )

    def start(self) -> None:
        self._cpu = CpuPort(self._settings.cpu_interface)
        for link in self.links:
            link.start()

    def _take_notes(self) -> None:
        for number, note in filter(None, map(parse_note, self._cpu.receive(NOTE_TIMEOUT))):
            if number >= len(self._connections):
                continue
            if isinstance(note, Reply):
                self._connections[number].hear_reply(time.monotonic(), note)
            else:
                self._connections[number].hear_report(note)

    def _obey(self, number: int, reply: Message) -> None:
        connection, name = self._connections[number], self._config.collectors[number].name
        if reply["type"] in ("memory", DISCONNECTED):
            connection.close()
        if reply["type"] == "memory":
            # Notes of the old queue pair must not be taken for the new one's.
            self._take_notes()
            try:
                connection.open(Memory.parse(reply))
                log.info("writing to the collector %s", name)
            except ValueError as error:
                log.error("cannot write to the collector %s: %s", name, error)
        elif stored := reply.get("stored"):
            connection.essentials.hear_stored(stored[SMALL_CLASS])

    def step(self) -> None:
        self._take_notes()
        now = time.monotonic()
        for number, (link, connection) in enumerate(zip(self.links, self._connections)):
            for reply in link.replies():
                self._obey(number, reply)
            if connection.is_broken:
                connection.close()
                link.reconnect()
            connection.send_essentials(now)
        if now - self._polled_at >= POLL_EVERY:
            self._poll()

    def _poll(self) -> None:
        for link, connection in zip(self.links, self._connections):
            connection.poll(time.monotonic())
            link.ledger = {"translator": connection.account.ledger(len(connection.essentials))}
        self._polled_at = time.monotonic()

    def stop(self) -> None:
        """Stops the writes, since the queue pairs end with the control connections."""
        for connection in self._connections:
            connection.close()
        self._poll()

"""Runs the translator: its fixed entries, and a service for each collector."""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Iterator
from ipaddress import IPv4Address

from .. import bridge
from ..config import Config
from ..constants import DTA_PORT, FLOOD_GROUP
from ..entries import ANY, Entry, Group, Match, Ternary
from ..link import DISCONNECTED, REPORT_EVERY, Link, Message
from ..pipes import PORTS_PER_PIPE, RECIRCULATION_PORTS
from ..switch import Switch
from . import packets
from .connection import QUEUE_PAIR
from .constants import BMV2_LOOP_PORT, PORT_COUNTERS, Job
from .cpu_port import CpuPort
from .dta import MAX_COPIES, writes_of_a_counter
from .memory import Memory
from .service import Service
from .settings import Translator
from .wiring import Wiring

ARP_REQUEST = 1
MAX_REPLICAS = MAX_COPIES * writes_of_a_counter(PORT_COUNTERS)
STEP_EVERY = 0.01
POLL_EVERY = 0.1
# Only a Tofino 2 has its CPU ports below 8.
TOFINO2_FIRST_FRONT_PORT = 8

log = logging.getLogger(__name__)


def _ternary(**fields: int | None) -> dict[str, Match]:
    return {
        name: Ternary.exactly(value and int(value), 9 if name == "ingress_port" else 8)
        for name, value in fields.items()
    }


class TranslatorRole:
    def __init__(self, switch: Switch, config: Config, settings: Translator) -> None:
        self._switch, self._config, self._settings = switch, config, settings
        self.links, self._wirings = [], []
        for number, collector in enumerate(config.collectors):
            address = collector.translator_address
            self.links.append(
                Link(
                    collector,
                    {"role": "translator", "address": str(IPv4Address(address)), "queue_pair": QUEUE_PAIR},
                )
            )
            sender = packets.Sender(number, settings.mac, address, settings.dscp << 2)
            self._wirings.append(
                Wiring(
                    switch,
                    settings,
                    collector,
                    number,
                    self._loop_port(number),
                    sender,
                    self._send,
                    Counter(),
                    Counter(),
                )
            )
        self._stepped_at = self._polled_at = self._counted_at = 0.0

    def _loop_port(self, number: int) -> int:
        if self._config.target == "bmv2":
            return BMV2_LOOP_PORT
        if self._settings.loop_ports:
            return self._settings.loop_ports[number]
        chip = "tf2" if self._settings.cpu_port < TOFINO2_FIRST_FRONT_PORT else "tf1"
        pipe = self._config.collectors[number].port // PORTS_PER_PIPE
        return pipe * PORTS_PER_PIPE + RECIRCULATION_PORTS[chip]

    def _send(self, frame: bytes) -> None:
        self._cpu.send(frame)

    def set_up(self) -> None:
        bridge.prepare(self._switch, self._config)
        # An earlier run's queue pairs are gone. No report is accepted while the counters are zeroed one by one, or
        # they would not add up.
        self._switch.remove_left("doors", "peers", "requests", "replies", "counter_stores", "batched_lists")
        self._switch.remove_left("streams", "plain_lists", "allowed_senders")
        self._switch.driver.clear("Register")
        self._switch.driver.clear("Counter")
        self._services = [Service(wiring) for wiring in self._wirings]
        entries = [
            entry
            for wiring in self._wirings
            for entry in (*self._copy_entries(wiring), *self._collector_entries(wiring))
        ]
        self._switch.install("fixed", [*entries, *self._sender_entries()])
        bridge.forward(self._switch, self._config)

    def preview(self) -> None:
        print(
            "# each collector gives its address, queue pair and regions when it connects; shown here as zeros"
        )
        for service in self._services:
            service.open(Memory.blank())

    def _sender_entries(self) -> Iterator[Entry]:
        cpu = self._settings.cpu_port
        yield Entry("works", _ternary(ingress_port=cpu, collector=None, job=Job.SEND), "unwrap")
        yield Entry("allowed_senders", {**_ternary(ingress_port=cpu), "address": ANY}, "allow")
        for prefix in self._settings.allowed_senders:
            yield Entry(
                "allowed_senders", {"ingress_port": ANY, "address": Ternary.of_prefix(prefix)}, "allow"
            )

    def _copy_entries(self, wiring: Wiring) -> Iterator[Entry]:
        """Also makes their multicast groups."""
        kinds: list[tuple[Job, int | None, int | None, int]] = [(Job.APPEND, None, None, 1)]
        for copies in range(1, MAX_COPIES + 1):
            kinds.append((Job.KEY_WRITE, None, copies, copies))
            kinds += [
                (Job.INCREMENT, store, copies, copies * writes_of_a_counter(store))
                for store in range(PORT_COUNTERS + 1)
            ]
        first_group = FLOOD_GROUP + MAX_REPLICAS * wiring.number
        for replicas in sorted({replicas for *_, replicas in kinds}):
            self._switch.driver.set_group(Group(first_group + replicas, replicas * [[wiring.loop_port]]))
        for job, target, count, replicas in kinds:
            action = "replicate_increment" if job == Job.INCREMENT else "replicate_cell"
            key = _ternary(collector=wiring.number, job=job, target=target, copies=count)
            yield Entry("copies", key, action, {"group": first_group + replicas})

    def _collector_entries(self, wiring: Wiring) -> Iterator[Entry]:
        number, address, loop, cpu = (
            wiring.number,
            wiring.sender.address,
            wiring.loop_port,
            self._settings.cpu_port,
        )
        # A tick more, as a NAK comes at some time within one.
        grace = self._config.ticks(self._settings.grace_ns) + (self._settings.grace_ns > 0)
        yield Entry("grace_periods", {"collector": number}, "set_grace", {"ticks": grace})
        for job in (Job.BANK, Job.FLUSH):
            yield Entry(
                "works", _ternary(ingress_port=cpu, collector=number, job=job), "loop", {"port": loop}
            )
        yield Entry(
            "works", _ternary(ingress_port=loop, collector=number, job=Job.NAK), "hand_over", {"port": cpu}, 1
        )
        yield Entry("works", _ternary(ingress_port=loop, collector=number, job=None), "seal_it", {}, 2)
        own = {"mac": self._settings.mac, "address": address}
        yield Entry(
            "own_addresses", {"is_arp": 1, "operation": ARP_REQUEST, "address": address}, "answer_arp", own
        )
        data = {"collector": number, "cpu_port": cpu}
        yield Entry(
            "report_addresses", {"is_udp": 1, "address": address, "port": DTA_PORT}, "take_report", data
        )

    def start(self) -> None:
        self._cpu = CpuPort(self._settings.cpu_interface)
        for link in self.links:
            link.start()

    def _receive(self, timeout: float) -> None:
        arrivals, now = filter(None, map(packets.parse, self._cpu.receive(timeout))), time.monotonic()
        for number, arrival in arrivals:
            if number < len(self._services):
                self._services[number].take(now, arrival)

    def _obey(self, number: int, reply: Message) -> None:
        service, name = self._services[number], self._config.collectors[number].name
        if reply["type"] in ("memory", DISCONNECTED):
            service.connection.close()
        if reply["type"] == "memory":
            # Replies of the old queue pair must not be taken for the new one's.
            self._receive(STEP_EVERY)
            try:
                memory = Memory.parse(reply)
            except ValueError as error:
                return log.error("cannot write to the collector %s: %s", name, error)
            service.open(memory)
            log.info("writing to the collector %s", name)
        elif stored := reply.get("stored"):
            service.connection.hear_stored(stored)

    def step(self) -> None:
        self._receive(max(self._stepped_at + STEP_EVERY - time.monotonic(), 0))
        if (now := time.monotonic()) - self._stepped_at < STEP_EVERY:
            return
        self._stepped_at = now
        for number, (link, service) in enumerate(zip(self.links, self._services)):
            for reply in link.replies():
                self._obey(number, reply)
            if service.connection.is_broken:
                service.connection.close()
                link.reconnect()
            service.step(now)
        if now - self._polled_at >= POLL_EVERY:
            self._polled_at = now
            for service in self._services:
                service.poll(now)
        if now - self._counted_at >= REPORT_EVERY:
            self._count()

    def _count(self) -> None:
        for link, service in zip(self.links, self._services):
            link.ledger = {"translator": service.ledger(time.monotonic())}
        self._counted_at = time.monotonic()

    def stop(self) -> None:
        """Stops the writes, since the queue pairs end with the control connections."""
        for service in self._services:
            service.connection.close()
        self._count()

"""Runs the INT reporter: its ports, its watch list, the collectors' rules, and its counters."""

from __future__ import annotations

import logging
import random
import time
from collections.abc import Iterator

from .. import bridge
from ..config import Config
from ..entries import ANY, Entry, Match, Mirror, Range, Ternary
from ..link import REPORT_EVERY, Link, Message
from ..switch import Switch
from . import destinations, rules
from .constants import (
    HOP_LEN,
    INT_FIXED_LEN,
    IPV6_HEADER_LEN,
    MAX_STACK_HOPS,
    RETURN_SESSION,
    Carry,
    Fate,
)
from .settings import Network, Reporter

log = logging.getLogger(__name__)


def _prefix(network: Network | None) -> Ternary:
    return Ternary.of_prefix(network) if network else ANY


def _wall_clock() -> Entry:
    now = time.time_ns()
    return Entry(
        "wall_clock", {"always": 1}, "date_sample", {"high": now >> 32, "middle": now >> 16 & 0xFFFF}
    )


class ReporterRole:
    def __init__(self, switch: Switch, config: Config, settings: Reporter) -> None:
        self._switch, self._config, self._settings = switch, config, settings
        self.links = [Link(collector, {"role": "reporter"}) for collector in config.collectors]
        self._round = 0
        edges = sorted(port.number for port in config.ports if port.edge)
        self._edge_sessions = {port: at for at, port in enumerate(edges, destinations.FIRST_EDGE_SESSION)}

    def set_up(self) -> None:
        switch, config, settings = self._switch, self._config, self._settings
        if not any(port.hosts for port in config.ports):
            log.warning(
                "no port lists its hosts, so all traffic is flooded, and flooded packets carry no INT"
            )
        bridge.prepare(switch, config)
        switch.driver.clear("Counter")
        recirculation = switch.driver.set_recirculation([port.number for port in config.ports])
        for port, session in {recirculation: RETURN_SESSION, **self._edge_sessions}.items():
            switch.driver.set_mirror(Mirror(session, port, destinations.COPY_LEN))
        same_ports = [switch.driver.set_mirror(mirror) for mirror in destinations.mirrors(config, settings)]
        epoch = self._epoch_left() if all(same_ports) else None
        if epoch is None:
            # Before the new epoch, whose records must not be numbered backwards.
            switch.driver.clear("Register")
            epoch = random.getrandbits(16)
        switch.install("reports", list(destinations.entries(config, settings, epoch)))
        if not settings.software:
            self._set_up_filters()
        switch.install("roles", [*self._port_entries(), *self._watch_entries()])
        bridge.forward(switch, config)

    def _set_up_filters(self) -> None:
        self._switch.install("clock", self._switch.left_in("wall_clock") or [_wall_clock()])
        if periods := self._switch.left_in("periods"):
            # The collector's last rules are a better guess than the defaults.
            self._round = periods[0].data["round"]
            self._switch.install("rules", self._switch.left_in(*rules.TABLES))
        elif self._edge_sessions:
            self.follow(rules.DEFAULTS)

    def _epoch_left(self) -> int | None:
        """An earlier run's epoch, if its reports went where ours will, so that their numbers can go on."""
        left = self._switch.left_in("translators", "software_reporter")
        if not left:
            return None
        epoch = left[0].data.get("epoch", 0)
        wanted = list(destinations.entries(self._config, self._settings, epoch))
        return epoch if all(entry in wanted for entry in left) else None

    def preview(self) -> None:
        if not self._settings.software:
            print(
                f"# {', '.join(rules.TABLES)} are shown for the default rules; the collector's take their place"
            )

    def _port_entries(self) -> Iterator[Entry]:
        for port in self._config.ports:
            key: dict[str, Match] = {"port": port.number}
            if port.edge:
                yield Entry("exit_ports", key, "to_host", {"session": self._edge_sessions[port.number]})
                yield Entry("entry_ports", key, "from_host")
            else:
                yield Entry("exit_ports", key, "to_switch")

    def _watch_entries(self) -> Iterator[Entry]:
        longest = self._settings.mtu - INT_FIXED_LEN - MAX_STACK_HOPS * HOP_LEN
        # IPv6 states the length of its payload.
        tables = {4: ("watch_list", longest), 6: ("ipv6_watch_list", longest - IPV6_HEADER_LEN)}
        for rule in self._settings.watch:
            key: dict[str, Match] = {
                "src_ip": _prefix(rule.src_ip),
                "dst_ip": _prefix(rule.dst_ip),
                "protocol": Ternary.exactly(rule.protocol, 8),
                "src_port": Ternary.exactly(rule.src_port, 16),
                "dst_port": Ternary.exactly(rule.dst_port, 16),
            }
            for table, length in (tables[version] for version in rule.ip_versions):
                yield Entry(table, {**key, "length": Range(0, length)}, "watch")

    def follow(self, detect: Message) -> None:
        self._round = (self._round + 1) % 2**16
        if "placed_overrides" in detect:
            log.warning(
                "thresholds differ by place: the switch reports every queue from a depth of %d, and latencies by "
                "the lowest threshold; the collector applies the overrides to what it is sent",
                rules.least_depth(detect),
            )
        quota = self._settings.congestion_quota
        self._switch.install("rules", rules.entries(detect, self._config, quota, self._round))

    def step(self) -> None:
        for link in self.links:
            for reply in link.replies():
                if reply["type"] == "rules":
                    self.follow(reply["detect"])
                    log.info("following the collector's rules")
        if self.links:
            self._switch.install("clock", [_wall_clock()])
        self.count()
        time.sleep(REPORT_EVERY)

    def count(self) -> None:
        """Each collector hears of its own reports, and the first of the packets too, so that their ledgers add up."""
        for place, link in enumerate(self.links):
            sent = self._switch.read_counters("reports_sent", destinations.first_stream(place), len(Carry))
            key_writes = sent[Carry.WRITE] + sent[Carry.LARGE_WRITE]
            ledger = {"key_writes": key_writes, "appends": sum(sent) - key_writes}
            link.ledger = {"reporter": ledger if place else {**ledger, **self._count_packets()}}

    def _count_packets(self) -> Message:
        outcomes = self._switch.read_counters("outcomes", 0, len(Fate))
        (refused,) = self._switch.read_counters("int_from_hosts", 0, 1)
        return {
            "reports_received": sum(outcomes) + refused,
            "reports_decoded": sum(outcomes),
            "reports_filtered": outcomes[Fate.FILTERED] + outcomes[Fate.UNREPORTED_DROP],
            "reports_forwarded": outcomes[Fate.FORWARDED],
            "discards_unreported": outcomes[Fate.UNREPORTED_DROP],
            "rejected": {"int_from_host": refused} if refused else {},
        }

    def start(self) -> None:
        for link in self.links:
            link.start()

    def stop(self) -> None:
        """The switch goes on reporting, under the last rules."""
        self.count()

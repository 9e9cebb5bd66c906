"""Runs the INT reporter: its watch list, the collectors' rules, and its counters."""

from __future__ import annotations

import logging
import random
import time
from collections.abc import Iterator

from .. import bridge
from ..config import Config
from ..constants import DTA_ESSENTIAL, DTA_IMMEDIATE, SPREAD_BUCKETS
from ..entries import ANY, Entry, Match, Mirror, Range, Ternary
from ..fields import duration
from ..link import REPORT_EVERY, Link, Message
from ..switch import Switch
from . import spread
from .constants import HOP_LEN, INT_FIXED_LEN, KIND_PATH, KIND_QUEUE, MAX_STACK_HOPS, Sunk
from .settings import Reporter

NOTE_LEN = 28
# The note, Ethernet, IPv4 and the ports, and room for the frame check sequence.
MIRRORED_LEN = NOTE_LEN + 14 + 20 + 4 + 4
OCCUPANCY_BITS = 24
# The collector's own defaults, used until one answers.
DEFAULT_RULES: Message = {"refresh": "10s", "congestion_high": 1000}

log = logging.getLogger(__name__)


def at_least(threshold: int, bits: int) -> list[Ternary]:
    """Prefixes that together match the values from `threshold` up."""
    prefixes = []
    while threshold < 2**bits:
        size = threshold & -threshold or 2**bits
        prefixes.append(Ternary(threshold, 2**bits - size))
        threshold += size
    return prefixes


def congestion_entries(threshold: int) -> Iterator[Entry]:
    nothing: dict[str, Match] = {"own_occupancy": ANY}
    for field in ("has_hop", "occupancy"):
        nothing.update({f"{field}{hop}": ANY for hop in range(MAX_STACK_HOPS)})
    for prefix in at_least(threshold, OCCUPANCY_BITS):
        hops = [
            ({f"has_hop{hop}": Ternary(1, 1), f"occupancy{hop}": prefix}, f"congested_at_{hop}")
            for hop in range(MAX_STACK_HOPS)
        ]
        hops.append(({"own_occupancy": prefix}, "congested_here"))
        for turn, order in enumerate((hops, hops[::-1])):
            for priority, (key, action) in enumerate(order, 1):
                yield Entry("congestion", {**nothing, **key, "turn": Ternary(turn, 1)}, action, {}, priority)


class ReporterRole:
    def __init__(self, switch: Switch, config: Config, settings: Reporter) -> None:
        self._switch, self._config, self._settings = switch, config, settings
        self.links = [Link(collector, {"role": "reporter"}) for collector in config.collectors]
        self._round = 0

    def set_up(self) -> None:
        bridge.prepare(self._switch, self._config)
        self._switch.driver.clear("Counter")
        same_ports = [
            self._switch.driver.set_mirror(Mirror(place + 1, collector.port, MIRRORED_LEN))
            for place, collector in enumerate(self._config.collectors)
        ]
        epoch = self._epoch_left() if all(same_ports) else None
        if epoch is None:
            # Before the new epoch, whose records must not be numbered backwards.
            self._switch.driver.clear("Register")
            epoch = random.getrandbits(16)
        self._switch.install("reports", [*self._report_entries(epoch), *self._owner_entries()])
        if periods := self._switch.left_in("periods"):
            # The collector's last rules are a better guess than the defaults.
            self._round = periods[0].data["round"]
            self._switch.install("rules", self._switch.left_in("periods", "congestion"))
        else:
            self.follow(DEFAULT_RULES)
        self._switch.install("roles", [*self._port_entries(), *self._watch_entries()])
        bridge.forward(self._switch, self._config)

    def _epoch_left(self) -> int | None:
        """An earlier run's epoch, if its reports went where ours will, so that their numbers can go on."""
        left = self._switch.left_in("translators")
        if not left:
            return None
        epoch = left[0].data["epoch"]
        wanted = list(self._report_entries(epoch))
        return epoch if all(entry in wanted for entry in left) else None

    def preview(self) -> None:
        print("# periods and congestion are shown for the default rules; the collector's take their place")

    def _port_entries(self) -> Iterator[Entry]:
        for port in self._config.ports:
            action = "to_host" if port.edge else "to_switch"
            yield Entry("exit_ports", {"port": port.number}, action, {"node_id": self._settings.node_id})
            if port.edge:
                yield Entry("entry_ports", {"port": port.number}, "from_host")

    def _watch_entries(self) -> Iterator[Entry]:
        longest = self._settings.mtu - INT_FIXED_LEN - MAX_STACK_HOPS * HOP_LEN
        for rule in self._settings.watch:
            key: dict[str, Match] = {
                "src_ip": Ternary.of_prefix(rule.src_ip),
                "dst_ip": Ternary.of_prefix(rule.dst_ip),
                "protocol": Ternary.exactly(rule.protocol, 8),
                "src_port": Ternary.exactly(rule.src_port, 16),
                "dst_port": Ternary.exactly(rule.dst_port, 16),
                "length": Range(0, longest),
            }
            yield Entry("watch_list", key, "watch")

    def _report_entries(self, epoch: int) -> Iterator[Entry]:
        settings = self._settings
        append_flags = DTA_ESSENTIAL * settings.essential | DTA_IMMEDIATE * settings.immediate
        for place, collector in enumerate(self._config.collectors):
            yield Entry("redundancy", {"collector": place}, "set_copies", {"copies": settings.copies})
            for kind, flags in ((KIND_PATH, 0), (KIND_QUEUE, append_flags)):
                data = {
                    "mac": settings.mac,
                    "translator_mac": collector.mac,
                    "address": settings.address,
                    "translator_address": collector.translator_address,
                    "reporter": settings.id,
                    "epoch": epoch,
                    "flags": flags,
                }
                yield Entry("translators", {"collector": place, "kind": kind}, "send_report", data)

    def _owner_entries(self) -> Iterator[Entry]:
        names = [collector.name for collector in self._config.collectors]
        owners = {ANY: 0} if names else {}
        if len(names) > 1:
            owners = {Ternary(at, SPREAD_BUCKETS - 1): owner for at, owner in enumerate(spread.owners(names))}
        for bucket, owner in owners.items():
            yield Entry("owners", {"bucket": bucket}, "report_to", {"collector": owner, "session": owner + 1})

    def follow(self, rules: Message) -> None:
        """A new round changes every flow's digest, so each is reported again with its next packet."""
        self._round = (self._round + 1) % 2**16
        periods = {
            "refresh_ticks": self._config.ticks(duration(rules["refresh"])),
            "quota_ticks": self._config.ticks(duration("1s") // self._settings.congestion_quota),
            "round": self._round,
        }
        entries = [Entry("periods", {"is_ipv4": 1}, "set_periods", periods)]
        # The program has one threshold. With the lowest of all, the collector hears enough to apply each queue's own.
        threshold = rules.get("least_congestion_high") or rules["congestion_high"]
        if "placed_overrides" in rules:
            log.warning(
                "thresholds differ by place: the switch reports every queue from a depth of %d, and latencies by "
                "its own setting; the collector applies the overrides to what it is sent",
                threshold,
            )
        self._switch.install("rules", [*entries, *congestion_entries(threshold)])

    def step(self) -> None:
        for link in self.links:
            for reply in link.replies():
                if reply["type"] == "rules":
                    self.follow(reply["detect"])
                    log.info("following the collector's rules")
        self.count()
        time.sleep(REPORT_EVERY)

    def count(self) -> None:
        for place, link in enumerate(self.links):
            sunk = self._switch.read_counters("outcomes", 4 * place, len(Sunk))
            # Every collector hears only its share, so that their ledgers add up.
            refused = 0 if place else self._switch.read_counters("int_from_hosts", 0, 1)[0]
            ledger = {
                "reports_received": sum(sunk) + refused,
                "reports_decoded": sum(sunk),
                "reports_filtered": sunk[Sunk.FILTERED],
                "reports_forwarded": sunk[Sunk.KEY_WRITE] + sunk[Sunk.APPEND],
                "key_writes": sunk[Sunk.KEY_WRITE],
                "appends": sunk[Sunk.APPEND],
                "rejected": {"int_from_host": refused} if refused else {},
            }
            link.ledger = {"reporter": ledger}

    def start(self) -> None:
        for link in self.links:
            link.start()

    def stop(self) -> None:
        """The switch goes on reporting, under the last rules."""
        self.count()

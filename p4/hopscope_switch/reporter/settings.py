"""The sections [reporter] and [[watch]] of a switch's file."""

from __future__ import annotations

from dataclasses import dataclass
from ipaddress import IPv4Network

from ..fields import Fields, address, mac, prefix

PROTOCOLS = {"tcp": 6, "udp": 17}
# A rule's range of lengths takes up to four of the table's entries.
MAX_WATCH_RULES = 128


@dataclass(frozen=True)
class Watch:
    src_ip: IPv4Network
    dst_ip: IPv4Network
    protocol: int | None
    src_port: int | None
    dst_port: int | None


@dataclass(frozen=True)
class Reporter:
    node_id: int
    id: int
    mac: int
    address: int
    mtu: int
    copies: int
    congestion_quota: int
    essential: bool
    immediate: bool
    watch: list[Watch]
    program: str = "reporter"


def read_reporter(root: Fields) -> Reporter:
    fields = root.table("reporter")
    # All ones means "not reported".
    node_id = fields.number("node_id", 0, 2**32 - 2)
    return Reporter(
        node_id=node_id,
        id=fields.number("id", 0, 65_535, node_id % 65_536),
        mac=fields.parsed("mac", mac),
        address=fields.parsed("address", address),
        mtu=fields.number("mtu", 576, 9216, 1500),
        copies=fields.number("copies", 1, 4, 2),
        congestion_quota=fields.number("congestion_quota", 2, 10_000, 100),
        essential=fields.flag("essential", False),
        immediate=fields.flag("immediate", False),
        watch=[_watch(rule) for rule in root.tables("watch", MAX_WATCH_RULES)],
    )


def _watch(fields: Fields) -> Watch:
    return Watch(
        src_ip=fields.parsed("src_ip", prefix, "0.0.0.0/0"),
        dst_ip=fields.parsed("dst_ip", prefix, "0.0.0.0/0"),
        protocol=PROTOCOLS[fields.choice("protocol", PROTOCOLS)] if fields.has("protocol") else None,
        src_port=fields.number("src_port", 0, 65_535) if fields.has("src_port") else None,
        dst_port=fields.number("dst_port", 0, 65_535) if fields.has("dst_port") else None,
    )

"""The sections [reporter], [[watch]] and [software_reporter] of a switch's file."""

from __future__ import annotations

from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network, ip_network
from typing import Union

from ..fields import MAX_PORT, Fields, address, mac

Network = Union[IPv4Network, IPv6Network]

PROTOCOLS = {"tcp": 6, "udp": 17}
# A rule's range of lengths takes up to four of the table's entries.
MAX_WATCH_RULES = 128
# Where the software reporter listens by default.
REPORT_PORT = 54321


@dataclass(frozen=True)
class Watch:
    src_ip: Network | None
    dst_ip: Network | None
    protocol: int | None
    src_port: int | None
    dst_port: int | None

    @property
    def ip_versions(self) -> list[int]:
        prefixes = [prefix for prefix in (self.src_ip, self.dst_ip) if prefix]
        return [version for version in (4, 6) if all(prefix.version == version for prefix in prefixes)]


@dataclass(frozen=True)
class SoftwareReporter:
    """`port` and `mac` are the next hop toward it."""

    address: int
    udp_port: int
    port: int
    mac: int
    sampling: int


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
    software: SoftwareReporter | None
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
        software=_software(root.table("software_reporter")) if root.has("software_reporter") else None,
    )


def _software(fields: Fields) -> SoftwareReporter:
    sampling = fields.number("sampling", 1, 65_536, 1)
    if sampling & (sampling - 1):
        raise fields.complaint("sampling", f"must be a power of two, not {sampling}")
    return SoftwareReporter(
        address=fields.parsed("address", address),
        udp_port=fields.number("udp_port", 1, 65_535, REPORT_PORT),
        port=fields.number("port", 0, MAX_PORT),
        mac=fields.parsed("mac", mac),
        sampling=sampling,
    )


def _network(text: str) -> Network:
    try:
        return ip_network(text)
    except ValueError:
        raise ValueError("an IP address or a prefix with no host bits set, such as 192.0.2.0/24") from None


def _watch(fields: Fields) -> Watch:
    rule = Watch(
        src_ip=fields.parsed("src_ip", _network) if fields.has("src_ip") else None,
        dst_ip=fields.parsed("dst_ip", _network) if fields.has("dst_ip") else None,
        protocol=PROTOCOLS[fields.choice("protocol", PROTOCOLS)] if fields.has("protocol") else None,
        src_port=fields.number("src_port", 0, 65_535) if fields.has("src_port") else None,
        dst_port=fields.number("dst_port", 0, 65_535) if fields.has("dst_port") else None,
    )
    if not rule.ip_versions:
        raise fields.complaint("src_ip", "and dst_ip must both be IPv4 or both be IPv6")
    return rule

"""Where reports go: the entries and mirror sessions that address, number and cut them."""

from __future__ import annotations

from collections.abc import Iterator

from ..config import Config
from ..constants import (
    DTA_APPEND,
    DTA_ESSENTIAL,
    DTA_IMMEDIATE,
    DTA_KEY_WRITE,
    MAX_COLLECTORS,
    SPREAD_BUCKETS,
)
from ..entries import ANY, Entry, Mirror, Ternary
from . import spread
from .constants import COPIED_LEN, RETURN_SESSION, TAG_RETURNING, TAG_TELEMETRY, Carry
from .settings import Reporter

# What goes in front of a copy: the tag alone, or with the two headers that follow it.
TAG_LEN, COPY_HEADERS_LEN = 2, 28
# A session's length counts those headers and not the frame check sequence, and a Tofino 2 cuts only to whole words.
COPY_LEN = COPY_HEADERS_LEN + COPIED_LEN
ETHERNET_IPV4_LEN = 34
# The opcode and size class of each length of report, with its UDP length.
SHAPES = {
    Carry.WRITE: (DTA_KEY_WRITE, 1, 148),
    Carry.LARGE_WRITE: (DTA_KEY_WRITE, 2, 276),
    Carry.APPEND: (DTA_APPEND, 1, 140),
    Carry.LARGE_APPEND: (DTA_APPEND, 2, 268),
}
TELEMETRY_SESSION = RETURN_SESSION + 1
FIRST_REPORT_SESSION = TELEMETRY_SESSION + 1
FIRST_EDGE_SESSION = FIRST_REPORT_SESSION + MAX_COLLECTORS * len(SHAPES)


def first_stream(place: int) -> int:
    """A collector's streams have a sequence number and a counter each, in the order of `Carry`."""
    return place * len(Carry)


def _report_session(place: int, shape: Carry) -> int:
    return FIRST_REPORT_SESSION + place * len(SHAPES) + shape


def mirrors(config: Config, settings: Reporter) -> Iterator[Mirror]:
    if settings.software:
        yield Mirror(TELEMETRY_SESSION, settings.software.port, COPY_LEN)
    for place, collector in enumerate(config.collectors):
        for shape, (_, _, udp_len) in SHAPES.items():
            yield Mirror(_report_session(place, shape), collector.port, TAG_LEN + ETHERNET_IPV4_LEN + udp_len)


def entries(config: Config, settings: Reporter, epoch: int) -> Iterator[Entry]:
    kind, session = (
        (TAG_TELEMETRY, TELEMETRY_SESSION) if settings.software else (TAG_RETURNING, RETURN_SESSION)
    )
    identity = {"node_id": settings.node_id, "copy_kind": kind, "session": session}
    yield Entry("identity", {"always": 1}, "set_identity", identity)
    sender = {"mac": settings.mac, "address": settings.address}
    if software := settings.software:
        data = {**sender, "next_mac": software.mac, "to": software.address, "udp_port": software.udp_port}
        yield Entry("software_reporter", {"always": 1}, "send_telemetry", data)
        yield Entry("sampling", {"luck": Ternary(0, software.sampling - 1)}, "report_packet")
        return
    origin = {"reporter": settings.id, "epoch": epoch}
    own = {**origin, "node_id": settings.node_id, "copies": settings.copies}
    yield Entry("origin", {"is_of_port": 0}, "set_origin", own)
    yield Entry("origin", {"is_of_port": 1}, "set_port_origin", origin)
    congestion_flags = DTA_ESSENTIAL * settings.essential | DTA_IMMEDIATE * settings.immediate
    for place, collector in enumerate(config.collectors):
        for carry in Carry:
            shape, flags = (Carry.APPEND, congestion_flags) if carry == Carry.CONGESTION else (carry, 0)
            opcode, size_class, udp_len = SHAPES[shape]
            data = {
                **sender,
                **origin,
                "translator_mac": collector.mac,
                "translator_address": collector.translator_address,
                "opcode": opcode,
                "flags": flags,
                "size_class": size_class,
                "udp_len": udp_len,
                "numbered_as": first_stream(place) + (carry if flags & DTA_ESSENTIAL else shape),
                "session": _report_session(place, shape),
            }
            yield Entry("translators", {"collector": place, "carry": int(carry)}, "send_report", data)
    yield from _owner_entries(config)


def _owner_entries(config: Config) -> Iterator[Entry]:
    names = [collector.name for collector in config.collectors]
    owners = {ANY: 0} if names else {}
    if len(names) > 1:
        owners = {Ternary(at, SPREAD_BUCKETS - 1): owner for at, owner in enumerate(spread.owners(names))}
    for bucket, owner in owners.items():
        data = {"collector": owner, "port": config.collectors[owner].port}
        yield Entry("owners", {"bucket": bucket}, "report_to", data)

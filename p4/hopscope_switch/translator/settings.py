"""The section [translator] of a switch's file."""

from __future__ import annotations

from dataclasses import dataclass
from ipaddress import IPv4Network

from ..fields import MAX_PORT, Fields, duration, mac, prefix

MAX_ALLOWED_SENDERS = 511


@dataclass(frozen=True)
class Translator:
    mac: int
    cpu_port: int
    cpu_interface: str
    allowed_senders: list[IPv4Network]
    grace_ns: int
    essential_buffer: int
    dscp: int
    batch: bool
    # One for each collector, or none.
    loop_ports: list[int]
    sketch_deadline_ns: int
    sketch_reporters: int

    @property
    def program(self) -> str:
        return "translator_batch" if self.batch else "translator"


def read_translator(fields: Fields) -> Translator:
    translator = Translator(
        mac=fields.parsed("mac", mac),
        cpu_port=fields.number("cpu_port", 0, MAX_PORT),
        cpu_interface=fields.text("cpu_interface"),
        allowed_senders=list(dict.fromkeys(fields.each("allowed_senders", prefix))),
        grace_ns=fields.parsed("grace", duration, "1ms"),
        essential_buffer=fields.number("essential_buffer", 1, 1 << 24, 65_536),
        dscp=fields.number("dscp", 0, 63, 0),
        batch=fields.flag("batch", False),
        loop_ports=fields.numbers("loop_ports", MAX_PORT),
        sketch_deadline_ns=fields.parsed("sketch_deadline", duration, "2s"),
        sketch_reporters=fields.number("sketch_reporters", 1, 4096, 1),
    )
    if not 1 <= len(translator.allowed_senders) <= MAX_ALLOWED_SENDERS:
        raise fields.complaint("allowed_senders", f"must list 1 to {MAX_ALLOWED_SENDERS} prefixes")
    if translator.grace_ns > duration("1s"):
        raise fields.complaint("grace", "must be 1s or less")
    if translator.sketch_deadline_ns < duration("100ms"):
        raise fields.complaint("sketch_deadline", "must be 100ms or more")
    return translator

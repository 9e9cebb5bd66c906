"""What the parts that serve one collector have in common."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from ..config import Collector
from ..entries import Entry
from ..switch import Switch
from .packets import Sender
from .settings import Translator


class Wiring(NamedTuple):
    switch: Switch
    settings: Translator
    collector: Collector
    number: int
    loop_port: int
    sender: Sender
    send: Callable[[bytes], None]
    # The counts of the ledger that the CPU keeps, and those of its tally `rejected`.
    counts: Counter[str]
    rejected: Counter[str]

    def install(self, label: str, entries: list[Entry]) -> None:
        self.switch.install(f"{label} {self.number}", entries)

"""A collector's description of its queue pair and of the regions that the switch writes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from ..fields import address
from ..link import Message
from .constants import PORT_COUNTERS
from .dta import CLASSES, cell_len

# The data plane's offsets have 32 bits.
MAX_REGION_LEN = 2**32


class Region(NamedTuple):
    address: int
    rkey: int
    cells: int


def counter_len(store: int) -> int:
    return 32 if store == PORT_COUNTERS else 16


def _region(described: Message) -> Region:
    return Region(*(int(described[field]) for field in Region._fields))


@dataclass(frozen=True)
class Memory:
    address: int
    queue_pair: int
    first_psn: int
    stores: list[Region]
    lists: list[Region]
    list_heads: list[int]
    counters: list[Region]
    banks: Region
    # Whether a write may carry immediate data.
    can_wake: bool
    # Names one run of the collector.
    run: int
    # An earlier run, and the first entry of each list that did not reach the journal.
    earlier: tuple[int, list[int]] | None = None

    @staticmethod
    def blank() -> Memory:
        regions = [Region(0, 0, 2) for _ in CLASSES]
        return Memory(0, 0, 0, regions, regions, [0, 0, 0], regions, regions[0], True, 0)

    @staticmethod
    def parse(reply: Message) -> Memory:
        """Raises a ValueError that says why the memory cannot be used."""
        try:
            earlier, aggregates = reply.get("earlier"), reply["aggregates"]
            memory = Memory(
                address=address(reply["address"]),
                queue_pair=int(reply["queue_pair"]),
                first_psn=int(reply["first_psn"]),
                stores=[_region(reply["stores"][at]) for at in CLASSES],
                lists=[_region(reply["lists"][at]) for at in CLASSES],
                list_heads=[int(reply["list_heads"][at]) for at in CLASSES],
                counters=[_region(aggregates["counters"][at]) for at in CLASSES],
                banks=_region(aggregates["sketches"]),
                can_wake=reply["receives"] != 0,
                run=reply["memory"],
                earlier=earlier and (earlier["memory"], [int(earlier["tails"][at]) for at in CLASSES]),
            )
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError(f"its description is malformed ({error!r})") from None
        for regions, length in (
            (memory.stores, cell_len),
            (memory.lists, cell_len),
            (memory.counters, counter_len),
        ):
            for at, region in enumerate(regions):
                if bin(region.cells).count("1") != 1 or region.cells * length(at) > MAX_REGION_LEN:
                    raise ValueError(
                        "a switch needs regions of a power of two, up to collector.store_mib = 4096"
                    )
        return memory

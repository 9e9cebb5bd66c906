"""A collector's description of its queue pair and of the regions that the switch writes."""

from __future__ import annotations

from dataclasses import dataclass

from ..constants import CELL_LEN, SMALL_CLASS
from ..fields import address
from ..link import Message

# The data plane's offsets have 32 bits.
MAX_CELLS = 2**32 // CELL_LEN


@dataclass(frozen=True)
class Region:
    address: int
    rkey: int
    cells: int


@dataclass(frozen=True)
class Memory:
    address: int
    queue_pair: int
    first_psn: int
    store: Region
    list: Region
    list_head: int
    # Names one run of the collector. Only a collector that gives it says what it has stored.
    run: int | None = None
    # An earlier run, and the first of its entries that did not reach the journal.
    earlier: tuple[int, int] | None = None

    @staticmethod
    def parse(reply: Message) -> Memory:
        """Raises a ValueError that says why the memory cannot be used."""
        try:
            store, ring = (
                Region(*(int(reply[kind][SMALL_CLASS][field]) for field in ("address", "rkey", "cells")))
                for kind in ("stores", "lists")
            )
            earlier = reply.get("earlier")
            memory = Memory(
                address(reply["address"]),
                int(reply["queue_pair"]),
                int(reply["first_psn"]),
                store,
                ring,
                int(reply["list_heads"][SMALL_CLASS]),
                reply.get("memory"),
                earlier and (earlier["memory"], earlier["tails"][SMALL_CLASS]),
            )
        except (LookupError, TypeError, ValueError) as error:
            raise ValueError(f"its description is malformed ({error!r})") from None
        if any(bin(region.cells).count("1") != 1 or region.cells > MAX_CELLS for region in (store, ring)):
            raise ValueError("a switch needs regions of a power of two, up to collector.store_mib = 4096")
        return memory

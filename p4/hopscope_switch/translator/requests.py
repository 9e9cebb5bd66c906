"""The entries that give each kind of RDMA request its region, its lengths and the constant part of its ICRC."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator

from ..entries import Entry
from .constants import PORT_COUNTERS, Job, Shape
from .dta import CLASSES, cell_len
from .memory import Memory, Region
from .packets import (
    ICRC_LEN,
    IPV4_UDP_LEN,
    ROCE_FETCH_ADD,
    ROCE_WRITE,
    ROCE_WRITE_WITH_IMMEDIATE,
    Sender,
    bth,
)

BATCHED_CLASSES = (0, 1)
WAKE_LISTS = 2**32 - 1
LABEL_LEN = 64
PORT_KEY_AT, PORT_KEY_LEN = 16, 8
# What follows the remote key in a FETCH_ADD.
OPERANDS_LEN = 16


class Requests:
    def __init__(self, collector: int, sender: Sender, memory: Memory) -> None:
        self._collector, self._sender, self._memory = collector, sender, memory

    def entries(self, is_batching: bool) -> Iterator[Entry]:
        memory = self._memory
        for at in CLASSES:
            yield from self._cells(Job.KEY_WRITE, at, Shape.CELL, memory.stores[at], wake=at << 30)
            shapes = [Shape.PAIR, Shape.HELD] if is_batching and at in BATCHED_CLASSES else []
            for shape in (Shape.CELL, *shapes):
                yield from self._cells(
                    Job.APPEND if shape != Shape.HELD else Job.FLUSH, at, shape, memory.lists[at]
                )
            yield from self._increments(at)
        everywhere = memory.banks._replace(cells=2**32)
        yield from self._cells(Job.BANK, 0, Shape.CELL, everywhere)
        yield self._write((Job.BANK, 2, Shape.RAW), everywhere, LABEL_LEN, cell_len(2))

    def _cells(
        self, job: Job, size_class: int, shape: Shape, region: Region, wake: int = WAKE_LISTS
    ) -> Iterator[Entry]:
        count = 2 if shape == Shape.PAIR else 1
        length = count * cell_len(size_class)
        data = {
            "length": length,
            "check": zlib.crc32(bytes(cell_len(size_class) - 4)),
            "mask": region.cells - count,
        }
        kind = (job, size_class, shape)
        plain = {**self._request(ROCE_WRITE, region, 0, 4 + length), **data}
        yield self._entry(kind, "write_cells", plain)
        if job not in (Job.KEY_WRITE, Job.APPEND):
            return
        if self._memory.can_wake:
            waking = {**self._request(ROCE_WRITE_WITH_IMMEDIATE, region, 0, 8 + length), **data, "wake": wake}
            yield self._entry(kind, "write_and_wake", waking, is_immediate=True)
        else:
            yield self._entry(kind, "write_cells", plain, is_immediate=True)

    def _increments(self, store: int) -> Iterator[Entry]:
        region = self._memory.counters[store]
        yield Entry(
            "counter_stores",
            {"collector": self._collector, "target": store},
            "compare_slots",
            {"mask": region.cells - 1},
        )
        for shape, at in ((Shape.ADD_FIRST, 0), (Shape.ADD_SECOND, 8), (Shape.ADD_NOTHING, 0)):
            data = self._request(ROCE_FETCH_ADD, region, at, OPERANDS_LEN)
            yield self._entry((Job.INCREMENT, store, shape), "fetch_add", data)
        if store == PORT_COUNTERS:
            yield self._write((Job.INCREMENT, store, Shape.KEY), region, PORT_KEY_AT, PORT_KEY_LEN)

    def _write(self, kind: tuple[Job, int, Shape], region: Region, offset: int, length: int) -> Entry:
        return self._entry(
            kind, "write", {**self._request(ROCE_WRITE, region, offset, 4 + length), "length": length}
        )

    def _request(self, opcode: int, region: Region, offset: int, after_rkey: int) -> dict[str, int]:
        """The ICRC is that of a request which has zeros for all that the data plane hashes."""
        blank = bth(opcode, self._memory.queue_pair, 0) + struct.pack("!8xI", region.rkey) + bytes(after_rkey)
        ipv4_len = IPV4_UDP_LEN + len(blank) + ICRC_LEN
        return {
            "opcode": opcode,
            "ipv4_len": ipv4_len,
            "udp_len": ipv4_len - 20,
            "base": region.address + offset,
            "rkey": region.rkey,
            "mask": region.cells - 1,
            "icrc": self._sender.icrc(self._memory.address, blank),
        }

    def _entry(
        self, kind: tuple[Job, int, Shape], action: str, data: dict[str, int], is_immediate: bool = False
    ) -> Entry:
        key = dict(
            zip(
                ("collector", "job", "target", "shape", "is_immediate"),
                map(int, (self._collector, *kind, is_immediate)),
            )
        )
        return Entry("requests", {**key}, action, data)

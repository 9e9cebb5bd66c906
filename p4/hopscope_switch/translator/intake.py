"""Takes the DTA that the data plane hands to the CPU: probes, parts of sketches, and essential reports without a lane.

A stream of Appends whose sender probes gets a lane, and stays in the data plane from then on. Any other essential
stream is put in order here and relayed.
"""

from __future__ import annotations

import struct
import zlib
from functools import partial

from ..constants import DTA_APPEND, DTA_KEY_WRITE
from . import dta
from .connection import Connection
from .constants import DTA_AGGREGATION
from .direct import DirectStream
from .dta import CLASSES, Probe, Refused, Report, Stream
from .lanes import Lane
from .ordering import Ordering
from .packets import Datagram, Peer
from .relay import Relay, stream_entry
from .sketches import Merger
from .state import State
from .wiring import Wiring

MAX_STREAMS = 16_384
FORGET_AFTER = 600.0
# No reporter keeps more.
MAX_KEPT = 1 << 24
COUNTED_AS = {DTA_KEY_WRITE: "key_writes", DTA_APPEND: "appends", DTA_AGGREGATION: "aggregations"}


class Intake:
    def __init__(self, wiring: Wiring, state: State, relay: Relay, merger: Merger) -> None:
        self._wiring, self._state, self._relay, self._merger = wiring, state, relay, merger
        self.direct: dict[Stream, DirectStream] = {}
        self._relayed: dict[Stream, Ordering] = {}
        # The relayed streams that have something missing or held, and the probes that wait for an answer.
        self._behind: set[Stream] = set()
        self._probes: dict[Stream, tuple[Probe, Peer]] = {}
        self.held = 0
        self.sketch_parts = 0

    @property
    def probed_lanes(self) -> list[Lane]:
        return [self.direct[stream].lane for stream in self._probes if stream in self.direct]

    def take(self, now: float, datagram: Datagram) -> None:
        packet = dta.parse(datagram.payload)
        try:
            if packet is None:
                raise Refused("truncated")
            if isinstance(packet, Probe):
                if packet.is_essential and (packet.next - packet.oldest) % 2**32 <= MAX_KEPT:
                    self._hear_probe(now, packet, datagram.sender)
            elif not packet.is_essential:
                self.sketch_parts += 1
                self._merger.take(now, packet)
                self._wiring.counts["aggregations"] += 1
            elif packet.stream in self.direct:
                self._pass_over(self.direct[packet.stream], packet)
            else:
                self._arrive(now, packet)
        except Refused as refused:
            self._wiring.rejected[str(refused)] += 1

    def _pass_over(self, direct: DirectStream, report: Report) -> None:
        """A sound report has only come before its lane was there, and will be asked for."""
        try:
            report.writes()
        except Refused as refused:
            self._state.refresh([direct.lane])
            direct.pass_over(report.sequence, str(refused))

    def _ordering(self, now: float, stream: Stream, first: int) -> Ordering:
        if stream not in self._relayed:
            if len(self._relayed) >= MAX_STREAMS:
                raise Refused("too_many_streams")
            self._relayed[stream] = Ordering(first)
        self._relayed[stream].heard = now
        self._behind.add(stream)
        return self._relayed[stream]

    def _arrive(self, now: float, report: Report) -> None:
        ordering, counts = self._ordering(now, report.stream, report.sequence), self._wiring.counts
        if ordering.is_repeat(report.sequence):
            counts["dta_duplicates"] += 1
        elif self.held < self._wiring.settings.essential_buffer or report.sequence == ordering.next % 2**32:
            ordering.hold(report)
            self.held += 1
        else:
            # It is asked for again, or counted, like a lost one.
            counts["essential_deferred"] += 1
            ordering.hear_of(report.sequence + 1)

    def _hear_probe(self, now: float, probe: Probe, sender: Peer) -> None:
        stream = probe.stream
        if stream.opcode not in COUNTED_AS:
            return
        direct, early = self.direct.get(stream), self._relayed.get(stream)
        is_list = stream.opcode == DTA_APPEND and stream.target in CLASSES
        is_new = not direct and not (early and early.has_begun)
        if is_list and is_new and (lane := self._state.new_lane(stream.target, probe.oldest)):
            direct = self.direct[stream] = DirectStream(self._wiring, self._state, lane, sender)
            self._forget(stream)
        if direct:
            direct.sender, direct.heard = sender, now
            self._wiring.install(
                f"stream {stream}", [stream_entry(self._wiring, sender.address, stream, direct.lane)]
            )
        elif early or len(self._relayed) < MAX_STREAMS:
            self._count_lost(self._ordering(now, stream, probe.oldest).hear_probe(now, probe))
        else:
            return
        self._probes[stream] = probe, sender

    def _forget(self, stream: Stream) -> None:
        if ordering := self._relayed.pop(stream, None):
            self.held -= len(ordering.held)
        self._behind.discard(stream)

    def _count_lost(self, count: int) -> None:
        self._wiring.counts["dta_lost"] += count
        self._wiring.counts["essential_abandoned"] += count

    def _release(self, now: float, stream: Stream, ordering: Ordering) -> None:
        counts = self._wiring.counts
        # What cannot be sent again does not wait for room, or it would push out the reports of other streams.
        while self._relay.has_room(stream.opcode) or not ordering.probed:
            self._count_lost(ordering.skip())
            if not (released := ordering.release()):
                return
            self.held -= 1
            try:
                self._relay_one(now, ordering, *released)
                counts[COUNTED_AS[released[1].stream.opcode]] += 1
            except Refused as refused:
                self._wiring.rejected[str(refused)] += 1

    def _relay_one(self, now: float, ordering: Ordering, position: int, report: Report) -> None:
        if not self._relay.has_room(report.stream.opcode):
            raise Refused("essential_buffer_full")
        if report.is_increment:
            self._relay.keep(report)
        elif report.stream.opcode == DTA_AGGREGATION:
            self._merger.take(now, report)
        else:
            self._relay.keep(report, partial(ordering.settle, position))
            ordering.keep(position)

    def step(self, now: float, connection: Connection) -> None:
        for stream in list(self._behind):
            ordering = self._relayed[stream]
            ordering.review(now)
            self._release(now, stream, ordering)
            if not ordering.is_behind:
                self._behind.remove(stream)
        for stream, (probe, sender) in self._probes.items():
            if direct := self.direct.get(stream):
                direct.answer(now, probe, connection.is_writing and not connection.is_full(stream.target))
            elif known := self._relayed.get(stream):
                receipt = dta.receipt(
                    stream, known.settled, known.gaps() if self._relay.has_room(stream.opcode) else []
                )
                self._wiring.send(self._wiring.sender.receipt(sender, receipt))
        self._probes.clear()

    def poll(self, now: float) -> None:
        self._find_lost_ends()
        for stream, ordering in list(self._relayed.items()):
            if now - ordering.heard >= FORGET_AFTER and not (ordering.unsettled or ordering.is_behind):
                self._forget(stream)
        for stream, direct in list(self.direct.items()):
            if now - direct.heard >= FORGET_AFTER and direct.lane.settled == direct.lane.passed:
                self._wiring.counts["appends_lost"] += direct.count()
                self._wiring.install(f"stream {stream}", [])
                self._state.free(self.direct.pop(stream).lane)

    def _find_lost_ends(self) -> None:
        """A sender that does not probe cannot show that the CPU port lost its last reports. gaps.p4 has seen them."""
        streams = [stream for stream, ordering in self._relayed.items() if not ordering.probed]
        places = [_place(self._wiring.number, stream) for stream in streams]
        # The origins are read on both sides, since another stream may take the place meanwhile.
        read = [
            self._wiring.switch.read_registers(name, places)
            for name in ("stream_origins", "stream_ends", "stream_origins")
        ]
        for stream, *pipes in zip(streams, *read):
            for before, end, after in zip(*pipes):
                if before == after == stream.reporter << 16 | stream.epoch:
                    self._relayed[stream].hear_of(end)
                    self._behind.add(stream)


def _place(collector: int, stream: Stream) -> int:
    kind = collector << 5 | 1 << 4 | stream.opcode & 0xF
    return zlib.crc32(struct.pack("!HHBB", stream.reporter, stream.epoch, kind, stream.target)) & 0xFFFF

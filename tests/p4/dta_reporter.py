"""Makes DTA reports, and sends essential ones as docs/internals/delivery.md says a reporter does."""

import select
import struct
import time

ESSENTIAL, IMMEDIATE = 0x40, 0x80
KEY_WRITE, APPEND, AGGREGATION = 0x81, 0x82, 0x86


def stream_of(report):
    return bytes([report[0], report[1], report[2] & ESSENTIAL, report[3]]) + report[4:8]


class Reports:
    """Numbers its reports as a reporter does."""

    def __init__(self, reporter=7, epoch=99):
        self.origin, self.next = struct.pack("!HH", reporter, epoch), {}

    def _header(self, opcode, flags, target):
        sequence = self.next.get(stream := (opcode, flags & ESSENTIAL, target), 0)
        self.next[stream] = sequence + 1
        return bytes([opcode, 1, flags, target]) + self.origin + struct.pack("!I", sequence)

    def append(self, body, flags=0, size_class=0):
        body = body.to_bytes(4, "big") if isinstance(body, int) else body
        return self._header(APPEND, flags, size_class) + body.ljust((64 << size_class) - 8, b"\0")

    def key_write(self, body, copies=2, key_len=16, after=0, flags=0, size_class=0):
        header = self._header(KEY_WRITE, flags, size_class) + struct.pack("!BB2xI", copies, key_len, after)
        return header + body.ljust((64 << size_class) - 8, b"\0")

    def increment(self, key, amounts, store=1, copies=2, flags=0):
        return (
            self._header(AGGREGATION, flags, 0)
            + struct.pack("!4B2Q", 1, store, copies, len(key), *amounts)
            + key
        )

    def sketch(self, kind, first, start, number, rest=b"", flags=0):
        return self._header(AGGREGATION, flags, 0) + struct.pack("!BB2xQI", kind, first, start, number) + rest


class Sender:
    """Keeps essential reports, probes, and sends again what a receipt asks for. It works only while it is called."""

    def __init__(self, sock, address, loses=lambda: False):
        self._socket, self._address, self.loses = sock, address, loses
        # By stream: the next number, and the reports that are kept by their numbers.
        self._next, self.kept, self.resent, self._probed = {}, {}, 0, 0

    def _transmit(self, packet):
        if not self.loses():
            self._socket.sendto(packet, self._address)

    def send(self, *reports, pause=0.0):
        for report in reports:
            if report[2] & ESSENTIAL:
                stream, sequence = stream_of(report), int.from_bytes(report[8:12], "big")
                self.kept.setdefault(stream, {})[sequence] = report
                self._next[stream] = sequence + 1
            self._transmit(report)
            self.serve(pause)

    def serve(self, seconds):
        deadline = time.monotonic() + seconds
        while True:
            if time.monotonic() - self._probed >= 0.01:
                self._probe()
            left = deadline - time.monotonic()
            if select.select([self._socket], [], [], min(max(left, 0), 0.01))[0]:
                self._hear(self._socket.recv(2048))
            elif left <= 0:
                return

    def _probe(self):
        self._probed = time.monotonic()
        for stream, kept in self.kept.items():
            if kept:
                numbers = [struct.pack("!I", number) for number in (self._next[stream], next(iter(kept)))]
                self._transmit(b"\x90\x01\0\0" + stream[4:] + numbers[0] + stream[:4] + numbers[1])

    def _hear(self, receipt):
        assert receipt[:4] == b"\x91\x01\0\0"
        if self.loses():
            return
        kept, settled = self.kept[receipt[12:16] + receipt[4:8]], int.from_bytes(receipt[8:12], "big")
        while kept and next(iter(kept)) < settled:
            del kept[next(iter(kept))]
        for first, count in struct.iter_unpack("!II", receipt[16:]):
            for number in filter(kept.__contains__, range(first, first + count)):
                self.resent += 1
                self._transmit(kept[number])

    def serve_until(self, condition, what, patience=120):
        deadline = time.monotonic() + patience
        while not condition():
            assert time.monotonic() < deadline, f"gave up waiting for {what}"
            self.serve(0.005)

    def finish(self):
        self.serve_until(lambda: not any(self.kept.values()), "all essential reports to settle")

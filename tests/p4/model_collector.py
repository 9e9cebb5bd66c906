"""A collector whose memory a test can read, and whose network loses the packets that the test names."""

import json
import socket
import struct
import threading
import zlib

STORE_CELLS, LIST_CELLS = 1 << 14, 1 << 12
# By remote key. The first store crosses a multiple of 2**32.
STORES, LISTS, COUNTERS, BANKS = [0x8000_0001, 2, 3], [4, 5, 6], [7, 8, 9], 10
# In the open store, copies often fall on one slot.
COUNTER_CELLS = [8, 1 << 12, 1 << 12]
# The sequence numbers soon wrap.
FIRST_PSN, FIRST_ENTRY = 2**24 - 100, 2**32 - 51
ACK, NOT_READY, SEQUENCE_ERROR, ACCESS_ERROR = 0x1F, 0x21, 0x60, 0x62
WRITE_WITH_IMMEDIATE, FETCH_ADD = 0x0B, 0x14
QUEUE_PAIR = 0xABCDEF


def base_of(rkey):
    return 0x7F00_FFF8_0000 + (rkey % 256 - 1 << 33)


def _region(rkey, cells):
    return {"address": base_of(rkey), "rkey": rkey, "cells": cells}


class ModelCollector:
    def __init__(self, address):
        self.address = address
        self.is_listening = threading.Event()
        self.is_listening.set()
        # Words of 8 bytes by remote key and offset, and each list's cells in the order in which they were written.
        self.memory, self.entries, self.immediates = {}, [[], [], []], []
        self.requests, self.pairs, self.connections, self.ledger = 0, 0, 0, {}
        # Each is asked about every request that carries something, or every reply.
        self.loses_write, self.loses_reply, self.refuses_write, self.lacks_receive = (lambda *_: False,) * 4
        # How many entries of each list are in the journal, if not all.
        self.journalled = None
        self.receives = 16
        self._run, self._earlier = 1, {}
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.control = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._roce = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._roce.setsockopt(socket.SOL_SOCKET, 33, 16 << 20)  # SO_RCVBUFFORCE
        self._roce.setsockopt(socket.IPPROTO_IP, 10, 2)  # IP_PMTUDISC_DO, for an identification of 0
        self._roce.bind((address, 4791))
        for serve in (self._serve_control, self._serve_roce):
            threading.Thread(target=serve, daemon=True).start()

    def written(self):
        """The memory without its zeros, which one translator may write and the other not."""
        return {place: word for place, word in dict(self.memory).items() if any(word)}

    def numbers(self, size_class=0):
        """The first word of each entry's body. Also checks that the list has no hole, at which a collector waits."""
        entries = list(self.entries[size_class])
        orders = [int.from_bytes(cell[4:8], "big") for cell in entries]
        assert orders == [(FIRST_ENTRY + at) % 2**32 for at in range(len(entries))]
        assert all(cell[:4] == zlib.crc32(cell[4:]).to_bytes(4, "big") for cell in entries)
        return [int.from_bytes(cell[8:12], "big") for cell in entries]

    def hang_up(self):
        self._stream.shutdown(socket.SHUT_RDWR)

    def restart(self):
        """It comes back with only what was in the journal."""
        self._earlier = {"earlier": {"memory": self._run, "tails": self._stored()}}
        self.entries = [entries[:count] for entries, count in zip(self.entries, self.journalled, strict=True)]
        self.journalled, self._run = None, self._run + 1
        self.hang_up()

    def _stored(self, counts=None):
        return [
            (FIRST_ENTRY + count) % 2**32 for count in counts or self.journalled or map(len, self.entries)
        ]

    def _describe(self, hello):
        self._requester, self._has_sent_nak, self._is_broken = hello, False, False
        self._expected = (FIRST_PSN + 500_000 * self.connections) % 2**24
        return {
            "type": "memory",
            "address": self.address,
            "queue_pair": QUEUE_PAIR,
            "first_psn": self._expected,
            "mtu": 1024,
            "stores": [_region(rkey, STORE_CELLS) for rkey in STORES],
            "lists": [_region(rkey, LIST_CELLS) for rkey in LISTS],
            "list_heads": self._stored(list(map(len, self.entries))),
            "receives": self.receives,
            "memory": self._run,
            "aggregates": {
                "counters": list(map(_region, COUNTERS, COUNTER_CELLS)),
                "sketches": _region(BANKS, 2),
                "atomics": 64,
            },
            **self._earlier,
        }

    def _serve_control(self):
        for _ in range(100):
            self.is_listening.wait()
            self._stream, _ = self._listener.accept()
            run = self._run
            try:
                for request in map(json.loads, self._stream.makefile()):
                    if request["type"] == "counts":
                        self.ledger = request["ledger"].get("translator") or {}
                        reply = {"type": "noted", "stored": self._stored()}
                    else:
                        reply, run = self._describe(request), self._run
                        self.connections += 1
                    if run == self._run:
                        self._stream.sendall(json.dumps(reply).encode() + b"\n")
            except OSError:
                pass

    def _reply(self, psn, syndrome, original=b""):
        if self.loses_reply(syndrome):
            return
        to = self._requester["address"]
        opcode = 0x12 if original else 0x11
        bth = struct.pack("!BBHII", opcode, 0, 0xFFFF, self._requester["queue_pair"], psn % 2**24)
        payload = bth + bytes([syndrome, 0, 0, 0]) + original
        masked = struct.pack("!BBHHHBBH", 0x45, 0xFF, 32 + len(payload), 0, 0x4000, 0xFF, 17, 0xFFFF)
        masked += socket.inet_aton(self.address) + socket.inet_aton(to)
        masked += struct.pack("!4H", 4791, 4791, 12 + len(payload), 0xFFFF)
        icrc = zlib.crc32(8 * b"\xff" + masked + payload[:4] + b"\xff" + payload[5:])
        self._roce.sendto(payload + icrc.to_bytes(4, "little"), (to, 4791))

    def _serve_roce(self):
        while packet := self._roce.recv(8192):
            opcode, queue_pair, psn, address, rkey, length = struct.unpack_from("!B3xIIQII", packet)
            ahead = (psn - self._expected) % 2**24
            if (
                queue_pair != QUEUE_PAIR
                or self._is_broken
                or (length or opcode == FETCH_ADD)
                and self.loses_write()
            ):
                continue
            if ahead >= 2**23:
                self._reply(self._expected - 1, ACK)
            elif ahead:
                if not self._has_sent_nak:
                    self._reply(self._expected, SEQUENCE_ERROR)
                self._has_sent_nak = True
            elif opcode == WRITE_WITH_IMMEDIATE and self.lacks_receive():
                self._reply(psn, NOT_READY)
            elif self.refuses_write():
                self._is_broken = True
                self._reply(psn, ACCESS_ERROR)
            else:
                self._expected, self._has_sent_nak = (psn + 1) % 2**24, False
                self._carry_out(opcode, psn, rkey, address - base_of(rkey), length, packet)
                self.requests += 1

    def _carry_out(self, opcode, psn, rkey, offset, length, packet):
        if opcode == FETCH_ADD:
            original = self.memory.get((rkey, offset), bytes(8))
            total = int.from_bytes(original, "big") + int.from_bytes(packet[24:32], "big")
            self.memory[rkey, offset] = (total % 2**64).to_bytes(8, "big")
            return self._reply(psn, ACK, original)
        data = packet[-4 - length : -4]
        assert len(packet) == 32 + length + 4 * (opcode == WRITE_WITH_IMMEDIATE)
        self.memory.update(((rkey, offset + at), data[at : at + 8]) for at in range(0, length, 8))
        if rkey in LISTS:
            cell = 64 << LISTS.index(rkey)
            self.entries[LISTS.index(rkey)] += [data[at : at + cell] for at in range(0, length, cell)]
            self.pairs += length == 2 * cell
        if opcode == WRITE_WITH_IMMEDIATE:
            self.immediates.append((rkey, offset, int.from_bytes(packet[28:32], "big")))
        if psn >> 31:
            self._reply(psn, ACK)

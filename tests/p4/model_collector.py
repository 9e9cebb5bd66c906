"""A collector whose memory a test can read, and whose network loses the packets that the test names."""

import json
import socket
import struct
import threading
import zlib

CELL, STORE_CELLS, LIST_CELLS = 64, 1 << 14, 1 << 12
# The store crosses a multiple of 2**32, and the sequence numbers soon wrap.
STORE, LIST = 0x7F00_FFF8_0000, 0x7F80_0000_0000
FIRST_PSN, FIRST_ENTRY = 2**24 - 100, 2**32 - 50
ACK, SEQUENCE_ERROR = 0x1F, 0x60


class ModelCollector:
    def __init__(self, address):
        self.address = address
        self.is_listening = threading.Event()
        self.is_listening.set()
        self.memory, self.entries, self.immediates = {}, [], []
        self.writes, self.connections, self.ledger = 0, 0, {}
        # Each is asked about every write, or every NAK.
        self.loses_write, self.loses_nak = lambda: False, lambda: False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.control = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._roce = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._roce.setsockopt(socket.SOL_SOCKET, 33, 16 << 20)  # SO_RCVBUFFORCE
        self._roce.setsockopt(socket.IPPROTO_IP, 10, 2)  # IP_PMTUDISC_DO, for an identification of 0
        self._roce.bind((address, 4791))
        for serve in (self._serve_control, self._serve_roce):
            threading.Thread(target=serve, daemon=True).start()

    def hang_up(self):
        self._stream.shutdown(socket.SHUT_RDWR)

    def _describe(self, hello):
        self._requester, self._has_sent_nak = hello, False
        self._expected = (FIRST_PSN + 5000 * self.connections) % 2**24
        return {
            "type": "memory",
            "address": self.address,
            "queue_pair": 0xABCDEF,
            "first_psn": self._expected,
            "mtu": 1024,
            "stores": 3 * [{"address": STORE, "rkey": 0x8000_0001, "cells": STORE_CELLS}],
            "lists": 3 * [{"address": LIST, "rkey": 0x8000_0002, "cells": LIST_CELLS}],
            "list_heads": 3 * [(FIRST_ENTRY + len(self.entries)) % 2**32],
        }

    def _serve_control(self):
        for _ in range(100):
            self.is_listening.wait()
            self._stream, _ = self._listener.accept()
            try:
                for request in map(json.loads, self._stream.makefile()):
                    reply = {"type": "noted"}
                    if request["type"] == "counts":
                        self.ledger = request["ledger"].get("translator") or {}
                    else:
                        reply = self._describe(request)
                        self.connections += 1
                    self._stream.sendall(json.dumps(reply).encode() + b"\n")
            except OSError:
                pass

    def _reply(self, psn, syndrome):
        to = self._requester["address"]
        bth = struct.pack("!BBHII", 0x11, 0, 0xFFFF, self._requester["queue_pair"], psn % 2**24)
        payload = bth + bytes([syndrome, 0, 0, 0])
        masked = struct.pack("!BBHHHBBH", 0x45, 0xFF, 48, 0, 0x4000, 0xFF, 17, 0xFFFF)
        masked += (
            socket.inet_aton(self.address) + socket.inet_aton(to) + struct.pack("!4H", 4791, 4791, 28, 0xFFFF)
        )
        icrc = zlib.crc32(8 * b"\xff" + masked + payload[:4] + b"\xff" + payload[5:])
        self._roce.sendto(payload + icrc.to_bytes(4, "little"), (to, 4791))

    def _serve_roce(self):
        while packet := self._roce.recv(8192):
            opcode, queue_pair, psn, address, rkey, length = struct.unpack_from("!B3xIIQII", packet)
            ahead = (psn - self._expected) % 2**24
            if queue_pair != 0xABCDEF or length and self.loses_write():
                continue
            if ahead >= 2**23:
                self._reply(self._expected - 1, ACK)
            elif ahead:
                if not self._has_sent_nak and not self.loses_nak():
                    self._reply(self._expected, SEQUENCE_ERROR)
                self._has_sent_nak = True
            else:
                self._write(
                    address, rkey, packet[-4 - length : -4], packet[28:32] if opcode == 0x0B else None
                )
                self._expected, self._has_sent_nak = (psn + 1) % 2**24, False
                if psn >> 31:
                    self._reply(psn, ACK)

    def _write(self, address, rkey, data, immediate):
        for at in range(0, len(data), CELL):
            self.memory[rkey, address + at] = data[at : at + CELL]
            if address >= LIST:
                self.entries.append(data[at : at + CELL])
            self.writes += 1
        if immediate:
            self.immediates.append((address, int.from_bytes(immediate)))

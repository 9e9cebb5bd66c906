"""The P4 translator on simple_switch, judged by the software translator and by Scapy."""

import itertools
import random
import socket
import struct
import time
import zlib

import pytest
from bmv2_lab import CPU_PORT, frames, tap
from harness import eventually, settings
from model_collector import CELL, FIRST_ENTRY, LIST, STORE, ModelCollector
from scapy.contrib.roce import BTH
from scapy.layers.l2 import Ether

ESSENTIAL, IMMEDIATE = 0x40, 0x80
ADDRESSES = ["192.0.2.20", "192.0.2.21"]


class Reports:
    """Numbers its reports as a reporter does."""

    def __init__(self, reporter=7):
        self.reporter, self.next = reporter, {}

    def _header(self, opcode, flags):
        sequence = self.next.get(stream := (opcode, flags & ESSENTIAL), 0)
        self.next[stream] = sequence + 1
        return struct.pack("!BBBBHHI", opcode, 1, flags, 0, self.reporter, 99, sequence)

    def append(self, body, flags=0):
        return self._header(0x82, flags) + body.ljust(56, b"\0")

    def key_write(self, body, copies=2, key_len=16, after=0, flags=0):
        return (
            self._header(0x81, flags) + struct.pack("!BB2xI", copies, key_len, after) + body.ljust(56, b"\0")
        )


class Bench:
    """A reporter's host on port 1, and a model collector on each of ports 2 and 3."""

    def __init__(self, lab, **translator):
        self.host = lab.host("t-1", "02:00:00:00:00:01", "192.0.2.1/24")
        self.sender = self.host.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.collectors, sections = [], []
        for number, address in enumerate(ADDRESSES):
            mac, own = f"02:00:00:00:02:0{number}", f"192.0.2.1{number}"
            lab.attach(f"t-{number + 2}", mac, f"{own} peer {address}")
            self.collectors.append(ModelCollector(own))
            control = self.collectors[-1].control
            sections.append(
                {"control": control, "translator_address": address, "port": number + 2, "mac": mac}
            )
        self.collector = self.collectors[0]
        self.neighbour = lab.host("t-4", "02:00:00:00:00:04", "192.0.2.200/24")
        lab.cable(f"t-{CPU_PORT}", "cpu")
        self.switch = lab.switch("t", "translator", [1, 2, 3, 4, CPU_PORT])
        translator |= {"mac": "02:00:00:00:01:00", "cpu_port": CPU_PORT, "cpu_interface": "cpu"}
        self.config = {
            "translator": translator | {"allowed_senders": ["192.0.2.0/28"]},
            "ports": [{"number": 1, "hosts": ["02:00:00:00:00:01"]}, *({"number": n} for n in (2, 3, 4))],
            "collectors": sections,
        }
        self.configure()

    def configure(self):
        self.switch.configure(**self.config).wait_for("writing to the collector", times=2)

    def send(self, *reports, to=0, pause=0.0):
        for report in reports:
            self.sender.sendto(report, (ADDRESSES[to], 40040))
            time.sleep(pause)

    def settled_ledger(self, received, of=0):
        def settled():
            ledger = self.collectors[of].ledger
            return ledger.get("dta_received") == received and ledger["appends_pending"] == 0 and ledger

        return eventually(settled, f"a ledger of {received} reports")

    def numbers_appended(self):
        """Also checks that the list has no hole, at which a collector would wait."""
        entries = self.collector.entries
        orders = [int.from_bytes(cell[4:8]) for cell in entries]
        assert orders == [(FIRST_ENTRY + at) % 2**32 for at in range(len(entries))]
        assert all(cell[:4] == zlib.crc32(cell[4:]).to_bytes(4) for cell in entries)
        return [int.from_bytes(cell[8:12]) for cell in entries]


def losing(*places):
    counter = itertools.count()
    return lambda: next(counter) in places


def mixed_reports(count):
    """Each with the number of cells that it writes. Keys come again, and the list wraps."""
    rng = random.Random(6)
    reporters, keys = [Reports(number) for number in (1, 2, 300)], [rng.randbytes(20) for _ in range(3000)]
    for _ in range(count):
        reporter, flags = rng.choice(reporters), IMMEDIATE * (rng.random() < 0.05)
        if rng.random() < 0.5:
            yield reporter.append(rng.randbytes(56), flags | ESSENTIAL * (rng.random() < 0.05)), 1
        else:
            copies, key_len = rng.randint(1, 4), rng.choice([4, 8, 12, 16, 20])
            body = rng.choice(keys)[:key_len] + rng.randbytes(56 - key_len)
            yield reporter.key_write(body, copies, key_len, rng.getrandbits(32), flags), copies


def feed(send, collector, reports):
    """A few at a time, as bmv2's packet capture holds about 30."""
    writes = 0
    for at in range(0, len(reports), 20):
        for report, cells in reports[at : at + 20]:
            send(report)
            writes += cells
        eventually(lambda: collector.writes == writes, f"{writes} writes")  # noqa: B023
    return writes


def test_mixed_reports_leave_the_same_memory_as_the_software_translator_and_valid_icrcs(lab, start):
    reports = list(mixed_reports(10_000))
    reference = ModelCollector("127.0.0.1")
    translator = start("translator", *settings({"control.collector": reference.control}))
    translator.wait_for("INFO connected")
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        feed(lambda report: sender.sendto(report, ("127.0.0.1", 40040)), reference, reports)

    bench = Bench(lab)
    wire = tap("to-t-2")
    writes = feed(bench.send, bench.collector, reports)
    assert len(reference.memory) > 10_000
    assert bench.collector.memory == reference.memory
    assert bench.collector.entries == reference.entries

    ledger, appends = bench.settled_ledger(10_000), len(reference.entries)
    assert (ledger["key_writes"], ledger["appends_written"]) == (10_000 - appends, appends)
    assert (ledger["rdma_sent"], ledger["rdma_lost"], ledger["dta_lost"], ledger["rejected"]) == (
        writes,
        0,
        0,
        {},
    )
    immediates = bench.collector.immediates
    assert len(immediates) == sum(report[2] >> 7 for report, _ in reports)
    assert all(value == (2**32 - 1 if at >= LIST else (at - STORE) // CELL) for at, value in immediates)

    requests = [frame for frame in frames(wire) if frame[36:38] == b"\x12\xb7" and frame[42] != 0x11]
    assert sum(len(frame) > 100 for frame in requests) == writes
    for frame in requests:
        unsigned = Ether(frame)
        unsigned[BTH].icrc = None
        assert bytes(unsigned) == frame
    print(f"{writes} writes, {len(reference.memory)} cells, {len(requests)} ICRCs")


@pytest.mark.parametrize("loss", ["a write", "a write and its NAK", "the last write"])
def test_a_loss_leads_to_resynchronisation_and_is_counted(lab, loss):
    bench, reports = Bench(lab), Reports()
    bench.collector.loses_write = losing(29 if loss == "the last write" else 10)
    bench.collector.loses_nak = lambda: loss == "a write and its NAK"
    for number in range(10):
        bench.send(reports.key_write(b"key"), reports.append(number.to_bytes(4)))
    ledger = bench.settled_ledger(20)
    assert ledger["resynchronisations"] == 1
    assert ledger["rdma_lost"] == ledger["rdma_sent"] - bench.collector.writes > 0

    time.sleep(0.5)
    bench.send(*(reports.append(number.to_bytes(4)) for number in range(100, 110)))
    ledger, numbers = bench.settled_ledger(30), bench.numbers_appended()
    assert numbers[-10:] == list(range(100, 110))
    assert (ledger["appends_written"], ledger["appends_lost"]) == (
        len(numbers),
        ledger["appends"] - len(numbers),
    )
    assert bench.collector.connections == 1


def test_in_the_grace_period_essential_reports_wait_and_others_are_counted(lab):
    bench, reports = Bench(lab, grace="1s"), Reports()
    bench.collector.loses_write = losing(0)
    bench.send(reports.append((1).to_bytes(4), ESSENTIAL), reports.append((2).to_bytes(4)))
    time.sleep(0.3)
    bench.send(reports.append((3).to_bytes(4)), reports.append((4).to_bytes(4), ESSENTIAL | IMMEDIATE))
    bench.send(reports.key_write(b"plain"), reports.key_write(b"essential", 3, 8, 5, ESSENTIAL))
    time.sleep(0.2)
    assert bench.collector.writes == 0

    ledger = bench.settled_ledger(6)
    assert bench.numbers_appended() == [1, 4]
    slots = [cell[4:17] for (_, address), cell in bench.collector.memory.items() if address < LIST]
    assert slots == 3 * [b"\0\0\0\x05essential"]
    assert len(bench.collector.immediates) == 1
    assert (ledger["rejected"], ledger["appends_lost"], ledger["key_writes"]) == (
        {"resynchronising": 2},
        1,
        1,
    )


def test_essential_reports_arrive_once_through_steady_loss(lab):
    bench, reports, rng = Bench(lab), Reports(), random.Random(1)
    bench.collector.loses_write = lambda: rng.random() < 0.02
    bench.send(*(reports.append(number.to_bytes(4), ESSENTIAL) for number in range(500)), pause=0.004)
    ledger = bench.settled_ledger(500)
    assert sorted(bench.numbers_appended()) == list(range(500))
    assert (ledger["appends_written"], ledger["appends_lost"]) == (500, 0)
    assert ledger["resynchronisations"] >= 5


def test_a_bounded_buffer_keeps_essential_reports_while_the_collector_is_away(lab):
    bench, reports = Bench(lab, essential_buffer=3), Reports()
    bench.collector.is_listening.clear()
    bench.collector.hang_up()
    bench.switch.wait_for("not connected")
    time.sleep(0.5)
    bench.send(reports.append(b""), *(reports.append(number.to_bytes(4), ESSENTIAL) for number in range(5)))
    bench.send(Reports().append(b"other"), to=1)
    assert bench.settled_ledger(1, of=1)["appends_written"] == 1
    bench.collector.is_listening.set()
    assert bench.settled_ledger(6)["rejected"] == {"no_collector": 1, "essential_buffer_full": 2}
    assert bench.numbers_appended() == [0, 1, 2]


def test_a_restarted_control_plane_goes_on_where_the_list_ends(lab):
    bench, reports = Bench(lab), Reports()
    bench.send(reports.append((1).to_bytes(4)))
    bench.settled_ledger(1)
    bench.switch.stop_control_plane()
    bench.configure()
    bench.send(reports.append((2).to_bytes(4)), reports.key_write(b"key", copies=4))
    assert bench.settled_ledger(2)["rdma_sent"] == 5
    assert (bench.numbers_appended(), bench.collector.writes) == ([1, 2], 6)


def test_each_fault_is_refused_by_name_and_gaps_are_counted(lab):
    bench, reports = Bench(lab), Reports()
    good = Reports(8).key_write(b"key")

    def altered(at, byte):
        return good[:at] + bytes([byte]) + good[at + 1 :]

    faults = {
        "truncated": [b"", good[:11]],
        "unknown_opcode": [altered(0, 1), altered(0, 0x83)],
        "unknown_version": [altered(1, 2)],
        "unknown_target": [altered(3, 1), altered(3, 1) + bytes(64)],
        "bad_length": [good[:12], good[:-4], good[:-8], good + b"\0", altered(0, 0x82)],
        "bad_copies": [altered(12, copies) for copies in (0, 5, 6, 7, 8, 255)],
        "bad_key": [altered(13, length) for length in (0, 1, 6, 17, 24, 28, 32, 56)],
    }
    bench.send(*itertools.chain(*faults.values()), pause=0.01)
    bench.neighbour.socket(socket.AF_INET, socket.SOCK_DGRAM).sendto(good, (ADDRESSES[0], 40040))
    numbered = [reports.append(b"") for _ in range(10)]
    bench.send(*numbered[:2], *numbered[5:])
    expected = {cause: len(examples) for cause, examples in faults.items()} | {"sender_not_allowed": 1}
    ledger = bench.settled_ledger(sum(expected.values()) + 7)
    assert (ledger["rejected"], ledger["dta_lost"], bench.collector.writes) == (expected, 3, 7)


def test_ordinary_traffic_is_forwarded_even_on_the_ports_of_dta_and_roce(lab):
    bench = Bench(lab)
    for port, payload in itertools.product((9, 4791, 40040), (b"", b"\x11" * 20, Reports().append(b"x"))):
        with bench.neighbour.socket(socket.AF_INET, socket.SOCK_DGRAM) as echo:
            echo.bind(("192.0.2.200", port))
            bench.sender.sendto(payload, ("192.0.2.200", port))
            echo.sendto(*echo.recvfrom(2000))
            assert bench.sender.recv(2000) == payload
    assert bench.collector.writes == 0

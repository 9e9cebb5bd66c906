"""What the P4 translator refuses, counts and leaves alone."""

import itertools
import socket
import struct

import pytest
from bmv2_lab import frames, tap
from dta_reporter import ESSENTIAL, IMMEDIATE, Reports
from harness import eventually
from hopscope_switch.translator.constants import BMV2_LOOP_PORT
from hopscope_switch.translator.packets import Sender
from translator_bench import ADDRESSES, Bench, losing


def altered(report, at, byte):
    return report[:at] + bytes([byte]) + report[at + 1 :]


@pytest.mark.parametrize("flags", [0, ESSENTIAL])
def test_each_fault_is_refused_by_name_in_the_data_plane_and_on_the_cpu(lab, flags):
    bench, origins = Bench(lab), map(Reports, itertools.count())

    def write(**options):
        return next(origins).key_write(b"key", flags=flags, **options)

    def increment(key=b"key1", **options):
        return next(origins).increment(key, [1, 1], flags=flags, **options)

    def sketch(*fields):
        return next(origins).sketch(*fields, flags=flags)

    faults = {
        "truncated": [b"", write()[:11], sketch(3, 0, 0, 0), increment()[:-4][:20]],
        "unknown_opcode": [*(altered(write(), 0, opcode) for opcode in (1, 0x83, 0x85)), sketch(9, 0, 0, 0)],
        "unknown_version": [altered(write(), 1, 2), altered(increment(), 1, 2)],
        "unknown_target": [altered(write(), 3, 3), increment(store=3)],
        "bad_length": [
            write()[:12],
            write()[:-4],
            write() + b"\0",
            altered(write(), 0, 0x82),
            altered(write(), 3, 1),
        ],
        "bad_copies": [*(write(copies=copies) for copies in (0, 5, 6, 7, 8, 255)), increment(copies=5)],
        "bad_key": [
            *(write(key_len=length) for length in (0, 1, 6, 17, 48, 56)),
            *(increment(bytes(48)), increment(b"key"), increment(store=2), increment() + bytes(4)),
        ],
        "epoch_closed": [sketch(4, 0, 0, 0)],
        "epoch_mismatch": [sketch(2, 1, 0, 0, struct.pack("!QQ", 10**9, 0))],
    }
    bench.send(*itertools.chain(*faults.values()), pause=0.01)
    bench.neighbour.socket(socket.AF_INET, socket.SOCK_DGRAM).sendto(write(), (ADDRESSES[0], 40040))
    expected = {cause: len(examples) for cause, examples in faults.items()} | {"sender_not_allowed": 1}
    assert bench.settled_ledger(sum(expected.values()))["rejected"] == expected
    assert bench.collector.requests == 0


def test_gaps_are_counted_for_each_stream_and_late_reports_are_none(lab):
    bench = Bench(lab)
    streams = [
        [reports.append(b"", 0, size_class) for _ in range(10)]
        for reports, size_class in (
            (Reports(0, 1), 0),
            (Reports(0, 2), 0),
            (Reports(0, 2), 1),
            (Reports(60_000), 0),
        )
    ]
    bench.send(*(stream[at] for at in (0, 2, 1, 3, 7, 8, 9) for stream in streams), pause=0.002)
    assert bench.settled_ledger(40)["dta_lost"] == 12


def test_a_full_queue_is_counted_and_loses_no_essential_report(lab):
    bench, reports = Bench(lab), Reports()
    bench.sender.send(reports.append(0, ESSENTIAL, 1))
    bench.sender.finish()
    bench.switch.command(f"set_queue_rate 20 {BMV2_LOOP_PORT}\nset_queue_depth 4 {BMV2_LOOP_PORT}")
    for number in range(1, 21):
        bench.sender.send(reports.append(number), reports.append(number, ESSENTIAL, 1), pause=0.002)
    bench.switch.command(f"set_queue_rate 100000 {BMV2_LOOP_PORT}\nset_queue_depth 4096 {BMV2_LOOP_PORT}")
    bench.sender.finish()
    ledger = bench.settled_ledger(41)
    assert ledger["rejected"] == {"switch_queue_full": 20 - len(bench.collector.numbers())}
    assert bench.collector.numbers(1) == list(range(21)) and ledger["rdma_lost"] == 0


def test_a_collector_without_receives_gets_no_immediate_data(lab):
    bench, reports = Bench(lab), Reports()
    bench.collector.receives = 0
    bench.collector.hang_up()
    bench.switch.wait_for("writing to the collector", times=2)
    bench.send(reports.append(1, IMMEDIATE), reports.key_write(b"key", flags=IMMEDIATE))
    bench.settled_ledger(2)
    assert (bench.collector.requests, bench.collector.immediates) == (3, [])


def test_work_is_taken_only_from_the_loop_and_the_cpu(lab):
    bench, wire = Bench(lab), tap("to-t-2")
    label = Sender(0, 0x0200_0000_0100, 0, 0).bank_write(5, 0, 0, bytes(56))
    bench.host.tap().send(label)
    bench.host.tap().send(altered(label, 16, 1))
    bench.send(Reports().append(1))
    bench.settled_ledger(1)
    assert bench.collector.requests == 1 and not any(frame[12:14] == label[12:14] for frame in frames(wire))


def test_ordinary_traffic_is_forwarded_even_on_the_ports_of_dta_and_roce(lab):
    bench, reports = Bench(lab), Reports()
    payloads = [b"", b"\x11" * 20, reports.increment(bytes(range(44)), [1, 2])]
    for size_class in range(3):
        payloads += [
            reports.append(b"x", 0, size_class),
            reports.key_write(bytes(range(56)), size_class=size_class),
        ]
    for port, payload in itertools.product((9, 4791, 40040), payloads):
        with bench.neighbour.socket(socket.AF_INET, socket.SOCK_DGRAM) as echo:
            echo.bind(("192.0.2.200", port))
            bench.socket.sendto(payload, ("192.0.2.200", port))
            echo.sendto(*echo.recvfrom(2000))
            assert bench.socket.recv(2000) == payload
    assert bench.collector.requests == 0


def test_a_nak_is_taken_only_from_the_collectors_port(lab):
    bench, wire = Bench(lab), tap("t-2")
    bench.collector.loses_write = losing(0)
    bench.send(Reports().key_write(b"key"))
    eventually(lambda: bench.collector.ledger.get("resynchronisations") == 1, "the NAK")
    (nak,) = (frame for frame in frames(wire) if frame[42:43] == b"\x11" and frame[54] == 0x60)
    bench.host.tap().send(nak)
    bench.send(Reports(8).append(1))
    assert bench.settled_ledger(2)["resynchronisations"] == 1 and bench.collector.numbers() == [1]

"""What the P4 translator writes, judged by the software translator and by Scapy."""

import random
import select
import socket
import struct
import time
from collections import Counter
from types import SimpleNamespace

import pytest
from bmv2_lab import frames, tap
from dta_reporter import AGGREGATION, APPEND, ESSENTIAL, IMMEDIATE, KEY_WRITE, Reports, Sender
from harness import eventually, run_json, settings
from model_collector import BANKS, COUNTERS, FETCH_ADD, LISTS, STORES, ModelCollector
from packets import Flow, Hop, drop_report, report, send
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether
from translator_bench import ADDRESSES, Bench

PATIENT = {"sketch_deadline": "1h"}


def synthetic_reports(count):
    """Of every size, key length and number of copies. Keys come again, and the lists wrap."""
    rng = random.Random(6)
    reporters, keys = [Reports(number) for number in (1, 2, 40_000)], [rng.randbytes(44) for _ in range(300)]
    for _ in range(count):
        reporter, flags, kind = rng.choice(reporters), IMMEDIATE * (rng.random() < 0.1), rng.random()
        size_class, copies, key = (
            rng.randrange(3),
            rng.randint(1, 4),
            rng.choice(keys)[: 4 * rng.randint(1, 11)],
        )
        body = rng.randbytes((64 << size_class) - 8)
        if kind < 0.45:
            yield reporter.append(body, flags, size_class)
        elif kind < 0.8:
            yield reporter.key_write(
                key + body[len(key) :], copies, len(key), rng.getrandbits(32), flags, size_class
            )
        else:
            # So few ports that none shares a slot, whose key would then depend on the order.
            key = keys[rng.randrange(5)][:8] if size_class == 2 else key
            yield reporter.increment(
                key, [rng.getrandbits(rng.choice([0, 9, 64])) for _ in "ab"], size_class, copies
            )


def software_reporters_output(roles, count):
    """With the default delivery, from IPv4 and IPv6 flows on paths of up to 14 hops that change, congest and drop."""
    rng, taken = random.Random(7), []
    roles.collector()
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as listener:
        listener.setsockopt(socket.SOL_SOCKET, 33, 64 << 20)  # SO_RCVBUFFORCE
        listener.bind((roles.translator_host, 40040))
        traffic = {"traffic.enabled": "true", "traffic.count_flows": "true", "traffic.epoch": "10s"}
        reporter = roles.reporter(*settings(traffic))

        def take():
            while select.select([listener], [], [], 0.02)[0]:
                if (packet := listener.recv(2048))[0] != 0x90:
                    return taken.append(packet)
            return None

        def has_an_end():
            for _ in range(20_000):
                take()
                if taken[-1][0] == AGGREGATION and taken[-1][12] == 4:
                    return True
            return False

        for batch in range(count // 200):
            reports = []
            for _ in range(50):
                ends = rng.choice([("10.0.0.1", "10.0.9.9"), ("2001:db8::1", "2001:db8::9")])
                flow = Flow(*ends, src_port=rng.randrange(1500))
                hops = [
                    Hop(
                        rng.randrange(20), latency=rng.randrange(10**6), occupancy=rng.choice([5, 5, 5, 4000])
                    )
                    for _ in range(rng.choice([1, 2, 3, 5, 8, 14]))
                ]
                is_drop = rng.random() < 0.1
                reports.append(drop_report(flow, 3, 1, 0, 71) if is_drop else report(flow, hops, clock=batch))
            send(reporter.address_of("reports"), *reports)
            time.sleep(0.01)
        eventually(has_an_end, "an epoch's sketch")
        reporter.stop()
    return taken


def feed(sender, collector, reports):
    """A few at a time, as bmv2's packet capture holds few, and only an essential report is sent again."""
    for at in range(0, len(reports), 10):
        seen, part = collector.requests, reports[at : at + 10]
        sender.send(*part)
        least = sum(report[12] for report in part if report[0] == KEY_WRITE)
        least += sum(
            2 * report[14] for report in part if report[0] == AGGREGATION and not report[2] & ESSENTIAL
        )
        sender.serve_until(lambda: collector.requests >= seen + least, "the writes")  # noqa: B023
        sender.serve(0.003)
    sender.finish()


def through_both(lab, start, reports, batch):
    reference = ModelCollector("127.0.0.1")
    flags = {
        "control.collector": reference.control,
        "translator.sketch_deadline": "1h",
        "translator.counter_age": "1ms",
    }
    start("translator", *settings(flags)).wait_for("INFO connected")
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        sender = Sender(sock, ("127.0.0.1", 40040))
        for at in range(0, len(reports), 20):
            sender.send(*reports[at : at + 20])
            sender.serve(0.001)
        sender.finish()

    bench = Bench(lab, batch=batch, dscp=26, **PATIENT)
    wire = tap("to-t-2")
    feed(bench.sender, bench.collector, reports)
    bench.settled_ledger(len(reports))
    epochs = sum(report[0] == AGGREGATION and report[12] == 4 for report in reports)
    for collector in (reference, bench.collector):
        eventually(lambda: collector.ledger.get("epochs_merged", 0) == epochs, "the sketches")  # noqa: B023
    ledger = bench.settled_ledger(len(reports))
    eventually(
        lambda: reference.ledger["counters_cached"] == reference.ledger["appends_pending"] == 0,
        "the reference",
    )

    assert bench.collector.entries == reference.entries
    assert bench.collector.written() == reference.written()
    for count in (
        "dta_received",
        "key_writes",
        "appends",
        "appends_written",
        "aggregations",
        "dta_lost",
        "rejected",
    ):
        assert ledger[count] == reference.ledger[count]
    assert (ledger["rdma_sent"], ledger["rdma_lost"], ledger["rejected"]) == (bench.collector.requests, 0, {})
    assert (bench.collector.pairs > 100) if batch else (bench.collector.pairs == 0)

    requests = [
        frame for frame in frames(wire) if frame[36:38] == b"\x12\xb7" and frame[42] not in (0x11, 0x12)
    ]
    assert len(requests) >= ledger["rdma_sent"]
    assert sum(frame[42] == FETCH_ADD for frame in requests) == ledger["fetch_adds"] > 0
    for frame in requests:
        unsigned = Ether(frame)
        assert (unsigned[IP].tos, unsigned[BTH].migreq, unsigned[IP].len) == (26 << 2, 1, len(frame) - 14)
        unsigned[BTH].icrc = unsigned[IP].chksum = None
        assert bytes(unsigned) == frame
    print(f"{len(reports)} reports, {len(requests)} ICRCs, {bench.collector.pairs} pairs")
    return bench.collector


@pytest.mark.parametrize("batch", [False, True])
def test_reports_of_every_size_and_key_leave_the_same_memory_as_the_software_translator(lab, start, batch):
    reports = list(synthetic_reports(2000))
    collector = through_both(lab, start, reports, batch)
    assert len(collector.immediates) == sum(report[2] >> 7 for report in reports)
    for rkey, offset, value in collector.immediates:
        size_class = STORES.index(rkey) if rkey in STORES else None
        assert value == (2**32 - 1 if rkey in LISTS else size_class << 30 | offset >> 6 + size_class)


def test_the_software_reporters_output_leaves_the_same_memory_as_the_software_translator(lab, start, roles):
    reports = software_reporters_output(roles, 3000)
    kinds = Counter((report[0], report[12] if report[0] == AGGREGATION else report[3]) for report in reports)
    print(kinds)
    assert len(reports) >= 10_000
    assert kinds.keys() >= {(KEY_WRITE, 0), (KEY_WRITE, 1), (KEY_WRITE, 2), (APPEND, 1), (APPEND, 2)}
    assert any(report[0] == KEY_WRITE and report[13] == 40 for report in reports)
    collector = through_both(lab, start, reports, batch=True)
    assert {rkey for rkey, _ in collector.written()} >= {*STORES, *LISTS[1:], *COUNTERS[1:], BANKS}


def test_two_reporters_sketches_are_summed_and_compared_as_the_software_translator_does(lab, start):
    rng, reports, second = random.Random(8), [], 10**9
    reporters = [(Reports(1), 0), (Reports(2), ESSENTIAL)]
    for reporter, flags in reporters:
        reports.append(
            reporter.sketch(2, 1, 5 * second, 9, struct.pack("!QQ", 10 * second, 3 * second), flags)
        )
    for reporter, flags in reporters:
        columns = sorted(rng.sample(range(9), 7))
        reports += [
            reporter.sketch(3, [0, 1, 48][at % 3], 5 * second, at, rng.randbytes(240), flags)
            for at in columns
        ]
        reports.append(reporter.sketch(4, 0, 5 * second, 7, flags=flags))
    bench, reference = Bench(lab, **PATIENT), ModelCollector("127.0.0.1")
    start("translator", *settings({"control.collector": reference.control})).wait_for("INFO connected")
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        for sender, collector in (
            (Sender(sock, ("127.0.0.1", 40040)), reference),
            (bench.sender, bench.collector),
        ):
            sender.send(*reports, pause=0.01)
            sender.serve_until(lambda: (BANKS, 0) in collector.memory, "the label")  # noqa: B023
    assert len(reference.written()) > 200
    assert bench.collector.written() == reference.written()


def test_the_real_roles_work_through_the_switch_with_their_defaults(lab, roles):
    class WithRealCollector(Bench):
        def start_collector(self, address):
            roles.flags = settings({"collector.roce_address": address, "http.listen": "127.0.0.1:0"})
            self.process = roles.collector("--set", "traffic.epoch=2s")
            return SimpleNamespace(control="127.0.0.1:7471")

    bench = WithRealCollector(lab, batch=True)
    # The reporter is on the collector's host, behind port 2.
    flags = {"reporter.translator": f"{ADDRESSES[0]}:40040", "traffic.enabled": "true", "traffic.epoch": "2s"}
    reporter, collector = roles.reporter(*settings(flags)), bench.process
    for port in range(200):
        ends = ("10.0.0.1", "10.0.9.9") if port % 2 else ("2001:db8::1", "2001:db8::9")
        send(
            reporter.address_of("reports"),
            report(Flow(*ends, src_port=port), [Hop(n) for n in range(1 + port % 12)]),
        )
        time.sleep(0.01)

    def settled():
        ledger = collector.get("/api/v1/ledger")
        return ledger["collector"]["flows"] == 200 and ledger["collector"]["epochs_read"] and ledger

    ledger = eventually(settled, "the flows and a sketch")
    assert ledger["balanced"] and not ledger["responder"]["rejected"]
    flows = collector.get("/api/v1/flows", limit=1000)["items"]
    assert sorted(len(flow["path"]) for flow in flows) == sorted(1 + port % 12 for port in range(200))
    eventually(
        lambda: (
            sum(row["packets"] for row in run_json("stats", "--by", "pair", "--url", collector.url)) == 200
        ),
        "statistics",
    )

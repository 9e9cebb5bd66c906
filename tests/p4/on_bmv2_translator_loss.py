"""How the P4 translator recovers: each row of the table in docs/guides/p4-translator.md."""

import random
import struct
import threading
import time

import pytest
from dta_reporter import ESSENTIAL, IMMEDIATE, Reports
from harness import eventually
from model_collector import ACK, COUNTERS, FIRST_PSN, LIST_CELLS, NOT_READY, STORES
from translator_bench import Bench, losing

both_builds = pytest.mark.parametrize("batch", [False, True])


def counted(collector):
    """The sum of the first amounts of the flows' counters."""
    words = collector.written().items()
    return sum(
        int.from_bytes(word, "big") for (rkey, at), word in words if rkey == COUNTERS[1] and at % 16 == 0
    )


@pytest.mark.parametrize("seed", range(20))
def test_with_loss_on_both_legs_and_the_cpu_port_each_essential_report_arrives_once_or_is_counted(lab, seed):
    bench, count = Bench(lab, batch=seed % 2 == 1), 150
    collector, sender = bench.collector, bench.sender
    software, switch, rng = Reports(1), Reports(2), random.Random(seed)
    # The first of a stream that is never probed shows where it begins, and the last where it ends.
    bench.send(switch.append(0, ESSENTIAL))
    eventually(lambda: collector.entries[0], "the first report")

    def lossy(share):
        own = random.Random(rng.random())
        return lambda *_: own.random() < share

    sender.loses, bench.cpu_cable.loses, switch_loses = lossy(0.03), lossy(0.03), lossy(0.03)
    collector.loses_write, collector.loses_reply = lossy(0.01), lossy(0.1)
    for number in range(1, count + 1):
        flags = ESSENTIAL | IMMEDIATE * (rng.random() < 0.1)
        sender.send(software.append(number, flags, 1), software.append(number, flags, 2), pause=0.002)
        if number % 3 == 0:
            sender.send(software.increment(rng.randbytes(16), [1, 5], copies=1, flags=ESSENTIAL))
        report = switch.append(number, flags)
        if number == count or not switch_loses():
            bench.send(report)
    sender.finish()
    ledger = bench.settled_ledger(3 * count + count // 3 + 1)

    assert collector.numbers(1) == collector.numbers(2) == list(range(1, count + 1))
    assert counted(collector) == count // 3
    from_switch = collector.numbers(0)
    assert from_switch == sorted(set(from_switch)) and len(from_switch) + ledger["dta_lost"] == count + 1
    assert (ledger["appends_written"], ledger["appends_lost"]) == (2 * count + len(from_switch), 0)
    assert ledger["rejected"] == {} and collector.connections == 1
    assert sender.resent and bench.cpu_cable.lost and ledger["dta_lost"] and ledger["resynchronisations"]


@both_builds
@pytest.mark.parametrize(
    "loss", ["a write", "a write and its NAK", "the last write", "a write and the CPU's NAK"]
)
def test_a_loss_leads_to_resynchronisation_and_is_counted(lab, loss, batch):
    bench, reports = Bench(lab, batch=batch), Reports()
    bench.collector.loses_write = losing(29 if loss == "the last write" else 10)
    bench.collector.loses_reply = lambda syndrome: syndrome != ACK and loss == "a write and its NAK"
    bench.cpu_cable.loses = lambda frame: frame[14] == 6 and loss == "a write and the CPU's NAK"
    for number in range(10):
        bench.send(reports.key_write(b"key"), reports.append(number, IMMEDIATE))
    ledger = bench.settled_ledger(20)
    assert ledger["resynchronisations"] == 1
    assert ledger["rdma_lost"] == ledger["rdma_sent"] - bench.collector.requests > 0

    bench.send(*(reports.append(number) for number in range(100, 111)))
    ledger, numbers = bench.settled_ledger(31), bench.collector.numbers()
    assert numbers[-11:] == list(range(100, 111)) and numbers == sorted(set(numbers))
    assert ledger["appends_written"] == len(numbers) and ledger["appends_lost"] > 0
    assert bench.collector.connections == 1


def test_a_write_that_finds_no_receive_is_taken_back_once_though_two_naks_name_it(lab):
    bench, reports, is_drained = Bench(lab), Reports(), threading.Event()
    collector = bench.collector
    collector.lacks_receive = losing(0)
    # The second write is under way before the first NAK, and the collector comes to it long after.
    collector.loses_reply = lambda syndrome: syndrome == NOT_READY and time.sleep(0.1)
    is_second = losing(1)
    collector.loses_write = lambda: is_second() and not is_drained.wait(10)
    bench.send(reports.append(0, IMMEDIATE), reports.append(1))
    time.sleep(0.3)
    bench.send(reports.key_write(b"key"), pause=0.1)
    is_drained.set()
    eventually(lambda: collector.ledger.get("appends_lost") == 2, "the loss to be counted")
    time.sleep(0.3)
    bench.send(*(reports.append(number) for number in range(2, 6)))
    eventually(lambda: collector.entries[0], "an entry")
    collector.numbers()
    assert bench.settled_ledger(7)["appends_written"] == 4 and collector.numbers() == [2, 3, 4, 5]


def test_a_lost_nak_is_made_up_for_even_after_millions_of_writes(lab):
    bench, reports = Bench(lab), Reports()
    bench.collector.loses_reply = lambda syndrome: syndrome != ACK
    bench.switch.command(f"register_write last_psns 0 {FIRST_PSN - 1 + 3_000_000}")
    bench.send(reports.append(0))
    assert bench.settled_ledger(1)["rdma_lost"] == 3_000_001 and bench.collector.connections == 1


def test_a_queue_pair_is_given_up_before_its_psns_come_round(lab):
    bench = Bench(lab)
    bench.collector.loses_reply = lambda _: bench.collector.connections == 1
    bench.switch.command(f"register_write last_psns 0 {FIRST_PSN + 5_000_000}")
    bench.switch.wait_for("millions of writes are unconfirmed")
    bench.switch.wait_for("writing to the collector", times=2)


def test_in_the_grace_period_essential_reports_wait_and_others_are_counted(lab):
    bench, reports = Bench(lab, grace="1s"), Reports()
    bench.send(reports.append(0, ESSENTIAL))
    bench.settled_ledger(1)
    bench.collector.loses_write = losing(0)
    bench.send(reports.append(1, ESSENTIAL), pause=0.1)
    bench.send(reports.append(2), pause=0.1)
    bench.send(reports.append(3), reports.append(4, ESSENTIAL | IMMEDIATE))
    bench.send(reports.key_write(b"plain"), reports.key_write(b"essential", 3, 8, 5, ESSENTIAL))
    time.sleep(0.4)
    assert bench.collector.requests == 1

    ledger = bench.settled_ledger(7)
    assert bench.collector.numbers() == [0, 1, 4]
    keys = [word for (rkey, at), word in bench.collector.memory.items() if rkey == STORES[0] and at % 64 == 8]
    assert keys == 3 * [b"essentia"] and len(bench.collector.immediates) == 1
    assert (ledger["rejected"], ledger["appends_lost"], ledger["key_writes"]) == (
        {"resynchronising": 2},
        1,
        1,
    )


@pytest.mark.parametrize(
    ("fault", "cause"), [("refuses_write", "syndrome 0x62"), ("loses_reply", "confirmed nothing for 5 s")]
)
def test_a_fatal_nak_or_silence_leads_to_a_new_queue_pair(lab, fault, cause):
    bench, reports = Bench(lab), Reports()
    setattr(
        bench.collector, fault, lambda *_: bench.collector.connections == 1 and bench.collector.requests >= 3
    )
    bench.sender.send(*(reports.append(number, ESSENTIAL, 1) for number in range(10)))
    bench.sender.serve_until(lambda: bench.collector.connections == 2, "a new queue pair")
    bench.switch.wait_for(cause)
    bench.sender.send(reports.append(10, ESSENTIAL, 1))
    bench.sender.finish()
    assert bench.settled_ledger(11)["rdma_lost"] > 0
    assert bench.collector.numbers(1) == list(range(11))


def test_an_increment_that_was_never_confirmed_is_counted_and_not_repeated(lab):
    bench, reports = Bench(lab), Reports()
    bench.collector.loses_reply = lambda _: bench.collector.connections == 1
    bench.sender.send(reports.increment(b"key1", [1, 1], copies=1, flags=ESSENTIAL))
    bench.sender.serve_until(lambda: bench.collector.requests == 2, "the FETCH_ADDs")
    bench.collector.hang_up()
    assert bench.settled_ledger(1)["essential_abandoned"] == counted(bench.collector) == 1


def test_a_loss_older_than_the_log_leads_to_a_new_queue_pair(lab):
    bench, reports = Bench(lab), Reports()
    bench.send(reports.append(0))
    bench.settled_ledger(1)
    bench.collector.loses_write = losing(0)
    bench.collector.loses_reply = lambda syndrome: syndrome == ACK and bench.collector.connections == 1
    bench.send(reports.append(1), pause=0.2)
    # As if 8,192 more had been logged, all after the loss.
    lost_psn = (2**24 - 100 + 1) % 2**24
    lines = [f"register_write log_psns {at} {lost_psn}" for at in range(8192)]
    bench.switch.command("\n".join([*lines, f"register_write log_ends 0 {2 + 8192}"]))
    bench.send(reports.append(2))
    bench.switch.wait_for("the log does not reach back")
    bench.switch.wait_for("writing to the collector", times=2)
    bench.send(reports.append(3))
    assert bench.settled_ledger(4)["appends_lost"] == 2 and bench.collector.numbers() == [0, 3]


@both_builds
def test_a_restarted_collector_gets_just_what_its_journal_lacks(lab, batch):
    bench, one, other, switch = Bench(lab, batch=batch), Reports(1), Reports(2), Reports(3)
    bench.collector.journalled = [0, 0, 0]
    for number in range(20):
        bench.sender.send(
            one.append(number, ESSENTIAL, 1), other.append(100 + number, ESSENTIAL, 1), pause=0.005
        )
        bench.send(switch.append(200 + number, ESSENTIAL, 1))
    bench.sender.serve_until(lambda: len(bench.collector.entries[1]) == 60, "the entries")
    bench.collector.journalled = [0, 23, 0]
    bench.collector.restart()
    bench.sender.finish()
    ledger, numbers = bench.settled_ledger(60), bench.collector.numbers(1)
    for first in (0, 100, 200):
        assert [number for number in numbers if first <= number < first + 100] == list(
            range(first, first + 20)
        )
    assert (ledger["essential_rewritten"], ledger["appends_written"]) == (37, 60)


def test_essential_appends_wait_while_the_journal_is_most_of_a_list_behind(lab):
    bench, reports = Bench(lab), Reports()
    bench.collector.journalled = [0, 0, 0]
    bench.sender.send(*(reports.append(number, ESSENTIAL) for number in range(LIST_CELLS + 100)), pause=0.001)
    bench.sender.serve_until(lambda: len(bench.collector.entries[0]) >= 0.75 * LIST_CELLS, "the list to fill")
    bench.sender.serve(1)
    assert len(bench.collector.entries[0]) <= LIST_CELLS
    bench.collector.journalled = None
    bench.sender.finish()
    assert bench.collector.numbers() == list(range(LIST_CELLS + 100))


def test_what_a_reporter_has_forgotten_is_counted_and_passed_over(lab):
    bench, reports = Bench(lab), Reports()
    bench.sender.send(reports.append(0, ESSENTIAL, 2))
    bench.sender.finish()
    forgotten = [reports.append(number, ESSENTIAL, 2) for number in (1, 2, 3)]
    bench.sender.send(
        reports.append(4, ESSENTIAL, 2), reports.append(5, ESSENTIAL, 2)[:-4], reports.append(6, ESSENTIAL, 2)
    )
    bench.sender.finish()
    ledger = bench.settled_ledger(7)
    assert bench.collector.numbers(2) == [0, 4, 6] and ledger["rejected"] == {"bad_length": 1}
    assert ledger["dta_lost"] == ledger["essential_abandoned"] == len(forgotten)


def test_the_last_reports_of_a_switch_are_counted_if_the_cpu_port_loses_them(lab):
    bench, reports = Bench(lab), Reports()
    bench.send(reports.append(0, ESSENTIAL))
    bench.settled_ledger(1)
    bench.cpu_cable.loses = lambda frame: True
    bench.send(reports.append(1, ESSENTIAL), reports.append(2, ESSENTIAL), reports.sketch(4, 0, 0, 0))
    ledger = bench.settled_ledger(4)
    assert (ledger["dta_lost"], ledger["rejected"]) == (2, {"cpu_port_full": 1})


def test_a_pair_whose_first_half_the_loop_has_lost_is_not_written(lab):
    bench, reports = Bench(lab, batch=True), Reports()
    bench.send(reports.append(0), pause=0.2)
    bench.cpu_cable.loses = lambda frame: frame[14] == 5
    # A flush may be past the cable already.
    time.sleep(0.2)
    bench.send(reports.append(1), pause=0.2)
    assert bench.collector.numbers() == [0]
    bench.switch.command("register_write held_stamps 0 12345")
    bench.cpu_cable.loses = lambda frame: False
    assert bench.settled_ledger(2)["appends_lost"] == 1
    bench.send(reports.append(2))
    bench.settled_ledger(3)
    assert bench.collector.numbers() == [0, 2]


def test_a_bounded_buffer_keeps_a_switchs_essential_reports_while_the_collector_is_away(lab):
    bench, reports = Bench(lab, collectors=2, essential_buffer=3), Reports()
    bench.send(reports.append(0, ESSENTIAL))
    bench.settled_ledger(1)
    bench.collector.is_listening.clear()
    bench.collector.hang_up()
    bench.switch.wait_for("not connected")
    time.sleep(0.5)
    bench.send(
        reports.append(b""), *(reports.append(number, ESSENTIAL) for number in range(1, 6)), pause=0.05
    )
    bench.send(Reports().append(b"other"), to=1)
    assert bench.settled_ledger(1, of=1)["appends_written"] == 1
    bench.collector.is_listening.set()
    assert bench.settled_ledger(7)["rejected"] == {"no_collector": 1, "essential_buffer_full": 2}
    assert bench.collector.numbers() == [0, 1, 2, 3]


def test_a_restarted_control_plane_goes_on_where_the_list_ends(lab):
    bench, reports = Bench(lab), Reports()
    bench.sender.send(reports.append(1, ESSENTIAL))
    bench.sender.finish()
    bench.switch.stop_control_plane()
    bench.sender.send(reports.append(2, ESSENTIAL))
    bench.configure()
    bench.sender.send(reports.append(3, ESSENTIAL), reports.key_write(b"key", copies=4))
    bench.sender.finish()
    assert bench.settled_ledger(3)["rdma_sent"] == 6
    assert bench.collector.numbers() == [1, 2, 3]


def test_a_sketch_that_is_being_written_leaves_room_for_appends_and_the_next_is_counted(lab):
    bench, reports, second = Bench(lab, essential_buffer=3, sketch_deadline="100ms"), Reports(), 10**9
    bench.collector.loses_reply = lambda _: True
    for start in (0, second):
        bench.send(
            reports.sketch(2, 1, start, 20, struct.pack("!QQ", second, 0)), reports.sketch(4, 0, start, 0)
        )
    eventually(lambda: bench.collector.ledger.get("epochs_lost") == 1, "the second sketch to be given up")
    bench.send(reports.append(1, ESSENTIAL))
    eventually(lambda: bench.collector.numbers() == [1], "the Append")
    bench.collector.loses_reply = lambda _: False
    assert (bench.settled_ledger(5)["epochs_merged"], bench.collector.ledger["rejected"]) == (1, {})


def test_a_collector_that_lacks_more_than_the_log_holds_gets_all_that_it_lacks(lab):
    bench, reports = Bench(lab), Reports()
    bench.collector.journalled = [0, 0, 0]
    for first in (0, 10):
        bench.sender.send(*(reports.append(number, ESSENTIAL) for number in range(first, first + 10)))
        bench.sender.serve_until(lambda: len(bench.collector.entries[0]) == first + 10, "the entries")  # noqa: B023
        bench.sender.serve(0.5)
    # As if the log had gone round with writes of no list.
    lines = [f"register_write log_lanes {at} 0" for at in range(20)]
    bench.switch.command("\n".join([*lines, f"register_write log_ends 0 {20 + 8192}"]))
    bench.collector.journalled = [10, 0, 0]
    bench.collector.restart()
    bench.sender.finish()
    assert bench.settled_ledger(20)["essential_rewritten"] == 10
    assert bench.collector.numbers() == list(range(20))

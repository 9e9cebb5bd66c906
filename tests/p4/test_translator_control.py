"""The translator's control plane with no switch."""

import random
import struct
from collections import Counter
from itertools import groupby
from unittest.mock import Mock, patch

import pytest
from fake_bf_runtime import changes, cleared, connect, key, rows_of
from hopscope_switch.bf_runtime import BfRuntime
from hopscope_switch.translator.account import Account
from hopscope_switch.translator.constants import Outcome, Verdict
from hopscope_switch.translator.direct import DirectStream
from hopscope_switch.translator.dta import HEADER, PROBE, Probe, Report, Stream
from hopscope_switch.translator.intake import Intake
from hopscope_switch.translator.lanes import MAX_CHECKPOINTS, MIN_WINDOW, PATIENCE, Lane, Window
from hopscope_switch.translator.memory import Memory
from hopscope_switch.translator.ordering import Ordering
from hopscope_switch.translator.packets import Datagram, Peer, Sender
from hopscope_switch.translator.state import State
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP

STREAM = Stream(1, 2, 0x82, 0)
PEER = Peer(1, 2, 3, 4)


def wiring_for(receipts):
    wiring = Mock(counts=Counter(), rejected=Counter(), send=receipts.append, number=0)
    wiring.settings.essential_buffer, wiring.sender.receipt = 1000, lambda _, payload: payload
    return wiring


def append_of(reporter, sequence):
    return Datagram(PEER, HEADER.pack(0x82, 1, 0x40, 0, reporter, 2, sequence) + bytes(56))


def probe_of(reporter, oldest, end):
    return Datagram(PEER, PROBE.pack(0x90, 1, reporter, 2, end, 0x82, 1, 0x40, 0, oldest))


def test_scapy_accepts_the_write_that_the_cpu_builds():
    frame = Sender(0, 0x0200_0000_0001, 0xC000_0214, 26 << 2).empty_write(
        Peer(3, 2, 0xC000_020A, 4791), 5, -1
    )
    packet = IP(frame[38:])
    assert (packet.tos, packet[BTH].migreq, packet[BTH].psn) == (26 << 2, 1, 2**24 - 1)
    packet[BTH].icrc = packet.chksum = None
    assert bytes(packet) == frame[38:]


def test_a_lane_settles_only_what_the_journal_has_and_forgets_what_was_taken_back():
    lane, wrap = Lane(2, 0), 2**32
    for passed, head in ((3, wrap - 5), (5, 2), (9, 10)):
        lane.advance(passed, head)
    lane.settle(1)
    assert (lane.settled, lane.surely_before(2), lane.surely_before(wrap - 9)) == (3, 5, 3)
    lane.take_back(2, head=7)
    lane.settle(6)
    assert lane.settled == 5
    lane.settle(10)
    assert (lane.settled, lane.passed, lane.reached) == (7, 7, 9)


def test_a_lane_never_unsettles_what_it_has_skipped():
    lane = Lane(2, 0)
    lane.advance(10, head=10)
    # A NAK takes back only another lane's writes.
    lane.take_back(0, head=20)
    lane.settle(10)
    lane.skip_to(50)
    lane.settle(20)
    assert lane.settled == lane.passed == 50


def test_naks_do_not_make_a_lane_grow_while_the_journal_stands_still():
    lane = Lane(2, 0)
    for passed in range(1, 2 * MAX_CHECKPOINTS):
        lane.advance(passed, head=passed)
        lane.take_back(0, head=passed)
    assert len(lane._checkpoints) <= MAX_CHECKPOINTS
    lane.settle(passed)
    assert lane.settled == passed


def test_a_stream_that_never_pauses_catches_up_after_a_loss():
    receipts, lane, sent, resent = [], Lane(2, 0), 1, []
    stream = DirectStream(wiring_for(receipts), Mock(), lane, PEER)

    def offer(numbers):
        for number in numbers:
            lane.advance(lane.passed + (number == lane.passed), 0)

    for step in range(100):
        probe = Probe(STREAM, True, sent, 0)
        # These leave the reporter between its probe and the receipt.
        offer(range(sent, sent := sent + 5))
        stream.answer(step / 100, probe, is_writing=True)
        for first, count in struct.iter_unpack("!II", b"".join(receipt[16:] for receipt in receipts)):
            offer(again := range(first, min(first + count, sent)))
            resent += again
        receipts.clear()
    assert lane.passed == sent and len(resent) < 50


def test_what_came_before_the_start_is_counted_if_the_first_probe_is_late():
    receipts, relay = [], Mock(room=1000)
    intake = Intake(wiring := wiring_for(receipts), Mock(), relay, Mock())
    intake.take(1, append_of(1, 7))
    for now in (1, 2):
        intake.step(now, Mock())
    assert relay.keep.call_count == 1
    for now in (3, 4):
        intake.take(now, probe_of(1, 2, 8))
        intake.step(now, Mock())
    assert wiring.counts["dta_lost"] == wiring.counts["essential_abandoned"] == 5


def test_a_stream_for_which_no_lane_is_left_goes_through_the_cpu():
    relay, state = Mock(room=1000), State(Mock(), 0, 68, False)
    intake = Intake(wiring_for([]), state, relay, Mock())
    # A service keeps seven for itself.
    assert all(state.new_lane(0) for _ in range(7))
    for reporter in range(504):
        intake.take(1, probe_of(reporter, 0, 1))
        intake.take(1, append_of(reporter, 0))
    intake.step(1, Mock(is_writing=False))
    assert len(intake.direct) == 503
    assert [call.args[0].stream.reporter for call in relay.keep.call_args_list] == [503]


def test_what_a_queue_has_dropped_stays_counted_when_traffic_goes_on():
    counters = {"verdicts": [0] * len(Verdict), "outcomes": [0] * len(Outcome), "writes": [0, 0]}
    switch = Mock(read_counters=lambda name, *_: list(counters[name]), read_registers=lambda *_: [[0]])
    account, counted = Account(switch, 0, Mock(read=lambda _: 0)), []
    # Three are dropped. At the end five more are only slow.
    for came, left in ((10, 7), (10, 7), (110, 107), (210, 207), (215, 207), (215, 207), (215, 212)):
        counters["verdicts"][Verdict.ACCEPTED] = counters["verdicts"][Verdict.SKETCH] = came
        counters["outcomes"][Outcome.KEY_WRITE] = left
        rejected = account.read(sketch_parts=left)[1]
        assert rejected["switch_queue_full"] == rejected["cpu_port_full"]
        counted.append(rejected["cpu_port_full"])
    assert counted == [0, 3, 3, 3, 3, 8, 3]


def test_a_store_of_more_than_4_gib_is_refused():
    def described(cells):
        regions = 3 * [{"address": 0, "rkey": 0, "cells": 2}]
        return {
            **dict.fromkeys(("queue_pair", "first_psn", "receives", "memory"), 1),
            "address": "192.0.2.10",
            "stores": [{**regions[0], "cells": cells}, *regions[1:]],
            "lists": regions,
            "list_heads": [0, 0, 0],
            "aggregates": {"counters": regions, "sketches": regions[0]},
        }

    assert Memory.parse(described(2**26)).stores[0].cells == 2**26
    with pytest.raises(ValueError, match="store_mib = 4096"):
        Memory.parse(described(2**27))


def test_a_window_grows_with_progress_and_goes_back_when_its_lane_stands_still():
    lane, window = Lane(2, 0), Window(0)
    window.sent = 1000
    lane.advance(400, 0)
    assert not window.has_stalled(1, lane) and window.limit(lane) == 800 + MIN_WINDOW
    assert not window.has_stalled(1 + PATIENCE / 2, lane)
    assert window.has_stalled(1 + PATIENCE, lane)
    assert (window.sent, window.limit(lane)) == (400, 400 + (400 + MIN_WINDOW) // 2)
    assert not window.has_stalled(100, lane)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("can_resend", [False, True])
def test_a_stream_comes_out_once_and_in_order_or_is_counted(seed, can_resend):
    rng, first, count = random.Random(seed), 2**32 - 40, 100
    ordering, released, skipped, now = Ordering(first), [], 0, 1.0

    def arrive(numbers):
        for number in numbers:
            if (number in (first, first + count - 1) or rng.random() > 0.2) and not ordering.is_repeat(
                number % 2**32
            ):
                ordering.hold(Report(STREAM, True, number % 2**32, b""))

    arrive(sorted(2 * list(range(first, first + count)), key=lambda number: number + rng.uniform(0, 5)))
    for _ in range(30):
        if can_resend:
            ordering.hear_probe(now, Probe(STREAM, True, (first + count) % 2**32, first))
            arrive([number for gap in ordering.gaps() for number in gap])
        ordering.review(now := now + 0.1)
        for _ in range(count):
            skipped += ordering.skip()
            released += filter(None, [ordering.release()])
    positions = [position for position, _ in released]
    assert positions == sorted(set(positions)) and len(positions) + skipped == count
    assert not ordering.is_behind and not (can_resend and skipped)


@pytest.mark.parametrize(
    ("change", "loop_port"),
    [("cpu_port = 192", 196), ("cpu_port = 0", 134), ("cpu_port = 192\nloop_ports = [68, 68]", 68)],
)
def test_the_loop_is_the_recirculation_port_of_the_collectors_pipe_unless_it_is_given(
    client, set_up, change, loop_port
):
    set_up("translator", ("cpu_port = 192", change))
    assert {row["port"] for row in rows_of(client, "works") if row["action_name"].endswith(".loop")} == {
        loop_port
    }


def test_a_translators_restart_ends_the_old_writes_first_and_leaves_forwarding_alone(client, set_up):
    with patch.object(BfRuntime, "read_registers", lambda _, name, indices: [[0] for _ in indices]):
        set_up("translator").preview()
    writing = {"doors", "peers", "requests", "replies", "counter_stores"}
    assert all(rows_of(client, table) for table in writing)
    set_up("translator")
    assert {table for _, table in changes(client)} == writing | {
        "allowed_senders",
        "streams",
        "plain_lists",
        "turns",
    }
    verbs = [verb for verb, _ in groupby(verb for verb, *_ in client.writes)]
    assert verbs[:2] == ["delete", "clear"]
    assert {"last_psns", "reports_lost", "verdicts", "outcomes"} <= cleared(client)
    assert not any(rows_of(client, table) for table in writing)


def test_registers_and_counters_go_by_their_index(client):
    switch = connect("translator")
    register = switch.schema.register("last_psns", 2)
    field, cells = register["data"][0]["singleton"]["name"], client.rows[register["name"]]
    cell = key(("$REGISTER_INDEX", 2))
    cells.update({cell: {field: [7, 8]}, key(("$REGISTER_INDEX", 0)): {field: [1, 2]}})
    assert switch.read_registers("last_psns", [2, 0]) == [[7, 8], [1, 2]]
    switch.write_register("last_psns", 2, 9)
    assert cells[cell][field] == 9
    for index in range(4):
        counted = {"$COUNTER_SPEC_PKTS": 10 * index}
        client.rows[switch.schema.counter("verdicts", 0)["name"]][key(("$COUNTER_INDEX", index))] = counted
    assert switch.read_counters("verdicts", 1, 2) == [10, 20]

"""The translator's control plane with no switch."""

import random
from itertools import groupby
from unittest.mock import patch

import pytest
from fake_bf_runtime import changes, cleared, connect, key, rows_of
from hopscope_switch.bf_runtime import BfRuntime
from hopscope_switch.translator.dta import Probe, Report, Stream
from hopscope_switch.translator.lanes import MIN_WINDOW, PATIENCE, Lane, Window
from hopscope_switch.translator.ordering import Ordering
from hopscope_switch.translator.packets import Peer, Sender
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP

STREAM = Stream(1, 2, 0x82, 0)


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
    assert {table for _, table in changes(client)} == writing | {"allowed_senders", "streams", "plain_lists", "turns"}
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

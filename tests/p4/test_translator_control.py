"""The translator's control plane with no switch."""

from itertools import groupby

import pytest
from fake_bf_runtime import changes, cleared, connect, key, rows_of
from harness import ROOT
from hopscope_switch import config
from hopscope_switch.dry_run import DryRun
from hopscope_switch.schema import Schema
from hopscope_switch.switch import Switch
from hopscope_switch.translator.connection import Connection
from hopscope_switch.translator.essentials import NOTE_OVERDUE_AFTER, Essentials
from hopscope_switch.translator.memory import Memory, Region
from hopscope_switch.translator.packets import Reply, Report, Route
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether

EXAMPLES = ROOT / "p4/examples"


def test_scapy_accepts_the_frames_that_the_cpu_builds():
    route = Route(0x02_0000_0000_01, 0x02_0000_0000_02, 0xC000_0214, 0xC000_020A)
    for frame in (route.empty_write(5, -1), route.nak(17, 9)):
        packet = Ether(frame)
        packet[BTH].icrc = packet[IP].chksum = None
        assert bytes(packet) == frame


def memory(run, list_head, earlier=None):
    return Memory(0, 0, 0, Region(0, 0, 1), Region(0, 0, 1), list_head, run, earlier)


@pytest.mark.parametrize(
    ("after", "sent_again"),
    [
        pytest.param(memory(1, 3), [3], id="a new queue pair"),
        pytest.param(memory(2, 0, earlier=(1, 2)), [2, 3], id="a restart with the journal"),
        pytest.param(memory(2, 0), [1, 2, 3], id="a restart without it"),
    ],
)
def test_a_new_connection_sends_again_just_the_essential_appends_that_the_collector_lacks(after, sent_again):
    essentials = Essentials(4)
    essentials.reconnect(memory(1, 0))
    for entry in range(4):
        assert essentials.keep(Report(True, 1, 0x40, 0, 0, (entry - 1) % 2**24, entry, b""), is_new=True)
    essentials.hear_reply(Reply(0x1F, 0, 2, 3, 2))
    essentials.hear_stored(1)
    essentials.reconnect(after)
    assert [report.order for report in essentials.take(0, 10)] == sent_again


def append(number, psn=None):
    """Held, unless it has a sequence number."""
    return Report(psn is not None, 1, 0x40, 0, 0, psn or 0, number, bytes([number]))


def taken(essentials, now):
    return [report.body[0] for report in essentials.take(now, 10)]


def test_a_report_that_is_sent_again_is_kept_until_its_note_returns():
    essentials = Essentials(2)
    for number in (1, 2):
        essentials.keep(append(number), is_new=True)
    assert taken(essentials, 0) == [1, 2]
    assert not essentials.keep(append(3), is_new=True)
    essentials.keep(append(2, psn=7), is_new=False)
    assert len(essentials) == 2
    assert taken(essentials, NOTE_OVERDUE_AFTER / 2) == []
    assert taken(essentials, NOTE_OVERDUE_AFTER) == [1]


@pytest.mark.parametrize(("psn", "sent_again"), [(2**24 - 1, [1, 2]), (0, [1, 2]), (1, [])])
def test_a_sequence_number_that_is_used_twice_shows_a_missed_nak(psn, sent_again):
    essentials = Essentials(4)
    for report in (append(1, psn=2**24 - 1), append(2, psn=0), append(3, psn=psn)):
        essentials.keep(report, is_new=True)
    essentials.hear_reply(Reply(0x1F, psn, psn, 0, 0))
    assert taken(essentials, 0) == sent_again


def test_an_ack_from_before_the_last_report_shows_a_missed_nak():
    essentials = Essentials(4)
    for number in (1, 2):
        essentials.keep(append(number, psn=number), is_new=True)
    essentials.hear_reply(Reply(0x1F, 1, 1, 0, 0))
    assert taken(essentials, 0) == [1, 2]


def test_appends_lost_by_a_missed_nak_are_counted_once_even_if_its_note_comes_late():
    class ThreeLost(DryRun):
        def read_register(self, name, index):
            return [3 if name == "appends_lost" else 0]

    settings, schema = config.load(EXAMPLES / "translator.toml"), Schema.of("translator")
    connection = Connection(Switch(schema, ThreeLost(schema)), settings, settings.role, 0, lambda frame: None)
    connection.open(memory(1, 0))
    for now, lost in ((0, 0), (0.1, 3), (0.2, 3)):
        connection.poll(now)
        assert connection.account.ledger(0)["appends_lost"] == lost
    connection.hear_reply(0.3, Reply(0x60, 0, 2, 2, 3))
    assert connection.account.ledger(0)["appends_lost"] == 3


def test_a_translators_restart_ends_the_old_writes_first_and_leaves_forwarding_alone(client, set_up):
    set_up("translator").preview()
    assert rows_of(client, "regions")
    set_up("translator")
    assert {table for _, table in changes(client)} == {"regions", "replies", "allowed_senders"}
    verbs = [verb for verb, _ in groupby(verb for verb, *_ in client.writes)]
    assert verbs == ["delete", "clear", "add"]
    assert {"last_psns", "reports_lost", "verdicts", "outcomes"} <= cleared(client)
    assert not rows_of(client, "regions") and not rows_of(client, "replies")


def test_registers_and_counters_go_by_their_index(client):
    switch = connect("translator")
    register = switch.schema.register("last_psns", 2)
    field, cells = register["data"][0]["singleton"]["name"], client.rows[register["name"]]
    cell = key(("$REGISTER_INDEX", 2))
    cells[cell] = {field: [7, 8]}
    assert switch.read_register("last_psns", 2) == [7, 8]
    switch.write_register("last_psns", 2, 9)
    assert cells[cell][field] == 9
    for index in range(4):
        counted = {"$COUNTER_SPEC_PKTS": 10 * index}
        client.rows[switch.schema.counter("verdicts", 0)["name"]][key(("$COUNTER_INDEX", index))] = counted
    assert switch.read_counters("verdicts", 1, 2) == [10, 20]

"""The control plane with no switch: its configuration, its entries against bfrt.json, and its own logic."""

import dataclasses
import json
import socket
import subprocess
from unittest.mock import Mock, patch

import pytest
from bmv2_lab import control_plane_command
from harness import ROOT
from hopscope_switch import config
from hopscope_switch.connection import Connection
from hopscope_switch.constants import FLOOD_GROUP
from hopscope_switch.dry_run import DryRun
from hopscope_switch.entries import Entry, Ternary
from hopscope_switch.errors import SwitchError
from hopscope_switch.essentials import NOTE_OVERDUE_AFTER, Essentials
from hopscope_switch.memory import Memory, Region
from hopscope_switch.packets import Reply, Report, Route
from hopscope_switch.reporter import ReporterRole, at_least, congestion_entries
from hopscope_switch.schema import Schema, last_part
from hopscope_switch.switch import Switch
from scapy.contrib.roce import BTH
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether

EXAMPLES = ROOT / "p4/examples"


def run(*arguments, status=0):
    result = subprocess.run(**control_plane_command(*arguments), capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stderr
    return result


@pytest.mark.parametrize("program", ["translator", "reporter"])
def test_a_dry_run_checks_and_prints_an_entry_for_every_table_and_action(program):
    lines = [line.split() for line in run(EXAMPLES / f"{program}.toml", "--dry-run").stdout.splitlines()]
    printed = {(words[1], words[words.index("->") + 1]) for words in lines if words[0] == "add"}
    assert printed == {
        (table["name"], last_part(action["name"]))
        for table in Schema.of(program).writable()
        for action in table["action_specs"]
        if action["action_scope"] != "DefaultOnly"
    }
    assert {"port", "group", "mirror"} <= {words[0] for words in lines}


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"table": "guests"}, "0 of the table guests"),
        ({"table": "check_header"}, "0 of the table check_header"),
        ({"action": "flood"}, "0 of hosts's action flood"),
        ({"key": {"address": 1}}, r"the key of hosts has the fields \['mac'\]"),
        ({"key": {"mac": 2**48}}, "48 bits of hosts.mac"),
        ({"key": {"mac": Ternary(1, 1)}}, "matched as Exact, not Ternary"),
        ({"data": {}}, r"the action forward has the fields \['port'\]"),
        ({"data": {"port": 512}}, "9 bits of forward.port"),
    ],
)
def test_an_entry_that_bfrt_json_does_not_allow_is_refused(change, complaint):
    schema, entry = Schema.of("translator"), Entry("hosts", {"mac": 2**48 - 1}, "forward", {"port": 511})
    schema.check(entry)
    with pytest.raises(SwitchError, match=complaint):
        schema.check(dataclasses.replace(entry, **change))


@pytest.mark.parametrize(
    ("program", "old", "new", "complaint"),
    [
        ("translator", '"tofino"', '"fpga"', "target must be one of tofino, bmv2, not 'fpga'"),
        ("translator", "cpu_port = 192", "cpu_prot = 192", "cpu_port is missing; is cpu_prot meant for it?"),
        ("translator", "cpu_port = 192", "cpu_port = true", "translator.cpu_port must be a whole number"),
        (
            "translator",
            "cpu_port = 192",
            'cpu_port = 192\ngrace = "1"',
            "grace must be a duration with a unit",
        ),
        ("translator", "cpu_port = 192", "cpu_port = 192\ngrase = 1", "translator.grase is not a setting"),
        ("translator", "192.0.2.0/24", "192.0.2.1/24", "no host bits set"),
        ("translator", '["192.0.2.0/24"]', "[]", "allowed_senders must list 1 to 511"),
        (
            "translator",
            "192.0.2.21",
            "192.0.2.20",
            "its own translator_address, but 192.0.2.20 is given 2 times",
        ),
        ("translator", "port = 144", "port = 145", "collectors[2].port 145 has no [[ports]] section"),
        ("translator", "[translator]", "[translator", "line 4"),
        ("reporter", "[reporter]", "[sink]", "either a [translator] or a [reporter] section"),
        ("reporter", "mtu = 9000", "copies = 5", "reporter.copies must be from 1 to 4, not 5"),
        ("reporter", "0a:00:02", "0a:00:01", "the host 02:00:00:0a:00:01 is given 2 times"),
        ("translator", "02:02", "02:01", "port 136 for collectors[1], and on port 144 for collectors[2]"),
        ("reporter", "0a:00:02", "00:01:00", "port 136 for a host, and on port 144 for collectors[1]"),
        ("reporter", "0a:00:02", "0a:00", "ports[2].hosts must be a MAC address"),
        ("reporter", "198.51.100.10:7471", "198.51.100.10", "collectors[1].control must be HOST:PORT"),
        ("reporter", '"25G"', '"100G"\nlanes = 3', "ports[1].lanes must be 2 or 4 at 100G, not 3"),
        ("reporter", '"off"', '"maybe"', "ports[1].auto_negotiation must be one of default, on, off"),
        ("reporter", '"udp"', '"icmp"', "watch[2].protocol must be one of tcp, udp"),
    ],
)
def test_an_unusable_configuration_is_refused_by_name(tmp_path, program, old, new, complaint):
    (path := tmp_path / "switch.toml").write_text(
        (EXAMPLES / f"{program}.toml").read_text().replace(old, new)
    )
    result = run(path, "--dry-run", status=2)
    assert complaint in result.stderr and result.stdout == ""


def test_letter_case_does_not_matter_and_a_token_can_come_from_a_file(tmp_path):
    text, token = (EXAMPLES / "translator.toml").read_text(), "replace-with-a-long-random-string"
    (tmp_path / "token").write_bytes(f"{token}\r\n".encode())
    typed = text.replace("[translator]", '[Translator]\nGrace = "1 MS"').replace("cpu_port", "CPU-Port")
    (path := tmp_path / "switch.toml").write_text(
        typed.replace(f'token = "{token}"', f'token_file = "{tmp_path}/token"')
    )
    assert config.load(path) == config.load(EXAMPLES / "translator.toml")
    path.write_text(text.replace(f'"{token}"', "[271828]"))
    assert "271828" not in run(path, "--dry-run", status=2).stderr


@pytest.mark.parametrize("threshold", [0, 1, 50, 128, 255, 256, 1000])
def test_the_prefixes_of_a_threshold_match_exactly_the_values_from_it_up(threshold):
    prefixes = at_least(threshold, 8)
    matched = [value for value in range(256) if any(value & p.mask == p.value for p in prefixes)]
    assert matched == list(range(threshold, 256))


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


@pytest.mark.parametrize("program", ["translator", "reporter"])
def test_forwarding_begins_only_when_all_else_is_installed(program):
    lines = run(EXAMPLES / f"{program}.toml", "--dry-run").stdout.partition("\n#")[0].splitlines()
    is_host = [".hosts " in line for line in lines]
    assert all(is_host[is_host.index(True) : -1])
    assert [line for line in lines if line.startswith(f"group {FLOOD_GROUP} ")] == lines[-1:]


def test_with_overrides_the_switch_reports_from_the_lowest_depth_and_says_so(roles, caplog):
    overrides = "detect.overrides=[{node=1, congestion_high='8KB'}, {node=2, congestion_high=5000}]"
    address = roles.collector("--set", overrides).address_of("control")
    with socket.create_connection(address) as control:
        control.sendall(b'{"type": "hello", "version": 1, "process": 1, "role": "reporter"}\n')
        rules = json.loads(control.makefile().readline())["detect"]
    settings, switch = config.load(EXAMPLES / "reporter.toml"), Mock()
    with patch("hopscope_switch.reporter.Link"):
        ReporterRole(switch, settings, settings.role).follow(rules)
    assert switch.install.call_args.args[1][1:] == list(congestion_entries(100))
    assert rules["congestion_high"] == 1000 and "from a depth of 100" in caplog.text

"""The control plane with no switch: its configuration, its entries against bfrt.json, and its own logic."""

import dataclasses
import subprocess

import pytest
from bmv2_lab import control_plane_command
from harness import ROOT
from hopscope_switch.entries import Entry, Ternary
from hopscope_switch.errors import SwitchError
from hopscope_switch.essentials import Essentials
from hopscope_switch.memory import Memory, Region
from hopscope_switch.packets import Reply, Report, Route
from hopscope_switch.reporter import at_least
from hopscope_switch.schema import Schema, last_part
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
        ("reporter", "0a:00:02", "0a:00", "ports[2].hosts must be a MAC address"),
        ("reporter", "198.51.100.10:7471", "198.51.100.10", "collectors[1].control must be HOST:PORT"),
        ("reporter", '"udp"', '"icmp"', "watch[2].protocol must be one of tcp, udp"),
    ],
)
def test_an_unusable_configuration_is_refused_by_name(tmp_path, program, old, new, complaint):
    (path := tmp_path / "switch.toml").write_text(
        (EXAMPLES / f"{program}.toml").read_text().replace(old, new)
    )
    result = run(path, "--dry-run", status=2)
    assert complaint in result.stderr and result.stdout == ""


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
    assert [report.order for report in essentials.take(10)] == sent_again

"""The control plane with no switch: its configuration, its entries against bfrt.json, and its own logic."""

import dataclasses
import subprocess

import pytest
from bmv2_lab import control_plane_command
from harness import ROOT
from hopscope_switch import config
from hopscope_switch.constants import FLOOD_GROUP
from hopscope_switch.entries import Entry, Ternary
from hopscope_switch.errors import SwitchError
from hopscope_switch.schema import Schema, last_part

EXAMPLES = ROOT / "p4/examples"


def run(*arguments, status=0):
    result = subprocess.run(**control_plane_command(*arguments), capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stderr
    return result


@pytest.mark.parametrize("program", ["translator", "translator_batch", "reporter"])
def test_a_dry_run_checks_and_prints_an_entry_for_every_table_and_action(program, tmp_path):
    role, _, profile = program.partition("_")
    path, lines = tmp_path / "switch.toml", []
    for text in (example.read_text() for example in EXAMPLES.glob(f"{role}*.toml")):
        path.write_text(text.replace("cpu_port", f"{profile} = true\ncpu_port") if profile else text)
        lines += [line.split() for line in run(path, "--dry-run").stdout.splitlines()]
    printed = {(words[1], words[words.index("->") + 1]) for words in lines if words[0] == "add"}
    assert printed == {
        (table["name"], last_part(action["name"]))
        for table in Schema.of(program).writable()
        for action in table["action_specs"]
        if action["action_scope"] != "DefaultOnly"
    }
    assert {"port", "group"} <= {words[0] for words in lines}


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
        ("translator", "cpu_port = 192", "cpu_port = 192\ndscp = 64", "dscp must be from 0 to 63"),
        ("translator", "cpu_port = 192", "cpu_port = 192\nloop_ports = [68]", "one port for each collector"),
        ("translator", "cpu_port = 192", "cpu_port = 192\nloop_ports = [68, 128]", "loop_ports 128 must not"),
        ("translator", "cpu_port = 192", 'cpu_port = 192\nloop_ports = ["68"]', "must list whole numbers"),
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


@pytest.mark.parametrize("program", ["translator", "reporter"])
def test_forwarding_begins_only_when_all_else_is_installed(program):
    lines = run(EXAMPLES / f"{program}.toml", "--dry-run").stdout.partition("\n#")[0].splitlines()
    is_host = [".hosts " in line for line in lines]
    assert all(is_host[is_host.index(True) : -1])
    assert [line for line in lines if line.startswith(f"group {FLOOD_GROUP} ")] == lines[-1:]

"""The reporter's control plane with no switch."""

import json
import socket
from collections import Counter
from itertools import combinations
from unittest.mock import Mock, patch

import pytest
from harness import ROOT
from hopscope_switch import config
from hopscope_switch.errors import ConfigError
from hopscope_switch.reporter.constants import MAX_STACK_HOPS
from hopscope_switch.reporter.role import ReporterRole
from hopscope_switch.reporter.rules import at_least, congestion_entries, latency_mask
from hopscope_switch.schema import Schema

EXAMPLES = ROOT / "p4/examples"


@pytest.mark.parametrize("threshold", [0, 1, 50, 128, 255, 256, 1000])
def test_the_prefixes_of_a_threshold_match_exactly_the_values_from_it_up(threshold):
    prefixes = at_least(threshold, 8)
    matched = [value for value in range(256) if any(value & p.mask == p.value for p in prefixes)]
    assert matched == list(range(threshold, 256))


@pytest.mark.parametrize("hops", list(combinations(range(MAX_STACK_HOPS), 2)))
def test_two_congested_hops_get_about_half_of_the_packets_each_and_one_turn_of_their_own(hops):
    def chosen(turn):
        packet = {f"occupancy{hop}": 70 * (hop in hops) for hop in range(MAX_STACK_HOPS)}
        packet["turn"] = turn
        entries = [entry for entry in congestion_entries(50) if entry.table == "congestion"]
        hits = [it for it in entries if all(packet[key] & m.mask == m.value for key, m in it.key.items())]
        best = min(hits, key=lambda entry: entry.priority)
        return int(best.action[-1]), best.data["is_its_turn"]

    first, last = hops
    assert Counter(map(chosen, range(16))) == {(first, 1): 1, (first, 0): 6, (last, 1): 1, (last, 0): 8}


def test_the_lowest_threshold_fits_its_tables():
    sizes, schema = Counter(entry.table for entry in congestion_entries(1)), Schema.of("reporter")
    assert len(sizes) == 2 and all(size < schema.table(table)["size"] for table, size in sizes.items())


def test_with_overrides_the_switch_reports_from_the_lowest_depth_and_says_so(roles, caplog):
    overrides = "detect.overrides=[{node=1, congestion_high='8KB'}, {node=2, congestion_high=5000, hop_latency='5us'}]"
    address = roles.collector("--set", overrides).address_of("control")
    with socket.create_connection(address) as control:
        control.sendall(b'{"type": "hello", "version": 1, "process": 1, "role": "reporter"}\n')
        rules = json.loads(control.makefile().readline())["detect"]
    settings, switch = config.load(EXAMPLES / "reporter.toml"), Mock()
    with patch("hopscope_switch.reporter.role.Link"):
        ReporterRole(switch, settings, settings.role).follow(rules)
    periods, pace, *depths = switch.install.call_args.args[1]
    assert depths == list(congestion_entries(100))
    assert periods.data["latency_mask"] == pace.data["latency_mask"] == 2**32 - 4096
    assert rules["congestion_high"] == 1000 and "from a depth of 100" in caplog.text


@pytest.mark.parametrize(
    ("threshold", "step"), [("0ns", 1), ("1ns", 1), ("50us", 32_768), ("65536ns", 65_536), ("1h", 2**32)]
)
def test_latencies_are_rounded_to_steps_within_their_threshold(threshold, step):
    assert latency_mask({"hop_latency": threshold, "flow_latency": "1d"}) == 2**32 - step
    assert latency_mask({"hop_latency": "1d", "flow_latency": threshold}) == 2**32 - step


def load(tmp_path, example, old, new):
    text = (EXAMPLES / f"{example}.toml").read_text()
    assert old in text
    (path := tmp_path / "switch.toml").write_text(text.replace(old, new, 1))
    return config.load(path)


@pytest.mark.parametrize(
    ("rule", "versions"),
    [("dst_port = 80", [4, 6]), ('src_ip = "0.0.0.0/0"', [4]), ('dst_ip = "2001:db8::1"', [6])],
)
def test_a_rule_watches_the_ip_versions_of_its_addresses(tmp_path, rule, versions):
    assert load(tmp_path, "reporter", 'dst_ip = "10.0.0.0/8"', rule).role.watch[0].ip_versions == versions


COLLECTOR = """[[collectors]]
control = "198.51.100.10:7471"
translator_address = "192.0.2.20"
port = 144
mac = "02:00:00:00:01:00"
"""


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("sampling = 64", "sampling = 100", "software_reporter.sampling must be a power of two, not 100"),
        ("port = 144", "port = 145", "software_reporter.port 145 has no"),
        ("# A host.", COLLECTOR, "exclude each other"),
        ("[[watch]]", '[[watch]]\nsrc_ip = "::/0"', "src_ip and dst_ip must both be IPv4 or both be IPv6"),
        ("10.0.0.0/8", "2001:db8::1/64", "dst_ip must be an IP address or a prefix with no host bits set"),
    ],
)
def test_an_unusable_setting_is_refused_by_name(tmp_path, old, new, complaint):
    with pytest.raises(ConfigError, match=complaint):
        load(tmp_path, "reporter_to_software", old, new)

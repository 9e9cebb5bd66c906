"""The reporter's control plane with no switch."""

import json
import socket
from unittest.mock import Mock, patch

import pytest
from harness import ROOT
from hopscope_switch import config
from hopscope_switch.reporter.role import ReporterRole, at_least, congestion_entries

EXAMPLES = ROOT / "p4/examples"


@pytest.mark.parametrize("threshold", [0, 1, 50, 128, 255, 256, 1000])
def test_the_prefixes_of_a_threshold_match_exactly_the_values_from_it_up(threshold):
    prefixes = at_least(threshold, 8)
    matched = [value for value in range(256) if any(value & p.mask == p.value for p in prefixes)]
    assert matched == list(range(threshold, 256))


def test_with_overrides_the_switch_reports_from_the_lowest_depth_and_says_so(roles, caplog):
    overrides = "detect.overrides=[{node=1, congestion_high='8KB'}, {node=2, congestion_high=5000}]"
    address = roles.collector("--set", overrides).address_of("control")
    with socket.create_connection(address) as control:
        control.sendall(b'{"type": "hello", "version": 1, "process": 1, "role": "reporter"}\n')
        rules = json.loads(control.makefile().readline())["detect"]
    settings, switch = config.load(EXAMPLES / "reporter.toml"), Mock()
    with patch("hopscope_switch.reporter.role.Link"):
        ReporterRole(switch, settings, settings.role).follow(rules)
    assert switch.install.call_args.args[1][1:] == list(congestion_entries(100))
    assert rules["congestion_high"] == 1000 and "from a depth of 100" in caplog.text

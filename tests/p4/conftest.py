"""The files on_*.py need P4 tools and root, so only `make test-p4` names them to pytest."""

import os
import sys
from pathlib import Path

import pytest
from bmv2_lab import Lab
from fake_bf_runtime import Client, connect
from harness import ROOT
from hopscope_switch import config
from hopscope_switch.reporter.role import ReporterRole
from hopscope_switch.translator.role import TranslatorRole


@pytest.fixture
def build():
    """Where make has put the compiled programs."""
    return Path(os.environ["HOPSCOPE_P4_BUILD"]).resolve()


@pytest.fixture
def lab(tmp_path, build):
    with Lab(tmp_path, build) as lab:
        yield lab


@pytest.fixture
def client(monkeypatch):
    monkeypatch.setitem(sys.modules, "bfrt_grpc.client", client := Client())
    return client


@pytest.fixture
def set_up(client, tmp_path):
    """Starts an example, with pairs of old and new text. The client's `writes` are then those of this start."""

    def set_up(program, *changes):
        text = (ROOT / f"p4/examples/{program}.toml").read_text()
        for old, new in changes:
            assert old in text
            text = text.replace(old, new, 1)
        (path := tmp_path / "switch.toml").write_text(text)
        settings = config.load(path)
        client.writes.clear()
        role = {"reporter": ReporterRole, "translator": TranslatorRole}[program]
        role = role(connect(program), settings, settings.role)
        role.set_up()
        return role

    return set_up

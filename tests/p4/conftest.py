"""The files on_*.py need P4 tools and root, so only `make test-p4` names them to pytest."""

import os
from pathlib import Path

import pytest
from bmv2_lab import Lab


@pytest.fixture
def build():
    """Where make has put the compiled programs."""
    return Path(os.environ["HOPSCOPE_P4_BUILD"]).resolve()


@pytest.fixture
def lab(tmp_path, build):
    with Lab(tmp_path, build) as lab:
        yield lab

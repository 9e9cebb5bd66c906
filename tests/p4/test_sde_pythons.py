"""The control plane's tests again, on the versions of Python that the SDE's modules are built for."""

import subprocess

import pytest
from harness import ROOT, missing

TESTS = [
    f"tests/p4/test_{name}.py"
    for name in ("bf_runtime", "control_plane", "reporter_control", "translator_control")
]


@pytest.mark.parametrize("version", ["3.8", "3.10"])
def test_the_control_planes_tests_pass(version, tmp_path):
    folder = ROOT / f".tools/python{version}"
    if not (folder / "requirements.txt").exists():
        missing(f"Python {version} is not in {folder}; scripts/prerequisites.sh puts it there")
    python = folder / "bin/python"
    assert subprocess.check_output([python, "--version"], text=True).startswith(f"Python {version}.")
    command = [python, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--basetemp", tmp_path, *TESTS]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600, check=False)
    assert result.returncode == 0, result.stdout + result.stderr

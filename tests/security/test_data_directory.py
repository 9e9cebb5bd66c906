"""Who can read the data directory."""

import os
import stat

import pytest
from harness import LOCAL, eventually, settings
from packets import Flow, Hop, drop_report, report
from traffic import feed

FILES = settings({"watch.flows": "[{src_port = 7}]", "recorder.after": "10ms", "recorder.drop_burst": 1})


@pytest.fixture(autouse=True)
def usual_umask():
    own = os.umask(0o022)
    yield
    os.umask(own)


def readable_by_others(folder):
    return [path.name for path in (folder, *folder.rglob("*")) if path.lstat().st_mode & 0o077]


def test_it_is_made_private_and_one_that_was_not_is_tightened(start, tmp_path):
    data = tmp_path / "data"
    appliance = start("run", *LOCAL, *FILES, "--data-dir", data)
    feed(appliance, [drop_report(Flow(), 1, 1, 0, 71), report(Flow(src_port=7), [Hop(1)])])
    appliance.wait_for("recorded")
    assert readable_by_others(data) == []
    appliance.stop()
    assert {".parquet", ".pcapng", ".sqlite", ".json"} <= {path.suffix for path in data.rglob("*")}
    assert readable_by_others(data) == []

    for path in (data, *data.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)
    start("run", *LOCAL, "--data-dir", data).wait_for("serving")
    assert readable_by_others(data) == []


def test_in_a_folder_that_serves_others_only_its_own_files_are_tightened(start, tmp_path):
    home = tmp_path / "home"
    (home / "public_html").mkdir(parents=True)
    start("run", *LOCAL, "--data-dir", home).wait_for("serving")
    assert readable_by_others(home) == ["home", "public_html"]


def test_a_temporary_one_is_private(start, tmp_path):
    (tmp_path / "temporary").mkdir()
    start("demo", "--http", "127.0.0.1:0", env={"TMPDIR": str(tmp_path / "temporary")})
    (folder,) = eventually(lambda: list(tmp_path.glob("temporary/hopscope-*")), "the folder")
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700

"""Writes the fixtures that are missing, with the binary under test. pytest runs it only when it is named."""

import gzip
import json
import shutil
import time

import story
from control import HELLO, TRANSLATOR_HELLO, Peer
from harness import eventually, run, settings
from packets import send
from snapshot import FIXTURES
from test_released_wire import dta_of_the_story


def test_write_a_data_directory(roles):
    target = FIXTURES / f"data-{run('--version').stdout.split()[-1]}"
    if target.exists():
        return
    collector = roles.collector(
        *story.WATCH, *settings({"detect.congestion_high": 1500, "names.nodes.2": "core"})
    )
    translator, reporter = roles.translator(), roles.reporter()
    time.sleep(1)
    for payload in story.REPORTS[:-1]:
        send(reporter.address_of("reports"), payload)
        time.sleep(0.1)
    eventually(lambda: collector.get("/api/v1/incident-files")["items"], "an incident file")
    for process in (reporter, translator, collector):
        process.stop()
    shutil.copytree(roles.folder, target, ignore=shutil.ignore_patterns("*.lock"))


def test_write_dta(tmp_path):
    if not (target := FIXTURES / "dta-1.hex.gz").exists():
        lines = "\n".join(packet.hex() for packet in dta_of_the_story(tmp_path))
        target.write_bytes(gzip.compress(lines.encode(), mtime=0))


def test_write_control_replies(roles):
    if not (target := FIXTURES / "control-1.json").exists():
        address, replies = roles.collector(*story.WATCH).address_of("control"), {}
        for hello in (HELLO, TRANSLATOR_HELLO):
            with Peer(address) as peer:
                replies[hello["role"]] = [peer.ask(hello), peer.ask({"type": "counts", "ledger": {}})]
        target.write_text(json.dumps(replies, indent=1) + "\n")

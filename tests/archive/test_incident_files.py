"""The flight recorder's files, read back by hopscope elsewhere, by Wireshark and in Chromium."""

import json
import re
import subprocess

import pytest
from browser import Tab, launch
from harness import LOCAL, Process, eventually, replay, require_program, run, run_json, settings
from packets import Flow, Hop, capture_of, report, send
from playwright.sync_api import expect
from test_why import VICTIM, assert_explains_the_episode, episode

RECORD = settings({"recorder.enabled": "true"})


def congestion_files(appliance):
    return [it for it in appliance.get("/api/v1/incident-files")["items"] if it["cause"] == "congestion"]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The first file that the demo wrote for congestion, taken from its console, and its own answer to `why`."""
    folder = tmp_path_factory.mktemp("demo")
    process = Process(folder / "process", "demo", *LOCAL[:2], "--set", "detect.congestion_high=900")
    try:
        (listed,) = eventually(lambda: congestion_files(process), "an incident file")
        with launch() as browser:
            tab = Tab(browser, process.url)
            tab.page.goto(f"{process.url}/incidents")
            row = tab.page.get_by_role("region", name="Incident files").locator("tr", has_text="Congestion")
            with tab.page.expect_download() as download:
                row.last.get_by_role("button").click()
            download.value.save_as(folder / "ticket.pcapng")
            tab.close()
        (answer,) = run_json("why", "--url", process.url, "--event", listed["event"]["id"])
    finally:
        process.kill()
    return folder / "ticket.pcapng", listed, answer


def without_run(answer):
    """The second half of an event's id counts the events of its run."""
    return answer | {"event": answer["event"][:16]}


def test_the_demos_file_gives_the_same_answer_elsewhere(demo, start, tmp_path):
    file, listed, answer = demo
    assert answer["culprits"] and "edge-" in answer["sentences"][0]
    (offline,) = run_json("why", "--from", file, "--event", listed["event"]["id"], cwd=tmp_path)
    assert without_run(offline) == without_run(answer)
    assert run_json("why", "--from", file, "--set", "detect.congestion_high=4000") == []

    opened = start("open", file, *LOCAL[:2])
    with launch() as browser:
        tab = Tab(browser, opened.url)
        tab.page.goto(f"{opened.url}/")
        expect(tab.page.get_by_role("region", name="Incidents")).to_contain_text("Congestion")
        tab.page.get_by_role("link", name="Incidents", exact=True).click()
        tab.page.locator("tr[data-incident]", has_text="Congestion").last.get_by_role("link").first.click()
        tab.page.get_by_role("link", name="Why").click()
        # The console gives times as local ones.
        for part in re.split(r"\S+Z", answer["sentences"][0]):
            expect(tab.page.locator(".prose").first).to_contain_text(part)
        expect(tab.page.locator("main")).to_contain_text(f"{answer['culprits'][0]['flow']['src_port']} → ")
        tab.close()


def test_wireshark_reads_every_report(demo):
    file, listed, _ = demo
    command = [require_program("tshark"), "-r", file, "-T", "fields", "-e", "udp.dstport"]
    ports = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert ports == ["54321"] * listed["reports"] and listed["reports"] > 1000


def test_two_reporters_fill_one_file(roles):
    collector, _ = roles.collector("--set", "recorder.before=1h"), roles.translator()
    first, second = roles.reporter(), roles.reporter("--listen", "127.0.0.1:0")
    send(second.address_of("reports"), report(Flow(src_port=99), [Hop(7)]))
    for at in range(0, len(payloads := episode()), 100):
        send(first.address_of("reports"), *payloads[at : at + 100])
    eventually(
        lambda: [it["reports"] for it in congestion_files(collector)] == [len(payloads) + 1], "both parts"
    )
    (file,) = (roles.folder / "incidents").iterdir()
    assert_explains_the_episode(*run_json("why", "--from", file, "--src-port", VICTIM.src_port))
    assert run_json("flows", "--from", file, "--src-port", 99)[0]["path"] == [7]


def test_files_are_rate_limited_and_go_by_size(tmp_path):
    flapping = [report(Flow(), [Hop(1 + at // 2000 % 2)]) for at in range(40_000)]
    capture = capture_of(tmp_path / "flapping.pcap", flapping, step=500_000)
    limits = settings({"recorder.interval": "5s", "recorder.max_mib": 2})
    ledger = replay(capture, *RECORD, *limits, "--data-dir", tmp_path / "data")[1]["archive"]
    assert (ledger["incidents_frozen"], ledger["incidents_skipped"], ledger["recordings_written"]) == (
        4,
        15,
        4,
    )
    kept = sorted(path.name for path in (tmp_path / "data/incidents").iterdir())
    assert kept == [f"20260105T1000{second}.000000000Z-path_change.pcapng" for second in (11, 16)]
    assert "archive" not in replay(capture, "--data-dir", tmp_path / "unasked")[1]


def test_a_file_cannot_redirect_output_and_a_later_format_is_refused(tmp_path):
    replay(capture_of(tmp_path / "episode.pcap", episode()), *RECORD, "--data-dir", tmp_path)
    (file,) = (tmp_path / "incidents").iterdir()
    original, names = file.read_bytes(), b'"names":{"nodes":{},"ports":{}}'
    assert names in original
    file.write_bytes(
        original.replace(names, json.dumps({"data_dir": "taken"})[1:-1].ljust(len(names)).encode())
    )
    run("replay", file, cwd=tmp_path)
    assert not (tmp_path / "taken").exists()
    file.write_bytes(original.replace(b'"hopscope_incident":1', b'"hopscope_incident":2'))
    assert "incident file of format 2" in run("why", "--from", file, status=2).stderr

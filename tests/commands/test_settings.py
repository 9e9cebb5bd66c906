"""Settings as people write them, `config check` and `config show`, and the reload of thresholds."""

import json
import os
import pty
import re
import signal
import socket
import subprocess
import tomllib

import pytest
from harness import BINARY, LOCAL, PATIENCE, ROOT, environment, eventually, fetch, run, run_json, settings
from packets import Flow, Hop, report, send

TIDY = """\
[detect]
mode = "interval"
hop_latency = "40us"

[reporter]
filter = false

[[reporter.senders]]
address = "192.0.2.0/24"
time_unit = "us"

[[reporter.senders]]
address = "198.51.100.7"
dialect = "onos"

[kafka.properties]
"linger.ms" = "5"

[names.nodes]
1 = "Spine-A"
"""
AS_TYPED = """\ufeff\
[Detect]
Mode = "Interval"
Hop-Latency = "40 µS"

[REPORTER]
FILTER = "False"

[[REPORTER.Senders]]
Address = "192.0.2.0/24"
Time_Unit = "US"

[[REPORTER.Senders]]
address = "198.51.100.7"
dialect = "ONOS"

[kafka.properties]
Linger.MS = 5

[Names.Nodes]
1 = "Spine-A"
""".replace("\n", "\r\n")


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "hopscope.toml").write_bytes(text.encode())
        return tmp_path / "hopscope.toml"

    return write


def shown(*arguments, **options):
    (config,) = run_json("config", "show", *arguments, **options)
    return config


def test_letter_case_and_the_way_of_saving_make_no_difference(file):
    tidy = shown(file(TIDY))
    assert shown(file(AS_TYPED)) == tidy != shown()
    assert (tidy["detect"]["hop_latency"], tidy["names"]["nodes"]) == ("40us", {"1": "Spine-A"})
    assert shown("--set", "Detect.Hop-Latency=40US")["detect"]["hop_latency"] == "40us"


def test_what_is_shown_reads_back_as_the_same_settings(file):
    printed = run("config", "show", file(TIDY)).stdout
    assert tomllib.loads(printed) == shown(file(TIDY)) == shown(file(printed))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[Detcet]\nRefresh = '1s'", "did you mean detect.refresh?"),
        ("[reporter]\nhop_latency = '1s'", "did you mean detect.hop_latency?"),
        ("[[reporter.senders]]\naddress = '10.0.0.1'\ntimeunit = 'us'", "did you mean time_unit?"),
        ("[detect]\nrefresh = '1s'\nRefresh = '2s'", "detect.refresh is set twice"),
        ("[[watch.flows]]\ndst_port = 1\nDst_Port = 2", "dst_port is set twice"),
        ("[http]\ntoken = 'a'\ntoken_file = 'b'", "http.token is set twice"),
        ("[http]\nallowed_hosts = ['https://a.example']", "http.allowed_hosts[0]"),
        ("[detect]\nrefresh =\u00a0'1s'", "no-break space"),
        ("```toml\n[detect]\n```", "code fence"),
        ("[[watch.flows]]\ndst_port = 'http'", "watch.flows[0].dst_port"),
        ("[kafka]\nsasl = 'plain'", "go together"),
        ("[influx]\nca_file = '/dev/null'", "influx.ca_file"),
    ],
)
def test_check_names_the_fault(file, text, words):
    assert words in run("config", "check", file(text), status=2).stderr


def test_a_unit_that_may_be_months_is_refused_wherever_it_is_typed(file, start):
    appliance = start("run", *LOCAL)
    complaints = [
        run("config", "check", file("[journal]\nmax_age = '1M'"), status=2).stderr,
        run("config", "show", "--set", "watch.max_age=1M", status=2).stderr,
        run("config", "show", env={"HOPSCOPE_INFLUX_RETENTION": "1M"}, status=2).stderr,
        run("doctor", "--duration", "1M", status=2).stderr,
        run("events", "--since", "1M", "--url", appliance.url, status=2).stderr,
    ]
    for route in ("events?since", "packets?until", "paths?at", "events/live?wait"):
        status, body = fetch(f"{appliance.url}/api/v1/{route}=1M")
        assert status == 400
        complaints.append(body)
    assert [it for it in complaints if "`1M` is ambiguous" not in it] == []


def test_numbers_and_truth_values_in_a_lists_entries_may_be_quoted(file):
    text = "watch.flows = [{{name = '7', dst_port = {}}}]\nreporter.senders = [{{address = '::1', shared_clock = {}}}]"
    assert shown(file(text.format("'5201'", "'True'"))) == shown(file(text.format(5201, "true")))


def test_durations_may_be_weeks_and_years(file):
    given = shown(file("journal.max_age = '2y'\nwatch.max_age = '4 Weeks'\nrecorder.max_age = '1w'"))
    assert [given[it]["max_age"] for it in ("journal", "watch", "recorder")] == ["730d", "28d", "7d"]


# 192.0.2.0/24 is kept for documentation, so no host has it.
@pytest.mark.parametrize(
    ("command", "wrong", "key"),
    [
        ("run", {"http.listen": "0.0.0.0:0"}, "http.token"),
        ("run", {"reporter.listen": "192.0.2.77:54321"}, "reporter.listen"),
        ("run", {"reporter.interface": "nowhere0"}, "reporter.interface"),
        ("run", {"data_dir": "/dev/null/data"}, "/dev/null"),
        (
            "run",
            {"kafka.brokers": "127.0.0.1:1", "kafka.properties.max.in.flight": 9},
            "kafka.properties",
        ),
        ("reporter", {"reporter.xdp": "nowhere0"}, "reporter.xdp"),
        ("translator", {"translator.listen": "0.0.0.0:0"}, "translator.allowed_senders"),
        ("translator", {"translator.roce_address": "192.0.2.77"}, "translator.roce_address"),
        ("collector", {"control.listen": "0.0.0.0:0"}, "control.token"),
        ("collector", {"collector.roce_address": "192.0.2.77"}, "collector.roce_address"),
        ("collector", {"collector.responder": "verbs", "collector.rdma.device": "none0"}, "verbs"),
        ("baseline", {}, "baseline.interface"),
    ],
)
def test_check_refuses_what_a_start_refuses(tmp_path, command, wrong, key):
    any_port = dict.fromkeys(["http.listen", "reporter.listen", "translator.listen"], "127.0.0.1:0")
    flags = settings(any_port | wrong)
    assert key in run("config", "check", "--for", command, *flags, status=2, cwd=tmp_path).stderr
    assert list(tmp_path.iterdir()) == []
    assert key in run(command, *flags, status=2, cwd=tmp_path).stderr


def test_check_passes_beside_a_process_that_has_the_port_and_writes_nothing(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = settings({"http.listen": f"127.0.0.1:{taken.getsockname()[1]}"})
        assert run_json("config", "check", *flags, cwd=tmp_path) == [{"type": "config", "valid": True}]
    assert list(tmp_path.iterdir()) == []


def test_a_reporter_needs_none_of_the_sinks_files(file):
    shared = file("[influx]\nurl = 'https://a.example'\nca_file = 'absent'\ntoken_file = 'absent'")
    run("config", "check", shared, "--for", "reporter")
    assert "influx.ca_file" in run("config", "check", shared, "--for", "collector", status=2).stderr


def reference():
    """The default and the meaning of each key in the manual."""
    page = (ROOT / "docs/reference/settings.md").read_text()
    rows = re.findall(r"^\| `([\w.\[\]]+)` \| (.*) \| (.*) \|$", page, re.MULTILINE)
    return {key: (default, meaning) for key, default, meaning in rows}


def test_the_manual_gives_every_setting_with_its_default():
    manual = {key: default for key, (default, _) in reference().items()}
    sections = {name: table for name, table in shown().items() if table}
    defaults = {f"{name}.{key}": value for name, table in sections.items() for key, value in table.items()}
    assert len(defaults) > 50
    # These depend on other settings or on the command, and `config show` works them out.
    for key in ("detect.queue_occupancy", "detect.congestion_high", "recorder.enabled", "reporter.ipv6"):
        assert manual[key] == "not set"
        del defaults[key]
    for key, value in defaults.items():
        if value in ([], {}):
            assert any(it.startswith(key) for it in manual), key
        else:
            assert manual[key] == f"`{json.dumps(value)}`"


def test_the_ranges_in_the_manual_are_enforced():
    ranges = {
        key: found
        for key, (_, meaning) in reference().items()
        if "[]" not in key
        and (found := re.search(r"It must be (a power of two )?from (\d+) to (\d+)\.", meaning))
    }
    assert len(ranges) > 25
    for end in (2, 3):
        run("config", "show", *settings({key: found[end] for key, found in ranges.items()}))
    for key, found in ranges.items():
        for wrong in (int(found[2]) // 2 if found[2] != "0" else -1, int(found[3]) * 2):
            assert key in run("config", "show", "--set", f"{key}={wrong}", status=2).stderr


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("traffic.epoch=2h", "traffic.epoch must be from 1s to 1h, not 2h"),
        ("translator.grace=501ms", "translator.grace must be 500ms or less"),
        ("journal.max_age=0", "journal.max_age must be at least 1s"),
        ("influx.retention=5m", "influx.retention must be at least 1h"),
        ("traffic.exact_rate=999", "traffic.exact_rate must be at least 1000, not 999"),
        ("collector.mtu=1500", "collector.mtu must be a power of two from 256 to 4096, not 1500"),
        ("baseline.name=''", "baseline.name must not be empty"),
        ("reporter.senders=[{address='::1', clock_bits=7}]", "senders[0].clock_bits must be from 8 to 64"),
        (f"watch.flows=[{'{},' * 65}]", "watch.flows may have 64 entries at most"),
    ],
    ids=lambda text: text[:24],
)
def test_each_kind_of_limit_is_named(setting, words):
    assert words in run("config", "show", "--set", setting, status=2).stderr


def reload(process, outcome):
    before = process.output.count(outcome)
    process.popen.send_signal(signal.SIGHUP)
    eventually(lambda: process.output.count(outcome) > before, outcome)


@pytest.mark.parametrize("is_one_process", [True, False])
def test_thresholds_reload_on_both_sides(start, roles, file, is_one_process):
    slow = "[detect]\nrefresh = '1h'\nflow_latency = '1s'\n"
    path = file(slow + "hop_latency = '1ms'")
    if is_one_process:
        collector = reporter = start("run", *LOCAL, "--config", path)
    else:
        collector, _, reporter = roles.collector("--config", path), roles.translator(), roles.reporter()

    def latencies(*values):
        send(reporter.address_of("reports"), *(report(Flow(), [Hop(1, latency=it)]) for it in values))

    def events():
        items = collector.get("/api/v1/events", type="hop_latency")["items"]
        return [(event["reason"], event["value"]) for event in reversed(items)]

    def await_resending(value):
        """Within the hour, only new rules bring a refresh."""
        eventually(lambda: latencies(value) or ("refresh", value) in events(), "the flow's refresh")

    latencies(1000, 1500)
    eventually(lambda: reporter.get("/api/v1/ledger")["reporter"]["reports_filtered"] == 1, "the filter")
    eventually(lambda: events() == [("new", 1000)], "the flow")

    file(slow + "hop_latency = '40ns'\n[journal]\nmax_mib = 5")
    reload(collector, "changed detect.hop_latency")
    assert "need a restart: journal.max_mib" in collector.output
    await_resending(1010)
    latencies(1050, 1051, 1011, 1010)
    eventually(lambda: events()[-2:] == [("change", 1051), ("change", 1010)], "the narrow threshold")

    file(slow + "hop_latency = 'soon'")
    reload(collector, "detect.hop_latency: `soon` is not a duration")
    assert collector.get("/api/v1/thresholds")["hop_latency"] == 40

    file(slow + "hop_latency = '1us'")
    reload(collector, "changed detect.hop_latency")
    await_resending(1020)
    latencies(2020, 2021)
    eventually(lambda: events()[-2:] == [("refresh", 1020), ("change", 2021)], "the wide threshold")
    assert collector.get("/api/v1/thresholds")["hop_latency"] == 1000
    reload(reporter, "no threshold took a new value")


def test_an_incident_file_carries_the_thresholds_that_were_reloaded(start, file):
    recorder = "[recorder]\nafter = '100ms'\n"
    appliance = start("run", *LOCAL, "--config", file(recorder))
    assert appliance.url
    file(recorder + "[detect]\ncongestion_high = 50")
    reload(appliance, "changed detect.congestion_high")
    send(appliance.address_of("reports"), *(report(Flow(), [Hop(1, occupancy=it)]) for it in (5, 60, 5)))
    (listed,) = eventually(lambda: appliance.get("/api/v1/incident-files")["items"], "the file")
    (path,) = file("").parent.rglob(listed["name"])
    assert [it["reason"] for it in run_json("events", "--from", path, "--type", "congestion")] == [
        "end",
        "start",
    ]


def test_settings_from_a_pipe_are_not_read_again(start, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    appliance = start("run", *LOCAL, "--config", tmp_path / "pipe")
    (tmp_path / "pipe").write_text("detect.hop_latency = '40ns'")
    assert appliance.url
    reload(appliance, "is not a file that can be read again")
    assert appliance.get("/api/v1/thresholds")["hop_latency"] == 40


def test_closing_the_terminal_still_stops_it():
    window, terminal = pty.openpty()
    command = ["setsid", "--ctty", "env", "--default-signal=HUP", BINARY, "demo", *LOCAL[:2]]
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    with subprocess.Popen(command, env=environment(), **streams) as demo:
        try:
            os.close(terminal)
            with open(window) as screen:
                assert any("http://" in line for line in screen)
            demo.wait(PATIENCE)
        finally:
            demo.kill()

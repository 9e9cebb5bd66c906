"""Capture files and settings as people have them, and as they get them wrong."""

import gzip
import lzma
import random
import subprocess
from time import time_ns

import pytest
from harness import BINARY, replay, require_program, run, run_json
from packets import START, Flow, Hop, big_endian_pcapng, capture_of, frame, pcap, report

REPORTS = [report(Flow(src_port=port), [Hop(1), Hop(2)], sequence=port) for port in range(3)]


@pytest.fixture
def capture(tmp_path):
    return capture_of(tmp_path / "three.pcap", REPORTS)


def test_every_kind_of_file_decodes_alike(capture, tmp_path):
    expected, other = run_json("decode", capture), tmp_path / "other"
    assert len(expected) == 3
    frames = [(START + 1000 * at, frame(payload)) for at, payload in enumerate(REPORTS)]
    for content in [
        pcap(frames, order=">"),
        pcap(((time, data[14:]) for time, data in frames), link_type=101),
        pcap(((time, bytes(2) + data) for time, data in frames), link_type=113),
        pcap(((time, data[12:14] + bytes(18) + data[14:]) for time, data in frames), link_type=276),
        pcap(((time, b"\2\0\0\0" + data[14:]) for time, data in frames), link_type=0),
        gzip.compress(pcap(frames)),
        gzip.compress(pcap(frames)[:50]) + gzip.compress(pcap(frames)[50:]),
        big_endian_pcapng(frames),
        pcap((time, data + b"trailer") for time, data in frames),
    ]:
        other.write_bytes(content)
        assert run_json("decode", other) == expected
    for kind in ("pcapng", "pcap"):
        subprocess.run([require_program("editcap"), "-F", kind, capture, other], check=True)
        assert run_json("decode", other) == expected
    for content in (capture.read_bytes(), gzip.compress(other.read_bytes())):
        other.write_bytes(content)
        with other.open() as standard_input:
            assert run_json("decode", "-", stdin=standard_input) == expected


def test_a_compressed_capture_that_is_cut_short_yields_its_whole_packets_and_a_warning(capture):
    capture.write_bytes(gzip.compress(capture.read_bytes(), compresslevel=0)[:-20])
    result = run("decode", capture)
    assert len(result.stdout.splitlines()) == 2 and "is cut short after packet 2" in result.stderr


@pytest.mark.parametrize("undated", [0, 2])
def test_a_packet_with_no_time_ends_no_flow(tmp_path, undated):
    frames = [(0 if at == undated else START + at, frame(REPORTS[0])) for at in range(5)]
    (tmp_path / "in").write_bytes(pcap(frames))
    events, _ = replay(tmp_path / "in")
    assert {(event["reason"], event["time"][:10]) for event in events} == {("new", "2026-01-05")}
    assert "no time for 1 of its packets" in run("decode", tmp_path / "in").stderr


def test_malformed_reports_are_counted_by_reason_and_sender_and_other_traffic_is_not(tmp_path):
    frames = [
        frame(REPORTS[0][:-6], "192.0.2.66", 7777),
        frame(b"\x70" + REPORTS[0][1:], "192.0.2.66", 7777),
        frame(REPORTS[0], "192.0.2.10", 7777),
        frame(report(Flow(), [Hop(node) for node in range(17)]), "192.0.2.77", 7777),
        frame(report(Flow(), [Hop(1), Hop(2)], sequence=5), "192.0.2.10", 7777),
        frame(b"a DNS query", port=53),
        bytes(12) + b"\x08\x06" + bytes(28),
    ]
    (tmp_path / "mixed.pcap").write_bytes(pcap((START, data) for data in frames))
    _, ledger = replay(tmp_path / "mixed.pcap")
    assert [ledger[f"reports_{what}"] for what in ("received", "decoded", "rejected")] == [5, 2, 3]
    assert ledger["reporter"]["frames_skipped"] == 2
    assert {
        sender["address"]: (sender["rejected"], sender["reports_lost_upstream"])
        for sender in ledger["senders"]
    } == {
        "192.0.2.66": ({"truncated": 1, "unknown_version": 1}, 0),
        "192.0.2.10": ({}, 4),
        "192.0.2.77": ({"too_many_hops": 1}, 0),
    }
    assert "too_many_hops: the path has more than 16 hops" in run("replay", tmp_path / "mixed.pcap").stdout


@pytest.mark.parametrize("kind", ["pcap", "pcapng"])
def test_a_capture_cut_short_yields_its_whole_packets_and_a_warning(capture, tmp_path, kind):
    cut = tmp_path / "cut"
    subprocess.run([require_program("editcap"), "-F", kind, capture, cut], check=True)
    cut.write_bytes(cut.read_bytes()[:-10])
    result = run("decode", cut, "--json")
    assert len(result.stdout.splitlines()) == 2
    assert f"{cut} is cut short after packet 2" in result.stderr


@pytest.mark.parametrize("command", ["decode", "replay"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b"time,source,destination\n" * 9, "not a pcap"),
        (gzip.compress(b"x" * 99), "once decompressed, it is not a pcap"),
        (gzip.compress(pcap([]))[:12], "gzip, and damaged"),
        (lzma.compress(pcap([])), "xz -dc"),
        (pcap([])[:10], "file header"),
        (pcap([]), "no packets"),
        (pcap([(START, frame(REPORTS[0]))])[:-1], "cut short"),
        (pcap([(START, b"x")], link_type=105), "link type"),
    ],
)
def test_an_unreadable_file_exits_2_and_is_named(tmp_path, command, content, cause):
    file = tmp_path / "input.pcap"
    if content is not None:
        file.write_bytes(content)
    result = run(command, file, status=2)
    assert str(file) in result.stderr and cause in result.stderr


def test_no_damage_to_a_capture_makes_a_replay_panic_or_lose_count(tmp_path):
    chance, file = random.Random(1), tmp_path / "damaged"
    reports = [
        report(
            Flow(src_port=at % 7), [Hop(1), Hop(2, occupancy=at * 9)], chance.choice(["0.5", "1.0", "2.0"])
        )
        for at in range(200)
    ]
    subprocess.run([require_program("editcap"), capture_of(tmp_path / "whole", reports), file], check=True)
    statuses = set()
    for whole in [(tmp_path / "whole").read_bytes(), file.read_bytes()] * 30:
        damaged = bytearray(whole)
        for _ in range(chance.choice([3, 300])):
            damaged[chance.randrange(len(damaged))] = chance.choice([0, 255, chance.randrange(256)])
        file.write_bytes(damaged)
        result = subprocess.run(
            [BINARY, "replay", file, "--json"], capture_output=True, timeout=60, check=False
        )
        assert result.returncode == 2 or (result.returncode == 0 and b'"balanced":true' in result.stdout), (
            result.stderr
        )
        statuses.add(result.returncode)
    assert 0 in statuses


def test_shifted_to_now_a_capture_ends_now_and_keeps_its_spacing(tmp_path, influx):
    before = time_ns()
    replay(capture_of(tmp_path / "long.pcap", REPORTS, step=5 * 10**9), "--shift-to-now", *influx.flags)
    times = [row["time"] for row in influx.rows("SELECT path FROM flow_path")]
    assert before <= times[-1] <= time_ns()
    assert [times[-1] - moment for moment in times] == [10**10, 5 * 10**9, 0]


def test_a_replay_whose_sink_is_down_fails_and_says_which(capture):
    result = run("replay", capture, "--influx", "http://127.0.0.1:1", "--sink-timeout", "300ms", status=1)
    assert "influx at http://127.0.0.1:1" in result.stderr


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("detect.hop_latncy=40ns", "did you mean detect.hop_latency?"),
        ("detect.hop_latency=40", "detect.hop_latency: `40` is not a duration"),
        ("detect.queue_occupancy=-1", "detect.queue_occupancy"),
        ("detect.mode=sometimes", "`threshold` or `interval`"),
        ("detect.congestion_low=5000", "detect.congestion_low"),
        ("reporter.copies=5", "reporter.copies must be from 1 to 4"),
        ("reporter.filter=perhaps", "reporter.filter"),
        ("collector.store_mib=100", "collector.store_mib must be a power of two"),
        ("influx.url=ftp://x", "influx.url"),
        ("detect", "key=value"),
    ],
)
def test_a_wrong_setting_exits_2_and_is_named(capture, setting, words):
    assert words in run("replay", capture, "--set", setting, status=2).stderr


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[detect]\nrefersh = '1s'", "did you mean detect.refresh?"),
        ("[detect]\nrefresh = 10", "detect.refresh"),
        ("[[reporter.senders]]\naddress = '10.0.0.1'\nunit = 'us'", "reporter.senders[0].unit"),
        ("[http]\ntoken = sesame", "line 2"),
    ],
)
def test_a_wrong_file_exits_2_naming_itself_and_the_place_but_no_secret(capture, tmp_path, text, words):
    (tmp_path / "wrong.toml").write_text(text)
    error = run("replay", capture, "--config", tmp_path / "wrong.toml", status=2).stderr
    assert "wrong.toml" in error and words in error and "sesame" not in error


def test_flags_beat_set_which_beats_variables_which_beat_the_file(capture, tmp_path):
    file = tmp_path / "notepad.toml"
    file.write_bytes(b'\xef\xbb\xbf[reporter]\r\ntime_unit = "US"\r\n')

    def latency(*flags, **variables):
        events = run_json("replay", capture, "--config", file, *flags, env=variables)
        return next(event["value"] for event in events if event["type"] == "hop_latency")

    milliseconds, nanoseconds = {"HOPSCOPE_REPORTER_TIME_UNIT": "ms"}, ("--set", "reporter.time_unit=ns")
    assert latency() == 10**6
    assert latency(**milliseconds) == 10**9
    assert latency(*nanoseconds, **milliseconds) == 10**3
    assert latency("--time-unit", "us", *nanoseconds, **milliseconds) == 10**6

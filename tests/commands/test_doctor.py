"""`hopscope doctor` on captures, a port and an interface. Its advice must cure what it finds."""

import json
import socket

import pytest
from harness import PATIENCE, replay, run, run_json
from packets import send
from scapy.layers.inet import UDP
from telemetry import HOPS, NARROW_BIT_6, hop, int_1_0, report_1_0, sent, shim_1_0, udp_frame, values, write

MS = 10**6


def report(hops=HOPS, sequence=0, **layout):
    return report_1_0(udp_frame(shim_1_0(int_1_0(hops, **layout))), sequence=sequence)


def ticking(count, nanoseconds_per_tick=1.0, offset=5000, step=100 * MS, **outer):
    """Reports from two switches whose 32-bit clocks run, the second `offset` ticks ahead."""
    for number in range(count):
        now = 2**32 - 999 + int(number * step / nanoseconds_per_tick)
        hops = [hop(1, ingress_ts=now), hop(2, ingress_ts=now + offset)]
        yield number * step, sent(report(hops, number), **outer)


def codes(lines, *severities):
    return {line["code"] for line in lines if line.get("severity") in (severities or ("problem", "warning"))}


def text_of(lines, code):
    return next(line["text"] for line in lines if line.get("code") == code)


@pytest.fixture
def examine(tmp_path):
    return lambda frames, *flags: run_json("doctor", write(tmp_path / "in", frames), *flags)


@pytest.fixture
def cure(tmp_path):
    """The flags that apply what doctor printed."""

    def cure(lines):
        (tmp_path / "cure.toml").write_text(next(line["toml"] for line in lines if "toml" in line))
        return "--config", tmp_path / "cure.toml"

    return cure


def test_a_healthy_sender_is_described_and_nothing_is_found(examine):
    sender, *rest = examine(ticking(60))
    assert {
        key: sender[key] for key in ("address", "ports", "versions", "dialect", "time_unit", "paths")
    } == {
        "address": "192.0.2.10",
        "ports": [54321],
        "versions": ["1.0"],
        "dialect": "spec",
        "time_unit": "ns",
        "paths": 60,
    }
    assert codes(rest, "problem", "warning", "note") == {"old_capture"}
    assert rest[-1] == {"type": "summary", "packets": 60, "senders": 1, "problems": 0, "warnings": 0}


def test_the_printed_settings_cure_the_port_and_one_senders_time_unit(examine, cure, tmp_path):
    frames = sorted(
        [*ticking(9, 1000, sender="192.0.2.11", port=5900), *ticking(9, port=5900)], key=lambda pair: pair[0]
    )
    assert codes(examine(frames)) == {"wrong_port"}
    stated = ("--time-unit", "ns")
    lines = examine(frames, *stated)
    assert codes(lines) == {"wrong_port", "wrong_time_unit"}
    assert "doctor" in run("replay", tmp_path / "in", *stated).stderr
    flags = (*cure(lines), *stated)
    assert codes(examine(frames, *flags)) == set()
    assert "doctor" not in run("replay", tmp_path / "in", *flags).stderr
    assert set(values(replay(tmp_path / "in", *flags)[0], "flow_latency", "value")) == {(803,), (803_000,)}
    assert 'address = "192.0.2.11"\ntime_unit = "us"' in run("doctor", tmp_path / "in", *stated).stdout


def test_a_stack_that_two_dialects_fit_is_settled_by_the_senders_other_reports(examine, cure):
    unclear = sent(report([*HOPS], bitmap=0x8200, changes=NARROW_BIT_6))
    assert "ambiguous_dialect" in codes(examine([unclear]))
    frames = [unclear, sent(report(HOPS[:2], bitmap=0x8200, changes=NARROW_BIT_6))]
    lines = examine(frames)
    assert "intcollector" in text_of(lines, "wrong_dialect")
    assert examine(frames, *cure(lines))[0]["decoded"] == 2


def test_a_layout_shorter_than_the_hop_invents_no_switches_and_both_lengths_are_named(examine):
    sender, *rest = examine([sent(report())], "--set", "reporter.hop_layout=node_id:32, skip:64")
    assert sender["rejected"] == {"unknown_layout": 1}
    assert "96 bits, but the header says that a hop has 288" in text_of(rest, "wrong_layout_length")


def test_a_signal_that_the_packets_do_not_have_is_found(examine):
    frames = [sent(report_1_0(udp_frame(shim_1_0(int_1_0(HOPS[:2])), tos=4 << 2), HOPS[2]))]
    assert "wrong_signal" in codes(examine(frames, "--set", "reporter.int_dscp=23"))
    assert "wrong_signal" not in codes(examine(frames, "--set", "reporter.int_dscp=4"))


def test_another_port_is_no_problem_when_an_interface_is_read(examine):
    assert codes(examine(ticking(1, port=5900), "--set", "reporter.interface=eth0")) == set()


def test_a_replay_warns_of_a_wrongly_stated_time_unit_however_slowly_a_pipe_delivers(tmp_path):
    whole = write(tmp_path / "in", ticking(9, 1000)).read_bytes()
    # A socket of packets hands the reader one piece at a time.
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, theirs:
        for piece in (whole[:1], whole[1:2], whole[2:24], whole[24:300], whole[300:]):
            ours.send(piece)
        ours.shutdown(socket.SHUT_WR)
        assert "--time-unit us" in run("replay", "-", "--time-unit", "ns", stdin=theirs).stderr


def test_gaps_reordering_and_bad_checksums_are_counted(examine):
    frames = [sent(report(sequence=number)) for number in (1, 3, 2, 7)]
    frames += [sent(report(sequence=8), chksum=0), sent(report(sequence=9))]
    frames[-1][UDP].chksum = 0x1234
    sender, *rest = examine(frames)
    assert [sender[key] for key in ("missing", "reordered", "bad_ip_checksums", "bad_udp_checksums")] == [
        3,
        1,
        1,
        1,
    ]
    assert codes(rest) == {"sequence_gaps", "bad_checksum"}


def test_fields_that_are_never_filled_and_hops_without_a_node_are_named(examine):
    sender, *rest = examine([sent(report([hop(1, hop_latency=None, tx_utilization=0)], bitmap=0x6100))])
    assert sender["never_filled"] == ["node_id", "hop_latency", "queue_occupancy", "ingress_ts", "egress_ts"]
    assert sender["always_zero"] == ["tx_utilization"]
    assert codes(rest, "problem") == {"no_node_id"}


def test_clocks_that_are_apart_or_drift_are_measured(examine):
    assert "node 2 is 700 ms behind node 1" in text_of(
        examine(ticking(3, offset=-700 * MS + 401)), "clock_skew"
    )
    assert "+20000 ppm" in text_of(examine(ticking(60, 1 / 1.02)), "clock_drift")
    assert "clock_skew" in codes(
        examine(ticking(3, offset=-MS), "--set", "reporter.shared_clock=true"), "problem"
    )


def test_traffic_without_telemetry_is_said_to_be_that(examine):
    lines = examine([udp_frame(b"hello", dport=port) for port in (53, 9999, 9999)])
    assert "9999 (2), 53 (1)" in text_of(lines, "no_telemetry")
    lines = examine([udp_frame(b"hello", dport=9999)], "--report-port", 9999)
    assert "unknown_version" in text_of(lines, "rejected")


def test_sinks_that_do_not_answer_are_problems(examine):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        lines = examine(ticking(1), "--influx", f"http://{address}", "--kafka", address)
    assert [line["text"].split()[0] for line in lines if line.get("code") == "sink_unreachable"] == [
        "InfluxDB",
        "Kafka",
    ]


def test_sinks_that_answer_are_not(examine, influx, kafka):
    lines = examine(ticking(1), *influx.flags, *kafka.flags)
    assert [line["code"] for line in lines if "sink" in line.get("code", "")] == ["sink_reachable"] * 2


def test_a_port_is_watched_until_interrupted_and_one_in_use_is_explained(start):
    doctor = start("doctor", "--listen", "127.0.0.1:0", "--duration", f"{PATIENCE}s")
    host, port = doctor.address_of("reports")
    assert "--interface" in run("doctor", "--listen", f"{host}:{port}", status=2).stderr
    send((host, port), report(sequence=1), report(sequence=4), report(sequence=5)[:-8])
    assert doctor.stop()["packets"] == 3
    lines = [json.loads(line) for line in doctor.output.splitlines() if line.startswith("{")]
    assert (lines[0]["decoded"], lines[0]["rejected"], lines[0]["missing"]) == (2, {"truncated": 1}, 2)
    assert "no_telemetry" in codes(run_json("doctor", "--listen", "127.0.0.1:0", "--duration", "10ms"))

"""Each sender's time unit is learned from its clock, and no latency is exported in a wrong one."""

import socket
import time

import pytest
from harness import LOCAL, eventually, replay, run, run_json, settings
from packets import Flow, Hop, report, send
from telemetry import hop, int_1_0, report_1_0, sent, shim_1_0, udp_frame, values, write

MS = 10**6
TICKS = {"ns": 1, "us": 1000, "ms": MS}


def stacked(ticks, dport=80, **changes):
    """Of a switch that took 700 ticks."""
    hops = [hop(1, hop_latency=700, ingress_ts=ticks, **changes)]
    return report_1_0(udp_frame(shim_1_0(int_1_0(hops)), dport=dport))


def postcard(ticks):
    return report_1_0(udp_frame(), hop(1, hop_latency=700, ingress_ts=ticks))


def clock_in_header_alone(ticks):
    payload = report(Flow(), [Hop(1, latency=700)])
    return payload[:12] + (ticks % 2**32).to_bytes(4, "big") + payload[16:]


def in_data_packet(ticks):
    return udp_frame(stacked(ticks)[58:], src=f"10.1.{ticks >> 8 & 255}.{ticks & 255}")


def running(build, unit, count=10, step=30 * MS, start=0):
    """The clock wraps on the way."""
    return [(start + at * step, build(2**32 - 40 + at * step // TICKS[unit])) for at in range(count)]


def from_sender(frames, sender="192.0.2.10"):
    return [(when, sent(payload, sender)) for when, payload in frames]


def latencies(events):
    return {value for (value,) in values(events, "hop_latency", "value")}


def keep_sending(deliver, build, probe):
    """Reports from a switch whose clock counts microseconds, until the probe has an answer."""

    def send_and_probe():
        deliver(build(time.monotonic_ns() // 1000))
        return probe()

    return eventually(send_and_probe, "an answer", pause=0.01)


def live_latencies(process):
    return latencies(process.get("/api/v1/events", type="hop_latency")["items"])


@pytest.mark.parametrize("unit", TICKS)
@pytest.mark.parametrize("build", [stacked, postcard, clock_in_header_alone, in_data_packet])
def test_a_replay_reads_every_report_in_the_unit_that_its_clock_counts(tmp_path, build, unit):
    frames = running(build, unit)
    capture = write(tmp_path / "in", frames if build is in_data_packet else from_sender(frames))
    events, ledger = replay(capture)
    assert latencies(events) == {700 * TICKS[unit]}
    assert events == replay(capture, "--time-unit", unit)[0]
    assert (ledger["reporter"]["latencies_withheld"], ledger["reporter"]["time_units_assumed"]) == (0, 0)


def test_senders_differ_a_late_one_loses_nothing_and_a_stated_unit_wins(tmp_path):
    frames = from_sender(running(stacked, "ns", 40))
    frames += from_sender(running(lambda ticks: stacked(ticks, 81), "us", start=500 * MS), "192.0.2.11")
    capture = write(tmp_path / "in", sorted(frames, key=lambda pair: pair[0]))
    events, _ = replay(capture)
    assert [(event["time"][20:23], event["value"]) for event in events if "hop" in event] == [
        ("000", 700),
        ("500", 700_000),
    ]
    assert latencies(replay(capture, "--time-unit", "ms")[0]) == {700 * MS}

    # A socket of packets hands the reader one piece at a time.
    whole, (ours, theirs) = capture.read_bytes(), socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, theirs:
        ours.send(whole[:1])
        ours.send(whole[1:2])
        for at in range(2, len(whole), 300):
            ours.send(whole[at : at + 300])
        ours.shutdown(socket.SHUT_WR)
        assert run_json("replay", "-", stdin=theirs)[:-1] == events


@pytest.mark.parametrize("clock", [lambda _: 0, lambda _: 5, lambda ticks: ticks**3 % 4_000_000_007])
def test_a_clock_that_tells_nothing_is_taken_for_nanoseconds_and_that_is_said(tmp_path, clock):
    frames = running(lambda ticks: clock_in_header_alone(clock(ticks)), "ns")
    capture = write(tmp_path / "in", from_sender(frames))
    events, ledger = replay(capture)
    assert (latencies(events), ledger["reporter"]["time_units_assumed"]) == ({700}, 1)
    assert "taken for ns" in run("replay", capture).stderr


def test_a_capture_of_bmv2_needs_no_setting(captures):
    assert 907_000 in latencies(replay(captures / "tr20-md-bmv2-2.pcapng")[0])


def test_live_latencies_wait_for_the_unit_and_an_incident_file_carries_it(start, tmp_path):
    watch = settings({"watch.flows": "[{dst_port = 80}]"})
    appliance = start("run", *LOCAL, "--data-dir", tmp_path / "data", *watch)

    def deliver(payload):
        send(appliance.address_of("reports"), payload)

    assert keep_sending(deliver, stacked, lambda: live_latencies(appliance)) == {700_000}
    deliver(stacked(time.monotonic_ns() // 1000, queue_occupancy=5000))
    eventually(lambda: appliance.get("/api/v1/incident-files")["items"], "an incident file")
    packets = appliance.get("/api/v1/packets", limit=1000)["items"]
    assert {packet.get("delay") for packet in packets} == {None, 700_000}
    assert appliance.stop()["reporter"]["latencies_withheld"] >= 2

    (file,) = (tmp_path / "data").glob("incidents/*")
    assert b'"learned_time_unit":"us"' in file.read_bytes()
    assert latencies(replay(file)[0]) == {700_000}
    assert latencies(replay(file, "--time-unit", "ns")[0]) == {700}


def test_a_live_sender_with_a_stopped_clock_gets_its_latencies_after_a_warning(start):
    appliance = start("run", *LOCAL)

    def deliver(payload):
        send(appliance.address_of("reports"), payload)

    assert keep_sending(deliver, lambda _: stacked(5), lambda: live_latencies(appliance)) == {700}
    appliance.wait_for("127.0.0.1: .* taken for ns")
    ledger = appliance.stop()["reporter"]
    assert ledger["latencies_withheld"] >= 2 and ledger["time_units_assumed"] == 1


def test_a_queue_that_fills_does_not_pass_for_a_slow_clock(tmp_path):
    # Packets come every 5 ms and leave every 10 ms.
    hops = [Hop(1, latency=700 + 5000 * at, clock=10**7 + 5000 * at) for at in range(50)]
    frames = [(10 * MS * at, report(Flow(), [it])) for at, it in enumerate(hops)]
    assert min(latencies(replay(write(tmp_path / "in", from_sender(frames)))[0])) == 700_000


def test_a_first_report_without_timestamps_does_not_decide_for_those_that_have_them(tmp_path):
    stamped = running(lambda ticks: report(Flow(), [Hop(1, latency=700, clock=ticks % 2**32)], "2.0"), "us")
    frames = [(0, report(Flow(src_port=1), [Hop(1, latency=None)], "2.0")), *stamped]
    assert latencies(replay(write(tmp_path / "in", from_sender(frames)))[0]) == {700_000}

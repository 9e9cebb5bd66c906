"""The ways in for live reports: several workers, and AF_XDP."""

import itertools
import signal
import socket
import time

import pytest
from harness import LOCAL, eventually, missing, run
from namespace import Namespace
from packets import Flow, Hop, frame, report, send
from traffic import TIMELESS, feed, histories, journal_of, replayed, reports

OUTCOMES = ("reports_received", "datagrams_dropped")


def events_when_there_are(appliance, count):
    eventually(lambda: appliance.get("/api/v1/ledger")["journal"]["events_written"] >= count, "every event")
    return journal_of(appliance)


def test_several_workers_give_the_events_of_one(start, tmp_path):
    payloads = list(reports(5, 3000))
    appliance, expected = (
        start("run", *LOCAL, *TIMELESS, "--set", "reporter.workers=4"),
        replayed(tmp_path, payloads),
    )
    feed(appliance, payloads)
    assert histories(events_when_there_are(appliance, len(expected))) == histories(expected)
    assert appliance.stop()["reports_received"] == len(payloads)


@pytest.mark.parametrize(
    ("flags", "taken"),
    [((), 0), (("--xdp", "to1"), 50), (("--xdp", "to1", "--set", "reporter.xdp_busy_poll=true"), 50)],
)
def test_af_xdp_takes_the_reports_with_a_zero_ip_checksum_that_the_socket_never_sees(start, flags, taken):
    with Namespace() as switch, Namespace() as host:
        outgoing, incoming = switch.join("192.0.2.1", host, "192.0.2.2")
        own_address = bytes.fromhex(
            host.run("cat", f"/sys/class/net/{incoming}/address").strip().replace(":", "")
        )
        with host.entered():
            appliance = host.reach(start("run", "--http", "127.0.0.1:0", *flags))
        appliance.wait_for("serving")
        with (
            switch.entered(),
            socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as wire,
            socket.socket(type=socket.SOCK_DGRAM) as udp,
        ):
            wire.bind((outgoing, 0))
            for port in range(50):
                built = frame(report(Flow(src_port=port), [Hop(1)]), sender="192.0.2.1")
                wire.send(own_address + built[6:30] + socket.inet_aton("192.0.2.2") + built[34:])
            # A sound one comes last, and so shows that the others have had their chance.
            udp.sendto(report(Flow(src_port=999), [Hop(1)]), ("192.0.2.2", 54321))
        eventually(lambda: appliance.get("/api/v1/flows", src_port=999)["items"], "the last report")
        assert appliance.stop()["reports_decoded"] == taken + 1


def test_workers_that_share_a_backlog_give_the_events_of_one_thread(start, tmp_path):
    payloads = list(reports(6, 6000))
    appliance = start("run", *LOCAL, *TIMELESS, "--set", "reporter.cores=4")
    address, expected = appliance.address_of("reports"), replayed(tmp_path, payloads)
    appliance.wait_for("serving")
    appliance.popen.send_signal(signal.SIGSTOP)
    send(address, *payloads)
    appliance.popen.send_signal(signal.SIGCONT)
    eventually(
        lambda: sum(map(appliance.get("/api/v1/ledger")["reporter"].get, OUTCOMES)) == len(payloads), "all"
    )
    if appliance.get("/api/v1/ledger")["reporter"]["datagrams_dropped"]:
        missing("the backlog needs CAP_NET_ADMIN, or a large net.core.rmem_max")
    assert histories(events_when_there_are(appliance, len(expected))) == histories(expected)


def test_a_missing_interface_or_too_many_workers_is_refused_by_name(tmp_path):
    assert "nonesuch0" in run("run", *LOCAL, "--xdp", "nonesuch0", status=2, cwd=tmp_path).stderr
    assert (
        "reporter.workers" in run("run", *LOCAL, "--set", "reporter.workers=0", status=2, cwd=tmp_path).stderr
    )


@pytest.mark.parametrize("cores", [1, 4])
def test_a_packet_on_another_port_does_not_overtake_a_backlog(start, cores):
    sets = [
        f"reporter.cores={cores}",
        "reporter.sflow_listen=127.0.0.2:0",
        "detect.expiry=2s",
        "detect.refresh=1s",
    ]
    appliance = start("run", *LOCAL, *(f"--set={it}" for it in sets))
    address, other, sent = appliance.address_of("reports"), appliance.address_of("sFlow"), []
    appliance.wait_for("serving")
    appliance.popen.send_signal(signal.SIGSTOP)
    for step in range(40):
        # More than one read takes, and then enough time for the flow to expire.
        send(address, *[report(Flow(), [Hop(1)])] * (100 if step < 6 else 1))
        sent.append(time.monotonic())
        time.sleep(0.1)
    send(other, report(Flow(src_port=1), [Hop(2)]))
    appliance.popen.send_signal(signal.SIGCONT)
    eventually(lambda: sum(map(appliance.get("/api/v1/ledger")["reporter"].get, OUTCOMES)) == 635, "all")
    if appliance.get("/api/v1/ledger")["reporter"]["datagrams_dropped"]:
        missing("the backlog needs CAP_NET_ADMIN, or a large net.core.rmem_max")
    # By the time that the later flow has expired, the journal has all of the earlier one.
    eventually(
        lambda: any(
            (it["reason"], it["flow"]["src_port"]) == ("expired", 1)
            for it in journal_of(appliance, type="flow_path")
        ),
        "the end",
    )
    reasons = [it["reason"] for it in journal_of(appliance, type="flow_path") if it["flow"]["src_port"] != 1]
    true_ends = sum(later - earlier > 1.9 for earlier, later in itertools.pairwise(sent))
    assert 1 <= reasons.count("new") <= 1 + true_ends


@pytest.mark.parametrize("cores", [1, 4])
def test_a_backlog_does_not_expire_the_flows_that_are_in_it(start, cores):
    appliance = start(
        "run",
        *LOCAL,
        "--set",
        f"reporter.cores={cores}",
        "--set",
        "detect.expiry=2s",
        "--set",
        "detect.refresh=1s",
    )
    address, sent = appliance.address_of("reports"), []
    appliance.wait_for("serving")
    for step in range(40):
        if step in (5, 35):
            appliance.popen.send_signal(signal.SIGSTOP if step == 5 else signal.SIGCONT)
        send(address, report(Flow(), [Hop(1)]))
        sent.append(time.monotonic())
        time.sleep(0.1)
    eventually(lambda: appliance.get("/api/v1/ledger")["reports_received"] == len(sent), "every report")
    reasons = [
        event["reason"] for event in eventually(lambda: journal_of(appliance, type="flow_path"), "the flow")
    ]
    # A machine that held this test up for the expiry period gave the flow a true end.
    true_ends = sum(later - earlier > 1.9 for earlier, later in itertools.pairwise(sent))
    assert 1 <= reasons.count("new") <= 1 + true_ends


def test_af_xdp_is_refused_where_the_driver_has_none(tmp_path):
    with Namespace() as host, host.entered():
        assert (
            "the driver of lo has no XDP" in run("run", *LOCAL, "--xdp", "lo", status=2, cwd=tmp_path).stderr
        )

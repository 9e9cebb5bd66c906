"""The roles as separate processes: the control connection, restarts, and refused peers."""

import json
import random
import socket

import pytest
from harness import eventually, fetch, run, settings
from packets import Flow, Hop, drop_report, report, send
from traffic import feed, journal_of, wait_until_settled


def live_ports(collector):
    return sorted(item["flow"]["src_port"] for item in collector.get("/api/v1/flows")["items"])


def keep_sending_until_live(reporter, collector, ports):
    def probe():
        send(reporter.address_of("reports"), *(report(Flow(src_port=port), [Hop(1)]) for port in ports))
        return set(ports) <= set(live_ports(collector))

    eventually(probe, f"flows {ports}")


def test_the_reporter_filters_by_the_collectors_thresholds(roles):
    collector = roles.collector("--set", "detect.hop_latency=40ns")
    roles.translator()
    reporter = roles.reporter("--set", "detect.hop_latency=1s")
    send(
        reporter.address_of("reports"),
        *(report(Flow(), [Hop(1, latency=value)]) for value in (1000, 1040, 1041, 1000)),
    )

    def values():
        return [event["value"] for event in collector.get("/api/v1/events", type="hop_latency")["items"]]

    eventually(lambda: values() == [1000, 1041, 1000], "three latencies")
    assert reporter.stop()["reporter"]["reports_filtered"] == 1


def test_roles_start_in_any_order_and_each_can_be_killed(roles):
    # So long that only "send everything again" can bring a steady flow back.
    slow = ("--set", "detect.refresh=1h")
    reporter, translator = roles.reporter(ready="not connected"), roles.translator(ready="not connected")
    status, body = fetch(f"{reporter.url}/healthz")
    assert (status, json.loads(body)["status"]) == (503, "failing")
    collector = roles.collector(*slow)
    keep_sending_until_live(reporter, collector, [1, 2])

    collector.kill()
    collector = roles.collector(*slow)
    keep_sending_until_live(reporter, collector, [1, 2])

    translator.kill()
    eventually(lambda: collector.get("/healthz")["problems"] == ["no translator is connected"], "the warning")
    send(reporter.address_of("reports"), report(Flow(src_port=3), [Hop(1)]))
    roles.translator()
    keep_sending_until_live(reporter, collector, [3])

    reporter.kill()
    keep_sending_until_live(roles.reporter(), collector, [4])
    assert live_ports(collector) == [1, 2, 3, 4]
    assert collector.stop()["balanced"]


def test_a_burst_of_new_flows_crosses_the_sockets_whole(roles):
    collector = roles.collector()
    translator, reporter = roles.translator(), roles.reporter()
    address, count = reporter.address_of("reports"), 20_000
    # In parts that fit the smallest socket buffer that Linux gives.
    for first in range(0, count, 100):
        ports = range(first, first + 100)
        send(address, *(report(Flow(src_port=port), [Hop(1), Hop(2)], sequence=port) for port in ports))
        while collector.get("/api/v1/ledger")["collector"]["flows"] < first:
            assert translator.get("/api/v1/ledger")["translator"]["dta_lost"] == 0
            assert reporter.get("/api/v1/ledger")["reporter"]["reports_lost_upstream"] == 0
    eventually(lambda: collector.get("/api/v1/ledger")["collector"]["flows"] == count, "every flow")
    assert translator.stop()["translator"]["rdma_lost"] == 0
    assert collector.stop()["collector"]["events"]["flow_path"] == count


def test_the_control_connection_asks_for_its_token_and_admits_one_translator(roles):
    token = ("--set", "control.token=sesame")
    collector = roles.collector(*token)
    roles.reporter("--set", "control.token=guess", ready="control.token is missing or wrong")
    first = roles.translator(*token)
    elsewhere = settings(
        {"translator.roce_address": roles.translator_host + "0", "translator.listen": "127.0.0.1:0"}
    )
    roles.translator(*token, *elsewhere, ready="a collector has one translator")
    assert "sesame" not in collector.output + first.output


def test_garbage_on_every_port_is_counted_and_harms_nothing(roles):
    collector = roles.collector()
    translator, reporter = roles.translator(), roles.reporter()
    garbage = [b"", b"\x81", b"\xff" * 2000]
    for address in (
        reporter.address_of("reports"),
        translator.address_of("DTA"),
        collector.address_of("RoCEv2"),
    ):
        send(address, *garbage)
    for line in (b"GET / HTTP/1.1\r\n", b"x" * 4096):
        with socket.create_connection(collector.address_of("control")) as connection:
            connection.sendall(line)
            assert json.loads(connection.makefile().readline())["type"] == "refused"
    keep_sending_until_live(reporter, collector, [1])

    assert reporter.stop()["reporter"]["rejected"] == {"truncated": 2, "unknown_version": 1}
    assert translator.stop()["translator"]["rejected"] == {"truncated": 2, "unknown_opcode": 1}
    assert collector.stop()["responder"]["rejected"] == {"wrong_sender": 3}


@pytest.mark.parametrize(
    ("command", "key"),
    [
        (["run", "--http", "0.0.0.0:0"], "http.token"),
        (["collector", "--control", "0.0.0.0:0"], "control.token"),
        (["translator", "--listen", "0.0.0.0:0"], "translator.allowed_senders"),
    ],
)
def test_only_the_report_port_opens_beyond_loopback_unguarded(command, key, tmp_path):
    assert key in run(*command, status=2, cwd=tmp_path).stderr


def test_dta_sent_while_no_translator_listens_shows_in_the_ledger(roles):
    collector, reporter = roles.collector(), roles.reporter()
    send(reporter.address_of("reports"), *[drop_report(Flow(), 1, 1, 0, 71)] * 80)
    eventually(lambda: collector.get("/api/v1/ledger")["dta_unaccounted"] == 80, "the count")
    assert "No translator has counted 80" in run("status", "--url", collector.url).stdout


def test_a_restarted_collector_relearns_flows_that_have_gone_quiet(roles):
    timing = settings({"detect.refresh": "2s", "detect.expiry": "1h"})
    collector, _, reporter = roles.collector(*timing), roles.translator(), roles.reporter()
    feed(reporter, [report(Flow(src_port=port), [Hop(1), Hop(port)]) for port in (2, 3)])
    wait_until_settled(reporter, collector)
    collector.kill()
    collector = roles.collector(*timing)
    eventually(lambda: live_ports(collector) == [2, 3], "both flows")
    assert sorted(item["path"] for item in collector.get("/api/v1/flows")["items"]) == [[1, 2], [1, 3]]


def test_drops_arrive_once_while_the_translator_and_the_collector_are_killed(roles):
    processes = {"collector": roles.collector(), "translator": roles.translator()}
    reporter, chance = roles.reporter(), random.Random(1)
    for first in range(0, 2400, 200):
        drops = [drop_report(Flow(dst_port=port), 1, 1, 0, 71) for port in range(first, first + 200)]
        feed(reporter, drops[:100])
        victims = chance.sample(sorted(processes), chance.choice([1, 2]))
        for role in victims:
            processes[role].kill()
        feed(reporter, drops[100:])
        for role in victims:
            processes[role] = (
                roles.collector() if role == "collector" else roles.translator(ready="connected")
            )
    eventually(lambda: not reporter.get("/api/v1/ledger")["delivery"]["essential_kept"], "the last receipt")
    events = journal_of(processes["collector"], type="drop")
    assert [event["flow"]["dst_port"] for event in events] == list(range(2400))

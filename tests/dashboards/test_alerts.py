"""What the alert rules say, and what must not fire them, against a real InfluxDB."""

import time

import pytest
from grafana import RULES, SECOND, View, summary, total_of
from harness import LOCAL, eventually, replay, settings
from packets import Flow, Hop, frame, report, send
from scapy.layers.l2 import Ether
from scapy.utils import wrpcap

QUEUE = {"node_id": "1", "egress_port": "2", "queue_id": "0"}


@pytest.mark.parametrize("name", RULES)
def test_a_summary_is_a_sentence_for_an_error_or_no_data_too(name):
    text = summary(RULES[name], {"datasource_uid": "hopscope-influxdb", "ref_id": "A"})
    assert "[no value]" not in text and text.endswith(", or Grafana cannot query InfluxDB.")


def test_a_summary_names_the_queue_with_or_without_its_port():
    rule = RULES["congestion"]
    assert summary(rule, QUEUE) == "Queue 0 of port 2 on switch 1 was congested in the last five minutes."
    assert summary(rule, {"node_id": "1", "queue_id": "0"}).startswith("Queue 0 on switch 1 was")


def replay_episodes(influx, folder, episodes):
    """`episodes` holds each port's starts and ends, in seconds. Returns the view at any such second."""
    began = int(time.time()) - 3 * 86_400
    packets = []
    for port, periods in episodes.items():
        for period in periods:
            for second, depth in zip(period, (2000, 0), strict=True):
                packet = Ether(frame(report(Flow(src_port=port), [Hop(1, port, occupancy=depth)])))
                packet.time = began + second
                packets.append(packet)
    wrpcap(str(folder / "episodes.pcap"), sorted(packets, key=lambda packet: packet.time))
    slow = settings({"detect.congestion_silence": "3d", "detect.refresh": "1d"})
    replay(folder / "episodes.pcap", *slow, *influx.flags)
    assert len(influx.rows("SELECT peak FROM congestion")) == len(packets)
    return lambda second: View(influx, (began + second) * SECOND)


def test_short_episodes_are_not_lasting_though_each_evaluation_meets_one(influx, tmp_path):
    evaluations = range(30, 300, 30)
    at = replay_episodes(influx, tmp_path, {2: [(second - 1, second + 1) for second in evaluations]})
    for second in evaluations:
        assert at(second).alerts(RULES["congestion"]) == [QUEUE]
        assert not at(second).alerts(RULES["lasting-congestion"]), second


def test_congestion_is_lasting_from_a_minute_after_its_start_until_its_end(influx, tmp_path):
    end = 2 * 86_400
    # The queue has had an earlier episode, and its neighbour has one while this lasts.
    at = replay_episodes(influx, tmp_path, {2: [(0, 1), (100, end)], 3: [(185, 195)]})
    rule = RULES["lasting-congestion"]
    assert not at(99).firing(rule) and not at(159).firing(rule)
    assert at(161).firing(rule) == at(191).alerts(rule) == at(end - 1).alerts(rule) == [QUEUE]
    assert not at(end + 1).firing(rule) and not at(end + 120).firing(rule)


def test_a_late_report_is_no_lost_telemetry_and_one_that_never_comes_is(start, influx):
    appliance = start("run", *LOCAL, *influx.flags)
    rule = RULES["lost-telemetry"]

    def view_after(sequences, missing, late):
        send(appliance.address_of("reports"), *(report(Flow(), [Hop(1)], sequence=at) for at in sequences))
        counted = f"reports_lost_upstream = {missing} AND reports_late = {late}"
        eventually(lambda: influx.rows(f"SELECT reports_late FROM ledger WHERE {counted}"), counted)
        return View(influx, time.time_ns() + 10**6)

    def shown(view):
        panels = [("overview", "Telemetry lost"), ("pipeline", "Losses"), ("baseline", "DTA: losses")]
        return [total_of(view, *panel, collector="hopscope") for panel in panels]

    view_after([], 0, 0)
    # An evaluation while the report is awaited.
    assert not view_after([1, 3], 1, 0).alerts(rule)
    view = view_after([2], 1, 1)
    assert not view.firing(rule) and shown(view) == [0, 0, 0]

    view = view_after([6], 3, 1)
    assert shown(view) == [2, 2, 2]
    assert View(influx, view.now_ns + 30 * SECOND).alerts(rule) == [
        {"collector": "hopscope", "stage": "reporter"}
    ]

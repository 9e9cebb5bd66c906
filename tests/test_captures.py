"""Other people's captures, decoded and exported, from a file and live through three processes."""

import json

import pytest
from harness import eventually, replay, run
from packets import send
from scapy.layers.inet import UDP
from scapy.layers.l2 import Ether
from scapy.utils import RawPcapReader

NAMES = ["tr10-hopml-short.pcap", "tr20-md-bmv2-2.pcapng", "tr05-onos.pcap", "tr10-amlight-synthetic.pcap"]
FIVE_TUPLE = ("src_ip", "dst_ip", "protocol", "src_port", "dst_port")


def expected_reports(capture):
    return [json.loads(line) for line in capture.with_suffix(".expected.jsonl").read_text().splitlines()]


def expected_paths(*captures):
    reports = [report for capture in captures for report in expected_reports(capture)]
    return {
        (*(report[key] for key in FIVE_TUPLE), *(hop["node_id"] for hop in report["hops"]))
        for report in reports
    }


def paths_in_influx(influx):
    rows = influx.rows("SELECT * FROM flow_path WHERE time > now() - 10m AND time <= now()")
    return {(*(row[key] for key in FIVE_TUPLE), *map(int, row["path"].split(","))) for row in rows}


def paths_in(events):
    return {
        (*(event["flow"][key] for key in FIVE_TUPLE), *event["path"]) for event in events if "path" in event
    }


@pytest.mark.parametrize("name", NAMES)
def test_decodes_to_its_expected_file_with_no_flags(captures, name):
    decoded = [json.loads(line) for line in run("decode", captures / name).stdout.splitlines()]
    expected = expected_reports(captures / name)
    assert [{key: report[key] for key in expected[0]} for report in decoded] == expected


@pytest.mark.parametrize(
    ("name", "cause"), [("tr10-private-layout", "unknown_layout"), ("tr20-mx-mislabelled", "bad_length")]
)
def test_what_would_be_misread_is_refused_by_name(captures, name, cause):
    result = run("decode", captures / f"{name}.pcap")
    assert result.stdout == ""
    assert cause in result.stderr


@pytest.mark.parametrize("name", NAMES)
def test_a_replay_reaches_influx_and_kafka(captures, name, influx, kafka):
    events, ledger = replay(captures / name, "--shift-to-now", *influx.flags, *kafka.flags)
    assert paths_in_influx(influx) == paths_in(kafka.events("flows")) == expected_paths(captures / name)
    in_kafka = [event for topic in ("flows", "queues", "links") for event in kafka.events(topic)]
    assert sorted(in_kafka, key=lambda event: event["id"]) == sorted(events, key=lambda event: event["id"])
    assert [sink["events_delivered"] for sink in ledger["sinks"].values()] == [len(events)] * 2


def test_a_latency_left_out_by_the_switch_comes_from_its_timestamps(captures):
    events, _ = replay(captures / "tr10-amlight-synthetic.pcap")
    assert [event["value"] for event in events if event["type"] == "hop_latency"] == [980327060 - 980325604]


def test_the_same_works_live_through_three_processes(captures, roles, influx, kafka):
    collector = roles.collector(*influx.flags, *kafka.flags)
    translator, reporter = roles.translator(), roles.reporter()
    sent = 0
    for name in NAMES:
        with RawPcapReader(str(captures / name)) as frames:
            for data, _ in frames:
                udp = Ether(data)[UDP]
                # Only the payload travels, and only over loopback.
                send(reporter.address_of("reports"), bytes(udp)[8 : udp.len])
                sent += 1

    expected = expected_paths(*(captures / name for name in NAMES))
    eventually(lambda: paths_in_influx(influx) == expected, "the flows in InfluxDB")
    eventually(lambda: collector.get("/api/v1/ledger")["sinks"]["kafka"]["events_delivered"], "Kafka")
    eventually(lambda: paths_in(kafka.events("flows")) == expected, "the flows in Kafka")

    reporter.stop()
    translator.stop()
    ledger = collector.stop()
    assert ledger["balanced"]
    assert (ledger["reports_received"], ledger["reports_decoded"]) == (sent, sent)
    assert (
        ledger["reporter"]["appends"]
        == ledger["translator"]["appends_written"]
        == ledger["collector"]["entries_drained"]
    )
    assert ledger["responder"]["rejected"] == {}

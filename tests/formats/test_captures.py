"""Other people's captures, decoded and exported, from a file and live through three processes."""

import json

import pytest
from harness import eventually, replay, run, run_json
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


@pytest.mark.parametrize("name", [*NAMES, "tr20-mx-mislabelled.pcap", "int21-mx-data.pcap"])
def test_decodes_to_its_expected_file_with_no_flags(captures, name):
    decoded = [json.loads(line) for line in run("decode", captures / name).stdout.splitlines()]
    expected = expected_reports(captures / name)
    assert [{key: report[key] for key in expected[0]} for report in decoded] == expected


def assert_holds_the_expected_values(capture, *flags):
    """For decodings that have more fields than their expected files."""
    decoded, expected = run_json("decode", capture, *flags), expected_reports(capture)
    for report, wanted in zip(decoded, expected, strict=True):
        hops = [
            {key: hop[key] for key in keys} for hop, keys in zip(report["hops"], wanted["hops"], strict=True)
        ]
        assert {key: report[key] for key in wanted} | {"hops": hops} == wanted


def test_a_trace_from_linux_routers_decodes_as_wireshark_does_and_shows_the_full_queue(captures):
    capture = captures / "ioam-linux-trace.pcap"
    assert_holds_the_expected_values(capture)
    events, _ = replay(capture, "--set", "detect.congestion_high=5000")
    assert paths_in(events) == expected_paths(capture)
    ends = [event for event in events if (event["type"], event["reason"]) == ("congestion", "end")]
    assert [(end["node_id"], end["egress_port"], end["peak"]) for end in ends] == [(102, 22, 14300)]
    assert not [event for event in events if event["type"].endswith("latency")]


def test_a_private_layout_is_refused_until_it_is_described_and_doctor_says_so(captures, tmp_path):
    capture = captures / "tr10-private-layout.pcap"
    result = run("decode", capture)
    assert result.stdout == "" and "unknown_layout" in result.stderr
    assert "implausible_hops" in {
        line.get("code") for line in run_json("doctor", capture, "--dialect", "geant")
    }

    assert "contradict its timestamps" in run("replay", capture, "--dialect", "geant").stderr

    lines = run_json("doctor", capture)
    assert "private_layout" in {line.get("code") for line in lines}
    (tmp_path / "fix.toml").write_text(next(line["toml"] for line in lines if "toml" in line))
    assert_holds_the_expected_values(capture, "--config", tmp_path / "fix.toml")

    layout = (
        "node_id:32, ingress_port:32, egress_port:32, hop_latency:32, queue_id:8, queue_occupancy:24, ..."
    )
    first = run_json("decode", capture, "--set", f"reporter.hop_layout={layout}")[0]["hops"]
    assert [(hop["ingress_port"], hop["egress_port"]) for hop in first] == [(1, 2), (2, 3), (2, 3), (2, 3)]


@pytest.mark.parametrize(
    ("name", "dialect", "codes"),
    [
        ("tr05-onos.pcap", "onos", {"wrong_port", "bad_checksum"}),
        ("tr10-hopml-short.pcap", "onos", set()),
        ("tr10-amlight-synthetic.pcap", "noviflow", {"wrong_port"}),
        ("tr20-md-bmv2-2.pcapng", "bmv2", {"wrong_port", "bad_checksum"}),
        ("int21-mx-data.pcap", "spec", {"no_hops"}),
        ("ioam-linux-trace.pcap", "spec", set()),
    ],
)
def test_doctor_names_the_dialect_and_the_problems(captures, name, dialect, codes):
    sender, *lines = run_json("doctor", captures / name)
    assert sender["dialect"] == dialect and sender["evidence"]
    assert {line["code"] for line in lines if line.get("severity") == "problem"} == codes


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

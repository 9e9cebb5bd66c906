"""Other people's sFlow, IFA and Mirror-on-Drop, against Wireshark where it reads them, and else their origins."""

import pytest
from harness import replay, run_json
from vendors import node_of, wireshark

SFLOW = ["flow-samples", "expanded-counters", "discard-queue", "expanded", "ipv6-agent"]
HEADER = {
    "agent": ["sflow_245.agent", "sflow_245.agent.v6"],
    "sub_agent": ["sflow_245.sub_agent_id"],
    "sequence": ["sflow_245.sequence_number"],
    "uptime": ["sflow_245.sysuptime"],
}
FLOW_SAMPLE = {
    "sample_sequence": ["sflow.flow_sample.sequence_number"],
    "source_index": ["sflow.flow_sample.index", "sflow.flow_sample.source_id_index"],
    "sampling_rate": ["sflow.flow_sample.sampling_rate"],
    "sample_pool": ["sflow.flow_sample.sample_pool"],
    "agent_drops": ["sflow.flow_sample.dropped_packets"],
    "ingress_port": ["sflow.flow_sample.input_interface", "sflow.flow_sample.input_interface_value"],
    "output": ["sflow.flow_sample.output_interface_value"],
    "frame_length": ["sflow_245.header.frame_length"],
    "src_ip": ["ip.src", "ipv6.src"],
    "dst_ip": ["ip.dst", "ipv6.dst"],
    "protocol": ["ip.proto", "ipv6.hopopts.nxt", "ipv6.nxt"],
    "src_port": ["tcp.srcport", "udp.srcport"],
    "dst_port": ["tcp.dstport", "udp.dstport"],
    "vlan": ["vlan.id"],
}
COUNTER_SAMPLE = {
    "sample_sequence": ["sflow.counters_sample.sequence_number"],
    "source_index": ["sflow.counters_sample.source_id_index"],
    "if_index": ["sflow_245.ifindex"],
    "output": ["sflow_245.ifindex"],
    "speed": ["sflow_245.ifspeed"],
    "in_octets": ["sflow_245.ifinoct"],
    "out_octets": ["sflow_245.ifoutoct"],
    "in_discards": ["sflow_245.ifindisc"],
    "out_discards": ["sflow_245.ifoutdisc"],
    "in_errors": ["sflow_245.ifinerr"],
    "out_errors": ["sflow_245.ifouterr"],
    "fcs_errors": ["sflow_245.dot3StatsFCSErrors"],
}
BY_TYPE = {"1": FLOW_SAMPLE, "2": COUNTER_SAMPLE, "3": FLOW_SAMPLE, "4": COUNTER_SAMPLE, "5": {}}


@pytest.mark.parametrize("name", SFLOW)
def test_sflow_decodes_as_wireshark_reads_it(captures, name):
    capture = captures / f"vendors/sflow-{name}.pcap"
    samples = wireshark(capture)
    for line, sample in zip(run_json("decode", capture), samples, strict=True):
        (hop,) = line["hops"]
        output = line.get("output_count", hop.get("wide_egress_port", hop.get("egress_port")))
        ours = line | hop | line.get("counters", {}) | {"output": output}
        fields = HEADER | BY_TYPE[sample["sflow_245.sampletype"]]
        theirs = {
            key: next((sample[it] for it in names if it in sample), "0") for key, names in fields.items()
        }
        assert {key: str(ours.get(key, 0)) for key in fields} == theirs
    _, ledger = replay(capture)
    assert ledger["reporter"]["formats"] == {"sflow": len(samples)}
    assert (ledger["reporter"]["rejected"], ledger["reporter"]["reports_lost_upstream"]) == ({}, 0)


def test_sampled_flows_have_their_agent_and_port(captures):
    events, _ = replay(captures / "vendors/sflow-flow-samples.pcap")
    paths = [event for event in events if event["type"] == "flow_path"]
    assert {tuple(event["path"]) for event in paths} == {(node_of("192.168.227.2"),)}
    # Two are multicast.
    assert [event["switches"][0].get("egress_port") for event in paths] == [95, 60, None, 101, 97, None]


def test_a_discard_without_a_packet_is_as_telegraf_reads_it(captures):
    capture = captures / "vendors/sflow-discard-queue.pcap"
    (line,) = run_json("decode", capture)
    node = node_of("192.168.119.184")
    assert line["hops"] == [{"node_id": node, "ingress_port": 1, "egress_port": 2, "queue_id": 42}]
    assert (line["sample_sequence"], line["agent_drops"], line["drop_code"]) == (2, 256, 1)
    assert line["drop_reason"] == "host_unreachable" and "src_ip" not in line
    assert replay(capture)[1]["reporter"]["drops_without_flow"] == 1


def test_mirror_on_drop_is_as_fboss_reads_it(captures):
    (line,) = run_json("decode", captures / "vendors/mod-broadcom-xgs.pcap")
    wanted = {"sender": "2401:face:b00c::1", "version": "Mirror-on-Drop", "sequence": 1, "switch_id": 0}
    wanted |= {
        "ingress_reason": 0x1A,
        "mmu_reason": 0,
        "user_field": 0x1234,
        "drop_reason": "blackhole_route",
    }
    wanted |= {"switch_time": "2025-12-03T00:10:51.189229518Z", "dropped": True}
    assert {key: line[key] for key in wanted} == wanted
    (hop,) = line["hops"]
    assert hop == {"node_id": hop["node_id"], "ingress_port": 1} and hop["node_id"] >> 28 == 15


def test_ifa_is_as_gopacket_reads_it(captures):
    capture = captures / "vendors/ifa2-two-hops.pcap"
    (line,) = run_json("decode", capture)
    assert (line["header"], line["protocol"], line["src_port"], line["dst_port"]) == (
        "IFA 2.0",
        17,
        32897,
        5001,
    )
    keys = ("node_id", "hop_limit", "queue_id", "ingress_port", "egress_port", "ingress_ts", "hop_latency")
    assert line["hops"] == [
        dict(zip(keys, (46975, 63, 0, 63, 1, 3782_669396216, 668), strict=True)),
        dict(zip(keys, (17151, 61, 46, 1, 64, 2585_922645570, 726), strict=True)),
    ]
    events, _ = replay(capture)
    # The hop limits show a router between the two.
    assert (events[0]["path"], events[0]["hole_at"]) == ([46975, 17151], 1)
    assert [(event["type"], event["value"]) for event in events[1:]] == [
        ("hop_latency", 668),
        ("hop_latency", 726),
    ]


@pytest.mark.parametrize("name", [*(f"sflow-{it}" for it in SFLOW), "mod-broadcom-xgs", "ifa2-two-hops"])
def test_doctor_finds_nothing_to_reject(captures, name):
    lines = run_json("doctor", captures / f"vendors/{name}.pcap")
    (sender,) = (line for line in lines if line["type"] == "sender")
    assert sender["decoded"] == sender["received"] > 0 and sender["missing"] == 0
    problems = [line["code"] for line in lines if line.get("severity") == "problem"]
    assert problems == ["wrong_port"] * name.startswith("mod")

"""Each format and dialect of docs/reference/reports.md, from bytes that hopscope's encoder never saw."""

import random
import subprocess

import pytest
from harness import LOCAL, eventually, replay, require_program, run, run_json, settings
from packets import send
from scapy.contrib.geneve import GENEVE, GeneveOptions
from scapy.contrib.mpls import MPLS
from scapy.layers.inet import ICMP, IP, TCP, UDP
from scapy.layers.inet6 import HBHOptUnknown, IPv6, IPv6ExtHdrDestOpt, IPv6ExtHdrFragment, IPv6ExtHdrHopByHop
from scapy.layers.inet6 import IPv6ExtHdrRouting as Routing
from scapy.layers.l2 import GRE, Dot1AD, Dot1Q
from scapy.layers.vxlan import VXLAN
from telemetry import (
    ETHER,
    FLOW,
    HOPS,
    INT_MX,
    NARROW_BIT_6,
    WIDE_TIMES,
    bits,
    hop,
    int_0_5,
    int_1_0,
    int_2,
    ioam_trace,
    ip,
    only,
    part_2_0,
    report_0_5,
    report_1_0,
    report_2_0,
    sent,
    shim_0_5,
    shim_1_0,
    shim_2,
    stack,
    tlv,
    udp_frame,
    values,
    write,
)

INT = shim_1_0(int_1_0(HOPS))
PORTS = UDP(sport=4000, dport=80)
OPTIONS = b"\x01\x01\x08\x0a" + bytes(range(8))
MARKER = bytes.fromhex("aaaaaaaabbbbbbbb")
V6 = IPv6(src="2001:db8::1", dst="2001:db8::2")
IN_V6, IN_TCP, TENANT = {"src_ip": "2001:db8::1", "dst_ip": "2001:db8::2"}, {"protocol": 6}, {"vni": 77}
UNDERLAY = ETHER / IP(src="172.16.0.1", dst="172.16.0.2")
# Geneve has room for 31 words.
FEW = ("node_id", "ingress_port", "egress_port", "hop_latency")
GEANT = WIDE_TIMES | NARROW_BIT_6
HALVED = {3: {"queue_id": 16, "queue_occupancy": 16}}


def tcp(options=b""):
    return ETHER / ip() / TCP(sport=4000, dport=80, dataofs=5 + len(options) // 4)


def gpe(next_protocol):
    return UNDERLAY / UDP(sport=9, dport=4790) / VXLAN(flags=0x0C, NextProtocol=next_protocol, vni=77)


def geneve(option_class, body):
    other = GeneveOptions(classid=0x0102, type=1, data=b"\xff" * 4)
    options = [other, GeneveOptions(classid=option_class, type=1, data=body)]
    return UNDERLAY / UDP(sport=9, dport=6081) / GENEVE(vni=77, proto=0x6558, options=options) / udp_frame()


# The packet, and how its flow differs from FLOW.
CARRIERS = {
    "UDP, INT 0.5, by port": (udp_frame(shim_0_5(int_0_5(HOPS)), dport=9555), {}),
    "UDP, INT 1.0, by DSCP": (udp_frame(INT + b"payload", tos=0x17 << 2), {}),
    "UDP, INT 2, by DSCP": (udp_frame(shim_2(int_2(HOPS)), tos=0x17 << 2), {}),
    "UDP, INT 2, by port": (udp_frame(shim_2(int_2(HOPS), next_type=1, last=80), dport=9555), {}),
    "new UDP before TCP": (
        udp_frame(shim_2(int_2(HOPS), next_type=2, last=6) + bytes(tcp()[TCP]), 9555, 1),
        IN_TCP,
    ),
    "UDP, probe marker": (udp_frame(MARKER + INT), {}),
    "UDP, behind a destination header": (udp_frame(shim_1_0(bytes(8), kind=2) + INT), {}),
    "TCP, before the options": (tcp(OPTIONS) / (INT + OPTIONS), IN_TCP),
    "TCP, after the options": (tcp(OPTIONS) / (OPTIONS + INT), IN_TCP),
    "TCP, INT 0.5": (tcp(OPTIONS) / (OPTIONS + shim_0_5(int_0_5(HOPS), protocol=6)), IN_TCP),
    "TCP, probe marker": (tcp(OPTIONS) / (OPTIONS + MARKER + shim_2(int_2(HOPS))), IN_TCP),
    "VXLAN-GPE, INT 0.5": (gpe(0x05) / (shim_1_0(int_0_5(HOPS), last=3) + bytes(udp_frame())), TENANT),
    "VXLAN-GPE, INT 1.0": (gpe(0x08) / (shim_1_0(int_1_0(HOPS), last=1) + bytes(ip() / PORTS)), TENANT),
    "VXLAN-GPE, INT 2, chained": (
        gpe(0x82) / (shim_2(bytes(4), kind=2, last=0x82) + shim_2(int_2(HOPS), last=2) + bytes(V6 / PORTS)),
        TENANT | IN_V6,
    ),
    "VXLAN-GPE, inner packet cut off": (
        gpe(0x80) / shim_2(int_2(HOPS), last=3),
        TENANT | {"src_ip": "172.16.0.1", "dst_ip": "172.16.0.2", "src_port": 9, "dst_port": 4790},
    ),
    "Geneve, INT 0.5": (geneve(0x00AB, int_0_5(HOPS, 0xE000)), TENANT),
    "Geneve, INT 1.0, own class": (geneve(0xFF01, int_1_0(HOPS, 0xE000)), TENANT),
    "Geneve, INT 2": (geneve(0x0103, int_2(HOPS, 0xE000)), TENANT),
    "GRE around IP": (
        UNDERLAY / GRE(proto=0x1717) / (shim_2(int_2(HOPS), last=0x800) + bytes(ip() / PORTS)),
        {},
    ),
    "GRE with every option": (
        UNDERLAY
        / GRE(proto=0x1717, chksum_present=1, key_present=1, key=77 << 8, seqnum_present=1)
        / (shim_2(int_2(HOPS), last=0x6558) + bytes(udp_frame())),
        TENANT,
    ),
    "VLAN stack": (ETHER / Dot1AD(vlan=42) / Dot1Q(vlan=7) / ip() / PORTS / INT, {"vlan": 42}),
    "MPLS": (
        ETHER / Dot1Q(vlan=42) / MPLS(label=16, s=0) / MPLS(label=17) / ip() / PORTS / INT,
        {"vlan": 42},
    ),
    "MPLS pseudowire": (ETHER / MPLS(label=16) / (bytes(4) + bytes(udp_frame(INT))), {}),
    "IPv4 options": (ETHER / ip(options=b"\x01" * 8) / PORTS / INT, {}),
    "IPv6 extension headers": (
        ETHER
        / V6
        / IPv6ExtHdrHopByHop()
        / Routing()
        / IPv6ExtHdrFragment()
        / IPv6ExtHdrDestOpt()
        / PORTS
        / INT,
        IN_V6,
    ),
    "payload cut short": (bytes(udp_frame(INT + bytes(1000)))[:-999], {}),
}


def flow_of(line):
    return {key: line[key] for key in (*FLOW, "vlan", "vni") if key in line}


@pytest.fixture
def decode(tmp_path):
    return lambda *reports, flags=(): run_json("decode", write(tmp_path / "in", map(sent, reports)), *flags)


@pytest.fixture
def play(tmp_path):
    return lambda *reports, flags=(): replay(write(tmp_path / "in", map(sent, reports)), *flags)


@pytest.mark.parametrize("name", CARRIERS)
def test_int_is_found_in_each_carrier_in_every_report_and_in_the_packet_itself(tmp_path, name):
    packet, differences = CARRIERS[name]
    reports = [report_0_5(packet), report_1_0(packet), report_2_0(part_2_0(packet))]
    capture = write(tmp_path / "in", [*map(sent, reports), packet])
    hops = only(HOPS, *FEW) if "Geneve" in name else HOPS
    assert [(flow_of(line), line["hops"]) for line in run_json("decode", capture)] == [
        (FLOW | differences, hops)
    ] * 4
    events, ledger = replay(capture)
    assert values(events, "flow_path", "flow", "path") == [(FLOW | differences, [1, 2, 3])]
    assert values(events, "flow_latency", "value") == [(401 + 402 + 403,)]
    assert ledger["reports_decoded"] == 4


def test_a_named_signal_keeps_other_packets_from_passing_for_int(tmp_path):
    packets = [udp_frame(INT, tos=0x17 << 2), udp_frame(INT, dport=9555), udp_frame(MARKER + INT)]
    capture = write(tmp_path / "in", packets)
    for frame, setting in enumerate(["int_dscp=23", "int_port=9555", f"probe_marker=0x{MARKER.hex()}"], 1):
        assert [line["frame"] for line in run_json("decode", capture, "--set", f"reporter.{setting}")] == [
            frame
        ]


@pytest.mark.parametrize("dscp", [0, 0x20])
def test_unrelated_traffic_is_skipped_and_never_rejected_or_decoded(tmp_path, dscp):
    chance, template = random.Random(7), bytes(udp_frame(bytes(200), tos=dscp << 2))
    starts = [b"", b"\x01\x00", b"\x10", b"\x14\x20", b"\x16\x38", b"\x20", b"\x02"]
    noise = [template[:36] + chance.randbytes(2) + template[38:42] for _ in range(20_000)]
    noise = [header + chance.choice(starts) + chance.randbytes(200) for header in noise]
    quoted = ETHER / ip() / ICMP(type=3) / udp_frame(INT)[IP]
    _, ledger = replay(
        write(tmp_path / "in", [sent(report_1_0(udp_frame(INT))), *noise, quoted, udp_frame(INT)])
    )
    assert (ledger["reports_received"], ledger["reports_decoded"]) == (2, 2)
    assert ledger["reporter"]["frames_skipped"] == 20_001


def test_no_payload_of_a_postcard_passes_for_int(play):
    chance, postcard = random.Random(8), report_0_5(udp_frame(tos=0x20 << 2), hop(1))
    payloads = (chance.choice([b"", b"\x10", b"\x30"]) + chance.randbytes(80) for _ in range(1500))
    events, ledger = play(*(postcard + payload for payload in payloads))
    assert (ledger["reports_decoded"], values(events, "flow_path", "path")) == (1500, [([1],)])


@pytest.mark.parametrize("reserved", [0, 0x20], ids=["instruction", "and header"])
def test_reserved_bits_do_not_hide_the_stack_before_the_sinks_hop(play, reserved):
    body = bits((0x10, 8), (reserved, 8), (5, 8), (8, 8), (0xF080, 16), (0, 16)) + stack(
        HOPS[:2], 0xF000, extra=b"\xff" * 4
    )
    events, _ = play(report_1_0(udp_frame(shim_1_0(body), tos=4 << 2), HOPS[2]))
    assert values(events, "flow_path", "path") == [([1, 2, 3],)]


def with_local(packet, local, flags):
    """The same news in Report 0.5, 1.0 and 2.0."""
    parts = part_2_0(packet, local, flags, domain_data=b"\xdd" * 8)
    return (
        report_0_5(packet, local, flags),
        report_1_0(packet, local, flags),
        report_2_0(parts, node=local["node_id"]),
    )


@pytest.mark.parametrize("version", range(3))
def test_the_sinks_hop_drops_and_queue_reports_of_each_version(play, decode, version):
    sink = with_local(udp_frame(shim_1_0(int_1_0(HOPS[:2]))), HOPS[2], "F")[version]
    drop = with_local(udp_frame(dport=81), hop(7, drop_reason=80), "D")[version]
    queue = with_local(udp_frame(dport=82), hop(8, queue_occupancy=5000), "Q")[version]
    events, ledger = play(sink, drop, queue)
    assert values(events, "flow_path", "path", "egress_ports") == [([1, 2, 3], [31, 32, 33])]
    assert values(events, "hop_latency", "node_id", "value") == [(1, 401), (2, 402), (3, 403)]
    assert values(events, "drop", "node_id", "egress_port", "drop_code", "drop_reason") == [
        (7, 37, 80, "acl_deny")
    ]
    assert values(events, "congestion", "node_id", "egress_port", "queue_id", "peak") == [(8, 38, 5, 5000)]
    assert ledger["reporter"]["reports_without_path"] == 2
    assert [(line.get("drop_reason"), line.get("congested")) for line in decode(drop, queue)] == [
        ("acl_deny", None),
        (None, True),
    ]


def test_report_2_0_has_several_reports_tlvs_and_reports_of_no_packet(decode, play):
    packet = udp_frame(shim_2(int_2(HOPS)))
    datagram = report_2_0(
        part_2_0(tlv(0, b"\x45" * 12) + tlv(1, packet) + tlv(0, b"tail"), inner_type=1),
        part_2_0(tlv(3, V6 / packet[UDP]), inner_type=1),
        part_2_0(b"", hop(3, queue_occupancy=5000), "Q", inner_type=0),
        part_2_0(packet[IP], inner_type=4, length=0xFF),
    )
    assert [(flow_of(line), line["hops"]) for line in decode(datagram)] == [
        (FLOW, HOPS),
        (FLOW | IN_V6, HOPS),
        ({}, [hop(3, queue_occupancy=5000)]),
        (FLOW, HOPS),
    ]
    assert values(play(datagram)[0], "congestion", "reason", "flows")[0] == ("start", [])


def test_domain_data_is_stepped_over_or_refused_where_it_could_pass_for_a_hop(decode, play):
    def report(bitmap, **domain):
        return report_1_0(udp_frame(shim_2(int_2(HOPS, bitmap, **domain))))

    both = report(0xFF00, domain_bits=0xC000, per_hop=b"\xee" * 4, source_only=b"\xdd" * 8)
    assert decode(both)[0]["hops"] == HOPS
    unclear = report(0x8000, domain_bits=0x8000, source_only=b"\xdd" * 8)
    assert play(unclear)[1]["reporter"]["rejected"] == {"unknown_layout": 1}
    assert decode(unclear, flags=["--set", "reporter.source_only_words=2"])[0]["hops"] == only(
        HOPS, "node_id"
    )


def test_a_malformed_stack_is_named_even_where_its_report_stands_without_it(play):
    packet = udp_frame(shim_1_0(int_1_0(HOPS)[:-4]))
    events, ledger = play(
        report_1_0(packet, hop(7, drop_reason=71), "D"), report_1_0(bytes(packet)[:-8], hop(7), "Q")
    )
    assert values(events, "drop", "drop_reason") == [("traffic_manager",)]
    assert ledger["reporter"]["stacks_unread"] == {"bad_stack_length": 1, "truncated": 1}


@pytest.mark.parametrize(
    "telemetry",
    [
        shim_0_5(int_0_5(HOPS[:2], exceeded=1)),
        shim_1_0(int_1_0(HOPS[:2], exceeded=1)),
        shim_1_0(int_1_0(HOPS[:2], mtu=1)),
        shim_2(int_2(HOPS[:2], exceeded=1)),
        shim_2(int_2(HOPS[:2], mtu=1)),
    ],
    ids=["0.5 E", "1.0 E", "1.0 M", "2 E", "2 M"],
)
def test_an_overflow_is_a_hole_in_the_path_and_leaves_the_flow_latency_unknown(play, tmp_path, telemetry):
    whole = report_1_0(udp_frame(INT), hop(9))
    events, _ = play(
        report_1_0(udp_frame(telemetry), hop(9)), whole, report_1_0(udp_frame(telemetry), hop(9))
    )
    assert values(events, "flow_path", "path", "hole_at", "previous_hole_at") == [
        ([1, 2, 9], 2, None),
        ([1, 2, 3, 9], None, 2),
    ]
    assert values(events, "flow_latency", "value") == [(401 + 402 + 403 + 409,)]
    assert "1:31 > 2:32 > ? > 9:39" in run("replay", tmp_path / "in").stdout


def test_a_hole_is_kept_in_the_journal_and_is_no_link_on_the_map(start, tmp_path):
    capture = write(
        tmp_path / "in", [sent(report_1_0(udp_frame(shim_1_0(int_1_0(HOPS[:2], mtu=1))), hop(9)))]
    )
    replay(capture, "--shift-to-now", "--data-dir", tmp_path / "data")
    appliance = start("run", *LOCAL, "--data-dir", tmp_path / "data")
    assert values(appliance.get("/api/v1/events")["items"], "flow_path", "path", "hole_at") == [
        ([1, 2, 9], 2)
    ]
    send(appliance.address_of("reports"), report_1_0(udp_frame(shim_1_0(int_1_0(HOPS[:2], mtu=1))), hop(9)))
    links = eventually(lambda: appliance.get("/api/v1/topology")["links"], "links")
    assert [(link["node_id"], link.get("next_node_id")) for link in links] == [(1, 2), (9, None)]
    assert appliance.get("/api/v1/flows")["items"][0]["hole_at"] == 2


def onos(hops, frame=udp_frame):
    return report_1_0(frame(shim_1_0(int_1_0(hops, version=0, hop_words=8))), early_flags=True)


IN_MICROSECONDS = [
    hop(node, hop_latency=node, ingress_ts=10**15, egress_ts=10**15 + 1000 * node) for node in (1, 2)
]
NO_LATENCY = [hop(1, node_id=0xFB65D675, hop_latency=None, ingress_ts=2**32 - 100, egress_ts=1356)]
UNCLOCKED = [hop(node, egress_ts=1524234560) for node in (1, 2, 3)]

# The report, the dialect that doctor names, and each hop's node, latency in nanoseconds and occupancy.
USUAL = [(1, 401, 61), (2, 402, 62), (3, 403, 63)]
DIALECTS = {
    "ONOS": (onos(HOPS), "onos", USUAL),
    "ONOS, 8 hops that would also be 9": (
        onos([hop(node, egress_ts=0) for node in range(1, 9)]),
        "onos",
        [(node, 400 + node, 60 + node) for node in range(1, 9)],
    ),
    "ONOS, TCP cut short": (onos(HOPS, lambda telemetry: tcp() / telemetry)[:-12], "onos", USUAL),
    "early ONOS": (report_0_5(udp_frame(shim_0_5(int_0_5(HOPS)), tos=1 << 2)), "onos", USUAL),
    "GEANT": (report_1_0(udp_frame(shim_1_0(int_1_0(HOPS, changes=GEANT)))), "geant", USUAL),
    "GEANT on bmv2": (
        report_1_0(udp_frame(shim_1_0(int_1_0(IN_MICROSECONDS, changes=GEANT)))),
        "geant",
        [(1, 1000, 61), (2, 2000, 62)],
    ),
    "the same numbers in the specified layout": (
        report_1_0(
            udp_frame(
                shim_1_0(
                    int_1_0(
                        [
                            {**it, "ingress_ts": 1, "egress_ts": 1 + 1000 * it["hop_latency"]}
                            for it in IN_MICROSECONDS
                        ]
                    )
                )
            )
        ),
        "spec",
        [(1, 1, 61), (2, 2, 62)],
    ),
    "GEANT, timestamps only": (
        report_1_0(udp_frame(shim_1_0(int_1_0(HOPS, 0xDC00, GEANT)))),
        "geant",
        USUAL,
    ),
    "GEANT 0.4": (
        report_1_0(udp_frame(shim_0_5(int_0_5(HOPS, 0xFF00, GEANT, stated_bitmap=0x00FF)))),
        "geant",
        USUAL,
    ),
    "NoviFlow": (
        report_1_0(
            bytes(ETHER)[:12]
            + b"\x91\x00"
            + bytes(Dot1Q(vlan=42) / Dot1Q(vlan=7) / ip() / PORTS / shim_1_0(int_1_0(NO_LATENCY, 0xFC00)))
        ),
        "noviflow",
        [(0xFB65D675, 1456, 61)],
    ),
    "INTCollector's generator, 1.0": (
        report_1_0(
            udp_frame(shim_1_0(int_1_0(UNCLOCKED, changes=HALVED | NARROW_BIT_6, version=0))), length=1
        ),
        "intcollector",
        USUAL,
    ),
    "INTCollector's generator, 0.5": (
        report_0_5(udp_frame(b"\x01\0\0\0" + int_0_5(UNCLOCKED, changes=HALVED) + b"\0\0\0\x0e"), version=1),
        "intcollector",
        USUAL,
    ),
    "bmv2": (report_2_0(part_2_0(udp_frame(shim_2(int_2(HOPS))), length=0)), "bmv2", USUAL),
}


@pytest.mark.parametrize("name", DIALECTS)
def test_each_dialect_is_detected_and_reads_the_same_when_it_is_named(play, tmp_path, name):
    report, dialect, expected = DIALECTS[name]
    for flags in [[], ["--dialect", dialect, "--time-unit", "ns"]]:
        events, _ = play(report, flags=flags)
        assert values(events, "flow_path", "path") == [([node for node, _, _ in expected],)]
        assert values(events, "hop_latency", "node_id", "value") == [one[:2] for one in expected]
        queues = [(node, 5, occupancy) for node, _, occupancy in expected]
        assert values(events, "queue_occupancy", "node_id", "queue_id", "value") == queues
    assert run_json("doctor", tmp_path / "in")[0]["dialect"] == dialect


def test_what_onos_cuts_off_is_absent_and_never_the_node(decode, play):
    first = decode(onos(HOPS, lambda telemetry: tcp() / telemetry)[:-12])[0]["hops"][0]
    assert first == {key: value for key, value in HOPS[0].items() if key != "tx_utilization"}
    short = report_1_0(tcp() / shim_1_0(int_1_0(HOPS, 0xE000, version=0)), early_flags=True)[:-12]
    assert play(short)[1]["reporter"]["rejected"] == {"truncated": 1}


def test_the_bmv2_dialect_counts_microseconds(play):
    events, _ = play(DIALECTS["bmv2"][0], flags=["--dialect", "bmv2"])
    assert values(events, "hop_latency", "value") == [(401_000,), (402_000,), (403_000,)]


def test_sd_fabrics_drop_at_ingress_names_no_port_or_queue(play):
    drops = [hop(7, drop_reason=code, egress_port=0, queue_id=0) for code in (134, 71)]
    events, _ = play(
        *(report_0_5(udp_frame(), drop, "D") for drop in drops), flags=["--dialect", "SD-Fabric"]
    )
    assert values(events, "drop", "drop_reason", "egress_port", "queue_id") == [
        ("upf_uplink_session_miss", None, None),
        ("traffic_manager", 0, 0),
    ]


def test_an_mx_packet_has_a_flow_and_no_hops(tmp_path):
    (line,) = run_json("decode", write(tmp_path / "in", [udp_frame(shim_2(INT_MX + b"data", kind=3))]))
    assert (flow_of(line), line["hops"], line["header"]) == (FLOW, [], "INT-MX 2")


@pytest.mark.parametrize(
    ("width", "flags"), [(32, []), (48, []), (64, []), (40, ["--set", "reporter.clock_bits=40"])]
)
def test_a_latency_is_worked_out_across_the_wrap_of_a_clock(play, width, flags):
    wrapping = [hop(1, ingress_ts=2**width - 100, egress_ts=250)]
    events, _ = play(report_1_0(udp_frame(shim_2(int_2(wrapping, 0x8C00)))), flags=flags)
    assert values(events, "hop_latency", "value") == [(350,)]


def test_a_cell_size_turns_occupancy_into_bytes_however_deep(play):
    reports = [
        report_1_0(udp_frame(shim_1_0(int_1_0([hop(1, queue_occupancy=cells)]))))
        for cells in (9, 2**19, 2**20)
    ]
    events, _ = play(*reports, flags=["--set", "reporter.cell_size=80"])
    assert values(events, "queue_occupancy", "value") == [(720,), (80 * 2**19,), (80 * 2**20,)]


def test_a_private_layout_is_read_as_described(play):
    layout = "skip:7, egress_port:9, node_id:16, ingress_ts:18, egress_ts:18, queue_occupancy:19, skip:9"
    hops = [
        bits((0, 7), (300 + node, 9), (node, 16), (2**18 - 5, 18), (node, 18), (70_000, 19), (0, 9))
        for node in (2, 1)
    ]
    report = report_1_0(udp_frame(shim_1_0(int_1_0([], hop_words=3) + b"".join(hops))))
    assert play(report)[1]["reporter"]["rejected"] == {"unknown_layout": 1}
    events, _ = play(report, flags=["--set", f"reporter.hop_layout={layout}"])
    assert values(events, "flow_path", "path", "egress_ports") == [([1, 2], [301, 302])]
    assert values(events, "hop_latency", "value") == [(6,), (7,)]
    assert values(events, "queue_occupancy", "value") == [(70_000,)] * 2


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("hop_layout=node_id:32, latency:32", "`latency` is not one of node_id"),
        ("hop_layout=node_id:24", "add up to 24 bits"),
        ("hop_layout=node_id", "a name and a width"),
        ("hop_layout=node_id:16, node_id:16", "twice"),
        ("clock_bits=65", "reporter.clock_bits must be from 8 to 64"),
        ("cell_size=0", "reporter.cell_size"),
        ("probe_marker=abc", "16 hexadecimal digits"),
        ("dialect=cisco", "sdfabric"),
    ],
)
def test_a_wrong_format_setting_exits_2_and_is_named(setting, words):
    assert words in run("decode", "-", "--set", f"reporter.{setting}", status=2).stderr


def test_two_senders_with_other_dialects_clocks_and_the_same_sequence_numbers_work_at_once(start, tmp_path):
    (tmp_path / "two.toml").write_text(
        '[[reporter.senders]]\naddress = "127.0.0.11"\ndialect = "geant"\nclock_bits = 48\ncell_size = 80\n'
        '[[reporter.senders]]\naddress = "127.0.0.12"\ndialect = "onos"\ntime_unit = "us"\n'
    )
    appliance = start("run", *LOCAL, "--config", tmp_path / "two.toml")
    geant = [hop(1, ingress_ts=2**48 - 100, egress_ts=250), hop(3)]
    for sequence in range(20):
        one = report_1_0(udp_frame(shim_1_0(int_1_0(geant, 0xDC00, GEANT)), 81), sequence=sequence)
        other = report_1_0(udp_frame(shim_1_0(int_1_0([hop(4)], hop_words=8)), 82), sequence=sequence)
        send(appliance.address_of("reports"), one, source="127.0.0.11")
        if sequence not in (5, 6):
            send(appliance.address_of("reports"), other, source="127.0.0.12")
    eventually(lambda: len(appliance.get("/api/v1/flows")["items"]) == 2, "both flows")
    flows = appliance.get("/api/v1/flows")["items"]
    assert {flow["flow"]["dst_port"]: flow["hop_latencies"] for flow in flows} == {
        81: [350, 403],
        82: [404_000],
    }
    queues = eventually(lambda: appliance.get("/api/v1/topology")["queues"], "queues")
    assert {queue["node_id"]: queue["depth"] for queue in queues} == {1: 61 * 80, 3: 63 * 80, 4: 64}
    senders = appliance.stop()["senders"]
    assert [(one["reports_received"], one["reports_lost_upstream"]) for one in senders] == [(20, 0), (18, 2)]


def test_reordered_reports_are_not_lost_unless_they_come_too_late(tmp_path):
    def lost(*arrivals):
        frames = [
            (time * 10**6, sent(report_1_0(udp_frame(INT), sequence=number))) for time, number in arrivals
        ]
        counts = replay(write(tmp_path / "in", frames))[1]["reporter"]
        return [counts[f"reports_{what}"] for what in ("lost_upstream", "late", "reordered")]

    assert lost((0, 1), (1, 4), (2, 3), (3, 2), (4, 6)) == [1, 0, 2]
    assert lost((0, 1), (1, 3), (200, 4), (400, 5), (600, 2)) == [1, 1, 0]


def node(number, hop_limit, depth=0, microseconds=0):
    """For the trace type 0xFA0000."""
    return bits(
        (hop_limit, 8),
        (number, 24),
        (1, 16),
        (2, 16),
        (1000, 32),
        (microseconds, 32),
        (None, 32),
        (depth, 32),
    )


def traced(trace, inner=PORTS):
    return ETHER / V6 / IPv6ExtHdrHopByHop(options=[HBHOptUnknown(otype=0x31, optdata=trace)]) / inner


def test_ioam_traces_decode_as_wireshark_decodes_them(tmp_path):
    wide = [
        bits((64 - n, 8), (n, 56), (n + 10, 32), (n + 20, 32), (7, 64), (n, 8), (9, 24)) + bytes(4 * n)
        for n in (1, 2)
    ]
    delays = [bits((64 - n, 8), (n, 24), (500 + n, 32), (9, 32), (n * 100, 32), (None, 32)) for n in (1, 2)]
    traces = [ioam_trace(wide, 0x00E002, 6, room=7), ioam_trace(delays, 0x8E0800, 5, room=5)]
    capture = write(tmp_path / "in", map(traced, traces))
    fields = ["id_wide", "eif_wide", "id", "trdelay", "qdepth"]
    command = [require_program("tshark"), "-r", capture, "-T", "fields"]
    command += [f"-eipv6.opt.ioam.trace.node.{field}" for field in fields]
    rows = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    seen = [
        [int(value, 0) for value in reversed(cell.split(","))]
        for row in rows
        for cell in row.split("\t")
        if cell
    ]
    first, second = (line["hops"] for line in run_json("decode", capture))
    ours = [
        (first, "node_id"),
        (first, "egress_port"),
        (second, "node_id"),
        (second, "hop_latency"),
        (second, "queue_occupancy"),
    ]
    assert (
        [[one[field] for one in hops] for hops, field in ours]
        == seen
        == [[1, 2], [21, 22], [1, 2], [501, 502], [100, 200]]
    )


@pytest.mark.parametrize(
    ("trace", "inner", "hole_at"),
    [
        (ioam_trace([node(1, 63), node(2, 62)], 0xFA0000, 6, room=6), PORTS, None),
        (ioam_trace([node(1, 63), node(2, 62)], 0xFA0000, 6, room=6, incremental=True), PORTS, None),
        (ioam_trace([node(1, 63), node(2, 62)], 0xFA0000, 6), ip() / PORTS, None),
        (ioam_trace([node(1, 63), node(2, 62)], 0xFA0000, 6, overflow=1), PORTS, 2),
        (ioam_trace([node(1, 63), node(2, 61)], 0xFA0000, 6), PORTS, 1),
    ],
    ids=["pre-allocated", "incremental", "around another packet", "overflow", "a router that takes no part"],
)
def test_an_ioam_trace_gives_a_path_with_its_holes(tmp_path, trace, inner, hole_at):
    events, _ = replay(write(tmp_path / "in", [traced(trace, inner)]))
    flow = FLOW if IP in inner else FLOW | IN_V6
    assert values(events, "flow_path", "flow", "path", "hole_at") == [(flow, [1, 2], hole_at)]


def test_latency_across_clocks_is_worked_out_only_when_they_are_said_to_be_one(tmp_path):
    trace = ioam_trace([node(1, 63, microseconds=10), node(2, 62, microseconds=35)], 0xFA0000, 6)
    capture = write(tmp_path / "in", [traced(trace)])
    assert values(replay(capture)[0], "hop_latency") == []
    events, _ = replay(capture, *settings({"reporter.shared_clock": "true"}))
    assert values(events, "hop_latency", "node_id", "value") == [(1, 25_000)]


def test_a_packet_seen_again_earlier_on_its_way_is_no_reroute_but_a_shorter_way_is(tmp_path):
    seen = [HOPS, HOPS[:2], HOPS, [hop(1, egress_port=99), HOPS[2]]]
    events, _ = replay(write(tmp_path / "in", [udp_frame(shim_1_0(int_1_0(hops))) for hops in seen]))
    assert values(events, "flow_path", "path") == [([1, 2, 3],), ([1, 3],)]


def test_a_shorter_way_out_of_the_same_ports_is_a_reroute_at_once(tmp_path):
    ways = [[node(1, 63), node(2, 62), node(3, 61)], [node(1, 63), node(3, 62)]]
    events, _ = replay(write(tmp_path / "in", [traced(ioam_trace(way, 0xFA0000, 6)) for way in ways]))
    assert values(events, "flow_path", "path") == [([1, 2, 3],), ([1, 3],)]

"""Senders as they really are: with fields left at zero, several counters, their own drop codes and older formats."""

import ctypes
import errno
import platform
import socket
import struct

import pytest
from capturing import MS, VERSIONS, findings, outcome, probe, save, story, timed, to_collector
from harness import eventually, missing, replay, run, run_json, settings
from packets import Flow, Hop, frame, report, send
from telemetry import (
    HOPS,
    WIDE_TIMES,
    bits,
    hop,
    int_0_5,
    int_1_0,
    int_2,
    part_2_0,
    report_0_5,
    report_1_0,
    report_2_0,
    sent,
    shim_0_5,
    shim_1_0,
    shim_2,
    udp_frame,
    values,
    write,
)
from vendors import flow_sample, packet_of, sflow


@pytest.fixture
def capture(tmp_path):
    return lambda payloads, step=1000: write(tmp_path / "in", map(sent, payloads), step)


def stacks(hops, bitmap):
    return [
        report_1_0(udp_frame(shim_1_0(int_1_0(hops, bitmap)), 81)),
        report_2_0(part_2_0(udp_frame(shim_2(int_2(hops, bitmap)), 82))),
    ]


@pytest.mark.parametrize(
    "zeros", [{"ingress_ts": 0}, {"egress_ts": 0}, {"ingress_ts": 0, "egress_ts": 0}], ids=str
)
def test_a_timestamp_of_zero_gives_no_latency(capture, zeros):
    hops = [hop(1), hop(2) | zeros, hop(3)]
    derived = [
        hop(1),
        hops[1] | {"hop_latency": (hops[1]["egress_ts"] - hops[1]["ingress_ts"]) % 2**32},
        hop(3),
    ]
    postcard = report_0_5(udp_frame(dport=83), hops[1])
    for payloads in (stacks(hops, 0xDC00), stacks(derived, 0xFC00), stacks(derived, 0xFF00)):
        events, _ = replay(capture([*payloads, postcard] * 4), "--time-unit", "ns")
        assert sorted(values(events, "hop_latency", "node_id", "value")) == [(1, 401)] * 2 + [(3, 403)] * 2
        assert not values(events, "flow_latency")


def test_a_stated_latency_stands_beside_zeros_and_doctor_leaves_it_alone(capture):
    file = capture(stacks([one | {"ingress_ts": 0, "egress_ts": 0} for one in HOPS], 0xFC00) * 3)
    assert values(replay(file)[0], "flow_latency", "value") == [(1206,)] * 2
    assert not {"toml", "implausible_hops", "private_layout"} & set(findings(file))


def test_doctor_gives_no_advice_that_would_lose_more_than_it_gains(capture):
    contradicted = report_1_0(udp_frame(shim_1_0(int_1_0([hop(1, egress_ts=9)], 0xFC00))))
    found = findings(capture([contradicted] * 5))
    assert "implausible_hops" in found and "toml" not in found
    private = report_1_0(udp_frame(shim_1_0(int_1_0([], 0xC000, hop_words=3) + bytes(range(1, 25)))))
    assert "toml" not in findings(capture([private] * 2 + stacks(HOPS, 0xFC00) * 3))
    assert "hop_layout" in findings(capture([private] * 2))["toml"]


def lost(tmp_path, frames, step=20 * MS):
    file = save(tmp_path / "in", timed(frames, step))
    count = replay(file)[1]["reporter"]["reports_lost_upstream"]
    assert sum(line.get("missing", 0) for line in run_json("doctor", file)) == count
    return count


@pytest.mark.parametrize(
    ("version", "other", "step"), [("0.5", 91_000, 1000), ("1.0", 2500, 20 * MS), ("2.0", 7040, 900 * MS)]
)
def test_two_counters_behind_one_address_lose_only_what_is_lost(tmp_path, version, other, step):
    frames = [
        data
        for pair in zip(to_collector(story(version)), to_collector(story(version, first=other)), strict=True)
        for data in pair
    ]
    assert lost(tmp_path, frames, step) == 0
    assert lost(tmp_path, frames[:41] + frames[44:50] + frames[51:], step) == 4


@pytest.mark.parametrize("version", VERSIONS)
def test_one_counter_behind_two_addresses_loses_only_what_is_lost(tmp_path, version):
    frames = [frame(payload, f"198.51.100.{at % 5 // 3}") for at, payload in enumerate(story(version))]
    assert lost(tmp_path, frames) == 0
    assert lost(tmp_path, frames[:9] + frames[12:]) == 3


def test_a_switch_that_names_itself_only_in_drops_has_one_counter(tmp_path):
    drop = hop(31, drop_reason=80)
    payloads = [
        report_0_5(udp_frame(), drop, "D", 7000 + at) if at % 4 == 3 else payload
        for at, payload in enumerate(story("0.5"))
    ]
    assert lost(tmp_path, to_collector(payloads)) == 0


OTHER_PROTOCOLS = {
    "NetFlow": lambda at: struct.pack("!HHIIII4x", 9, 1, 50_000 + 700 * at, 1_767_607_200, at, 1) + bytes(40),
    "IPFIX": lambda at: struct.pack("!HHIIIHH", 10, 60, 1_767_607_200 + 9 * at, at, 1, 256, 44) + bytes(40),
    "sFlow": lambda at: struct.pack("!IIIIII", 4, 1, 0xC6336414, at, 900 * at, 0),
    "syslog": lambda at: b"<134>1 - leaf1 - - - - link up",
}


def test_other_protocols_on_the_report_port_are_named_and_are_no_loss(tmp_path):
    frames = timed(to_collector(story("0.5")))
    others = [
        (time + 1, frame(build(at), "198.51.100.20"))
        for at, (time, _) in enumerate(frames)
        for build in OTHER_PROTOCOLS.values()
    ]
    file = save(tmp_path / "mixed", sorted(frames + others))
    assert outcome(file) == outcome(save(tmp_path / "clean", frames))
    assert replay(file)[1]["reporter"]["other_protocols"] == {name.lower(): 30 for name in OTHER_PROTOCOLS}
    text = run("doctor", file).stdout
    assert all(f"are {name}," in text for name in OTHER_PROTOCOLS) and "PROBLEM" not in text
    elsewhere = save(tmp_path / "elsewhere", timed([frame(OTHER_PROTOCOLS["NetFlow"](0), port=2055)]))
    assert "2055 are NetFlow" in findings(elsewhere)["other_protocol"]


@pytest.mark.parametrize(
    "payload", [b"\x47" + bytes(187), b"\x80\x21" + bytes(99), b"\x14" + bytes(range(99))]
)
def test_other_traffic_to_a_customary_port_is_no_reason_to_listen_there(tmp_path, payload):
    found = findings(save(tmp_path / "in", timed([frame(payload, port=5500)] * 3)))
    assert "no_telemetry" in found and not {"wrong_port", "toml"} & set(found)


def test_reports_over_ipv6_are_received_unless_listen_is_set_to_ipv4(start, tmp_path):
    assert run_json("config", "show")[0]["reporter"]["ipv6"] is True
    file = save(tmp_path / "in", timed(to_collector(story("1.0"), "2001:db8::20")))
    assert not {"wrong_ip_version", "bad_checksum"} & set(findings(file))
    found = findings(file, "--listen", "0.0.0.0:54321")
    assert "only IPv4" in found["wrong_ip_version"] and 'listen = "[::]:54321"' in found["toml"]


def test_doctor_weighs_the_sflow_port_as_it_does_the_report_port(tmp_path):
    samples = [sflow(flow_sample(packet_of(Flow())), sequence=at) for at in range(9)]
    file = save(tmp_path / "in", timed(to_collector(samples, "2001:db8::20", 6343)))
    dual, narrow = ({"reporter.sflow_listen": f"{address}:6343"} for address in ("[::]", "0.0.0.0"))
    assert not {"wrong_ip_version", "toml"} & set(
        findings(file, "--listen", "0.0.0.0:54321", *settings(dual))
    )
    assert 'sflow_listen = "[::]:6343"' in findings(file, *settings(narrow))["toml"]
    # The report port stays with the switch that uses it.
    save(file, timed(to_collector(story("1.0", 3)) + to_collector(samples, "198.51.100.21", 2055)))
    assert findings(file)["toml"].split() == ["[reporter]", "sflow_listen", "=", '"[::]:2055"']


def test_one_socket_takes_both_versions_of_ip(start):
    try:
        over_ipv6 = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
        over_ipv6.bind(("::1", 0))
    except OSError:
        missing("this host has no IPv6")
    appliance = start("run", "--http", "127.0.0.1:0", "--listen", "0.0.0.0:0", "--set", "reporter.ipv6=true")
    port = int(appliance.wait_for(r"reports on UDP \[::\]:(\d+)")[1])
    send(("127.0.0.1", port), report(Flow(), [Hop(1)]))
    with over_ipv6:
        over_ipv6.sendto(report(Flow(), [Hop(2)]), ("::1", port))
    eventually(
        lambda: (
            {it["address"] for it in appliance.get("/api/v1/ledger").get("senders", [])}
            == {"127.0.0.1", "::1"}
        ),
        "both senders",
    )


def forbid_ipv6():
    """From now on this process gets what a kernel without IPv6 answers to socket(AF_INET6)."""
    load, jump_unless_equal, answer = 0x20, 0x15, 0x06
    steps = [(load, 0, 0, 0), (jump_unless_equal, 0, 3, {"x86_64": 41, "aarch64": 198}[platform.machine()])]
    steps += [(load, 0, 0, 16), (jump_unless_equal, 0, 1, socket.AF_INET6)]
    steps += [(answer, 0, 0, 0x50000 | errno.EAFNOSUPPORT), (answer, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    no_new_privileges, seccomp, libc = 38, 22, ctypes.CDLL(None)
    libc.prctl(no_new_privileges, 1, 0, 0, 0)
    assert libc.prctl(seccomp, 2, struct.pack("HP", len(steps), ctypes.addressof(code))) == 0


def test_a_host_without_ipv6_listens_on_ipv4():
    result = run("doctor", "--listen", "[::]:0", "--duration", "10ms", preexec_fn=forbid_ipv6)
    assert "on UDP 0.0.0.0:" in result.stderr


def drops(capture, build, cases, *flags):
    payloads = [
        build(udp_frame(), hop(7, drop_reason=code, egress_port=port, queue_id=0), "D")
        for code, port in cases
    ]
    found = values(replay(capture(payloads), *flags)[0], "drop", "drop_reason", "egress_port")
    assert [
        (line["drop_reason"], line["hops"][0].get("egress_port"))
        for line in run_json("decode", capture(payloads), *flags)
    ] == found
    return found


def test_a_vendors_drop_names_are_used_only_for_its_senders(capture):
    cases = [(29, 4), (51, 4), (137, 4), (71, 4)]
    for codes, names in {
        "auto": ["code_29", "code_51", "code_137", "traffic_manager"],
        "sdfabric": ["no_route", "code_51", "upf_downlink_termination_miss", "traffic_manager"],
        "tofino": ["bad_ip_header", "no_route", "code_137", "traffic_manager"],
        "p4lang": ["bad_ip_header", "traffic_manager", "code_137", "code_71"],
    }.items():
        assert drops(capture, report_1_0, cases, "--set", f"reporter.drop_codes={codes}") == [
            (name, 4) for name in names
        ]


def test_no_port_is_not_a_port(capture):
    cases = [(29, 511), (80, 65535), (71, 511), (29, 0), (80, 0)]
    either = [("code_29", None), ("acl_deny", None), ("traffic_manager", 511)]
    assert drops(capture, report_1_0, cases) == [*either, ("code_29", 0), ("acl_deny", 0)]
    assert drops(capture, report_0_5, cases) == [*either, ("no_route", None), ("acl_deny", 0)]


def test_int_0_4_with_version_1_is_read_as_geants_testbed_sends_it(tmp_path):
    hops = [hop(node, ingress_ts=1_611_664_130_430_353_256 + node * 374_000_000) for node in (1, 2)]
    body = b"\x40" + int_0_5(hops, 0xCC00, WIDE_TIMES, stated_bitmap=0x00CC)[1:]
    packet = udp_frame(shim_0_5(body) + b"data", tos=0x80)
    for file in (write(tmp_path / "data", [packet]), write(tmp_path / "report", [sent(report_1_0(packet))])):
        assert run_json("decode", file)[0]["header"] == "INT 0.4"
        assert values(replay(file)[0], "hop_latency", "node_id", "value") == [(1, 401), (2, 402)]


def in_vxlan_gpe(words, flags=0x08):
    """Two hops of INT 0.4, of five words each."""
    body = bits((0, 11), (5, 5), (8, 8), (2, 8), (0xF400, 16), (0, 16)) + struct.pack(
        "!10I", *words[:-1], words[-1] | 2**31
    )
    return udp_frame(
        bits((flags, 8), (5, 24), (77, 24), (0, 8)) + shim_1_0(body, last=3) + bytes(udp_frame()), 4790
    )


@pytest.mark.parametrize("flags", [0x08, 0x0C])
def test_int_0_4_in_vxlan_gpe_has_a_word_for_each_port_and_a_bottom_of_stack_bit(tmp_path, flags):
    words = [word for node in (2, 1) for word in (node, 10 + node, 400 + node, 60 + node, 30 + node)]
    (line,) = run_json("decode", write(tmp_path / "in", [in_vxlan_gpe(words, flags)]))
    fields = ("node_id", "ingress_port", "hop_latency", "queue_occupancy", "egress_port")
    assert line["hops"] == [dict(zip(fields, words[at : at + 5], strict=True)) for at in (5, 0)]
    assert (line["header"], line["carrier"], line["vni"], line["dst_port"]) == (
        "INT 0.4",
        "VXLAN-GPE",
        77,
        80,
    )


@pytest.mark.parametrize("bitmap", [0xB200, 0xF200])
def test_ports_of_32_bits_keep_apart(capture, bitmap):
    def through(port):
        ports = {"level_2_ports": 9 << 32 | port, "ingress_port": None, "egress_port": None}
        return report_1_0(udp_frame(shim_1_0(int_1_0([hop(1) | ports], bitmap))))

    ports = [1001, 436_207_616, 436_211_712]
    file = capture([through(port) for port in ports for _ in range(3)], 900 * MS)
    hops = [line["hops"][0] for line in run_json("decode", file)][::3]
    assert [one.get("wide_egress_port", one["egress_port"]) for one in hops] == ports
    assert [found for (found,) in values(replay(file)[0], "flow_path", "egress_ports")] == [
        [one["egress_port"]] for one in hops
    ]
    assert f"port 436207616 of node 1 is {hops[1]['egress_port']}" in findings(file)["wide_numbers"]


@pytest.mark.parametrize("flags", ["F", "QF"], ids=["fast path", "full parser"])
def test_ports_that_share_a_stand_in_are_named_and_counted(capture, flags):
    def through(port, depth):
        ports = {"level_2_ports": 9 << 32 | port, "ingress_port": None, "egress_port": None}
        stack = int_1_0([hop(1, queue_occupancy=depth) | ports], 0x9200)
        return report_1_0(udp_frame(shim_1_0(stack)), flags=flags)

    for other, shared in [(100_001, 0), (132_749, 1)]:
        arguments = capture([through(100_000, 5), through(other, 900)] * 2), "--time-unit", "ns"
        assert replay(*arguments)[1]["reporter"]["stand_ins_shared"] == shared
        assert run("replay", *arguments).stderr.count(f"ports 100000 and {other} of node 1") == shared


def test_wide_node_ids_give_paths(tmp_path):
    nodes = [site << 40 | 1 for site in (1, 2, 3)]
    file = save(
        tmp_path / "in",
        timed([probe([bits((63 - at, 8), (node, 56)) for at, node in enumerate(nodes)], 0x008000)]),
    )
    hops = run_json("decode", file)[0]["hops"]
    assert [one["wide_node_id"] for one in hops] == nodes and len({one["node_id"] for one in hops}) == 3
    assert values(replay(file)[0], "flow_path", "path") == [([one["node_id"] for one in hops],)]
    assert "no_node_id" not in findings(file)


@pytest.mark.parametrize(
    ("epoch", "per_second"), [(0, 10**6), (37, 10**9), (2_208_988_800, 2**32)], ids=["POSIX", "PTP", "NTP"]
)
def test_each_format_of_ioams_timestamps_is_read(tmp_path, epoch, per_second):
    def node(number, time):
        seconds, part = divmod(time, 10**9)
        return bits(
            (64 - number, 8), (number, 24), (seconds + epoch, 32), (round(part * per_second / 10**9), 32)
        )

    times = [time + 500 * MS + 100_000 for time, _ in timed(range(4), 500 * MS)]
    file = save(
        tmp_path / "in",
        [(time + 90_000, probe([node(1, time), node(2, time + 25_000)], 0xB00000)) for time in times],
    )
    flags = settings({"reporter.shared_clock": "true", "detect.hop_latency": "1us"})
    assert values(replay(file, *flags)[0], "hop_latency", "value") == [(25_000,)]
    assert "clock_skew" not in findings(file, *flags)
    packets = run_json("packets", "--from", file, "--src-ip", "::/0", *flags)
    assert [packet["delay"] for packet in packets] == [25_000] * 4

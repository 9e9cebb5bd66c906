"""IFA 2.0 and Mirror-on-Drop, as Broadcom's chips send them."""

import socket
import struct

import pytest
from capturing import MS, findings, snapped, timed
from harness import eventually, replay, run_json
from namespace import Namespace
from packets import START, Flow, Hop, capture_of, frame, pcap, report
from vendors import ifa_packet, ifa_record, ipfix, mirrored_drop, node_of, packet_of

UDP, TCP, V6 = Flow(), Flow(protocol=6), Flow("2001:db8::1", "2001:db8::2")


def journey():
    """A flow meets a full queue, and moves."""
    depths = [5] * 40 + [*range(300, 3000, 50), 5]
    paths = [[Hop(1), Hop(2, 5, 1000 + 100 * depth, 3, depth), Hop(3)] for depth in depths]
    paths += [[Hop(1, 2), Hop(4), Hop(3)]] * 3
    return [[Hop(**vars(hop) | {"utilization": None}) for hop in path] for path in paths]


def gist(events):
    return [{key: value for key, value in event.items() if key not in ("id", "evidence")} for event in events]


def frames_of(path, frames):
    path.write_bytes(pcap((START + 1000 * at, it) for at, it in enumerate(frames)))
    return path


CARRIERS = {
    "export": lambda flow, hops, at: frame(ipfix(ifa_record(flow, hops), sequence=at), port=9090),
    "export without lengths": lambda flow, hops, at: frame(ipfix(ifa_record(flow, hops, has_lengths=False))),
    "data packet": lambda flow, hops, _: ifa_packet(flow, hops, b"payload"),
    "another IP protocol": lambda flow, hops, _: ifa_packet(flow, hops, protocol=131),
}


@pytest.mark.parametrize("carrier", CARRIERS)
@pytest.mark.parametrize("flow", [UDP, TCP, V6], ids=["udp", "tcp", "ipv6"])
def test_ifa_gives_the_events_that_int_gives(tmp_path, carrier, flow):
    frames = [CARRIERS[carrier](flow, hops, at) for at, hops in enumerate(journey())]
    # A unit that is set for INT does not apply.
    events, ledger = replay(frames_of(tmp_path / "ifa.pcap", frames), "--time-unit", "us")
    wanted, _ = replay(capture_of(tmp_path / "int.pcap", [report(flow, hops) for hops in journey()]))
    assert gist(events) == gist(wanted) and {"congestion", "flow_latency"} <= {it["type"] for it in events}
    assert ledger["reporter"]["formats"] == {"ifa": len(frames)}
    assert (ledger["reporter"]["reports_lost_upstream"], ledger["reporter"]["time_units_assumed"]) == (0, 0)


@pytest.mark.parametrize("carrier", CARRIERS)
@pytest.mark.parametrize("flow", [Flow(protocol=1), Flow("2001:db8::1", "2001:db8::2", 58)], ids=["4", "6"])
def test_ifa_around_icmp_is_read(tmp_path, carrier, flow):
    events, _ = replay(frames_of(tmp_path / "in.pcap", [CARRIERS[carrier](flow, [Hop(1), Hop(2)], 0)]))
    paths = [(it["flow"]["protocol"], it["path"]) for it in events if it["type"] == "flow_path"]
    assert paths == [(flow.protocol, [1, 2])]


def test_ifa_around_another_protocol_is_read_in_an_export_and_refused_by_name_in_a_packet(tmp_path):
    frames = [CARRIERS[carrier](Flow(protocol=50), [Hop(1), Hop(2)], 0) for carrier in CARRIERS]
    ledger = replay(frames_of(tmp_path / "in.pcap", frames))[1]["reporter"]
    assert (ledger["formats"], ledger["rejected"]) == ({"ifa": 2}, {"unsupported_ifa": 1})


def test_what_ifa_does_not_say_stays_unknown(tmp_path):
    hops = [Hop(1, occupancy=None), Hop(2, occupancy=None)]
    capture = capture_of(tmp_path / "in.pcap", [ipfix(ifa_record(UDP, hops, ttls=[63, 60]))] * 3)
    events, _ = replay(capture, "--set", "reporter.shared_clock=true")
    assert [(it["type"], it.get("hole_at"), it.get("value")) for it in events] == [
        ("flow_path", 1, None),
        ("hop_latency", None, 1000),
        ("hop_latency", None, 1000),
    ]


@pytest.mark.parametrize(
    ("numbers", "lost"), [([0, 3, 6], 0), ([0, 1, 2], 0), ([0, 3, 9], 3), ([0, 6, 3], 0), ([0, 1, 4], 2)]
)
def test_a_message_may_count_as_one_or_as_its_records(tmp_path, numbers, lost):
    records = [ifa_record(Flow(src_port=port), [Hop(1), Hop(2)]) for port in (1, 2, 3)]
    _, ledger = replay(capture_of(tmp_path / "in.pcap", [ipfix(*records, sequence=it) for it in numbers]))
    assert (ledger["reporter"]["reports_decoded"], ledger["reporter"]["reports_lost_upstream"]) == (9, lost)


@pytest.mark.parametrize("length", [100, 250])
def test_records_that_a_snap_length_cuts_off_are_no_loss(tmp_path, length):
    records = [ifa_record(Flow(src_port=port), [Hop(1), Hop(2)]) for port in (1, 2, 3)]
    frames = timed(frame(ipfix(*records, sequence=3 * at)) for at in range(9))
    (tmp_path / "in.pcap").write_bytes(snapped(frames, length))
    assert replay(tmp_path / "in.pcap")[1]["reporter"]["reports_lost_upstream"] == 0


def test_doctor_has_no_advice_on_the_unit_of_ifa(tmp_path):
    # Its clocks stand still.
    messages = [ipfix(ifa_record(UDP, [Hop(1), Hop(2)]), sequence=at) for at in range(30)]
    found = findings(capture_of(tmp_path / "in.pcap", messages, 10 * MS))
    assert not {"unknown_time_unit", "wrong_time_unit"} & set(found)


# Each with how many numbers it takes.
OTHER_IPFIX = {
    "templates": (1, lambda at: ipfix(struct.pack("!4H", 258, 1, 8, 4), set_id=2, sequence=at)),
    "templates of no number": (0, lambda at: ipfix(struct.pack("!4H", 258, 1, 8, 4), set_id=2, sequence=at)),
    "other records": (3, lambda at: ipfix(bytes(range(60)), set_id=258, sequence=at)),
    "drops": (1, lambda at: ipfix(mirrored_drop(packet_of(UDP))[20:], set_id=0x1234, sequence=at)),
}


def among_other_ipfix(path, kind):
    """Two of the IFA messages are lost."""
    (taken, other), messages, number = OTHER_IPFIX[kind], [], 500
    for at in range(30):
        is_other = at % 10 in (4, 5)
        messages.append(other(number) if is_other else ipfix(ifa_record(UDP, [Hop(1)]), sequence=number))
        number += taken if is_other else 1
    return capture_of(path, messages[:19] + messages[21:])


@pytest.mark.parametrize("kind", OTHER_IPFIX)
def test_an_exporters_other_messages_are_no_loss(tmp_path, kind):
    file = among_other_ipfix(tmp_path / "in.pcap", kind)
    assert run_json("doctor", file)[0]["missing"] == replay(file)[1]["reporter"]["reports_lost_upstream"] == 2


def test_other_layouts_are_refused_by_name(tmp_path):
    dnx = struct.pack("!IIQII8x", 2, 77, START, 5, 0x0C0007) + packet_of(UDP)
    frames = [ifa_packet(UDP, [Hop(1)], namespace=2), ifa_packet(UDP, [Hop(1)], flags=0x08)]
    frames += [frame(ipfix(ifa_record(UDP, [Hop(1)], namespace=2)), port=9090)]
    frames += [frame(dnx, port=9090), frame(bytes(12) + dnx, port=9090)]
    frames += [frame(b"\x08" + bytes(39) + packet_of(UDP), port=9090)]
    frames += [frame(b"\x20" + bytes(39) + packet_of(UDP)[14:], port=9090)]
    events, ledger = replay(frames_of(tmp_path / "in.pcap", frames))
    refused = {"unsupported_ifa": 3, "dnx_mirror_on_drop": 2, "silicon_one_mirror_on_drop": 2}
    assert (events, ledger["reporter"]["rejected"], ledger["reporter"]["reports_lost_upstream"]) == (
        [],
        refused,
        0,
    )


def test_mirrored_drops_have_their_switch_port_and_reason(tmp_path):
    causes = [
        {"ingress": 0x1A},
        {"ingress": 0x10, "switch": 9},
        {"mmu": 3, "port": 4},
        {"ingress": 71},
        {"mmu": 9},
    ]
    drops = [mirrored_drop(packet_of(TCP), sequence=at, **cause) for at, cause in enumerate(causes)]
    events, ledger = replay(capture_of(tmp_path / "in.pcap", drops))
    sender = node_of("192.0.2.10")
    assert [(it["node_id"], it.get("egress_port"), it["drop_code"], it["drop_reason"]) for it in events] == [
        (sender, None, 0x1A, "blackhole_route"),
        (9, None, 0x10, "acl_deny"),
        (sender, 4, 3, "egress_congestion"),
        (sender, None, 71, "code_71"),
        (sender, None, 9, "mmu_code_9"),
    ]
    assert all(event["flow"] == TCP.fields() and "queue_id" not in event for event in events)
    assert ledger["reporter"]["formats"] == {"mirror_on_drop": 5}


def test_run_takes_a_mirrored_drop_with_no_checksum_over_ipv6(start):
    udp_no_check6_tx = 101
    with Namespace() as host, host.entered(), socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as switch:
        appliance = start("run", "--http", "127.0.0.1:0")
        switch.setsockopt(socket.IPPROTO_UDP, udp_no_check6_tx, 1)
        for at, port in enumerate((54321, 6343)):
            assert appliance.url
            switch.sendto(mirrored_drop(packet_of(V6), switch=9, mmu=3, port=4, sequence=at), ("::1", port))
        eventually(lambda: len(appliance.get("/api/v1/events", type="drop")["items"]) == 2, "both drops")
        appliance.stop()


def test_decode_reads_ifa_in_a_mirror(tmp_path):
    vxlan = struct.pack("!II", 0x08000000, 7 << 8) + ifa_packet(TCP, [Hop(1), Hop(2)])
    (line,) = run_json("decode", frames_of(tmp_path / "in.pcap", [frame(vxlan, port=4789)]))
    assert (line["dst_port"], [hop["node_id"] for hop in line["hops"]]) == (TCP.dst_port, [1, 2])

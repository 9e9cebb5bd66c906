"""Postcards, one from each switch, joined into paths by the translator."""

import random
import struct
from ipaddress import IPv4Address

import pytest
from harness import eventually, replay, run_json
from packets import send
from telemetry import (
    FLOW,
    INT_MX,
    hop,
    int_1_0,
    part_2_0,
    report_0_5,
    report_1_0,
    report_2_0,
    sent,
    shim_1_0,
    shim_2,
    udp_frame,
    values,
    write,
)

MS = 10**6
NORTH, SOUTH = [(1, 12), (2, 23), (3, 30)], [(1, 14), (4, 43), (3, 30)]


def sd_fabric(packet, local):
    return report_0_5(udp_frame(**packet), local)


def xd(packet, local):
    return report_1_0(udp_frame(**packet), local)


def mx(packet, local):
    return report_2_0(part_2_0(udp_frame(shim_2(INT_MX, kind=3), **packet), local), node=local["node_id"])


def postcards(number, path, kind=sd_fabric, is_routed=True, latencies=None, **packet):
    """Those of one packet, source first, each from a sender of its own. The switches' clocks are far apart."""
    frames = []
    for at, (node, port) in enumerate(path):
        local = hop(
            node,
            egress_port=port,
            hop_latency=(latencies or {}).get(node, 400 + node),
            ingress_ts=10**9 // node,
        )
        fields = {"id": number, "ttl": 63 - at * is_routed} | packet
        frames.append(sent(kind(fields, local), sender=f"192.0.2.{100 + node}"))
    return frames


def at(milliseconds, frames):
    return [(int(milliseconds * MS) + 1000 * order, frame) for order, frame in enumerate(frames)]


@pytest.fixture
def play(tmp_path):
    def play(*bursts, flags=()):
        frames = sorted((frame for burst in bursts for frame in burst), key=lambda frame: frame[0])
        return replay(write(tmp_path / "in", frames), *flags)

    return play


def paths(events):
    changes = [event for event in events if event["reason"] in ("new", "change")]
    return [(path, hole) if hole else path for path, hole in values(changes, "flow_path", "path", "hole_at")]


@pytest.mark.parametrize("kind", [sd_fabric, xd, mx])
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0), (2, 0, 1)])
def test_one_packets_postcards_make_one_path_in_any_order(play, kind, order):
    frames = postcards(1, NORTH, kind)
    events, ledger = play(at(0, [frames[place] for place in order]))
    assert values(events, "flow_path", "flow", "path", "egress_ports") == [(FLOW, [1, 2, 3], [12, 23, 30])]
    assert values(events, "hop_latency", "node_id", "value") == [(1, 401), (2, 402), (3, 403)]
    assert values(events, "flow_latency", "value") == [(1206,)]
    assert (ledger["translator"]["postcards"], ledger["translator"]["postcard_appends"]) == (3, 1)


def test_a_hop_that_was_never_heard_is_a_hole_until_it_is(play):
    events, _ = play(at(0, postcards(1, NORTH)[::2]), at(2000, postcards(2, NORTH)))
    assert paths(events) == [([1, 3], 1), [1, 2, 3]]
    assert values(events, "flow_latency", "value") == [(1206,)]


@pytest.mark.parametrize("seed", range(4))
def test_loss_and_reordering_invent_no_reroute_and_hide_none(play, seed):
    chance, frames = random.Random(seed), []
    for number in range(300):
        cards = postcards(number, SOUTH if 100 <= number < 200 else NORTH)
        # A postcard is overtaken by those of up to two later packets, but not by its own switch's.
        delays = {0: 12, 1: 0, 2: 7} if seed % 2 else {0: 0, 1: 22, 2: 3}
        frames += [
            (MS * (10 * number + delays[place]), card)
            for place, card in enumerate(cards)
            if chance.random() > 0.2
        ]
    events, ledger = play(frames)
    assert paths(events) == [[1, 2, 3], [1, 4, 3], [1, 2, 3]]
    assert ledger["reporter"]["postcards"] < len(frames) / 10


@pytest.mark.parametrize("is_routed", [True, False], ids=["routed", "bridged"])
def test_switches_that_thin_their_postcards_each_in_its_own_time_make_one_steady_path(play, is_routed):
    frames = []
    for period in range(12):
        for place in range(3):
            card = postcards(3 * period + place, SOUTH if period >= 6 else NORTH, is_routed=is_routed)[place]
            frames += at(1074 * period + 300 * place, [card])
    # Each switch reports the first packet whose ports differ.
    events, _ = play(frames, at(1074 * 6 - 100, postcards(99, SOUTH, is_routed=is_routed)))
    assert paths(events) == [[1, 2, 3], [1, 4, 3]]


@pytest.mark.parametrize("step", [0.01, 2000], ids=["within one wait", "slowly"])
@pytest.mark.parametrize("identification", [{}, {"id": 0}], ids=["numbered", "all alike"])
def test_paths_that_grow_shrink_and_flap_are_each_reported(play, step, identification):
    ways = [NORTH, SOUTH, NORTH, [(1, 15), (5, 56), (6, 63), (3, 30)], [(1, 13), (3, 30)]]
    bursts = [
        at(step * number, postcards(number, ways[number // 3], **identification)) for number in range(15)
    ]
    assert paths(play(*bursts)[0]) == [[node for node, _ in way] for way in ways]


def test_a_short_cut_takes_along_the_hops_that_have_nothing_new_to_report(play):
    long, short = [(1, 15), (5, 52), (2, 23), (3, 30)], NORTH
    assert paths(play(at(0, postcards(1, long)), at(1500, postcards(2, short)[:2]))[0]) == [
        [1, 5, 2, 3],
        [1, 2, 3],
    ]


def each_second(*ways):
    """A way is a path, or a path and the nodes whose postcards are lost."""
    for number, way in enumerate(ways):
        path, lost = way if isinstance(way, tuple) else (way, ())
        cards = zip(postcards(number, path), path, strict=True)
        yield at(1100 * number, [card for card, (node, _) in cards if node not in lost])


LONG, DETOUR = [(1, 12), (2, 23), (3, 34), (4, 40)], [(1, 15), (5, 56), (6, 64), (4, 40)]
OTHER_INGRESS = [(7, 72), *NORTH[1:]]


@pytest.mark.parametrize(
    ("ways", "expected"),
    [
        ([NORTH] * 3 + [[(1, 14), (4, 40)]] * 6, [[1, 2, 3], ([1, 4], 2), [1, 4]]),
        ([NORTH] * 3 + [[(1, 12), (2, 9)]] * 6, [[1, 2, 3], ([1, 2], 2), [1, 2]]),
        ([LONG] * 3 + [(DETOUR, [6])] * 2 + [DETOUR], [[1, 2, 3, 4], ([1, 5, 4], 2), [1, 5, 6, 4]]),
        ([NORTH] * 3 + [(NORTH, [2, 3])] * 6 + [NORTH], [[1, 2, 3], ([1], 1), [1, 2, 3]]),
        ([NORTH] * 3 + [OTHER_INGRESS] + [NORTH] * 2, [[1, 2, 3], [7, 2, 3], [1, 2, 3]]),
        ([NORTH] + [OTHER_INGRESS] * 3, [[1, 2, 3], [7, 2, 3]]),
        ([NORTH] * 3 + [(SOUTH, [1]), (NORTH, [1])], [[1, 2, 3], [1, 4, 3], [1, 2, 3]]),
    ],
    ids=[
        "another last hop",
        "a shorter path",
        "a new hop unheard",
        "the end falls silent",
        "another ingress and back",
        "another ingress at once",
        "the turn unheard",
    ],
)
def test_a_hop_that_may_have_left_the_path_is_a_hole_and_never_a_guess(play, ways, expected):
    assert paths(play(*each_second(*ways))[0]) == expected


def test_a_spike_of_one_packet_is_not_lost_among_its_neighbours(play):
    bursts = [
        at(2000 + number, postcards(number, NORTH, latencies={2: 900_000} if number == 3 else {}))
        for number in range(1, 6)
    ]
    events, _ = play(at(0, postcards(0, NORTH)), *bursts)
    assert [value for node, value in values(events, "hop_latency", "node_id", "value") if node == 2] == [
        402,
        900_000,
        402,
    ]


def test_bridges_with_synchronised_clocks_are_ordered_by_them(play, tmp_path):
    cards = [
        sent(sd_fabric({}, hop(node, ingress_ts=(2**32 - 2500 + 1000 * node) % 2**32))) for node in (3, 1, 2)
    ]
    assert paths(play(at(0, cards))[0]) == [[1, 2, 3]]
    assert "unordered_postcards" in {line.get("code") for line in run_json("doctor", tmp_path / "in")}


def test_a_loop_shows_each_switch_once_and_does_not_flap(play):
    bursts = [at(500 * number, postcards(number, [(1, 12), (2, 21)] * 5)) for number in range(8)]
    assert paths(play(*bursts)[0]) == [[1, 2]]


@pytest.mark.parametrize("order", [1, -1], ids=["stack first", "postcard first"])
def test_the_sinks_separate_postcard_does_not_replace_a_path_from_a_stack(play, order):
    frames = [sent(report_1_0(udp_frame(shim_1_0(int_1_0([hop(1), hop(2)]))))), postcards(0, NORTH)[2]]
    events, _ = play([(1500 * MS * number, frame) for number in range(3) for frame in frames[::order]])
    assert paths(events) == [[1, 2]]


def test_mx_postcards_that_name_only_their_node_make_a_path(play):
    packets = {node: udp_frame(shim_2(INT_MX, kind=3), ttl=64 - node) for node in (2, 1)}
    events, _ = play(
        at(0, [sent(report_2_0(part_2_0(packet), node=node)) for node, packet in packets.items()])
    )
    assert paths(events) == [[1, 2]]


def test_a_joined_flow_is_refreshed_and_expires(play):
    bursts = [at(1100 * number, postcards(number, NORTH)) for number in range(12)]
    others = [at(1000 * second, postcards(0, NORTH[:1], dport=81)) for second in range(13, 60)]
    events = [event for event in play(*bursts, *others)[0] if event.get("flow") == FLOW]
    assert values(events, "flow_path", "reason") == [("new",), ("refresh",), ("expired",)]


def test_what_finds_no_room_is_refused_by_name(play):
    flows = [at(0, postcards(1, NORTH, dport=port)) for port in (81, 82)]
    long = at(1, postcards(1, [(node, 1) for node in range(1, 18)], dport=83))
    assert play(*flows, flags=["--set", "translator.postcard_flows=1"])[1]["translator"]["rejected"] == {
        "postcard_table_full": 3
    }
    assert play(long)[1]["translator"]["rejected"] == {"too_many_hops": 1}


def test_a_bmv2_capture_of_int_mx_is_joined_without_its_false_latencies(captures):
    events, _ = replay(captures / "tr20-mx-mislabelled.pcap")
    assert values(events, "flow_path", "path", "egress_ports") == [([1, 2, 3], [3, 3, 4])]
    assert values(events, "hop_latency") == []


def dta_postcard(sequence, node, hop_limit):
    """As docs/reference/wire-formats.md has it, from a switch that keeps no time."""
    header = struct.pack("!BBxxHHI", 0x85, 1, 9, 1, sequence)
    fields = struct.pack("!BBBxIH2xIIIQ", 2, 3, hop_limit, node, 7, 100 * node, 1, 2**32 - 1, 0)
    addresses = IPv4Address(FLOW["src_ip"]).packed + IPv4Address(FLOW["dst_ip"]).packed
    return header + fields + struct.pack("!BBH", 4, 17, 0) + addresses + struct.pack("!HH", 4000, 80)


def test_hops_from_a_reporter_and_from_a_switch_that_speaks_dta_meet_in_the_translator(roles):
    collector, translator = roles.collector(), roles.translator()
    reporter = roles.reporter("--time-unit", "ns")
    send(reporter.address_of("reports"), sd_fabric({"ttl": 62}, hop(2)))
    send(
        translator.address_of("DTA"),
        dta_postcard(0, 3, 61),
        dta_postcard(1, 1, 63),
        dta_postcard(2, 1, 63)[:30],
    )
    whole = eventually(
        lambda: [flow for flow in collector.get("/api/v1/flows")["items"] if flow["path"] == [1, 2, 3]],
        "the path",
    )
    assert whole[0]["hop_latencies"] == [100, 402, 300]
    reporter.stop()
    ledger = translator.stop()
    assert ledger["balanced"] and ledger["translator"]["rejected"] == {"truncated": 1}
    assert (ledger["translator"]["postcards"], ledger["translator"]["dta_lost"]) == (3, 0)


def test_a_path_that_waits_at_a_clean_stop_is_written_or_else_counted(roles):
    collector, translator = roles.collector(), roles.translator()
    send(translator.address_of("DTA"), dta_postcard(0, 1, 63), dta_postcard(1, 2, 62))
    written = translator.stop()["translator"]
    assert written["postcard_appends"] == 1 and written["postcard_paths_lost"] == 0
    assert eventually(lambda: collector.get("/api/v1/flows")["items"], "the path")[0]["path"] == [1, 2]

    translator = roles.translator()
    send(translator.address_of("DTA"), dta_postcard(0, 1, 63))
    eventually(lambda: translator.get("/api/v1/ledger")["translator"]["postcards"], "the postcard")
    collector.kill()
    translator.wait_for("WARN")
    ledger = translator.stop()["translator"]
    assert ledger["postcard_appends"] + ledger["postcard_paths_lost"] == 1

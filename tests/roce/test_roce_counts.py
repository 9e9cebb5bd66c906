"""ECN marks, NAKs, retransmissions, congestion notifications and PFC pauses: their events, and what `why` makes of them."""

import json
import random
import subprocess
from collections import Counter

import jsonschema
import pytest
from browser import Tab, launch
from harness import LOCAL, ROOT, eventually, replay, require_program, run, run_json
from packets import bth, capture_of, frame
from playwright.sync_api import expect
from rocev2 import CNP, NOT_READY, QUIET, SEQUENCE_ERROR, answer, postcard, stacked
from scapy.layers.inet import IP, UDP
from scapy.utils import rdpcap
from telemetry import bits, hop, report_1_0, write
from traffic import feed, journal_of
from xdp_link import xdp_link

MILLISECOND = 10**6
MAC = "02:00:00:00:00:09"
COUNTS = (
    "ecn_marked",
    "retransmissions",
    "naks",
    "sequence_naks",
    "cnps",
    "unmatched_naks",
    "unmatched_cnps",
)
QUEUE = {"node_id": 2, "egress_port": 32, "queue_id": 3}


def depths(*values):
    return [hop(node, queue_id=3, queue_occupancy=depth) for node, depth in enumerate(values, 1)]


def pause(quanta=0xFFFF):
    """For priority 3. Priority 5 has a time, but is not enabled."""
    times = [(quanta if priority in (3, 5) else 0, 16) for priority in range(8)]
    return (
        bytes.fromhex("0180c2000001" + MAC.replace(":", "") + "88080101") + bits((8, 16), *times) + bytes(26)
    )


def notification(qp, **fields):
    """From source port 0, as a ConnectX sends it."""
    return stacked(bth(qp, 0, CNP), back=True, port=0, **fields)


def troubled(tmp_path, depth=600):
    """Pair 45 of two has 120 of 1,000 packets marked, gets 40 notifications, and goes back by 10 after a NAK."""
    reports = []
    for at, psn in enumerate([*range(500), *range(490, 990)]):
        is_marked = at % 25 < 3
        reports += [
            stacked(bth(45, psn), depths(5, depth, 5), marked=is_marked),
            stacked(bth(46, 500_000 + at), depths(5, depth, 5)),
        ]
        if at % 25 == 2:
            reports += [stacked(answer(30, psn), depths(5), back=True), notification(30, hops=depths(5))]
        if at == 499:
            reports += [
                stacked(answer(30, 490, SEQUENCE_ERROR), depths(5), back=True),
                report_1_0(pause(), hop(2, ingress_port=32)),
            ]
    return write(tmp_path / "troubled.pcap", [*map(frame, reports), pause()])


def counted(tmp_path, reports, step=1000):
    events = replay(capture_of(tmp_path / "reports.pcap", reports, step), "--time-unit", "ns")[0]
    return [event for event in events if event["type"] in ("roce", "ecn_marks", "pfc_pause")]


def by_pair(events):
    sums = {}
    for event in events:
        if event["type"] == "roce":
            sums.setdefault(event["flow"].get("qp"), Counter()).update(
                {it: event[it] for it in COUNTS if it in event}
            )
    return sums


def marks_by_node(events):
    by_queue = {event["node_id"]: event["ecn_marked"] for event in events if event["type"] == "ecn_marks"}
    by_flow = {marks["node_id"]: marks["ecn_marked"] for event in events for marks in event.get("marks", [])}
    assert by_queue == by_flow
    return by_queue


def test_a_troubled_pair_has_one_event_with_all_its_counts(tmp_path):
    events = [it for it in replay(troubled(tmp_path))[0] if it["type"] in ("roce", "ecn_marks", "pfc_pause")]
    schema = json.loads((ROOT / "docs/event.schema.json").read_text())
    for event in events:
        jsonschema.validate(event, schema)
    flow, queue, reported, bare = sorted(events, key=lambda it: ("flow" not in it, it["type"], "mac" in it))
    assert by_pair([flow]) == {
        45: {"ecn_marked": 120, "retransmissions": 10, "naks": 1, "sequence_naks": 1, "cnps": 40}
    }
    assert (flow["packets"], flow["marks"]) == (1000, [QUEUE | {"ecn_marked": 120}])
    assert (QUEUE | {"ecn_marked": 120}).items() <= queue.items()
    of_both = {"priority": 3, "pauses": 1, "pause_quanta": 0xFFFF}
    assert (of_both | {"node_id": 2, "egress_port": 32, "direction": "received"}).items() <= reported.items()
    assert (of_both | {"mac": MAC, "direction": "sent"}).items() <= bare.items() and "node_id" not in bare


def test_healthy_pairs_have_none_however_they_are_sprayed_sampled_or_reported(tmp_path):
    chance = random.Random(1)
    order = sorted(range(1500), key=lambda number: number + chance.uniform(0, 100))
    reports = []
    for psn in order:
        reports += [stacked(bth(45, psn)), stacked(answer(30, psn), back=True), stacked(bth(46, 100 * psn))]
        # A switch on the way sends a queue report of the same packet.
        reports += [stacked(bth(47, psn), QUIET[:2], "QF"), stacked(bth(47, psn), flags="QF")]
        reports += chance.sample([postcard(bth(48, psn), it, ttl=64 - at) for at, it in enumerate(QUIET)], 3)
    assert counted(tmp_path, reports, step=300_000) == []


def test_a_pair_that_is_marked_all_the_time_has_one_event_for_each_refresh(tmp_path):
    reports = [stacked(bth(45, psn), depths(5, 600, 5), marked=psn < 2500) for psn in range(6000)]
    events = [it for it in counted(tmp_path, reports, 10 * MILLISECOND) if it["type"] == "roce"]
    assert [(it["reason"], it["duration"] // 10**9, it["packets"], it["ecn_marked"]) for it in events] == [
        ("new", 1, 100, 100),
        ("refresh", 10, 1000, 1000),
        ("refresh", 10, 1000, 1000),
        ("refresh", 10, 1000, 400),
    ]


@pytest.mark.parametrize("ends", [("10.0.0.1", "10.0.9.9"), ("2001:db8::1", "2001:db8::2")])
@pytest.mark.parametrize(
    ("queues", "node"),
    [
        ((5, 600, 5), 2),
        ((300, 5, 2000), 3),
        ((600, 600, 5), None),
        ((2000, 5, 1200), None),
        ((5, 9, 5), None),
    ],
)
def test_a_stacks_mark_goes_only_to_a_queue_that_explains_it(tmp_path, queues, node, ends):
    # With no BTH, the marks still count. The flag Q takes a report off the fast path.
    reports = [stacked(b"", depths(*queues), flags, marked=True, ends=ends) for flags in ["F", "QF"] * 5]
    events = counted(tmp_path, reports)
    assert (by_pair(events), marks_by_node(events)) == (
        {None: {"ecn_marked": 10}},
        {node: 10} if node else {},
    )


@pytest.mark.parametrize(
    ("queues", "first_marked", "silent", "node"),
    [
        ((5, 5, 5), 2, None, 2),
        ((2000, 600, 2000), 2, None, 2),
        # Switch 2 copies a packet before it marks it.
        ((5, 2000, 5), 3, None, 2),
        ((5, 5, 5), 3, 2, None),
    ],
)
def test_postcards_show_where_a_mark_first_appears(tmp_path, queues, first_marked, silent, node):
    chance, timed = random.Random(1), []
    for psn in range(200):
        for local in depths(*queues):
            at = local["node_id"]
            report = postcard(bth(45, psn), local, ttl=65 - at, marked=psn % 10 == 0 and at >= first_marked)
            timed += [(psn + chance.uniform(0, 20), report)] * (at != silent)
    events = counted(tmp_path, [report for _, report in sorted(timed)])
    assert (by_pair(events), marks_by_node(events)) == ({45: {"ecn_marked": 20}}, {node: 20} if node else {})
    assert [event["packets"] for event in events if "flow" in event] == [200]


DATA = [stacked(bth(45, 1000)), stacked(bth(46, 500_000))]
IN_STEP = [stacked(bth(45, 7), port=50_001), stacked(bth(46, 7), port=50_002)]


@pytest.mark.parametrize(
    ("reports", "expected"),
    [
        ([DATA[0], notification(30)], {45: {"cnps": 1}}),
        ([*DATA, notification(30)], {30: {"unmatched_cnps": 1}}),
        ([*DATA, stacked(answer(30, 500_000), back=True), notification(30)], {46: {"cnps": 1}}),
        ([*DATA, stacked(answer(30, 1000, NOT_READY), back=True)], {45: {"naks": 1}}),
        ([DATA[0], stacked(answer(30, 900_000, NOT_READY), back=True)], {30: {"unmatched_naks": 1}}),
        ([*IN_STEP, stacked(answer(30, 7), back=True, port=50_002), notification(30)], {46: {"cnps": 1}}),
        ([*IN_STEP, stacked(answer(30, 7), back=True), notification(30)], {30: {"unmatched_cnps": 1}}),
        ([DATA[0], notification(30), notification(31)], {45: {"cnps": 1}, 31: {"unmatched_cnps": 1}}),
        ([notification(30)], {30: {"unmatched_cnps": 1}}),
    ],
)
def test_the_other_direction_counts_for_a_pair_only_if_no_other_can_be_meant(tmp_path, reports, expected):
    assert by_pair(counted(tmp_path, reports)) == expected


def test_real_naks_and_notifications_count_for_the_pairs_that_caused_them(captures, tmp_path):
    frames = [
        it
        for name in ("rxe-reference", "rocev2-cnp-connectx4")
        for it in rdpcap(str(captures / f"{name}.pcap"))
    ]
    stacks = [
        stacked(bytes(it[UDP].payload), ends=(it[IP].src, it[IP].dst), port=it[UDP].sport) for it in frames
    ]
    expected = {
        45: {"naks": 1},
        46: {"naks": 1},
        48: {"naks": 1, "sequence_naks": 1},
        0x118: {"unmatched_cnps": 1},
    }
    for reports in (stacks, [report_1_0(it, QUIET[0]) for it in frames]):
        assert by_pair(counted(tmp_path, reports)) == expected


def test_pauses_add_up_as_wireshark_reads_them(tmp_path):
    capture = write(tmp_path / "pauses.pcap", [pause(quanta) for quanta in (100, 0, 7, 0xFFFF, 0)])
    command = [
        require_program("tshark"),
        "-r",
        capture,
        "-Ymacc.cbfc.enbv.c3==1",
        "-Tfields",
        "-emacc.cbfc.pause_time.c3",
    ]
    times = [time for time in map(int, subprocess.check_output(command, text=True).split()) if time]
    (event,) = replay(capture)[0]
    assert (event["pauses"], event["pause_quanta"]) == (len(times), sum(times)) == (3, 65_642)
    (sent,) = counted(tmp_path, [report_1_0(pause(), hop(2, ingress_port=None))])
    assert (sent["node_id"], sent["egress_port"], sent["direction"]) == (2, 32, "sent")


def test_a_full_table_counts_what_it_leaves_out(tmp_path):
    capture = capture_of(tmp_path / "many.pcap", [stacked(bth(qp)) for qp in range(1, 4101)])
    assert replay(capture, "-q")[1]["reporter"]["roce_uncounted"] == 4
    assert replay(capture, "-q", "--set", "reporter.max_flows=100")[1]["reporter"]["roce_uncounted"] == 4000


@pytest.mark.parametrize(("depth", "cause"), [(600, "ecn_marks"), (2000, "congestion")])
def test_why_tells_who_marked_a_pair_and_what_followed(tmp_path, depth, cause):
    capture = troubled(tmp_path, depth)
    (found,) = run_json("why", "--from", capture, "--qp", 45)
    assert (found["cause"], found["flow"]["qp"]) == (cause, 45) and QUEUE.items() <= found.items()
    assert (found["roce"]["pair"]["cnps"], found["roce"]["pauses_received"]) == (40, 1)
    text = run("why", "--from", capture, "--qp", 45).stdout
    for words in [
        "queue 3 marked 12% of this pair's packets, and its sender was slowed by 40 congestion notifications",
        "1 NAK for packets that were lost or late",
        "at least 10 packets again",
        "node 2 port 32 stopped it with 1 PFC pause frame",
        MAC,
    ]:
        assert words in " ".join(text.split())
    (other,) = run_json("why", "--from", capture, "--qp", 46)
    assert "pair" not in other.get("roce", {})
    (anywhere,) = run_json("why", "--from", capture)
    assert (anywhere["cause"], anywhere["roce"]["ecn_marked"]) == (cause, 120)


def test_why_does_not_give_a_pair_the_notifications_that_may_be_anothers(tmp_path):
    capture = capture_of(tmp_path / "two.pcap", [*DATA, notification(30)])
    text = " ".join(run("why", "--from", capture, "--qp", 45).stdout.split())
    assert "do not show for which queue pair" in text and "was slowed" not in text


def test_counts_cross_separate_roles_once_their_period_ends(roles):
    collector, _, reporter = roles.collector(), roles.translator(), roles.reporter()
    feed(reporter, [stacked(bth(45, 1), depths(5, 600, 5), marked=True), notification(30)])
    events = eventually(lambda: journal_of(collector, type="roce", qp=45, node=2), "the event")
    assert by_pair(events)[45]["ecn_marked"] == 1


def test_pauses_on_an_interface_have_their_senders_whole_address(start):
    with xdp_link() as link:
        appliance = start("run", *LOCAL, "--interface", "collector")
        appliance.wait_for("serving")
        link.send(pause())
        (event,) = eventually(lambda: journal_of(appliance, type="pfc_pause"), "the event")
    assert (event["mac"], event["pauses"]) == (MAC, 1)


def test_the_console_shows_them(start, tmp_path):
    appliance = start("open", troubled(tmp_path), *LOCAL[:2])
    with launch() as browser:
        tab = Tab(browser, appliance.url)
        page = tab.page
        page.goto(f"{appliance.url}/events?type=roce,ecn_marks,pfc_pause")
        expect(page.get_by_text("1 pause received for priority 3")).to_be_visible()
        page.get_by_role("link", name="qp 45").click()
        row = page.get_by_role("region", name="RoCEv2 marks").locator("tbody tr")
        expect(row.locator("td").nth(3)).to_have_text("12%")
        expect(row).to_contain_text("node 2 port 32 queue 3")
        page.get_by_role("link", name="Why").click()
        expect(page.get_by_text("its sender was slowed")).to_be_visible()
        tab.close()

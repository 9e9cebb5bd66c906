"""The tables that reports and DTA fill."""

import json
import sqlite3
import struct
from contextlib import closing

import pytest
from caps import capped
from crowds import FLOWS, NODES, SENDERS, crowd, ledger_of, senders_past_the_limit
from harness import eventually, settings
from packets import START, Flow, Hop, frame, pcap, report, send


def test_4096_senders_are_told_apart(tmp_path):
    ledger = ledger_of(tmp_path / "file", crowd(SENDERS, 5000))
    assert ledger["reports_decoded"] == 5000 and senders_past_the_limit(ledger) == (4096, 904)
    assert ledger["reporter"]["sequences_unchecked"] == 904


def test_65536_further_sequences_are_checked_for_gaps(tmp_path):
    rest = report(Flow(), [Hop(1)])[12:]

    def numbered(node, sequence):
        return START, frame(struct.pack("!III", 0x14000040, node, sequence) + rest)

    frames = [numbered(node, 0) for node in range(65_538)] + [numbered(65_536, 2), numbered(65_537, 11)]
    reporter = ledger_of(tmp_path / "file", [pcap(frames)])["reporter"]
    assert (reporter["reports_lost_upstream"], reporter["sequences_unchecked"]) == (1, 2)


def test_more_than_32_counters_behind_one_name_are_unchecked_and_no_loss(tmp_path):
    rest = report(Flow(), [Hop(1)])[12:]
    numbers = [at * 7 % 40 * 5000 + turn for turn in range(20) for at in range(40)]
    reports = [frame(struct.pack("!III", 0x14000040, 1, number) + rest) for number in numbers]
    frames = [(START + at * 10**6, it) for at, it in enumerate(reports)]
    reporter = ledger_of(tmp_path / "file", [pcap(frames)])["reporter"]
    assert reporter["reports_lost_upstream"] == 0 < reporter["sequences_unchecked"]


def test_flows_past_max_flows_are_counted(tmp_path):
    ledger = ledger_of(tmp_path / "file", crowd(FLOWS, 1100), *settings({"reporter.max_flows": 1000}))
    reporter, collector = ledger["reporter"], ledger["collector"]
    assert (reporter["flows"], reporter["flows_untracked"], collector["flows"]) == (1000, 100, 1100)
    collector = ledger_of(tmp_path / "file", crowd(FLOWS, 1100), "--set", "collector.max_flows=1000")[
        "collector"
    ]
    assert collector["flows"] == 1000 and collector["rejected"]["flow_table_full"] >= 100


def test_1024_watched_flows_are_stored_at_once(tmp_path):
    flags = ("--data-dir", tmp_path / "data", "--set", "watch.flows=[{dst_port = 80}]")
    archive = ledger_of(tmp_path / "file", crowd(FLOWS, 1100), *flags, status=1)["archive"]
    assert (archive["packets_written"], archive["packets_untracked"]) == (1024, 76)


def test_the_topology_has_131072_nodes(start, tmp_path):
    (tmp_path / "file").write_bytes(b"".join(crowd(NODES, 131_073)))
    topology = capped(start("open", tmp_path / "file", "--http", "127.0.0.1:0"), mib=1536).get(
        "/api/v1/topology"
    )
    assert (len(topology["queues"]), topology["truncated"]) == (131_072, True)


@pytest.fixture
def translate(roles):
    """Sends DTA to a translator, a socket's worth at a time, and gives its ledger."""

    def translate(packets, values=None):
        collector, translator = capped(roles.collector()), capped(roles.translator(*settings(values or {})))
        address = translator.address_of("DTA")
        for done in range(0, len(packets), 4096):
            send(address, *packets[done : done + 4096])
            sent = min(done + 4096, len(packets))
            eventually(lambda: translator.get("/api/v1/ledger")["translator"]["dta_received"] == sent, "DTA")  # noqa: B023
        assert collector.get("/api/v1/ledger")["balanced"]
        return translator.stop()["translator"]

    return translate


def dta(opcode, body, flags=0, target=0, origin=1, sequence=0):
    return struct.pack("!BBBBII", opcode, 1, flags, target, origin, sequence) + body


def test_a_record_has_248_bytes(translate):
    ledger = translate([dta(0x82, bytes(length), target=2) for length in (248, 249, 65_000)])
    assert (ledger["appends"], ledger["rejected"]) == (1, {"oversize": 2})


def test_65536_essential_streams_are_followed(translate):
    ledger = translate([dta(0x82, bytes(4), flags=0x40, origin=origin) for origin in range(65_600)])
    assert (ledger["appends"], ledger["rejected"]) == (65_536, {"too_many_streams": 64})


def test_past_65536_plain_streams_the_idler_half_is_forgotten(translate):
    def appends(origins, ahead=0):
        return [dta(0x82, bytes(4), origin=origin, sequence=10**6 + ahead) for origin in origins]

    before, after = appends(range(65_535)), appends(range(65_535, 65_600))
    ledger = translate(before + appends([0], ahead=2) + after + appends([0, 1], ahead=13))
    assert (ledger["dta_lost"], ledger["streams_forgotten"]) == (1 + 10, 32_768)


def test_a_bookmark_has_two_lists_of_512_boots(roles):
    def link(boot, target):
        record = struct.pack("!BxHIBBxxIIQI", 0x20, target, boot, 6, 0x42, boot, 1, START + boot, 0)
        return dta(0x82, record, target=target, origin=boot)

    collector = capped(roles.collector())
    send(roles.translator().address_of("DTA"), *(link(boot, it) for boot in range(600) for it in (1, 2)))
    eventually(lambda: collector.get("/api/v1/ledger")["events"] == 1200, "the events")
    collector.stop()
    with closing(sqlite3.connect(roles.folder / "journal.sqlite")) as journal:
        streams = json.loads(journal.execute("SELECT text FROM bookmark").fetchone()[0])["streams"]
    assert len(streams) == 1024 and streams[-1]["origin"]["epoch"] == 599


def test_postcards_are_joined_for_so_many_flows_and_16_hops(translate):
    def postcard(flow, node):
        return dta(
            0x85,
            struct.pack("!BBBxIHxxIIIQBBxxIII", 2, 1, 64 - node, node, 1, 5, 7, 0, START, 4, 17, flow, 2, 3),
        )

    packets = [postcard(0, node) for node in range(17)] + [postcard(flow, 1) for flow in range(1, 110)]
    ledger = translate(packets, {"translator.postcard_flows": 100})
    assert ledger["rejected"] == {"too_many_hops": 1, "postcard_table_full": 10}


def test_sketches_have_4_mib_four_open_epochs_and_4096_reporters(translate):
    def join(start, origin=1, columns=17_476):
        return dta(
            0x86, struct.pack("!BBxxQIQQ", 2, 1, start, columns, 3600 * 10**9, 3600 * 10**9), origin=origin
        )

    too_large = [join(0, columns=columns) for columns in (17_477, 0xFFFFFFFF)]
    ledger = translate(too_large + [join(start) for start in range(5)] + [join(0, it) for it in range(4097)])
    assert ledger["rejected"] == {"epoch_mismatch": 2, "backlog_full": 1, "too_many_streams": 1}

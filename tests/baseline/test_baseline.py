"""The XDP collector: against the DTA pipeline on the same traffic, and live on a veth."""

import json
import random
import re
import socket
import subprocess
from pathlib import Path

import pytest
from browser import Tab, launch
from harness import (
    BINARY,
    PATIENCE,
    eventually,
    fetch,
    missing,
    replay,
    require_program,
    run,
    run_json,
    settings,
)
from packets import START, Flow, Hop, capture_of, drop_report, frame, pcap, report
from playwright.sync_api import expect
from spray import Fabric, capture, stacks
from telemetry import write
from test_captures import NAMES
from test_detection import detect_flags, traffic
from test_queue_episodes import HEADERS, ORDERS, capture_in_order
from test_queue_pairs import WITH_A_QUEUE_PAIR, WITHOUT_ONE
from test_time_units import clock_in_header_alone, keep_sending, live_latencies, stacked
from xdp_link import start_baseline, xdp_link

CAP_SYS_ADMIN = 21
UDP_SEGMENT = 103
COSTS = ["xdp_ns_per_report", "pipeline_ns_per_report", "collector_ns_per_report"]


@pytest.fixture(autouse=True)
def privileges():
    held = int(re.search(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())[1], 16)
    if not held >> CAP_SYS_ADMIN & 1:
        missing("XDP and network namespaces need root")


def compare(*arguments):
    return run_json("compare", *arguments)[-1]


def assert_same_events(figures):
    assert (figures["events_only_xdp"], figures["events_only_pipeline"]) == ({}, {})
    assert figures["events_differing"] == 0
    assert figures["xdp_events"] == figures["pipeline_events"] > 0
    assert figures["xdp_rejected"] == figures["pipeline_rejected"]


def test_compare_says_that_the_baseline_knows_no_sets_of_paths(tmp_path):
    path = capture(tmp_path / "spray.pcap", stacks(Fabric(flows=4, reports=1000, seconds=3).packets()))
    figures = compare(path)
    assert figures["has_path_sets"] and figures["events_only_xdp"]["flow_path"] > 700
    assert "single paths only" in run("compare", path).stdout


@pytest.mark.parametrize("name", NAMES)
def test_both_export_the_same_events_from_other_peoples_captures(captures, name):
    assert_same_events(compare(captures / name))


@pytest.mark.parametrize(("seed", "mode"), [(1, "threshold"), (2, "interval")])
def test_both_export_the_same_events_from_traffic_that_has_every_kind(tmp_path, seed, mode):
    frames = [(time, frame(report(*parts))) for time, *parts in traffic(seed)]
    frames.append((frames[-1][0], frame(drop_report(Flow(), 3, 4, 5, 80), sender="2001:db8::7")))
    (tmp_path / "traffic.pcap").write_bytes(pcap(frames))
    assert_same_events(compare(tmp_path / "traffic.pcap", *detect_flags(mode)))


@pytest.mark.parametrize(
    "workload",
    [
        ["--reports", 300_000],
        ["--workload", "churn", "--flows", 3000, "--reports", 300_000, "--set", "detect.refresh=50ms"],
    ],
)
def test_a_workload_gives_the_same_events_and_every_figure(workload):
    figures = compare(*workload)
    assert_same_events(figures)
    assert (figures["reports"], figures["values_reported"]) == (300_000, 17 * 300_000)
    assert 0 < figures["values_stored"] < figures["pipeline_events"]
    assert 0 < figures["collector_ns_per_report"] < figures["pipeline_ns_per_report"]
    for name in ["xdp", "xdp_user", "xdp_harness", "responder", "md5sum"]:
        assert figures[f"{name}_ns_per_report"] > 0, name
    for side in ["xdp", "pipeline"]:
        assert figures[f"{side}_memory_bytes"] > 2**20
        assert figures[f"{side}_delay_ms"]["events"] > 0


def test_both_find_the_same_queue_pairs(tmp_path):
    reports = [*WITH_A_QUEUE_PAIR.values(), *WITHOUT_ONE.values()]
    assert_same_events(compare(capture_of(tmp_path / "pairs.pcap", reports)))


def test_events_that_one_side_misses_are_counted(tmp_path):
    flap = capture_of(
        tmp_path / "flap.pcap", [report(Flow(), [Hop(node, latency=None)]) for node in (1, 2, 1)]
    )
    flags = [flap, "--set", "reporter.append_flow_changes=false"]
    figures = compare(*flags)
    # Key-Write keeps only the last report: the pipeline misses both changes, and finds the flow later.
    assert (figures["events_only_xdp"], figures["events_only_pipeline"]) == (
        {"flow_path": 3},
        {"flow_path": 1},
    )
    assert figures["events_differing"] == 4
    assert "Events differing: 4." in run("compare", *flags).stdout


def test_both_export_the_same_events_from_paths_with_holes_and_queue_reports(tmp_path):
    # The flags of the Report 1.0 header, and the E flag of the INT header behind IPv4 and UDP.
    flags, int_flags = 3, 62
    chance, frames, known = random.Random(7), [], {}
    for step in range(3000):
        # Paths change seldom enough not to be taken for a set, which the baseline does not know.
        hops = [
            Hop(node, 1 + (node == step // 450 % 4), chance.choice([100] * 9 + [200])) for node in (1, 2, 3)
        ]
        is_partial = chance.random() < (1 if 1000 < step < 2000 else 0.2)
        flow, count = step % 5, chance.randint(1, 3) if is_partial else 3
        at, bit = (flags, 0x80) if flow % 2 else (int_flags, 0x01)
        # Only the pipeline learns from other flows that a queue report stops short of a path that is not yet known.
        if at == flags and known.get(flow) != step // 450:
            count, known[flow] = 3, step // 450
        payload = bytearray(report(Flow(src_port=flow), hops[:count]))
        if is_partial:
            payload[at] |= bit
        frames.append((START + step * 10**6, frame(bytes(payload))))
    (tmp_path / "holes.pcap").write_bytes(pcap(frames))
    assert any("hole_at" in event for event in replay(tmp_path / "holes.pcap")[0])
    assert_same_events(compare(tmp_path / "holes.pcap", *detect_flags("threshold")))


def test_damaged_reports_give_the_xdp_collector_no_event_that_the_pipeline_lacks(tmp_path):
    chance, payloads = random.Random(1), []
    for number in range(5000):
        addresses = chance.choice([("10.0.0.1", "10.0.9.9"), ("2001:db8::1", "2001:db8::2")])
        flow = Flow(*addresses, chance.choice([6, 17]), number, 80, chance.choice([None, 42]))
        hops = [Hop(8 * number + at) for at in range(chance.randint(1, 4))]
        payload = bytearray(report(flow, hops, chance.choice(["0.5", "1.0", "2.0"])))
        payload[chance.randrange(min(len(payload), 110))] ^= 1 << chance.randrange(8)
        payloads.append(bytes(payload[: chance.randrange(10 * len(payload))]))
    figures = compare(capture_of(tmp_path / "damaged.pcap", payloads), "--report-port", 54321)
    assert figures["events_only_xdp"] == {}
    # The pipeline mends a few that the XDP collector refuses.
    assert figures["xdp_events"] > 0.99 * figures["pipeline_events"] > 0
    assert len(figures["xdp_rejected"]) >= 7


def test_each_senders_format_reaches_the_kernel(tmp_path):
    senders = ["10.1.2.3", "10.1.9.9", "10.9.9.9"]
    frames = [
        (at, frame(report(Flow(src_port=at), [Hop(1)]), sender)) for at, sender in enumerate(senders, 1)
    ]
    (tmp_path / "senders.pcap").write_bytes(pcap(frames))
    # The longer prefix takes its unit from the shorter.
    formats = '[{address="10.1.0.0/16", time_unit="us"}, {address="10.1.2.0/24", dialect="spec"}]'
    assert_same_events(compare(tmp_path / "senders.pcap", "--set", f"reporter.senders={formats}"))


@pytest.mark.parametrize("name", ORDERS)
def test_both_judge_a_queue_by_the_reports_own_times(tmp_path, name):
    assert_same_events(compare(capture_in_order(tmp_path / "in", name)))


@pytest.mark.parametrize("name", HEADERS)
def test_both_order_reports_by_their_headers(tmp_path, name):
    assert_same_events(compare(write(tmp_path / "in", HEADERS[name][0])))


def test_the_sweep_draws_a_bar_for_every_figure(tmp_path):
    points = run_json("compare", "--sweep", tmp_path / "sweep.html", "--flows", 1000, "--reports", 2000)
    assert {point["varied"] for point in points} == {
        "hops",
        "flows",
        "fields",
        "reports_per_event",
        "filtering",
    }
    for point in points:
        assert_same_events(point)
    values = {(point["varied"], point["value"]): point["values_reported"] / 2000 for point in points}
    assert [values["hops", "16"], values["fields", "1"], values["fields", "4"]] == [50, 1, 12]

    with launch() as browser:
        tab = Tab(browser, tmp_path.as_uri())
        tab.page.goto((tmp_path / "sweep.html").as_uri())
        expect(tab.page.get_by_role("img")).to_have_count(5)
        drawn = [float(text.split()[-2]) for text in tab.page.locator("rect title").all_text_contents()]
        assert drawn == pytest.approx([point[cost] for point in points for cost in COSTS], abs=0.51)
        tab.close()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["baseline"], "--interface"),
        (["baseline", "--interface", "absent0"], "no network interface named `absent0`"),
        (["baseline", "--set", "baseline.ring_mib=3"], "baseline.ring_mib"),
        (["baseline", "--interface", "absent0", "--set", "reporter.cell_size=80"], "cell_size"),
        (["compare", "absent.pcap"], "absent.pcap"),
        (["compare", "--sweep", "absent/sweep.html"], "absent/sweep.html"),
    ],
)
def test_what_cannot_be_used_is_named(tmp_path, arguments, cause):
    assert cause in run(*arguments, status=2, cwd=tmp_path).stderr


@pytest.fixture
def link():
    with xdp_link() as link:
        yield link


@pytest.fixture
def link_to_sinks(influx, kafka):
    with xdp_link(influx.url, f"//{kafka.broker}") as link:
        yield link


def test_live_reports_reach_the_api_and_the_sinks_under_the_baselines_name(
    link_to_sinks, start, influx, kafka
):
    baseline = start_baseline(
        start, *influx.flags, *kafka.flags, *settings({"detect.hop_latency": "40ns", "detect.expiry": "1h"})
    )
    reports = [report(Flow(src_port=port), [Hop(1), Hop(2)]) for port in (1, 2, 3)]
    link_to_sinks.send(
        *map(frame, [*reports, report(Flow(src_port=1), [Hop(1, latency=1041), Hop(2)]), b"\xff" * 20])
    )

    (change,) = eventually(lambda: baseline.get("/api/v1/events", reason="change")["items"], "the change")
    assert (change["node_id"], change["previous"], change["value"]) == (1, 1000, 1041)
    first = baseline.get("/api/v1/flows", limit=2)
    rest = baseline.get("/api/v1/flows", cursor=first["next"])
    assert [[item["flow"]["src_port"] for item in page["items"]] for page in (first, rest)] == [[3, 2], [1]]
    assert (rest["items"][0]["hop_latencies"], rest["next"]) == ([1041, 1000], None)
    assert len(baseline.get("/api/v1/flows", src_port=2)["items"]) == 1
    assert "hopscope_baseline_reports_decoded_total 4" in fetch(f"{baseline.url}/metrics")[1]

    eventually(lambda: baseline.get("/api/v1/ledger")["sinks"]["kafka"]["events_delivered"] == 17, "Kafka")
    headers = [
        require_program("kcat"),
        "-b",
        kafka.broker,
        "-Ceq",
        "-t",
        f"{kafka.prefix}.flows",
        "-f",
        "%h\\n",
    ]
    assert set(subprocess.check_output(headers, text=True, timeout=PATIENCE).split()) == {
        "collector=baseline"
    }

    ledger = baseline.stop()
    assert (ledger["reports_received"], ledger["baseline"]["rejected"]) == (5, {"unknown_version": 1})
    assert ledger["events"] == ledger["sinks"]["influx"]["events_delivered"] == 17
    assert [row["collector"] for row in influx.rows("SELECT * FROM flow_path")] == ["baseline"] * 3


@pytest.mark.parametrize(
    ("build", "latency", "assumed"),
    [(stacked, 700_000, 0), (clock_in_header_alone, 700_000, 0), (lambda _: stacked(5), 700, 1)],
)
def test_live_latencies_wait_for_their_senders_time_unit(link, start, build, latency, assumed):
    baseline = start_baseline(start)
    found = keep_sending(lambda payload: link.send(frame(payload)), build, lambda: live_latencies(baseline))
    ledger = baseline.stop()["baseline"]
    assert (found, ledger["time_units_assumed"]) == ({latency}, assumed)
    assert ledger["latencies_withheld"] >= 2


@pytest.mark.parametrize(("interface", "read", "unread"), [("lo", 3 * 60, 0), ("bridge", 3, 3 * 59)])
def test_a_train_that_the_kernel_joined_is_read_or_counted(link, start, interface, read, unread):
    Path("/proc/sys/net/ipv4/ip_forward").write_text("0")
    link.namespace.ip(
        "link add bridge type bridge",
        "link set collector master bridge",
        "link set bridge up",
        "address add 198.51.100.1/24 dev switch",
    )
    baseline = start("baseline", "--interface", interface, "--http", "127.0.0.1:0")
    baseline.wait_for("serving")
    eventually(lambda: "state UP" in link.show("bridge"), "the bridge")
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, True)
        # The first two are shorter than the longest datagram that it takes, and the last is longer.
        for version, payload in [("0.5", b""), ("2.0", b""), ("1.0", bytes(300))]:
            train = [report(Flow(src_port=at), [Hop(1), Hop(2)], version, at) + payload for at in range(60)]
            sender.setsockopt(socket.SOL_UDP, UDP_SEGMENT, len(train[0]))
            sender.sendto(b"".join(train), ("127.0.0.1" if interface == "lo" else "198.51.100.255", 54321))
    eventually(lambda: baseline.get("/api/v1/ledger")["baseline"]["reports_received"] >= read, "the reports")
    ledger = baseline.stop()["baseline"]
    assert (ledger["reports_decoded"], ledger["reports_unread"], ledger["rejected"]) == (read, unread, {})


def test_a_router_keeps_what_it_forwards_to_the_report_port_of_another_host(link, start):
    Path("/proc/sys/net/ipv4/conf/collector/forwarding").write_text("1")
    baseline, own = start_baseline(start), frame(report(Flow(src_port=1), [Hop(1)]))
    other = frame(report(Flow(src_port=2), [Hop(1)]))
    link.send(other[:33] + b"\x63" + other[34:], own)
    flows = eventually(lambda: baseline.get("/api/v1/flows", src_port=1)["items"], "its own report")
    assert len(flows) == baseline.stop()["reports_received"] == 1


def test_the_console_shows_what_the_baseline_finds(link, start):
    baseline = start_baseline(start, "--set", "detect.expiry=1h")
    link.send(frame(report(Flow(), [Hop(1), Hop(2)])))
    with launch() as browser:
        tab = Tab(browser, baseline.url)
        tab.page.goto(f"{baseline.url}/")
        expect(tab.page.get_by_text("Live flows")).to_be_visible()
        tab.page.get_by_role("navigation", name="Main").get_by_role("link", name="Flows").click()
        expect(tab.page.get_by_text("1 live flow in all")).to_be_visible()
        tab.close()


def test_the_program_goes_when_its_process_is_killed(link, start):
    baseline = start_baseline(start)
    assert "xdp" in link.show("collector")
    second = start("baseline", "--interface", "collector", "--http", "127.0.0.1:0")
    second.wait_for("collector already has an XDP program")
    baseline.kill()
    eventually(lambda: "xdp" not in link.show("collector"), "the program to go")


@pytest.mark.parametrize("command", [["baseline", "--interface", "collector"], ["compare"]])
def test_missing_privileges_are_named_and_stop_nothing_else(link, tmp_path, command):
    def without_privileges(*arguments):
        limited = [require_program("setpriv"), "--bounding-set=-all,+net_admin", "--inh-caps=-all", BINARY]
        return subprocess.run(
            [*limited, *arguments], capture_output=True, text=True, cwd=tmp_path, check=False
        )

    refused = without_privileges(*command)
    assert refused.returncode == 1
    assert "lacks CAP_BPF, CAP_PERFMON" in refused.stderr
    assert list(tmp_path.iterdir()) == []
    replayed = without_privileges(
        "replay", "--json", capture_of(tmp_path / "one.pcap", [report(Flow(), [Hop(1)])])
    )
    assert json.loads(replayed.stdout.splitlines()[-1])["reports_decoded"] == 1

"""Congestion is judged in the queue's own unit, and by the reports' own times."""

import pytest
from harness import eventually, replay, settings
from packets import Flow, Hop, report, send
from scapy.layers.inet import UDP
from scapy.layers.inet6 import HBHOptUnknown, IPv6, IPv6ExtHdrHopByHop
from telemetry import ETHER, bits, ioam_trace, sent, values, write

MS = 10**6


def depth(occupancy, clock=None, node=1, port=4000):
    return report(Flow(src_port=port), [Hop(node, occupancy=occupancy, clock=clock)])


def episodes(events):
    return values(events, "congestion", "node_id", "reason", "peak")


def live_episodes(process):
    return episodes(process.get("/api/v1/events", type="congestion")["items"][::-1])


@pytest.mark.parametrize("cell_size", [80, 208])
def test_a_cell_size_changes_the_unit_of_depths_and_nothing_else(tmp_path, cell_size):
    capture = write(tmp_path / "in", [sent(depth(cells)) for cells in (20, 200, 999, 1000, 501, 500, 20)])
    in_cells, in_bytes = replay(capture)[0], replay(capture, "--set", f"reporter.cell_size={cell_size}")[0]
    assert episodes(in_bytes) == [(1, "start", 1000 * cell_size), (1, "end", 1000 * cell_size)]
    assert values(in_bytes, "queue_occupancy", "time", "value") == [
        (time, cells * cell_size) for time, cells in values(in_cells, "queue_occupancy", "time", "value")
    ]
    stated = settings({"reporter.cell_size": cell_size, "detect.congestion_high": 1000})
    assert episodes(replay(capture, *stated)[0]) == [(1, "start", 20 * cell_size)]


def test_ioam_counts_bytes_beside_a_switch_that_counts_cells(tmp_path):
    def traced(waiting):
        trace = ioam_trace([bits((63, 8), (2, 24), (waiting, 32))], 0x820000, 2)
        options = IPv6ExtHdrHopByHop(options=[HBHOptUnknown(otype=0x31, optdata=trace)])
        return ETHER / IPv6(src="2001:db8::1", dst="2001:db8::2") / options / UDP(sport=1, dport=2)

    frames = [traced(1514), sent(depth(1514)), traced(79_999), traced(80_000)]
    assert episodes(replay(write(tmp_path / "in", frames))[0]) == [(1, "start", 1514), (2, "start", 80_000)]


def test_a_collector_learns_the_cell_size_from_its_reporter(roles):
    collector, _, reporter = (
        roles.collector(),
        roles.translator(),
        roles.reporter("--set", "reporter.cell_size=200"),
    )
    send(reporter.address_of("reports"), depth(999), depth(1000))
    assert eventually(lambda: live_episodes(collector), "congestion")[0] == (1, "start", 200_000)
    assert collector.get("/api/v1/thresholds")["congestion_high"] == 200_000


ONE_EPISODE = [(1, "start", 2000), (1, "end", 2000)]
# Milliseconds of arrival, the depth, and the switch's clock.
ORDERS = {
    "full after the end": ([(0, 2000, 10), (1, 5, 30), (2, 1900, 20), (3, 5, 40)], ONE_EPISODE),
    "short within the episode": ([(0, 2000, 20), (1, 5, 10), (2, 2000, 30), (3, 5, 40)], ONE_EPISODE),
    "across a wrap": ([(0, 2000, 2**32 - 9), (1, 5, 3), (2, 1900, 2**32 - 5)], ONE_EPISODE),
    "by the capture's times": ([(0, 2000, None), (9, 5, None), (5, 1900, None), (10, 5, None)], ONE_EPISODE),
    "a second burst": ([(0, 2000, 10), (1, 5, 20), (2, 2000, 30), (3, 5, 40)], 2 * ONE_EPISODE),
    "a clock that was reset": ([(0, 2000, 90), (1, 5, 99), (2500, 2000, 1), (2501, 5, 2)], 2 * ONE_EPISODE),
}


def capture_in_order(path, name):
    return write(path, [(when * MS, sent(depth(cells, clock))) for when, cells, clock in ORDERS[name][0]])


@pytest.mark.parametrize("name", ORDERS)
def test_a_late_report_neither_starts_nor_ends_an_episode(tmp_path, name):
    events, _ = replay(capture_in_order(tmp_path / "in", name))
    assert episodes(events) == ORDERS[name][1]
    assert values(events, "queue_occupancy", "value") == [(2000,), (5,)] * (len(ORDERS[name][1]) // 2)


def headed(cells, sink=8, version="1.0", **header):
    return sent(report(Flow(), [Hop(1, occupancy=cells), Hop(sink, occupancy=None)], version, **header))


def by_header(field, *values, **others):
    """The second report and the last but one were overtaken by those before them."""
    depths = (2000, 5, 2000, 5, 1900, 5)
    return [headed(cells, **{field: value}, **others) for cells, value in zip(depths, values, strict=True)]


HEADERS = {
    **{
        f"numbers of {it}": (by_header("sequence", 2, 1, 3, 5, 4, 6, version=it), 1)
        for it in ("0.5", "1.0", "2.0")
    },
    **{
        f"clock of {it}": (by_header("clock", 20, 10, 30, 50, 40, 60, version=it), 1) for it in ("0.5", "1.0")
    },
    "numbers that wrap": (by_header("sequence", 0, 2**22 - 1, 1, 3, 2, 4, version="2.0"), 1),
    "numbers that start over": (by_header("sequence", 900_000, 1, 2, 3, 4, 5), 3),
    "another sink between": (
        [
            headed(2000, sequence=7),
            headed(2000, 9, sequence=1),
            headed(5, sequence=6),
            headed(2000, sequence=8),
            headed(5, 9, sequence=2),
        ],
        1,
    ),
}


@pytest.mark.parametrize("name", HEADERS)
def test_the_header_orders_a_senders_hops_that_have_no_clock(tmp_path, name):
    frames, count = HEADERS[name]
    events, _ = replay(write(tmp_path / "in", frames))
    assert [reason for _, reason, _ in episodes(events)] == ["start", "end"] * count


def test_nor_does_one_that_comes_by_another_reporter(roles):
    collector, _, first = roles.collector(), roles.translator(), roles.reporter()
    second = roles.reporter("--listen", "127.0.0.1:0")
    near, far = first.address_of("reports"), second.address_of("reports")

    def is_judged(node):
        """False if the machine was so slow that the reports were too far apart to be compared."""
        send(near, depth(2000, 10, node), depth(5, 30, node))
        eventually(lambda: (node, "end", 2000) in live_episodes(collector), "the end")
        send(far, depth(1900, 20, node), depth(3000, 20, node + 100))
        eventually(lambda: (node + 100, "start", 3000) in live_episodes(collector), "what followed it")
        return (node, "start", 1900) not in live_episodes(collector)

    assert any(map(is_judged, (1, 2, 3)))

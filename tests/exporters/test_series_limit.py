"""Reports with ever new node, port and queue numbers, against the real InfluxDB."""

from harness import LOCAL, eventually, replay, settings
from packets import START, Flow, Hop, capture_of, frame, pcap, report
from traffic import feed

LIMIT = 50
LIMITED = settings({"influx.max_series": LIMIT})


def invented(numbers):
    return [report(Flow(src_port=n), [Hop(2 * n, n, queue=n % 8), Hop(2 * n + 1, n)]) for n in numbers]


def network_series(influx):
    keys = [row["key"] for row in influx.rows("SHOW SERIES")]
    return [key for key in keys if "node_id=" in key or "source=" in key]


def test_series_stay_bounded_across_restarts_and_every_event_is_kept(tmp_path, influx):
    events, overflowed = [], 0
    for first in (1, 301):
        # All of a run's reports come in one nanosecond.
        capture, time = tmp_path / "a.pcap", START + first * 10**9
        capture.write_bytes(pcap((time, frame(one)) for one in invented(range(first, first + 300))))
        more, ledger = replay(capture, *influx.flags, *LIMITED, "--data-dir", tmp_path / "data")
        events, overflowed = events + more, overflowed + ledger["sinks"]["influx"]["points_overflowed"]
        assert len(network_series(influx)) == ledger["sinks"]["influx"]["series"] == LIMIT
        rows = influx.rows("SELECT * FROM /^(flow|hop|queue|link)_/")
        nodes = {row["id"]: row.get("node_id") or row.get("tag_node_id") for row in rows}
        assert nodes == {
            event["id"]: str(event["node_id"]) if "node_id" in event else None for event in events
        }
    assert len(influx.rows("SHOW SERIES")) < LIMIT + 20
    assert [row["sum"] for row in influx.rows("SELECT sum(paths) FROM path_edge, path_node")] == [600, 1200]
    assert overflowed == len(influx.rows("SELECT * FROM /./ WHERE overflow != ''"))


def test_statistics_leave_most_series_to_events_and_count_what_they_omit(tmp_path, influx):
    # Without depths or utilisations, each of the 60 ports makes no series of events.
    reports = [report(Flow(), [Hop(1, port, occupancy=None, utilization=None)]) for port in range(60)]
    _, ledger = replay(capture_of(tmp_path / "a.pcap", reports), *influx.flags, *LIMITED)
    written = [key for key in network_series(influx) if "_statistics," in key]
    assert len(written) == 15 and ledger["sinks"]["influx"]["statistics_omitted"] == 2 + 60 + 60 + 1 - 15
    assert [row["packets"] for row in influx.rows("SELECT packets FROM node_statistics")] == [60]


def test_the_rates_of_ports_share_the_limit(start, influx):
    counting = settings({"traffic.enabled": "true", "traffic.epoch": "1s"})
    appliance = start("run", *LOCAL, *influx.flags, *LIMITED, *counting)
    feed(appliance, invented(range(1, 101)))

    def packets():
        return [row["sum"] for row in influx.rows("SELECT sum(packets) FROM port_rate, queue_rate")]

    eventually(lambda: packets() == [200, 200], "every port's packets")
    assert len(network_series(influx)) == LIMIT
    eventually(lambda: influx.rows("SELECT * FROM ledger_sender WHERE sender = '127.0.0.1'"), "the sender")
    appliance.wait_for("WARN.*influx.max_series")

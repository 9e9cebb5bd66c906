"""Live traffic for the roles as separate processes, and the events that it must cause."""

import random
from collections import Counter, defaultdict

from harness import eventually, replay, settings
from packets import Flow, Hop, capture_of, drop_report, report, send

# So long that no event depends on how fast the test runs.
TIMELESS = settings({"detect.refresh": "1h", "detect.expiry": "3h", "detect.congestion_silence": "1h"})


def reports(seed, count, flows=60):
    """Flows that change path and latency, queues that fill and empty, and drops that each have a port of their own."""
    chance, seen = random.Random(seed), Counter()
    for number in range(count):
        if number % 5 == 0:
            yield drop_report(Flow(dst_port=number // 5), 99, 1, 0, 71)
            continue
        port = chance.randrange(flows)
        flow = Flow(src_port=port) if port % 4 else Flow("2001:db8::1", "2001:db8::2", src_port=port)
        seen[port] += chance.random() < 0.9
        # Only once, since the clock would decide whether further moves count as spreading.
        nodes = [1 + port % 5, 10 + (seen[port] > 6 + port % 7), *range(20, 20 + port % 9)]
        unusual = [chance.random() < 0.05 for _ in nodes]
        yield report(
            flow,
            [
                Hop(node, 1, 1000 + 10**6 * odd, 0, 5 + 2000 * odd)
                for node, odd in zip(nodes, unusual, strict=True)
            ],
        )


def feed(reporter, payloads):
    """In parts that fit the smallest socket buffer that Linux gives."""
    address, payloads = reporter.address_of("reports"), list(payloads)

    def received():
        return reporter.get("/api/v1/ledger")["reports_received"]

    before = received()
    for first in range(0, len(payloads), 50):
        send(address, *payloads[first : first + 50])
        eventually(
            lambda first=first: received() >= before + min(first + 50, len(payloads)),
            "the reporter",
            pause=0.002,
        )


def journal_of(collector, **filters):
    """Oldest first."""
    events, cursor = [], ""
    while cursor is not None:
        page = collector.get("/api/v1/events", limit=1000, cursor=cursor, **filters)
        events, cursor = events + page["items"], page["next"]
    return events[::-1]


def histories(events):
    """Each key's events in order, without what depends on the clock."""
    by_key = defaultdict(list)
    # Whether a queue counts as standing, and so who is blamed, goes by the time between its reports.
    timed = ("id", "time", "duration", "culprits", "culprit_groups", "evidence")
    for event in events:
        key = str([event.get(field) for field in ("type", "flow", "node_id", "egress_port", "queue_id")])
        by_key[key].append({name: value for name, value in event.items() if name not in timed})
    return by_key


def replayed(folder, payloads):
    """The events of one collector that loses nothing."""
    return replay(capture_of(folder / "expected.pcap", payloads), *TIMELESS)[0]


def wait_until_settled(reporter, *collectors):
    """Until every essential report is in a journal. Returns the collectors' ledgers."""
    eventually(lambda: reporter.get("/api/v1/ledger")["delivery"]["essential_kept"] == 0, "the last receipt")
    received = reporter.get("/api/v1/ledger")["reports_received"]

    def ledger_if_complete(collector):
        ledger = collector.get("/api/v1/ledger")
        is_current = ledger["reports_received"] == received and ledger["translator"]["appends_pending"] == 0
        return is_current and ledger["dta_unaccounted"] == 0 and ledger

    return [eventually(lambda one=one: ledger_if_complete(one), "a complete ledger") for one in collectors]

"""A few reports that cause every type of event. The fixtures were made from them, so only add to them."""

from harness import settings
from packets import START, Flow, Hop, drop_report, frame, pcap, report

SIX = Flow("2001:db8::1", "2001:db8::2", 6, 5000, 443, vlan=7)
REPORTS = [
    report(Flow(), [Hop(1), Hop(2), Hop(3)], "0.5"),
    report(SIX, [Hop(1), Hop(2)], "2.0"),
    report(
        Flow(), [Hop(1), Hop(2, latency=900_000, occupancy=2000, utilization=90, congestion=1), Hop(3)], "0.5"
    ),
    drop_report(Flow(), 2, 1, 0, 71),
    report(Flow(), [Hop(1), Hop(2), Hop(3)], "0.5"),
    report(Flow(), [Hop(1, port=2), Hop(4), Hop(3)], "0.5"),
]
# The same, with enough reports of the queue's rise for its culprit to be named.
RISE = [report(Flow(), [Hop(1), Hop(2, occupancy=depth), Hop(3)], "0.5") for depth in range(300, 900, 50)]
WITH_CULPRIT = REPORTS[:2] + RISE + REPORTS[2:]
WATCH = settings({"watch.flows": "[{dst_port = 80}]"})


def capture(path, start=START, epilogue=(), reports=REPORTS):
    """The reports lie further apart than any of the pipeline's own delays."""
    frames = [(start + at * 60_000_000, frame(payload)) for at, payload in enumerate(reports)]
    path.write_bytes(pcap([*frames, *epilogue]))
    return path

"""Lists that have a limit and no further pages."""

from harness import LOCAL, eventually, run, settings
from packets import Flow, Hop, report
from traffic import feed


def test_a_list_that_is_cut_says_so(start):
    appliance = start("run", *LOCAL, "--time-unit", "ns", *settings({"detect.congestion_silence": "1h"}))
    run("watch", "add", "--dst-port", 80, "--url", appliance.url)

    def listed(route, **parameters):
        answer = appliance.get(f"/api/v1/{route}", **parameters)
        return len(answer["items"]), answer["is_partial"]

    def two_flows():
        feed(appliance, [report(Flow(src_port=port), [Hop(1, occupancy=5000)]) for port in (1, 2)])
        return listed("packets/flows") == (2, False) and listed("congestion") == (1, False)

    eventually(two_flows, "both flows, and their queue")
    assert listed("packets/flows", limit=1) == (1, True)
    feed(appliance, [report(Flow(dst_port=node), [Hop(node, occupancy=5000)]) for node in range(100, 1100)])
    eventually(lambda: listed("congestion") == (1000, True), "the deepest episodes")

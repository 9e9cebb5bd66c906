"""Key-Increment and Sketch-Merge into either responder, while RoCEv2 packets are lost both ways."""

import random
import struct
from collections import Counter

import pytest
from harness import eventually, settings
from packets import Flow, Hop, report, send
from test_collector import losing
from traffic import feed


@pytest.mark.parametrize("responder", ["builtin", "verbs"])
def test_counters_are_exact_across_retransmission(site, responder):
    site, chance, sums = site(responder), random.Random(1), Counter()
    collector = site.collector()
    translator = site.peer("translator", "--set", "translator.counter_cache=1")

    def counts():
        return translator.get("/api/v1/ledger")["translator"]

    with losing(site.guest, 5):
        for sent in range(50, 1001, 50):
            increments = [(chance.randrange(40), chance.randrange(2**40)) for _ in range(50)]
            for key, amount in increments:
                sums[key] += amount
            send(translator.address_of("DTA"), *(struct.pack("!BxxBIQ", 3, 2, *one) for one in increments))
            eventually(lambda sent=sent: counts()["aggregations"] == sent, "the increments")
            eventually(lambda: counts()["counters_cached"] <= 1, "their eviction")

        def values():
            return {key: collector.get("/api/v1/counters", key=key)["value"] for key in sums}

        eventually(lambda: values() == sums, "the sums")
    ledger = translator.stop()["translator"]
    assert values() == sums
    assert ledger["fetch_adds"] > 1000 and ledger["rdma_resent"] > 50 and ledger["rdma_lost"] == 0


def test_a_sketch_and_the_rates_of_ports_land_in_the_devices_memory(site):
    site = site("verbs")
    collector = site.collector()
    site.peer("translator")
    reporter = site.peer("reporter", *settings({"traffic.enabled": "true", "traffic.epoch": "5s"}))
    feed(reporter, [report(Flow(), [Hop(1, 3)])] * 25)

    def counted():
        starts = [epoch["start"] for epoch in collector.get("/api/v1/traffic/epochs")["items"]]
        answers = [collector.get("/api/v1/traffic", at=start)["answer"] for start in starts]
        lists = ("heavy_hitters", "ports")
        return [sum(answer[name][0]["packets"] for answer in answers if answer[name]) for name in lists]

    eventually(lambda: counted() == [25, 25], "the epoch", pause=0.5)
    assert collector.get("/api/v1/traffic/flow", **Flow().fields())["packets"] == 25

"""One reporter and several collectors, each with a translator of its own."""

import json
import zlib
from collections import Counter
from ipaddress import ip_address

import pytest
from harness import eventually, fetch, run, run_json
from packets import Flow, Hop, drop_report, report, send
from roles import Roles
from test_why import VICTIM, assert_explains_the_episode, episode, routed
from traffic import TIMELESS, feed, histories, journal_of, replayed, reports, wait_until_settled

TOPICS = ["flows", "queues", "links", "congestion", "drops"]


def owner(flow, names):
    """By docs/reference/wire-formats.md, for an IPv4 flow."""
    key = bytes([4, flow.protocol, 0, 0]) + ip_address(flow.src_ip).packed + ip_address(flow.dst_ip).packed
    crc = 0
    for byte in key + flow.src_port.to_bytes(2) + flow.dst_port.to_bytes(2):
        crc ^= byte << 24
        for _ in range(8):
            crc = (crc << 1 ^ 0x741B8CD7 * (crc >> 31)) % 2**32

    def score(name):
        bits = zlib.crc32(name.encode()) << 32 | crc % 4096
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        return bits ^ bits >> 31

    return max(names, key=score)


class Cluster:
    def __init__(self, start, folder, names, *flags):
        self.folder, self.flags, self.roles, self.collectors = folder, flags, {}, {}
        for name in names:
            self.roles[name] = Roles(start, folder / name)
            self.start_collector(name)
            self.roles[name].translator()

    def start_collector(self, name):
        self.collectors[name] = self.roles[name].collector("--set", f"collector.name={name}", *self.flags)

    def config(self, names):
        path = self.folder / f"{'-'.join(names)}.toml"
        path.write_text(
            "".join(
                f'[[collectors]]\nname = "{name}"\ntranslator = "{self.roles[name].translator_host}:40040"\n'
                f'control = "{self.roles[name].collector_host}:7471"\nurl = "{self.collectors[name].url}"\n'
                for name in names
            )
        )
        return "--config", path

    def reporter(self, names):
        reporter = self.roles[names[0]].reporter(*self.config(names))
        eventually(lambda: reporter.output.count("INFO connected") == len(names), "every connection")
        return reporter

    def ports(self, name):
        return {
            item["flow"]["src_port"]
            for item in self.collectors[name].get("/api/v1/flows", limit=1000)["items"]
        }


def flows_through(node):
    return [report(Flow(src_port=port), [Hop(node)]) for port in range(300)]


def share(name, names):
    return {port for port in range(300) if owner(Flow(src_port=port), names) == name}


def test_three_collectors_export_once_each_event_of_one(start, tmp_path, influx, kafka):
    cluster, payloads = (
        Cluster(start, tmp_path, "abc", *TIMELESS, *influx.flags, *kafka.flags),
        list(reports(4, 1500)),
    )
    reporter = cluster.reporter("abc")
    feed(reporter, payloads)
    ledgers = wait_until_settled(reporter, *cluster.collectors.values())
    assert all(ledger["balanced"] and ledger["events"] > 300 for ledger in ledgers)
    events, expected = (
        [event for one in cluster.collectors.values() for event in journal_of(one)],
        replayed(tmp_path, payloads),
    )
    assert histories(events) == histories(expected)

    merged = run_json("events", *cluster.config("abc"), "--limit", 100_000)
    assert sorted(event["id"] for event in merged) == sorted({event["id"] for event in events})
    assert [event["time"] for event in merged] == sorted((event["time"] for event in events), reverse=True)
    assert len(run_json("flows", *cluster.config("abc"))) == 60
    assert [line["type"] for line in run_json("status", *cluster.config("abc"))] == [
        "collector",
        "ledger",
    ] * 3

    for collector in cluster.collectors.values():
        collector.stop()
    delivered = [event["id"] for topic in TOPICS for event in kafka.events(topic)]
    assert sorted(delivered) == sorted(event["id"] for event in events)
    for kind, count in Counter(event["type"] for event in expected).items():
        assert len(influx.rows(f'SELECT * FROM "{kind}"')) == count


def test_why_and_watched_packets_span_the_collectors(start, tmp_path):
    names = ["a", "b", "c"]
    cluster = Cluster(start, tmp_path, names)
    reporter, config = cluster.reporter(names), cluster.config(names)
    run("watch", "add", "--dst-port", 80, *config)
    eventually(
        lambda: (
            send(reporter.address_of("reports"), *flows_through(9)[:30])
            or len({it["flow"]["src_port"] for it in run_json("packets", *config)}) == 30
        ),
        "packets from every collector",
    )
    send(reporter.address_of("reports"), *episode())

    def answer():
        found = run_json("why", "--src-port", VICTIM.src_port, *config)
        return [it for it in found if "duration" in it and all("delay" in one for one in it["victims"])]

    assert_explains_the_episode(*eventually(answer, "the episode's end, and its flows' latencies"))
    assert len({owner(Flow(src_port=port), names) for port in range(1, 7)}) > 1


def test_one_cause_is_one_incident_across_the_collectors(start, tmp_path):
    cluster = Cluster(start, tmp_path, "abc")
    reporter, config = cluster.reporter("abc"), cluster.config("abc")
    drops = [drop_report(Flow(src_port=100 + at), 2, 5, 3, 71) for at in range(30)]
    failure = [routed(number, is_up) for is_up in (True, False) for number in range(200, 260)]
    send(reporter.address_of("reports"), *failure, *episode()[:600], *drops, *episode()[600:])

    def found():
        return {
            (it["kind"], it["node_id"], it["drops"] or it["flow_count"])
            for it in run_json("incidents", *config)
        }

    eventually(lambda: found() == {("reroute", 10, 60), ("congestion", 2, 30)}, "the two incidents")
    assert len(run_json("incidents", *config)) == 2
    (answer,) = run_json("why", "--src-port", 101, "--limit", 5, *config)
    assert (answer["cause"], answer["drops"]) == ("congestion", 30)
    assert sum(len(it.get("/api/v1/incidents")["items"]) for it in cluster.collectors.values()) == 6


def test_killing_one_leaves_the_others_flows_untouched(start, tmp_path):
    cluster = Cluster(start, tmp_path, "abc", *TIMELESS)
    reporter = cluster.reporter("abc")
    follower = start("events", "--follow", "--type", "flow_path", *cluster.config("abc"))
    follower.wait_for("following")
    feed(reporter, flows_through(1))
    wait_until_settled(reporter, *cluster.collectors.values())
    assert all(cluster.ports(name) == share(name, "abc") for name in "abc")
    eventually(lambda: follower.output.count('"new"') == 300, "every flow in the follower")

    cluster.collectors["b"].kill()
    feed(reporter, flows_through(2))
    eventually(lambda: json.loads(fetch(f"{reporter.url}/healthz")[1])["status"] == "degraded", "the warning")
    survivors = share("a", "abc") | share("c", "abc")
    eventually(lambda: follower.output.count('"change"') == len(survivors), "the others' changes")
    partial = run("flows", *cluster.config("abc"), "--json", status=1)
    assert {json.loads(line)["flow"]["src_port"] for line in partial.stdout.splitlines()} == survivors
    assert "incomplete: 1 of 3" in partial.stderr

    cluster.start_collector("b")
    eventually(lambda: reporter.output.count("INFO connected") == 4, "the reporter's return")
    wait_until_settled(reporter, *cluster.collectors.values())
    assert cluster.ports("b") == share("b", "abc")
    feed(reporter, flows_through(2))
    wait_until_settled(reporter, *cluster.collectors.values())
    for name in "ac":
        paths = histories(journal_of(cluster.collectors[name], type="flow_path")).values()
        assert [[event["reason"] for event in history] for history in paths] == [["new", "change"]] * len(
            share(name, "abc")
        )


def test_a_new_collector_takes_only_its_share_and_queries_find_it(start, tmp_path):
    cluster = Cluster(start, tmp_path, "abc", *TIMELESS)
    for names, node in (("ab", 1), ("cab", 2)):
        reporter = cluster.reporter(names)
        feed(reporter, flows_through(node))
        eventually(
            lambda reporter=reporter: not reporter.get("/api/v1/ledger")["delivery"]["essential_kept"],
            "delivery",
        )
        reporter.stop()
    assert [cluster.ports(name) for name in "abc"] == [share("a", "ab"), share("b", "ab"), share("c", "abc")]
    assert 70 < len(cluster.ports("c")) < 130
    assert [flow["path"] for flow in run_json("flows", *cluster.config("abc"))] == [[2]] * 300


@pytest.mark.parametrize(
    ("entries", "complaint"),
    [
        (
            '{name="a", translator="h:1", control="h:2"}, {name="a", translator="h:3", control="h:4"}',
            "`a` is used twice",
        ),
        ('{name="a", translator="h", control="h:2"}', "collectors[0].translator must be host:port"),
        ('{name="a", translator="h:1", control="h:2", uri="x"}', "unknown field `uri`"),
        ('{name="a", translator="h:1"}', "missing field `control`"),
    ],
)
def test_a_bad_list_is_refused_by_name(entries, complaint):
    assert complaint in run("status", "--set", f"collectors=[{entries}]", status=2).stderr

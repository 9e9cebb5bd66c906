"""Judges a run from outside: the sinks against the journal, and the journal against the fabric's truth."""

import json
from collections import Counter

from harness import PATIENCE, eventually
from traffic import journal_of

TOPICS = ("flows", "queues", "links", "congestion", "drops")


def settled_journal(appliance, patience=PATIENCE):
    """All its events, once no more come and every sink has confirmed them."""

    def journal_if_settled():
        before = appliance.get("/api/v1/ledger")
        if before["journal"]["events_queued"] or any(it["events_pending"] for it in before["sinks"].values()):
            return None
        events = journal_of(appliance)
        return appliance.get("/api/v1/ledger")["events"] == before["events"] and events

    return eventually(journal_if_settled, "the sinks to catch up", patience, pause=0.2)


def check_influx(journal, influx):
    points = Counter(
        row["id"]
        for kind in {it["type"] for it in journal}
        for row in influx.rows(f'SELECT id FROM "{kind}"')
    )
    assert max(points.values()) == 1, "InfluxDB has an event twice"
    assert len(points.keys() ^ {event["id"] for event in journal}) == 0, "InfluxDB and the journal differ"


def check_sinks(journal, influx, kafka):
    """Returns how many messages Kafka repeats."""
    by_id = {event["id"]: event for event in journal}
    assert len(by_id) == len(journal), "the journal has an ID twice"
    check_influx(journal, influx)
    messages = [message for topic in TOPICS for message in kafka.events(topic)]
    assert [message for message in messages if by_id.get(message["id"]) != message][:3] == []
    assert len({message["id"] for message in messages}) == len(journal), "Kafka lacks events"
    return len(messages) - len(journal)


class Truth:
    """The file to which the fabric adds each incident as it ends."""

    def __init__(self, path):
        self.path = path

    def incidents(self):
        whole_lines = self.path.read_text().split("\n")[:-1] if self.path.exists() else []
        return [json.loads(line) for line in whole_lines]


def _place(record):
    return record["node_id"], record.get("egress_port")


def _places(incident):
    return {_place(incident), _place(incident.get("far_end", incident))}


def _explains(incident, event):
    if event["time"] < incident["start"]:
        return False
    if event["type"] == "congestion":
        return "queue_id" in incident and _place(event) == _place(incident)
    if event["type"] == "hop_latency":
        return incident["kind"] == "slow_switch" and event["node_id"] == incident["node_id"]
    is_involved = event["flow"] in incident["victims"] + [it["flow"] for it in incident["culprits"]]
    if event["type"] == "drop":
        return is_involved and _place(event) in _places(incident)
    return is_involved and incident["kind"] == "link_failure"


def _alarms(journal):
    return [
        event
        for event in journal
        if event["type"] in ("congestion", "drop")
        or (event["type"], event["reason"]) == ("flow_path", "change")
    ]


def check_nothing_is_invented(journal, incidents):
    unexplained = [
        it for it in _alarms(journal) if not any(_explains(incident, it) for incident in incidents)
    ]
    assert unexplained[:3] == []
    assert sum(event["type"] == "drop" for event in journal) <= sum(it["drops"] for it in incidents)


def check_found(journal, incidents):
    slow_hops = [event for event in journal if event["type"] == "hop_latency" and event["value"] >= 300_000]
    signs = _alarms(journal) + slow_hops
    # Counted from the end, so that one incident's events cannot stand in for an earlier one's at the same place.
    # The fabric's clock falls behind on a busy machine, so an incident's end is no bound.
    for at, incident in enumerate(incidents):
        alike = [
            it for it in incidents[at:] if (it["kind"], _place(it)) == (incident["kind"], _place(incident))
        ]
        found = Counter(
            event["type"]
            for event in signs
            if event["reason"] != "end" and any(_explains(it, event) for it in alike)
        )
        sign = {"slow_switch": "hop_latency", "link_failure": "drop"}.get(incident["kind"], "congestion")
        noticeable = sum(it["kind"] != "link_failure" or it["drops"] > 0 for it in alike)
        assert found[sign] >= noticeable, (incident["kind"], incident["start"])
        assert found["drop"] >= sum(it["drops"] for it in alike), (incident["kind"], incident["start"])

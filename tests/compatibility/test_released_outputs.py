"""What scripts, dashboards and subscribers read: JSON lines, routes, metrics, measurements and topics."""

import itertools
import json
import re
import subprocess
import time

import pytest
import story
from harness import PATIENCE, fetch, replay, require_program, run_json, settings
from packets import Flow, Hop, report, send
from snapshot import check, check_eventually, shape

DECLARED = settings({"collector.stores": '[{name = "one"}]', "collector.lists": '[{name = "one"}]'})
FLOW = "src_ip=10.0.0.1&dst_ip=10.0.9.9&protocol=17&src_port=4000&dst_port=80"
QUESTIONS = {
    "/api/v1/why": "dst_port=80",
    "/api/v1/paths": "at=0s",
    "/api/v1/packets": "limit=1",
    "/api/v1/stores/{name}": "key=1",
    "/api/v1/counters": "key=0x00000001",
    "/api/v1/traffic/flow": FLOW,
}
# Whether these are there depends on the moment.
PASSING = re.compile(
    r"\.(rejected|stacks_unread)\.|\.(faults|warnings|problems)\[\]|\.error:|congested_since"
)


def test_the_json_lines_of_commands(tmp_path):
    capture = story.capture(tmp_path / "story.pcap", reports=story.WITH_CULPRIT)
    events, ledger = replay(capture, *story.WATCH)
    facts = {*shape("ledger", ledger)}
    for event in events:
        facts.update(shape(f"{event['type']} {event['reason']}", event))
    for command in ("flows", "why", "incidents", "packets --dst-port 80", "top all"):
        for line in run_json(*command.split(), "--from", capture):
            facts.update(shape(f"{command.split()[0]} {line.get('type', 'line')}", line))
    for command in ("decode", "doctor"):
        for line in run_json(command, capture):
            facts.update(shape(f"{command} {line.get('type', 'line')}", line))
    check("json-lines", facts)


@pytest.fixture
def site(roles):
    """Starts the three roles. Gives the collector, and a way to tell the story once more."""

    def start(*flags):
        common = [*story.WATCH, *settings({"traffic.enabled": "true", "traffic.epoch": "1s"})]
        names = settings({"names.nodes.1": "edge", "names.ports.1:1": "uplink", "recorder.after": "100ms"})
        collector = roles.collector(*common, *names, *DECLARED, *flags)
        roles.translator()
        address = roles.reporter(*common).address_of("reports")
        skipping = itertools.count(step=3)

        def tell():
            # More in every other second, so that there are heavy changes; and a loss, so that there is a gap.
            send(address, *story.WITH_CULPRIT * (1 + int(time.time()) % 2), b"no report")
            send(
                address, report(Flow(), [Hop(1), Hop(2), Hop(3)], sequence=next(skipping)), source="127.0.0.9"
            )

        return collector, tell

    return start


def operations(description):
    for route, methods in description["paths"].items():
        for method in methods.keys() - {"parameters"}:
            shared = description["components"]["parameters"]
            given = methods.get("parameters", []) + methods[method].get("parameters", [])
            yield route, method, [shared[it["$ref"].split("/")[-1]] if "$ref" in it else it for it in given]


def test_routes_their_parameters_and_their_answers(site):
    collector, tell = site()
    url, described = collector.url, list(operations(collector.get("/api/v1/openapi.json")))

    def ask(route, *query):
        return fetch(f"{url}{route.replace('{name}', 'one')}?{'&'.join(query)}")

    def parameters():
        for route, method, given in described:
            name = f"{method.upper()} {route}"
            if "no such route" not in ask(route)[1]:
                yield f"{name} needs {sorted(it['name'] for it in given if it.get('required'))}"
            for it in (it["name"] for it in given if it["in"] == "query"):
                # An unknown parameter is refused, as is this value of nearly every known one.
                if method != "get" or "no such parameter" not in ask(route, f"{it}=%3F")[1]:
                    yield f"{name} takes {it}"

    def answers():
        tell()
        for route, method, _ in described:
            if method == "get" and route.split("/")[-1] not in ("metrics", "openapi.json"):
                status, body = ask(route, QUESTIONS.get(route, ""))
                if status == 200:
                    yield from (it for it in shape(f"{route} ", json.loads(body)) if not PASSING.search(it))

    check("routes", parameters())
    check_eventually("answers", answers)


def test_metrics_measurements_and_topics(site, influx, kafka):
    collector, tell = site(
        *influx.flags, *kafka.flags, *settings({"watch.influx": "true", "watch.kafka": "true"})
    )

    def metrics():
        tell()
        lines = fetch(f"{collector.url}/metrics")[1].splitlines()
        # Whether a later stage refuses anything depends on the moment.
        text = "\n".join(it for it in lines if not re.search("(translator|responder|collector)_rejected", it))
        yield from (
            f"{name} is a {kind}" for name, kind in re.findall(r"^# TYPE (\S+) (\S+)", text, re.MULTILINE)
        )
        for name, labels in re.findall(r"^(\w+)\{(.*)\}", text, re.MULTILINE):
            yield from (f"{name} has the label {label}" for label in re.findall(r'(\w+)="', labels))

    def measurements():
        tell()
        for name in (row["name"] for row in influx.rows("SHOW MEASUREMENTS")):
            for row in influx.rows(f'SHOW TAG KEYS FROM "{name}"'):
                if row["tagKey"] != "late":
                    yield f"{name} has the tag {row['tagKey']}"
            for row in influx.rows(f'SHOW FIELD KEYS FROM "{name}"'):
                if row["fieldKey"] != "error":
                    yield f"{name} has the {row['fieldType']} field {row['fieldKey']}"

    def kcat(*flags):
        command = [require_program("kcat"), "-b", kafka.broker, "-J", "-q", *flags]
        return subprocess.run(command, capture_output=True, timeout=PATIENCE, check=False).stdout.splitlines()

    def topics():
        tell()
        for topic in (it["topic"] for line in kcat("-L") for it in json.loads(line)["topics"]):
            for message in map(
                json.loads, kcat("-C", "-e", "-t", topic) if topic.startswith(kafka.prefix) else []
            ):
                name, value = topic.removeprefix(f"{kafka.prefix}."), json.loads(message["payload"])
                key = re.sub(r"[\da-f]*[\d:][\da-f:.]*", "N", message["key"] or "")
                yield f"{name} has {value.get('type', 'lines')} under the key {key}"
                yield from (f"{name} has the header {header}" for header in message.get("headers", [])[::2])
                yield from (f"{name} has the field {field}" for field in value)

    check_eventually("metrics", metrics)
    check_eventually("measurements", measurements)
    check_eventually("topics", topics)

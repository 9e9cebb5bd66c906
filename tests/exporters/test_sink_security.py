"""TLS and passwords, against an InfluxDB and a Kafka broker that insist on them."""

import base64
import json
import ssl
import subprocess
import urllib.parse
import urllib.request
import uuid

import pytest
from harness import (
    LOCAL,
    PATIENCE,
    eventually,
    replay,
    require_program,
    require_variable,
    run,
    run_json,
    settings,
)
from kafka_admin import allow_writer, create_topic, topics
from packets import Flow, Hop, capture_of, report, send

REPORTS = [report(Flow(src_port=port), [Hop(1), Hop(2)], sequence=port) for port in range(3)]
WRONG_PASSWORD = "not-the-password"


@pytest.fixture
def capture(tmp_path):
    return capture_of(tmp_path / "three.pcap", REPORTS)


@pytest.fixture
def other_ca(tmp_path):
    command = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=other -keyout key -out ca"
    )
    subprocess.run(
        [require_program("openssl"), *command.split()], cwd=tmp_path, check=True, capture_output=True
    )
    return tmp_path / "ca"


@pytest.fixture
def login(tmp_path):
    """The settings of a section, with the password in a file as Notepad saves it."""
    (tmp_path / "password").write_bytes(f"\ufeff{require_variable('HOPSCOPE_TEST_PASSWORD')}\r\n".encode())
    keys = {"ca_file": require_variable("HOPSCOPE_TEST_CA"), "username": "tester"}
    keys["password_file"] = tmp_path / "password"
    return lambda section: {f"{section}.{key}": value for key, value in keys.items()}


@pytest.fixture
def to_influx(login):
    place = {"influx.url": require_variable("HOPSCOPE_TEST_INFLUX_TLS")}
    return place | {"influx.database": f"test_{uuid.uuid4().hex}"} | login("influx")


@pytest.fixture
def to_kafka(login, kafka):
    place = {
        "kafka.brokers": require_variable("HOPSCOPE_TEST_KAFKA_SASL"),
        "kafka.topic_prefix": kafka.prefix,
    }
    return place | {"kafka.partitions": 1, "kafka.sasl": "scram-sha-512"} | login("kafka")


def ask_as_administrator(influx, statement):
    query = urllib.parse.urlencode({"db": influx["influx.database"], "q": statement})
    credentials = base64.b64encode(f"tester:{require_variable('HOPSCOPE_TEST_PASSWORD')}".encode()).decode()
    handler = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=influx["influx.ca_file"]))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), handler)
    opener.addheaders = [("Authorization", f"Basic {credentials}")]
    with opener.open(f"{influx['influx.url']}/query?{query}", b"", timeout=PATIENCE) as answer:
        return json.load(answer)["results"][0]


def paths_in(influx):
    return ask_as_administrator(influx, "SELECT count(path) FROM flow_path")["series"][0]["values"][0][1]


def without(values, *endings):
    return {key: value for key, value in values.items() if not key.endswith(endings)}


def test_influxdb_takes_events_over_tls_with_a_password(capture, to_influx):
    replay(capture, *settings(to_influx))
    assert paths_in(to_influx) == len(REPORTS)
    assert "answers queries" in run("doctor", capture, *settings(to_influx)).stdout


@pytest.mark.parametrize("mechanism", [None, "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_kafka_takes_events_over_tls(capture, kafka, to_kafka, mechanism):
    anonymous = without(to_kafka, "sasl", "username", "password_file")
    anonymous["kafka.brokers"] = require_variable("HOPSCOPE_TEST_KAFKA_TLS")
    chosen = to_kafka | {"kafka.sasl": mechanism} if mechanism else anonymous
    events, _ = replay(capture, *settings(chosen), "--sink-timeout", f"{PATIENCE}s")
    expected = sorted(event["id"] for event in events if "flow" in event)
    assert sorted(event["id"] for event in kafka.events("flows")) == expected != []


@pytest.mark.parametrize(
    ("sink", "fault", "words"),
    [
        ("influx", "password", "HTTP 401 authorization failed; check influx.token, or influx.username"),
        ("influx", "other authority", "influx.ca_file must hold the authority"),
        ("influx", "public authorities", "influx.ca_file must hold the authority"),
        ("influx", "other name", "certificate not valid for name"),
        ("kafka", "password", "Authentication failed"),
        ("kafka", "other authority", "certificate verify failed"),
        ("kafka", "public authorities", "certificate verify failed"),
        ("kafka", "other name", "certificate verify failed"),
    ],
)
def test_a_refusal_says_why_and_the_events_wait(start, request, other_ca, sink, fault, words):
    right = request.getfixturevalue(f"to_{sink}") | {"kafka.tls": "true"}
    address = "influx.url" if sink == "influx" else "kafka.brokers"
    wrong = {
        "password": right | {f"{sink}.password": WRONG_PASSWORD},
        "other authority": right | {f"{sink}.ca_file": other_ca},
        "public authorities": without(right, "ca_file"),
        "other name": right | {address: right[address].replace("127.0.0.1", "localhost")},
    }[fault]
    appliance = start("run", *LOCAL, *settings(wrong), "--verbose")
    send(appliance.address_of("reports"), *REPORTS)
    eventually(lambda: words in "".join(appliance.get("/healthz")["problems"]), f"`{words}`")
    appliance.wait_for(f"WARN.*{words}")
    eventually(lambda: appliance.get("/api/v1/ledger")["sinks"][sink]["events_pending"], "waiting events")
    for password in (WRONG_PASSWORD, require_variable("HOPSCOPE_TEST_PASSWORD")):
        assert password not in appliance.output + json.dumps(appliance.get("/api/v1/ledger"))


COUNTING = settings({"traffic.enabled": "true", "traffic.epoch": "1s"})


def export_everything(start, sink, values):
    """Runs until the sink has events, packets and traffic. Returns the last ledger."""
    appliance = start("run", *LOCAL, *COUNTING, *settings(values | {f"watch.{sink}": "true"}))
    run("watch", "add", "--name", "all", "--dst-port", 80, "--url", appliance.url)

    def has_exported():
        send(appliance.address_of("reports"), *REPORTS)
        ledger = appliance.get("/api/v1/ledger")
        has_packets = ledger.get("archive", {}).get("packets_exported")
        return (
            has_packets and ledger["sinks"][sink]["events_delivered"] and ledger["collector"]["epochs_read"]
        )

    eventually(has_exported, "the delivery", pause=0.2)
    ledger = appliance.stop()
    assert ledger["sinks"][sink]["events_delivered"] == ledger["journal"]["events_written"]
    assert (ledger["collector"]["epochs_unexported"], ledger["archive"]["packets_not_exported"]) == (0, {})
    return ledger


@pytest.fixture
def kafka_writer(to_kafka):
    return to_kafka | {"kafka.sasl": "plain", "kafka.username": "writer"}


def provide(kafka, *names):
    for name in names:
        allow_writer(kafka, name)
        create_topic(kafka, name)


def test_a_kafka_account_that_may_only_write_is_enough(start, kafka, kafka_writer):
    provide(kafka, "flows", "queues", "links", "packets", "traffic")
    ledger = export_everything(start, "kafka", kafka_writer)
    events = sum(len(kafka.events(topic)) for topic in ("flows", "queues", "links"))
    assert events == ledger["journal"]["events_written"] and kafka.events("traffic")
    assert len(kafka.events("packets")) == ledger["archive"]["packets_exported"]["kafka"]
    assert topics(kafka).count(f'"{kafka.prefix}.') == 5


def test_a_topic_that_the_account_cannot_create_holds_up_no_other(capture, tmp_path, kafka, kafka_writer):
    flags = [*settings(kafka_writer), "--data-dir", tmp_path / "data"]
    provide(kafka, "flows", "queues")
    *events, ledger = run_json("replay", capture, *flags, status=1)
    links = [event for event in events if event["type"] == "link_utilization"]
    counts = ledger["sinks"]["kafka"]
    assert (counts["events_pending"], counts["events_refused"]) == (0, len(links)) and links
    assert len(kafka.events("flows")) + len(kafka.events("queues")) == len(events) - len(links)

    assert f"topic {kafka.prefix}.links is absent" in run("resend", *flags, status=1).stdout
    provide(kafka, "links")
    run("resend", *flags)
    assert sorted(kafka.events("links"), key=links.index) == links


def test_events_wait_for_an_account_that_has_no_topic_at_all(start, kafka, kafka_writer):
    appliance = start("run", *LOCAL, *settings(kafka_writer))
    send(appliance.address_of("reports"), *REPORTS)
    appliance.wait_for("WARN.*may not create it; events wait")
    assert appliance.get("/api/v1/ledger")["sinks"]["kafka"]["events_refused"] == 0


def test_an_influxdb_account_that_may_only_write_is_enough(start, capture, to_influx):
    name, password = to_influx["influx.database"], require_variable("HOPSCOPE_TEST_PASSWORD")
    ask_as_administrator(to_influx, f"CREATE USER {name} WITH PASSWORD '{password}'")
    writer = to_influx | {"influx.username": name, "influx.retention": "1d"}
    words = f"the database `{name}` (influx.database) does not exist"
    assert words in run("doctor", capture, *settings(writer)).stdout
    assert words in run("replay", capture, *settings(writer), "--sink-timeout", "3s", status=1).stderr

    ask_as_administrator(to_influx, f"CREATE DATABASE {name}; GRANT WRITE ON {name} TO {name}")
    export_everything(start, "influx", writer)
    assert paths_in(to_influx) >= len(REPORTS)

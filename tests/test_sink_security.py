"""TLS and passwords, against an InfluxDB and a Kafka broker that insist on them."""

import base64
import json
import ssl
import subprocess
import urllib.parse
import urllib.request
import uuid

import pytest
from harness import LOCAL, PATIENCE, eventually, replay, require_program, require_variable, run, settings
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


def paths_in(influx):
    query = urllib.parse.urlencode(
        {"db": influx["influx.database"], "q": "SELECT count(path) FROM flow_path"}
    )
    credentials = base64.b64encode(f"tester:{require_variable('HOPSCOPE_TEST_PASSWORD')}".encode()).decode()
    handler = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=influx["influx.ca_file"]))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), handler)
    opener.addheaders = [("Authorization", f"Basic {credentials}")]
    with opener.open(f"{influx['influx.url']}/query?{query}", timeout=PATIENCE) as answer:
        return json.load(answer)["results"][0]["series"][0]["values"][0][1]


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

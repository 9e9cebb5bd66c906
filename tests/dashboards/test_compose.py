"""The compose files' own commands and settings, run on loopback. scripts/compose-check.sh runs them in Docker."""

import random
import re
import time

import pytest
import yaml
from grafana import BOARDS, View, check_panels, defaults, options_of, panel_titled, values_under
from harness import PATIENCE, ROOT, eventually

ROLES = ("collector", "translator", "reporter", "fabric")
SWITCHES, TWO_COLLECTORS = "docker-compose.switches.yml", "docker-compose.two-collectors.yml"


class Override(list):
    """A list that replaces that of an earlier file."""


class Loader(yaml.SafeLoader):
    pass


Loader.add_constructor("!override", lambda loader, node: Override(loader.construct_sequence(node, deep=True)))


def services(*overrides, **variables):
    """What Compose makes of docker-compose.yml and further files, for a user with no hopscope.env."""

    def merge(earlier, later):
        if isinstance(earlier, dict):
            return earlier | {key: merge(earlier.get(key), value) for key, value in later.items()}
        return earlier + later if isinstance(earlier, list) and not isinstance(later, Override) else later

    merged = {}
    for name in ("docker-compose.yml", *overrides):
        text, count = (ROOT / name).read_text(), 1
        while count:
            text, count = re.subn(
                r"\$\{(\w+)(?::[-?]([^${}]*))?\}", lambda use: variables.get(use[1], use[2]), text
            )
        merged = merge(merged, yaml.load(text, Loader)["services"])
    for service in merged.values():
        files = "".join(
            (ROOT / file).read_text() for file in service.get("env_file", []) if isinstance(file, str)
        )
        from_files = dict(re.findall(r"^(\w+)='?(.*?)'?$", files, re.MULTILINE))
        service["environment"] = from_files | service.get("environment", {})
    return merged


def start_stack(start, influx, kafka):
    network = f"127.{random.randrange(1, 255)}.{random.randrange(256)}"
    stack = services(HOPSCOPE_NETWORK=network)
    addresses = {role: next(values_under(stack[role], "ipv4_address"), "") for role in ROLES}
    for role in ROLES:

        def on_loopback(text, own=addresses[role]):
            text = re.sub(r"^[\d.]+(?=:\d+$)", own, str(text))
            text = re.sub(rf"^({'|'.join(ROLES)})(?=:)", lambda host: addresses[host[1]], text)
            return text.replace("http://influxdb:8086", influx.url).replace("kafka:19092", kafka.broker)

        env = {name: on_loopback(value) for name, value in stack[role]["environment"].items()}
        env |= {"HOPSCOPE_INFLUX_DATABASE": influx.database, "HOPSCOPE_KAFKA_TOPIC_PREFIX": kafka.prefix}
        # A container has one address, which these would take by themselves.
        env |= {
            "HOPSCOPE_LISTEN": f"{addresses['reporter']}:54321",
            "HOPSCOPE_TRANSLATOR_ALLOWED_SENDERS": "127.0.0.1",
        }
        process = start(*map(on_loopback, stack[role]["command"]), env=env)
        if role != "fabric":
            process.wait_for("serving" if role == "collector" else "INFO connected")


def test_a_plain_start_fills_every_panel_or_the_panel_says_what_to_start(start, influx, kafka):
    start_stack(start, influx, kafka)
    # Those at the end are the last that the fabric stages.
    for query in (
        "SELECT * FROM packet LIMIT 1",
        'SELECT id FROM "drop" WHERE drop_code = 71 LIMIT 1',
        "SELECT * FROM superspreader LIMIT 1",
        "SELECT * FROM heavy_change LIMIT 1",
        "SELECT id FROM flow_path WHERE reason = 'change' LIMIT 1",
    ):
        eventually(lambda query=query: influx.rows(query), query, 2 * PATIENCE, pause=0.5)
    view = View(influx, time.time_ns())
    for name in sorted(BOARDS.keys() - {"baseline", "roce"}):
        # The fabric does not number its packets.
        check_panels(view, name, unknown={"lost", "reordered"} if name == "packets" else set())

    switches = options_of(view, BOARDS["paths"]["templating"]["list"][0], {})
    assert len(switches) == 20 and switches["301"] == "core-1 (301)"
    latest = view.panel(panel_titled("latency", "Slowest flows"), {"flow": "host-5"}).rows
    assert latest and all(" 10.2.1." in row["flow"] for row in latest)
    assert all(drop["node_name"] and drop["port_name"] and drop["src_name"] for drop in kafka.events("drops"))

    for panel in BOARDS["roce"]["panels"]:
        assert "HOPSCOPE_FABRIC_SCENARIO=ai" in panel["fieldConfig"]["defaults"]["noValue"], panel["title"]
    (profile,) = services()["baseline"]["profiles"]
    for panel in BOARDS["baseline"]["panels"]:
        needs_profile = panel["title"].startswith("XDP")
        assert bool(view.panel(panel, defaults(view, BOARDS["baseline"])).rows) != needs_profile, panel[
            "title"
        ]
        advice = panel["fieldConfig"]["defaults"].get("noValue", "")
        assert (f"docker compose --profile {profile} up" in advice) == needs_profile, panel["title"]


def running(*files):
    stack = services(*files, HOPSCOPE_TOKEN="secret")
    return {name: service for name, service in stack.items() if service.get("scale") != 0}


def test_a_second_collector_has_the_simulations_names_and_not_its_watches():
    assert "collector-2" not in running() | running(SWITCHES)
    first, second = (running(TWO_COLLECTORS)[name]["environment"] for name in ("collector", "collector-2"))
    assert first["HOPSCOPE_INVENTORY_SIMULATED"] == second["HOPSCOPE_INVENTORY_SIMULATED"] == "true"
    assert "HOPSCOPE_WATCH_FLOWS" in first.keys() - second.keys()


@pytest.mark.parametrize("files", [[SWITCHES], [SWITCHES, TWO_COLLECTORS], [TWO_COLLECTORS, SWITCHES]])
def test_real_switches_get_none_of_the_simulations_settings(files):
    text = "".join(file.read_text() for file in ROOT.glob("docker-compose.*.env"))
    simulated, stack = set(re.findall(r"^\w+", text, re.MULTILINE)), running(*files)
    assert "HOPSCOPE_INVENTORY_SIMULATED" in simulated
    assert ("collector-2" in stack) == (TWO_COLLECTORS in files)
    assert not {name for name, service in stack.items() if simulated & set(service["environment"])}


def test_with_real_switches_every_port_that_gives_data_asks_for_the_token():
    stack = running(SWITCHES)
    published = {name: service["environment"] for name, service in stack.items() if service.get("ports")}
    assert published.keys() == {"reporter", "collector", "kafka", "grafana"}
    assert published["collector"]["HOPSCOPE_HTTP_TOKEN"] == "secret"
    assert published["grafana"]["GF_AUTH_ANONYMOUS_ENABLED"] == "false"
    assert published["grafana"]["GF_SECURITY_ADMIN_PASSWORD"] == "secret"
    assert "HOST:SASL_PLAINTEXT" in published["kafka"]["KAFKA_LISTENER_SECURITY_PROTOCOL_MAP"]
    assert 'user_hopscope="secret"' in published["kafka"]["KAFKA_LISTENER_NAME_HOST_PLAIN_SASL_JAAS_CONFIG"]

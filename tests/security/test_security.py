"""Secrets stay secret, strangers stay out, and names stay text."""

import base64
import http.client
import json
import signal
import socket
import struct
import subprocess

import pytest
import yaml
from browser import Tab, launch
from harness import LOCAL, PATIENCE, ROOT, eventually, fetch, require_program, run, run_json, settings
from namespace import Namespace
from packets import Flow, Hop, drop_report, report, send
from playwright.sync_api import expect

SECRET = "sesame-4711"
CONGESTION = [report(Flow(), [Hop(1, occupancy=depth)]) for depth in (5, 2000, 5)]


def test_no_secret_shows_anywhere(start, tmp_path):
    (tmp_path / "secret").write_text(f"{SECRET}\n")
    (tmp_path / "hopscope.toml").write_text(
        f"""
        url = "http://me:{SECRET}@127.0.0.1:1"
        http.token_file = "{tmp_path}/secret"
        recorder.after = "100ms"
        influx = {{ url = "http://127.0.0.1:1", username = "me", password = "{SECRET}" }}
        [kafka]
        brokers = "127.0.0.1:1"
        sasl = "plain"
        username = "me"
        properties = {{ "ssl.key.password" = "{SECRET}", debug = "all" }}
        """
    )
    env = {"HOPSCOPE_CONTROL_TOKEN": SECRET, "HOPSCOPE_KAFKA_PASSWORD_FILE": str(tmp_path / "secret")}
    flags = ("--config", tmp_path / "hopscope.toml", "--verbose")
    appliance = start("run", *LOCAL, *flags, "--data-dir", tmp_path / "data", env=env)
    send(appliance.address_of("reports"), *CONGESTION)

    def answer(route):
        return fetch(appliance.url + route, SECRET)[1]

    assert fetch(f"{appliance.url}/api/v1/ledger", "guess")[0] == 401
    eventually(lambda: json.loads(answer("/api/v1/incident-files"))["items"], "an incident file")
    eventually(lambda: len(json.loads(answer("/healthz"))["problems"]) == 2, "both sinks to fail")
    (tmp_path / "secret").write_text(f"{SECRET}-new\n")
    appliance.popen.send_signal(signal.SIGHUP)
    appliance.wait_for("need a restart: http.token, kafka.password")
    (tmp_path / "secret").write_text(SECRET)

    said = [answer(route) for route in json.loads(answer("/api/v1/openapi.json"))["paths"]]
    for status, *command in [
        (0, "config", "show"),
        (0, "config", "check"),
        (0, "status", "--url", appliance.url),
        (1, "status"),
    ]:
        result = run(*command, *flags, env=env, status=status, cwd=tmp_path)
        said += [result.stdout, result.stderr]
    appliance.stop()
    stored = [path.read_text("latin-1") for path in (tmp_path / "data").rglob("*") if path.is_file()]
    everything = "".join([*said, *stored, appliance.output])
    assert everything.count('"(hidden)"') == 5
    assert SECRET not in everything and base64.b64encode(f"me:{SECRET}".encode()).decode() not in everything


@pytest.mark.parametrize(
    "text",
    [
        f"http.token = {SECRET}",
        f'http.token = "{SECRET}',
        f'http.tokn = "{SECRET}"',
        f'http.token = ["{SECRET}"]',
        f'http.token = "{SECRET} "',
        f'http.token_file = "{SECRET}"',
        f'influx.url = "https://me:{SECRET}@influx.example"',
        "influx.password = 4711",
        f'kafka.properties = "sasl.password={SECRET}"',
        f'kafka.properties."sasl.password" = ["{SECRET}"]',
        f'kafka.properties."sasl.pasword" = "{SECRET}"',
    ],
)
def test_a_mistake_beside_a_secret_does_not_repeat_it(tmp_path, text):
    (tmp_path / "wrong.toml").write_text(text)
    assert "4711" not in run("config", "check", "wrong.toml", status=2, cwd=tmp_path).stderr


def test_a_later_source_replaces_a_secrets_file_and_a_mistyped_flag_hides_its_secret():
    run("config", "show", "--set", "http.token=x", env={"HOPSCOPE_HTTP_TOKEN_FILE": "absent"})
    for separator in ": ":
        assert (
            SECRET
            not in run("config", "show", "--set", f"influx.token{separator}{SECRET}==", status=2).stderr
        )


def request(appliance, method, **headers):
    connection = http.client.HTTPConnection(appliance.url.removeprefix("http://"), timeout=PATIENCE)
    body = json.dumps({"name": "web", "dst_port": 443}) if method == "POST" else None
    route = "/api/v1/watches" + "?name=web" * (method == "DELETE")
    connection.request(method, route, body, headers | {"Content-Type": "application/json"})
    with connection.getresponse() as answer:
        return answer.status


def test_without_a_token_another_sites_page_changes_nothing(start):
    appliance = start("run", *LOCAL)
    rebound = {"Host": "other.example:7470", "Origin": "http://other.example:7470"}
    foreign = [rebound, {"Host": "localhost.example", "Origin": "http://localhost.example"}]
    foreign += [{"Origin": it} for it in ("http://other.example", "http://127.0.0.1:1", "null")]
    pages = [{"Host": host, "Origin": f"http://{host}"} for host in ("localhost:80", "[::1]:80")]
    for own in [{}, {"Origin": appliance.url}, *pages]:
        for method in ("POST", "DELETE"):
            assert {request(appliance, method, **headers) for headers in foreign} == {403}
            assert request(appliance, method, **own) == 200


def ask(process, route, host, method="GET"):
    connection = http.client.HTTPConnection(process.url.removeprefix("http://"), timeout=PATIENCE)
    connection.request(method, route, headers={"Host": host})
    with connection.getresponse() as answer:
        return answer.status, answer.read().decode()


@pytest.mark.parametrize("role", ["run", "collector", "translator", "reporter"])
def test_without_a_token_a_foreign_name_reads_nothing(start, roles, role):
    # Each has a problem to tell of: a sink that is down, or a role that is missing.
    if role == "run":
        process = start("run", *LOCAL, "--influx", "http://127.0.0.1:1")
        send(process.address_of("reports"), *CONGESTION)
    else:
        process = start(role, *roles.flags, *["--data-dir", roles.folder] * (role == "collector"))
    eventually(lambda: json.loads(ask(process, "/healthz", "localhost")[1])["problems"], "a problem")
    paths = process.get("/api/v1/openapi.json")["paths"]
    routes = paths.keys() - {"/healthz", "/api/v1/openapi.json"}
    assert "/metrics" in routes and len(routes) > 20
    for host in ("other.example:7470", "localhost.example", "127.0.0.1.example", "collector"):
        for route, method in ((it, verb.upper()) for it in routes for verb in paths[it]):
            status, body = ask(process, route.replace("{name}", "x").replace("{id}", "x"), host, method)
            assert status == 403 and "http.allowed_hosts" in body, route
        health = json.loads(ask(process, "/healthz", host)[1])
        assert health["status"] != "ok" and health["problems"] == []
    for host in ("localhost", "LOCALHOST.:7470", "console.localhost", "192.0.2.7:80", "[::1]:7470"):
        assert ask(process, "/metrics", host)[0] == 200


def test_the_console_says_which_setting_admits_its_name(start):
    appliance = start("run", *LOCAL)
    refusal = ask(appliance, "/api/v1/status", "other.example")
    with launch() as browser:
        page = browser.new_page()
        page.route("**/api/v1/**", lambda route: route.fulfill(status=refusal[0], body=refusal[1]))
        page.goto(appliance.url)
        expect(page.get_by_role("alert")).to_contain_text("http.allowed_hosts")


def test_a_proxy_works_with_a_token_or_under_a_listed_name(start):
    proxied = {"Host": "hopscope.example", "Origin": "https://hopscope.example"}
    guarded = start("run", *LOCAL, "--set", f"http.token={SECRET}")
    assert request(guarded, "POST", **proxied) == 401
    assert request(guarded, "POST", **proxied, Authorization=f"Bearer {SECRET}") == 200
    listed = start("run", *LOCAL, "--set", "http.allowed_hosts=Hopscope.example")
    assert request(listed, "POST", **proxied) == request(listed, "DELETE", Origin=proxied["Origin"]) == 200
    assert request(listed, "GET", Host="hopscope.example.:443") == 200
    assert request(listed, "GET", Host="other.example") == 403


@pytest.fixture
def host():
    """Enters a namespace whose loopback also has addresses that are not loopback's."""
    with Namespace() as namespace, namespace.entered():
        namespace.ip(*(f"address add 192.0.2.{last}/32 dev lo" for last in (1, 2, 3)))
        yield namespace


def test_the_report_port_takes_only_allowed_senders(host, start):
    appliance = start("run", "--set", "reporter.allowed_senders=192.0.2.2")
    appliance.wait_for("for reports on UDP")
    for port, source in enumerate(["192.0.2.3", "192.0.2.3", "192.0.2.2", "127.0.0.1"]):
        send(("127.0.0.1", 54321), report(Flow(src_port=port), [Hop(1)]), source=source)
    eventually(lambda: len(appliance.get("/api/v1/flows")["items"]) == 2, "two flows")
    ledger = appliance.stop()
    assert (ledger["reports_received"], ledger["reporter"]["datagrams_refused"]) == (2, 2)
    assert "refusing reports from 192.0.2.3" in appliance.output


def test_only_the_translator_can_release_essential_reports(roles):
    with socket.socket(type=socket.SOCK_DGRAM) as translator:
        translator.bind((roles.translator_host, 40040))
        translator.settimeout(PATIENCE)
        reporter = roles.reporter("--set", "statistics.enabled=false", ready="serving")
        send(reporter.address_of("reports"), drop_report(Flow(), 1, 1, 0, 71))
        probes = (it for it in iter(lambda: translator.recvfrom(2000), None) if it[0][0] == 0x90)
        probe, address = next(probes)
        receipt = struct.pack("!B15s", 0x91, probe[1:16])

        def counts():
            delivery = reporter.get("/api/v1/ledger")["delivery"]
            return delivery["essential_kept"], delivery["receipts_refused"]

        for source in (roles.translator_host, roles.collector_host):
            send(address, receipt, source=source)
        eventually(lambda: counts() == (1, 2), "two refusals")
        translator.sendto(receipt, address)
        eventually(lambda: counts() == (0, 2), "the release")


@pytest.mark.parametrize("address", ["192.0.2.2", "0.0.0.0"])
def test_a_translator_with_several_addresses_answers_from_the_one_asked(host, start, address):
    # So that the reporter sends from 192.0.2.1, and the route back would answer from there too.
    host.ip("route replace local 192.0.2.2 dev lo table local src 192.0.2.1")
    start("collector")
    start("translator", "--listen", "0.0.0.0:40040", "--set", "translator.allowed_senders=192.0.2.0/24")
    reporter = start("reporter", "--translator", f"{address}:40040", *LOCAL)
    send(reporter.address_of("reports"), drop_report(Flow(), 1, 1, 0, 71))

    def is_released():
        ledger = reporter.get("/api/v1/ledger")
        assert ledger["delivery"]["receipts_refused"] == 0
        return ledger["reporter"]["appends"] and not ledger["delivery"]["essential_kept"]

    eventually(is_released, "the release")


def test_compose_publishes_nothing_but_the_report_port_beyond_loopback():
    files = [yaml.load(path.read_text(), yaml.BaseLoader) for path in ROOT.glob("docker-compose*.yml")]
    ports = [
        port for file in files for service in file["services"].values() for port in service.get("ports", [])
    ]
    assert len(ports) > 4
    assert [port.rpartition(":")[2] for port in ports if not port.startswith("127.0.0.1:")] == ["54321/udp"]


def test_awkward_names_stay_text_everywhere(start, influx, kafka):
    name = """a "b", c='d' \\n} <img src=x onerror=alert(1)>"""
    collector = f"{name}\n\x1b[2Jdrop,node_id=9 code=1i"
    names = settings({"names.nodes.1": name, "names.ports.1:1": name, "collector.name": collector})
    appliance = start("run", *LOCAL, *names, *influx.flags, *kafka.flags)
    run("watch", "add", "--name", name, "--dst-port", 80, "--url", appliance.url)
    send(appliance.address_of("reports"), *CONGESTION)

    eventually(lambda: appliance.get("/api/v1/events", type="congestion", reason="end")["items"], "the end")
    assert appliance.get("/api/v1/names")["nodes"] == [{"node_id": 1, "name": name}]
    assert [watch["name"] for watch in run_json("watch", "--url", appliance.url)] == [name]
    for command in ("why", "incidents", "watch"):
        assert name in run(command, "--url", appliance.url).stdout
    for command in (
        ["watch", "remove", collector],
        ["events", "--since", collector],
        ["lookup", collector, 1],
    ):
        complaint = run(*command, "--url", appliance.url, status=2).stderr
        assert "onerror" in complaint and "\x1b" not in complaint

    metrics = fetch(f"{appliance.url}/metrics")[1]
    subprocess.run([require_program("promtool"), "check", "metrics"], input=metrics, text=True, check=True)
    assert f'hopscope_node_info{{node_id="1",name={json.dumps(name)}}} 1\n' in metrics

    with launch() as browser:
        tab = Tab(browser, appliance.url)
        for view in ("/packets", "/incidents", "/events"):
            tab.page.goto(appliance.url + view)
            expect(tab.page.locator("main")).to_contain_text(name)
            expect(tab.page.locator("img[src=x]")).to_have_count(0)
        tab.close()

    eventually(
        lambda: all(not it["events_pending"] for it in appliance.get("/api/v1/ledger")["sinks"].values()),
        "the sinks",
    )
    tag = collector.replace("\\", "%5C").replace("\n", "%0A").replace("\x1b", "%1B")
    assert {row["collector"] for row in influx.rows("SELECT * FROM flow_path")} == {tag}
    assert influx.rows('SELECT * FROM "drop"') == []
    command = [
        require_program("kcat"),
        "-b",
        kafka.broker,
        "-Ceq",
        "-t",
        f"{kafka.prefix}.congestion",
        "-f%h|",
    ]
    headers = subprocess.check_output(command, text=True, timeout=PATIENCE).split("|")
    assert set(headers) == {f"collector={collector}", ""}
    assert "\x1b" not in appliance.output
